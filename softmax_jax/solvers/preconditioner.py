"""Cheap stand-ins for the Hessian that ignore how the outputs interact.

Output c has the block Xᵀdiag(s·∂²ℓ/∂h_c²)X + l2·I. From best to cheapest: every output's own
block, one block shared by all outputs up to a factor, and the blocks' diagonals.
"""

import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from softmax_jax.core.block import Block
from softmax_jax.core.curvature import Index, gram, hessian_diagonal
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import Pytree
from softmax_jax.errors import InputError

CANDIDATE_CELLS = 16_000_000  # Rows are sampled from blocks of this size.
PANELS = 3
ROWS_PER_FEATURE = 3.5
SAMPLE_DAMPING = 0.002  # The fraction added to the diagonal of a block that saw only some rows.


class Diagonal(Pytree):
    """The inverse of the Hessian's diagonal."""

    inverse: Theta

    def rebuilt(self, problem: Problem, theta: Theta) -> "Diagonal":
        """The same kind of preconditioner, at θ."""
        return Diagonal(_reciprocal(hessian_diagonal(problem, theta) + problem.ridge()))

    def solve(self, g: Theta) -> Theta:
        """Roughly H⁻¹g."""
        return self.inverse * g


class Blocks(Pytree):
    """For each output, the R whose RᵀR is the inverse of its block.

    Rᵀ is stored too, as XLA multiplies from the left twice as fast as from the right.
    """

    R: Float[Array, "k d d"]
    RT: Float[Array, "k d d"]

    def rebuilt(self, problem: Problem, theta: Theta) -> "Blocks":
        """The same kind of preconditioner, at θ."""
        distinct = jnp.where(theta.any(), len(theta), 1)  # At zero all outputs are alike.
        R = _inverse_factors(problem, theta, lambda weights: weights, distinct)
        R = R[jnp.minimum(jnp.arange(len(R)), distinct - 1)]
        return Blocks(R, R.mT)

    def solve(self, g: Theta) -> Theta:
        """Roughly H⁻¹g."""
        half = jnp.einsum("kj,kji->ki", g.astype(self.R.dtype), self.RT, precision="highest")
        return jnp.einsum("ki,kij->kj", half, self.R, precision="highest").astype(g.dtype)


class Shared(Pytree):
    """One block for all outputs, between two diagonal scalings that give each its own diagonal."""

    R: Float[Array, "d d"]
    scale: Theta

    def rebuilt(self, problem: Problem, theta: Theta) -> "Shared":
        """The same kind of preconditioner, at θ."""
        R = _inverse_factors(problem, theta, lambda weights: weights.mean(0, keepdims=True), 1)[0]
        own = hessian_diagonal(problem, theta) + problem.ridge()
        return Shared(R, jnp.sqrt(own.mean(axis=0) * _reciprocal(own)))

    def solve(self, g: Theta) -> Theta:
        """Roughly H⁻¹g."""
        half = gram((self.scale * g).astype(self.R.dtype), self.R)
        return self.scale * jnp.matmul(half, self.R, precision="highest")


def empty(problem: Problem, kind: str) -> Diagonal | Blocks | Shared:
    """A preconditioner of the right shape, still to be `rebuilt`."""
    (k, d), dtype = problem.shape, problem.matrix.product_dtype
    if problem.matrix.sparse and kind != "diagonal":
        raise InputError("Sparse data takes only the diagonal preconditioner.")
    match kind:
        case "blocks":
            return Blocks(*[jnp.zeros((k, d, d), dtype)] * 2)
        case "shared":
            return Shared(jnp.zeros((d, d), dtype), jnp.zeros((k, d), problem.dtype))
        case "diagonal":
            return Diagonal(jnp.zeros((k, d), problem.dtype))
    raise InputError(f"There is no preconditioner {kind!r}. Choose blocks, shared or diagonal.")


