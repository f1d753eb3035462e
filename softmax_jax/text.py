"""Write a user's text so that neither a terminal nor a spreadsheet runs it."""

import csv
import re
import types
from collections.abc import Iterable
from typing import IO, Any

SIGNED_NUMBER = re.compile(r"[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# A spreadsheet may skip spaces, control characters and a byte order mark before the sign.
FORMULA = re.compile(r"[\s\x00-\x1f\ufeff]*[-+=@]")
LINE_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"


def printable(text: object) -> str:
    """The text with control characters escaped, so that none can move a cursor or end a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def spreadsheet_cell(value: Any) -> Any:
    """The value, after an apostrophe if a spreadsheet would run it as a formula."""
    if isinstance(value, str) and FORMULA.match(value):
        return value if SIGNED_NUMBER.fullmatch(value) else "'" + value
    return value


def write_csv(file: IO[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write rows of cells as CSV that is safe to open. None is an empty cell."""
    # The writer quotes a line break only if its terminator holds it. So it gets them all, and
    # each line has them exchanged for a newline on its way to the file.
    lines = types.SimpleNamespace(write=lambda line: file.write(line[: -len(LINE_BREAKS)] + "\n"))
    writer = csv.writer(lines, lineterminator=LINE_BREAKS)
    writer.writerows(map(spreadsheet_cell, row) for row in rows)
