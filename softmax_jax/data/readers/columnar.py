"""Turn an Arrow table, from Parquet or JSON Lines, into a data set. Columns may hold lists."""

import dataclasses
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features
from softmax_jax.data.folding import caseless
from softmax_jax.data.labels.label_lists import is_target_of, list_target, with_label_set
from softmax_jax.data.readers import vectors
from softmax_jax.data.reading import Reading, folded_names
from softmax_jax.data.spelling import abridged
from softmax_jax.data.tables.headers import column_names, named_cells
from softmax_jax.data.tables.names import find_columns
from softmax_jax.data.tables.table import interpret
from softmax_jax.errors import InputError, spelled
from softmax_jax.runtime import hosts
from softmax_jax.runtime.streaming import ChosenRows

ROW_NUMBER = "\0row"  # A stand-in feature that records which rows a split takes.
MAX_VECTORS_TO_CHOOSE_FROM = 12


class Roles(NamedTuple):
    """The role that the options give to each of a table's columns.

    Attributes:
        targets: The columns to predict.
        side: The targets, the kept columns, and those of the weights, groups and split.
        candidates: The columns that may be features.
    """

    targets: list[str]
    side: list[str]
    candidates: list[str]


def roles_of(schema: pa.Schema, reading: Reading, source: str) -> Roles:
    """Each named column's role. A model's target `tags=news` stands for the column `tags`."""
    table = schema.names
    lists = [field.name for field in schema if vectors.is_vector(field.type)]
    names = [
        next((c for c in lists if name not in table and is_target_of(c, name)), name)
        for name in reading.target
    ]
    targets = list(dict.fromkeys(find_columns(table, names, source)))
    side = list(dict.fromkeys([*targets, *find_columns(table, reading.side_columns, source)]))
    unused = {*side, *find_columns(table, reading.drop, source)}
    chosen = find_columns(table, reading.features, source) or schema.names
    chosen = list(dict.fromkeys([*chosen, *find_columns(table, reading.text, source)]))
    return Roles(targets, side, [name for name in chosen if name not in unused])


def vector_features(
    sample: pa.Table, roles: Roles, reading: Reading, like: Features | None, source: str
) -> tuple[list[str], tuple[str, ...]]:
    """The columns of vectors that are the features, if there are any, and a note on the rest."""
    if like is not None and like.columns is not None:
        return [], ()
    lists = {field.name for field in sample.schema if vectors.is_vector(field.type)}
    columns = [name for name in roles.candidates if name in lists]
    if like is not None and like.conventions.vectors and columns:
        columns = _as_in_training(columns, like.conventions.vectors, reading, source)
    elif like is not None and 1 < len(columns) <= MAX_VECTORS_TO_CHOOSE_FROM and len(sample):
        columns = _of_total_width(sample, columns, like.width) or columns
    categories = sorted(folded_names(reading.categorical) - folded_names(roles.side))
    if columns and (categories or reading.text) and like is None:
        option = spelled("categorical", categories[0]) if categories else spelled("text")
        raise InputError(
            f"The features of {source} are its vectors, so {option} does not apply. To use single "
            f"columns in their place, name them in {spelled('features')}."
        )
    if not columns or not (others := [name for name in roles.candidates if name not in columns]):
        return columns, ()
    note = f"The features of {source} are its vectors, {', '.join(columns)}."
    return columns, (f"{note} {abridged(others, 10)} are left out.",)


def _as_in_training(
    columns: list[str], trained: tuple[str, ...], reading: Reading, source: str
) -> list[str]:
    """The model's own columns in its order, or else those that the user named in their place."""
    by_name = {caseless(name): name for name in columns} | {name: name for name in columns}
    found = [by_name.get(name) or by_name.get(caseless(name)) for name in trained]
    if None not in found:
        return list(filter(None, found))
    if reading.features:
        return columns
    raise InputError(
        f"The model takes the vectors {', '.join(trained)}, but {source} has {', '.join(columns)}. "
        f"If they were only renamed, name them in that order in {spelled('features')}."
    )


def with_vectors(data: Dataset, columns: list[str]) -> Dataset:
    """The data with a record of its columns of vectors, so that a model can ask for them."""
    return data.replace(conventions=dataclasses.replace(data.conventions, vectors=tuple(columns)))


