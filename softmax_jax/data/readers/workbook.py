"""Turn a sheet of an Excel workbook into the table that its CSV export would give."""

from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Shaped
from openpyxl.utils.cell import get_column_letter

from softmax_jax.data.features.features import Features, takes_stored_values
from softmax_jax.data.readers.number_formats import Percentage
from softmax_jax.data.readers.sheets import Sheet, read_sheet
from softmax_jax.data.reading import Reading
from softmax_jax.data.tables.headers import (
    SAMPLE_ROWS,
    column_names,
    find_header,
    kind_of,
    named_cells,
)
from softmax_jax.data.tables.names import used_columns
from softmax_jax.errors import InputError, spelled


def read_workbook(path: Path, reading: Reading, like: Features | None) -> pd.DataFrame:
    """The cells of the sheet that holds the data. The index holds its row numbers."""
    sheet = read_sheet(path, reading, like)
    for rows, across in sheet.merged:  # Fill only downwards, so that a title stays one cell.
        sheet.values[rows, across.start] = sheet.values[rows.start, across.start]
    top, header = _find_header(sheet, path, reading, like)
    top, header = _with_lower_rows(sheet, top, header)
    _fill_across(sheet, top, header)
    _require_computed(sheet, top, header, path, reading, like)
    columns = (_column(cells, takes_stored_values(like)) for cells in sheet.values[top:].T)
    frame = pd.DataFrame(dict(enumerate(columns)))
    return named_cells(frame.set_axis(frame.index + top + 1), header, path, like)


def _find_header(
    sheet: Sheet, path: Path, reading: Reading, like: Features | None
) -> tuple[int, list[str]]:
    """Find the header as in any table, but skip headings that are merged over groups of names."""
    head = np.where(sheet.uncomputed[:SAMPLE_ROWS], "?", sheet.values[:SAMPLE_ROWS])
    rows = [[_text(cell) for cell in row] for row in head]
    if reading.header_row is None:
        for span, columns in sheet.merged:
            one_row = span.stop == span.start + 1 and span.stop < len(rows)
            if one_row and _is_heading(rows, span.start, columns):
                rows[span.start] = [""] * len(rows[span.start])
    return find_header(rows, path, reading.header_row, like)


def _with_lower_rows(sheet: Sheet, top: int, header: list[str]) -> tuple[int, list[str]]:
    """Extend a header that has cells merged downwards. "Score" over "2022" is "Score 2022"."""
    bottom = max([top, *(rows.stop or top for rows, _ in sheet.merged if rows.start < top)])
    if bottom == top:
        return top, header
    cells = sheet.values[top - 1 : bottom].copy()
    for rows, columns in sheet.merged:
        if top - 1 <= rows.start < bottom:
            cells[rows.start - top + 1, columns] = sheet.values[rows.start, columns.start]
    parts = (dict.fromkeys(_text(cell).strip() for cell in column) for column in cells.T)
    return bottom, [" ".join(filter(None, names)) for names in parts]


def _is_heading(rows: list[list[str]], index: int, columns: slice) -> bool:
    """Whether a merged cell stands over several names, with no full row above it."""
    names = [cell.strip() for cell in rows[index + 1][columns]]
    if len(names) < 2 or any(all(row[columns]) for row in rows[:index]):
        return False
    values = {cell for row in rows[index + 2 :] for cell in row[columns]}
    return all(name and name not in values and kind_of(name) != "number" for name in names)


def _fill_across(sheet: Sheet, top: int, header: list[str]) -> None:
    """Copy the value of each merged cell below the header to the named columns that it covers.

    A cell that covers all the columns is a footnote or a heading, and is not copied.
    """
    named = np.flatnonzero([bool(name) for name in header])
    places = np.arange(len(header))
    for rows, columns in sheet.merged:
        covered = np.intersect1d(named, places[columns])
        if rows.start >= top and len(covered) < len(named):
            sheet.values[rows, covered] = sheet.values[rows.start, columns.start]


def _require_computed(
    sheet: Sheet, top: int, header: list[str], path: Path, reading: Reading, like: Features | None
) -> None:
    """Refuse a formula that has no stored value, if it is in the header or in a used column."""
    first = max(top - 1, 0)
    uncomputed = sheet.uncomputed[first:].copy()
    if not uncomputed.any():
        return
    if not (top and uncomputed[0].any()):  # A formula in the header leaves the names in doubt.
        names = column_names(header)
        uncomputed &= np.isin(names, used_columns(names, str(path), reading, like))
    if uncomputed.any():
        row, column = np.argwhere(uncomputed)[0]
        raise InputError(
            f"Cell {get_column_letter(column + 1)}{first + row + 1} of {path} holds a formula "
            "with no stored value. Open the workbook in a spreadsheet program and save it, which "
            f"computes it, or leave its column out with {spelled('drop')}."
        )


def _text(cell: float | str) -> str:
    return f"{cell:.15g}%" if isinstance(cell, Percentage) else str(cell)


def _column(cells: Shaped[np.ndarray, " m"], as_stored: bool) -> pd.Series:
    """A column as numbers if all its cells are plain numbers, and otherwise as text."""
    text = pd.Series([_text(cell) for cell in cells], dtype=str)
    if any(isinstance(cell, str | Percentage) and cell != "" for cell in cells):
        return text
    if as_stored:  # Such a model was trained on parsed text, whose last digit can differ.
        return pd.to_numeric(text.replace("", np.nan))
    return pd.to_numeric(pd.Series([np.nan if cell == "" else cell for cell in cells]))
