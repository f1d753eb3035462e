"""Read a text table, such as a CSV file.

Arrow parses a file in which every line is one well-formed row. Any other file is parsed by
`records.py`, because Arrow and pandas silently join the rows between two stray quotation marks.
"""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from softmax_jax.data.features.features import Features, takes_stored_values
from softmax_jax.data.readers import records
from softmax_jax.data.readers.records import SPACES, Dialect, Record
from softmax_jax.data.readers.separators import NO_SEPARATOR, find_separator
from softmax_jax.data.readers.single_quotes import with_double_quotes
from softmax_jax.data.readers.text_files import read_text
from softmax_jax.data.reading import Reading
from softmax_jax.data.schema import WIDE, Schema, with_schema
from softmax_jax.data.tables.headers import SAMPLE_ROWS, find_header, named_cells
from softmax_jax.data.tables.wide import with_number_columns
from softmax_jax.errors import InputError

BLOCK_BYTES = 1 << 24  # How much text Arrow parses at a time.


def read_delimited(path: Path, reading: Reading, like: Features | None) -> pd.DataFrame:
    """The cells of a text table. The index holds the file's line numbers."""
    text = read_text(path, reading.encoding, copies=4)
    separator = find_separator(text, reading, like)
    text = text.rstrip() if separator == NO_SEPARATOR else with_double_quotes(text, separator)
    # A model that takes stored values was trained without quotation marks, between tabs too.
    dialect = Dialect(separator, literal_quotes=separator == "\t" and not takes_stored_values(like))

    def header_of(parsed: list[Record]) -> tuple[int, list[str]]:
        rows = [record.cells for record in parsed[:SAMPLE_ROWS]]
        return find_header(rows, path, reading.header_row, like)

    frame = None
    sample = dialect.first_records(text)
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


def _parse_with_arrow(text: str, separator: str, skipped: int, width: int) -> pa.Table | None:
    """Parse all cells as text. Returns None unless every line after the header is one record."""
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
    """Convert to pandas. In a wide table, the features that are plain numbers become floats."""
    if len(header) < WIDE or takes_stored_values(like):
        return table.to_pandas()
    as_text = [*reading.target, *reading.categorical, *reading.text]
    as_text += filter(None, reading.side_columns)
    if like is not None:
        as_text += [column.name for column in like.columns or () if column.kind != "number"]
    return with_number_columns(table, header, as_text, reading, separator)


def _frame_of_records(
    parsed: list[Record], width: int, dialect: Dialect, path: Path
) -> pd.DataFrame:
    """A frame of the records that are not blank. One of another width is refused."""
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
                f"{' | '.join(cells)[:80]!r}. {advice}Correct or remove that line."
            )
        rows[record.line] = cells[:width]
    return pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=str)
