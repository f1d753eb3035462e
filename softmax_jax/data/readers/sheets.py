"""Read the cells of one sheet of an Excel workbook, with openpyxl."""

import contextlib
import dataclasses
import io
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
from jaxtyping import Bool, Shaped
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from softmax_jax.data.features.features import Features, column_names_of, takes_stored_values
from softmax_jax.data.folding import caseless
from softmax_jax.data.readers.number_formats import as_shown
from softmax_jax.data.readers.text_files import first_bytes
from softmax_jax.data.reading import Reading
from softmax_jax.data.tables.headers import SAMPLE_ROWS
from softmax_jax.errors import InputError, opened, spelled
from softmax_jax.runtime.limits import require_memory

# What openpyxl raises for a part that is missing or is not the XML that it expects.
DAMAGE = (KeyError, IndexError, ValueError, TypeError, SyntaxError)
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # The signature of .xls files and of encrypted workbooks.
BYTES_PER_CELL = 64
MERGED_CELL = re.compile(rb"""<(?:[\w.-]+:)?mergeCell\s[^>]*?\bref\s*=\s*["']([^"']+)""")
Area = tuple[slice, slice]  # The rows and the columns of a block of cells.


@dataclasses.dataclass
class Sheet:
    """The cells of a sheet, starting at A1.

    Attributes:
        values: Numbers as numbers, and all else as text. An empty cell is "".
        merged: The rows and columns of each merged cell.
        uncomputed: Where there is a formula with no stored value.
    """

    values: Shaped[np.ndarray, "r c"]
    merged: list[Area]
    uncomputed: Bool[np.ndarray, "r c"]


def read_sheet(path: Path, reading: Reading, like: Features | None) -> Sheet:
    """Read the sheet that holds the data."""
    as_stored = takes_stored_values(like)
    with _workbook(path) as book:
        worksheet = _choose_sheet(book, path, reading, like)
        rows = [[_value(cell, as_stored) for cell in row] for row in _rows(worksheet, path)]
        merged, formulas = _merges_and_uncomputed_formulas(worksheet, path)
    for row in rows:
        while row and row[-1] == "":
            row.pop()
    while rows and not rows[-1]:
        rows.pop()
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


def _value(cell: Any, as_stored: bool) -> float | str:
    value = cell.value
    if value is None or cell.data_type == "e":  # An error such as #DIV/0! is a missing value.
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if not as_stored:
        value = as_shown(value, cell.number_format or "General")
    return int(value) if type(value) is float and value.is_integer() else value


def _merges_and_uncomputed_formulas(
    worksheet: Any, path: Path
) -> tuple[list[Area], list[tuple[int, int]]]:
    """Find both in the sheet's XML, because openpyxl's streaming reader reports neither."""
    with opened(path), worksheet._get_source() as source:
        xml = source.read()
    merged = []
    for area in MERGED_CELL.findall(xml) if b"mergeCell" in xml else ():
        left, top, right, bottom = range_boundaries(area.decode())
        merged.append((slice((top or 1) - 1, bottom), slice((left or 1) - 1, right)))
    stored = dict(_formula_values(xml)) if re.search(rb"[<:]f[ >/]", xml) else {}
    # Some libraries store 0 for every formula, and ask the spreadsheet to compute them all.
    if set(stored.values()) - {None} == {"0"} and _asks_for_calculation(path):
        return merged, list(stored)
    return merged, [place for place, value in stored.items() if value is None]


def _formula_values(xml: bytes) -> Iterator[tuple[tuple[int, int], str | None]]:
    """The row and column of each formula, counted from 0, and its stored value or None."""
    row = 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        # A row or a cell without an address follows the one before it.
        row, column = int(float(element.get("r", row + 1))), 0
        for cell in element:
            column = coordinate_to_tuple(cell.attrib["r"])[1] if cell.get("r") else column + 1
            if cell.find("{*}f") is not None and cell.find("{*}is") is None:
                value = cell.findtext("{*}v")
                yield (row - 1, column - 1), value if value or cell.get("t") == "str" else None
        element.clear()


def _asks_for_calculation(path: Path) -> bool:
    with opened(path), zipfile.ZipFile(path) as archive:
        parts = [name for name in archive.namelist() if name.endswith("workbook.xml")]
        return any(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(name)) for name in parts)
