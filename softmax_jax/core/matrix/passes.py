"""A pass over a matrix, block by block: in memory, from a stream, or on several devices."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, Real

from softmax_jax.core.matrix.rows import BlockRows, Index, Matrix, Stream

Sum = TypeVar("Sum")

# Each fetch from a stream stalls the device, but chunks over 32 MB are slow to allocate.
FETCH_BYTES = 30_000_000


class PerRow(NamedTuple):
    """What belongs to each row beside its features."""

    y: Real[Array, "m ..."]
    weights: Float[Array, " m"]
    offset: Float[Array, "m offsets"] | None

    def slice(self, start: Index, size: int) -> "PerRow":
        """The same for `size` consecutive rows."""
        return jax.tree.map(lambda values: jax.lax.dynamic_slice_in_dim(values, start, size), self)


class Pass(NamedTuple):
    """How to walk over a matrix.

    Attributes:
        rows: The number of rows, on all devices together.
        mesh: Devices that hold equal parts of them, the last part padded.
        filled: If set, the blocks after so many rows are skipped.
    """

    matrix: Matrix
    rows: int
    mesh: Mesh | None
    filled: Any

    @property
    def rows_per_device(self) -> int:
        """How many rows each device holds, with any padding."""
        return math.ceil(self.rows / (self.mesh.size if self.mesh else 1))

    def sum_blocks(
        self,
        function: Callable[[BlockRows, PerRow, Index], Sum],
        per_row: PerRow,
        block_rows: int,
        add: Callable[[Sum, Sum], Sum] | None,
    ) -> Sum:
        """The sum over all blocks of `function(X, per_row, the number of its first row)`."""

        def over(matrix: Matrix, per_row: PerRow, first: Index) -> Sum:
            stream = matrix.values if isinstance(matrix.values, Stream) else None
            rows = len(per_row.y)
            count = math.ceil(rows / (_chunk_rows(stream, block_rows) if stream else block_rows))
            size = math.ceil(rows / count)

            def start_of(index: Index) -> Index:
                return jnp.minimum(index % count * size, rows - size)

            def term(index: Index) -> Sum:
                start = start_of(index)
                own, numbers = per_row.slice(start, size), start + jnp.arange(size)
                # The last block reaches back into its neighbour, whose rows must not count twice.
                own = own._replace(weights=jnp.where(numbers >= index * size, own.weights, 0))
                if stream:
                    chunk = stream.take(numbers, start_of(index + 1) + jnp.arange(size))
                    return over(matrix.replace(values=chunk), own, first + start)
                return function(matrix.slice(index, start, size), own, first + start)

            needed = None if self.filled is None else -(-self.filled // size)
            return _summed(term, count, needed, add or _add_leaves)

        def on_device(matrix: Matrix, first: Index) -> Sum:
            if self.mesh is None:
                return over(matrix, per_row, first)
            padding = 0, self.rows_per_device * self.mesh.size - self.rows
            padded = jax.tree.map(
                lambda a: jnp.pad(a, [padding] + [(0, 0)] * (a.ndim - 1)), per_row
            )
            return over(matrix, padded.slice(first, self.rows_per_device), first)

        return self._sum_devices(on_device)

    def sum_holders(
        self, function: Callable[[BlockRows, Any], Sum], rows: Int[Array, " b"], distinct: bool
    ) -> Sum:
        """The sum over devices of `function(some rows of X, which of them the device holds)`."""

        def on_device(matrix: Matrix, first: Index) -> Sum:
            own: Any = True
            if self.mesh is not None:
                own = rows // self.rows_per_device == jax.lax.axis_index(self.mesh.axis_names)
            return function(matrix.take(jnp.where(own, rows - first, -1), distinct), own)

        return self._sum_devices(on_device)

    def _sum_devices(self, function: Callable[[Matrix, Index], Sum]) -> Sum:
        """The sum over devices of `function(the rows that it holds, the number of the first)`."""
        if (mesh := self.mesh) is None:
            return function(self.matrix, 0)

        def on_device(values: Any) -> Sum:
            first = jax.lax.axis_index(mesh.axis_names) * self.rows_per_device
            values = values.replace(first=first) if isinstance(values, Stream) else values
            own = function(self.matrix.replace(values=values), first)
            return jax.lax.psum(own, mesh.axis_names)

        by_rows, same = PartitionSpec(mesh.axis_names), PartitionSpec()
        return jax.shard_map(
            on_device, mesh=mesh, in_specs=by_rows, out_specs=same, check_vma=False
        )(self.matrix.values)


def _chunk_rows(stream: Stream, block_rows: int) -> int:
    fitting = FETCH_BYTES // (stream.shape[1] * stream.dtype.itemsize)
    return min(stream.source.chunk_rows, max(fitting, block_rows))


def _add_leaves(one: Sum, other: Sum) -> Sum:
    return jax.tree.map(jnp.add, one, other)


def _summed(
    term: Callable[[Index], Sum], count: int, needed: Any, add: Callable[[Sum, Sum], Sum]
) -> Sum:
    """term(0) + … + term(count − 1). If given, only the first `needed` are not 0."""
    if count == 1:
        return term(0)
    term, first = jax.jit(term), np.int32(0)  # Traced once, though used twice.
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, first))
    last = np.int32(count) if needed is None else needed
    return jax.lax.fori_loop(first, last, lambda i, total: add(total, term(i)), zero)
