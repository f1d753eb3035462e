"""Reading the plain number columns of a wide table all at once.

A column on its own takes milliseconds, which adds up to minutes for a table of genes. Only columns
that would be read as these same numbers one by one are taken here.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from softmax_jax.data.folding import caseless
from softmax_jax.data.reading import Reading
from softmax_jax.data.spelling import MISSING, unquoted
from softmax_jax.data.tables.cells import EXPONENT, NUMBER_PATTERNS
from softmax_jax.data.tables.codes import FEW_VALUES

MOST_CELLS_AT_ONCE = 4_000_000
# Without leading zeros or grouped digits, and exact as a float if it is whole.
PLAIN = rf"^[-+]?(?:0|[1-9]\d{{0,14}})(?:[MARK]\d+)?{EXPONENT}$"


def bare_name(name: str) -> str:
    """What all the spellings that name one column have in common."""
    return re.sub(r"[\s_-]+", "", unquoted(caseless(name)))


def with_number_columns(
    table: pa.Table,
    header: Sequence[str],
    as_text: Collection[str],
    reading: Reading,
    separator: str,
) -> pd.DataFrame:
    """A table of text as a frame whose plain number columns are floats already.

    The columns named in `as_text` stay text. So does one that shows the file's decimal mark.
    """
    kept = {bare_name(part) for name in as_text for part in (name, *name.split(","))}
    width = max(1, MOST_CELLS_AT_ONCE // max(table.num_rows, 1))
    parts = [table.columns[first : first + width] for first in range(0, table.num_columns, width)]
    mark, witness = _decimal_mark(table, reading, separator)
    if mark is None or not table.num_rows:
        return table.to_pandas()
    found = [_numbers(_cells(columns), table.num_rows, mark, reading) for columns in parts]
    numbers, plain = (np.concatenate(pieces) for pieces in zip(*found, strict=True))
    plain &= [bare_name(name) not in kept and i != witness for i, name in enumerate(header)]
    names = np.array(table.column_names)
    text = table.select(np.flatnonzero(~plain).tolist()).to_pandas()
    floats = pd.DataFrame(numbers[plain].T, columns=names[plain], copy=False)
    return pd.concat([floats, text], axis=1)[names]


def _cells(columns: Sequence[pa.ChunkedArray]) -> pa.Array:
    """All cells, column after column."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    return pc.utf8_trim_whitespace(pa.concat_arrays(chunks))


def _decimal_mark(table: pa.Table, reading: Reading, separator: str) -> tuple[str | None, int]:
    """The mark, unless columns might differ on it; and a column that proves it, or else −1."""
    if reading.decimal:
        return reading.decimal, -1
    cells = _cells(table.columns)
    commas = _matching(cells.filter(pc.match_substring(cells, ",")), r"\d,\d").any()
    if not commas and separator != ";":
        return ".", -1
    points = _matching(cells, r"\d\.\d").any()
    if commas == points:
        return None if commas else ".", -1
    used = "," if commas else "."
    fits = {mark: _matching(cells, f"^(?:{s})$") for mark, s in NUMBER_PATTERNS.items()}
    by_column = {mark: found.reshape(table.num_columns, -1) for mark, found in fits.items()}
    own, other = by_column.pop(used), by_column.popitem()[1]
    proves = (own & ~other).any(axis=1) & own.all(axis=1)
    return (used, int(proves.argmax())) if proves.any() else (None, -1)


def _numbers(
    cells: pa.Array, rows: int, mark: str, reading: Reading
) -> tuple[Float[np.ndarray, "columns m"], Bool[np.ndarray, " columns"]]:
    """The values of some columns, and which of them hold only plain numbers and gaps."""
    encoded = cells.dictionary_encode()
    spellings, codes = encoded.dictionary, encoded.indices.to_numpy().reshape(-1, rows)
    words = pa.array([*MISSING, *(word.strip().lower() for word in reading.missing)], cells.type)
    missing = np.asarray(pc.is_in(pc.utf8_lower(spellings), words))
    number = _matching(spellings, PLAIN.replace("MARK", mark)) & ~missing
    values = np.full(len(spellings), np.nan)
    with_points = pc.replace_substring(spellings.filter(number), ",", ".")
    values[number] = with_points.cast(pa.float64()).to_numpy()
    numbers, present = values[codes], number[codes]
    plain = (np.isfinite(values) | missing)[codes].all(axis=1) & present.any(axis=1)
    # A few values of which two spell one number, such as 3.1 and 3.10, are codes.
    spelled, distinct = (_distinct(np.where(present, v, -np.inf)) for v in (codes, numbers))
    return numbers, plain & ((spelled == distinct) | (spelled > FEW_VALUES + 1))


def _matching(cells: pa.Array, pattern: str) -> Bool[np.ndarray, " cells"]:
    return np.asarray(pc.match_substring_regex(cells, pattern))


def _distinct(values: Float[np.ndarray, "columns m"]) -> Int[np.ndarray, " columns"]:
    ordered = np.sort(values, axis=1)
    return 1 + np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1)
