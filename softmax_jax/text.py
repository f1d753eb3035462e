"""Users' text on its way out. It stays text in a terminal and in a spreadsheet."""

import csv
import re
from collections.abc import Iterable
from typing import IO, Any

SIGNED_NUMBER = re.compile(r"[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def printable(text: object) -> str:
    """With control characters spelled out, so that none can move a cursor or end a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def spreadsheet_cell(value: Any) -> Any:
    """With an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return value if SIGNED_NUMBER.fullmatch(value) else "'" + value
    return value


def write_csv(file: IO[str], rows: Iterable[Iterable[Any]]) -> None:
    """Rows of cells as CSV that is safe to open. None is an empty cell."""
    csv.writer(file, lineterminator="\n").writerows(map(spreadsheet_cell, row) for row in rows)
