"""Small problems are padded to a few shapes, so that those of about one size share their programs.

Added rows have the weight 0 and added columns are all zeros, so neither changes the optimum.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from softmax_jax.core.problem import SKIPPABLE_BLOCKS, Problem
from softmax_jax.runtime.compilation import compiled
from softmax_jax.runtime.placement import beside

MOST_PADDED_CELLS = 2_000_000  # On larger data, the copy and the wasted work would start to tell.
STEPS_PER_DOUBLING = 8
LEAST_ROW_STEP, LEAST_COLUMN_STEP = 32, 4
# Where passes skip the blocks that hold only padding, one shape serves all row counts up to these.
ROOMY_ROWS = tuple(256 * SKIPPABLE_BLOCKS * 4**power for power in range(4))


class Padding:
    """Pads problems on one matrix, and their θ, to the next usual shape.

    Args:
        problem: Any of them.
        roomy: Whether the work to be done is only passes, which can skip padded rows.
        exact: Whether to leave the shape as it is.
    """

    def __init__(self, problem: Problem, roomy: bool = True, exact: bool = False) -> None:
        m, n = problem.rows, problem.features
        self.features, self.extra_rows, self.extra_columns, self.filled = n, 0, 0, None
        self._padded: dict[tuple[int, str], tuple[Any, Any]] = {}
        if exact or not problem.dense_on_one_device or m * n > MOST_PADDED_CELLS:
            return
        room = next((rows for rows in ROOMY_ROWS if rows >= m), MOST_PADDED_CELLS + 1)
        if roomy and room * n <= MOST_PADDED_CELLS:
            self.extra_rows, self.filled = room - m, np.int32(m)
        else:
            self.extra_rows = _to_next_step(m, LEAST_ROW_STEP)
        if problem.penalty.regulariser is None:  # A regulariser would see the added weights.
            self.extra_columns = _to_next_step(n, LEAST_COLUMN_STEP)

    def problem(self, problem: Problem) -> Problem:
        """The padded problem. Arrays that problems share stay shared, as a batch needs.

        It always has sample weights, so that a refit shares the programs of its folds.
        """
        matrix, penalty = problem.matrix, problem.penalty
        weights = self._once(problem.y, self._ones) if problem.weights is None else problem.weights
        padded = problem.replace(weights=self._once(weights, self.weights), filled=self.filled)
        if not self.extra_rows and not self.extra_columns:
            return padded
        matrix = matrix.replace(
            values=self._once(matrix.values, self._values),
            shift=self._once(matrix.shift, self._with_zeros),
            scale=self._once(matrix.scale, self._with_last),
            fill=self._once(matrix.fill, self._with_zeros),
        )
        penalty = penalty.replace(
            l1=self._once(penalty.l1, self._with_last),
            l2=self._once(penalty.l2, self._with_last),
            bounds=penalty.bounds and tuple(self._once(b, self._bound) for b in penalty.bounds),
        )
        return padded.replace(
            X=matrix,
            y=self._once(problem.y, self._with_first_row),
            offset=self._once(problem.offset, self._with_first_row),
            origin=self._once(problem.origin, self.theta),
            penalty=penalty,
        )

    def weights(self, weights: Any) -> Float[np.ndarray, " rows"]:
        """Sample weights, with 0 for the added rows."""
        return np.concatenate([weights, np.zeros(self.extra_rows)])

    def theta(self, theta: Any) -> Float[np.ndarray, "*members k padded"]:
        """θ, with 0 for the added columns."""
        theta, n = np.asarray(theta), self.features
        zeros = np.zeros((*theta.shape[:-1], self.extra_columns), theta.dtype)
        return np.concatenate([theta[..., :n], zeros, theta[..., n:]], axis=-1)

    def trimmed(self, theta: Any) -> Float[np.ndarray, "*members k d"]:
        """The inverse of `theta`."""
        theta, n = np.asarray(theta), self.features
        return np.concatenate([theta[..., :n], theta[..., n + self.extra_columns :]], axis=-1)

    def _once(self, array: Any, pad: Callable[[Any], Any]) -> Any:
        if array is None:
            return None
        if (key := (id(array), pad.__name__)) not in self._padded:
            self._padded[key] = array, pad(array)  # Holding the array keeps its id from reuse.
        return self._padded[key][1]

    def _ones(self, y: Any) -> Float[np.ndarray, " m"]:
        return np.ones(len(y))

    def _values(self, values: Any) -> jax.Array:
        m, n = values.shape
        padded = np.zeros((m + self.extra_rows, n + self.extra_columns), values.dtype)
        padded[:m, :n] = values
        return beside(values, padded)

    def _with_first_row(self, rows: Any) -> np.ndarray:
        rows = np.asarray(rows)
        return np.concatenate([rows, np.repeat(rows[:1], self.extra_rows, axis=0)])

    def _with_zeros(self, columns: Any) -> np.ndarray:
        return np.concatenate([columns, np.zeros(self.extra_columns, columns.dtype)])

    def _with_last(self, columns: Any) -> Any:
        if np.ndim(columns) == 0:
            return columns
        return np.concatenate([columns, np.repeat(columns[-1:], self.extra_columns)])

    def _bound(self, bound: Any) -> np.ndarray:
        return self.theta(np.broadcast_to(bound, (*np.shape(bound)[:-1], self.features)))


def compiled_padded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a brief function of a problem and a θ, whose result does not have θ's shape."""
    program = compiled(function, brief=True)

    @functools.wraps(function)
    def padded(problem: Problem, theta: Any, *more: Any) -> Any:
        padding = Padding(problem)
        return program(padding.problem(problem), padding.theta(theta), *more)

    return padded


def _to_next_step(size: int, least_step: int) -> int:
    """How much to add to a size, which is at most an eighth of it or less than `least_step`."""
    step = max(least_step, 2 ** (size.bit_length() - 1) // STEPS_PER_DOUBLING)
    return -size % step
