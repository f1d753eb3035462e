"""Cheap stand-ins for the Hessian that ignore how the outputs interact.

Output c has the block Xᵀdiag(s·∂²ℓ/∂h_c²)X + l2·I. From best to cheapest: every output's own
block, one block shared by all outputs up to a factor and a centre, and the blocks' diagonals.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from softmax_jax.core.curvature import Index, gram, hessian, hessian_diagonal
from softmax_jax.core.matrix.block import Block
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import Pytree
from softmax_jax.errors import InputError

CANDIDATE_CELLS = 16_000_000  # Rows are sampled from blocks of this size.
# At zero each class has a curvature of only 1/k, and a step that trusted it would overshoot for
# dozens of passes. This many times a row's slope is the curvature that the step will run into.
FIRST_CURVATURE = 2.5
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
        rough, (k, d) = problem.replace(precision=self.R.dtype), problem.shape
        ridge, damping, (W, b) = rough.ridge()[0], _damping(problem, k), problem.split(theta)
        if problem.shared_weights:  # There is one block, which is the whole Hessian.
            H = hessian(rough, theta.astype(rough.dtype), jnp.arange(d))
            R = _inverse_factor(H, ridge, damping)[None]
            return Blocks(R, R.mT)
        alike = ~theta.any() & (problem.origin is None and problem.offset is None)
        distinct = jnp.where(alike, 1, k)

        def block_part(block: Block) -> Float[Array, "k d d"]:
            weights = block.each(problem.loss.hessian_diagonal, block.outputs(W, b))

            def estimate(c: Index, out: Float[Array, "k d d"]) -> Float[Array, "k d d"]:
                sample = _weighted_sample(problem, block, weights[c], k, problem.intercept)
                return out.at[c].set(_lower_gram(sample))

            return jax.lax.fori_loop(0, distinct, estimate, jnp.zeros((k, d, d), rough.dtype))

        def factor(c: Index, out: Float[Array, "k d d"]) -> Float[Array, "k d d"]:
            return out.at[c].set(_inverse_factor(out[c], ridge, damping))

        blocks = rough.sum_blocks(block_part, CANDIDATE_CELLS // (k + d))
        R = jax.lax.fori_loop(0, distinct, factor, blocks)[jnp.minimum(jnp.arange(k), distinct - 1)]
        return Blocks(R, R.mT)

    def solve(self, g: Theta) -> Theta:
        """Roughly H⁻¹g."""
        half = jnp.einsum("kj,kji->ki", g.astype(self.R.dtype), self.RT, precision="highest")
        return jnp.einsum("ki,kij->kj", half, self.R, precision="highest").astype(g.dtype)


class Shared(Pytree):
    """Output c's block as wᶜ·(S + μᶜμᶜᵀ) + l2·I, with one spread S for all outputs.

    wᶜ is the output's total curvature, and μᶜ the mean of the rows that give it. With many classes
    those rows lie close to the class's mean, so μᶜ is by far the block's steepest direction.

    Attributes:
        basis: Rows in which S and the penalty are both diagonal.
        inverse: That of wᶜ·S + l2·I in this basis.
        centres: √wᶜ·μᶜ in this basis.
        size: √wᶜ.
    """

    basis: Float[Array, "n n"]
    inverse: Float[Array, "k n"]
    centres: Float[Array, "k n"]
    size: Float[Array, " k"]

    def rebuilt(self, problem: Problem, theta: Theta) -> "Shared":
        """The same kind of preconditioner, at θ."""
        rough = problem.replace(precision=problem.matrix.product_dtype)

        def block_part(block: Block) -> tuple[Array, Array, Array]:
            H = block.outputs(*problem.split(theta))
            weights = block.each(problem.loss.hessian_diagonal, H)
            if problem.loss.target == "classes":
                ahead = FIRST_CURVATURE * jnp.abs(block.slopes(problem.loss, H))
                weights = jnp.where(theta.any(), weights, ahead)
            sample = _weighted_sample(problem, block, weights.sum(axis=0), 1, ones=False)
            return _lower_gram(sample), *block.pull_back(weights)

        lower, sums, totals = rough.sum_blocks(block_part, CANDIDATE_CELLS // sum(problem.shape))
        ridge, usual = rough.ridge()[0, : problem.features], totals.mean()
        basis = _inverse_factor(lower / len(totals), ridge, _damping(problem, 1))
        inverse = jnp.ones_like(sums)
        if problem.outputs > 1 and not problem.loss.quadratic:  # Otherwise all blocks are equal.
            # The usual block is now I; turn the basis until the penalty's part is diagonal too.
            part, turn = jnp.linalg.eigh(gram(basis * ridge, basis))
            part, basis = jnp.clip(part, 0, 1), gram(turn.T, basis.T)
            inverse = _reciprocal(totals[:, None] * _reciprocal(usual) * (1 - part) + part)
        size = jnp.sqrt(totals)
        return Shared(basis, inverse, gram(sums * _reciprocal(size)[:, None], basis), size)

    def solve(self, g: Theta) -> Theta:
        """Roughly H⁻¹g."""
        n, low = len(self.basis), g.astype(self.basis.dtype)
        z = gram(low[:, :n], self.basis)
        if g.shape[1] > n:  # The intercept takes up the centre: eliminate it.
            along = low[:, n] * _reciprocal(self.size)
        else:  # Sherman and Morrison.
            pulled = self.inverse * self.centres
            along = jnp.sum(pulled * z, axis=1) / (1 + jnp.sum(pulled * self.centres, axis=1))
        z = self.inverse * (z - along[:, None] * self.centres)
        b = (along - jnp.sum(self.centres * z, axis=1)) * _reciprocal(self.size)
        W = jnp.matmul(z, self.basis, precision="highest")
        return jnp.column_stack([W, b])[:, : g.shape[1]].astype(g.dtype)


def empty(problem: Problem, kind: str) -> Diagonal | Blocks | Shared:
    """A preconditioner of the right shape, still to be `rebuilt`."""
    (k, d), dtype = problem.shape, problem.matrix.product_dtype
    if problem.matrix.sparse and kind != "diagonal":
        raise InputError("Sparse data takes only the diagonal preconditioner.")
    if problem.shared_weights and kind == "shared":
        raise InputError("Ordered classes take the preconditioner blocks or diagonal.")
    match kind:
        case "blocks":
            return Blocks(*[jnp.zeros((k, d, d), dtype)] * 2)
        case "shared":
            n = problem.features
            return Shared(*(jnp.zeros(shape, dtype) for shape in ((n, n), (k, n), (k, n), k)))
        case "diagonal":
            return Diagonal(jnp.zeros((k, d), problem.dtype))
    raise InputError(f"There is no preconditioner {kind!r}. Choose blocks, shared or diagonal.")


def best_kind(problem: Problem) -> str:
    """The best that fits in memory and pays for itself."""
    k, d = problem.shape
    if problem.matrix.sparse:
        return "diagonal"
    if k * d * d <= 16_000_000 and not problem.loss.quadratic:
        return "blocks"
    return "shared" if d <= 4100 and not problem.shared_weights else "diagonal"


def _sample_size(problem: Problem, blocks: int) -> int:
    """Rows per block: a few per feature, or more while a rebuild costs only a few passes."""
    k, d = problem.shape
    return max(
        2000,
        int(ROWS_PER_FEATURE * d * (3 if blocks == 1 else 1)),
        8 * problem.rows * k // (d * blocks),
    )


def _damping(problem: Problem, blocks: int) -> float:
    sampled = _sample_size(problem, blocks) < problem.rows
    return SAMPLE_DAMPING if sampled else math.sqrt(problem.rounding)


def _weighted_sample(
    problem: Problem, block: Block, weight: Float[Array, " b"], blocks: int, ones: bool
) -> Float[Array, "s d"]:
    """The rows that matter most, scaled so that AᵀA is about Xᵀdiag(weight)X."""
    X, rows = block.dense, len(weight)
    if (size := math.ceil(rows * _sample_size(problem, blocks) / problem.rows)) < rows:
        chosen, factors = block.sample(weight, size)
        X, weight = X[chosen], weight[chosen] * factors
    return jnp.pad(X, ((0, 0), (0, int(ones))), constant_values=1) * jnp.sqrt(weight)[:, None]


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
