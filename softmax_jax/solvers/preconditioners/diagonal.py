"""The preconditioners "diagonal" and "centred", which are all that sparse data takes."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from softmax_jax.core.curvature import hessian_diagonal
from softmax_jax.core.layout import Theta
from softmax_jax.core.matrix.block import Block, Columns
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import Pytree
from softmax_jax.solvers.preconditioners.factors import curvatures, reciprocal

LEAST_SPREAD = 1e-4  # Of a column's mean square. Less than that could be rounding.


class Diagonal(Pytree):
    """The inverse of the Hessian's diagonal."""

    inverse: Theta

    def rebuilt(self, problem: Problem, theta: Theta, afresh: Any = False) -> "Diagonal":
        """The same kind of preconditioner, at θ."""
        return Diagonal(reciprocal(hessian_diagonal(problem, theta) + problem.ridge()))

    def solve(self, g: Theta) -> Theta:
        """Roughly H⁻¹g."""
        return self.inverse * g


class Centred(Pytree):
    """The inverse diagonal once each output's features are centred, which the intercept takes up.

    Attributes:
        inverse: That of the diagonal about the centres, for the weights.
        centres: The mean of the rows, weighted by their curvature for this output.
        of_intercepts: The inverse of each intercept's curvature.
    """

    inverse: Float[Array, "k n"]
    centres: Float[Array, "k n"]
    of_intercepts: Float[Array, " k"]

    def rebuilt(self, problem: Problem, theta: Theta, afresh: Any = False) -> "Centred":
        """The same kind of preconditioner, at θ."""
        rough = problem.replace(precision=self.inverse.dtype)

        def block_part(block: Block, H: Columns) -> tuple[Array, Array, Array]:
            weights = curvatures(problem, block, theta, H)
            return block.pull_back(weights, squared=True)[0], *block.pull_back(weights)

        squares, sums, totals = rough.sum_at(theta, block_part)
        centres = sums * reciprocal(totals)[:, None]
        spread = jnp.maximum(squares - sums * centres, LEAST_SPREAD * squares)
        return Centred(reciprocal(spread + rough.ridge()[:, :-1]), centres, reciprocal(totals))

    def solve(self, g: Theta) -> Theta:
        """Roughly H⁻¹g."""
        W = self.inverse * (g[:, :-1] - self.centres * g[:, -1:])
        at_centres = jnp.einsum("kn,kn->k", W, self.centres, precision="highest")
        return jnp.column_stack([W, self.of_intercepts * g[:, -1] - at_centres])
