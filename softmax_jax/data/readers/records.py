"""Split delimited text into records and cells, without letting stray quotation marks join rows."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute

from softmax_jax.data.tables.headers import SAMPLE_ROWS, kind_of, usual_width
from softmax_jax.errors import InputError

SPACES = " "  # As a separator, it stands for any run of spaces and tabs.
SAMPLE_CHARACTERS, MIN_SAMPLE_ROWS = 2_000_000, 20
PROFILE_ROWS = 1000  # How many cells of a column are classified to learn its kind.
# Records that look like joined rows are accepted up to this share of all multi-line records.
MAX_SUSPECT_SHARE = 0.25
LINE = re.compile(r"[^\r\n]*")
LINE_END = re.compile(r"\r\n|\r|\n")
BETWEEN_QUOTES = r'"((?:[^"]++|"")*+)"'
QUOTED_START = re.compile(rf"\s*{BETWEEN_QUOTES}(.+)")
QUOTING_RULE = 'Remove the mark, or put the cell in quotation marks and double those in it: "5""".'


class Record(NamedTuple):
    """A row of the text.

    Attributes:
        line: The number of its first line.
        cells: Without the quotation marks around them.
        quoted: Its text as it was written, if that has a quotation mark; otherwise empty.
        unclosed: Whether a cell starts with a quotation mark that nothing closes.
    """

    line: int
    cells: list[str]
    quoted: str = ""
    unclosed: bool = False

    @property
    def is_multiline(self) -> bool:
        """Whether a quoted cell holds a line break."""
        return "\n" in self.quoted or "\r" in self.quoted

    @property
    def is_blank(self) -> bool:
        """Whether all its cells are empty."""
        return not any(map(str.strip, self.cells))


class Dialect(NamedTuple):
    """How a text marks its cells.

    Attributes:
        separator: The character between cells, or `SPACES`.
        literal_quotes: Whether quotation marks that do not enclose a whole cell are just text,
            as they are by the specification of tab-separated values.
    """

    separator: str
    literal_quotes: bool = False

    def records(self, text: str, line: int = 1) -> Iterator[Record]:
        """Parse the text. A cell counts as quoted only if it ends at its closing mark."""
        whole_record, each_cell = _patterns(self.separator)
        position = 0
        while position < len(text):
            written = _matched(LINE, text, position)
            if '"' in written:
                written = _matched(whole_record, text, position)
                yield self._quoted_record(line, written, each_cell)
                line += len(LINE_END.findall(written))
            else:
                yield Record(line, self.split(written))
            position += len(written)
            position += 2 if text.startswith("\r\n", position) else 1
            line += 1

    def first_records(self, text: str) -> list[Record]:
        """Enough records to show the layout of the text."""
        return list(itertools.islice(self.records(text), rows_to_examine(text)))

    def split(self, line: str) -> list[str]:
        """A line's cells, with quotation marks as ordinary characters."""
        if self.separator == SPACES:
            return re.findall(r"[^ \t]+", line)
        return line.split(self.separator)

    def _quoted_record(self, line: int, written: str, each_cell: re.Pattern[str]) -> Record:
        cells, unclosed = [], False
        for inside, cell in each_cell.findall(written + self.separator):
            if inside:
                cell = inside.replace('""', '"')
            elif not self.literal_quotes and cell.lstrip().startswith('"'):
                if parts := QUOTED_START.fullmatch(cell):
                    cell = parts[1].replace('""', '"') + parts[2]  # As spreadsheets read "a" b.
                else:
                    unclosed = True
            cells.append(cell)
        return Record(line, cells, written, unclosed)


def rows_to_examine(text: str) -> int:
    """How many rows are examined to find a file's layout. Fewer are taken if they are very long."""
    lines = max(text.count(end, 0, SAMPLE_CHARACTERS) for end in "\n\r")
    return min(max(lines + 1, MIN_SAMPLE_ROWS), SAMPLE_ROWS)


def _matched(pattern: re.Pattern[str], text: str, position: int) -> str:
    match = pattern.match(text, position)
    assert match is not None  # These patterns match the empty text too.
    return match.group()


def _padding(separator: str) -> str:
    """The characters that may stand around a cell."""
    return " " if separator == "\t" else " \t"


