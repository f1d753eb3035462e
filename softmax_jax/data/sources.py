"""`load` reads any kind of source into a checked `Dataset`."""

import dataclasses
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.data.array_kinds import is_table
from softmax_jax.data.as_table import are_rows, as_table, is_record
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features, takes_stored_values
from softmax_jax.data.gaps import complete_rows
from softmax_jax.data.in_memory import FIELD_NOUNS, from_tensor, with_plain_arrays
from softmax_jax.data.readers.files import inapplicable, read_source
from softmax_jax.data.reading import (
    ARGUMENT_FOR,
    NAMES_OR_VALUES,
    TABLE_OPTIONS,
    Reading,
    are_names,
    folded_names,
)
from softmax_jax.data.schema import schema_of, with_schema
from softmax_jax.data.validation import refuse_lone_row, validated, with_checked_shapes
from softmax_jax.errors import InputError, spelled
from softmax_jax.runtime.streaming import ChosenRows


def load(
    source: Any,
    y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    like: Features | None = None,
    **reading: Any,
) -> Dataset:
    """Read a data set from a file, a name or memory, and check it.

    `fit` and the other commands call this themselves. Call it to see how your data is read, or to
    read it once for several fits:

        data = sj.load("patients.csv", target="diagnosis")
        print(data.X, data.y, data.notes)

    Args:
        source: "digits", "mnist", "fashion_mnist", "tfds:NAME", the path of a file or of a folder
            of IDX files, an array, a sparse matrix, a DataFrame, a list of texts, a record as a
            dict, a list of records, a dict of columns, an `(X, y)` pair or a `Dataset`.
        y: The labels, for a source that has none of its own.
        weights: Sample weights, for a source that has none of its own.
        groups: A value per row. Equal values stay on one side of every split.
        like: The features of a trained model, to read new data as its training data was read.
        **reading: The fields of `Reading`, such as `target="diagnosis"`.
    """
    values = {key: reading.pop(key) for key in NAMES_OR_VALUES if not are_names(reading.get(key))}
    options = Reading(**reading)
    if "offset" in values and like is not None:  # The numbers replace the model's own column.
        conventions = dataclasses.replace(like.conventions, offset=())
        like = dataclasses.replace(like, conventions=conventions)
    given = {"y": y, "weights": weights, "groups": groups} | values
    given = {field: from_tensor(item) for field, item in given.items() if item is not None}
    _refuse_given_twice(options, given)
    if y is not None and options.labels is not None:
        raise InputError(f"Give {spelled('labels')} or y, not both.")
    is_pair = isinstance(source, tuple) and len(source) == 2 and not is_record(source, like)
    if is_pair and y is None and _is_matrix(source[0], like):
        source, given["y"] = source
    if like is not None and options.gaps == "flag" and like.conventions.gaps != "flag":
        raise InputError(f"{spelled('gaps', 'flag')} does not suit a model trained without it.")
    if from_file := isinstance(source, str | Path):
        data = read_source(source, _with_training_options(options, like), like)
    else:
        data = source if isinstance(source, Dataset) else Dataset(as_table(source, like))
        options = _options_in_memory(source, data, options, like)
    if not is_table(data.X):
        _refuse_table_options(data, options, like)
    data = _read_with_held_out(
        _with_values(data, given), _with_training_options(options, like), like, from_file
    )
    data = validated(data)
    training = data.replace(test=None, validation=None)
    return data.replace(**{name: p.replace(training=training) for name, p in data.held_out.items()})


def _is_matrix(X: Any, like: Features | None) -> bool:
    """Whether the first item of a pair is a matrix, and not the first of two rows."""
    if are_rows(X, like):
        return True
    if isinstance(X, str) or is_record(X, like):
        return False
    if isinstance(X, list | tuple):
        return bool(X) and np.ndim(X[0]) > 0
    return np.ndim(X) != 1


def _with_training_options(reading: Reading, like: Features | None) -> Reading:
    """Add the options that the training labels and offset were read with."""
    if like is None:
        return reading
    named = folded_names(like.conventions.categorical)
    literal_targets = [name for name in reading.target if folded_names(name) <= named]
    return dataclasses.replace(
        reading,
        case=reading.case or like.conventions.case,
        offset=reading.offset or like.conventions.offset,
        categorical=[*reading.categorical, *literal_targets],
    )


def _refuse_given_twice(reading: Reading, fields: Container[str]) -> None:
    for option, field in ARGUMENT_FOR.items():
        if field in fields and getattr(reading, option):
            raise InputError(
                f"The {FIELD_NOUNS[field]} are given twice: as {spelled(field)}, and as the "
                f"column that {spelled(option)} names. Give one of the two."
            )


def _set_by_user(options: Iterable[str], reading: Reading, like: Features | None) -> list[str]:
    """Which of these options the user set for this data, as opposed to the training data."""
    from_training = like.conventions.options if like else ()
    return [name for name in reading.given() if name in options and name not in from_training]


def _options_in_memory(
    source: Any, data: Dataset, reading: Reading, like: Features | None
) -> Reading:
    """Keep the options that apply in memory. Refuse others, unless they come from training."""
    for_files = inapplicable(source, reading)
    if refused := _set_by_user(for_files, reading, like):
        raise InputError(f"{spelled(refused[0])} is for files, but the data is in memory.")
    if not isinstance(source, Dataset) or not _is_interpreted(data.X):
        return reading.without(for_files)
    if folded_names(reading.target) == folded_names(data.targets):
        reading = reading.without(["target"])
    if refused := _set_by_user(TABLE_OPTIONS, reading, like):
        raise InputError(
            f"{data.name} has been read already, so {spelled(refused[0])} comes too late. Give it "
            "to the call of load that read the data."
        )
    return reading.without([*for_files, *TABLE_OPTIONS])


