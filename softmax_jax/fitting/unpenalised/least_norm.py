"""Unpenalised least squares on more columns than rows, which has many solutions.

The one of least norm lies in the span of the rows. It is the limit of ridge regression as l2 goes
to 0, so the norm is that of the L2 penalty, and leaves out the intercept.
"""

import functools
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

from softmax_jax.core.problem import Problem
from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.blocks import map_blocks, row_blocks
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.trainer import Trainer
from softmax_jax.fitting.unpenalised.basis import EPSILON, gathered
from softmax_jax.solvers import Solver
from softmax_jax.solvers.stopping import Status

Outputs = Float[np.ndarray, "r k"]

# Up to these sizes the rows are factorised, in rows² × columns multiplications. Beyond, LSQR runs.
MOST_CELLS, MOST_DENSE_WORK, MOST_SPARSE_WORK = 3e7, 3e10, 1e9
MOST_LSQR_STEPS, LSQR_TOLERANCE = 10_000, 1e-14
REFINEMENTS = 3
# Outputs that differ by the first share are equal but for rounding, and by the second still alike.
EQUAL, ALIKE = 1e-13, 1e-8
# The weight of a column that is this many times as large as the others adds nothing to the norm.
# Counting it as no larger than that keeps the others from being mistaken for rounding error.
LARGEST_SIZE = 1e6


def is_underdetermined(train_set: TrainingSet, problem: Problem) -> bool:
    """Whether this is least squares with no penalty, and more columns than different rows."""
    if not (problem.loss.quadratic and problem.penalty.absent and problem.penalty.bounds is None):
        return False
    design, counted = train_set.design, train_set.row_weights > 0
    y = design.y.reshape(len(counted), -1)[counted]
    if len(y) < train_set.width or len(np.unique(y[:, 0])) >= train_set.width:
        return len(y) < train_set.width
    mix = np.random.default_rng(0).random(design.features.count)  # Only copies get the same sum.

    def sums(rows: slice) -> Float[np.ndarray, " b"]:
        X = design.X[rows]
        return X @ mix if is_sparse(X) else np.nansum(X * mix, axis=1)

    keys = np.column_stack([map_blocks(sums, design.X)[counted], y])
    return len(np.unique(keys, axis=0)) < train_set.width


def solve(
    train_set: TrainingSet, solver: Solver, trainer: Trainer, name: str, start: Theta | None
) -> tuple[Outcome, list[str]]:
    """The solver's fit without the part of its weights that no output depends on, and any note.

    A solver whose steps do not depend on the columns starts at the answer, and only proves it.
    """
    space, problem = RowSpace(train_set), train_set.unpenalised
    guess = np.zeros(problem.shape)
    if solver.second_order:
        guess = space.shortest(space.targets(), guess)
        unproved = Outcome(guess, Status.RUNNING, np.nan, np.nan, np.zeros(0), np.zeros((0, 2)))
        outcome = trainer.resume(problem, solver, unproved, name)
    else:
        outcome = trainer.solve(problem, solver, name, start)
    if outcome.status == Status.DIVERGED:
        return outcome, []
    outputs = space.outputs(outcome.theta)
    theta = space.shortest(outputs, guess)
    if np.linalg.norm(space.outputs(theta) - outputs) <= ALIKE * np.linalg.norm(outputs):
        return outcome.replace(theta=theta), []
    return outcome, [
        "The rows so nearly repeat one another that the least norm could not be found. These "
        "coefficients fit as well, but may be longer. Add a penalty."
    ]


