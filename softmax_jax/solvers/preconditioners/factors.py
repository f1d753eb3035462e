"""Estimating a block of the Hessian from a sample of rows, and factoring it."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from softmax_jax.core.matrix.block import Block
from softmax_jax.core.problem import Problem, Theta

CANDIDATE_CELLS = 16_000_000  # Rows are sampled from blocks of this size.
PANELS = 3
LEAST_SAMPLE, ROWS_PER_FEATURE = 2000, 3.5
SAMPLE_DAMPING = 0.002  # The fraction added to the diagonal of a block that saw only some rows.
# At zero each class has a curvature of only 1/k, and a step that trusted it would overshoot for
# dozens of passes. This many times a row's slope is the curvature that the step will run into.
FIRST_CURVATURE = 2.5


def curvatures(problem: Problem, block: Block, theta: Theta) -> Float[Array, "k b"]:
    """Each row's share of each output's curvature."""
    H = block.outputs(*problem.split(theta))
    weights = block.each(problem.loss.hessian_diagonal, H)
    if problem.loss.target != "classes":
        return weights
    return jnp.where(theta.any(), weights, FIRST_CURVATURE * jnp.abs(block.slopes(problem.loss, H)))


def sample_size(problem: Problem, blocks: int) -> int:
    """Rows per block: a few per feature, or more while a rebuild costs only a few passes."""
    k, d = problem.shape
    per_feature = int(ROWS_PER_FEATURE * d * (3 if blocks == 1 else 1))
    affordable = 8 * problem.rows * k // (d * blocks)
    return min(max(LEAST_SAMPLE, per_feature, affordable), problem.rows)


def damping(problem: Problem, blocks: int) -> float:
    """The fraction to add to a block's diagonal."""
    sampled = sample_size(problem, blocks) < problem.rows
    return SAMPLE_DAMPING if sampled else math.sqrt(problem.rounding)


def weighted_sample(
    problem: Problem, block: Block, weight: Float[Array, " b"], blocks: int, ones: bool
) -> Float[Array, "s d"]:
    """The rows that matter most, scaled so that AᵀA is about Xᵀdiag(weight)X."""
    X, rows = block.dense, len(weight)
    if (size := math.ceil(rows * sample_size(problem, blocks) / problem.rows)) < rows:
        chosen, factors = block.sample(weight, size)
        X, weight = X[chosen], weight[chosen] * factors
    return jnp.pad(X, ((0, 0), (0, int(ones))), constant_values=1) * jnp.sqrt(weight)[:, None]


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
    H: Float[Array, "d d"], ridge: Float[Array, " d"], damping: float
) -> Float[Array, "d d"]:
    """R with RᵀR = (H + ridge + damping·diag H)⁻¹, or the diagonal's if that cannot be factored."""
    diagonal = (1 + damping) * jnp.diag(H) + ridge
    scale, identity = jnp.sqrt(reciprocal(diagonal)), jnp.eye(len(H), dtype=H.dtype)
    unit = jnp.where(identity, 1, H * scale * scale[:, None])
    L = jnp.linalg.cholesky(unit, symmetrize_input=False)
    return (
        jnp.where(jnp.isnan(L[-1, -1]), identity, solve_triangular(L, identity, lower=True)) * scale
    )


def through(A: Float[Array, "k r n"], v: Float[Array, "k n"]) -> Float[Array, "k n"]:
    """AᵀAv for each output. XLA is ten times as fast on one vector per matrix as on two."""
    half = jnp.einsum("krn,kn->kr", A, v, precision="highest")
    return jnp.einsum("kr,krn->kn", half, A, precision="highest")


def reciprocal(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """1/x, or 0 where x is not positive."""
    return jnp.where(x > jnp.finfo(x.dtype).tiny, 1 / x, 0)
