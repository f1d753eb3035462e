"""Growing a finished sweep: its grid joined with new values, and its trials as they were."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

from softmax_jax.core.losses import as_loss
from softmax_jax.core.regularisers import as_regulariser
from softmax_jax.errors import InputError, spelled
from softmax_jax.options import HYPERPARAMETER_OPTIONS, SweepOptions
from softmax_jax.runs.folder import finished_sweep
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.search.grid import axis, param_axes
from softmax_jax.search.solver_grid import labelled, rates_by_label, seeds_of
from softmax_jax.solvers import SGD
from softmax_jax.solvers.sgd import OPTIMIZERS, SCHEDULES
from softmax_jax.training.design import Strengths
from softmax_jax.training.methods import optimizer_for


def grown(options: SweepOptions) -> tuple[SweepOptions, Result | None]:
    """With `extend`: the options for the joined grid, and the earlier result.

    An axis that is not given keeps its earlier values.
    """
    if not options.extend:
        return options, None
    earlier = finished_sweep(options.out)
    axes = earlier.details["axes"]
    changes: dict[str, Any] = {
        name: _joined(
            axes[name], axis(name, getattr(options, name)) if options.is_set(name) else []
        )
        for name in ("batch_size", *Strengths._fields)
        if name in axes
    }
    changes |= _optimizers_and_rates(options, axes["lr"])
    schedules = labelled("schedule", options.schedule)
    if schedules or axes["schedule"]:
        before = axes["schedule"] or [usual_values(options)["schedule"]]
        schedules = _by_label("schedule", before, schedules, SCHEDULES)
        changes["schedule"] = list(schedules.values())
    optimizers = labelled("optimizer", changes.get("optimizer"))
    used = [
        SGD(optimizer=optimizers[optimizer], schedule=schedules.get(schedule, "constant"))
        for optimizer in optimizers.keys() & axes["lr"].keys()
        for schedule in axes["schedule"] or ["constant"]
    ]
    changes |= _hyperparameters(options, axes["params"], used)
    seeds = seeds_of(options) if options.is_set("seeds") or options.seed else []
    seeds = [*axes["seed"], *(seed for seed in seeds if seed not in axes["seed"])]
    return dataclasses.replace(options, **changes, seeds=seeds, seed=0), earlier


def usual_values(options: SweepOptions) -> Row:
    """What a trial has on an axis that its sweep lacks."""
    solver = options.solver if isinstance(options.solver, SGD) else SGD()
    usual = {name: getattr(solver, name) for name in ("momentum", "weight_decay", "schedule")}
    loss = as_loss(options.loss)
    return {"label_smoothing": 0.0, **usual, **((loss and loss.params) or {})}


def earlier_trials(earlier: Result, settings: Table, usual: Row) -> dict[int, Table]:
    """The earlier trials by the place of their setting, each with a column for every axis."""

    def key(row: Row) -> tuple[Any, ...]:
        values = ((name, row.get(name)) for name in settings[0])
        return tuple(None if value == usual.get(name) else value for name, value in values)

    places = {key(setting): place for place, setting in enumerate(settings)}
    found: dict[int, Table] = {}
    for trial in earlier.trials:
        place = places[key(trial)]
        scores = {k: math.nan if v is None else v for k, v in trial.items() if k not in settings[0]}
        found.setdefault(place, []).append({"trial": trial["trial"], **settings[place], **scores})
    return found


def _joined(earlier: list[Any], given: list[Any]) -> list[Any]:
    """A list that has all the earlier values keeps its own order."""
    return given if set(earlier) <= set(given) else list(dict.fromkeys([*earlier, *given]))


def _by_label(
    option: str, earlier: list[str], given: dict[str, Any], known: Mapping[str, Any]
) -> dict[str, Any]:
    """A run folder holds no code, so an earlier function must be given again."""
    if lost := [name for name in earlier if name not in given and name not in known]:
        raise InputError(
            f"The earlier sweep had the {option} {lost[0]}. Give it in {spelled(option)} again."
        )
    return {name: given.get(name, name) for name in _joined(earlier, list(given))}


def _optimizers_and_rates(options: SweepOptions, earlier: dict[str, list[Any]]) -> dict[str, Any]:
    optimizers: dict[str, Any] = dict.fromkeys(earlier)
    changes = {}
    if options.solver is None or options.optimizer is not None:
        named = list(options.lr) if isinstance(options.lr, Mapping) else _selected(options, earlier)
        given = labelled("optimizer", named if options.optimizer is None else options.optimizer)
        optimizers = _by_label("optimizer", list(earlier), given, OPTIMIZERS)
        changes["optimizer"] = list(optimizers.values())
    if isinstance(options.lr, Mapping):
        new = rates_by_label(options.lr, optimizers)
    else:
        new = dict.fromkeys(optimizers, [] if options.lr is None else axis("lr", options.lr))
    # A new optimizer gets all earlier rates too, unless it has a grid of its own.
    every = list(dict.fromkeys(rate for own in earlier.values() for rate in own if rate))
    others = [] if isinstance(options.lr, Mapping) else every
    rates = {
        name: _joined(earlier.get(name, others), new.get(name, [])) or every for name in optimizers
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
    """Their earlier values come first, because a run is known by the code of its first setting.

    On a new axis, that is the value which the earlier trials used, if `solvers` or the model did.
    """
    usual, joined = usual_values(options), dict(earlier)
    parts = as_loss(options.loss), as_regulariser(options.regulariser)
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
