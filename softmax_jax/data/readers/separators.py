"""Find which character separates the cells of a text table."""

import collections
import itertools
import re

from softmax_jax.data.features.features import Features, column_names_of, only_text_column
from softmax_jax.data.folding import caseless
from softmax_jax.data.readers import records
from softmax_jax.data.readers.formats import asked_format
from softmax_jax.data.readers.records import SPACES, Dialect
from softmax_jax.data.reading import Reading

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"  # For a single column of texts, which may contain any of the separators.


def find_separator(text: str, reading: Reading, like: Features | None) -> str:
    """The separator that the user gave, or else the one that gives most lines the same width."""
    if reading.separator is not None:
        return reading.separator
    first_line = text[:1000].lstrip().partition("\n")[0].strip('" \t\r')
    if caseless(first_line) == caseless(only_text_column(like) or "\n"):
        return NO_SEPARATOR
    if asked_format(reading) == "tsv":
        return "\t"
    samples = {
        separator: [record.cells for record in Dialect(separator).first_records(text)]
        for separator in SEPARATORS
    }
    first_lines = itertools.islice(re.finditer(r"[^\r\n]+", text), records.rows_to_examine(text))
    lines = [line for match in first_lines if not (line := match.group()).isspace()]
    # Commas that only ever stand between digits may be decimal marks, so they lose a tie.
    decimal = _only_decimal_commas(lines)

    def rank(separator: str) -> tuple[int, bool, int]:
        count, width = _commonest_width(samples[separator])
        return count, not (separator == "," and decimal), width

    best = max(SEPARATORS, key=rank)
    if not _spaces_separate(lines, best):
        return best
    # A column that is asked for by a name with a space in it shows that spaces do not separate.
    names = [*reading.target, *column_names_of(like)]
    cells = {caseless(cell).strip() for row in samples[best] for cell in row}
    return best if any(" " in name and caseless(name) in cells for name in names) else SPACES


def _only_decimal_commas(lines: list[str]) -> bool:
    return not any(re.search(r"\D,|,\D", line) for line in lines)


def _commonest_width(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells above one, and what that number is."""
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
    spaced_count, spaced_width = _commonest_width(spaced)
    count, width = _commonest_width(rows)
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
