"""Signs that training data will mislead: a leak of the target, or a code among measurements."""

import math
import re
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.data.dataset import Dataset, is_table
from softmax_jax.data.labels import Labels
from softmax_jax.data.schema import Schema, with_schema
from softmax_jax.data.spelling import abridged
from softmax_jax.errors import spelled
from softmax_jax.runtime import hosts

MOST_NOTES = 5  # Of one kind. Further columns share a note.
MOST_ROWS, MOST_CELLS, LEAST_ROWS = 20_000, 4_000_000, 30  # That are searched for a leak.
MOST_TARGETS, MOST_STREAMED_CELLS = 20, 5_000_000
LEAST_MINORITY = 10  # With fewer rows outside the largest class, a column can match by chance.
# How much of the target a column must explain. A measurement can part classes well and honestly,
# as petal width does for irises, so it is allowed more than a column of a few values.
COPIES_CLASSES, FEW_VALUES_COPY_CLASSES, COPIES_NUMBERS = 0.97, 0.85, 0.98
FEW_VALUES = 12
CODE = re.compile(r"-[19]|-?9{2,}(8|\.9+|\.25)?|-?(7{3,}|8{3,})")
LEAST_MEASURED_VALUES = 5


def as_table(data: Dataset) -> Dataset | None:
    """The data with named columns, if it has any. Of a large streamed table it is a sample."""
    if is_table(data.X) or data.names is None or hosts.several():
        return data if is_table(data.X) else None
    import pandas as pd

    if (step := math.ceil(math.prod(data.X.shape) / MOST_STREAMED_CELLS)) > 1:
        data = data.take(np.arange(0, len(data), step)).replace(name=f"a sample of {data.name}")
    names = list(data.names or ())
    table = pd.DataFrame(np.asarray(data.X[: len(data)], float), columns=names, copy=False)
    return data.replace(X=with_schema(table, Schema(dict.fromkeys(names, "number"))))


