"""The axes of a sweep that belong to its solver, and the solver for each setting."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from softmax_jax.errors import POSITIVE, InputError, spelled, suggestion, within
from softmax_jax.options import SweepOptions
from softmax_jax.runs.identity import label
from softmax_jax.runs.result import Row, Table
from softmax_jax.runtime.limits import MOST_TRIALS
from softmax_jax.search.grid import Grid, axis, combinations, log_range, param_axes, size_of
from softmax_jax.solvers import SGD, StochasticSolver
from softmax_jax.solvers.optax_adapter import has_own_rate
from softmax_jax.training import methods

USUAL = {"lr": log_range(0.001, 1, 7), "batch_size": [25, 100, 400]}
SHARED = ("epochs", "steps", "sampling")


class SolverGrid:
    """Refuses any setting that no training could use, or that none would read.

    Attributes:
        common: The solver with the settings that all trials share.
        optimizers: By their labels. Another solver than SGD has none, and is its own label.
        schedules: By their labels. There are none unless the user gave some.
        rates: The learning rates of each optimizer. A finished one has the rate None.
        params: The axes of hyperparameters, the model's included.
    """

    def __init__(self, options: SweepOptions) -> None:
        self.common, self.seeds = _common_solver(options), seeds_of(options)
        self.optimizers = optimizers_of(options, self.common)
        self.schedules = labelled("schedule", options.schedule)
        if self.schedules and not hasattr(self.common, "schedule"):
            raise InputError(
                f"{spelled('schedule')} does not apply to the solver {self.common.name}."
            )
        self.batch_sizes = axis("batch_size", self._values("batch_size", options))
        self.rates = self._rates(options)
        self.params = param_axes(options.hyperparameters)
        self._fingerprints: dict[Any, str | None] = {}
        given = {*filter(options.is_set, ["lr"]), *methods.changed_settings(self.common)}
        given -= {"lr"} if isinstance(options.lr, Mapping) else set()
        methods.refuse_idle_settings([s.replace(seed=max(self.seeds)) for s in self.kinds()], given)
        one_batch = self.batch_sizes == ["full"] and self.common.sampling != "replacement"
        if one_batch and any(self.seeds) and not any(s.draws_from_seed for s in self.kinds()):
            raise InputError("Every seed trains alike on the full batch. Leave out the seeds.")

    def kinds(self) -> list[StochasticSolver]:
        """A solver for each optimizer and schedule."""
        return [self._of_kind(kind) for kind in self._kinds()]

    def settings(self, penalties: Grid, of_model: Collection[str]) -> Table:
        """Every setting. An axis that its solver and the model would not read has the value None.

        `of_model` names the hyperparameters that the loss, regulariser or metric takes.
        """
        grids: list[Grid] = []
        for kind in self._kinds():
            read = {*self._of_kind(kind).param_names, *of_model}
            own = {"batch_size": self.batch_sizes, "lr": self.rates[kind["optimizer"]]}
            params = {name: v if name in read else [None] for name, v in self.params.items()}
            kind_axes = {name: [value] for name, value in kind.items()}
            grids.append({"optimizer": []} | own | kind_axes | penalties | params)
        size_of(*(grid | {"seed": self.seeds} for grid in grids))
        return [setting for grid in grids for setting in combinations(grid)]

    def solver(self, setting: Row, seed: int = 0) -> StochasticSolver:
        """That of one trial."""
        solver = self._unchecked(setting)
        fingerprint = self._fingerprints.get(jax.tree.structure(solver), solver.fingerprint)
        return solver.replace(seed=seed, fingerprint=fingerprint)

    def check(self, settings: Table, fingerprinted: Callable[[Any], Any]) -> dict[str, str]:
        """Check each setting's solver. Return the fingerprints of a user's code, by its kind."""
        found = {}
        for setting in settings:
            solver = methods.checked_for_epochs(self._unchecked(setting))
            if (structure := jax.tree.structure(solver)) not in self._fingerprints:
                self._fingerprints[structure] = fingerprinted(solver).fingerprint
            if (fingerprint := self._fingerprints[structure]) is not None:
                choices = [value for value in setting.values() if isinstance(value, str | bool)]
                found[f"{setting['batch_size']} {choices}"] = fingerprint
        return found

    def _kinds(self) -> Table:
        schedules = {"schedule": list(self.schedules)} if self.schedules else {}
        return combinations({"optimizer": list(self.optimizers)} | schedules)

    def _of_kind(self, kind: Row) -> StochasticSolver:
        solver = self.common
        if isinstance(solver, SGD):
            solver = solver.replace(optimizer=self.optimizers[kind["optimizer"]])
        return (
            solver.replace(schedule=self.schedules[kind["schedule"]]) if self.schedules else solver
        )

    def _unchecked(self, setting: Row) -> StochasticSolver:
        solver = self._of_kind(setting).with_params({name: setting[name] for name in self.params})
        size = None if setting["batch_size"] == "full" else setting["batch_size"]
        return solver.replace(batch_size=size, lr=setting["lr"] or solver.lr)

    def _values(self, name: str, options: SweepOptions) -> Any:
        """An axis as given; or else the value that a solver object was given; or the usual one."""
        if options.is_set(name) and not isinstance(getattr(options, name), Mapping):
            return getattr(options, name)
        if name in methods.changed_settings(self.common):
            return getattr(self.common, name) or "full"
        return USUAL[name]

    def _rates(self, options: SweepOptions) -> Grid:
        finished = [name for name, one in self.optimizers.items() if has_own_rate(one)]
        own = rates_by_label(options.lr, self.optimizers) if isinstance(options.lr, Mapping) else {}
        if own.keys() & set(finished) or (not own and 0 < len(finished) < len(self.optimizers)):
            raise InputError(
                "A finished optax optimizer has its own learning rate, so it cannot share a grid "
                "of lr with the others. Pass the function that makes it, such as optax.adam, or "
                f"give {spelled('lr')} by optimizer."
            )
        shared = axis("lr", self._values("lr", options), POSITIVE)
        return {
            name: [None] if name in finished else own.get(name, shared) for name in self.optimizers
        }


def labelled(option: str, given: Any) -> dict[str, Any]:
    """Optimizers or schedules by their names. Those that share a name are numbered."""
    values = [] if given is None else axis(option, given)
    names = [label(value) for value in values]
    labels = [f"{name}-{i}" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]
    return dict(zip(labels, values, strict=True))


def optimizers_of(options: SweepOptions, solver: StochasticSolver) -> dict[str, Any]:
    """Those that were given, or that the other options select."""
    if not isinstance(solver, SGD):
        if options.optimizer is not None:
            raise InputError(f"{spelled('optimizer')} does not apply to the solver {solver.name}.")
        return {solver.name: None}
    if options.optimizer is not None:
        return labelled("optimizer", options.optimizer)
    if isinstance(options.lr, Mapping) and options.lr:
        return labelled("optimizer", list(options.lr))
    selected = methods.optimizer_for(list(filter(options.is_set, ("momentum", "weight_decay"))))
    return labelled("optimizer", selected if solver.optimizer == "sgd" else solver.optimizer)


def rates_by_label(rates: Mapping[Any, Any], optimizers: Mapping[str, Any]) -> Grid:
    """Learning rates that were given by optimizer, each as its label or as the optimizer itself."""
    found = {}
    for key, values in rates.items():
        if not (names := [name for name, one in optimizers.items() if key in (name, one)]):
            raise InputError(
                f"{spelled('lr')} has rates for {label(key)!r}, which is not among the optimizers: "
                f"{', '.join(optimizers)}.{suggestion(key, optimizers)}"
            )
        found[names[0]] = axis("lr", values, POSITIVE)
    return found


def seeds_of(options: SweepOptions) -> list[int]:
    """The seeds, which may have been given as a number of them."""
    seeds, first = options.seeds, options.seed or getattr(options.solver, "seed", 0)
    if not isinstance(seeds, Sequence | np.ndarray):
        within("seeds", seeds, 1, MOST_TRIALS, whole=True)
        seeds = range(first, first + seeds)
    elif first:
        raise InputError(
            f"{spelled('seed')} is the first of a number of seeds. Beside a list, leave it out."
        )
    for seed in (seeds := axis("seeds", seeds)):
        within("Each seed", seed, 0, 2**31, whole=True)
    return seeds


def _common_solver(options: SweepOptions) -> StochasticSolver:
    given = {name: getattr(options, name) for name in SHARED if options.is_set(name)}
    solver: Any = "sgd" if options.solver is None else options.solver
    if isinstance(solver, StochasticSolver):
        solver = solver.replace(**given)
    elif not isinstance(solver := methods.made(solver, given), StochasticSolver):
        raise InputError(
            "A sweep trains for a number of epochs, so its solver must be a StochasticSolver. To "
            "choose a penalty at the optimum, cross-validate."
        )
    return methods.checked_for_epochs(solver)
