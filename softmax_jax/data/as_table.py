"""Turn Python's containers into tables: texts, records, and a dict of columns."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.features.features import Features, column_names_of
from softmax_jax.errors import InputError

INSPECTED_ROWS = 20  # A sequence holds texts if one of its first items is a string.


def as_table(source: Any, like: Features | None) -> Any:
    """A DataFrame for texts, for one record or several, or for a dict of columns.

    Anything else stays as it is.
    """
    if is_sparse(source):  # SciPy's `dok_array` is a dict too.
        return source
    if is_record(source, like):
        source = [source]
    if not (isinstance(source, Mapping) or are_rows(source, like)):
        return source
    import pandas as pd

    if _are_texts(source):
        names = column_names_of(like)
        column = names[0] if len(names) == 1 else getattr(source, "name", None) or "text"
        return pd.Series(source).to_frame(column)
    if isinstance(source, Mapping):
        try:
            return pd.DataFrame(dict(source))
        except ValueError as error:
            raise InputError(f"Each column of a dict needs a value per row: {error}.") from error
    if strays := [i for i, row in enumerate(source, 1) if not is_record(row, like)]:
        raise InputError(
            f"Record {strays[0]} must be a dict with one value per column, as the first is."
        )
    # As in JSON Lines, the keys of a nested dict become columns such as `address.city`.
    return pd.json_normalize(
        [row._asdict() if _is_named_tuple(row) else dict(row) for row in source]
    )


def are_rows(source: Any, like: Features | None) -> bool:
    """Whether a source is a sequence of texts or of records."""
    is_list = isinstance(source, list | tuple) and len(source) > 0
    return _are_texts(source) or (is_list and is_record(source[0], like))


def _are_texts(source: Any) -> bool:
    is_vector = isinstance(source, list | tuple) or getattr(source, "ndim", None) == 1
    cells = itertools.islice(source, INSPECTED_ROWS) if is_vector else ()
    return any(isinstance(cell, str) for cell in cells)


def is_record(source: Any, like: Features | None) -> bool:
    """Whether it is one row: a dict of cells, or a model's columns in a Series or a named tuple."""
    if isinstance(source, Mapping):
        has_columns = any(isinstance(cell, list) or np.ndim(cell) for cell in source.values())
        return not (has_columns or is_sparse(source))
    is_series = hasattr(source, "iloc") and source.ndim == 1
    if not column_names_of(like) or not (is_series or _is_named_tuple(source)):
        return False
    keys = source.index if is_series else source._fields
    return any(name in keys for name in column_names_of(like))


def _is_named_tuple(source: Any) -> bool:
    return isinstance(source, tuple) and hasattr(source, "_fields")
