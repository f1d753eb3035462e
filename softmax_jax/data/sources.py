"""`load`: one door to every kind of source."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.data.dataset import Dataset, checked, is_table
from softmax_jax.data.features import Features
from softmax_jax.data.files import read_source
from softmax_jax.data.reading import Reading
from softmax_jax.data.streaming import ChosenRows
from softmax_jax.errors import InputError


def load(
    source: Any,
    y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    like: Features | None = None,
    **reading: Any,
) -> Dataset:
    """Read and check a data set.

    Args:
        source: "digits", "mnist", "fashion_mnist", "tfds:NAME", the path of a file or of a folder
            of IDX files, an array, a sparse matrix, a DataFrame, an `(X, y)` pair or a `Dataset`.
        y: The labels, for a source that has none of its own.
        weights: Sample weights, likewise.
        groups: A value per row. Equal values stay on one side of every split.
        like: The features of a trained model, to read new data as its training data was read.
        **reading: The fields of `Reading`, such as `target="diagnosis"`.
    """
    if isinstance(source, tuple) and len(source) == 2 and y is None and np.ndim(source[0]) != 1:
        source, y = source
    options = Reading(**reading)
    if isinstance(source, str | Path):
        data = read_source(source, options, like)
    else:
        data = source if isinstance(source, Dataset) else Dataset(source)
    if y is not None:
        names = y.columns if is_table(y) else [y.name] if getattr(y, "name", None) else []
        data = data.replace(y=np.asarray(y), targets=tuple(map(str, names)))
    given = {"weights": weights, "groups": groups}
    data = data.replace(**{name: values for name, values in given.items() if values is not None})
    return checked(_with_typed_parts(_with_typed_columns(data, options, like), options, like))


def _with_typed_parts(data: Dataset, reading: Reading, like: Features | None) -> Dataset:
    """Held-out tables are read with the columns and kinds of the training rows."""
    for name in ("test", "validation"):
        part = getattr(data, name)
        if part is not None and is_table(part.X) and "kinds" not in part.X.attrs:
            as_source = dataclasses.replace(reading, split=None, group=None)
            part = _with_typed_columns(part, as_source, like or Features.learn(checked(data)))
            data = data.replace(**{name: part})
    return data


def _with_typed_columns(data: Dataset, reading: Reading, like: Features | None) -> Dataset:
    if isinstance(data.X, ChosenRows):  # Shards have had their columns sorted out.
        return data
    if not is_table(data.X):
        for option in (
            "target",
            "features",
            "drop",
            "categorical",
            "weight",
            "group",
            "split",
            "keep",
        ):
            if getattr(reading, option):
                raise InputError(
                    f"--{option} names columns of a table, but {data.name} is not one."
                )
        return data
    wanted = {column.name for column in (like and like.columns) or ()}
    if list(data.X.attrs.get("kinds", ())) == list(data.X) and wanted <= set(data.X):
        return data
    from softmax_jax.data.table import interpret

    typed = interpret(data.X, data.name, reading, like)
    if like is not None and like.columns is None:
        typed = _as_array(typed)
    own = {f: getattr(data, f) for f in ("y", "weights", "groups", "test", "validation")}
    own = {field: value for field, value in own.items() if value is not None}
    if own and reading.split:
        raise InputError("With split, the labels must be a column of the table. Name it as target.")
    return typed.replace(targets=typed.targets or data.targets, **own)


def _as_array(data: Dataset) -> Dataset:
    """A table of numbers, for a model that knows its features by position."""
    return data.replace(X=data.X.to_numpy(float), test=data.test and _as_array(data.test))
