"""Find the row of a table that holds the column names, and put the cells under those names."""

import collections
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from softmax_jax.data.features.features import Features, column_names_of, only_text_column
from softmax_jax.data.folding import caseless
from softmax_jax.data.spelling import MISSING
from softmax_jax.data.tables.dates import DATE
from softmax_jax.errors import InputError, spelled
from softmax_jax.progress import bar

SAMPLE_ROWS, SAMPLE_COLUMNS = 200, 100
NUMBER = re.compile(r"[-+−(]?[$€£¥]? ?[-+]?[\d.,]*\d\.?([eE][-+]?\d+)? ?[%€)]?")
COMMENT_MARKS = ("#", "%", "|", "@", "//")
# Roughly how often a real column name is of each kind. A "level" also occurs in its own column.
NAME_KINDS = {
    "word": 0.7,
    "code": 0.2,
    "sentence": 0.05,
    "level": 0.05,
    "number": 0.03,
    "missing": 0.02,
    "date": 0.01,
}
# The least log odds for an unseen word above a column of levels, since it may be a rare level.
RARE_LEVEL_EVIDENCE = -2.0
SMOOTHING = 0.1  # Added to the count of each kind in a column.
FULL_ROW_SHARE = 0.7  # A header fills more than this share of the cells that a usual row fills.
FIRST_YEAR, LAST_YEAR = 1800, 2100
# How many rising or falling numbers are taken for column names, if they are whole and if not.
WHOLE_SERIES, DECIMAL_SERIES = 3, 8
LONG_SERIES = 5  # A series this long is no evidence of data, however like the values it is.


def find_header(
    rows: list[list[str]], path: Path, header_row: int | None, like: Features | None
) -> tuple[int, list[str]]:
    """Given a table's first rows, return how many precede the data, and the column names."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if not any(map(any, rows)):
        raise InputError(f"{path} is empty.")
    width = usual_width([row for row in rows if any(row)])
    if header_row is not None:
        if header_row > len(rows):
            raise InputError(f"{spelled('header_row')} must be from 0 to {len(rows)} for {path}.")
        if header_row:
            return header_row, rows[header_row - 1]
        first = next(i for i, row in enumerate(rows) if any(row) and not _is_comment(row, width))
        return first, [f"column{i + 1}" for i in range(width)]
    top = _first_full_row(rows, width)
    header = rows[top]
    body = [row for row in rows[top + 1 :] if any(row)]
    if len(header) == width - 1 and all(row[-1] for row in body):
        header = ["", *header]  # As R writes row names.
    trained = set(map(caseless, column_names_of(like)))
    if (trained and trained <= set(map(caseless, header))) or not _is_data(header, body):
        return top + 1, header
    if top and len(above := rows[top - 1]) == width + 1 and above[0] == "#":
        return top, above[1:]  # As numpy.savetxt writes a header: "# a b y".
    raise InputError(
        f"Row {top + 1} of {path} looks like data, not like column names: "
        f"{' | '.join(header)[:80]!r}. If the file has no header, use {spelled('header_row', 0)}; "
        f"otherwise give the header's row with {spelled('header_row')}."
    )


def column_names(header: Sequence[object]) -> list[str]:
    """The header's cells without stray spaces. An empty one becomes a name like "Unnamed: 3"."""
    return [" ".join(str(name).split()) or f"Unnamed: {place}" for place, name in enumerate(header)]


def named_cells(
    frame: pd.DataFrame, header: Sequence[object], path: Path, like: Features | None = None
) -> pd.DataFrame:
    """The cells under their names, without stray spaces, empty rows and empty unnamed columns.

    In a single column of texts for a model, an empty row is an empty text and needs a prediction.
    """
    table = frame.set_axis(range(len(header)), axis=1)
    empty = np.array(table.isna(), bool, order="F")
    texts = [i for i, dtype in enumerate(table.dtypes) if isinstance(dtype, pd.StringDtype)]
    stripped = {place: table[place].str.strip().fillna("") for place in bar("columns", texts)}
    for place, column in stripped.items():
        empty[:, place] = column == ""
    others = table.drop(columns=texts)
    table = pd.concat([others, pd.DataFrame(stripped, table.index, copy=False)], axis=1)
    used = np.array([bool(str(name).strip()) for name in header]) | ~empty.all(axis=0)
    table = table[np.flatnonzero(used)].set_axis(np.array(column_names(header))[used], axis=1)
    are_texts = table.shape[1] == 1 and only_text_column(like) is not None
    if (blank := empty.all(axis=1)).any() and not are_texts:
        table = table[~blank]
    if table.empty:
        raise InputError(f"{path} has a header but no rows.")
    return table


