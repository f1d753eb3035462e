"""Coordinates in which an unpenalised fit keeps its digits, from a QR factorisation.

Solvers and proofs work with XᵀX, which squares the condition number. So a column that nearly
repeats earlier ones is replaced by what is left of it, and one that repeats them is left out.
Without a penalty that changes no optimum.
"""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, Float, Real

from softmax_jax.core.losses import Loss
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import is_sparse, row_blocks, spaced_rows
from softmax_jax.runtime import hosts
from softmax_jax.runtime.compilation import compiled
from softmax_jax.runtime.placement import memory_budget, placed
from softmax_jax.runtime.streaming import spilled
from softmax_jax.training.coordinates import Theta
from softmax_jax.training.design import Strengths
from softmax_jax.training.fold import Fold

Square = Float[np.ndarray, "d d"]
HostBlock = Float[np.ndarray, "b d"]

EPSILON = np.finfo(float).eps
# What is left of a repeated column is rounding: of the factorisation, and of the data itself.
FACTOR_ROUNDINGS, DATA_ROUNDINGS = 32, 2
ILL_CONDITIONED = 1e4  # From this condition number on, the coordinates are changed.
WORTH_REPLACING = 10  # The other columns stay, so that a huge cell stays within its own column.
WILD = 1000  # A row is wild if a cell lies this many usual distances from its column's median.
SMALLEST_USUAL, SAMPLED_ROWS = 1e-8, 2000


class Taming:
    """Shrinks wild rows to an ordinary length.

    Neither the rank of a matrix nor the separation of classes depends on the lengths of rows. But
    beside one huge row, a tolerance would take all the others for rounding.
    """

    def __init__(self, fold: Fold, columns: np.ndarray | slice = slice(None)) -> None:
        sample = fold.on_host(spaced_rows(fold.design.X, SAMPLED_ROWS), columns)
        self.centre = (
            np.quantile(sample, 0.5, axis=0, method="lower") * fold.design.options.intercept
        )
        if fold.design.options.intercept:
            self.centre[-1] = 0
        distances = np.sort(abs(sample - self.centre), axis=0)
        zeros = np.count_nonzero(distances == 0, axis=0)
        middle = (zeros + len(sample) - 1) // 2
        usual = np.take_along_axis(distances, middle[None], axis=0)[0]
        self.usual = np.where(usual > 0, np.maximum(usual, SMALLEST_USUAL), 1)

    def factors(self, block: HostBlock) -> Float[np.ndarray, " b"]:
        """What to multiply each row by: 1, unless it is wild."""
        length = abs((block - self.centre) / self.usual).max(axis=1)
        return np.where(length > WILD, 1 / np.maximum(length, WILD), 1)

    def tamed(self, block: HostBlock) -> HostBlock:
        """Rows with the same rank and the same separations, and with no huge or tiny columns."""
        return (block - self.centre) / self.usual * self.factors(block)[:, None]


@dataclasses.dataclass(frozen=True)
class Basis:
    """The columns `fold.on_host(X) @ mixing`. The intercept's stays the last.

    Attributes:
        fold: Whose columns are mixed.
        relations: For each column that is a combination of earlier ones, a change to a row of θ
            that sets it to −1 and leaves all outputs as they are. The intercept counts as first.
        has_wild_rows: Whether any row is wild.
        mixing: None where the fold's own columns will do.
    """

    fold: Fold
    relations: dict[int, Float[np.ndarray, " d"]]
    has_wild_rows: bool
    mixing: Square | None = None

    @classmethod
    def of(cls, fold: Fold) -> "Basis":
        """The fold's own columns or, if they are ill-conditioned, better ones."""
        taming, roots = Taming(fold), np.sqrt(fold.row_weights)
        R, wild = np.zeros((0, fold.unpenalised.shape[1])), 0
        for rows, block in host_blocks(fold):
            factors = taming.factors(block)
            wild += int(np.count_nonzero(factors < 1))
            R = _with_rows(R, (roots[rows] * factors)[:, None] * block)
        mixing, relations = _orthogonalised(fold, hosts.joined(R), set())
        return cls(fold, relations, bool(hosts.summed(np.array([wild]))[0]), mixing)

    def at(self, theta: Theta) -> "Basis":
        """The basis that suits the Hessian at θ."""
        R = np.zeros((0, self.fold.unpenalised.shape[1]))
        for rows, block, _, curvatures in self.derivatives(theta):
            R = _with_rows(R, np.sqrt(self.fold.row_weights[rows] * curvatures)[:, None] * block)
        mixing, _ = _orthogonalised(self.fold, hosts.joined(R), set(self.relations))
        return dataclasses.replace(self, mixing=mixing)

    @property
    def kept(self) -> list[int]:
        """The columns that repeat no others."""
        return [j for j in range(self.fold.unpenalised.shape[1]) if j not in self.relations]

    @functools.cached_property
    def problem(self) -> Problem:
        """The fold's problem in these columns. Those that repeat others are 0."""
        fold, own = self.fold, self.fold.unpenalised
        used = np.isin(np.arange(own.features), self.kept)
        if self.mixing is None:
            return own.replace(X=own.matrix.replace(scale=fold.coordinates.scale * used))
        design, mixing = fold.design, self.mixing[:, : own.features] * used
        blocks = (block @ mixing for _, block in host_blocks(fold, own=False))
        X = np.concatenate(list(blocks)) if _fits_in_memory(fold) else spilled(blocks)
        mixed = placed(design.problem(Strengths()).replace(X=X), fold.for_trials, design.max_memory)
        return mixed.replace(y=own.y, weights=own.weights)

    def to_fold(self, theta: Theta) -> Theta:
        """θ in the fold's own coordinates."""
        return theta if self.mixing is None else theta @ self.mixing.T

    def from_fold(self, theta: Theta) -> Theta:
        """The inverse of `to_fold`, with 0 for each column that repeats others."""
        for column, change in self.relations.items():
            theta = theta + np.outer(theta[:, column], change)
        return theta if self.mixing is None else np.linalg.solve(self.mixing, theta.T).T

    def derivatives(
        self, theta: Theta
    ) -> Iterator[tuple[slice, HostBlock, np.ndarray, np.ndarray]]:
        """This process's rows in the fold's columns, with the loss's slopes and curvatures at θ."""
        design, theta, size = self.fold.design, self.to_fold(theta), 0
        y = design.centred_targets[1] if self.fold.conditioned else design.y
        y = y if design.loss.target == "classes" else y.reshape(len(y), -1)
        for rows, block in host_blocks(self.fold):
            if count := len(block):
                size = max(size, count)  # The last block is padded, to share the others' program.
                padded = np.arange(size) % count
                found = _derivatives(design.loss, (block @ theta.T)[padded], y[rows][padded])
                slopes, curvatures = (np.asarray(part)[:count] for part in found)
                yield rows, block, slopes, curvatures

    def shortest(self, theta: Theta) -> Theta:
        """Of all the fold's θ with the same outputs, the one that a vanishing L2 would choose."""
        if not self.relations:
            return theta
        fold, changes = self.fold, np.array(list(self.relations.values()))
        n, units = fold.unpenalised.features, fold.coordinates.weight_unit
        amounts = np.linalg.lstsq((changes[:, :n] * units).T, (theta[:, :n] * units).T)[0]
        return theta - amounts.T @ changes