def _of_total_width(sample: pa.Table, columns: list[str], width: int) -> list[str] | None:
    """For a model that knows no names: the only subset of the columns that has its width."""
    widths = {name: vectors.constant_width(sample[name].combine_chunks()) for name in columns}
    sizes = {name: size for name, size in widths.items() if size}
    choices = [
        list(choice)
        for count in range(1, len(sizes) + 1)
        for choice in itertools.combinations(sizes, count)
        if sum(sizes[name] for name in choice) == width
    ]
    return choices[0] if len(choices) == 1 else None


def with_table(
    table: pa.Table, rows: pd.Index, source: str, reading: Reading, like: Features | None
) -> Dataset:
    """A data set whose X is an ordinary table. `rows` numbers its rows for messages.

    Its cells are not yet interpreted, unless its target is a column of lists.
    """
    frame = table.to_pandas()
    frame = frame.reset_index(drop=not any(frame.index.names))
    frame = named_cells(frame.set_axis(rows), list(frame.columns), Path(source), like)
    if (column := _list_target(table.schema, reading, source)) is None:
        return Dataset(frame, name=source)
    lists = pd.Series(table[column].to_pylist(), rows, object, name=column)
    frame = frame.drop(columns=column_names([column]))
    return _with_label_lists(frame, lists, source, reading, like)


def with_matrix(
    side: pa.Table, rows: pd.Index, X: ChosenRows, source: str, reading: Reading
) -> Dataset:
    """A data set with the features X, and with its labels, weights and groups from `side`."""
    frame = side.to_pandas(ignore_metadata=True)
    frame = frame.assign(**{ROW_NUMBER: np.arange(len(X), dtype=float)}).set_axis(rows)
    named = folded_names(reading.categorical)
    categorical = [name for name in side.column_names if folded_names(name) <= named]
    column = _list_target(side.schema, reading.without(["features", "drop"]), source)
    reading = dataclasses.replace(reading, features=[ROW_NUMBER], drop=(), categorical=categorical)
    reading = dataclasses.replace(reading, stray_rows="keep")  # The numbers are not in the frame.
    if column is None:
        data = interpret(frame, source, reading)
    else:
        lists = pd.Series(side[column].to_pylist(), rows, object, name=column)
        data = _with_label_lists(frame.drop(columns=column), lists, source, reading, None)

    def with_features(part: Dataset) -> Dataset:
        chosen = ChosenRows(X, part.X[ROW_NUMBER].to_numpy(int))
        if (fetch := chosen.fetch) is not None:
            own = hosts.own_rows(len(chosen))
            hosts.agreed(lambda: fetch(chosen.rows[own.start : own.stop]))
        return part.replace(X=chosen)

    return with_features(data).replace(test=data.test and with_features(data.test))


def _list_target(schema: pa.Schema, reading: Reading, source: str) -> str | None:
    if not any(vectors.is_vector(field.type) for field in schema):
        return None
    targets = roles_of(schema, reading, source).targets
    lists = [name for name in targets if vectors.is_vector(schema.field(name).type)]
    if lists and len(targets) > 1:
        raise InputError(f"Column {lists[0]!r} holds lists, so it must be the only target.")
    return lists[0] if lists else None


def _with_label_lists(
    frame: pd.DataFrame, lists: pd.Series, source: str, reading: Reading, like: Features | None
) -> Dataset:
    if (missing := lists.loc[frame.index].isna()).any() and reading.gaps != "drop":
        raise InputError(
            f"Column {lists.name!r} of {source}, row {missing.idxmax()}: the list of labels is "
            f"missing. Write an empty list for no labels, or use {spelled('gaps', 'drop')}."
        )
    data = interpret(frame, source, reading.without(["target"]), like)

    def labelled(part: Dataset) -> Dataset:
        gaps = missing.loc[part.X.index].to_numpy()
        part = part.take(np.flatnonzero(~gaps)) if gaps.any() else part.replace(test=None)
        y, targets = list_target(lists.loc[part.X.index].tolist(), str(lists.name), part.name)
        return part.replace(y=y, targets=targets)

    train = labelled(data)
    if missing.any():
        note = f"{missing.sum():,} rows of {source} are left out: they have no {lists.name!r}."
        train = train.with_note(note)
    if data.test is None:
        return train
    return train.with_held_out("test", with_label_set(labelled(data.test), train.targets))
