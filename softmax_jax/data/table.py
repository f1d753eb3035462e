"""From the cells of a table to a data set: which column is what, and of which kind."""

import collections
import difflib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from softmax_jax.data.cells import Cells, are_serial_dates
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features import Column, Features
from softmax_jax.data.labels import label_key
from softmax_jax.data.reading import Reading, listed
from softmax_jax.errors import InputError

ID_HEADER = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|unnamed \d+|#|"
    r"(row|record|case|obs|observation|sample|serial|patient|customer|account|order|line|s) ?"
    r"(names?|no|nr|num|number|id|index)|row|obs|index|idx|key|no|nr"
)


def find_column(table: pd.DataFrame, name: str, source: str) -> str:
    """The column of this name, or the only one that differs from it in letter case or spacing."""
    names = list(table.columns)
    if name in names:
        return name
    for fold in (
        lambda text: " ".join(text.casefold().split()),
        lambda text: re.sub(r"[\s_-]+", "", text.casefold()),
    ):
        if len(alike := [other for other in names if fold(other) == fold(name)]) == 1:
            return alike[0]
    close = difflib.get_close_matches(name, names, 3) or names[:30]
    raise InputError(
        f"{source} has no column {name!r}. It has "
        f"{', '.join(map(repr, close))}{', …' * (len(close) < len(names))}."
    )


def interpret(
    table: pd.DataFrame, source: str, reading: Reading, like: Features | None = None
) -> Dataset:
    """A data set whose X has a float column per number or date and a categorical one per category.

    With `like`, the columns and their kinds are those of a trained model.
    """
    table = table.rename(columns=str)
    if len(twice := table.columns[table.columns.duplicated()]):
        raise InputError(f"{source} has two columns named {twice[0]!r}. Rename one.")
    cells = Cells(table, source, reading)

    def found(names: Iterable[str | None]) -> list[str]:
        return find_columns(table, names, source)

    split_name, _, split_value = (reading.split or "").partition("=")
    targets = found(listed(reading.target))
    weight, group, split = (
        found([name or None]) for name in (reading.weight, reading.group, split_name)
    )
    notes: list[str] = []
    if like is not None and like.columns is not None:
        kinds = {column.name: column.kind for column in like.columns}
        X = {c.name: _read_as(cells, find_column(table, c.name, source), c) for c in like.columns}
    elif like is not None:
        aside = {*targets, *weight, *group, *split, *found(listed(reading.keep))}
        kinds = {name: "number" for name in table if name not in aside}
        X = {name: cells.numbers(name, required=True) for name in kinds}
    else:
        chosen, categorical = found(listed(reading.features)), found(listed(reading.categorical))
        if leaked := set(chosen) & set(targets):
            raise InputError(f"{leaked.pop()!r} is the target, so it cannot be a feature too.")
        unused = {
            *targets,
            *found(listed(reading.drop)),
            *([] if chosen else weight + group + split),
        }
        names = [name for name in chosen or table.columns if name not in unused]
        X, kinds = _read_features(cells, names, set(categorical), set(chosen), notes)
    frame = pd.DataFrame(X, table.index, copy=False)
    frame.attrs["kinds"] = kinds
    y = [read_target(cells, name) for name in targets]
    data = Dataset(
        frame,
        None if not y else y[0] if len(y) == 1 else np.column_stack([v.astype(object) for v in y]),
        _complete(cells, weight[0], cells.numbers(weight[0], required=True), "weight")
        if weight
        else None,
        _complete(cells, group[0], cells.text(group[0]).to_numpy(object), "group")
        if group
        else None,
        name=source,
        targets=tuple(targets),
        kept={name: _as_written(table[name]) for name in found(listed(reading.keep))},
        notes=tuple(notes),
    )
    return _split_off_test(data, cells, split[0], split_value) if split else data


def _as_written(column: pd.Series) -> np.ndarray:
    values = column if column.dtype.kind in "iufb" else column.astype(str)
    return values.to_numpy(object, na_value=None)


def find_columns(table: pd.DataFrame, names: Iterable[str | None], source: str) -> list[str]:
    """Several columns. "a,b" is two names, unless it is itself the name of a column."""
    parts = [
        part.strip()
        for name in names
        if name
        for part in ([name] if name in table else name.split(","))
    ]
    return [find_column(table, name, source) for name in parts]


def _read_features(
    cells: Cells, names: list[str], categorical: set[str], chosen: set[str], notes: list[str]
) -> tuple[dict[str, object], dict[str, str]]:
    X: dict[str, object] = {}
    kinds = {}
    for name in names:
        forced = name in chosen or name in categorical
        if not forced and (reason := _why_not_a_feature(cells, name)):
            notes.append(
                f"Column {name!r} is left out: it {reason}. Name it in --features to use it."
            )
            continue
        kinds[name], X[name] = _read_unknown(cells, name, name in categorical, forced)
        if kinds[name] == "text":
            notes.append(
                f"Column {name!r} is left out: it holds free text or IDs. Name it in "
                "--features to use it."
            )
            del kinds[name], X[name]
    if not X:
        raise InputError(f"No column of {cells.source} is left to be a feature. {' '.join(notes)}")
    return X, kinds


