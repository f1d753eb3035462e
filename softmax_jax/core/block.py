"""A block of rows, and the two products that every gradient is made of."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from softmax_jax.core.matrix import Rows
from softmax_jax.core.penalty import Weights
from softmax_jax.core.sparse import SparseRows


class Block(NamedTuple):
    """Some rows, each with its share of the mean."""

    X: Rows
    y: Real[Array, "b ..."]
    share: Float[Array, " b"]

    @property
    def dense(self) -> Float[Array, "b n"]:
        """X, for the methods that only dense data reaches."""
        assert not isinstance(self.X, SparseRows)
        return self.X

    def outputs(self, W: Weights, b: Float[Array, " k"] | None) -> Float[Array, "k b"]:
        """(XW + b)ᵀ."""
        W = W.astype(self.X.dtype)
        H = (
            self.X.times(W)
            if isinstance(self.X, SparseRows)
            else jnp.einsum("kn,bn->kb", W, self.X, precision="highest")
        )
        return H if b is None else H + b.astype(H.dtype)[:, None]

    def each(self, function: Callable[..., Any], H: Float[Array, "k b"], *more: Array) -> Any:
        """share·function(h, y, ...) for every row, along the last axis.

        A row with no share gives exactly 0, even where the function overflows.
        """
        values = jax.vmap(function, (1, 0, *[1] * len(more)), -1)(H, self.y, *more)
        return jax.tree.map(
            lambda v: jnp.where(self.share == 0, 0, self.share.astype(v.dtype) * v), values
        )

    def pull_back(
        self, G: Float[Array, "k b"], squared: bool = False
    ) -> tuple[Weights, Float[Array, " k"]]:
        """The chain rule from outputs to weights and intercepts: (XᵀG)ᵀ and the sums of G.

        With `squared`, X's entries are: that is the rule for the Hessian's diagonal.
        """
        if isinstance(self.X, SparseRows):
            return self.X.pull_back(G, squared), G.sum(axis=1)
        return jnp.einsum(
            "kb,bn->kn", G, self.X**2 if squared else self.X, precision="highest"
        ), G.sum(axis=1)

    def sample(
        self, importance: Float[Array, " b"], size: int
    ) -> tuple[Int[Array, " size"], Float[Array, " size"]]:
        """The rows of a dense block that matter most, and factors that keep sums over them
        unbiased.

        This is priority sampling (Duffield, Lund and Thorup, 2007): keep the largest values of
        importance/uniform, and raise each one's importance to the first priority left out.
        """
        uniform = 1 - np.random.default_rng(0).random(len(importance), np.float32)
        best = jax.lax.top_k(importance.astype(jnp.float32) / uniform, size + 1)
        priority, rows = jax.lax.optimization_barrier(best)  # Or XLA sorts the whole block.
        kept = importance[rows[:-1]]
        return rows[:-1], jnp.where(kept > 0, jnp.maximum(1, priority[-1] / kept), 0)

    def columns(self, which: Int[Array, " s"]) -> Float[Array, "b s"]:
        """Some columns, dense. The one past the last feature is the intercept's column of ones."""
        if isinstance(self.X, SparseRows):
            n = len(self.X.scale)
            return jnp.where(which < n, self.X.columns(jnp.minimum(which, n - 1)), 1)
        return jnp.where(which < self.X.shape[1], self.X.at[:, which].get(mode="clip"), 1)
