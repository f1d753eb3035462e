"""The rows that matter most to each output, which the preconditioner "rows" takes exactly."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from softmax_jax.core.curvature import gram
from softmax_jax.core.matrix.block import Block
from softmax_jax.core.problem import Problem

MOST_STORED = 16_000_000  # Numbers in all kept rows, or in all blocks.
LEAST_KEPT, MOST_KEPT = 16, 128
CAPACITY_PER_KEPT = 32
FEW_SHARE = 3 / 8  # Of the room, which is all that is used if the outputs have few rows each.


class CurvedRows(NamedTuple):
    """For each output and each slot, the most curved of the rows that fall into that slot.

    Row i falls into slot i modulo their number. That needs no sorting, and finds nearly all of the
    most curved rows. Their numbers are floats, as everything that a pass returns is.
    """

    weights: Float[Array, "k slots"]
    rows: Float[Array, "k slots"]

    @classmethod
    def of(cls, block: Block, weights: Float[Array, "k b"], kept: int) -> "CurvedRows":
        """The candidates in one block."""
        slots = 2 * kept + 1  # An odd number rarely shares a period with the labels.
        weights = jnp.pad(weights, ((0, 0), (0, -weights.shape[1] % slots)))
        weights = weights.reshape(len(weights), -1, slots)
        rows = (block.first + jnp.arange(weights[0].size)).reshape(-1, slots).astype(weights.dtype)
        largest = weights.max(axis=1)
        found = cls(largest, jnp.where(weights == largest[:, None], rows, 0).max(axis=1))
        return jax.tree.map(lambda part: jnp.roll(part, block.first, axis=1), found)

    def joined(self, other: "CurvedRows") -> "CurvedRows":
        """The candidates among the rows of both."""
        is_larger = other.weights > self.weights
        return jax.tree.map(lambda own, new: jnp.where(is_larger, new, own), self, other)

    def best(self, count: int) -> tuple[Float[Array, "k count"], Int[Array, "k count"]]:
        """The curvatures and the numbers of so many rows for each output, the most curved first."""
        weights, slots = jax.lax.top_k(self.weights, count)
        return weights, jnp.take_along_axis(self.rows, slots, axis=1).astype(jnp.int32)


def room_for_rows(problem: Problem) -> int:
    """How many rows each output can keep. It goes by the capacity, and not by the real rows."""
    fitting = MOST_STORED // (problem.outputs * problem.features)
    most = min(MOST_KEPT, fitting, problem.rows // CAPACITY_PER_KEPT)
    return LEAST_KEPT * max(1, most // LEAST_KEPT)


def woodbury(inverse: Float[Array, " n"], Z: Float[Array, "r n"]) -> Float[Array, "r n"]:
    """The V for which (D + ZᵀZ)⁻¹ = D⁻¹ − VᵀV, given D⁻¹. It is 0 where rounding defeats that."""
    root = jnp.sqrt(inverse)
    Z, identity = Z * root, jnp.eye(len(Z), dtype=Z.dtype)
    L = jnp.linalg.cholesky(identity + gram(Z, Z), symmetrize_input=False)
    undone = jnp.nan_to_num(solve_triangular(L, identity, lower=True))
    return jnp.matmul(undone, Z, precision="highest") * root