def _looks_like_id(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return bool(ID_HEADER.fullmatch(" ".join(re.findall(r"[^\W_]+|#", words.casefold()))))


def _why_not_a_feature(cells: Cells, name: str) -> str | None:
    """IDs are judged by header and values together: a "no" of 0.31 is nitric oxide."""
    if _looks_like_id(name):
        text = cells.text(name)
        fractional = text.str.fullmatch(r"[-+]?\d*[.,]\d*[1-9]\d*").mean() > 0.5
        if not fractional and text.nunique() > min(len(text) / 2, 50):
            return "holds row numbers or IDs"
    head = Cells(cells.table[[name]].head(20), cells.source, cells.reading)
    return "is empty" if not head.text(name).any() and not cells.text(name).any() else None


def _read_unknown(cells: Cells, name: str, categorical: bool, forced: bool) -> tuple[str, object]:
    dtype = cells.table[name].dtype
    coded = _looks_like_id(name) and name.casefold().endswith("id") and not forced
    if not (categorical or coded or isinstance(dtype, pd.CategoricalDtype) or dtype.kind == "b"):
        if dtype.kind != "M" and (numbers := cells.numbers(name)) is not None:
            serial = re.search(r"(?i)(\b|_)date(\b|_)", name) and are_serial_dates(numbers)
            # An amount "to date" is no date.
            if (serial and not re.search("(?i)to.date", name)) or _are_compact_dates(numbers):
                return "date", cells.days(name, required=True)
            return "number", numbers
        if (days := cells.days(name)) is not None:
            return "date", days
    text = cells.text(name)
    present = text[text != ""]
    distinct = present.nunique()
    wordy = distinct > 20 and present.drop_duplicates().str.count(" ").mean() >= 4
    if not forced and (wordy or distinct > max(len(present) / 2, 10)):
        return "text", None
    return "category", pd.Categorical(_one_case(cells, name, text))


def _are_compact_dates(numbers: np.ndarray) -> bool:
    """Whether all are like 20240113. Few other numbers of eight digits would be."""
    present = numbers[~np.isnan(numbers)]
    if (
        not len(present)
        or present.min() < 19000101
        or present.max() > 21001231
        or (present % 1).any()
    ):
        return False
    days = np.unique(present).astype(int).astype(str)
    return len(days) > 2 and bool(
        pd.to_datetime(days, format="%Y%m%d", errors="coerce").notna().all()
    )


def _read_as(cells: Cells, name: str, column: Column) -> object:
    """A column read as a trained one was, with its categories in the training spelling."""
    if column.kind != "category":
        return (cells.days if column.kind == "date" else cells.numbers)(name, required=True)
    known, text = set(column.known), cells.text(name)
    keys = collections.Counter(label_key(level.casefold()) for level in known)
    alike = {key: level for level in known if keys[key := label_key(level.casefold())] == 1}
    spelling = {
        v: v if v in known else alike.get(label_key(v.casefold()), v) for v in text.unique()
    }
    return pd.Categorical(text.map(spelling))


def _one_case(cells: Cells, name: str, text: pd.Series) -> pd.Series:
    """The text with spellings that differ only in case merged or kept, as the user chose."""
    counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spellings = pd.Series(counts.index, counts.index)
    usual = spellings.groupby(
        spellings.str.casefold().str.replace(r"(?<=\w)\.$", "", regex=True)
    ).transform("first")
    if cells.reading.case == "keep" or (usual == spellings).all():
        return text
    if cells.reading.case == "merge":
        return text.map(usual)
    pairs = ", ".join(f"{b!r} and {a!r}" for a, b in usual[usual != spellings].head(5).items())
    raise InputError(
        f"Column {name!r} of {cells.source} has values that differ only in letter case or a "
        f"final stop: {pairs}. "
        "Use --case merge if they mean the same, or --case keep if they do not."
    )


def read_target(cells: Cells, name: str) -> np.ndarray:
    """Numbers if the column holds them, unless it spells whole ones its own way, as +1 or 007."""
    if cells.table[name].dtype == bool:
        return cells.table[name].to_numpy()
    if name.casefold() in ",".join(listed(cells.reading.categorical)).casefold().split(","):
        text = cells.table[name].astype(str).fillna("").str.strip()
        return _complete(cells, name, _one_case(cells, name, text).to_numpy(object), "label")
    text = cells.text(name)
    _complete(cells, name, text.to_numpy(object), "label")
    few = text.nunique() <= 20
    try:
        numbers = cells.numbers(name)
    except InputError:
        if not few:
            raise
        numbers = None  # Classes such as 0, 1, 2 and 3+.
    if numbers is None or (few and np.isnan(numbers).any()):
        return _one_case(cells, name, text).to_numpy(object)
    _complete(cells, name, numbers, "label")
    own_spelling = text.str.fullmatch(r"\+\d+|0\d+").any() and text.str.fullmatch(r"[-+]?\d+").all()
    exact = np.abs(numbers).max() < 2**53
    if own_spelling and text.nunique() == len(np.unique(numbers)):
        return text.to_numpy(object)
    return numbers.astype(np.int64) if exact and (numbers == np.round(numbers)).all() else numbers


def _complete(cells: Cells, name: str, values: Any, what: str) -> np.ndarray:
    if (missing := pd.isna(values) | (values == "")).any():
        literal = " If that text is a real label, name the column in --categorical." * (
            what == "label"
        )
        raise cells.complaint(
            name, missing, f"is a missing {what}. Fill it in or remove the row.{literal}"
        )
    return values


def _split_off_test(data: Dataset, cells: Cells, name: str, value: str) -> Dataset:
    text = cells.text(name)
    values = list(text.unique())
    marked = text.isin(
        [v for v in values if label_key(v.casefold()) == label_key(value.strip().casefold())]
    ).to_numpy()
    if marked.all() or not marked.any():
        raise InputError(
            f"--split {name}={value} marks {'every' if marked.any() else 'no'} row as a test row. "
            f"Write COLUMN=VALUE, with one of {', '.join(map(repr, values[:10]))}."
        )
    test = data.take(np.flatnonzero(marked)).replace(name=f"the test rows of {data.name}", notes=())
    return data.take(np.flatnonzero(~marked)).replace(test=test)