def leak_notes(data: Dataset, labels: Labels, y: np.ndarray) -> list[str]:
    """On the columns of a table from which the target nearly follows."""
    names = [name for name, kind in data.schema.kinds.items() if kind != "text"]
    if not names or len(data) < LEAST_ROWS:
        return []
    count = min(MOST_ROWS, max(MOST_CELLS // len(names), 10 * LEAST_ROWS))
    rows = np.random.default_rng(0).permutation(len(data))[:count]  # Ties fall in a random order.
    values, notes = _as_numbers(data.X.iloc[rows], names), []
    for place, target in enumerate(y[rows].reshape(len(rows), -1).T[:MOST_TARGETS]):
        is_class = labels.kind != "real" and not (target % 1).any()
        copies = _copy_classes(values, target) if is_class else _copy_numbers(values, target)
        if found := [repr(name) for name, copy in zip(names, copies, strict=True) if copy]:
            what = f"the target {labels.targets[place]!r}" if labels.targets else "the target"
            subject = f"Column {found[0]}" if len(found) == 1 else f"Each of {abridged(found, 10)}"
            notes.append(
                f"{subject} nearly gives away {what}. If it is known only after the outcome, the "
                f"scores are too good to be true: leave it out with {spelled('drop')}."
            )
    return notes[:MOST_NOTES]


def code_notes(data: Dataset, labels: Labels, y: np.ndarray) -> list[str]:
    """On the number columns of a table that hold a code such as −999."""
    names = [name for name, kind in data.schema.kinds.items() if kind == "number"]
    values = data.X[names].to_numpy(float)
    if labels.kind == "real":
        names, values = [*names, *labels.targets], np.column_stack([values, y])
    ends = np.stack([np.fmin.reduce(values), np.fmax.reduce(values)], axis=1).tolist()
    found = [
        (names[j], code, values[:, j])
        for j, own in enumerate(ends)
        if any(map(looks_like_code, own))
        for code in codes_among(values[:, j])
    ]
    notes = []
    for name, code, column in found[:MOST_NOTES]:
        others = column[column != code]
        notes.append(
            f"Column {name!r} has {code:.15g} in {np.sum(column == code):,} of {len(data):,} rows, "
            f"while its other values run from {np.nanmin(others):.6g} to "
            f"{np.nanmax(others):.6g}. If that is a code for a missing value, say so with "
            f"{spelled('missing', f'{code:.15g}')}."
        )
    if rest := [repr(name) for name, _, _ in found[MOST_NOTES:]]:
        notes.append(f"{len(rest):,} more columns have such a code: {abridged(rest, 10)}.")
    return notes


def codes_among(values: Float[np.ndarray, " m"], least_rows: int = 2) -> list[float]:
    """The lowest or the highest value, if it is a usual code and lies apart from the others.

    A code of one or two digits must be in `least_rows` rows.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    found = []
    for end, inwards in ((0, 1), (-1, -1)) if len(distinct) > 2 else ():
        if not looks_like_code(code := float(distinct[end])):
            continue
        rest = _without_large_codes(distinct[::inwards][1:][::inwards])
        if len(rest) < (2 if abs(code) >= 99 else LEAST_MEASURED_VALUES):
            continue
        gap, span = max(rest[0] - code, code - rest[-1]), rest[-1] - rest[0]
        alone_below_zero = code < 0 <= rest[0] and (code <= -9 or rest[0] > span / 10)
        if (gap > span or alone_below_zero) and (counts[end] >= least_rows or abs(code) > 99):
            found.append(code)
    return found


def _without_large_codes(distinct: Float[np.ndarray, " d"]) -> Float[np.ndarray, " fewer"]:
    """One column may use several codes, such as 998 and 999."""
    ends = {*distinct[:2], *distinct[-2:]}
    return distinct[~np.isin(distinct, [v for v in ends if abs(v) > 99 and looks_like_code(v)])]


def looks_like_code(value: float) -> bool:
    """Whether a number is one that people write for "unknown"."""
    return CODE.fullmatch(f"{value:.15g}") is not None


def _as_numbers(table: Any, names: list[str]) -> Float[np.ndarray, "m c"]:
    """Some columns, with a number for each level of a category."""
    columns = table[names]
    codes = {name: own.cat.codes for name, own in columns.select_dtypes("category").items()}
    return columns.assign(**codes).to_numpy(float)


def _copy_classes(values: Float[np.ndarray, "m c"], y: np.ndarray) -> np.ndarray:
    """Whether rows that are neighbours in a column nearly always have the same class."""
    counts = np.unique(y, return_counts=True)[1]
    if len(y) - counts.max() < LEAST_MINORITY:
        return np.zeros(values.shape[1], bool)
    order = np.argsort(values, axis=0, kind="stable")
    changes = np.count_nonzero(np.diff(y[order], axis=0), axis=0) - (len(counts) - 1)
    by_chance = len(y) - np.sum(counts**2) / len(y) - (len(counts) - 1)
    steps = np.diff(np.take_along_axis(values, order, axis=0), axis=0)
    few = np.count_nonzero(steps > 0, axis=0) < max(FEW_VALUES, len(counts) + 1)
    return changes <= by_chance * (1 - np.where(few, FEW_VALUES_COPY_CLASSES, COPIES_CLASSES))


def _copy_numbers(values: Float[np.ndarray, "m c"], y: np.ndarray) -> np.ndarray:
    """Whether a column is nearly a straight line in the target, or in its ranks."""
    import pandas as pd

    if len(np.unique(y)) < 3:
        return _copy_classes(values, y)
    known = ~np.isnan(values)
    ranks = pd.DataFrame(values).rank().to_numpy(), pd.Series(y).rank().to_numpy()
    explained = np.fmax(_r2(values, y, known), _r2(*ranks, known))
    return (explained >= COPIES_NUMBERS) & (known.sum(axis=0) >= LEAST_ROWS)


def _r2(values: np.ndarray, y: np.ndarray, known: np.ndarray) -> Float[np.ndarray, " c"]:
    with np.errstate(all="ignore"):
        both = (np.where(known, own, 0.0) for own in (values, y[:, None]))
        x, target = (known * (own - own.sum(axis=0) / known.sum(axis=0)) for own in both)
        return np.sum(x * target, axis=0) ** 2 / np.sum(x**2, axis=0) / np.sum(target**2, axis=0)
