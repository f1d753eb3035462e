"""Signs that training data will mislead: a leak of the target, or a code among measurements."""

import itertools
import math
import re
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.data.dataset import Dataset, is_table
from softmax_jax.data.labels import Labels
from softmax_jax.data.schema import Schema, with_schema
from softmax_jax.data.spelling import abridged, capped
from softmax_jax.errors import spelled
from softmax_jax.runtime import hosts

MOST_ROWS, MOST_CELLS, LEAST_ROWS = 20_000, 4_000_000, 30  # That are searched for a leak.
MOST_TARGETS, MOST_STREAMED_CELLS = 20, 5_000_000
LEAST_MINORITY = 10  # With fewer rows outside the largest class, a column can match by chance.
# How much of the target a column must explain. A measurement can part classes well and honestly,
# as petal width does for irises, so it is allowed more than a column of a few values.
COPIES_CLASSES, FEW_VALUES_COPY_CLASSES, COPIES_NUMBERS = 0.97, 0.85, 0.98
FEW_VALUES, MOSTLY_TIED = 12, 0.8
# A value that only one class has gives that class away, if half of its rows and so many have it.
LEAST_MARKED_ROWS = 20
CODE = re.compile(r"0|-[1-9]|-?9+[6-9](\.9+|\.25)?|-?(7{3,}|8{3,})|-(77|88|32768)|32767|65535")
MOST_CODES, LEAST_MEASURED_VALUES = 4, 5  # At one end of a column; beside a small code.
# 0 is a code if it is this rare, and lies this part of a range below so many other values.
RARE_ZEROS, ZERO_GAP, LEAST_VALUES_BESIDE_ZERO = 0.1, 0.25, 20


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
    return capped(notes, "targets are given away too")


def code_notes(data: Dataset, labels: Labels, y: np.ndarray) -> list[str]:
    """On the number columns of a table that hold a code such as −999."""
    names = [name for name, kind in data.schema.kinds.items() if kind == "number"]
    values = data.X[names].to_numpy(float)
    if labels.kind == "real":
        names, values = [*names, *labels.targets], np.column_stack([values, y])
    ends = np.stack([np.fmin.reduce(values), np.fmax.reduce(values)], axis=1).tolist()
    notes = []
    for name, column, own in zip(names, values.T, ends, strict=False):
        if any(map(looks_like_code, own)) and (codes := codes_among(column)):
            is_code, written = np.isin(column, codes), [f"{code:.15g}" for code in codes]
            advice = " ".join(spelled("missing", code) for code in written if code != "0")
            advice = f"say so with {advice}" if advice else "empty those cells"
            notes.append(
                f"Column {name!r} has {' or '.join(written)} in {is_code.sum():,} of "
                f"{len(data):,} rows, while its other values run from "
                f"{np.nanmin(column[~is_code]):.6g} to {np.nanmax(column[~is_code]):.6g}. If that "
                f"stands for a missing value, {advice}."
            )
    return capped(notes, "columns have such a code")


def codes_among(values: Float[np.ndarray, " m"], least_rows: int = 2) -> list[float]:
    """The lowest or the highest values, if they are usual codes and lie apart from the others.

    Codes of one or two digits must be in `least_rows` rows.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    lowest, highest = distinct[distinct < 0][:MOST_CODES], distinct[distinct > 0][::-1][:MOST_CODES]
    low, high = (
        list(itertools.takewhile(looks_like_code, end.tolist())) for end in (lowest, highest)
    )
    if len(rest := distinct[len(low) : len(distinct) - len(high)]) < 2:
        return []
    found = []
    for codes, rows in ((low, counts[: len(low)]), (high, counts[len(counts) - len(high) :])):
        if (
            codes
            and (rows.sum() >= least_rows or abs(codes[0]) > 99)
            and _lies_apart(codes[-1], rest)
        ):
            found += codes
    rare_zeros = distinct[0] == 0 and 1 < counts[0] <= RARE_ZEROS * counts.sum()
    if (
        rare_zeros
        and len(rest) > LEAST_VALUES_BESIDE_ZERO
        and rest[1] > ZERO_GAP * np.ptp(rest[1:])
    ):
        found.append(0.0)
    return sorted(found)


def _lies_apart(code: float, rest: Float[np.ndarray, " values"]) -> bool:
    gap, span = max(rest[0] - code, code - rest[-1]), rest[-1] - rest[0]
    if len(rest) < LEAST_MEASURED_VALUES and abs(code) < 99:
        return bool(gap > 3 * span)
    continues_a_count = gap == 1 and not (rest % 1).any()
    return bool(gap > span or (code < 0 <= rest[0] and not continues_a_count))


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
    ordered, changes = np.take_along_axis(values, order, axis=0), np.diff(y[order], axis=0) != 0
    tied = (ordered[1:] == ordered[:-1]) | np.isnan(ordered[:-1])
    by_chance, borders = 1 - np.sum((counts / len(y)) ** 2), len(counts) - 1
    few = np.count_nonzero(~tied, axis=0) < max(FEW_VALUES, len(counts) + 1)
    allowed = by_chance * (1 - np.where(few, FEW_VALUES_COPY_CLASSES, COPIES_CLASSES))
    in_order = changes.sum(axis=0) - borders <= allowed * (len(y) - borders / by_chance)
    # The levels of a category may each belong to one class, but in no order.
    within_levels = np.sum(changes & tied, axis=0) <= allowed * tied.sum(axis=0)
    found = in_order | (within_levels & (tied.mean(axis=0) > MOSTLY_TIED))
    return found | _mark_one_class(values, y) if len(counts) == 2 else found


def _mark_one_class(values: Float[np.ndarray, "m c"], y: np.ndarray) -> np.ndarray:
    """Whether one of two classes always has the same value, and most of the other does not."""
    found = np.zeros(values.shape[1], bool)
    for label in np.unique(y):
        own, other = (np.nan_to_num(values[rows], nan=np.inf) for rows in (y == label, y != label))
        marked = np.count_nonzero(other != own[0], axis=0)
        # That a rare class lacks a common value is no leak.
        enough = len(own) >= max(len(other) / 2, LEAST_MARKED_ROWS)
        found |= (
            enough
            & (own == own[0]).all(axis=0)
            & (marked >= max(len(other) / 2, LEAST_MARKED_ROWS))
        )
    return found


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