@functools.cache
def _patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Two patterns: one for a whole record, and one for a cell with the separator after it."""
    if separator == SPACES:
        cell = rf"(?>{BETWEEN_QUOTES}(?=[ \t\r\n]|\Z)|([^ \t\r\n]+))"
        return re.compile(rf"[ \t]*(?:{cell}[ \t]*)*+"), re.compile(cell)
    mark, pad = re.escape(separator), f"[{_padding(separator)}]*+"
    cell = rf"(?>{pad}{BETWEEN_QUOTES}{pad}(?=[{mark}\r\n]|\Z)|([^{mark}\r\n]*))"
    return re.compile(rf"{cell}(?:{mark}{cell})*+"), re.compile(cell + mark)


def is_plainly_quoted(raw: bytes, separator: str) -> bool:
    """Whether each quoted cell lies on one line, and has nothing else between its separators."""
    if b'"' not in raw:
        return True
    mark, pad = rf"\x{ord(separator):02x}", _padding(separator)
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[{pad}]*(?:[^"{pad}{mark}\r\n][^{mark}\r\n]*)?)'
    if separator == SPACES:
        cell = r'(?:"(?:[^"\r\n]|"")*"|(?:[^" \r\n][^ \r\n]*)?)'
    # Arrow's expressions run as an automaton, many times faster than Python's.
    whole = pa.scalar(raw, pa.large_binary())
    pattern = rf"\A(?:{cell}[{mark}\r\n])*{cell}\z"
    return bool(pyarrow.compute.match_substring_regex(whole, pattern).as_py())


def require_closed_quotes(records: list[Record], dialect: Dialect, path: Path) -> None:
    """Refuse a cell that opens a quotation and never closes it. Between tabs it is text."""
    stray = next((record for record in records if record.unclosed), None)
    if stray is None or dialect.separator == "\t":
        return
    message = f"Line {stray.line} of {path} has a quotation mark that is never closed properly: "
    message += f"{stray.quoted[:80]!r}. "
    if stray is not records[-1]:
        message += f"Line {stray.line + 1} would become part of that cell. "
    raise InputError(message + QUOTING_RULE)


def without_joined_rows(records: list[Record], dialect: Dialect, path: Path) -> list[Record]:
    """Catch two stray quotation marks that look like the ends of one multi-line cell.

    The sign is that several lines of the record are whole rows of the table. In tab-separated
    text those lines become rows. In other text that would break the quoting rules, so the file
    is refused, unless it has many other multi-line cells, which show that it was quoted properly.
    """
    single = [r.cells for r in records if not r.is_multiline and not r.is_blank]
    width = usual_width(single or [record.cells for record in records])
    is_row = _row_test([cells for cells in single if len(cells) == width])

    def rows_within(record: Record) -> list[Record]:
        lines = _each_line(record, dialect)
        filled = [line for line in lines if not line.is_blank]
        whole = [line.cells for line in filled if len(line.cells) == width]
        all_tabbed = dialect.separator == "\t" and len(whole) == len(filled)
        return lines if len(whole) >= 2 and (all_tabbed or sum(map(is_row, whole)) >= 2) else []

    multiline = {record.line: rows_within(record) for record in records if record.is_multiline}
    joined = [lines for lines in multiline.values() if lines]
    if dialect.separator == "\t":
        return [row for record in records for row in multiline.get(record.line) or [record]]
    if width > 1 and len(joined) > MAX_SUSPECT_SHARE * len(multiline):
        raise InputError(
            f"Line {joined[0][0].line} of {path} has a quotation mark that is closed only on line "
            f"{joined[0][-1].line}, which would join these rows into one. {QUOTING_RULE} If the "
            "cell really has several lines, save the table as a workbook or as Parquet."
        )
    return records


def _each_line(record: Record, dialect: Dialect) -> list[Record]:
    lines = enumerate(LINE_END.split(record.quoted), record.line)
    return [alone for number, line in lines for alone in dialect.records(line, number)]


def _row_test(rows: list[list[str]]) -> Callable[[list[str]], bool]:
    """Make a test of whether a line resembles these rows in its numbers, dates and levels."""

    @functools.cache
    def profile(place: int) -> tuple[set[str], str]:
        column = [row[place].strip() for row in rows]
        kinds = collections.Counter(map(kind_of, column[:: 1 + len(column) // PROFILE_ROWS]))
        seen = set(column)
        for kind in ("number", "date"):
            if kinds[kind] > (kinds.total() - kinds["missing"]) / 2:
                return seen, kind
        return seen, "level" if column and len(seen) <= len(column) / 2 else "text"

    def is_row(cells: list[str]) -> bool:
        alike = []
        for place, cell in enumerate(map(str.strip, cells)):
            seen, kind = profile(place)
            if kind != "text" and '"' not in cell:
                alike.append(cell in seen or kind_of(cell) in (kind, "missing"))
        ends_in_separator = len(alike) == 1 and not cells[-1].strip()  # As a line of prose may.
        return not ends_in_separator and (all(alike) or sum(alike) > len(alike) / 2)

    return is_row
