"""The preconditioners "shared" and "rows"."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from softmax_jax.core.curvature import gram
from softmax_jax.core.layout import Theta
from softmax_jax.core.matrix.block import Block, Columns
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import Pytree
from softmax_jax.solvers.preconditioners import factors
from softmax_jax.solvers.preconditioners.factors import reciprocal
from softmax_jax.solvers.preconditioners.kept_rows import FEW_SHARE, CurvedRows, woodbury

Basis = Float[Array, "n n"] | None
# The rows that are not kept count at this share of their curvature, as they lie near their centre.
REST_SHARE = 0.4
LEAST_REST = 1e-3  # Of an output's curvature. With less, Woodbury's formula would lose its digits.
LASTING_RIDGE = 1e-3  # A basis for a whole path takes the penalty as at most this share of S.
FIRST_SPREAD = 3  # At zero the rows count so many times, as they still lie far from their centres.
# A step that moves two often confused classes alike changes the loss far less than their blocks
# say. So gradients and steps are mixed by I + a·N + b·N², where N says which share of an output's
# curvature it owes to each other one. This is a bounded stand-in for a root of (I − N)⁻¹.
MIXING, MOST_MIXED_OUTPUTS = (0.4, 0.3), 2048
SAMPLED_ROWS = 4096  # The spread is estimated from a sample of every so many rows.
_times = functools.partial(jnp.matmul, precision="highest")


class Sums(NamedTuple):
    """What a pass gathers, with w for each row's share of an output's curvature.

    Attributes:
        rows: Σ w·x for each output.
        totals: Σ w for each output.
        between: Minus the Hessian in the intercepts, off its diagonal.
        candidates: The rows to keep, for the kind "rows".
    """

    rows: Float[Array, "k n"]
    totals: Float[Array, " k"]
    between: Float[Array, "k k"] | None
    candidates: CurvedRows | None

    def joined(self, other: "Sums") -> "Sums":
        """The sums over the rows of both."""
        added = jax.tree.map(jnp.add, self, other)
        if self.candidates is None or other.candidates is None:
            return added
        return added._replace(candidates=self.candidates.joined(other.candidates))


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
        mixing: What brings in how the outputs interact, if the loss says how; see `MIXING`.
    """

    basis: Basis
    spread: Float[Array, " n"]
    inverse: Float[Array, "k n"]
    correction: Float[Array, "k r n"]
    centres: Float[Array, "k n"]
    size: Float[Array, " k"]
    mixing: Float[Array, "k k"] | None

    @classmethod
    def empty(cls, problem: Problem, kept_rows: int) -> "Shared":
        """A preconditioner of the right shape, still to be `rebuilt`."""
        k, n, dtype = problem.outputs, problem.features, problem.matrix.product_dtype
        basis = None if problem.matrix.uncorrelated else jnp.zeros((n, n), dtype)
        shapes = n, (k, n), (k, kept_rows, n), (k, n), k
        is_mixed = problem.loss.shift_invariant and problem.loss.curvature is not None
        mixing = jnp.zeros((k, k), dtype) if is_mixed and 2 < k <= MOST_MIXED_OUTPUTS else None
        return cls(basis, *(jnp.zeros(shape, dtype) for shape in shapes), mixing)  # type: ignore

    def rebuilt(self, problem: Problem, theta: Theta, afresh: Any = False) -> "Shared":
        """The same kind of preconditioner, at θ. With kept rows, only `afresh` renews the basis."""
        rough = problem.replace(precision=self.spread.dtype)
        ridge, kept = rough.ridge()[0, : problem.features], self.correction.shape[1]
        sums = rough.sum_blocks(lambda block: self._sums(rough, block, theta), add=Sums.joined)
        basis, spread = self._basis(rough, theta, sums, ridge, afresh)
        based = self.replace(basis=basis, spread=spread, size=jnp.sqrt(sums.totals))
        if basis is not None:
            ridge = _times(basis**2, ridge)
        means = sums.rows * reciprocal(sums.totals)[:, None]
        is_classes = problem.loss.target == "classes"
        rest = jnp.where(is_classes & ~theta.any(), FIRST_SPREAD, 1) * sums.totals
        inverse, correction = reciprocal(rest[:, None] * spread + ridge), self.correction
        if sums.candidates is not None:
            sizes = (int(FEW_SHARE * kept), kept) if kept > 32 else (kept,)
            has_many_rows = problem.real_rows > sizes[0] * problem.outputs
            ways = [functools.partial(based._with_rows, rough, ridge, size) for size in sizes]
            inverse, correction = jax.lax.switch(
                theta.any() * (1 + jnp.int32(has_many_rows)),
                [lambda *_: (inverse, jnp.zeros_like(self.correction)), *ways],
                *sums.candidates.best(kept),
                sums.totals,
                means,
            )
        return based.replace(
            inverse=inverse,
            correction=correction,
            centres=based._in_basis(means * based.size[:, None]),
            mixing=None if sums.between is None else _mixing(sums.between, sums.totals, theta),
        )

    def solve(self, g: Theta) -> Theta:
        """Roughly H⁻¹g."""
        low = g.astype(self.spread.dtype)
        if self.mixing is None:
            return self._by_blocks(low).astype(g.dtype)
        return _times(self.mixing.T, self._by_blocks(_times(self.mixing, low))).astype(g.dtype)

    def _by_blocks(self, g: Theta) -> Theta:
        n = len(self.spread)
        z = self._in_basis(g[:, :n])
        if g.shape[1] > n:  # The intercept takes up the centre: eliminate it.
            along = g[:, n] * reciprocal(self.size)
        else:  # Sherman and Morrison.
            pulled = self._about_centres(self.centres)
            along = jnp.sum(pulled * z, axis=1) / (1 + jnp.sum(pulled * self.centres, axis=1))
        z = self._about_centres(z - along[:, None] * self.centres)
        b = (along - jnp.sum(self.centres * z, axis=1)) * reciprocal(self.size)
        W = z if self.basis is None else _times(z, self.basis)
        return jnp.column_stack([W, b])[:, : g.shape[1]]

    def _sums(self, problem: Problem, block: Block, theta: Theta) -> Sums:
        H = block.outputs(*problem.split(theta))
        kept = self.correction.shape[1]
        between = None
        weights = factors.curvatures(problem, block, theta, H)
        if self.mixing is not None:
            v = block.curvature(problem.loss, H)[1]
            between = gram(block.weighted(v), v) if v is not None else 0 * self.mixing
        candidates = CurvedRows.of(block, weights, kept) if kept else None
        return Sums(*block.pull_back(weights), between, candidates)

    def _basis(
        self, problem: Problem, theta: Theta, sums: Sums, ridge: Float[Array, " n"], afresh: Any
    ) -> tuple[Basis, Float[Array, " n"]]:
        """The basis and the spread in it. If rows carry the detail, the one at hand will do."""

        def block_part(block: Block, H: Columns) -> Float[Array, "..."]:
            """Its part of Σ wᶜ·S: the lower triangle, or the diagonal if there is no basis."""
            weight = factors.curvatures(problem, block, theta, H).sum(axis=0)
            if self.basis is None:
                return block.pull_back(weight[None], squared=True)[0][0]
            return factors.sampled_gram(problem, block, weight, 1, ones=False)

        def made() -> tuple[Basis, Array]:
            moments, weaker = problem.sum_at(theta, block_part, SAMPLED_ROWS), ridge
            if sums.candidates is not None:
                diagonal = (moments if self.basis is None else jnp.diag(moments)) / problem.outputs
                weaker *= jnp.fmin(1, LASTING_RIDGE * jnp.mean(diagonal * reciprocal(ridge)))
            return _diagonalised(problem, moments, sums.totals, weaker)

        if sums.candidates is None:
            return made()
        return jax.lax.cond(afresh | ~self.spread.any(), made, lambda: (self.basis, self.spread))

    def _with_rows(
        self,
        problem: Problem,
        ridge: Float[Array, " n"],
        count: int,
        weights: Float[Array, "k r"],
        rows: Int[Array, "k r"],
        totals: Float[Array, " k"],
        means: Float[Array, "k n"],
    ) -> tuple[Float[Array, "k n"], Float[Array, "k r n"]]:
        """`inverse` and `correction` for the first so many of these rows."""
        weights, rows, unused = weights[:, :count], rows[:, :count], weights.shape[1] - count
        rest = jnp.maximum(REST_SHARE * (totals - weights.sum(axis=1)), LEAST_REST * totals)
        inverse = reciprocal(rest[:, None] * self.spread + ridge)

        def of_output(own: Any) -> Float[Array, "r n"]:
            weights, rows, mean, inverse = own
            Z = jnp.sqrt(weights)[:, None] * (problem.matrix.take(rows, False) - mean)
            return jnp.pad(woodbury(inverse, self._in_basis(Z)), ((0, unused), (0, 0)))

        # One output at a time stays in the processor's cache.
        at_once = problem.outputs if problem.on_accelerator else None
        return inverse, jax.lax.map(of_output, (weights, rows, means, inverse), batch_size=at_once)

    def _in_basis(self, rows: Float[Array, "r n"]) -> Float[Array, "r n"]:
        return rows if self.basis is None else gram(rows, self.basis)

    def _about_centres(self, z: Float[Array, "k n"]) -> Float[Array, "k n"]:
        """The inverse of each block without its term in μᶜ, times z."""
        plain = self.inverse * z
        return plain - factors.gram_times(self.correction, z) if self.correction.size else plain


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
        of_penalty = _times(basis**2, ridge)
    return basis, (1 - jnp.clip(of_penalty, 0, 1)) * reciprocal(totals.mean())


def _mixing(
    between: Float[Array, "k k"], totals: Float[Array, " k"], theta: Theta
) -> Float[Array, "k k"]:
    """The matrix of `MIXING`. It is I at zero, where no classes are confused more than others."""
    identity = jnp.eye(len(totals), dtype=totals.dtype)
    N = jnp.where(theta.any(), (1 - identity) * between * reciprocal(totals), 0)
    return identity + MIXING[0] * N + MIXING[1] * _times(N, N)
