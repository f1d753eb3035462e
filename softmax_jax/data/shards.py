"""Parquet that may not fit in memory: a folder of shards, or a file with a column of vectors."""

import dataclasses
import functools
import operator
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from softmax_jax.data import hosts
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features import Features
from softmax_jax.data.grid import read_parquet
from softmax_jax.data.reading import Reading, listed
from softmax_jax.data.streaming import ChosenRows, scratch_file
from softmax_jax.data.table import find_columns, interpret
from softmax_jax.errors import InputError, opened

BATCH_ROWS, SAMPLE_ROWS = 2048, 10_000
ROW_NUMBER = "\0row"


def read_shards(path: Path, files: list[Path], reading: Reading, like: Features | None) -> Dataset:
    """Numbers are unpacked once into a temporary file, where any row can be reached at any time.

    The features are the columns of vectors if there are any. Data with text, dates or gaps among
    its features is read into memory as an ordinary table.
    """
    shards = pyarrow.dataset.dataset(
        [str(file) for file in files],
        format="parquet",
        partitioning="hive",
        partition_base_dir=str(path) if path.is_dir() else None,
    )
    empty, source = pd.DataFrame(columns=shards.schema.names), str(path)
    roles = [*listed(reading.target), *listed(reading.keep), reading.weight, reading.group]
    side = list(
        dict.fromkeys(
            find_columns(empty, [*roles, (reading.split or "").partition("=")[0] or None], source)
        )
    )
    chosen = find_columns(empty, listed(reading.features), source) or shards.schema.names
    unused = {*side, *find_columns(empty, listed(reading.drop), source)}
    columns = [
        name for name in chosen if _is_vector(shards.schema.field(name).type) and name not in unused
    ]
    names, notes = None, tuple[str, ...]()
    if columns and (others := [name for name in chosen if name not in {*columns, *unused}]):
        notes = (
            f"The features of {path} are its vectors, {', '.join(columns)}. "
            f"{', '.join(others[:10])} are left out.",
        )
    if not columns and path.is_dir():
        sample = shards.head(SAMPLE_ROWS).to_pandas(ignore_metadata=True)
        typed = interpret(
            sample,
            source,
            dataclasses.replace(
                reading, split=None, drop=list(unused), target=(), weight=None, group=None
            ),
            like,
        )
        names, notes = tuple(typed.X.columns), typed.notes
        columns = find_columns(empty, names, source)
        numeric = all(sample[name].dtype.kind in "iuf" for name in columns) and set(
            typed.X.attrs["kinds"].values()
        ) == {"number"}
        stored = set(columns) <= set(pyarrow.parquet.read_schema(files[0]).names)
        plain = numeric and stored and not reading.missing and not _has_gaps(files, columns)
        columns = columns if plain else []
    if not columns or not shards.count_rows():
        return Dataset(read_parquet(shards, path), name=source)
    numbers = _Unpacker(files, columns, source)
    table = (
        shards.to_table(side)
        .to_pandas(ignore_metadata=True)
        .assign(**{ROW_NUMBER: np.arange(len(numbers.X), dtype=float)})
    )
    only_roles = dataclasses.replace(reading, features=[ROW_NUMBER], drop=(), categorical=())
    data = interpret(table.set_axis(table.index + 1), source, only_roles)

    def with_features(part: Dataset) -> Dataset:
        rows, own = part.X[ROW_NUMBER].to_numpy(int), hosts.own_rows(len(part))
        hosts.agreed(lambda: numbers.fetch(rows[own.start : own.stop]))
        return part.replace(X=ChosenRows(numbers.X, rows, numbers.fetch), names=names)

    return with_features(data).replace(test=data.test and with_features(data.test), notes=notes)


def _has_gaps(files: list[Path], columns: list[str]) -> bool:
    """Each process looks through its share of the files."""
    gap = functools.reduce(operator.or_, (pyarrow.dataset.field(c).is_null(True) for c in columns))
    own = (pyarrow.dataset.dataset(files[i]) for i in hosts.own_rows(len(files)))
    return bool(hosts.summed(np.array([sum(shard.count_rows(filter=gap) for shard in own)]))[0])


def _is_vector(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


class _Unpacker:
    """Copies a row group's numbers into the mapped file `X` when one of its rows is first wanted.

    So each process of a distributed run unpacks only the shards that hold its rows.
    """

    def __init__(self, files: list[Path], columns: list[str], source: str) -> None:
        self.columns, self.source, self.groups, sizes = columns, source, [], [0]
        for file in files:
            stored = pyarrow.parquet.read_metadata(file)
            for group in range(stored.num_row_groups):
                if rows := stored.row_group(group).num_rows:
                    self.groups.append((file, group))
                    sizes.append(rows)
        self.starts, self.missing = np.cumsum(sizes), np.ones(len(self.groups), bool)
        first, self._file, self._lock = next(self._blocks(0)), scratch_file(), threading.Lock()
        weakref.finalize(self, self._file.close)
        self._file.truncate(self.starts[-1] * first[0].nbytes)
        self.X = np.memmap(self._file, first.dtype, "r", shape=(self.starts[-1], first.shape[1]))

    def fetch(self, rows: np.ndarray) -> None:
        """Make sure of some rows."""
        with self._lock, opened(self.source):
            groups = np.searchsorted(self.starts, rows, side="right") - 1
            for group in np.unique(groups[self.missing[groups]]):
                self._unpack(group)
                self.missing[group] = False

    def _unpack(self, group: int) -> None:
        self._file.seek(self.starts[group] * self.X[0].nbytes)
        for block in self._blocks(group):
            if block.shape[1] != self.X.shape[1] or not np.can_cast(block.dtype, self.X.dtype):
                raise InputError(
                    f"The features of {self.source} change their width or type in "
                    f"{self.groups[group][0].name}."
                )
            self._file.write(np.ascontiguousarray(block, self.X.dtype).data)
        self._file.flush()

    def _blocks(self, group: int) -> Iterator[np.ndarray]:
        """The columns side by side, some rows at a time."""
        file, number = self.groups[group]
        with pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as shard:
            for batch in shard.iter_batches(BATCH_ROWS, [number], self.columns, use_threads=False):
                yield np.column_stack([_numbers(batch[c], c, self.source) for c in self.columns])


def _numbers(column: pa.Array, name: str, source: str) -> np.ndarray:
    if not _is_vector(column.type):
        return column.to_numpy(zero_copy_only=False)
    lengths = column.value_lengths().to_numpy(zero_copy_only=False)
    values = column.flatten().to_numpy(zero_copy_only=False)
    if (lengths != lengths[0]).any() or values.dtype.kind not in "iuf":
        raise InputError(
            f"Column {name!r} of {source} must hold a vector of numbers of one length in "
            "every row. Leave it out with --drop."
        )
    return values.reshape(len(column), -1)
