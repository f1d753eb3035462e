"""Decide whether a column is a number, a date, a duration, a category, text, or no feature."""

import collections
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from softmax_jax.data.features.words import UNSPACED
from softmax_jax.data.folding import visible
from softmax_jax.data.spelling import abridged, capped, merge_key, spelled_alike, words_of
from softmax_jax.data.tables.cells import Cells
from softmax_jax.data.tables.codes import FEW_VALUES, HEAD_ROWS, why_codes
from softmax_jax.data.tables.dates import (
    FIRST_COMPACT_DATE,
    LAST_COMPACT_DATE,
    are_compact_dates,
    are_serial_dates,
    read_dates,
    read_durations,
)
from softmax_jax.errors import InputError, spelled
from softmax_jax.progress import bar

ID_HEADER = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|unnamed \d+|#|"
    r"(row|record|case|obs|observation|sample|serial|patient|customer|account|order|line|s) ?"
    r"(names?|no|nr|num|number|id|index)|row|obs|index|idx|key|no|nr"
)
PROSE = rf"\pL\S*\s[\s\S]*\pL|[{UNSPACED}]{{2}}"  # Two words, in the syntax of Arrow.
NUMBER_AND_UNIT = r"[-+]?\d[\d.,]* ?[A-Za-zµ°/²³]{1,6}"
FREE_TEXT, WITH_UNITS = "holds free text", "holds numbers with units"
MAX_SINGLE_NOTES = 3  # If more columns are left out for one reason, they share a note.
ID_VALUES = 50  # Under a header like an ID's, more different values than this are always IDs.
FREE_TEXT_VALUES = 10  # Free text has more different values than this.
SENTENCE_SPACES = 4  # Cells with this many spaces on average are sentences.


def read_features(
    cells: Cells, names: list[str], categorical: set[str], texts: set[str], chosen: set[str]
) -> tuple[dict[str, object], dict[str, str], list[str]]:
    """The values and the kind of each column that can be a feature, and notes on the others.

    Args:
        names: The columns to examine.
        categorical: Those that the user named as categories.
        texts: Those that the user named as text.
        chosen: Those that the user named as features, which are never left out.
    """
    X: dict[str, object] = {}
    kinds = {}
    left_out = collections.defaultdict(list)  # By reason.
    codes: list[str] = []  # Notes on columns of digits that are categories.
    undecided = [name for name in names if name not in categorical and name not in texts]
    plain = _plain_number_columns(cells, undecided)
    for name in bar("columns", names):
        if name in plain:
            kinds[name], X[name] = "number", plain[name]
            continue
        if name in texts:
            kinds[name], X[name] = "text", _required_text(cells, name)
            continue
        forced = name in chosen or name in categorical
        if not forced and (reason := _why_not_a_feature(cells, name)):
            left_out[reason].append(name)
            continue
        declared = name in categorical or cells.table[name].dtype == "category"
        is_key = not forced and _looks_like_id(name) and name.casefold().endswith("id")  # store_id
        if not (declared or is_key):
            if reason := why_codes(cells, name):
                codes.append(f"Column {name!r} holds codes, not quantities: {reason}.")
            elif quantity := read_quantity(cells, name):
                kinds[name], X[name] = quantity
                continue
        text = cells.text(name, literal=name in categorical)
        unrepeated = name not in categorical and _seldom_repeats(text)
        is_prose = unrepeated and _is_prose(text)
        if unrepeated and not forced:
            left_out[FREE_TEXT if is_prose else _what_else(text)].append(name)
        elif is_prose and not declared:
            kinds[name], X[name] = "text", text
        else:
            kinds[name], X[name] = "category", _categories(cells, name, text, name in categorical)
    if FREE_TEXT in left_out and all(
        pd.Series(own).nunique(dropna=False) == 1 for own in X.values()
    ):
        for name in left_out.pop(FREE_TEXT):  # It is the only possible feature.
            kinds[name], X[name] = "text", cells.text(name)
    notes = capped(codes, "columns hold codes")
    for reason, columns in left_out.items():
        notes += _left_out_notes(columns, reason)
    return X, kinds, notes


def one_case(cells: Cells, name: str, text: pd.Series) -> pd.Series:
    """Merge or keep spellings that differ only in case, as `case` says. Refuse them without it.

    Spellings that look the same are always merged.
    """
    counts, case = text.value_counts().to_dict(), cells.reading.case
    usual = spelled_alike(counts, visible if case == "keep" else merge_key)
    ambiguous = [
        (common, rare) for rare, common in usual.items() if visible(rare) != visible(common)
    ]
    if case == "merge" or not ambiguous:
        return text.map(lambda cell: usual.get(cell, cell)) if usual else text
    pairs = ", ".join(f"{common!r} and {rare!r}" for common, rare in ambiguous[:5])
    raise InputError(
        f"Column {name!r} of {cells.source} has values that differ only in letter case or a final "
        f"full stop: {pairs}. Use {spelled('case', 'merge')} if they mean the same, or "
        f"{spelled('case', 'keep')} if they do not."
    )


