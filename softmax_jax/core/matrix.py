"""The feature matrix: stored as compactly as it came, converted a block of rows at a time."""

from collections.abc import Callable

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Real

from softmax_jax.core.pytree import Pytree, static

# Picks the same rows out of any array that has an entry per row.
Pick = Callable[[Array], Array]


class Matrix(Pytree):
    """The features (values − shift)·scale, never formed in full.

    Pixels stay one byte each, and centring or scaling costs no second copy of the data.

    Attributes:
        values: The data in any real type.
        shift: Subtracted from each row, before any rounding to `dtype`.
        scale: Multiplies each row.
        fill: Stands in for NaN in each column.
        dtype: The precision of products with this matrix. By default, that of `values`, and at
            least float32.
    """

    values: Real[ArrayLike, "m n"]
    shift: Float[ArrayLike, " n"] | None = None
    scale: Float[ArrayLike, "*n"] | None = None
    fill: Float[ArrayLike, " n"] | None = None
    dtype: DTypeLike | None = static(default=None)

    @property
    def shape(self) -> tuple[int, ...]:
        """Rows and features."""
        return jnp.shape(self.values)

    @property
    def product_dtype(self) -> jnp.dtype:
        """The type of the blocks that `rows` returns."""
        return jnp.result_type(self.dtype or jnp.result_type(self.values, jnp.float32))

    def rows(self, pick: Pick) -> Float[Array, "b n"]:
        """Some rows, ready to multiply."""
        stored = pick(jnp.asarray(self.values))
        block = stored.astype(jnp.result_type(stored, self.product_dtype))
        if self.fill is not None:
            block = jnp.where(jnp.isnan(block), jnp.asarray(self.fill, block.dtype), block)
        if self.shift is not None:
            block -= jnp.asarray(self.shift, block.dtype)
        if self.scale is not None:
            block *= jnp.asarray(self.scale, block.dtype)
        return block.astype(self.product_dtype)
