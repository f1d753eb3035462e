"""Rows to predict that need no parsing: a finite array, some texts, or one record of plain values.

Reading a table looks for totals, dates, decimal commas and other spellings, at a fixed cost of
milliseconds. These rows can hold none of that. All others are left to `load`.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from softmax_jax.data.array_kinds import is_table
from softmax_jax.data.blocks import BLOCK_CELLS
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.column import Column, Levels
from softmax_jax.data.features.features import Features, only_text_column
from softmax_jax.data.features.typed_columns import TypedColumns
from softmax_jax.data.folding import nfkc_casefold
from softmax_jax.data.readers.formats import names_a_file
from softmax_jax.data.schema import schema_of
from softmax_jax.data.spelling import EXACT_INTEGERS, MISSING

NUMBER_TYPES = (float, int, np.floating, np.integer)


def wrap_single_row(source: Any, features: Features, has_format: bool) -> Any:
    """Wrap one text, or the numbers of one example, as a sequence of rows."""
    if isinstance(source, str) and only_text_column(features):
        return source if has_format or names_a_file(source) else [source]
    is_array = isinstance(source, np.ndarray) and features.columns is None and features.width > 1
    if is_array and source.shape in ((features.width,), features.image_shape):
        return source.reshape(1, -1)
    return source


def plain_rows(source: Any, features: Features, missing: Sequence[str]) -> Dataset | None:
    """What `load` would make of these rows, if they are plain. A table comes as `TypedColumns`."""
    if features.columns is None:
        return Dataset(source) if is_plain_array(source, features.width) else None
    if features.conventions.by_value or features.conventions.offset:
        return None
    if (cells := _cells_by_column(source, features)) is None:
        return None
    gap_spellings = {word.strip().lower() for word in missing}
    typed = TypedColumns(features.columns, len(next(iter(cells.values()), ())), {}, {}, {})
    for column in features.columns:
        values = cells.get(column.name)
        if not values or not all(_is_plain(cell, column, gap_spellings) for cell in values):
            return None
        if column.words:
            typed.texts[column.name] = values
        elif column.has_levels:
            typed.levels[column.name] = Levels(np.arange(len(values)), [*map(str, values)])
        else:
            typed.numbers[column.name] = np.array(values, float)
    return Dataset(typed, conventions=features.conventions)


def is_plain_array(X: Any, width: int) -> bool:
    """Whether X is a small NumPy matrix of finite numbers, with `width` columns."""
    if type(X) is not np.ndarray or X.shape[1:] != (width,) or not 0 < X.size <= BLOCK_CELLS:
        return False
    return X.dtype in (np.float32, np.float64, np.uint8) and bool(np.isfinite(X).all())


def _cells_by_column(source: Any, features: Features) -> dict[str, list[Any]] | None:
    if type(source) is list and source:
        if (name := only_text_column(features)) and isinstance(source[0], str):
            return {name: source}
        source = source[0] if len(source) == 1 else None
    if is_table(source) and len(source) == 1 and source.columns.is_unique:
        if schema_of(source).kinds:
            return None
        source = dict(zip(source.columns.tolist(), source.to_numpy(object)[0], strict=True))
    return {name: [cell] for name, cell in source.items()} if isinstance(source, Mapping) else None


def _is_plain(cell: Any, column: Column, missing: set[str]) -> bool:
    """Whether the cell is already in the form that reading would give it."""
    if column.words:
        if not isinstance(cell, str):
            return False
        bare = " ".join((cell.lower() if cell.isascii() else nfkc_casefold(cell)).split())
        return bare not in MISSING and bare not in missing and (cell.isascii() or not missing)
    if column.has_levels:
        is_exact = isinstance(cell, str | int | np.integer) and not isinstance(cell, bool)
        return is_exact and cell != "" and str(cell) in column.known
    if column.kind != "number" or column.unit or not isinstance(cell, NUMBER_TYPES):
        return False
    is_huge = isinstance(cell, int) and abs(cell) >= EXACT_INTEGERS
    if isinstance(cell, np.timedelta64) or is_huge or math.isinf(cell):
        return False
    return not any(_as_number(word) == cell for word in missing)


def _as_number(word: str) -> float:
    with contextlib.suppress(ValueError):
        return float(word)
    return math.nan