class RowSpace:
    """The training rows that have any weight, with the columns in the units of the norm."""

    def __init__(self, train_set: TrainingSet) -> None:
        design, coordinates = train_set.design, train_set.coordinates
        self._train_set, self._rows = train_set, np.flatnonzero(train_set.row_weights)
        self._shares = train_set.row_weights[self._rows] / train_set.row_weights.sum()
        m, n = len(self._rows), design.features.count
        sizes = np.broadcast_to(1 / coordinates.weight_unit, n)
        self._sizes = np.minimum(sizes, LARGEST_SIZE * np.sort(sizes)[-min(m, n)])
        self._shift = np.zeros(n)  # What is still to be subtracted from each row of `_X`.
        self._X: Any
        if is_sparse(design.X):
            scale = coordinates.scale * self._sizes
            self._X = design.X[self._rows].astype(float).multiply(scale).tocsr()
            self._shift += 0 if coordinates.shift is None else coordinates.shift * scale
        else:
            counted = train_set.row_weights > 0
            stored = (design.X[rows][counted[rows]] for rows in row_blocks(design.X))
            blocks = (train_set.on_host(block)[:, :n] * self._sizes for block in stored)
            self._X = gathered(blocks, (m, n), design.max_memory)
        self._mean = self._shares @ self._X if train_set.layout.intercept else np.zeros(n)

    def targets(self) -> Outputs:
        """What θ's outputs should be, beside those of the offset and the centre."""
        offset, origin = self._train_set.design.data.offset, self._train_set.coordinates.origin
        y = self._train_set.y.reshape(len(self._train_set.y), -1)
        y = (y if offset is None else y - offset)[self._rows]
        return y if origin is None else y - self.outputs(origin)

    def outputs(self, theta: Theta) -> Outputs:
        """XW + b."""
        W, b = np.split(theta, [len(self._sizes)], axis=1)
        weights = (W / self._sizes).T
        return self._X @ weights - self._shift @ weights + b.sum(axis=1)

    def shortest(self, outputs: Outputs, guess: Theta) -> Theta:
        """The θ of least norm among those that come closest to these outputs.

        The guess must lie in the span of the rows, as 0 and any earlier answer do.
        """
        theta, n = guess.copy(), len(self._sizes)
        for _ in range(REFINEMENTS):  # Each round removes the rounding error of the one before.
            left = outputs - self.outputs(theta)
            if np.linalg.norm(left) <= EQUAL * np.linalg.norm(outputs):
                break
            level = self._shares @ left if self._train_set.layout.intercept else 0
            weights = self._least_squares(np.sqrt(self._shares)[:, None] * (left - level))
            theta[:, :n] += weights.T * self._sizes
            theta[:, n:] += (level - (self._mean - self._shift) @ weights)[:, None]
        return theta

    def _least_squares(self, right: Outputs) -> Float[np.ndarray, "n k"]:
        """A⁺·right, where A has the rows about their mean, each times the root of its share."""
        X, mean, root = self._X, self._mean, np.sqrt(self._shares)
        cells = np.prod(X.shape)
        most_work = MOST_SPARSE_WORK if is_sparse(X) else MOST_DENSE_WORK
        if cells <= MOST_CELLS and cells * min(X.shape) <= most_work:
            U, values, Vt = self._factors
            return Vt.T @ (U.T @ right / values[:, None])
        A = scipy.sparse.linalg.LinearOperator(
            X.shape,
            matvec=lambda v: root * (X @ v - mean @ v),
            rmatvec=lambda u: (root * u) @ X - (root @ u) * mean,
            dtype=float,
        )
        limits = {"atol": LSQR_TOLERANCE, "btol": LSQR_TOLERANCE, "iter_lim": MOST_LSQR_STEPS}
        solved = (scipy.sparse.linalg.lsqr(A, column, conlim=0, **limits) for column in right.T)
        return np.column_stack([solution for solution, *_ in solved])

    @functools.cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A's singular value decomposition, without the values that are mere rounding."""
        X = self._X.toarray() if is_sparse(self._X) else np.asarray(self._X)
        A = X - self._mean
        if self._train_set.layout.intercept:
            A -= self._shares @ A  # The rounding error of a large mean would look like a row.
        A *= np.sqrt(self._shares)[:, None]
        U, values, Vt = np.linalg.svd(A, full_matrices=False)
        real = values > EPSILON * max(A.shape) * values[0]
        return U[:, real], values[real], Vt[real]
