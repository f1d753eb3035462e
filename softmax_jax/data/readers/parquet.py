"""Read a Parquet file, or a folder of shards that may hold several splits."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features, column_names_of
from softmax_jax.data.labels.label_lists import with_label_set
from softmax_jax.data.readers import columnar, vectors
from softmax_jax.data.readers.formats import parquet_files
from softmax_jax.data.readers.parquet_folders import find_splits, refuse_table_formats
from softmax_jax.data.readers.shards import Shards
from softmax_jax.data.readers.unpacking import Unpacker
from softmax_jax.data.reading import COLUMN_OPTIONS, Reading, folded_names
from softmax_jax.data.tables.names import find_columns
from softmax_jax.data.tables.table import interpret
from softmax_jax.errors import InputError, spelled
from softmax_jax.runtime import hosts
from softmax_jax.runtime.streaming import ChosenRows

ShardsBySplit = dict[str, Shards]  # The main split comes first, and then the held-out ones.
VECTOR_SAMPLE_ROWS = 256


def read_parquet(path: Path, reading: Reading, like: Features | None) -> Dataset:
    """Read a Parquet file or folder.

    Columns of vectors, if there are any, are the features. They are unpacked into a temporary
    file, as is a folder of plain numbers. Anything else is read into memory as an ordinary table.
    For a trained model, a folder with a test split gives the rows of that split.
    """
    parts = _open(path, reading, like)
    hosts.require_same(lambda: {"shards": [f.stat().st_size for f in _footers(parts)]})
    parts, notes = _usable(parts, path, reading, like)
    main = next(iter(parts.values()))
    if not len(main.rows):
        raise InputError(f"{main.name} has no rows.")
    roles = columnar.roles_of(main.schema, reading, main.name)
    lists = [name for name in roles.candidates if vectors.is_vector(main.schema.field(name).type)]
    sample = main.sample(lists, VECTOR_SAMPLE_ROWS) if lists else pa.table({})
    columns, column_notes = columnar.vector_features(sample, roles, reading, like, str(path))
    wanted = column_names_of(like) or roles.candidates
    for part in parts.values():
        part.require_in_all([*roles.side, *(columns or wanted)])
    names = None
    if not columns and path.is_dir():
        names, column_notes = _number_columns(parts, roles, reading, like)
        columns = find_columns(main.schema.names, names or (), main.name)
    if columns:
        data, *held_out = _as_matrices(parts, columns, names, reading)
        data = data if names else columnar.with_vectors(data, columns)
    else:
        data, *held_out = _as_tables(parts, reading, like)
    for split, rows in zip(list(parts)[1:], held_out, strict=True):
        data = data.with_held_out(split, with_label_set(rows, data.targets))
    return data.replace(notes=notes + column_notes + data.notes)


def _open(path: Path, reading: Reading, like: Features | None) -> ShardsBySplit:
    if not path.is_dir():
        return {"train": Shards(path, [path], str(path))}
    files = [file.relative_to(path) for file in parquet_files(path, reading)]
    refuse_table_formats(path, files)
    splits = find_splits(path, files, [reading.split_column, *reading.target])
    if len(splits.files) > 1 and reading.split:
        raise InputError(f"{path} has splits of its own, so {spelled('split')} does not apply.")
    asked = [*reading.features, *reading.drop, *reading.keep, *column_names_of(like)]
    is_asked = folded_names(splits.column or ()) <= folded_names(asked)
    return {
        split: Shards(
            path,
            [path / file for file in paths],
            str(path) if split == "train" else f"the {split} split of {path}",
            hidden=None if is_asked else splits.column,
        )
        for split, paths in splits.files.items()
    }


def _footers(parts: ShardsBySplit) -> dict[Path, pyarrow.parquet.FileMetaData]:
    return {file: footer for part in parts.values() for file, footer in part.footers.items()}


def _usable(
    parts: ShardsBySplit, path: Path, reading: Reading, like: Features | None
) -> tuple[ShardsBySplit, tuple[str, ...]]:
    """The splits to read, and a note for each that is left out because it lacks rows or labels."""
    if len(parts) == 1:
        return parts, ()
    if like is None and "train" not in parts:
        raise InputError(f"{path} has no train split, only {' and '.join(parts)}.")
    first = next(iter(parts.values()))
    targets = columnar.roles_of(first.schema, reading, first.name).targets
    usable, notes = {}, []
    for split, part in parts.items():
        if part is not first and not len(part.rows):
            notes.append(f"The {split} split of {path} has no rows, so it is not used.")
        elif part is not first and targets and all(_is_withheld(t, part, first) for t in targets):
            notes.append(f"The {split} split of {path} has no labels, so it is not used.")
        else:
            usable[split] = part
    if like is not None and "test" in parts:
        usable = {split: usable[split] for split in ("test", "validation") if split in usable}
        if not usable:
            raise InputError(f"{' '.join(notes)} Give the files to score.")
    return usable, tuple(notes)


def _is_withheld(target: str, part: Shards, train: Shards) -> bool:
    """Whether a split's labels are absent, empty or all −1, as in data sets for competitions."""
    if target not in part.schema.names:
        return True
    labels = _distinct_labels(part, target)
    return not labels or (labels == {-1} and -1 not in _distinct_labels(train, target))


