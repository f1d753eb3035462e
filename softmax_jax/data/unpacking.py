"""The numbers of Parquet shards, copied into one mapped file where any row can be reached."""

import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from jaxtyping import Int, Real

from softmax_jax.data.streaming import scratch_file
from softmax_jax.errors import InputError, opened

BATCH_ROWS = 2048


def is_vector(kind: pa.DataType) -> bool:
    """Whether a column holds a list in each row."""
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


class Unpacker:
    """Fills in a row group of `X` when one of its rows is first wanted.

    So each process of a distributed run unpacks only the shards that hold its rows.
    """

    def __init__(
        self, footers: Mapping[Path, pyarrow.parquet.FileMetaData], schema: pa.Schema
    ) -> None:
        kinds = [f.type.value_type if is_vector(f.type) else f.type for f in schema]
        for name, kind in zip(schema.names, kinds, strict=True):
            if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
                raise InputError(
                    f"Column {name!r} holds lists of {kind}. Leave it out with --drop."
                )
        sizes = {
            (file, group): rows
            for file, footer in footers.items()
            for group in range(footer.num_row_groups)
            if (rows := footer.row_group(group).num_rows)
        }
        self._columns, self._groups = schema.names, list(sizes)
        self._starts, self._missing = np.cumsum([0, *sizes.values()]), np.ones(len(sizes), bool)
        before = np.cumsum([0, *(footer.num_rows for footer in footers.values())])
        self._file_starts = dict(zip(footers, before, strict=False))
        with opened(self._groups[0][0]):
            first = next(self._batches(0))
        self._widths = [np.size(column[0].as_py()) for column in first.columns]
        dtype = np.result_type(*{kind.to_pandas_dtype() for kind in kinds})
        shape = int(self._starts[-1]), sum(self._widths)
        self._file, self._lock = scratch_file(), threading.Lock()
        weakref.finalize(self, self._file.close)
        self._file.truncate(shape[0] * shape[1] * dtype.itemsize)
        self.X = np.memmap(self._file, dtype, "r", shape=shape)

    def fetch(self, rows: Int[np.ndarray, " b"]) -> None:
        """Make sure of some rows."""
        groups = np.searchsorted(self._starts, rows, side="right") - 1
        with self._lock:
            for group in np.unique(groups[self._missing[groups]]):
                with opened(self._groups[group][0]):
                    self._unpack(group)
                self._missing[group] = False

    def _unpack(self, group: int) -> None:
        file = self._groups[group][0]
        self._file.seek(self._starts[group] * self.X[0].nbytes)
        row = self._starts[group] - self._file_starts[file]
        for batch in self._batches(group):
            parts = [
                _numbers(batch[name], width, row, f"Column {name!r} of {file}")
                for name, width in zip(self._columns, self._widths, strict=True)
            ]
            self._file.write(np.ascontiguousarray(np.column_stack(parts), self.X.dtype).data)
            row += len(batch)
        self._file.flush()

    def _batches(self, group: int) -> Iterator[pa.RecordBatch]:
        file, number = self._groups[group]
        with pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as shard:
            yield from shard.iter_batches(BATCH_ROWS, [number], self._columns, use_threads=False)


def _numbers(column: pa.Array, width: int, first_row: int, what: str) -> Real[np.ndarray, "b w"]:
    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            raise InputError(
                f"{what} {problem} in row {first_row + bad.argmax() + 1:,}. Mend or remove that "
                "row, or leave the column out with --drop."
            )

    if is_vector(column.type):
        lengths = column.value_lengths().to_numpy(zero_copy_only=False)
        refuse(lengths != width, f"lacks a vector of {width:,} numbers, like its first,")
        column = column.flatten()
    values = column.to_numpy(zero_copy_only=False).reshape(-1, width)
    refuse(~np.isfinite(values).all(axis=1), "has a gap or an infinity")
    return values
