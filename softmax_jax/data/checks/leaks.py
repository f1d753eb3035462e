"""Features that give the target away."""

from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels.labels import Labels
from softmax_jax.data.spelling import abridged, capped
from softmax_jax.errors import spelled

MOST_ROWS, MOST_CELLS = 20_000, 4_000_000  # A larger table is sampled.
LEAST_ROWS = 30  # A smaller table is not searched.
MOST_TARGETS = 20
LEAST_MINORITY = 10  # With fewer rows outside the largest class, a column can match by chance.
# How much of the target a column must explain. A measurement can separate classes legitimately,
# as petal width does for irises, so it is allowed more than a column of a few values.
COPIES_CLASSES, FEW_VALUES_COPY_CLASSES, COPIES_NUMBERS = 0.97, 0.85, 0.98
FEW_VALUES, MOSTLY_TIED = 12, 0.8
# Values that only one class has give it away, if half of its rows and at least this many have them.
LEAST_MARKED_ROWS = 20


def leak_notes(data: Dataset, labels: Labels, y: np.ndarray) -> list[str]:
    """Notes on the columns of a table from which the target nearly follows."""
    names = [name for name, kind in data.schema.kinds.items() if kind != "text"]
    if not names or len(data) < LEAST_ROWS:
        return []
    count = min(MOST_ROWS, max(MOST_CELLS // len(names), 10 * LEAST_ROWS))
    rows = np.random.default_rng(0).permutation(len(data))[:count]  # Ties fall in a random order.
    values, notes = _as_numbers(data.X.iloc[rows], names), []
    for index, target in enumerate(y[rows].reshape(len(rows), -1).T[:MOST_TARGETS]):
        is_class = labels.kind != "real" and not (target % 1).any()
        leaks = _predicts_classes(values, target) if is_class else _predicts_numbers(values, target)
        if found := [repr(name) for name, leak in zip(names, leaks, strict=True) if leak]:
            what = f"the target {labels.targets[index]!r}" if labels.targets else "the target"
            subject = f"Column {found[0]}" if len(found) == 1 else f"Each of {abridged(found, 10)}"
            notes.append(
                f"{subject} nearly gives away {what}. If it is known only after the outcome, the "
                f"scores are too good to be true: leave it out with {spelled('drop')}."
            )
    return capped(notes, "targets are given away too")


def _as_numbers(table: Any, names: list[str]) -> Float[np.ndarray, "m c"]:
    """Some columns, with a number for each level of a category."""
    columns = table[names]
    for name, own in columns.select_dtypes("category").items():
        columns[name] = own.cat.codes
    return columns.to_numpy(float)


def _predicts_classes(values: Float[np.ndarray, "m c"], y: np.ndarray) -> np.ndarray:
    """Whether rows that are neighbours in a column nearly always have the same class."""
    counts = np.unique(y, return_counts=True)[1]
    if len(y) - counts.max() < LEAST_MINORITY:
        return np.zeros(values.shape[1], bool)
    order = np.argsort(values, axis=0, kind="stable")
    ordered = np.take_along_axis(values, order, axis=0)
    changes = np.diff(y[order], axis=0) != 0
    tied = (ordered[1:] == ordered[:-1]) | np.isnan(ordered[:-1])
    by_chance = 1 - np.sum((counts / len(y)) ** 2)
    borders = len(counts) - 1
    few = np.count_nonzero(~tied, axis=0) < max(FEW_VALUES, len(counts) + 1)
    allowed = by_chance * (1 - np.where(few, FEW_VALUES_COPY_CLASSES, COPIES_CLASSES))
    in_order = changes.sum(axis=0) - borders <= allowed * (len(y) - borders / by_chance)
    # The levels of a category may each belong to one class, but in no order.
    within_levels = np.sum(changes & tied, axis=0) <= allowed * tied.sum(axis=0)
    found = in_order | (within_levels & (tied.mean(axis=0) > MOSTLY_TIED))
    return found | _marks_one_class(values, y) if len(counts) == 2 else found


def _marks_one_class(values: Float[np.ndarray, "m c"], y: np.ndarray) -> np.ndarray:
    """Whether one of two classes always has the same value, and most of the other does not."""
    found = np.zeros(values.shape[1], bool)
    for label in np.unique(y):
        own, other = (np.nan_to_num(values[rows], nan=np.inf) for rows in (y == label, y != label))
        enough = max(len(other) / 2, LEAST_MARKED_ROWS)
        if len(own) >= enough:  # That a rare class lacks a common value is no leak.
            found |= (own == own[0]).all(axis=0) & (np.sum(other != own[0], axis=0) >= enough)
    return found


def _predicts_numbers(values: Float[np.ndarray, "m c"], y: np.ndarray) -> np.ndarray:
    """Whether a column is nearly a straight line in the target, or in its ranks."""
    import pandas as pd

    if len(np.unique(y)) < 3:
        return _predicts_classes(values, y)
    known = ~np.isnan(values)
    ranks = pd.DataFrame(values).rank().to_numpy(), pd.Series(y).rank().to_numpy()
    explained = np.fmax(_r2(values, y, known), _r2(*ranks, known))
    return (explained >= COPIES_NUMBERS) & (known.sum(axis=0) >= LEAST_ROWS)


def _r2(values: np.ndarray, y: np.ndarray, known: np.ndarray) -> Float[np.ndarray, " c"]:
    with np.errstate(all="ignore"):
        both = (np.where(known, own, 0.0) for own in (values, y[:, None]))
        x, target = (known * (own - own.sum(axis=0) / known.sum(axis=0)) for own in both)
        return np.sum(x * target, axis=0) ** 2 / np.sum(x**2, axis=0) / np.sum(target**2, axis=0)
