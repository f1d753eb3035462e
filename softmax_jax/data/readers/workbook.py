"""A sheet of an Excel workbook, read as its own CSV would be."""

import contextlib
import dataclasses
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
from jaxtyping import Bool, Shaped
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries

from softmax_jax.data.features.features import Features, column_names_of, is_format_1
from softmax_jax.data.folding import caseless
from softmax_jax.data.readers.containers import first_bytes
from softmax_jax.data.readers.number_formats import Percentage, as_shown
from softmax_jax.data.reading import Reading
from softmax_jax.data.tables.headers import (
    SAMPLE_ROWS,
    column_names,
    find_header,
    kind_of,
    named_cells,
)
from softmax_jax.data.tables.table import used_columns
from softmax_jax.errors import InputError, opened, spelled
from softmax_jax.runtime.limits import require_memory

# What openpyxl raises for a part that is missing or is not the XML that it expects.
DAMAGE = (KeyError, IndexError, ValueError, TypeError, SyntaxError)
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # The signature of .xls files and of encrypted workbooks.
BYTES_PER_CELL = 64
Area = tuple[slice, slice]


@dataclasses.dataclass
class Sheet:
    """What a sheet holds, from its cell A1 on.

    Attributes:
        values: Numbers as numbers, and all else as text. An empty cell is "".
        merged: The rows and columns of each merged cell.
        uncomputed: Where there is a formula with no stored value.
    """

    values: Shaped[np.ndarray, "r c"]
    merged: list[Area]
    uncomputed: Bool[np.ndarray, "r c"]


def read_workbook(path: Path, reading: Reading, like: Features | None) -> pd.DataFrame:
    """The cells of the sheet that holds the data. The index holds its row numbers."""
    # Models of format 1 were trained on the stored values, without number formats or merging.
    as_stored = is_format_1(like)
    with _workbook(path) as book:
        chosen = _choose_sheet(book, path, reading, like)
        sheet = _read_sheet(chosen, path, as_stored)
    for rows, columns in sheet.merged:  # Only downwards, so that a title still fills one cell.
        sheet.values[rows, columns.start] = sheet.values[rows.start, columns.start]
    top, header = _find_header(sheet, path, reading, like)
    top, header = _with_lower_rows(sheet, top, header)
    _fill_across(sheet, top, header)
    _require_computed(sheet, top, header, path, reading, like)
    body = {place: _column(cells, as_stored) for place, cells in enumerate(sheet.values[top:].T)}
    frame = pd.DataFrame(body)
    return named_cells(frame.set_axis(frame.index + top + 1), header, path, like)


@contextlib.contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    if first_bytes(path).startswith(COMPOUND_FILE):
        raise InputError(f"{path} has a password or is an old .xls file. Save it as plain .xlsx.")
    with opened(path), zipfile.ZipFile(path) as archive:
        require_memory(4 * sum(m.file_size for m in archive.infolist()), f"Unpacked, {path}")
    with path.open("rb") as file, warnings.catch_warnings():
        # Its warnings are about styles and extensions that it would lose in saving.
        warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
        with opened(path, also=DAMAGE):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with contextlib.closing(book):
            yield book


def _rows(worksheet: Any, path: Path) -> Iterator[tuple[Any, ...]]:
    worksheet.reset_dimensions()  # Some programs record a wrong size.
    with opened(path, also=DAMAGE):
        yield from worksheet.iter_rows()


def _choose_sheet(book: Any, path: Path, reading: Reading, like: Features | None) -> Any:
    """The sheet that the user named, or else the only one with data or with the wanted columns."""
    heads = {}
    for worksheet in book.worksheets:
        if reading.sheet is None or caseless(worksheet.title) == caseless(reading.sheet):
            rows = itertools.islice(_rows(worksheet, path), SAMPLE_ROWS)
            values = [cell.value for row in rows for cell in row if cell.value is not None]
            if values:
                heads[worksheet] = {caseless(value).strip() for value in values}
    names = [name for several in reading.target for name in several.split(",")]
    wanted = {caseless(name).strip() for name in names or column_names_of(like)}
    suitable = [worksheet for worksheet, cells in heads.items() if wanted & cells] or list(heads)
    if len(suitable) != 1:
        sheets = ", ".join(book.sheetnames)
        raise InputError(f"{path} has the sheets {sheets}. Give {spelled('sheet')} one with data.")
    return suitable[0]


