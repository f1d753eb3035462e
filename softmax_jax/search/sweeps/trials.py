"""Lists of trials: what each one asks for, and quasi-random lists."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import scipy

from softmax_jax.errors import POSITIVE, InputError, spelled, suggestion, within
from softmax_jax.options import HYPERPARAMETER_OPTIONS, SweepOptions
from softmax_jax.runs.result import Table
from softmax_jax.runtime.limits import MOST_TRIALS

LABELLED = ("optimizer", "schedule", "solver", "sampling", "loss", "start", "augment")
BUDGETS = ("epochs", "steps")
PENALTIES = ("l1", "l2", "strength")
AXES = ("lr", "batch_size", *LABELLED, *BUDGETS, *PENALTIES)
WHOLE_NUMBERS = ("batch_size", *BUDGETS)


class Request(NamedTuple):
    """What a whole grid asks for, or one listed trial with the keywords that apply to all.

    Attributes:
        axes: One value or several for some of `AXES`.
        params: The same for hyperparameters, such as momentum.
        named: The names that were given as keywords of their own, or by the trial.
    """

    axes: dict[str, Any]
    params: dict[str, Any]
    named: set[str]


def sample(count: int, seed: int = 0, **settings: Any) -> Table:
    """Draw a list of settings for `sweep(trials=...)`, spread evenly over some ranges.

    The list is a scrambled Sobol sequence, which leaves smaller holes than random draws do. A
    longer list begins with the shorter one, so a sweep can grow.

        trials = sj.sample(32, lr=(1e-3, 1), batch_size=[16, 64], optimizer=["sgd", "adam"])
        sj.sweep(X, y, trials=trials)

    Args:
        count: How many trials.
        seed: Decides the scrambling.
        **settings: A pair is a logarithmic range, a list a choice, and anything else a constant.
            Numbers get four digits, and those of `batch_size`, `epochs` and `steps` are whole.
    """
    within("count", count, 1, MOST_TRIALS + 1, whole=True)
    within("seed", seed, 0, whole=True)
    if not settings:
        raise InputError("sample needs a setting to draw, such as lr=(0.001, 1).")
    sequence = scipy.stats.qmc.Sobol(len(settings), rng=seed)
    points = sequence.random_base2(math.ceil(math.log2(count)))
    return [
        {name: _drawn(name, settings[name], u) for name, u in zip(settings, point, strict=True)}
        for point in points[:count].tolist()
    ]


def requests_of(options: SweepOptions) -> list[Request]:
    """A request for each listed trial, or else one for the grid."""
    axes = {name: getattr(options, name) for name in AXES if options.is_set(name)}
    named = {*axes, *filter(options.is_set, HYPERPARAMETER_OPTIONS)}
    common = Request(axes, options.hyperparameters, named)
    if options.trials is None:
        return [common]
    trials = listed_trials(options)
    overridden = {*common.axes, *common.params}.intersection(*trials)
    if overridden and not options.extend:
        raise InputError(
            f"Every trial has its own {min(overridden)}, so the value that is given beside "
            f"{spelled('trials')} would apply to none. Leave it out."
        )
    return [_with_trial(common, trial) for trial in trials]


def listed_trials(options: SweepOptions) -> Table:
    """The trials as flat dictionaries, without the settings that are None."""
    trials: Any = options.trials
    are_rows = isinstance(trials, Sequence) and all(isinstance(one, Mapping) for one in trials)
    if not (trials and are_rows and all(isinstance(t.get("params", {}), Mapping) for t in trials)):
        raise InputError(
            f'{spelled("trials")} takes a list of settings, such as [{{"lr": 0.1}}, {{"lr": 1}}].'
        )
    flat = [{**trial, **trial.get("params", {}), "params": None} for trial in trials]
    return [{name: value for name, value in one.items() if value is not None} for one in flat]


def require_known_settings(options: SweepOptions, params: Collection[str]) -> None:
    """Refuse a trial's setting that is no axis, nor among the hyperparameters that are read."""
    known = [*AXES, *HYPERPARAMETER_OPTIONS, *params]
    for number, trial in enumerate(listed_trials(options)):
        for name in (name for name in trial if name not in known):
            keyword = "seeds" if name == "seed" else name
            advice = f"{suggestion(name, known)} A trial may set {', '.join(dict.fromkeys(known))}."
            if keyword in SweepOptions.declarations():
                advice = f" Give {spelled(keyword)} to the whole sweep."
            raise InputError(f"Trial {number} has the unknown setting {name!r}.{advice}")


def _with_trial(common: Request, trial: Mapping[str, Any]) -> Request:
    own = {name: value for name, value in trial.items() if name in AXES}
    if len(budgets := own.keys() & BUDGETS) > 1:
        raise InputError("A trial takes epochs or steps, not both.")
    axes = {name: v for name, v in common.axes.items() if not (budgets and name in BUDGETS)}
    params = {name: value for name, value in trial.items() if name not in AXES}
    return Request(axes | own, common.params | params, common.named | trial.keys())


def _drawn(name: str, given: Any, uniform: float) -> Any:
    """The value at a quantile of a range or of a choice."""
    if type(given) is tuple:
        if len(given) != 2 or any(isinstance(end, str) or callable(end) for end in given):
            raise InputError(f"A range for {name} is a pair of numbers. For a choice, give a list.")
        for end in given:
            within(f"Each end of the logarithmic range for {name}", end, POSITIVE)
        low, high = sorted(map(float, given))
        value = low * (high / low) ** uniform
        return round(value) if name in WHOLE_NUMBERS else min(max(float(f"{value:.4g}"), low), high)
    if getattr(given, "ndim", 0) == 1:
        given = given.tolist()
    if not isinstance(given, list | range):
        return given
    if not given:
        raise InputError(f"The choice for {name} needs at least one value.")
    return given[int(uniform * len(given))]
