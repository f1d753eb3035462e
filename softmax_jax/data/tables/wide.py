"""Parse the plain number columns of a wide text table all at once.

Parsing one column takes milliseconds, which adds up to minutes for a table of genes. A column is
parsed here only if `Cells` would give the same numbers for it.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from softmax_jax.data.reading import Reading
from softmax_jax.data.spelling import MISSING
from softmax_jax.data.tables.cells import EXPONENT, NUMBER_PATTERNS, without_missing_codes
from softmax_jax.data.tables.codes import FEW_VALUES
from softmax_jax.data.tables.names import bare_name

# Without leading zeros or grouped digits, and exact as a float if it is whole.
PLAIN = rf"^[-+]?(?:0|[1-9]\d{{0,14}})(?:[MARK]\d+)?{EXPONENT}$"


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
    if not table.num_rows:
        return table.to_pandas()
    chunks = [chunk for column in table.columns for chunk in column.chunks]
    cells = pc.utf8_trim_whitespace(pa.concat_arrays(chunks))  # One column after another.
    mark, shows_mark = _decimal_mark(cells, table.num_rows, reading, separator)
    if mark is None:
        return table.to_pandas()
    numbers, plain = _numbers(cells, table.num_rows, mark, reading)
    kept = {bare_name(part) for name in as_text for part in (name, *name.split(","))}
    plain &= [bare_name(name) not in kept and i != shows_mark for i, name in enumerate(header)]
    names = np.array(table.column_names)
    text = table.select(np.flatnonzero(~plain).tolist()).to_pandas()
    floats = pd.DataFrame(numbers[plain].T, columns=names[plain], copy=False)
    return pd.concat([floats, text], axis=1)[names]


def _decimal_mark(
    cells: pa.Array, rows: int, reading: Reading, separator: str
) -> tuple[str | None, int]:
    """The decimal mark, and the position of a column that shows it beyond doubt.

    The mark is None if the columns might disagree. The position is −1 if no evidence is needed.
    """
    if reading.decimal:
        return reading.decimal, -1
    commas = _matching(cells.filter(pc.match_substring(cells, ",")), r"\d,\d").any()
    if not commas and separator != ";":
        return ".", -1
    points = _matching(cells, r"\d\.\d").any()
    if commas == points:
        return None if commas else ".", -1
    used, unused = (",", ".") if commas else (".", ",")
    own, other = (
        _matching(cells, f"^(?:{NUMBER_PATTERNS[mark]})$").reshape(-1, rows)
        for mark in (used, unused)
    )
    proves = (own & ~other).any(axis=1) & own.all(axis=1)
    return (used, int(proves.argmax())) if proves.any() else (None, -1)


def _numbers(
    cells: pa.Array, rows: int, mark: str, reading: Reading
) -> tuple[Float[np.ndarray, "columns m"], Bool[np.ndarray, " columns"]]:
    """The values of all columns, and which columns hold only plain numbers and gaps."""
    encoded = cells.dictionary_encode()
    spellings, codes = encoded.dictionary, encoded.indices.to_numpy().reshape(-1, rows)
    words = pa.array([*MISSING, *(word.strip().lower() for word in reading.missing)], cells.type)
    missing = np.asarray(pc.is_in(pc.utf8_lower(spellings), words))
    number = _matching(spellings, PLAIN.replace("MARK", mark)) & ~missing
    values = np.full(len(spellings), np.nan)
    with_points = pc.replace_substring(spellings.filter(number), ",", ".")
    values[number] = with_points.cast(pa.float64()).to_numpy()
    values = without_missing_codes(values, reading)
    missing = missing | (number & np.isnan(values))
    numbers, present = values[codes], (number & ~missing)[codes]
    plain = (np.isfinite(values) | missing)[codes].all(axis=1) & present.any(axis=1)
    # A few values of which two spell one number, such as 3.1 and 3.10, are codes.
    by_spelling, by_value = (_distinct(np.where(present, v, -np.inf)) for v in (codes, numbers))
    return numbers, plain & ((by_spelling == by_value) | (by_spelling > FEW_VALUES + 1))


def _matching(cells: pa.Array, pattern: str) -> Bool[np.ndarray, " cells"]:
    return np.asarray(pc.match_substring_regex(cells, pattern))


def _distinct(values: Float[np.ndarray, "columns m"]) -> Int[np.ndarray, " columns"]:
    ordered = np.sort(values, axis=1)
    return 1 + np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1)
