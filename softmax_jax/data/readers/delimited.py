"""Tables in text, with commas, semicolons, tabs, bars or runs of spaces between the cells."""

import collections
import itertools
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from softmax_jax.data.features.features import (
    Features,
    column_names_of,
    is_format_1,
    only_text_column,
)
from softmax_jax.data.folding import caseless
from softmax_jax.data.readers import records
from softmax_jax.data.readers.containers import read_text
from softmax_jax.data.readers.formats import asked_format
from softmax_jax.data.readers.records import SPACES, Dialect, Record
from softmax_jax.data.readers.single_quotes import with_double_quotes
from softmax_jax.data.reading import Reading
from softmax_jax.data.schema import WIDE, Schema, with_schema
from softmax_jax.data.tables.headers import SAMPLE_ROWS, find_header, named_cells
from softmax_jax.data.tables.wide import with_number_columns
from softmax_jax.errors import InputError

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"  # For a single column of texts, which may hold any of those.
SAMPLE_CHARACTERS, LEAST_SAMPLE_ROWS = 2_000_000, 20
BLOCK_BYTES = 1 << 24  # How much text Arrow parses at a time.


def read_delimited(path: Path, reading: Reading, like: Features | None) -> pd.DataFrame:
    """The cells of a text table. The index holds the file's line numbers."""
    text = read_text(path, reading.encoding, copies=4)
    separator = _separator(text, reading, like)
    text = text.rstrip() if separator == NO_SEPARATOR else with_double_quotes(text, separator)
    # Models of format 1 were trained with the quotation marks removed, between tabs too.
    dialect = Dialect(separator, literal_quotes=separator == "\t" and not is_format_1(like))

    def header_of(parsed: list[Record]) -> tuple[int, list[str]]:
        rows = [record.cells for record in parsed[:SAMPLE_ROWS]]
        return find_header(rows, path, reading.header_row, like)

    frame = None
    sample = _sample(text, dialect)
    if not any(record.is_multiline for record in sample):
        top, header = header_of(sample)
        if (table := _parse_with_arrow(text, separator, top, len(header))) is not None:
            frame = _as_frame(table, header, separator, reading, like)
            frame = frame.set_axis(frame.index + top + 1)
    if frame is None:
        parsed = records.without_joined_rows(list(dialect.records(text)), dialect, path)
        top, header = header_of(parsed)
        records.require_closed_quotes(parsed[max(top - 1, 0) :], dialect, path)
        frame = _frame_of_records(parsed[top:], len(header), dialect, path)
    return with_schema(named_cells(frame, header, path, like), Schema(separator=separator))


def _sample(text: str, dialect: Dialect) -> list[Record]:
    return list(itertools.islice(dialect.records(text), _sample_rows(text)))


def _sample_rows(text: str) -> int:
    """How many rows show a file's layout. Where they are very long, a few will do."""
    lines = max(text.count(end, 0, SAMPLE_CHARACTERS) for end in "\n\r")
    return min(max(lines + 1, LEAST_SAMPLE_ROWS), SAMPLE_ROWS)


