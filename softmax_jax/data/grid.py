"""A table file as a DataFrame of its cells, with the header found and nothing yet interpreted."""

import collections
import csv
import gzip
import io
import itertools
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset

from softmax_jax.data.limits import require_memory
from softmax_jax.data.reading import Reading, listed
from softmax_jax.errors import InputError

SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SAMPLE_ROWS = 200
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def read_grid(path: Path, reading: Reading) -> pd.DataFrame:
    """The cells of a CSV, TSV or xlsx file. The index holds the file's row numbers."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _read_workbook(path, reading)
    return _read_text(path, reading)


def read_parquet(shards: pyarrow.dataset.Dataset, path: Path) -> pd.DataFrame:
    """Parquet files as one table. The index counts its rows from 1."""
    require_memory(
        8 * shards.count_rows() * len(shards.schema),
        f"The table {path}",
        "Only shards of numbers without gaps can be streamed.",
    )
    frame = shards.to_table().to_pandas()
    frame = frame.reset_index(drop=not any(frame.index.names))
    return _named(frame.set_axis(frame.index + 1), list(frame.columns), path)


def _read_workbook(path: Path, reading: Reading) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        require_memory(4 * sum(m.file_size for m in archive.infolist()), f"Unpacked, {path}")
    with pd.ExcelFile(path, engine="openpyxl") as book:
        sheets = {
            str(name): sheet
            for name in book.sheet_names
            if reading.sheet is None or str(name).casefold() == reading.sheet.casefold()
            if not (
                sheet := pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
            ).empty
        }
        wanted = {
            name.strip().casefold() for names in listed(reading.target) for name in names.split(",")
        }
        with_target = {
            name: sheet
            for name, sheet in sheets.items()
            if wanted
            & {str(cell).strip().casefold() for cell in sheet.head(SAMPLE_ROWS).to_numpy().ravel()}
        }
        if len(sheets := with_target or sheets) != 1:
            names = ", ".join(map(str, book.sheet_names))
            raise InputError(
                f"{path} has the sheets {names}. Choose one that has data with --sheet."
            )
    (cells,) = sheets.values()
    typed = cells.map(lambda cell: isinstance(cell, int | float) and not isinstance(cell, bool))
    text = cells.astype(str).fillna("").set_axis(cells.index + 1)
    top, header = _find_header(text.head(SAMPLE_ROWS).to_numpy().tolist(), path, reading)
    body = text.iloc[top:]
    # Cells stored as numbers have no spelling to doubt.
    for column in body:
        if (typed[column].to_numpy()[top:] | (body[column] == "")).all():
            body[column] = pd.to_numeric(body[column].replace("", np.nan))
    return _named(body, header, path)


def _read_text(path: Path, reading: Reading) -> pd.DataFrame:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        raw = bytearray()
        while chunk := file.read(1 << 26):
            raw += chunk
            require_memory(4 * len(raw), f"Reading {path}", "Save it as Parquet shards or .npy.")
    encodings = [reading.encoding] if reading.encoding else ENCODINGS
    match = charset_normalizer.from_bytes(raw, cp_isolation=encodings, threshold=1e9).best()
    if match is None or "\0" in (text := str(match).lstrip("\ufeff")):
        raise InputError(
            f"{path} is not text in {', '.join(encodings)}. Name its encoding with --encoding."
        )
    del raw, match
    separator = reading.separator or _find_separator(text)
    sample = list(itertools.islice(_records(text, separator), SAMPLE_ROWS))
    top, header = _find_header([cells for _, cells in sample], path, reading)
    skipped = sample[top - 1][0] if top else 0
    frame = _parse_quickly(text, separator, skipped, len(header))
    if frame is None:
        frame = _parse_carefully(
            itertools.islice(_records(text, separator), top, None), len(header), path
        )
    frame.attrs["separator"] = separator
    return _named(frame, header, path)


def _records(text: str, separator: str) -> Iterable[tuple[int, list[str]]]:
    """Each record with the number of its last line."""
    lines = (line.group() for line in re.finditer(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader)


def _parse_quickly(text: str, separator: str, skipped: int, width: int) -> pd.DataFrame | None:
    """The table, if every line after the header is one whole record."""
    if f'{separator} "' in text:
        return None
    names = [str(i) for i in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO(text.encode()),
            pyarrow.csv.ReadOptions(skip_rows=skipped, column_names=names, block_size=1 << 24),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows + skipped != text.count("\n") + (not text.endswith("\n")):
        return None
    frame = table.to_pandas()
    return frame.set_axis(frame.index + skipped + 1)


def _parse_carefully(
    records: Iterable[tuple[int, list[str]]], width: int, path: Path
) -> pd.DataFrame:
    rows, last = {}, None
    for line, cells in records:
        if not any(cell.strip() for cell in cells):
            continue
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} cells, but the header has {width}: "
                f"{' | '.join(cells)[:80]!r}. Mend or remove that line."
            )
        if last is not None and line - last > 1000 and any("\n" in cell for cell in cells):
            raise InputError(f"A quotation mark after line {last} of {path} is never closed.")
        rows[line], last = cells[:width], line
    return pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=str)


def _find_separator(text: str) -> str:
    """The separator that splits the most lines into equally many cells, the header among them."""

    def merit(separator: str) -> tuple[int, int]:
        records = itertools.islice(_records(text, separator), SAMPLE_ROWS)
        widths = collections.Counter(len(cells) for _, cells in records if len(cells) > 1)
        width, lines = widths.most_common(1)[0] if widths else (0, 0)
        return lines, width

    return max(SEPARATORS, key=merit)


def _find_header(rows: list[list[str]], path: Path, reading: Reading) -> tuple[int, list[str]]:
    """How many records come before the data, and the column names.

    The header is the first record that is about as full as the data: titles fill a cell or two.
    """
    rows = [[cell.strip() for cell in row] for row in rows]
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise InputError(f"{path} is empty.")
    usual = int(np.median([count for count in filled if count][-SAMPLE_ROWS // 2 :]))
    widths = collections.Counter(len(row) for row in rows if any(row))
    width = max(widths, key=lambda w: (widths[w], w))
    if reading.header_row == 0:
        return 0, [f"column{i + 1}" for i in range(width)]
    if reading.header_row is not None:
        if not 0 < reading.header_row <= len(rows):
            raise InputError(f"--header-row must be from 0 to {len(rows)} for {path}.")
        return reading.header_row, rows[reading.header_row - 1]

    def full(index: int) -> bool:
        unnamed_first = not rows[index][0] and filled[index] == usual - 1
        remark = rows[index][0].startswith("#") and len(rows[index]) != width
        return (
            (filled[index] >= usual or unnamed_first or filled[index] > max(2, 0.7 * usual))
            and not remark
            and len(rows[index]) >= max(filled) - 1
        )

    top = next((i for i in range(len(rows)) if filled[i] and full(i)), filled.index(max(filled)))
    header = rows[top]
    numbers = [cell for cell in header if NUMBER.fullmatch(cell)]
    counted = (
        len(numbers) > 1
        and all(n.isdigit() for n in numbers)
        and all(np.diff([int(n) for n in numbers]) > 0)
    )
    if len(numbers) * 2 >= filled[top] and not (counted and len(numbers) > 2):
        raise InputError(
            f"Row {top + 1} of {path} holds numbers where the column names should be. If the file "
            "has no header, use --header-row 0; otherwise give the header's row with --header-row."
        )
    if len(header) == width - 1 and all(row[-1] for row in rows[top + 1 :] if any(row)):
        header = ["", *header]  # As R writes row names.
    return top + 1, header


def _named(frame: pd.DataFrame, header: Sequence[object], path: Path) -> pd.DataFrame:
    """The cells under their names, without stray spaces, empty rows and empty unnamed columns."""
    columns, blank = {}, np.ones(len(frame), bool)
    for place, name in enumerate(" ".join(str(name).split()) for name in header):
        column = frame.iloc[:, place]
        if isinstance(column.dtype, pd.StringDtype):
            column = column.str.strip().fillna("")
        empty = (
            column == "" if isinstance(column.dtype, pd.StringDtype) else column.isna()
        ).to_numpy()
        if not name and empty.all():
            continue
        name = name or f"Unnamed: {place}"
        if name in columns:
            raise InputError(f"{path} has two columns named {name!r}. Rename one.")
        columns[name], blank = column, blank & empty
    table = pd.DataFrame(columns, copy=False)
    table = table[~blank] if blank.any() else table
    table.attrs.update(frame.attrs)
    if table.empty:
        raise InputError(f"{path} has a header but no rows.")
    return table
