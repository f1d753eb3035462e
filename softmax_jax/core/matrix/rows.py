"""The feature matrix: stored as compactly as it came, converted a block of rows at a time."""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int, Real

from softmax_jax.core.matrix.columns import rescaled
from softmax_jax.core.matrix.sparse import Runs, SparseRows, SparseValues
from softmax_jax.core.pytree import Pytree, static

Index = Int[Array, ""] | int
Dense = Real[Array, "m n"] | Real[np.ndarray, "m n"]
BlockRows = Float[Array, "b n"] | SparseRows


class Source(Protocol):
    """Rows that stay on the host until they are asked for. Rows that do not exist read as zeros."""

    shape: tuple[int, int]
    dtype: np.dtype
    chunk_rows: int

    def gather(self, rows: np.ndarray, upcoming: np.ndarray) -> np.ndarray:
        """Any rows; `upcoming` will be asked for next."""


class Stream(Pytree):
    """A `Source` as seen from inside a compiled program. A device's own rows begin at `first`."""

    source: Source = static()
    first: Int[Array, ""] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and features."""
        return self.source.shape

    @property
    def dtype(self) -> np.dtype:
        """The type of the stored values."""
        return self.source.dtype

    def take(self, rows: Int[Array, " b"], upcoming: Int[Array, " u"]) -> Real[Array, "b n"]:
        """As `Source.gather`."""
        first = 0 if self.first is None else self.first
        numbers = (jnp.where(r < 0, -1, r + first).astype(jnp.int32) for r in (rows, upcoming))
        # Callbacks run on threads where float64 may be off, so eight bytes travel as twice four.
        halves = self.dtype.itemsize == 8
        shape = len(rows), self.shape[1], *[2] * halves
        carried = np.uint32 if halves else self.dtype
        block = jax.pure_callback(
            lambda *both: self.source.gather(*map(np.array, both)).view(carried).reshape(shape),
            jax.ShapeDtypeStruct(shape, carried),
            *numbers,
            vmap_method="sequential",
        )
        return jax.lax.bitcast_convert_type(block, self.dtype) if halves else block


class Matrix(Pytree):
    """The features (values − shift)·scale, never formed in full.

    Pixels stay one byte each, and centring or scaling costs no second copy of the data.

    Attributes:
        values: The data in any real type: on the device, dense or sparse, or streamed to it.
        shift: Subtracted from each row, before any rounding to `dtype`.
        scale: Multiplies each row.
        fill: Stands in for NaN in each column of dense values.
        dtype: The precision of products with this matrix. By default, that of `values`, and at
            least float32.
        uncorrelated: Whether the features are known to be orthogonal to one another.
    """

    values: Dense | SparseValues | Stream
    shift: Float[ArrayLike, " n"] | None = None
    scale: Float[ArrayLike, "*n"] | None = None
    fill: Float[ArrayLike, " n"] | None = None
    dtype: DTypeLike | None = static(default=None)
    uncorrelated: bool = static(default=False)

    @property
    def features(self) -> int:
        """The number of features, n."""
        return self.values.shape[1]

    @property
    def sparse(self) -> bool:
        """Whether blocks are `SparseRows`."""
        return isinstance(self.values, SparseValues)

    @property
    def product_dtype(self) -> jnp.dtype:
        """The type of the blocks."""
        stored = jax.dtypes.canonicalize_dtype(self.values.dtype)
        return jnp.result_type(self.dtype or jnp.result_type(stored, jnp.float32))

    def slice(self, index: Index, start: Index, size: int) -> BlockRows:
        """The block `index` of a pass, which has `size` rows from `start`, ready to multiply."""
        if isinstance(self.values, SparseValues):
            return self._sparse(*self.values.block(index))
        return self._dense(jax.lax.dynamic_slice_in_dim(jnp.asarray(self.values), start, size))

    def take(self, rows: Int[Array, " b"], distinct: bool) -> BlockRows:
        """Any rows, ready to multiply. A negative number stands for a row that does not matter."""
        if isinstance(self.values, SparseValues):
            return self._sparse(*self.values.take(rows, distinct))
        if isinstance(self.values, Stream):
            return self._dense(self.values.take(rows, rows[:0]))
        return self._dense(jnp.asarray(self.values).at[rows].get(mode="promise_in_bounds"))

    def _dense(self, stored: Real[Array, "b n"]) -> Float[Array, "b n"]:
        whole = jnp.issubdtype(stored.dtype, jnp.integer) and stored.dtype.itemsize > 2
        block = stored.astype(jnp.result_type(float if whole else stored.dtype, self.product_dtype))
        return rescaled(block, self.fill, self.shift, self.scale).astype(self.product_dtype)

    def _sparse(self, by_row: Runs, by_column: Runs | None) -> SparseRows:
        given = ((self.shift, 0), (self.scale, 1))
        shift, scale = (
            jnp.full(self.features, usual if v is None else v, self.product_dtype)
            for v, usual in given
        )
        return SparseRows(by_row, by_column, shift, scale)
