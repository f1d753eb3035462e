"""The preconditioners "shared" and "rows"."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from softmax_jax.core.curvature import gram
from softmax_jax.core.matrix.block import Block
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import Pytree
from softmax_jax.solvers.preconditioners import factors
from softmax_jax.solvers.preconditioners.factors import reciprocal

Basis = Float[Array, "n n"] | None
# The rows that are not kept count at this share of their curvature, as they lie near their centre.
REST_SHARE = 0.5
LEAST_REST = 1e-3  # Of an output's curvature. With less, Woodbury's formula would lose its digits.
LASTING_RIDGE = 1e-3  # A basis for a whole path takes the penalty as at most this share of S.


class Shared(Pytree):
    """Output c's block as wᶜ·μᶜμᶜᵀ + ZᶜᵀZᶜ + vᶜ·S + l2·I, with one spread S for all outputs.

    wᶜ is the output's total curvature, and μᶜ the mean of the rows that give it. With many classes
    those rows lie close to the class's mean, so μᶜ is by far the block's steepest direction.
    Near the optimum they are also few. Zᶜ holds the r rows with the most curvature, less μᶜ, and
    vᶜ is the curvature of the rest. The kind "shared" has r = 0.

    Attributes:
        basis: Rows in which S and the penalty are both diagonal; None if the features are.
        spread: The diagonal of S in this basis.
        inverse: That of vᶜ·S + l2·I in this basis.
        correction: By Woodbury's formula, Zᶜ lowers that inverse by the square of this.
        centres: √wᶜ·μᶜ in this basis.
        size: √wᶜ.
    """

    basis: Basis
    spread: Float[Array, " n"]
    inverse: Float[Array, "k n"]
    correction: Float[Array, "k r n"]
    centres: Float[Array, "k n"]
    size: Float[Array, " k"]

    @classmethod
    def empty(cls, problem: Problem, kept_rows: int) -> "Shared":
        """One of the right shape."""
        k, n, dtype = problem.outputs, problem.features, problem.matrix.product_dtype
        basis = None if problem.matrix.uncorrelated else jnp.zeros((n, n), dtype)
        shapes = n, (k, n), (k, kept_rows, n), (k, n), k
        return cls(basis, *(jnp.zeros(shape, dtype) for shape in shapes))

    def rebuilt(self, problem: Problem, theta: Theta) -> "Shared":
        """The same kind of preconditioner, at θ."""
        rough = problem.replace(precision=self.spread.dtype)
        ridge = rough.ridge()[0, : problem.features]
        if self.correction.size:
            return self._with_rows(rough, theta, ridge)

        def block_part(block: Block) -> tuple[Array, Array, Array]:
            weights = factors.curvatures(problem, block, theta)
            return self._second_moments(problem, block, weights), *block.pull_back(weights)

        moments, sums, totals = rough.sum_blocks(
            block_part, factors.CANDIDATE_CELLS // sum(problem.shape)
        )
        basis, spread = _diagonalised(rough, moments, totals, ridge)
        return self.replace(basis=basis, spread=spread)._scaled(sums, totals, totals, ridge)

    def solve(self, g: Theta) -> Theta:
        """Roughly H⁻¹g."""
        n, low = len(self.spread), g.astype(self.spread.dtype)
        z = self._in_basis(low[:, :n])
        if g.shape[1] > n:  # The intercept takes up the centre: eliminate it.
            along = low[:, n] * reciprocal(self.size)
        else:  # Sherman and Morrison.
            pulled = self._about_centres(self.centres)
            along = jnp.sum(pulled * z, axis=1) / (1 + jnp.sum(pulled * self.centres, axis=1))
        z = self._about_centres(z - along[:, None] * self.centres)
        b = (along - jnp.sum(self.centres * z, axis=1)) * reciprocal(self.size)
        W = z if self.basis is None else jnp.matmul(z, self.basis, precision="highest")
        return jnp.column_stack([W, b])[:, : g.shape[1]].astype(g.dtype)

    def _with_rows(self, problem: Problem, theta: Theta, ridge: Float[Array, " n"]) -> "Shared":
        """The rows carry the detail, so the first basis serves for good."""
        block = problem.whole_block()
        weights = factors.curvatures(problem, block, theta)
        sums, totals = block.pull_back(weights)

        def first_basis() -> tuple[Basis, Array]:
            moments = self._second_moments(problem, block, weights)
            diagonal = (moments if self.basis is None else jnp.diag(moments)) / len(totals)
            weaker = jnp.fmin(1, LASTING_RIDGE * jnp.mean(diagonal * reciprocal(ridge)))
            return _diagonalised(problem, moments, totals, weaker * ridge)

        basis, spread = jax.lax.cond(
            self.spread.any(), lambda: (self.basis, self.spread), first_basis
        )
        based = self.replace(basis=basis, spread=spread)

        def with_rows() -> Shared:
            found = jax.lax.top_k(weights, self.correction.shape[1])
            largest, rows = map(jax.lax.optimization_barrier, found)
            rest = jnp.maximum(REST_SHARE * (totals - largest.sum(axis=1)), LEAST_REST * totals)
            scaled = based._scaled(sums, totals, rest, ridge)
            means = sums * reciprocal(totals)[:, None]
            Z = jnp.sqrt(largest)[..., None] * (block.dense[rows] - means[:, None])
            return scaled.replace(correction=_woodbury(scaled.inverse, based._in_basis(Z)))

        def without_rows() -> Shared:
            scaled = based._scaled(sums, totals, totals, ridge)
            return scaled.replace(correction=jnp.zeros_like(self.correction))

        return jax.lax.cond(theta.any(), with_rows, without_rows)

    def _second_moments(
        self, problem: Problem, block: Block, weights: Float[Array, "k b"]
    ) -> Float[Array, "..."]:
        """A block's part of Σ wᶜ·S: the lower triangle, or the diagonal if there is no basis."""
        weight = weights.sum(axis=0)
        if self.basis is None:
            return block.pull_back(weight[None], squared=True)[0][0]
        return factors.lower_gram(factors.weighted_sample(problem, block, weight, 1, ones=False))

    def _scaled(
        self,
        sums: Float[Array, "k n"],
        totals: Float[Array, " k"],
        rest: Float[Array, " k"],
        ridge: Float[Array, " n"],
    ) -> "Shared":
        """With each output's own factor and centre."""
        if self.basis is not None:
            ridge = jnp.matmul(self.basis**2, ridge, precision="highest")
        size = jnp.sqrt(totals)
        centres = self._in_basis(sums * reciprocal(size)[:, None])
        inverse = reciprocal(rest[:, None] * self.spread + ridge)
        return self.replace(inverse=inverse, centres=centres, size=size)

    def _in_basis(self, rows: Float[Array, "*rows n"]) -> Float[Array, "*rows n"]:
        if self.basis is None:
            return rows
        return gram(rows.reshape(-1, len(self.basis)), self.basis).reshape(rows.shape)

    def _about_centres(self, z: Float[Array, "k n"]) -> Float[Array, "k n"]:
        """The inverse of each block without its term in μᶜ, times z."""
        plain = self.inverse * z
        return plain - factors.through(self.correction, z) if self.correction.size else plain


