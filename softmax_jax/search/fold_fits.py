"""Fitting a design on every fold, and each fold's outputs for the rows that it holds out."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Design, Strengths
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.trainer import Trainer
from softmax_jax.fitting.path import solve_path
from softmax_jax.models.link import Outputs
from softmax_jax.models.model import Model
from softmax_jax.search.folds import Split
from softmax_jax.solvers import Solver

LEVEL_ROWS = 2000  # A model's mean probabilities are taken over at most this many rows.


class Fold(NamedTuple):
    """One fold: its number, the rows that it trains on, and which rows it scores."""

    number: int
    train_set: TrainingSet
    split: Split

    def held_out(self, theta: Theta) -> "HeldOut":
        """The outputs of θ for the rows that this fold scores."""
        model, is_scored = self.train_set.model(theta), self.split.scored > 0
        rows = np.flatnonzero(is_scored)
        H = self.train_set.outputs(model, is_scored)
        levels = np.broadcast_to(level(self.train_set, model), H.shape)
        return HeldOut(rows, np.full(len(rows), self.number), self.split.scored[rows], H, levels)


class HeldOut(NamedTuple):
    """Outputs for rows that their model did not train on.

    Attributes:
        folds: The number of the fold that scored each row.
        portions: How much of each row's weight that fold scored.
        levels: The `level` of that fold's model.
    """

    rows: Int[np.ndarray, " r"]
    folds: Int[np.ndarray, " r"]
    portions: Float[np.ndarray, " r"]
    outputs: Outputs
    levels: Outputs

    @classmethod
    def pooled(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        """The outputs of several folds together, in the order of the rows."""
        order = np.argsort(np.concatenate([part.rows for part in parts]), kind="stable")
        return cls(*(np.concatenate(field)[order] for field in zip(*parts, strict=True)))

    def levelled(self, level: Float[np.ndarray, " k"]) -> Outputs:
        """The outputs with every fold shifted to one mean probability.

        Under a strong penalty, the chance differences between the folds' intercepts would outweigh
        the features.
        """
        return self.outputs + level - self.levels


@dataclasses.dataclass(frozen=True)
class Folds:
    """The folds of one design.

    They share its matrix and train together, unless the matrix holds something that was learned
    from the rows, such as a vocabulary. Then each fold makes its own when its turn comes.
    """

    design: Design
    solver: Solver | None
    splits: list[Split]

    def __iter__(self) -> Iterator[Fold]:
        for group in self._groups():
            yield from group

    def solve(
        self,
        path: Sequence[Strengths],
        start_of: Callable[[Fold], Theta | None],
        trainer: Trainer,
        name: str,
    ) -> Iterator[tuple[Fold, list[Outcome]]]:
        """Each fold, with its outcome under each penalty. `name` is that of the checkpoints."""
        trainer.expect(len(path) * len(self.splits))
        for group in self._groups():
            train_sets = [fold.train_set for fold in group]
            starts = [*map(start_of, group)]
            own_name = f"{name}-{group[0].number}"
            solved = solve_path(train_sets, path, self.solver, trainer, own_name, starts)
            for place, fold in enumerate(group):
                yield fold, [outcomes[place] for _, outcomes in solved]

    def _groups(self) -> Iterator[list[Fold]]:
        design = self.design
        if design.suits_any_fold:
            yield self._sharing_the_matrix
            return
        for number, split in enumerate(self.splits):
            weights = design.weights(split.training)
            own = Design(design.data, design.options, True, design.free_products, weights)
            yield [self._fold(number, own)]

    @functools.cached_property
    def _sharing_the_matrix(self) -> list[Fold]:
        return [self._fold(number, self.design) for number in range(len(self.splits))]

    def _fold(self, number: int, design: Design) -> Fold:
        split = self.splits[number]
        return Fold(number, TrainingSet(design, self.solver, split.training), split)


def level(train_set: TrainingSet, model: Model) -> Float[np.ndarray, " k"]:
    """The log of a model's mean probabilities, over rows that are the same for all folds.

    It is 0 unless the outputs are the log-odds of two classes.
    """
    rows, outputs = len(train_set.design.y), model.labels.outputs
    if len(model.classes) != 2 or model.link.probabilities not in ("softmax", "sigmoid"):
        return np.zeros(outputs)
    H = train_set.outputs(model, np.arange(rows) % -(-rows // LEVEL_ROWS) == 0)
    logs = scipy.special.logsumexp(model.link.log_probabilities_of(H), axis=0)
    return logs if outputs == 2 else logs[1:] - logs[0]
