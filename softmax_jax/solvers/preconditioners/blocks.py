"""The preconditioner "blocks"."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from softmax_jax.core.curvature import hessian
from softmax_jax.core.layout import Theta
from softmax_jax.core.matrix.block import Block, Columns
from softmax_jax.core.matrix.rows import Index
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import Pytree
from softmax_jax.solvers.preconditioners import factors


class Blocks(Pytree):
    """For each output, the R whose RᵀR is the inverse of its block."""

    R: Float[Array, "k d d"]

    def rebuilt(self, problem: Problem, theta: Theta, afresh: Any = False) -> "Blocks":
        """The same kind of preconditioner, at θ."""
        rough, (k, d) = problem.replace(precision=self.R.dtype), problem.shape
        ridge, damping = rough.ridge()[0], factors.damping(rough, k)
        if problem.shared_weights:  # There is one block, which is the whole Hessian.
            H = hessian(rough, theta.astype(rough.dtype), jnp.arange(d))
            return Blocks(factors.inverse_factor(H, ridge, damping)[None])
        # At zero all outputs have the same block, so one is built and factored.
        alike = ~theta.any() & (problem.origin is None and problem.offset is None)
        distinct = jnp.where(alike, 1, k)

        def block_part(block: Block, H: Columns) -> Float[Array, "k d d"]:
            weights = block.hessian_diagonals(problem.loss, H)

            def estimate(c: Index, out: Float[Array, "k d d"]) -> Float[Array, "k d d"]:
                own = factors.sampled_gram(problem, block, weights[c], k, problem.intercept)
                return out.at[c].set(own)

            return jax.lax.fori_loop(0, distinct, estimate, jnp.zeros((k, d, d), rough.dtype))

        def factor(c: Index, out: Float[Array, "k d d"]) -> Float[Array, "k d d"]:
            return out.at[c].set(factors.inverse_factor(out[c], ridge, damping))

        blocks = rough.sum_at(theta, block_part, factors.candidate_rows(problem))
        R = jax.lax.fori_loop(0, distinct, factor, blocks)
        return Blocks(R[jnp.minimum(jnp.arange(k), distinct - 1)])

    def solve(self, g: Theta) -> Theta:
        """Roughly H⁻¹g."""
        return factors.gram_times(self.R, g.astype(self.R.dtype)).astype(g.dtype)
