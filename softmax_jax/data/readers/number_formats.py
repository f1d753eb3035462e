"""The number formats of a workbook that change what a cell says: percentages and padded codes."""

import functools
import re

# Captures quoted text, an escaped character or a symbol. Skips [colours], [conditions] and padding.
TOKEN = re.compile(r'\[[^\]]*\]|[_*].|"([^"]*)"|\\(.)|(.)', re.DOTALL)
Section = tuple[tuple[str, bool], ...]  # Each piece, and whether it is a symbol rather than text.


class Percentage(float):
    """A number that was shown with a per cent sign."""


def as_shown(value: float, number_format: str) -> float | str:
    """A number as its sheet's CSV gives it, but not rounded: 12 for 12%, "00501" for a code."""
    sections = _sections(number_format)
    section = sections[1] if value < 0 and len(sections) > 1 else sections[0]
    if ("%", True) in section:
        return Percentage(f"{value * 100:.15g}")  # Spreadsheets keep 15 digits.
    if _is_code(section) and value >= 0 and value == int(value):
        return _padded(int(value), section)
    return value


@functools.cache
def _sections(number_format: str) -> list[Section]:
    """The parts between semicolons: for positive numbers, negative ones, zero and text."""
    sections: list[list[tuple[str, bool]]] = [[]]
    for quoted, escaped, symbol in TOKEN.findall(number_format):
        if symbol == ";":
            sections.append([])
        elif quoted or escaped or symbol:
            sections[-1].append((quoted or escaped or symbol, bool(symbol)))
    return [tuple(section) for section in sections]


@functools.cache
def _is_code(section: Section) -> bool:
    """Whether it is like 00000 or 000-00-0000: several forced digits, and no other symbol."""
    symbols = "".join(piece for piece, is_symbol in section if is_symbol)
    return symbols.count("0") > 1 and set(symbols) <= set("0-() ")


def _padded(value: int, section: Section) -> str:
    places = section.count(("0", True))
    digits = str(value).zfill(places)
    surplus = len(digits) - places  # Digits that do not fit go into the first place.
    each = iter([digits[: surplus + 1], *digits[surplus + 1 :]])
    return "".join(next(each) if token == ("0", True) else token[0] for token in section)
