"""Columns of digits that are codes and not quantities, such as postcodes and ticket numbers."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Float

from softmax_jax.data.spelling import PADDED, words_of
from softmax_jax.data.tables.cells import Cells

CODE_HEADER = re.compile(r"(.* )?(ticket|code|invoice|serial|sku|zip|postcode)( no| nr| number)?")
# Clocks and calendars pad their numbers to two digits.
TIME_HEADER = re.compile(r"(.* )?(year|month|week|day|hour|minute|second|age)s?( .*)?")
MEASURED = r"[-+]?\d*[.,]\d+|[-+]0\d+"  # Codes have no decimals, and no sign before their zeros.
LETTERED = r"[A-Za-z].*\d[A-Z]?|\d{4,}[-/]?[A-Z]"
VERSION = r"\d+(?:\.[12]?\d)?"
FEW_VALUES = 20  # A column with no more different values than this may well be a category.
HEAD_ROWS = 200  # How many rows are counted to guess whether a column has few values.
# A column of digits holds codes if this many of its values, and this share of them, have letters.
LETTERED_VALUES, LETTERED_SHARE = 5, 0.05
PADDED_SHARE = 0.1  # It also does if this share of its rows have leading zeros.


def why_codes(cells: Cells, name: str) -> str | None:
    """The evidence, if any, that a text column of mostly digits holds codes and not quantities."""
    if cells.table[name].dtype.kind != "O":
        return None
    numbers = cells.plain_numbers(name)
    if numbers is not None and not _may_be_padded(cells.table[name], numbers):
        return None
    counts = cells.text(name).value_counts(sort=False).drop("", errors="ignore")
    values = counts.index.str.removeprefix("'")  # Spreadsheets keep zeros behind an apostrophe.
    counts = counts.set_axis(values)
    rows = counts.sum()
    if len(values) <= min(FEW_VALUES, rows / 2) and (pair := _same_number_twice(values)):
        return f"it has both {pair[0]} and {pair[1]}"
    digits = values.str.fullmatch(r"\d+")
    if 2 * counts[digits].sum() <= rows or values.str.fullmatch(MEASURED).any():
        return None
    if example := _padded_example(counts[digits], name):
        return f"it has leading zeros, as in {example}"
    lettered = values[values.str.fullmatch(LETTERED)]
    enough = max(LETTERED_VALUES, LETTERED_SHARE * len(values))
    widespread = len(values) > rows / 2 and len(lettered) >= enough
    if widespread or (len(lettered) and CODE_HEADER.fullmatch(words_of(name))):
        return f"it has values such as {lettered[0]!r}"
    return None


def _may_be_padded(column: pd.Series, numbers: Float[np.ndarray, " m"]) -> bool:
    """A cheap test that rules out zero padding for most columns of plain numbers."""
    if len(np.unique(numbers[:HEAD_ROWS])) <= FEW_VALUES:
        return any(PADDED.fullmatch(str(cell)) for cell in column.unique().tolist())
    whole = not (np.floor(numbers) < numbers).any()
    return whole and column.str.startswith("0").sum() > np.count_nonzero(numbers == 0)


def _same_number_twice(values: pd.Index) -> tuple[str, str] | None:
    """Two values that spell one number, such as 1 and 01, or the versions 3.1 and 3.10."""
    if values.str.fullmatch(r"\d+").all():
        short = values.str.replace(r"^0+(\d)", r"\1", regex=True)
    elif values.str.fullmatch(VERSION).all():
        short = values.str.replace(r"(\.\d)0$", r"\1", regex=True)
    else:
        return None
    twins = (short != values) & short.isin(values)
    return (short[twins][0], values[twins][0]) if twins.any() else None


def _padded_example(counts: pd.Series, name: str) -> str | None:
    """An example of a zero-padded code, unless padding is rare or is that of a month or an hour."""
    widths = counts.index.str.len()
    padded = counts.index.str.startswith("0") & (widths > 1)
    if not padded.any() or (widths[padded].max() == 2 and TIME_HEADER.fullmatch(words_of(name))):
        return None
    to_one_width = widths.min() >= widths[padded].min()
    common = counts[padded].sum() >= PADDED_SHARE * counts.sum()
    return counts.index[padded][0] if to_one_width or common else None
