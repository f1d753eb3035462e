"""Decide whether a column is a number, a date, a duration, a category, text, or no feature."""

import collections
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from softmax_jax.data.features.column import Column
from softmax_jax.data.features.words import UNSPACED
from softmax_jax.data.folding import visible
from softmax_jax.data.reading import Conventions
from softmax_jax.data.spelling import (
    abridged,
    capped,
    garbled,
    merge_key,
    places_among,
    spelled_alike,
    words_of,
)
from softmax_jax.data.tables.cells import Cells, are_serial_dates
from softmax_jax.data.tables.codes import FEW_VALUES, HEAD_ROWS, why_codes
from softmax_jax.errors import InputError, spelled
from softmax_jax.progress import bar

ID_HEADER = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|unnamed \d+|#|"
    r"(row|record|case|obs|observation|sample|serial|patient|customer|account|order|line|s) ?"
    r"(names?|no|nr|num|number|id|index)|row|obs|index|idx|key|no|nr"
)
PROSE = rf"\pL\S*\s[\s\S]*\pL|[{UNSPACED}]{{2}}"  # Two words, in the syntax of Arrow.
FREE_TEXT = "holds free text"
MOST_SINGLE_NOTES = 3  # More columns that are left out for one reason share a note.
ID_VALUES = 50  # Under a header like an ID's, more different values than this are always IDs.
FREE_TEXT_VALUES = 10  # Free text has more different values than this.
SENTENCE_SPACES = 4  # Cells with this many spaces on average are sentences.
FIRST_COMPACT_DATE, LAST_COMPACT_DATE = 1900_01_01, 2100_12_31


def read_features(
    cells: Cells,
    names: list[str],
    categorical: set[str],
    texts: set[str],
    chosen: set[str],
    notes: list[str],
) -> tuple[dict[str, object], dict[str, str]]:
    """The values and the kind of each column that can be a feature. `notes` names the others."""
    X: dict[str, object] = {}
    kinds = {}
    left_out = collections.defaultdict(list)  # By reason.
    codes: list[str] = []  # Notes on columns of digits that are categories.
    undecided = [name for name in names if name not in categorical and name not in texts]
    measurements = _plain_measurements(cells, undecided)
    for name in bar("columns", names):
        if name in measurements:
            kinds[name], X[name] = "number", measurements[name]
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
        if not (declared or is_key) and (quantity := read_quantity(cells, name, codes)):
            kinds[name], X[name] = quantity
            continue
        text = cells.text(name, literal=name in categorical)
        unrepeated = name not in categorical and _seldom_repeats(text)
        is_prose = unrepeated and _is_prose(text)
        if unrepeated and not forced:
            left_out[FREE_TEXT if is_prose else "holds IDs or codes"].append(name)
        elif is_prose and not declared:
            kinds[name], X[name] = "text", text
        else:
            kinds[name], X[name] = "category", _categories(cells, name, text, name in categorical)
    if FREE_TEXT in left_out and all(
        pd.Series(own).nunique(dropna=False) == 1 for own in X.values()
    ):
        for name in left_out.pop(FREE_TEXT):  # It is the only possible feature.
            kinds[name], X[name] = "text", cells.text(name)
    notes += capped(codes, "columns hold codes")
    for reason, columns in left_out.items():
        notes += _left_out_notes(columns, reason)
    if not X:
        raise InputError(f"No column of {cells.source} is left to be a feature. {' '.join(notes)}")
    return X, kinds


def read_like(
    cells: Cells, name: str, column: Column, literal: bool, conventions: Conventions
) -> object:
    """Read a column as the same kind as in training, with categories in the training spelling."""
    if column.kind in ("category", "binary"):
        return _known_categories(cells, name, column, literal, conventions)
    if column.kind == "text":
        return cells.text(name)
    read_before = cells.schema.kinds.get(name) == column.kind
    if column.kind != "number":
        if read_before and cells.table[name].dtype == float:
            return cells.table[name]  # It holds days already.
        parse = cells.days if column.kind == "date" else cells.durations
        return parse(name, required=True)
    values = np.asarray(cells.numbers(name, required=True))
    if not read_before and not conventions.by_value:
        _require_same_scale(cells, name, column, values)
    return values


def _require_same_scale(
    cells: Cells, name: str, column: Column, values: Float[np.ndarray, " m"]
) -> None:
    """Refuse fractions for a model of percentages, and the reverse. They differ a hundredfold."""
    if name in cells.percentages:
        doubtful = abs(values) > 1
        if column.unit != "%" and 0 < abs(column.fill) < 1 and doubtful.any():
            problem = "is a percentage, but training had fractions. Write it as one, such as 0.12."
            raise cells.cell_error(name, doubtful, problem)
    elif column.unit == "%" and abs(column.fill) > 1 and not (abs(values) > 1).any():
        doubtful = abs(values) % 1 > 0
        if doubtful.any():
            problem = "looks like a fraction, but training had percentages. Write it with a % sign."
            raise cells.cell_error(name, doubtful, problem)


