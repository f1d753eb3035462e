"""Parquet that may not fit in memory: a folder of shards, or a file with a column of vectors."""

import dataclasses
import functools
import operator
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features import Features
from softmax_jax.data.grid import read_parquet
from softmax_jax.data.reading import Reading, listed
from softmax_jax.data.streaming import ChosenRows, spilled
from softmax_jax.data.table import find_columns, interpret
from softmax_jax.errors import InputError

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
        gaps = functools.reduce(
            operator.or_, (pyarrow.dataset.field(name).is_null(True) for name in columns)
        )
        plain = numeric and stored and not reading.missing and not shards.count_rows(filter=gaps)
        columns = columns if plain else []
    if not columns or not shards.count_rows():
        return Dataset(read_parquet(shards, path), name=source)
    X = spilled(_blocks(files, columns, source))
    table = (
        shards.to_table(side)
        .to_pandas(ignore_metadata=True)
        .assign(**{ROW_NUMBER: np.arange(len(X), dtype=float)})
    )
    only_roles = dataclasses.replace(reading, features=[ROW_NUMBER], drop=(), categorical=())
    data = interpret(table.set_axis(table.index + 1), source, only_roles)

    def with_features(part: Dataset) -> Dataset:
        return part.replace(X=ChosenRows(X, part.X[ROW_NUMBER].to_numpy(int)), names=names)

    return with_features(data).replace(test=data.test and with_features(data.test), notes=notes)


def _is_vector(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _blocks(files: list[Path], columns: list[str], source: str) -> Iterator[np.ndarray]:
    """The columns side by side, some rows at a time."""
    first = None
    for file in files:
        with pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as shard:
            for batch in shard.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
                block = np.column_stack([_numbers(batch[name], name, source) for name in columns])
                first = block if first is None else first
                if block.shape[1] != first.shape[1] or not np.can_cast(block.dtype, first.dtype):
                    raise InputError(
                        f"The features of {source} change their width or type in {file.name}."
                    )
                yield block.astype(first.dtype, copy=False)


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