def host_blocks(fold: Fold, own: bool = True) -> Iterator[tuple[slice, HostBlock]]:
    """The fold's matrix on the host, some rows at a time, as in `row_blocks`."""
    width = max(min(fold.unpenalised.shape[1], 256), fold.unpenalised.outputs)
    for rows in row_blocks(np.broadcast_to(0, (len(fold.design.y), width)), own=own):
        yield rows, fold.on_host(fold.design.X[rows])


@compiled
def _derivatives(
    loss: Loss, H: Float[Array, "b k"], y: Real[Array, "b ..."]
) -> tuple[Float[Array, "b k"], Float[Array, " b"]]:
    return jax.vmap(loss.gradient)(H, y), jax.vmap(loss.hessian_diagonal)(H, y).max(axis=1)


def _with_rows(R: Float[np.ndarray, "r d"], rows: HostBlock) -> Float[np.ndarray, "s d"]:
    """The triangular factor of a matrix, after more rows have joined it."""
    return np.asarray(np.linalg.qr(np.vstack([R, rows]), "r"))


def _fits_in_memory(fold: Fold) -> bool:
    size = 8 * fold.unpenalised.rows * fold.unpenalised.features
    return size <= memory_budget(fold.design.max_memory) / 2


def _orthogonalised(
    fold: Fold, R: Float[np.ndarray, "r d"], skipped: set[int]
) -> tuple[Square | None, dict[int, Float[np.ndarray, " d"]]]:
    """The `mixing` and the `relations` of columns with the factor R, by Gram and Schmidt."""
    n, d = fold.unpenalised.features, R.shape[1]
    lengths, offsets = np.linalg.norm(R, axis=0), np.zeros(d)
    if fold.coordinates.shift is not None:
        offsets[:n] = abs(fold.coordinates.shift * fold.coordinates.scale) * lengths[n]
    roundings = EPSILON * (FACTOR_ROUNDINGS * lengths + DATA_ROUNDINGS * offsets)
    # Row i of Q is the unit vector R @ mixing @ recipes[i].
    Q, recipes, found = np.zeros((min(R.shape), len(R))), np.zeros((min(R.shape), d)), 0
    mixing, relations, condition = np.eye(d), {}, 1.0
    for column in (j for j in [*range(n, d), *range(n)] if j not in skipped):
        rest, amounts = R[:, column], np.zeros(found)
        for _ in range(2):  # The second round removes the rounding of the first.
            along = Q[:found] @ rest
            rest, amounts = rest - along @ Q[:found], amounts + along
        unit, left = np.eye(1, d, column)[0], float(np.linalg.norm(rest))
        recipe = unit - amounts @ recipes[:found]
        of_own_columns = mixing @ recipe
        if left <= abs(of_own_columns) @ roundings or found == len(Q):
            relations[column] = -of_own_columns
            continue
        condition = max(condition, float(np.linalg.norm(of_own_columns * lengths)) / left)
        if np.linalg.norm(recipe * lengths) > WORTH_REPLACING * left:
            mixing[:, column] = of_own_columns * lengths[column] / left
            recipe = unit * left / lengths[column]
        Q[found], recipes[found], found = rest / left, recipe / left, found + 1
    possible = _fits_in_memory(fold) or not is_sparse(fold.design.X)
    return mixing if condition > ILL_CONDITIONED and possible else None, relations