def _parse_with_arrow(text: str, separator: str, skipped: int, width: int) -> pa.Table | None:
    """The fast path. Returns None unless every line after the header is one whole record."""
    if not separator.isascii() or (separator == SPACES and "\t" in text):
        return None
    raw = text.encode()
    if not records.is_plainly_quoted(raw, separator):
        return None
    names = [str(i) for i in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(raw),
            pyarrow.csv.ReadOptions(skip_rows=skipped, column_names=names, block_size=BLOCK_BYTES),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    lines = raw.count(b"\n") + (0 if raw.endswith(b"\n") else 1)
    return table if table.num_rows + skipped == lines else None


def _as_frame(
    table: pa.Table, header: list[str], separator: str, reading: Reading, like: Features | None
) -> pd.DataFrame:
    """Of a wide table, the columns that can only be number features are parsed right away."""
    if len(header) < WIDE or is_format_1(like):
        return table.to_pandas()
    as_text = [*reading.target, *reading.categorical, *reading.text]
    as_text += filter(None, reading.side_columns)
    if like is not None:
        as_text += [column.name for column in like.columns or () if column.kind != "number"]
    return with_number_columns(table, header, as_text, reading, separator)


def _frame_of_records(
    parsed: list[Record], width: int, dialect: Dialect, path: Path
) -> pd.DataFrame:
    rows = {}
    for record in parsed:
        if record.is_blank and dialect.separator != NO_SEPARATOR:
            continue
        cells = record.cells
        if len(cells) < width and record.quoted and dialect.separator == "\t":
            # Two stray marks on one line have hidden the tabs between them.
            cells = cells if record.is_multiline else dialect.split(record.quoted)
        if len(cells) < width or any(map(str.strip, cells[width:])):
            advice = "Look for a stray quotation mark. " if record.quoted else ""
            raise InputError(
                f"Line {record.line} of {path} has {len(cells)} cells, but the header has {width}: "
                f"{' | '.join(cells)[:80]!r}. {advice}Mend or remove that line."
            )
        rows[record.line] = cells[:width]
    return pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=str)


def _separator(text: str, reading: Reading, like: Features | None) -> str:
    """The separator that the user gave, or else the one that gives most lines the same width."""
    if reading.separator is not None:
        return reading.separator
    first_line = text[:1000].lstrip().partition("\n")[0].strip('" \t\r')
    if caseless(first_line) == caseless(only_text_column(like) or "\n"):
        return NO_SEPARATOR
    if asked_format(reading) == "tsv":
        return "\t"
    samples = {
        separator: [record.cells for record in _sample(text, Dialect(separator))]
        for separator in SEPARATORS
    }
    first_lines = itertools.islice(re.finditer(r"[^\r\n]+", text), _sample_rows(text))
    lines = [line for match in first_lines if not (line := match.group()).isspace()]
    # Commas that only ever stand between digits may be decimal marks, so they lose a tie.
    decimal = _only_decimal_commas(lines)

    def merit(separator: str) -> tuple[int, bool, int]:
        count, width = _agreement(samples[separator])
        return count, not (separator == "," and decimal), width

    best = max(SEPARATORS, key=merit)
    if not _spaces_separate(lines, best):
        return best
    # A column that is asked for by a name with a space in it shows that spaces do not separate.
    names = [*reading.target, *column_names_of(like)]
    cells = {caseless(cell).strip() for row in samples[best] for cell in row}
    return best if any(" " in name and caseless(name) in cells for name in names) else SPACES


def _only_decimal_commas(lines: list[str]) -> bool:
    return not any(re.search(r"\D,|,\D", line) for line in lines)


def _agreement(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows have the most usual number of cells, other than one, and that number."""
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return count, width


def _spaces_separate(lines: list[str], separator: str) -> bool:
    """Whether runs of spaces make a better table than the best other separator does.

    Spaces are common inside cells, so it is not enough that they give more lines the same width.
    Each line is parsed alone, so that a stray quotation mark cannot change the count.
    """
    spaced, rows = (
        [record.cells for line in lines for record in Dialect(mark).records(line)]
        for mark in (SPACES, separator)
    )
    spaced_count, spaced_width = _agreement(spaced)
    count, width = _agreement(rows)
    if spaced_count < count or 2 * spaced_count <= sum(line[0] != "#" for line in lines):
        return False
    unquoted = [re.sub(r'(?<!\S)"[^"]*"(?!\S)', '""', line) for line in lines]
    if 2 * sum(separator in line for line in unquoted) <= spaced_count:
        return True
    if separator == ",":  # They may all be decimal commas, in which case the header has none.
        return spaced_count > count and _only_decimal_commas(lines)
    if separator != "\t":
        return False
    tabbed = [row for row in rows if len(row) > 1 and any(row)]
    padded = sum(bool(re.search(r"\d {2,}[-\d]", line)) for line in lines)
    uneven = any(len(row) != width for row in tabbed) and spaced_count >= len(tabbed)
    return uneven or (spaced_width > width and 2 * padded > len(lines))
