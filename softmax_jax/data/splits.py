"""Choose held-out rows and folds: at random, stratified and keeping groups whole, or by time."""

import numpy as np
from jaxtyping import Bool, Int, Real, Shaped

from softmax_jax.errors import InputError

Rows = Int[np.ndarray, " m"]
ALWAYS_TRAINS = -1  # The fold number of rows that are never held out.


def holdout(
    rows: int, fraction: float, classes: Rows | None, groups: np.ndarray | None, seed: int
) -> Bool[np.ndarray, " m"]:
    """About `fraction` of the rows. Every class keeps at least one row on the training side."""
    _check_fraction(fraction)
    if groups is None:
        order = _shuffled_within_classes(rows, classes, seed)
        held = np.zeros(rows, bool)
        held_so_far = np.floor(np.arange(rows + 1) * fraction + 0.5)
        held[order] = np.diff(held_so_far) > 0
    else:
        held = _assign_groups(classes, groups, np.array([1 - fraction, fraction]), seed) == 1
    if classes is not None:
        for lost in np.setdiff1d(classes, classes[~held]):
            first = np.argmax(classes == lost)
            held[first if groups is None else groups == groups[first]] = False
    if held.all() or not held.any():
        raise InputError(f"There are too few rows or groups to hold out {fraction:g} of them.")
    return held


def folds(
    rows: int, count: int, classes: Rows | None, groups: np.ndarray | None, seed: int
) -> Rows:
    """Each row's fold. A class that would fall wholly into one fold gets `ALWAYS_TRAINS`."""
    units = rows if groups is None else len(np.unique(groups))
    if not 2 <= count <= units:
        what = "rows" if groups is None else "groups"
        raise InputError(
            f"The number of folds must be from 2 to the number of {what} ({units:,}), not {count}."
        )
    if groups is None:
        fold = np.empty(rows, int)
        fold[_shuffled_within_classes(rows, classes, seed)] = np.arange(rows) % count
    else:
        fold = _assign_groups(classes, groups, np.full(count, 1 / count), seed)
    if classes is not None:
        class_fold_pairs = np.unique(classes.astype(np.int64) * count + fold)
        folds_per_class = np.bincount(class_fold_pairs // count)
        confined = folds_per_class[classes] == 1
        fold[confined if groups is None else np.isin(groups, groups[confined])] = ALWAYS_TRAINS
    return fold


def latest(times: Shaped[np.ndarray, " m"], fraction: float) -> Bool[np.ndarray, " m"]:
    """About `fraction` of the rows, all of them later than the others."""
    _check_fraction(fraction)
    return _parts_in_time(times, np.array([len(times) * (1 - fraction)])) == 1


def periods(times: Shaped[np.ndarray, " m"], count: int) -> Rows:
    """Each row's period, from 0 to at most `count`. A fold scores one from all before it."""
    most = len(np.unique(times)) - 1
    if most and not 2 <= count <= most:
        raise InputError(
            f"With {most + 1:,} different times, the number of folds must be from 2 to {most:,}, "
            f"not {count}."
        )
    size = len(times) // (count + 1)
    return _parts_in_time(times, len(times) - size * np.arange(count, 0, -1))


def _check_fraction(fraction: float) -> None:
    if not 0 < fraction < 1:
        raise InputError(f"A fraction to hold out must be between 0 and 1, not {fraction}.")


def _parts_in_time(times: Shaped[np.ndarray, " m"], cuts: Real[np.ndarray, " cuts"]) -> Rows:
    """Each row's part, if parts end after about so many rows. Equal times stay together."""
    _, moment, counts = np.unique(times, return_inverse=True, return_counts=True)
    if len(counts) == 1:
        raise InputError("All rows that are left to split have the same time. Use finer times.")
    before = np.cumsum(counts)[:-1]
    last_moments = np.unique([np.argmin(abs(before - cut)) for cut in cuts])
    return np.searchsorted(last_moments, moment)


def _shuffled_within_classes(rows: int, classes: Rows | None, seed: int) -> Rows:
    shuffled = np.random.default_rng(seed).permutation(rows)
    return shuffled if classes is None else shuffled[np.argsort(classes[shuffled], kind="stable")]


def _assign_groups(classes: Rows | None, groups: np.ndarray, shares: np.ndarray, seed: int) -> Rows:
    """Each row's part. Largest first, each group joins the part that most lacks its classes."""
    group = np.unique(groups, return_inverse=True)[1]
    classes = np.zeros(len(group), int) if classes is None else classes
    sizes, totals = np.bincount(group), np.bincount(classes)
    members = np.split(classes[np.argsort(group, kind="stable")], np.cumsum(sizes)[:-1])
    order = np.random.default_rng(seed).permutation(len(sizes))
    part = np.empty(len(sizes), int)
    filled = np.zeros((len(shares), len(totals)))  # The rows of each class in each part.
    rows = np.zeros(len(shares))
    for g in order[np.argsort(-sizes[order], kind="stable")]:
        fullness = (filled[:, members[g]] / totals[members[g]]).mean(axis=1) / shares
        part[g] = np.lexsort((rows / shares, fullness))[0]
        np.add.at(filled[part[g]], members[g], 1)
        rows[part[g]] += sizes[g]
    return part[group]