def _read_sheet(worksheet: Any, path: Path, as_stored: bool) -> Sheet:
    rows = [[_value(cell, as_stored) for cell in row] for row in _rows(worksheet, path)]
    for row in rows:
        while row and row[-1] == "":
            row.pop()
    while rows and not rows[-1]:
        rows.pop()
    merged, formulas = _merges_and_formulas(worksheet, path)
    height = max([len(rows), *(row + 1 for row, _ in formulas)])
    width = max([0, *map(len, rows), *(column + 1 for _, column in formulas)])
    require_memory(BYTES_PER_CELL * height * width, f"The {height:,} × {width:,} cells of {path}")
    values = np.full((height, width), "", object)
    uncomputed = np.zeros((height, width), bool)
    for number, row in enumerate(rows):
        values[number, : len(row)] = row
    for place in formulas:
        values[place], uncomputed[place] = "", True
    inside = [area for area in merged if area[0].start < height and area[1].start < width]
    return Sheet(values, [] if as_stored else inside, uncomputed)


def _value(cell: Any, as_stored: bool) -> float | str:
    value = cell.value
    if value is None or cell.data_type == "e":  # An error such as #DIV/0! is a gap.
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if not as_stored:
        value = as_shown(value, cell.number_format or "General")
    return int(value) if type(value) is float and value.is_integer() else value


def _merges_and_formulas(worksheet: Any, path: Path) -> tuple[list[Area], list[tuple[int, int]]]:
    """The merged cells and the uncomputed formulas, which openpyxl's streaming reader hides."""
    with opened(path), worksheet._get_source() as source:
        if not re.search(rb"[<:](mergeCell |f[ >/])", source.read()):
            return [], []
    merged, empty, zeros = [], [], []
    computed = False
    row = column = 0
    with opened(path), worksheet._get_source() as source:
        for event, element in ElementTree.iterparse(source, ("start", "end")):
            tag = element.tag.rpartition("}")[2]
            if tag == "row" and event == "start":
                row, column = int(float(element.get("r", row + 1))), 0
            elif event == "start":
                continue
            elif tag == "row":
                element.clear()
            elif tag == "mergeCell":
                left, top, right, bottom = range_boundaries(element.get("ref"))
                merged.append((slice((top or 1) - 1, bottom), slice((left or 1) - 1, right)))
            elif tag == "c":
                address = element.get("r")
                column = coordinate_to_tuple(address)[1] if address else column + 1
                if element.find("{*}f") is None:
                    continue
                stored = element.findtext("{*}v")
                if stored == "0":
                    zeros.append((row - 1, column - 1))
                elif stored or (stored == "" and element.get("t") == "str"):
                    computed = True
                elif element.find("{*}is") is None:
                    empty.append((row - 1, column - 1))
    if zeros and not computed and _awaits_calculation(path):
        empty += zeros
    return merged, empty


def _awaits_calculation(path: Path) -> bool:
    """Some libraries store 0 for every formula, and ask the spreadsheet to compute them all."""
    with opened(path), zipfile.ZipFile(path) as archive:
        parts = [name for name in archive.namelist() if name.endswith("workbook.xml")]
        return any(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(name)) for name in parts)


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
    if as_stored:  # Format 1 parsed the text, which can change the last digit of a value.
        return pd.to_numeric(text.replace("", np.nan))
    return pd.to_numeric(pd.Series([np.nan if cell == "" else cell for cell in cells]))
