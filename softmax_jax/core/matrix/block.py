"""A block of rows, dense or sparse, and the products with it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from softmax_jax.core import products
from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.matrix.rows import BlockRows, Index
from softmax_jax.core.matrix.sparse import SparseRows

Columns = Float[Array, "outputs b"]  # A number per output, in a column for each row of a block.

SAMPLING_ROUNDS = 12  # Each brings the expected size of a sample nearer to the wanted one.


class RowSample(NamedTuple):
    """`size` rows of a block and the factors that keep their sums unbiased, padded with zeros."""

    rows: Int[Array, " b"]
    factors: Float[Array, " b"]
    size: Int[Array, ""]


class Block(NamedTuple):
    """Some rows, each with its share of the mean.

    Attributes:
        offset: Added to the outputs. It has one row for all of them, or a row for each.
        origin: The weights and intercepts that those given to `outputs` are measured from.
        shared_weights: Whether all outputs have the same weights, and differ only in intercepts.
        on_accelerator: Whether it lies on a GPU or the like, where few wide steps are fastest.
        first: In a pass, the number of its first row.
    """

    X: BlockRows
    y: Real[Array, "b ..."]
    share: Float[Array, " b"]
    offset: Float[Array, "offsets b"] | None = None
    origin: tuple[Float[Array, "r n"], Float[Array, " k"] | None] | None = None
    shared_weights: bool = False
    on_accelerator: bool = False
    first: Index = 0

    @property
    def dense(self) -> Float[Array, "b n"]:
        """X, for the methods that only dense data reaches."""
        assert not isinstance(self.X, SparseRows)
        return self.X

    def outputs(self, W: Float[Array, "r n"], b: Float[Array, " k"] | None) -> Columns:
        """(XW + b)ᵀ, with the origin and the offset."""
        if self.origin is not None:
            W, b = jax.tree.map(jnp.add, (W, b), self.origin)
        H = self.changes(W, b)
        return H if self.offset is None else H + self.offset.astype(H.dtype)

    def changes(self, W: Float[Array, "r n"], b: Float[Array, " k"] | None) -> Columns:
        """(XW + b)ᵀ: how the outputs change along a direction."""
        W = W.astype(self.X.dtype)
        H = self.X.times(W) if isinstance(self.X, SparseRows) else products.forward(W, self.X)
        return H if b is None else H + b.astype(H.dtype)[:, None]

    def gram(self) -> Float[Array, "b b"]:
        """XXᵀ: the inner products of the rows."""
        if isinstance(self.X, SparseRows):
            return self.X.times(self.X.columns(jnp.arange(len(self.X.scale))))
        return products.forward(self.X, self.X)

    def each(self, function: Callable[..., Any], H: Columns, *more: Array) -> Any:
        """share·function(h, y, ...) for every row, along the last axis.

        A row with no share gives exactly 0, even where the function overflows.
        """
        values = jax.vmap(function, (1, 0, *[1] * len(more)), -1)(H, self.y, *more)
        return jax.tree.map(self.weighted, values)

    def weighted(self, values: Float[Array, "*each b"]) -> Float[Array, "*each b"]:
        """Each row's values times its share."""
        # Finite values stay, so that a share of 0 still has its derivative.
        harmless = jnp.where((self.share == 0) & ~jnp.isfinite(values), 0, values)
        return self.share.astype(values.dtype) * harmless

    def losses(self, loss: Loss, H: Columns) -> Float[Array, " b"]:
        """Each row's loss, times its share."""
        return self.weighted(self.by_columns(loss, loss.value, loss.of, H))

    def slopes(self, loss: Loss, H: Columns) -> Columns:
        """Each row's gradient in its outputs, times its share."""
        return self.weighted(self.by_columns(loss, loss.grad, loss.gradient, H))

    def curvature(self, loss: Loss, H: Columns) -> tuple[Array, Array | None]:
        """Each row's pair (d, v), without its share, for a loss that states its curvature."""
        return self.by_columns(loss, loss.curvature, loss.curvature_of, H)

    def hessian_diagonals(self, loss: Loss, H: Columns) -> Columns:
        """Each row's curvature along each output, times its share."""
        if loss.curvature is None:
            return self.each(loss.hessian_diagonal, H)
        d, v = self.curvature(loss, H)
        return self.weighted(d if v is None else jnp.maximum(d - v * v, 0))

    def for_weights(self, G: Columns) -> Float[Array, "r b"]:
        """Slopes in the outputs, summed over those outputs that share their weights."""
        return G.sum(axis=0, keepdims=True) if self.shared_weights else G

    def pull_back(
        self, G: Columns, squared: bool = False
    ) -> tuple[Float[Array, "r n"], Float[Array, " k"]]:
        """The chain rule from outputs to weights and intercepts: (XᵀG)ᵀ and the sums of G.

        With `squared`, the entries of X are squared, which is the rule for the Hessian's diagonal.
        """
        of_weights = self.for_weights(G)
        if isinstance(self.X, SparseRows):
            return self.X.pull_back(of_weights, squared), G.sum(axis=1)
        return products.backward(of_weights, self.X**2 if squared else self.X), G.sum(axis=1)

    def sample(self, importance: Float[Array, " b"], wanted: Any) -> RowSample:
        """About `wanted` rows, each drawn with a chance that follows its importance.

        The most important rows are certain to be drawn.
        """

        def nearer(_: Index, scale: Array) -> Array:
            is_certain = scale * importance >= 1
            left = jnp.where(is_certain, 0, importance).sum()
            return jnp.fmax(scale, (wanted - is_certain.sum()).astype(left.dtype) / left)

        scale = jax.lax.fori_loop(0, SAMPLING_ROUNDS, nearer, jnp.zeros((), importance.dtype))
        scale = jnp.where(wanted >= jnp.count_nonzero(importance), jnp.inf, scale)
        chance = jnp.where(importance > 0, jnp.minimum(scale * importance, 1), 0)
        is_drawn = np.random.default_rng(0).random(len(chance), np.float32) < chance
        rows, ends = jnp.arange(len(chance), dtype=jnp.int32), jnp.cumsum(is_drawn, dtype=jnp.int32)
        places = jnp.where(is_drawn, ends - 1, len(rows))
        drawn = jnp.zeros_like(rows).at[places].set(rows, mode="drop")
        return RowSample(drawn, jnp.where(rows < ends[-1], 1 / chance[drawn], 0), ends[-1])

    def columns(self, which: Int[Array, " s"]) -> Float[Array, "b s"]:
        """Some columns, dense. Those past the last feature are the intercepts' columns of ones."""
        if isinstance(self.X, SparseRows):
            n = len(self.X.scale)
            return jnp.where(which < n, self.X.columns(jnp.minimum(which, n - 1)), 1)
        return jnp.where(which < self.X.shape[1], self.X.at[:, which].get(mode="clip"), 1)

    def by_columns(
        self, loss: Loss, given: Any, of_one_example: Callable[..., Any], H: Columns
    ) -> Any:
        """One of a loss's functions for every row, without the shares.

        If the function was `given` as `columnwise`, it takes the whole block, which is faster.
        """
        if hasattr(given, "on_columns"):
            return given.on_columns(H, loss.smoothed(H, self.y.T))
        return jax.vmap(of_one_example, (1, 0), -1)(H, self.y)