def _plain_number_columns(cells: Cells, names: list[str]) -> dict[str, Float[np.ndarray, " m"]]:
    """The number columns of a wide table that are certainly not empty, dates or IDs."""
    names, values = cells.stored_numbers(names)
    not_dates = np.count_nonzero(
        (values < FIRST_COMPACT_DATE) | (values > LAST_COMPACT_DATE), axis=1
    )
    return {
        name: column
        for name, column, count in zip(names, values, not_dates, strict=True)
        if count and "date" not in name.casefold() and not _looks_like_id(name)
    }


def _looks_like_id(name: str) -> bool:
    return bool(ID_HEADER.fullmatch(words_of(name)))


def _why_not_a_feature(cells: Cells, name: str) -> str | None:
    """The reason to leave a column out, if there is one.

    An ID needs both the header and the values of one: a column "no" of 0.31 is nitric oxide.
    """
    if _looks_like_id(name):
        text = cells.text(name)
        fractional = text.str.fullmatch(r"[-+]?\d*[.,]\d*[1-9]\d*").mean() > 0.5
        if not fractional and text.nunique() > min(len(text) / 2, ID_VALUES):
            return "holds row numbers or IDs"
    return "is empty" if cells.is_empty(name) else None


def _what_else(text: pd.Series) -> str:
    """What a column holds whose values seldom repeat, and are no prose."""
    cells = text[text != ""].head(HEAD_ROWS)
    return WITH_UNITS if cells.str.fullmatch(NUMBER_AND_UNIT).mean() > 0.5 else "holds IDs or codes"


def _left_out_notes(names: list[str], reason: str) -> list[str]:
    def advice(them: str) -> str:
        option = spelled("text" if reason == FREE_TEXT else "features")
        step = "Remove the units" if reason == WITH_UNITS else f"Name {them} in {option}"
        return f"{step} to use {them}."

    if len(names) <= MAX_SINGLE_NOTES:
        return [f"Column {name!r} is left out: it {reason}. {advice('it')}" for name in names]
    return [
        f"{len(names):,} columns are left out ({abridged(map(repr, names), 5)}): each {reason}. "
        + advice("them")
    ]


def _required_text(cells: Cells, name: str) -> pd.Series:
    if cells.is_empty(name):
        raise InputError(f"Column {name!r} of {cells.source} is empty, so it has no words.")
    return cells.text(name)


def _is_prose(text: pd.Series) -> bool:
    """Whether at least a quarter of the values have several words, as IDs do not."""
    distinct = pa.array(text[text != ""].drop_duplicates().head(HEAD_ROWS))
    return bool(np.asarray(pc.match_substring_regex(distinct, PROSE)).mean() >= 0.25)


def _seldom_repeats(text: pd.Series) -> bool:
    """Whether a column has too many different values for a category, or holds sentences."""
    present = text[text != ""]
    distinct = present.nunique()
    if distinct > max(len(present) / 2, FREE_TEXT_VALUES):
        return True
    spaces = present.drop_duplicates().str.count(" ")
    return bool(distinct > FEW_VALUES and spaces.mean() >= SENTENCE_SPACES)


def read_quantity(cells: Cells, name: str) -> tuple[str, object] | None:
    """The kind and the values of a column of numbers, dates or durations; None for any other."""
    column = cells.table[name]
    if column.dtype.kind == "b":
        return None
    if column.dtype.kind == "M":
        return "date", read_dates(cells, name)
    if column.dtype.kind == "m":
        return "duration", read_durations(cells, name)
    numbers = cells.plain_numbers(name)
    if numbers is None or np.isinf(numbers).any():
        numbers = cells.numbers(name)
    if numbers is not None:
        # A header such as "sales to date" names an amount.
        named_date = re.search(r"(?i)(\b|_)date(\b|_)", name) and not re.search("(?i)to.date", name)
        if (named_date and are_serial_dates(numbers)) or are_compact_dates(numbers):
            return "date", read_dates(cells, name, required=True)
        return "number", numbers
    if (days := read_dates(cells, name)) is not None:
        return "date", days
    if (durations := read_durations(cells, name)) is not None:
        return "duration", durations
    return None


def _categories(cells: Cells, name: str, text: pd.Series, literal: bool) -> pd.Categorical:
    """The column as a Categorical, which is ordered if the table declared its levels."""
    text = one_case(cells, name, text)
    if cells.table[name].dtype != "category":
        return pd.Categorical(text)
    declared = cells.categories(name, literal)
    return pd.Categorical(text, [*declared[declared != ""].unique(), ""], ordered=True)