def best_kind(problem: Problem) -> str:
    """The best that fits in memory and pays for itself."""
    k, d = problem.shape
    if problem.matrix.sparse:
        return "diagonal"
    if k * d * d <= 16_000_000 and problem.loss.name != "squared":
        return "blocks"
    return "shared" if d <= 4100 else "diagonal"


def _sample_size(problem: Problem, blocks: int) -> int:
    """Rows per block: a few per feature, or more while a rebuild costs only a few passes."""
    k, d = problem.shape
    return max(
        2000,
        int(ROWS_PER_FEATURE * d * (3 if blocks == 1 else 1)),
        8 * problem.rows * k // (d * blocks),
    )


def _inverse_factors(
    problem: Problem, theta: Theta, pool: Callable[[Array], Array], count: Index
) -> Float[Array, "blocks d d"]:
    """R for the first `count` blocks. `pool` turns row weights per output into some per block.

    Each block is estimated from the rows that matter most to it.
    """
    (W, b), d, dtype = problem.split(theta), problem.shape[1], problem.matrix.product_dtype

    def block_part(block: Block) -> Float[Array, "blocks d d"]:
        weights = pool(block.each(problem.loss.hessian_diagonal, block.outputs(W, b)))
        rows = len(block.y)
        size = math.ceil(rows * _sample_size(problem, len(weights)) / problem.rows)

        def estimate(c: Index, out: Float[Array, "blocks d d"]) -> Float[Array, "blocks d d"]:
            kept, weight = block, weights[c]
            if size < rows:
                chosen, factors = block.sample(weight, size)
                kept, weight = block._replace(X=block.dense[chosen]), weight[chosen] * factors
            return out.at[c].set(
                _lower_gram(
                    jnp.pad(kept.dense, ((0, 0), (0, int(problem.intercept))), constant_values=1)
                    * jnp.sqrt(weight)[:, None]
                )
            )

        return jax.lax.fori_loop(0, count, estimate, jnp.zeros((len(weights), d, d), dtype))

    rough = problem.replace(precision=dtype)
    blocks = rough.sum_blocks(block_part, CANDIDATE_CELLS // sum(problem.shape))
    sampled = _sample_size(problem, len(blocks)) < problem.rows
    ridge, damping = rough.ridge()[0], SAMPLE_DAMPING if sampled else math.sqrt(problem.rounding)
    return jax.lax.fori_loop(
        0, count, lambda c, out: out.at[c].set(_inverse_factor(out[c], ridge, damping)), blocks
    )


def _lower_gram(A: Float[Array, "b d"]) -> Float[Array, "d d"]:
    """AᵀA, but for most of what lies above the diagonal, which saves a third of the work."""
    d = A.shape[1]
    edges = np.linspace(0, d, (PANELS if d > 256 else 1) + 1).astype(int)
    panels = [
        jnp.pad(jnp.matmul(A[:, a:b].T, A[:, :b], precision="highest"), ((0, 0), (0, d - b)))
        for a, b in itertools.pairwise(edges)
    ]
    return jnp.concatenate(panels)


def _inverse_factor(
    H: Float[Array, "d d"], ridge: Float[Array, " d"], damping: float
) -> Float[Array, "d d"]:
    """R with RᵀR = (H + ridge + damping·diag H)⁻¹, or the diagonal's if that cannot be factored."""
    diagonal = (1 + damping) * jnp.diag(H) + ridge
    scale, identity = jnp.sqrt(_reciprocal(diagonal)), jnp.eye(len(H), dtype=H.dtype)
    unit = jnp.where(identity, 1, H * scale * scale[:, None])
    L = jnp.linalg.cholesky(unit, symmetrize_input=False)
    return (
        jnp.where(jnp.isnan(L[-1, -1]), identity, solve_triangular(L, identity, lower=True)) * scale
    )


def _reciprocal(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.where(x > jnp.finfo(x.dtype).tiny, 1 / x, 0)
