"""Estimating a block of the Hessian from a sample of rows, and factoring it."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from softmax_jax.core.layout import Theta
from softmax_jax.core.matrix.block import Block, Columns
from softmax_jax.core.matrix.rows import Index
from softmax_jax.core.problem import Problem

CANDIDATE_CELLS, MOST_CANDIDATES = 16_000_000, 16_384  # Rows are sampled from such blocks.
PIECE_ROWS = 512
PANELS = 3
LEAST_SAMPLE, ROWS_PER_FEATURE = 2000, 3.5
SAMPLE_DAMPING = 0.002  # The fraction added to the diagonal of a block that saw only some rows.
# At zero each class has a curvature of only 1/k, and a step that trusted it would overshoot for
# dozens of passes. This many times a row's slope is the curvature that the step will run into.
FIRST_CURVATURE = 1.5


def curvatures(problem: Problem, block: Block, theta: Theta, H: Columns) -> Columns:
    """Each row's share of each output's curvature, where θ gives the outputs H."""
    weights = block.hessian_diagonals(problem.loss, H)
    if problem.loss.target != "classes":
        return weights
    return jnp.where(theta.any(), weights, FIRST_CURVATURE * jnp.abs(block.slopes(problem.loss, H)))


def sample_size(problem: Problem, blocks: int, rows: Any) -> Any:
    """How many rows to sample: a few per feature, or more while a rebuild costs few passes."""
    k, d = problem.shape
    least = max(LEAST_SAMPLE, ROWS_PER_FEATURE * d * (3 if blocks == 1 else 1))
    xp = jnp if isinstance(rows, jax.Array) else np
    return xp.minimum(xp.maximum(least, 8 * k / (d * blocks) * rows), rows)


def candidate_rows(problem: Problem) -> int:
    """How many rows a pass should take at a time, if it is to sample from them."""
    return min(CANDIDATE_CELLS // sum(problem.shape), MOST_CANDIDATES)


def damping(problem: Problem, blocks: int) -> Float[Array, ""]:
    """The fraction to add to a block's diagonal."""
    is_sampled = sample_size(problem, blocks, problem.real_rows) < problem.real_rows
    return jnp.where(is_sampled, SAMPLE_DAMPING, math.sqrt(problem.rounding)).astype(problem.dtype)


def sampled_gram(
    problem: Problem, block: Block, weight: Float[Array, " b"], blocks: int, ones: bool
) -> Float[Array, "d d"]:
    """About Xᵀdiag(weight)X, as in `lower_gram`, from the rows that matter most."""
    m, length = problem.real_rows, min(PIECE_ROWS, len(weight))
    own_rows = jnp.clip(m - block.first, 0, len(weight))
    sample = block.sample(weight, own_rows * (sample_size(problem, blocks, m) / m))
    roots = jnp.sqrt(weight[sample.rows] * sample.factors)
    rows, roots = (
        jnp.pad(values, (0, -len(weight) % length)).reshape(-1, length)
        for values in (sample.rows, roots)
    )

    def add_piece(piece: Index, total: Float[Array, "d d"]) -> Float[Array, "d d"]:
        X = jnp.pad(block.dense[rows[piece]], ((0, 0), (0, int(ones))), constant_values=1)
        return total + lower_gram(X * roots[piece][:, None])

    zero = jnp.zeros((problem.features + ones,) * 2, weight.dtype)
    return jax.lax.fori_loop(0, -(-sample.size // length), add_piece, zero)


def lower_gram(A: Float[Array, "b d"]) -> Float[Array, "d d"]:
    """AᵀA, but for most of what lies above the diagonal, which saves a third of the work."""
    d = A.shape[1]
    edges = np.linspace(0, d, (PANELS if d > 256 else 1) + 1).astype(int)
    panels = [
        jnp.pad(jnp.matmul(A[:, a:b].T, A[:, :b], precision="highest"), ((0, 0), (0, d - b)))
        for a, b in itertools.pairwise(edges)
    ]
    return jnp.concatenate(panels)


def inverse_factor(
    H: Float[Array, "d d"], ridge: Float[Array, " d"], damping: Float[Array, ""]
) -> Float[Array, "d d"]:
    """R with RᵀR = (H + ridge + damping·diag H)⁻¹, or the diagonal's if that cannot be factored."""
    diagonal = (1 + damping) * jnp.diag(H) + ridge
    scale = jnp.sqrt(reciprocal(diagonal))
    identity = jnp.eye(len(H), dtype=H.dtype)
    unit = jnp.where(identity, 1, H * scale * scale[:, None])
    L = jnp.linalg.cholesky(unit, symmetrize_input=False)
    inverse = solve_triangular(L, identity, lower=True)
    return jnp.where(jnp.isnan(L[-1, -1]), identity, inverse) * scale


def gram_times(A: Float[Array, "k r n"], v: Float[Array, "k n"]) -> Float[Array, "k n"]:
    """AᵀAv for each output. XLA is ten times as fast on one vector per matrix as on two."""
    half = jnp.einsum("krn,kn->kr", A, v, precision="highest")
    return jnp.einsum("kr,krn->kn", half, A, precision="highest")


def reciprocal(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """1/x, or 0 where x is not positive."""
    return jnp.where(x > jnp.finfo(x.dtype).tiny, 1 / x, 0)
