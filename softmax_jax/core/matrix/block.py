"""A block of rows, and the two products that every gradient is made of."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from softmax_jax.core.losses import Loss
from softmax_jax.core.matrix.rows import Rows
from softmax_jax.core.matrix.sparse import SparseRows
from softmax_jax.core.penalty import Weights
from softmax_jax.core.softmax import cross_entropy, cross_entropy_grad, is_label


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
        return jax.tree.map(self._weighted, values)

    def losses_and_slopes(
        self, loss: Loss, H: Float[Array, "k b"]
    ) -> tuple[Float[Array, " b"], Float[Array, "k b"]]:
        """`each` of the loss and of its gradient.

        `vmap` transposes H between the steps of a softmax, which with many classes costs half as
        much as the products. So the closed form is spelled out here for a column per example.
        """
        if (loss.value, loss.grad) != (cross_entropy, cross_entropy_grad) or self.y.ndim > 1:
            return self.each(loss.value, H), self.each(loss.gradient, H)
        H -= jax.lax.stop_gradient(H.max(axis=0))
        E, own = jnp.exp(H), jnp.arange(len(H), dtype=jnp.int32)[:, None] == self.y
        total = jnp.where(is_label(self.y, len(H)), E.sum(axis=0), jnp.nan)
        losses, slopes = jnp.log(total) - jnp.where(own, H, 0).sum(axis=0), E / total - own
        if H.dtype == jnp.float64:
            # A fit that needs every digit ends here. z − 1 loses them when z is nearly 1.
            slopes = jnp.where(own, -jnp.where(own, 0, E).sum(axis=0), E) / total
        return self._weighted(losses), self._weighted(slopes)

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
        # Without barriers XLA sorts the whole block. With one around both, it aborts on a mesh.
        priority, rows = map(jax.lax.optimization_barrier, best)
        kept = importance[rows[:-1]]
        return rows[:-1], jnp.where(kept > 0, jnp.maximum(1, priority[-1] / kept), 0)

    def columns(self, which: Int[Array, " s"]) -> Float[Array, "b s"]:
        """Some columns, dense. The one past the last feature is the intercept's column of ones."""
        if isinstance(self.X, SparseRows):
            n = len(self.X.scale)
            return jnp.where(which < n, self.X.columns(jnp.minimum(which, n - 1)), 1)
        return jnp.where(which < self.X.shape[1], self.X.at[:, which].get(mode="clip"), 1)

    def _weighted(self, values: Float[Array, "*each b"]) -> Float[Array, "*each b"]:
        return jnp.where(self.share == 0, 0, self.share.astype(values.dtype) * values)
