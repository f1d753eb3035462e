"""Growing a finished sweep: its grid joined with new values, and its trials as they were."""

import dataclasses
import itertools
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from softmax_jax.core.losses.builtin import LOSSES
from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.regularisers import as_regulariser
from softmax_jax.design.design import Strengths
from softmax_jax.errors import InputError, spelled
from softmax_jax.options import HYPERPARAMETER_OPTIONS, SAMPLINGS, SweepOptions
from softmax_jax.runs.folder import GROWING_LISTS, finished_sweep
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.search.grid import axis, param_axes
from softmax_jax.search.sweeps.labels import NOTHING, labelled
from softmax_jax.search.sweeps.settings import Axes, rates_by_label, seeds_of, sweep_solver
from softmax_jax.search.sweeps.trials import BUDGETS, LABELLED, listed_trials
from softmax_jax.solvers import SGD
from softmax_jax.solvers.settings import optimizer_for
from softmax_jax.solvers.stochastic.sgd import OPTIMIZERS, SCHEDULES

# For each axis of labels, the values that need not be given again.
BUILT_IN: dict[str, Mapping[str, Any]] = {
    **{name: {nothing: None} for name, nothing in NOTHING.items()},
    **{
        name: {label: label for label in labels}
        for name, labels in {
            "optimizer": OPTIMIZERS,
            "schedule": SCHEDULES,
            "sampling": SAMPLINGS,
            "loss": LOSSES,
            "solver": ["sgd"],
        }.items()
    },
}


def grown(options: SweepOptions) -> tuple[SweepOptions, Result | None]:
    """With `extend`: the options for the joined settings, and the earlier result."""
    if not options.extend:
        return options, None
    earlier = finished_sweep(options.out)
    axes = earlier.details["axes"]
    if options.trials is not None:
        changes: dict[str, Any] = {"trials": _joined_trials(options, earlier)}
    elif earlier.details["listed"]:
        raise InputError(
            f"The earlier sweep is a list, so give {spelled('trials')}: new ones, or to add only "
            "seeds the same ones."
        )
    else:
        changes = _joined_axes(options, axes)
    for name in GROWING_LISTS:  # A single value is no axis, as in the earlier sweep.
        if len(values := labelled(name, changes.get(name, getattr(options, name)))) == 1:
            (changes[name],) = values.values()
    seeds = seeds_of(options) if options.is_set("seeds") or options.seed else []
    seeds = [*axes["seed"], *(seed for seed in seeds if seed not in axes["seed"])]
    return dataclasses.replace(options, **changes, seeds=seeds, seed=0), earlier


def _usual_params(options: SweepOptions) -> Row:
    solver = options.solver if isinstance(options.solver, SGD) else SGD()
    usual = {name: getattr(solver, name) for name in ("momentum", "weight_decay", "schedule")}
    for loss in _losses(options):
        usual |= loss.params or {}
    return {"label_smoothing": 0.0, **usual}


def _losses(options: SweepOptions) -> list[Loss]:
    return [Loss.resolved("loss", given) for given in labelled("loss", options.loss).values()]


def _joined_trials(options: SweepOptions, earlier: Result) -> Table:
    """The earlier settings as a list of trials, and then the new ones."""
    given = Axes(options).values
    names = list(itertools.takewhile(lambda name: name != "status", earlier.ranking[0]))
    own_solvers = set(earlier.details["axes"]["solver"]) - OPTIMIZERS.keys()
    trials = []
    for row in earlier.trials:
        trial = {name: row[name] for name in names if row[name] is not None}
        if trial["optimizer"] in own_solvers:
            del trial["optimizer"]
        for name in trial.keys() & set(LABELLED):
            trial[name] = _by_label(name, [trial[name]], given[name], only_earlier=True)
        trials.append(trial)
    return [*trials, *listed_trials(options)]


def _joined_axes(options: SweepOptions, axes: dict[str, Any]) -> dict[str, Any]:
    """The changes to the options. An axis that is not given keeps its earlier values."""
    changes: dict[str, Any] = {
        name: _joined(
            axes[name], axis(name, getattr(options, name)) if options.is_set(name) else []
        )
        for name in ("batch_size", *Strengths._fields)
        if name in axes
    }
    for name in GROWING_LISTS:
        if len(axes[name]) > 1 or options.is_set(name):
            changes[name] = _by_label(name, axes[name], labelled(name, getattr(options, name)))
    options = dataclasses.replace(
        options, **{n: changes[n] for n in changes.keys() & GROWING_LISTS}
    )
    changes |= _optimizers_and_rates(options, axes["lr"])
    schedules = labelled("schedule", options.schedule)
    if schedules or axes["schedule"]:
        before = axes["schedule"] or [_usual_params(options)["schedule"]]
        changes["schedule"] = schedules = _by_label("schedule", before, schedules)
    optimizers = changes.get("optimizer", {})
    used = [
        SGD(optimizer=optimizers[optimizer], schedule=schedules.get(schedule, "constant"))
        for optimizer in optimizers.keys() & axes["lr"].keys()
        for schedule in axes["schedule"] or ["constant"]
    ]
    return changes | _hyperparameters(options, axes["params"], used)


