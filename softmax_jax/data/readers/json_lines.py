"""JSON Lines: an object per line, whose keys are the columns."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features, column_names_of
from softmax_jax.data.readers import columnar, vectors
from softmax_jax.data.readers.text_files import read_text
from softmax_jax.data.reading import Reading
from softmax_jax.errors import InputError, spelled
from softmax_jax.runtime.streaming import ChosenRows, spilled


def read_json_lines(path: Path, reading: Reading, like: Features | None) -> Dataset:
    """Read JSON Lines. As in Parquet, columns of vectors, if there are any, are the features."""
    table, lines, mixed = _read_table(path, reading.encoding)
    source = str(path)
    roles = columnar.roles_of(table.schema, reading, source)
    used = {*roles.targets, *(column_names_of(like) or roles.candidates)}
    if refused := [name for name in mixed if name in used]:
        raise InputError(
            f"Column {refused[0]!r} of {path} mixes lists with other values, or numbers with "
            f"text in its lists. Correct it, or leave it out with {spelled('drop')}."
        )
    columns, notes = columnar.vector_features(table, roles, reading, like, source)
    if not columns:
        return columnar.with_table(table, lines, source, reading, like)
    dtype = vectors.number_type([table.schema.field(name) for name in columns])
    parts = []
    for name in columns:
        column = table[name].combine_chunks()
        shape = vectors.first_shape(column)
        parts.append(vectors.as_numbers(column, shape, 0, f"Column {name!r} of {path}"))
    X = ChosenRows(spilled([np.hstack(parts, dtype=dtype)]), np.arange(len(table)))
    data = columnar.with_matrix(table.select(roles.side), lines, X, source, reading)
    return columnar.with_vectors(data, columns).replace(notes=notes + data.notes)


def _read_table(path: Path, encoding: str | None) -> tuple[pa.Table, pd.Index, list[str]]:
    """A column for each key, each row's line number, and the columns with lists of no one type."""
    columns: dict[str, list[Any]] = {}
    lines: list[int] = []
    for line, row in _objects(read_text(path, encoding, copies=6), path):
        if not isinstance(row, dict):
            raise InputError(f'Line {line} of {path} is not an object such as {{"age": 31}}.')
        for name, value in _cells(row):
            column = columns.setdefault(name, [])
            if len(column) > len(lines):
                raise InputError(f"Line {line} of {path} has two keys named {name!r}.")
            if len(column) < len(lines):
                column += [None] * (len(lines) - len(column))
            column.append(value)
        lines.append(line)
    if not columns:
        raise InputError(f"{path} is empty.")
    arrays, mixed = {}, []
    for name, values in columns.items():
        values += [None] * (len(lines) - len(values))
        if (array := _typed(values)) is None:
            array = _as_text(values)
            if any(isinstance(value, list) for value in values):
                mixed.append(name)
        arrays[name] = array
    return pa.table(arrays), pd.Index(lines), mixed


def _objects(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Each line's number and value. If the file is one JSON array, its items count as the lines."""
    if re.match(r"\s*\[\s*\{", text):
        yield from enumerate(_parsed(text, 1, path), 1)
        return
    # Not `splitlines`, which also splits at characters that a JSON string may hold.
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.strip():
            yield number, _parsed(line, number, path)


def _parsed(text: str, first_line: int, path: Path) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {first_line + error.lineno - 1} of {path} is not valid JSON: {error.msg} at "
            f"character {error.colno}. Each line must hold one whole object."
        ) from error


def _cells(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """An object's values by name. Those of a nested object are named like `address.city`."""
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _typed(values: list[Any]) -> pa.Array | None:
    """The values in the one type that holds them all exactly, if there is one."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 and kinds != {int, float}:
        return None
    try:
        return pa.array(values)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError, UnicodeEncodeError):
        return None


def _as_text(values: list[Any]) -> pa.Array:
    """The values as text, like the cells of a CSV. An unpaired surrogate becomes a "?"."""
    cells = [None if value is None else str(value).encode(errors="replace") for value in values]
    return pa.array(cells, pa.large_string())
