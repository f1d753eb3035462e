"""With fewer rows than features, the optimum under an L2 penalty lies in the span of the rows.

There the problem has one feature per row, and those features can be made orthogonal.
"""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from softmax_jax.core.matrix.columns import rescaled
from softmax_jax.core.matrix.rows import Matrix
from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.design.coordinates import Theta
from softmax_jax.runtime.buffers import with_weights
from softmax_jax.runtime.placement import placed
from softmax_jax.solvers.preconditioners import choice

LEAST_FEATURES = 128  # With fewer, a fit takes less time than compiling its second proof would.
AXES_STEP = 64  # Axes of zeros fill up to a multiple of this, so that similar spans share programs.
MOST_CELLS = 64_000_000  # The rows are copied to the host, in float64.


@dataclasses.dataclass(frozen=True)
class Span:
    """The principal axes of some rows, in the units that make their penalty uniform.

    Attributes:
        rows: Those that have a weight.
        within: The problem on those rows, whose features are their coordinates along the axes.
            Axes that are mere rounding get zeros.
        mixing: Each axis as a combination of the rows.
        scaled: The rows in those units.
        units: What a weight in those units amounts to in θ.
    """

    rows: Int[np.ndarray, " r"]
    within: Problem
    mixing: Float[np.ndarray, "r axes"]
    scaled: Float[np.ndarray, "r n"]
    units: Float[np.ndarray, " n"]

    @classmethod
    def of(cls, path: Sequence[Problem]) -> "Span | None":
        """The span for problems that differ only in the strength of L2, if it pays."""
        problem = path[0]
        rows = np.flatnonzero(np.ones(problem.rows) if problem.weights is None else problem.weights)
        if not all(map(_has_only_ridge, path)) or not _pays(problem, len(rows), len(path)):
            return None
        ridge = np.asarray(problem.penalty.l2)
        units = np.sqrt(ridge[0] / ridge)
        matrix = problem.matrix
        stored = np.asarray(matrix.values)[rows].astype(float)
        scaled = rescaled(stored, matrix.fill, matrix.shift, matrix.scale) * units
        products = scaled @ scaled.T
        if not np.isfinite(products).all():
            return None
        squares, axes = np.linalg.eigh(products)
        real = squares > len(rows) * np.finfo(float).eps * squares[-1]
        lengths = np.sqrt(np.where(real, squares, 1))
        unused = (0, 0), (0, -len(rows) % AXES_STEP)
        features, mixing = (np.pad(axes * real * size, unused) for size in (lengths, 1 / lengths))
        return cls(rows, _on_features(problem, rows, features), mixing, scaled, units)

    def problem(self, problem: Problem) -> Problem:
        """The same objective, as a function of the weights of the axes."""
        return self.within.replace(penalty=Penalty(l2=np.asarray(problem.penalty.l2)[0]))

    def projected(self, theta: Theta) -> Float[np.ndarray, "k within"]:
        """The θ within the span that gives the rows the same outputs."""
        W, b = np.split(theta, [len(self.units)], axis=1)
        return np.hstack([(W / self.units) @ self.scaled.T @ self.mixing, b])

    def expanded(self, theta: Float[np.ndarray, "k within"]) -> Theta:
        """A θ within the span as one of the whole problem."""
        W, b = np.split(theta, [self.within.features], axis=1)
        return np.hstack([W @ self.mixing.T @ self.scaled * self.units, b])


def _on_features(problem: Problem, rows: Int[np.ndarray, " r"], features: np.ndarray) -> Problem:
    """The problem on some of its rows, with other features that are orthogonal to one another."""
    per_row = problem.y, problem.weights, problem.offset
    y, weights, offset = jax.tree.map(lambda values: np.asarray(values)[rows], per_row)
    on_host = problem.replace(X=features, y=y, offset=offset, filled=None)
    within = placed(on_host, None, buffered=True)
    return with_weights(within.replace(X=within.matrix.replace(uncorrelated=True)), weights)


def _has_only_ridge(problem: Problem) -> bool:
    penalty = problem.penalty
    plain = not penalty.has_kinks and penalty.regulariser is None and problem.origin is None
    ridge = np.asarray(penalty.l2, float)  # NaN where there is none.
    return plain and not penalty.free and bool(np.all(ridge > 0))


def _pays(problem: Problem, rows: int, fits: int) -> bool:
    n = problem.features
    if not problem.dense_on_one_device or n < max(rows, LEAST_FEATURES) or rows * n > MOST_CELLS:
        return False
    shape_only = Matrix(np.broadcast_to(0.0, (rows, rows)), uncorrelated=True)
    reduced = problem.replace(X=shape_only, y=np.zeros(rows), filled=None)
    whole, within = (choice.cost(one, choice.best_kind(one)) for one in (problem, reduced))
    return rows**2 * n + choice.EIGENVECTORS * rows**3 < fits * (whole - within)
