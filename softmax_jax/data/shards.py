"""Parquet that may not fit in memory: a folder of shards, or a file with a column of vectors."""

import dataclasses
import functools
import operator
import re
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
from softmax_jax.data.streaming import ChosenRows
from softmax_jax.data.table import find_columns, interpret
from softmax_jax.data.unpacking import Unpacker, is_vector
from softmax_jax.errors import InputError, opened

SAMPLE_ROWS = 10_000
ROW_NUMBER = "\0row"


def read_shards(path: Path, files: list[Path], reading: Reading, like: Features | None) -> Dataset:
    """Numbers are unpacked once into a temporary file, where any row can be reached at any time.

    The features are the columns of vectors if there are any. Without those, data with text, dates
    or gaps among its features is read into memory as an ordinary table.
    """
    footers = {file: _footer(file) for file in files}
    footers = {file: footer for file, footer in footers.items() if footer.num_rows} or footers
    hosts.require_same(lambda: {"shards": [file.stat().st_size for file in footers]})
    schemas = {file: footer.schema.to_arrow_schema() for file, footer in footers.items()}
    shards = _as_one(path, schemas)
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
        name for name in chosen if is_vector(shards.schema.field(name).type) and name not in unused
    ]
    names, notes = None, tuple[str, ...]()
    if columns and (others := [name for name in chosen if name not in {*columns, *unused}]):
        notes = (
            f"The features of {path} are its vectors, {', '.join(columns)}. "
            f"{', '.join(others[:10])} are left out.",
        )
    wanted = [column.name for column in like.columns] if like and like.columns else chosen
    _require_in_all([*side, *(columns or (name for name in wanted if name not in unused))], schemas)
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
        stored = set(columns) <= set(next(iter(schemas.values())).names)
        plain = numeric and stored and not reading.missing and not _has_gaps(list(footers), columns)
        columns = columns if plain else []
    if not columns or not shards.count_rows():
        return Dataset(read_parquet(shards, path), name=source)
    numbers = Unpacker(footers, pa.schema(map(shards.schema.field, columns)))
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


def _footer(file: Path) -> pyarrow.parquet.FileMetaData:
    with opened(file):
        return pyarrow.parquet.read_metadata(file)


def _as_one(path: Path, schemas: dict[Path, pa.Schema]) -> pyarrow.dataset.Dataset:
    """With every shard's columns, each in a type that holds all its values.

    An unnamed pandas index is left out: in data sorted by label it would give the label away.
    """
    shards = functools.partial(
        pyarrow.dataset.dataset,
        [str(file) for file in schemas],
        format="parquet",
        partitioning="hive",
        partition_base_dir=str(path) if path.is_dir() else None,
    )
    try:
        whole = pa.unify_schemas([shards().schema, *schemas.values()], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The shards of {path} disagree on a column's type: {error}.") from error
    kept = [field for field in whole if not re.fullmatch(r"__index_level_\d+__", field.name)]
    return shards(schema=pa.schema(kept, whole.metadata))


def _require_in_all(names: list[str], schemas: dict[Path, pa.Schema]) -> None:
    stored = {file: set(schema.names) for file, schema in schemas.items()}
    needed = set(names) & set().union(*stored.values())  # The others are in the folders' names.
    for file, own in stored.items():
        if lacking := sorted(needed - own):
            raise InputError(
                f"{file} lacks the column {lacking[0]!r}, which other shards have. Write it again, "
                "or leave the column out with --drop."
            )