def _distinct_labels(part: Shards, target: str) -> set[object]:
    column = part.read([target])[target].combine_chunks()
    values = pyarrow.compute.unique(vectors.single_values(column)).to_pylist()
    return {-1 if value == "-1" else value for value in values if pd.notna(value) and value != ""}


def _number_columns(
    parts: ShardsBySplit, roles: columnar.Roles, reading: Reading, like: Features | None
) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """The features' names if all are numbers that can be streamed, and notes on their choice."""
    main = next(iter(parts.values()))
    categories = folded_names(reading.categorical) - folded_names(roles.side)
    in_two_roles = folded_names(reading.features) & folded_names(roles.side)
    if reading.missing or reading.text or categories or in_two_roles or not roles.candidates:
        return None, ()
    by_name = like is not None and like.columns is not None
    sample = main.sample(main.schema.names if by_name else roles.candidates)
    frame = sample.to_pandas(ignore_metadata=True)
    only_features = dataclasses.replace(reading.without(COLUMN_OPTIONS), stray_rows="keep")
    if reading.features:
        only_features = dataclasses.replace(only_features, features=roles.candidates)
    typed = interpret(frame, main.name, only_features, like)
    if set(typed.schema.kinds.values()) != {"number"}:
        return None, ()
    columns = find_columns(frame, typed.X.columns, main.name)
    if not all(part.are_plain_numbers(columns) for part in parts.values()):
        return None, ()
    return tuple(typed.X.columns), typed.notes


def _as_matrices(
    parts: ShardsBySplit, columns: list[str], names: tuple[str, ...] | None, reading: Reading
) -> list[Dataset]:
    for part in parts.values():
        if lacking := [name for name in columns if name not in part.schema.names]:
            raise InputError(f"{part.name} has no column {lacking[0]!r}.")
    numbers = Unpacker(_footers(parts), columns)
    results, start = [], 0
    for part in parts.values():
        X = ChosenRows(numbers.X, start + np.arange(len(part.rows)), numbers.fetch)
        roles = columnar.roles_of(part.schema, reading.without(["features", "drop"]), part.name)
        side = part.read(roles.side)
        data = columnar.with_matrix(side, part.rows, X, part.name, reading)
        results.append(data.replace(names=names, test=data.test and data.test.replace(names=names)))
        start += len(X)
        reading = reading.for_held_out_rows()
    return results


def _as_tables(parts: ShardsBySplit, reading: Reading, like: Features | None) -> list[Dataset]:
    results = []
    for part in parts.values():
        data = columnar.with_table(
            part.read(part.schema.names), part.rows, part.name, reading, like
        )
        results.append(data)
        if like is None and len(parts) > 1 and data.schema.kinds:
            like = Features.learn(data.replace(conventions=data.conventions.updated(reading)))
        reading = reading.without(["features", "drop"]).for_held_out_rows()
    return results
