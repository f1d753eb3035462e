"""Copy the numbers of Parquet shards into one memory-mapped file, for random access to rows."""

import math
import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from jaxtyping import Int

from softmax_jax.data.readers import vectors
from softmax_jax.errors import opened
from softmax_jax.runtime.streaming import scratch_file

BATCH_ROWS = 2048


class Unpacker:
    """Copies a row group into the mapped file `X` when one of its rows is first needed.

    Each process of a distributed run therefore unpacks only the shards that hold its rows.
    """

    def __init__(
        self, footers: Mapping[Path, pyarrow.parquet.FileMetaData], columns: list[str]
    ) -> None:
        schemas = [footer.schema.to_arrow_schema() for footer in footers.values()]
        dtype = vectors.number_type([schema.field(name) for schema in schemas for name in columns])
        sizes = {
            (file, group): rows
            for file, footer in footers.items()
            for group in range(footer.num_row_groups)
            if (rows := footer.row_group(group).num_rows)
        }
        self._columns = columns
        self._groups = list(sizes)
        self._starts = np.cumsum([0, *sizes.values()])
        self._pending = np.ones(len(sizes), bool)
        before = np.cumsum([0, *(footer.num_rows for footer in footers.values())])
        self._file_starts = dict(zip(footers, before, strict=False))
        first = next(self._batches(0))
        self._shapes = [vectors.first_shape(first[name]) for name in columns]
        shape = int(self._starts[-1]), sum(map(math.prod, self._shapes))
        self._lock = threading.Lock()
        self._file = scratch_file()
        weakref.finalize(self, self._file.close)
        self._file.truncate(shape[0] * shape[1] * dtype.itemsize)
        self.X = np.memmap(self._file, dtype, "r", shape=shape)

    def fetch(self, rows: Int[np.ndarray, " b"]) -> None:
        """Unpack the row groups that hold these rows, unless that was done before."""
        groups = np.searchsorted(self._starts, rows, side="right") - 1
        with self._lock:
            for group in np.unique(groups[self._pending[groups]]):
                self._unpack(group)
                self._pending[group] = False

    def _unpack(self, group: int) -> None:
        file = self._groups[group][0]
        self._file.seek(self._starts[group] * self.X[0].nbytes)
        row = self._starts[group] - self._file_starts[file]
        for batch in self._batches(group):
            parts = [
                vectors.as_numbers(batch[name], shape, row, f"Column {name!r} of {file}")
                for name, shape in zip(self._columns, self._shapes, strict=True)
            ]
            self._file.write(np.ascontiguousarray(np.column_stack(parts), self.X.dtype).data)
            row += len(batch)
        self._file.flush()

    def _batches(self, group: int) -> Iterator[pa.RecordBatch]:
        file, number = self._groups[group]
        with (
            opened(file, also=(pa.ArrowInvalid,)),
            pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as shard,
        ):
            yield from shard.iter_batches(BATCH_ROWS, [number], self._columns, use_threads=False)