def one_case(cells: Cells, name: str, text: pd.Series) -> pd.Series:
    """Merge or keep spellings that differ only in case, as `case` says. Refuse them without it.

    Spellings that look the same are always merged.
    """
    counts, case = text.value_counts().to_dict(), cells.reading.case
    usual = spelled_alike(counts, visible if case == "keep" else merge_key)
    in_doubt = [
        (common, rare) for rare, common in usual.items() if visible(rare) != visible(common)
    ]
    if case == "merge" or not in_doubt:
        return text.map(lambda cell: usual.get(cell, cell)) if usual else text
    pairs = ", ".join(f"{common!r} and {rare!r}" for common, rare in in_doubt[:5])
    raise InputError(
        f"Column {name!r} of {cells.source} has values that differ only in letter case or a final "
        f"stop: {pairs}. Use {spelled('case', 'merge')} if they mean the same, or "
        f"{spelled('case', 'keep')} if they do not."
    )


def _plain_measurements(cells: Cells, names: list[str]) -> dict[str, Float[np.ndarray, " m"]]:
    """The number columns of a wide table that can be neither empty, nor dates, nor IDs."""
    names, values = cells.stored_numbers(names)
    undated = np.count_nonzero((values < FIRST_COMPACT_DATE) | (values > LAST_COMPACT_DATE), axis=1)
    return {
        name: column
        for name, column, plain in zip(names, values, undated, strict=True)
        if plain and "date" not in name.casefold() and not _looks_like_id(name)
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


def _left_out_notes(names: list[str], reason: str) -> list[str]:
    option = spelled("text" if reason == FREE_TEXT else "features")
    if len(names) <= MOST_SINGLE_NOTES:
        return [
            f"Column {name!r} is left out: it {reason}. Name it in {option} to use it."
            for name in names
        ]
    return [
        f"{len(names):,} columns are left out ({abridged(map(repr, names), 5)}): each {reason}. "
        f"Name them in {option} to use them."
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


def read_quantity(cells: Cells, name: str, notes: list[str]) -> tuple[str, object] | None:
    """The kind and the values of a column of numbers, dates or durations; None for any other."""
    column = cells.table[name]
    if column.dtype.kind == "b":
        return None
    if column.dtype.kind == "M":
        return "date", cells.days(name)
    if column.dtype.kind == "m":
        return "duration", cells.durations(name)
    numbers = cells.plain_numbers(name)
    if column.dtype.kind == "O" and (reason := why_codes(cells, name, numbers)):
        notes.append(f"Column {name!r} holds codes, not quantities: {reason}.")
        return None
    if numbers is None or np.isinf(numbers).any():
        numbers = cells.numbers(name)
    if numbers is not None:
        # A header such as "sales to date" names an amount.
        named_date = re.search(r"(?i)(\b|_)date(\b|_)", name) and not re.search("(?i)to.date", name)
        if (named_date and are_serial_dates(numbers)) or _are_compact_dates(numbers):
            return "date", cells.days(name, required=True)
        return "number", numbers
    if (days := cells.days(name)) is not None:
        return "date", days
    if (durations := cells.durations(name)) is not None:
        return "duration", durations
    return None


def _are_compact_dates(numbers: np.ndarray) -> bool:
    """Whether all are valid dates such as 20240113, which other numbers seldom are by chance."""
    present = numbers[~np.isnan(numbers)]
    in_range = (present >= FIRST_COMPACT_DATE) & (present <= LAST_COMPACT_DATE)
    if not in_range.all() or (present % 1).any():
        return False
    days = np.unique(present).astype(int).astype(str)
    return len(days) > 2 and not pd.to_datetime(days, format="%Y%m%d", errors="coerce").hasnans


def _categories(cells: Cells, name: str, text: pd.Series, literal: bool) -> pd.Categorical:
    """The column as a Categorical, which is ordered if the table declared its levels."""
    text = one_case(cells, name, text)
    if cells.table[name].dtype != "category":
        return pd.Categorical(text)
    declared = cells.categories(name, literal)
    return pd.Categorical(text, [*declared[declared != ""].unique(), ""], ordered=True)


def _known_categories(
    cells: Cells, name: str, column: Column, literal: bool, conventions: Conventions
) -> pd.Categorical:
    stored = cells.table[name]
    dtype = stored.cat.categories.dtype if stored.dtype == "category" else stored.dtype
    text = cells.text(name, literal)
    known = [level for level in column.known if level]
    if not known:
        return pd.Categorical(text)
    codes, values = pd.factorize(text)
    places = np.array(places_among(known, values, conventions, written=dtype.kind not in "iuf"))
    if conventions.by_value and (places < 0).any():
        firsts = stored.iloc[np.unique(codes, return_index=True)[1]].astype(str).fillna("")
        misread = Cells(firsts.map(garbled).to_frame(name), cells.source, cells.reading).text(name)
        places = np.where(places < 0, places_among(known, misread, conventions), places)
    matched = [value if i < 0 else known[i] for value, i in zip(values, places, strict=True)]
    return pd.Categorical(matched).take(codes)
