"""Delimited text with single quotation marks around its cells, as Weka and SQL clients write it."""

import re

from softmax_jax.data.readers.records import BETWEEN_QUOTES, Dialect

SAMPLE_CHARACTERS = 500_000
BETWEEN_SINGLE_QUOTES = r"'(?P<inside>(?:\\.|[^\\\r\n])*?)'"
ESCAPED = re.compile(r"""\\([\\'"%])|'(')""")


def with_double_quotes(text: str, separator: str) -> str:
    """The text with double marks in place of single ones, if its first lines quote cells that way.

    They do not if a cell starts with an apostrophe that nothing closes, such as '007, or if the
    marks would make the rows uneven.
    """
    sample = text[: text.find("\n", SAMPLE_CHARACTERS) + 1 or len(text)]
    if "'" not in sample:
        return text
    mark = re.escape(separator)
    start, end = rf"(?<![^{mark}\r\n]) *", rf"(?= *(?:[{mark}\r\n]|\Z))"
    quoted = re.compile(
        rf"{start}(?:{BETWEEN_QUOTES}{end}|{BETWEEN_SINGLE_QUOTES}{end}|(?P<open>'))"
    )
    if any(cell["open"] for cell in quoted.finditer(sample)):
        return text
    changed = quoted.sub(_requoted, sample)
    if changed == sample or _widths(changed, separator) > _widths(sample, separator):
        return text
    return quoted.sub(_requoted, text)


def _requoted(cell: re.Match[str]) -> str:
    if cell["inside"] is None:
        return cell[0]
    return '"' + ESCAPED.sub(r"\1\2", cell["inside"]).replace('"', '""') + '"'


def _widths(text: str, separator: str) -> int:
    """How many different numbers of cells the rows have."""
    return len({len(row.cells) for row in Dialect(separator).records(text) if not row.is_blank})