def usual_width(rows: list[list[str]]) -> int:
    """The most common number of cells in a row. A tie goes to the larger."""
    widths = collections.Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width))


def kind_of(cell: str) -> str:
    """Classify a cell by its spelling alone, as one of `NAME_KINDS`."""
    if cell.casefold() in MISSING:
        return "missing"
    if NUMBER.fullmatch(cell):
        return "number"
    if re.fullmatch(DATE, cell):
        return "date"
    if cell.count(" ") >= 3:
        return "sentence"
    return "code" if re.search(r"[\d@]", cell) else "word"


def _is_comment(row: list[str], width: int) -> bool:
    return row[0].startswith(COMMENT_MARKS) and len(row) != width


def _first_full_row(rows: list[list[str]], width: int) -> int:
    """The first row that is about as full as the data. Titles fill a cell or two."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = int(np.median([count for count in filled if count][-SAMPLE_ROWS // 2 :]))
    shortest = min(width, max(filled)) - 1
    for index, (row, count) in enumerate(zip(rows, filled, strict=True)):
        if not count or len(row) < shortest or _is_comment(row, width):
            continue
        unnamed_first = not row[0] and count == usual - 1
        if count >= usual or unnamed_first or count > max(2, FULL_ROW_SHARE * usual):
            return index
    return filled.index(max(filled))


def _is_data(row: list[str], body: list[list[str]]) -> bool:
    """Whether a row is likelier to be one more row of the body than to name its columns.

    This is naive Bayes: each cell adds the log odds that its kind is a value and not a name.
    """
    if len(others := [other for other in body if other != row]) > len(body) / 2:
        body = others  # Files that were joined together repeat their header.
    numbers = [cell for cell in row if kind_of(cell) == "number"]
    series = _is_series(numbers)
    if len(numbers) == sum(map(bool, row)) and not (series and len(numbers) > 2):
        return True
    evidence = 0.0
    for place in np.unique(np.linspace(0, len(row) - 1, SAMPLE_COLUMNS).round().astype(int)):
        if not (cell := row[place]):
            continue
        column = [other[place] for other in body if place < len(other) and other[place]]
        odds = _log_odds(cell, column)
        if series and kind_of(cell) == "number" and odds > 0:
            # Names such as years or doses count once in all, and only if they resemble the values.
            could_be_value = len(numbers) < LONG_SERIES and _could_be_value(cell, column)
            odds = odds / len(numbers) if could_be_value else 0
        evidence += odds
    return evidence > 0


def _log_odds(cell: str, column: list[str]) -> float:
    """The log of how much more common the cell's kind is in its column than among names."""
    counts = collections.Counter([cell, *column])

    def kind_in_column(value: str) -> str:
        kind = kind_of(value)
        return "level" if counts[value] > 1 and kind not in ("number", "date", "missing") else kind

    kind = kind_in_column(cell)
    kinds = collections.Counter(map(kind_in_column, column))
    share = (kinds[kind] + SMOOTHING) / (len(column) + SMOOTHING * len(NAME_KINDS))
    odds = math.log(share / NAME_KINDS[kind])
    if kind in ("word", "code", "sentence") and kinds["level"] > len(column) / 2:
        odds = max(odds, RARE_LEVEL_EVIDENCE)
    return min(odds, 0) if kind == "word" else odds


def _values(cells: Sequence[str]) -> np.ndarray:
    """The cells that are plain decimal numbers."""
    return np.array([float(cell) for cell in cells if re.fullmatch(r"[-+]?\d+(\.\d*)?", cell)])


def _is_series(numbers: list[str]) -> bool:
    """Whether numbers could be column names: years, or a long enough rising or falling run."""
    values = _values(numbers)
    if not len(values) or len(values) < len(numbers):
        return False
    steps = np.diff(values)
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    whole = all(number.isdigit() for number in numbers)
    if whole and values.min() >= FIRST_YEAR and values.max() <= LAST_YEAR:
        return True
    return len(values) >= (WHOLE_SERIES if whole else DECIMAL_SERIES)


def _could_be_value(cell: str, column: list[str]) -> bool:
    """Whether a number is near a column's range, and is not a whole one among decimals."""
    values, value = _values(column), float(cell)
    if not len(values) or (cell.isdigit() and (values % 1 > 0).mean() > 0.8):
        return False
    margin = max(np.ptp(values), 1)
    return bool(values.min() - margin <= value <= values.max() + margin)