def _diagonalised(
    problem: Problem,
    moments: Float[Array, "..."],
    totals: Float[Array, " k"],
    ridge: Float[Array, " n"],
) -> tuple[Basis, Float[Array, " n"]]:
    """A basis in which the spread and a penalty are diagonal, and the spread in that basis."""
    if moments.ndim == 1:
        return None, moments * reciprocal(totals.sum())
    basis = factors.inverse_factor(moments / len(totals), ridge, factors.damping(problem, 1))
    # The usual output's block is now I. Unless all are equal, the penalty must be diagonal too.
    if problem.outputs > 1 and not problem.loss.quadratic:
        of_penalty, turn = jnp.linalg.eigh(gram(basis * ridge, basis))
        basis = gram(turn.T, basis.T)
    else:
        of_penalty = jnp.matmul(basis**2, ridge, precision="highest")
    return basis, (1 - jnp.clip(of_penalty, 0, 1)) * reciprocal(totals.mean())


def _woodbury(inverse: Float[Array, "k n"], Z: Float[Array, "k r n"]) -> Float[Array, "k r n"]:
    """The V for which (D + ZᵀZ)⁻¹ = D⁻¹ − VᵀV, given D⁻¹. It is 0 where rounding defeats that."""
    root = jnp.sqrt(inverse)[:, None]
    Z, identity = Z * root, jnp.eye(Z.shape[1], dtype=Z.dtype)
    L = jnp.linalg.cholesky(identity + jax.vmap(gram)(Z, Z), symmetrize_input=False)
    undone = solve_triangular(L, jnp.broadcast_to(identity, L.shape), lower=True)
    return jnp.matmul(jnp.nan_to_num(undone), Z, precision="highest") * root
