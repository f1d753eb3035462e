"""What is measured after each epoch of a stochastic solver, and which epoch is kept."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from softmax_jax.core.named_metrics import ERROR
from softmax_jax.core.problem import Problem
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Design
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.curves import CurvePlan
from softmax_jax.engine.outcome import FIRST_SCORE, Outcome
from softmax_jax.errors import InputError, spelled
from softmax_jax.options import EpochOptions
from softmax_jax.runs.result import Row, Table
from softmax_jax.runtime import hosts
from softmax_jax.solvers import StochasticSolver

NORMS = ("gradient_norm", "weight_norm")


class Trial(NamedTuple):
    """One run of a stochastic solver. Without a `start`, it begins at θ = 0."""

    train_set: TrainingSet
    problem: Problem
    solver: StochasticSolver
    start: Theta | None


@dataclasses.dataclass(frozen=True)
class Monitor:
    """Scores some sets of rows after each epoch, for a single fit and for a sweep alike.

    Attributes:
        monitored: Those rows by name. The first are training rows, which also give the gradient.
        curves: What else is recorded, and when.
    """

    design: Design
    monitored: dict[str, Problem]
    curves: CurvePlan

    @classmethod
    def of(
        cls,
        train_set: TrainingSet,
        monitored: dict[str, Problem],
        solvers: Sequence[StochasticSolver],
    ) -> "Monitor":
        """A monitor for the runs of some solvers on one training set."""
        design = train_set.design
        return cls(design, monitored, CurvePlan(design, monitored, train_set.unpenalised, solvers))

    def __post_init__(self) -> None:
        if self.options.epoch == "best" and "validation" not in self.monitored:
            raise InputError(
                f"{spelled('epoch', 'best')} chooses on validation rows. Give "
                f"{spelled('validation')} or {spelled('validation_fraction')}."
            )

    @property
    def options(self) -> EpochOptions:
        """The design's options."""
        assert isinstance(self.design.options, EpochOptions)
        return self.design.options

    @property
    def columns(self) -> list[str]:
        """The names of what is measured."""
        metrics = self.design.metrics
        return [*(f"{rows}_{metric.name}" for rows in self.monitored for metric in metrics), *NORMS]

    def costs(self, history: Float[np.ndarray, "*rows columns"]) -> Float[np.ndarray, "*rows"]:
        """The validation scores in some rows of a history. Lower is better, and NaN the worst."""
        metric = self.design.criterion(ERROR)
        scores = history[..., FIRST_SCORE + self.columns.index(f"validation_{metric.name}")]
        return np.where(np.isnan(scores), np.inf, -scores if metric.higher_is_better else scores)

    def kept_epoch(self, history: Float[np.ndarray, "epochs columns"]) -> int:
        """The place of the epoch that a run with this history keeps: the best, or the last."""
        is_by_cost = self.options.epoch == "best"
        return int(self.costs(history).argmin()) if is_by_cost else len(history) - 1

    def row(self, solver: StochasticSolver, epoch: int, measured: np.ndarray) -> Row:
        """One epoch in a history. Under a budget of steps, it says how many have been taken."""
        row: Row = {"epoch": epoch}
        if solver.steps is not None:
            per_epoch = solver.updates_per_epoch(self.curves.problem)
            row["step"] = min(epoch * per_epoch, solver.steps)
        return row | self._named(measured)

    def history(self, solver: StochasticSolver, outcome: Outcome) -> Table:
        """A row per epoch."""
        return [
            self.row(solver, i, measured) for i, measured in enumerate(outcome.history, start=1)
        ]

    def scores(self, history: Float[np.ndarray, "epochs columns"]) -> Row:
        """The scores of the epoch that a run with this history keeps, and how long the run is."""
        kept = self.kept_epoch(history)
        measured = self._named(history[kept]).items()
        scores: Row = {name: value for name, value in measured if name not in NORMS}
        scores["epochs_run"] = len(history)
        return scores | {"best_epoch": kept + 1} if self.options.epoch == "best" else scores

    def report(self, rows: Table) -> None:
        """Pass an epoch's rows to the user's callback. Of several processes, the first does."""
        if rows and self.options.callback is not None and hosts.is_first():
            self.options.callback(rows)

    def _named(self, measured: Float[np.ndarray, " columns"]) -> Row:
        scores = measured[FIRST_SCORE : -len(NORMS)].reshape(len(self.monitored), -1)
        row = Row()
        for rows, own in zip(self.monitored, scores, strict=True):
            row |= self.design.named_scores(rows, own)
        return row | dict(zip(NORMS, measured[-len(NORMS) :].tolist(), strict=True))
