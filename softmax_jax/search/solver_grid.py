"""The axes of a sweep that belong to its solver, and the solver for each setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softmax_jax.errors import POSITIVE, InputError, spelled, within
from softmax_jax.options import SweepOptions
from softmax_jax.runs.identity import label
from softmax_jax.runs.result import Row
from softmax_jax.runtime.limits import MOST_TRIALS
from softmax_jax.search.grid import Grid, axis, combinations, log_range, param_axes
from softmax_jax.solvers import SGD, StochasticSolver
from softmax_jax.solvers.optax_adapter import has_own_rate
from softmax_jax.training import methods

USUAL = {"lr": log_range(0.001, 1, 7), "batch_size": [25, 100, 400]}
SHARED = ("epochs", "sampling", "momentum", "schedule")


class SolverGrid:
    """Refuses any setting that no training could use, or that none would read.

    Attributes:
        common: The solver with the settings that all trials share.
        axes: The optimizers by their labels, the batch sizes and the learning rates.
        kinds: A solver for each optimizer, batch size and choice of its own hyperparameters.
    """

    def __init__(self, options: SweepOptions) -> None:
        self.common, self.seeds = _common_solver(options), _seeds(options)
        optimizers = _labelled_optimizers(options, self.common)
        self.axes: Grid = {
            "optimizer": list(optimizers),
            "batch_size": axis("batch_size", self._values("batch_size", options)),
            "lr": self._rates(options, [has_own_rate(one) for one in optimizers.values()]),
        }
        grid = self.axes | param_axes(options.params)
        own = methods.own_settings(self.common) | {"optimizer", "batch_size"}
        self._kind_axes = [name for name in grid if name in own]
        self.kinds = {}
        for kind in combinations({name: grid[name] for name in self._kind_axes}):
            size = None if kind["batch_size"] == "full" else kind["batch_size"]
            solver = methods.with_params(self.common, kind).replace(batch_size=size)
            if isinstance(solver, SGD):
                solver = solver.replace(optimizer=optimizers[kind["optimizer"]])
            self.kinds[tuple(kind.values())] = methods.checked_for_epochs(solver)
        given = {
            *filter(options.is_set, ("lr", "momentum")),
            *methods.changed_settings(self.common),
        }
        seeded = [solver.replace(seed=max(self.seeds)) for solver in self.kinds.values()]
        methods.refuse_idle_settings(seeded, given)
        one_batch = self.axes["batch_size"] == ["full"] and self.common.sampling != "replacement"
        if one_batch and any(self.seeds):
            raise InputError("Every seed trains alike on the full batch. Leave out the seeds.")

    def solver(self, setting: Row, seed: int = 0) -> StochasticSolver:
        """That of one trial."""
        solver = self.kinds[tuple(setting[name] for name in self._kind_axes)]
        return solver.replace(lr=setting["lr"] or solver.lr, seed=seed)

    def _values(self, name: str, options: SweepOptions) -> Any:
        """An axis as given; or else the value that a solver object was given; or the usual one."""
        if options.is_set(name):
            return getattr(options, name)
        if name in methods.changed_settings(self.common):
            return getattr(self.common, name) or "full"
        return USUAL[name]

    def _rates(self, options: SweepOptions, finished: list[bool]) -> list[float | None]:
        """Finished optimizers have rates of their own, which the tables leave blank."""
        if options.lr is None and all(finished):
            return [None]
        if options.lr is None and any(finished):
            raise InputError(
                "A finished optax optimizer has its own learning rate, so it cannot share a grid "
                "of lr with the others. Pass the function that makes it, such as optax.adam."
            )
        return axis("lr", self._values("lr", options), POSITIVE)


def _common_solver(options: SweepOptions) -> StochasticSolver:
    given = {name: getattr(options, name) for name in SHARED if options.is_set(name)}
    solver: Any = "sgd" if options.solver is None else options.solver
    if isinstance(solver, StochasticSolver) and given.keys() <= vars(solver).keys():
        return solver.replace(**given)
    if not isinstance(solver := methods.made(solver, given), StochasticSolver):
        raise InputError(
            "A sweep trains for a number of epochs, so its solver must be a StochasticSolver. To "
            "choose a penalty at the optimum, cross-validate."
        )
    return solver


def _labelled_optimizers(options: SweepOptions, solver: StochasticSolver) -> dict[str, Any]:
    """Another solver than SGD has none, and its own name serves as the label."""
    if not isinstance(solver, SGD):
        if options.optimizer is not None:
            raise InputError(f"{spelled('optimizer')} does not apply to the solver {solver.name}.")
        return {solver.name: None}
    given = solver.optimizer if options.optimizer is None else options.optimizer
    optimizers = axis("optimizer", given)
    names = [label(optimizer) for optimizer in optimizers]
    labels = [f"{name}-{i}" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]
    return dict(zip(labels, optimizers, strict=True))


def _seeds(options: SweepOptions) -> list[int]:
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
