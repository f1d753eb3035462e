"""Well-conditioned coordinates for an unpenalised fit, from a QR factorisation.

Solvers and certificates work with XᵀX, which squares the condition number. So a column that nearly
repeats earlier ones is replaced by its part orthogonal to them, and one that repeats them exactly
is left out. Without a penalty, neither changes the optimum.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Real

from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.problem import Problem
from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.blocks import BLOCK_CELLS, row_blocks, spaced_rows
from softmax_jax.data.moments import SMALLEST_SIZE, median_of_different, median_without_fills
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.runtime import hosts
from softmax_jax.runtime.compilation import compiled
from softmax_jax.runtime.placement import host_memory, memory_budget
from softmax_jax.runtime.streaming import spilled

Square = Float[np.ndarray, "d d"]
HostBlock = Float[np.ndarray, "b d"]

EPSILON = np.finfo(float).eps
# A column counts as repeated if its residual is within this many rounding errors: those of the
# factorisation, and those of the data itself.
FACTOR_ROUNDINGS, DATA_ROUNDINGS = 32, 2
ILL_CONDITIONED = 1e4  # From this condition number on, the coordinates are changed.
# A column is replaced only if orthogonalising shrinks it by this factor. The others stay as they
# are, so that a huge cell does not spread to other columns.
WORTH_REPLACING = 10
# An outlier is a row with a cell this many spreads from its column's median.
OUTLIER_SPREADS = 1000
SAMPLED_ROWS, MOST_ROWS_PER_CALL = 2000, 4096


class RobustScaler:
    """Scales columns by their median and spread, and shrinks outlying rows to an ordinary length.

    Neither the rank of a matrix nor the separation of classes depends on the lengths of rows. But
    beside one huge row, a tolerance would mistake all the others for rounding error.
    """

    def __init__(self, train_set: TrainingSet, columns: np.ndarray | slice = slice(None)) -> None:
        sample = train_set.on_host(spaced_rows(train_set.design.X, SAMPLED_ROWS), columns)
        self.centre = np.zeros(sample.shape[1], sample.dtype)
        if train_set.design.options.intercept:  # Its column is the last, and is not centred.
            self.centre[:-1] = median_without_fills(np.sort(sample[:, :-1], axis=0))
        spread = median_of_different(abs(sample - self.centre))
        self.spread = np.where(spread > 0, np.maximum(spread, SMALLEST_SIZE), 1)

    def factors(self, block: HostBlock) -> Float[np.ndarray, " b"]:
        """What to multiply each row by: 1, unless it is an outlier."""
        length = abs((block - self.centre) / self.spread).max(axis=1)
        return np.where(length > OUTLIER_SPREADS, 1 / np.maximum(length, OUTLIER_SPREADS), 1)

    def scaled(self, block: HostBlock) -> HostBlock:
        """Rows with the same rank and the same separations, and with no huge or tiny columns."""
        return (block - self.centre) / self.spread * self.factors(block)[:, None]


@dataclasses.dataclass(frozen=True)
class Basis:
    """The columns `train_set.on_host(X) @ mixing`, of which the intercept's is still the last.

    Attributes:
        train_set: The training set whose columns are recombined.
        relations: For each column that is a combination of earlier ones, a change to a row of θ
            that sets it to −1 and leaves all outputs as they are. The intercept counts as first.
        has_outliers: Whether any row is an outlier, as `RobustScaler` defines it.
        mixing: The change of basis, or None if the original columns are good enough.
    """

    train_set: TrainingSet
    relations: dict[int, Float[np.ndarray, " d"]]
    has_outliers: bool
    mixing: Square | None = None

    @classmethod
    def of(cls, train_set: TrainingSet) -> "Basis":
        """The original columns or, if they are ill-conditioned, better ones."""
        scaler = RobustScaler(train_set)
        R = np.zeros((0, train_set.width))
        outliers = 0
        for rows in _blocks(train_set):
            X = train_set.on_host(train_set.design.X[rows])
            factors = scaler.factors(X)
            outliers += int(np.count_nonzero(factors < 1))
            R = _with_rows(R, np.sqrt(train_set.row_weights[rows]) * factors, X)
        mixing, relations = _orthogonalised(train_set, hosts.joined(R), set())
        return cls(train_set, relations, bool(hosts.summed(np.array([outliers]))[0]), mixing)

    def at(self, theta: Theta) -> "Basis":
        """A basis in which the Hessian at θ is well conditioned."""
        train_set, R = self.train_set, np.zeros((0, self.train_set.width))
        for rows in _blocks(train_set):
            X, _, curvatures = self.derivatives(theta, rows)
            R = _with_rows(R, np.sqrt(train_set.row_weights[rows] * curvatures.max(axis=1)), X)
        mixing, _ = _orthogonalised(train_set, hosts.joined(R), set(self.relations))
        return dataclasses.replace(self, mixing=mixing)

    @property
    def free_outputs(self) -> slice:
        """The outputs that the data determines, which are all but a softmax's reference class."""
        return slice(int(self.train_set.design.loss.shift_invariant), None)

    @property
    def kept(self) -> list[int]:
        """The columns that repeat no others."""
        return [j for j in range(self.train_set.width) if j not in self.relations]

    @functools.cached_property
    def problem(self) -> Problem:
        """The unpenalised problem in this basis. Columns that repeat others are set to 0."""
        train_set, own = self.train_set, self.train_set.unpenalised
        used = np.isin(np.arange(own.features), self.kept)
        if self.mixing is None:
            return own.replace(X=own.matrix.replace(scale=train_set.coordinates.scale * used))
        X, mixing = train_set.design.X, self.mixing[:, : own.features] * used
        blocks = (train_set.on_host(X[rows]) @ mixing for rows in _blocks(train_set, own=False))
        return train_set.with_features(gathered(blocks, X.shape, train_set.design.max_memory))

    def to_train_set(self, theta: Theta) -> Theta:
        """θ in the training set's coordinates."""
        if self.mixing is None:
            return theta
        layout = self.train_set.layout
        return layout.packed(layout.by_output(theta) @ self.mixing.T)

    def from_train_set(self, theta: Theta) -> Theta:
        """The inverse of `to_train_set`, with 0 for each column that repeats others."""
        rows = self.train_set.layout.by_output(theta)
        for column, change in self.relations.items():
            rows = rows + np.outer(rows[:, column], change)
        rows = rows if self.mixing is None else np.linalg.solve(self.mixing, rows.T).T
        return self.train_set.layout.packed(rows)

    def derivatives(
        self, theta: Theta, rows: slice | np.ndarray, whole: bool = False
    ) -> tuple[HostBlock, Float[np.ndarray, "b k"], Float[np.ndarray, "b ..."]]:
        """Some rows in the original columns, and the loss's two derivatives in their outputs.

        The second derivative is each row's Hessian if `whole`, and otherwise only its diagonal.
        """
        design, coordinates = self.train_set.design, self.train_set.coordinates
        X, y = self.train_set.on_host(design.X[rows]), self.train_set.y[rows]
        H = X @ self.train_set.layout.by_output(coordinates.absolute(self.to_train_set(theta))).T
        if design.data.offset is not None:
            H = H + design.data.offset[rows]
        if y.ndim == 1 and not design.loss.takes_class_numbers:
            y = y[:, None]
        # All calls get the same number of rows, so that they share one program.
        function, cells = (_hessians, H.shape[1] ** 2) if whole else (_diagonals, H.shape[1])
        size = max(1, min(MOST_ROWS_PER_CALL, BLOCK_CELLS // cells))
        calls = max(1, math.ceil(len(H) / size))
        parts = (np.resize(values, (calls, size, *values.shape[1:])) for values in (H, y))
        found = [function(design.loss, *call) for call in zip(*parts, strict=True)]
        slopes, curvatures = (np.concatenate(part)[: len(H)] for part in zip(*found, strict=True))
        return X, slopes, curvatures

    def shortest(self, theta: Theta) -> Theta:
        """Of all θ in the original columns with these outputs, the one of least L2 penalty."""
        if not self.relations:
            return theta
        changes = np.array(list(self.relations.values()))
        n, units = self.train_set.unpenalised.features, self.train_set.coordinates.weight_unit
        rows = self.train_set.layout.by_output(theta)
        amounts = np.linalg.lstsq((changes[:, :n] * units).T, (rows[:, :n] * units).T)[0]
        return self.train_set.layout.packed(rows - amounts.T @ changes)


def gathered(blocks: Iterator[HostBlock], shape: tuple[int, int], max_memory: float | None) -> Any:
    """Blocks of rows as one matrix of this shape. If it is too large, it is kept in a file."""
    fits = _fits(shape, memory_budget(max_memory))
    return np.concatenate(list(blocks)) if fits else spilled(blocks)


def _fits(shape: tuple[int, int], memory: float) -> bool:
    """Whether a dense matrix in float64 would take at most half of some memory."""
    return 8 * math.prod(shape) <= memory / 2


def _blocks(train_set: TrainingSet, own: bool = True) -> Iterator[slice]:
    """As `row_blocks`, but with enough rows in a wide block for a QR update to be efficient."""
    width = max(min(train_set.width, 256), train_set.unpenalised.outputs)
    return row_blocks(np.broadcast_to(0, (len(train_set.y), width)), own=own)


@compiled
def _diagonals(loss: Loss, H: Float[Array, "b k"], y: Real[Array, "b ..."]) -> tuple[Array, Array]:
    return jax.vmap(loss.gradient)(H, y), jax.vmap(loss.hessian_diagonal)(H, y)


@compiled
def _hessians(loss: Loss, H: Float[Array, "b k"], y: Real[Array, "b ..."]) -> tuple[Array, Array]:
    return jax.vmap(loss.gradient)(H, y), jax.vmap(jax.jacfwd(loss.gradient))(H, y)


def _with_rows(
    R: Float[np.ndarray, "r d"], factors: Float[np.ndarray, " b"], X: HostBlock
) -> Float[np.ndarray, "s d"]:
    """Update the triangular QR factor of a matrix for more rows, each times its factor."""
    return np.asarray(np.linalg.qr(np.vstack([R, factors[:, None] * X]), "r"))


def _orthogonalised(
    train_set: TrainingSet, R: Float[np.ndarray, "r d"], skipped: set[int]
) -> tuple[Square | None, dict[int, Float[np.ndarray, " d"]]]:
    """A basis's `mixing` and `relations`, by Gram–Schmidt on the columns' QR factor R."""
    n, d = train_set.unpenalised.features, R.shape[1]
    lengths, offsets = np.linalg.norm(R, axis=0), np.zeros(d)
    if train_set.coordinates.shift is not None:
        offsets[:n] = abs(train_set.coordinates.shift * train_set.coordinates.scale) * lengths[n]
    roundings = EPSILON * (FACTOR_ROUNDINGS * lengths + DATA_ROUNDINGS * offsets)
    # Row i of Q is the unit vector R @ mixing @ recipes[i].
    Q = np.zeros((min(R.shape), len(R)))
    recipes = np.zeros((min(R.shape), d))
    mixing = np.eye(d)
    relations = {}
    rank, condition = 0, 1.0
    for column in (j for j in [*range(n, d), *range(n)] if j not in skipped):
        residual, amounts = R[:, column], np.zeros(rank)
        for _ in range(2):  # The second round removes the rounding error of the first.
            along = Q[:rank] @ residual
            residual, amounts = residual - along @ Q[:rank], amounts + along
        norm = float(np.linalg.norm(residual))
        unit = np.eye(1, d, column)[0]
        recipe = unit - amounts @ recipes[:rank]
        of_own_columns = mixing @ recipe
        if norm <= abs(of_own_columns) @ roundings or rank == len(Q):
            relations[column] = -of_own_columns
            continue
        condition = max(condition, float(np.linalg.norm(of_own_columns * lengths)) / norm)
        if np.linalg.norm(recipe * lengths) > WORTH_REPLACING * norm:
            mixing[:, column] = of_own_columns * lengths[column] / norm
            recipe = unit * norm / lengths[column]
        Q[rank], recipes[rank] = residual / norm, recipe / norm
        rank += 1
    X = train_set.design.X
    possible = not is_sparse(X) or _fits(X.shape, host_memory())  # Mixing makes it dense.
    return (mixing if condition > ILL_CONDITIONED and possible else None), relations
