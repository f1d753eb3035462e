"""Find the columns that an option or a model names, whatever their letter case and spacing."""

import collections
import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator

from softmax_jax.data.features.features import Features, column_names_of
from softmax_jax.data.folding import caseless
from softmax_jax.data.reading import IfPresent, Reading
from softmax_jax.data.spelling import abridged, unquoted
from softmax_jax.errors import InputError


def find_column(table: Iterable[str], name: str, source: str) -> str:
    """The column of this name, or the only one that differs from it in letter case or spacing."""
    if name in table:
        return name
    names = list(table)
    for fold in (lambda text: " ".join(caseless(text).split()), bare_name):
        if len(alike := [other for other in names if fold(other) == fold(name)]) == 1:
            return alike[0]
    close = difflib.get_close_matches(name, names, 3)
    shown = abridged(map(repr, dict.fromkeys([*close, *names])), len(close) or 30)
    raise InputError(f"{source} has no column {name!r}. It has {shown}.")


def find_columns(table: Iterable[str], names: Iterable[str | None], source: str) -> list[str]:
    """Find several columns. "a,b" is two names, unless it is itself the name of a column."""
    wanted = (n for n in names if not isinstance(n, IfPresent) or present_columns(table, [n]))
    return [find_column(table, name, source) for name in _split_at_commas(table, wanted)]


def find_model_columns(table: Iterable[str], like: Features, source: str) -> list[str]:
    """Find each column of a model. It may have thousands, so the table's names are indexed."""
    index = collections.defaultdict(list)
    for name in table:
        index[bare_name(name)].append(name)
    matches = ((name, index[bare_name(name)]) for name in column_names_of(like))
    return [one[0] if len(one) == 1 else find_column(table, name, source) for name, one in matches]


def used_columns(
    table: Iterable[str], source: str, reading: Reading, like: Features | None
) -> list[str]:
    """The columns that may be features, and those that the options give another role."""
    features = column_names_of(like) or reading.features
    if not features:
        dropped = find_columns(table, reading.drop, source)
        features = [name for name in table if name not in dropped]
    used = [*reading.target, *reading.side_columns, *features, *reading.text]
    return find_columns(table, used, source)


def present_columns(table: Iterable[str], names: Iterable[str]) -> set[str]:
    """Find those of the named columns that the table has. New data may lack the target."""
    found = set()
    for name in _split_at_commas(table, names):
        with contextlib.suppress(InputError):
            found.add(find_column(table, name, ""))
    return found


def bare_name(name: str) -> str:
    """A name in lower case, without quotation marks, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", unquoted(caseless(name)))


def _split_at_commas(table: Iterable[str], names: Iterable[str | None]) -> Iterator[str]:
    for name in filter(None, names):
        yield from map(str.strip, [name] if name in table else name.split(","))
