"""Unicode's rules for comparing text, whatever its letter case, composition or invisible marks."""

import functools
from typing import Any
from unicodedata import normalize


def visible(text: str) -> str:
    """Text as a reader sees it: composed, and without characters such as the soft hyphen."""
    return text if text.isascii() else normalize("NFC", _ignorable().sub("", text))


def caseless(label: Any) -> str:
    """A label or a name, for Unicode's canonical caseless match. It keeps m² apart from m2."""
    return normalize("NFC", normalize("NFD", visible(str(label))).casefold())


def nfkc_casefold(text: str) -> str:
    """Unicode's NFKC_Casefold, which also merges forms such as ﬁ with fi, and ² with 2."""
    return normalize("NFKC", normalize("NFKD", _ignorable().sub("", text)).casefold())


@functools.cache
def _ignorable() -> Any:
    import regex

    return regex.compile(r"\p{Default_Ignorable_Code_Point}+")