def _refuse_table_options(data: Dataset, reading: Reading, like: Features | None) -> None:
    refused = _set_by_user(TABLE_OPTIONS, reading, like)
    if isinstance(data.X, ChosenRows):  # The reader of shards has applied them.
        refused = []
    if reading.labels is not None and not reading.has_array_labels:
        refused = [name for name in refused if name not in ("missing", "case", "decimal")]
    if reading.gaps == "flag" and data.names is None and like is None:
        raise InputError(f"{spelled('gaps', 'flag')} needs a table, but {data.name} is not one.")
    if refused:
        raise InputError(f"{spelled(refused[0])} needs a table, but {data.name} is not one.")


def _with_values(data: Dataset, given: dict[str, Any]) -> Dataset:
    """Add the labels and the other values per row that were given as arguments of `load`."""
    if "offset" in given and np.ndim(given["offset"]) == 0:  # One number suits all parts.
        parts = data.held_out.items()
        data = data.replace(**{name: part.replace(offset=given["offset"]) for name, part in parts})
    if (y := given.get("y")) is None:
        return data.replace(**given)
    if isinstance(y, str):
        raise InputError(f"y takes the labels. To name their column, use {spelled('target', y)}.")
    names = y.columns if is_table(y) else filter(None, [getattr(y, "name", None)])
    targets = tuple(map(str, names))
    conventions = dataclasses.replace(data.conventions, target_unit=None)
    return data.replace(
        **given, targets=targets, classes=(), ordered=False, spellings={}, conventions=conventions
    )


def _read_with_held_out(
    data: Dataset, reading: Reading, like: Features | None, from_file: bool
) -> Dataset:
    """Convert the training rows, and then the held-out parts with the same column kinds."""
    parts = data.held_out
    if parts and reading.split and is_table(data.X):
        raise InputError(f"{data.name} has held-out rows already. Leave out {spelled('split')}.")
    data = _convert_part(data.replace(test=None, validation=None), reading, like, from_file)
    if data.test is not None:
        data = data.with_held_out("test", _with_conventions(data.test, reading, like))
    data = _with_conventions(data, reading, like)
    if like is None and any(is_table(part.X) for part in parts.values()):
        like = Features.learn(validated(data))
    for name, part in parts.items():
        part = _convert_part(part, reading.for_held_out_rows(), like, from_file)
        data = data.with_held_out(name, _with_conventions(part, reading, like))
    return data


def _convert_part(
    data: Dataset, reading: Reading, like: Features | None, from_file: bool
) -> Dataset:
    """Convert one part to plain arrays, and interpret its cells if it is a table."""
    if from_file and is_table(data.X):
        schema = dataclasses.replace(data.schema, from_file=True)
        data = data.replace(X=with_schema(data.X, schema))
    by_value = takes_stored_values(like)
    data = with_plain_arrays(data, gaps_allowed=reading.gaps == "drop", by_value=by_value)
    if not is_table(data.X):
        if like is not None:
            refuse_lone_row(data, like)
        return data
    to_apply = set(reading.given()) & set(TABLE_OPTIONS)
    if _is_interpreted(data.X) and (from_file or (like is None and not to_apply)):
        return data
    return _with_typed_columns(data, reading, like)


def _with_conventions(data: Dataset, reading: Reading, like: Features | None) -> Dataset:
    """Record how the data was read, and leave out incomplete rows if `gaps` is "drop"."""
    conventions = data.conventions
    if like is not None:
        conventions = dataclasses.replace(like.conventions, target_unit=conventions.target_unit)
    data = with_checked_shapes(data).replace(conventions=conventions.updated(reading))
    only_to_predict = like is not None and data.y is None
    return complete_rows(data) if reading.gaps == "drop" and not only_to_predict else data


def _is_interpreted(X: Any) -> bool:
    return is_table(X) and X.shape[1] > 0 and list(schema_of(X).kinds) == list(X)


def _with_typed_columns(data: Dataset, reading: Reading, like: Features | None) -> Dataset:
    """Interpret a table's cells, keeping the labels, weights and groups given beside it."""
    from softmax_jax.data.tables.table import in_one_case, interpret

    given = data.per_row()
    from_training = like.conventions.options if like else ()
    reading = reading.without(o for o in from_training if ARGUMENT_FOR.get(o) in given)
    _refuse_given_twice(reading, given)
    if "y" in given and reading.case == "merge":
        given["y"] = in_one_case(given["y"], data.name, reading)
    to_predict = like is not None and "y" not in given and not reading.target
    typed = interpret(data.X, data.name, reading, like, to_predict)
    data = with_checked_shapes(data.replace(**given))
    given = data.per_row()

    def with_given_values(part: Dataset) -> Dataset:
        """Give the training or test rows their share of the values given beside the table."""
        rows = slice(None) if part.positions is None else part.positions
        part = part.replace(**{field: values[rows] for field, values in given.items()})
        if "y" in given:
            about_y = ("targets", "classes", "ordered", "spellings", "conventions")
            part = part.replace(**{field: getattr(data, field) for field in about_y})
        if data.positions is not None:
            part = part.replace(positions=data.positions[rows], given_rows=data.given_rows)
        if like is not None and like.columns is None:  # The model was trained on an array.
            part = part.replace(X=part.X.to_numpy(float))
        return part.replace(kept=part.kept or {k: v[rows] for k, v in data.kept.items()})

    test = None if typed.test is None else with_given_values(typed.test)
    return with_given_values(typed).replace(test=test, notes=data.notes + typed.notes)