def earlier_trials(earlier: Result, settings: Table, options: SweepOptions) -> dict[int, Table]:
    """The earlier trials by the place of their setting, each with a column for every axis."""
    # On an axis that the earlier sweep lacked, its trials had these values.
    usual = _usual_params(options) | {name: getattr(options, name) for name in BUDGETS}
    usual |= {name: earlier.details["axes"][name][0] for name in GROWING_LISTS}

    def key(row: Row) -> tuple[Any, ...]:
        values = ((name, row.get(name)) for name in settings[0])
        return tuple(None if value == usual.get(name) else value for name, value in values)

    places = {key(setting): place for place, setting in enumerate(settings)}
    found: dict[int, Table] = {}
    for trial in earlier.trials:
        if (place := places.get(key(trial))) is None:
            raise InputError(
                f"These options would change trial {trial['trial']} of the earlier sweep. Put a "
                "new setting into the new trials, and not beside them."
            )
        scores = {k: math.nan if v is None else v for k, v in trial.items() if k not in settings[0]}
        found.setdefault(place, []).append({"trial": trial["trial"], **settings[place], **scores})
    return found


def _joined(earlier: list[Any], given: list[Any]) -> list[Any]:
    """The values of both lists. A given list that has all earlier values keeps its order."""
    return given if set(earlier) <= set(given) else list(dict.fromkeys([*earlier, *given]))


def _by_label(
    option: str, earlier: list[str], given: dict[str, Any], only_earlier: bool = False
) -> dict[str, Any]:
    """The joined values by label. A folder holds no code, so functions must be given again."""
    for name in set(earlier) - given.keys():  # A label gets a number once another has its name.
        numbered = [label for label in given if re.fullmatch(rf"{re.escape(name)}-\d+", label)]
        given = {name if label in numbered[:1] else label: value for label, value in given.items()}
    known = {**BUILT_IN[option], **given}
    if lost := [name for name in earlier if name not in known]:
        raise InputError(
            f"The earlier sweep had the {option} {lost[0]}. Give it in {spelled(option)} again."
        )
    return {name: known[name] for name in (earlier if only_earlier else _joined(earlier, [*given]))}


def _optimizers_and_rates(options: SweepOptions, earlier: dict[str, list[Any]]) -> dict[str, Any]:
    solvers = labelled("solver", options.solver or "sgd")
    others = [name for name, given in solvers.items() if not isinstance(sweep_solver(given), SGD)]
    optimizers: dict[str, Any] = dict.fromkeys(name for name in earlier if name not in others)
    changes = {}
    if "sgd" in solvers.values() or options.optimizer is not None:
        named = _selected(options, optimizers)
        if isinstance(options.lr, Mapping):
            named = [key for key in options.lr if key not in others] or None
        given = labelled("optimizer", named if options.optimizer is None else options.optimizer)
        optimizers = _by_label("optimizer", list(optimizers), given) or {"sgd": "sgd"}
        changes["optimizer"] = optimizers
    optimizers = optimizers | dict.fromkeys(others)
    if isinstance(options.lr, Mapping):
        new = rates_by_label(options.lr, optimizers)
    else:
        new = dict.fromkeys(optimizers, [] if options.lr is None else axis("lr", options.lr))
    # A new optimizer gets all earlier rates too, unless it has a grid of its own.
    every = list(dict.fromkeys(rate for own in earlier.values() for rate in own if rate))
    usual = [] if isinstance(options.lr, Mapping) else every
    rates = {
        name: _joined(earlier.get(name, usual), new.get(name, [])) or every for name in optimizers
    }
    return changes | {"lr": {name: own for name, own in rates.items() if None not in own} or None}


def _selected(options: SweepOptions, earlier: Collection[str]) -> list[str] | None:
    """The optimizer that `momentum` or `weight_decay` selects, unless an earlier one reads them."""
    read = set().union(*(SGD(optimizer=name).param_names for name in earlier))
    unread = {*filter(options.is_set, ("momentum", "weight_decay"))} - read
    return [optimizer_for(unread)] if unread else None


def _hyperparameters(
    options: SweepOptions, earlier: dict[str, list[Any]], solvers: list[SGD]
) -> dict[str, Any]:
    """The options for the joined hyperparameters.

    Earlier values come first, because a run is known by the code of its first setting. A new axis
    begins with the value that the earlier trials used, if their `solvers` or their model read it.
    """
    usual, joined = _usual_params(options), dict(earlier)
    parts = *_losses(options), as_regulariser(options.regulariser)
    of_model = {"label_smoothing"}.union(*(part.param_names for part in parts if part))
    for name, values in param_axes(options.hyperparameters).items():
        readers = [solver for solver in solvers if name in solver.param_names]
        if name not in earlier and (readers or name in of_model or not solvers):
            if name not in usual or any(callable(solver.optimizer) for solver in readers):
                raise InputError(
                    f"The earlier sweep had no axis {name}, so there is no telling which value its "
                    f"trials had. Choose another {spelled('out')}."
                )
            joined[name] = [usual[name]]
        joined[name] = list(dict.fromkeys([*joined.get(name, ()), *values]))
    own = {name: joined.pop(name, None) for name in HYPERPARAMETER_OPTIONS}
    return own | {"params": joined or None}
