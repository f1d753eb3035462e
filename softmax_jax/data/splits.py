"""Choose held-out rows and folds: at random, stratified and keeping groups whole, or by time.

`cases` says how many cases each row stands for. Without groups or times, a random split
treats those cases as separate rows. So a split is given as a number of cases from each row.
"""

import numpy as np
from jaxtyping import Bool, Float, Int, Real, Shaped

from softmax_jax.data import grouping
from softmax_jax.errors import InputError, spelled
from softmax_jax.runtime.limits import require_at_most

Classes = Int[np.ndarray, " m"]  # Each row's class number.
Parts = Int[np.ndarray, " m"]  # Each row's part of a split, counted from 0.
Cases = Float[np.ndarray, " m"]
MOST_CASES = 10**9 - 1  # NumPy cannot draw from a class of more cases than this.


def holdout(
    cases: Cases, fraction: float, classes: Classes | None, groups: np.ndarray | None, seed: int
) -> Cases:
    """The cases of each row that are held out. Every class keeps one on the training side."""
    _check_fraction(fraction)

    def held_among(first: np.ndarray) -> np.ndarray:
        return np.floor(first * fraction + 0.5).astype(int)

    if groups is not None:
        shares = np.array([1 - fraction, fraction])
        attempts = grouping.random_assignments(groups, classes, cases, shares, seed)
        attempts = (_keep_every_class(attempt, classes, groups) for attempt in attempts)
        held = cases * grouping.closest_to_shares(attempts, cases, shares)
    elif (cases == 1).all():
        rank = np.argsort(_shuffled_within_classes(len(cases), classes, seed))
        drawn = held_among(rank + 1) - held_among(rank)
        held = cases * _keep_every_class(drawn, classes, np.arange(len(cases)))
    else:
        totals = _class_totals(cases, classes)
        wanted = np.diff(held_among(np.cumsum(totals)), prepend=0)
        (held,) = _draw_cases(cases, classes, np.minimum(wanted, totals - 1)[None], seed)
    if (held == cases).all() or not held.any():
        raise InputError(
            f"There are too few rows or groups to hold out {fraction:g} of them. Choose another "
            "fraction, or give more data."
        )
    return held


def folds(
    cases: Cases, count: int, classes: Classes | None, groups: np.ndarray | None, seed: int
) -> Float[np.ndarray, "folds m"]:
    """The cases of each row that each fold scores.

    A class that would fall wholly into one fold is never scored, and nor are its groups.
    """
    units = int(cases.sum()) if groups is None else len(np.unique(groups))
    if not 2 <= count <= units:
        what = "rows" if groups is None else "groups"
        raise InputError(
            f"The number of folds must be from 2 to the number of {what} ({units:,}), not {count}."
        )
    numbers = np.arange(count)[:, None]
    if groups is not None:
        shares = np.full(count, 1 / count)
        attempts = grouping.random_assignments(groups, classes, cases, shares, seed)
        scored = cases * (grouping.closest_to_shares(attempts, cases, shares) == numbers)
    elif (cases == 1).all():
        rank = np.argsort(_shuffled_within_classes(len(cases), classes, seed))
        scored = cases * (rank % count == numbers)
    else:
        ends = np.cumsum(_class_totals(cases, classes))
        wanted = np.diff((ends + count - 1 - numbers) // count, prepend=0)
        scored = _draw_cases(cases, classes, wanted, seed)
    if classes is not None:
        folds_per_class = np.count_nonzero([np.bincount(classes, fold) for fold in scored], axis=0)
        confined = folds_per_class[classes] == 1
        scored[:, confined if groups is None else np.isin(groups, groups[confined])] = 0
    return scored


def latest(
    times: Shaped[np.ndarray, " m"], cases: Cases, fraction: float
) -> Bool[np.ndarray, " m"]:
    """The rows of about `fraction` of the cases, all of them later than the others."""
    _check_fraction(fraction)
    return _parts_in_time(times, cases, np.array([cases.sum() * (1 - fraction)])) == 1


def periods(times: Shaped[np.ndarray, " m"], cases: Cases, count: int) -> Parts:
    """Each row's period, from 0 to at most `count`. A fold scores one from all before it."""
    most = len(np.unique(times)) - 1
    if most and not 2 <= count <= most:
        raise InputError(
            f"With {most + 1:,} different times, the number of folds must be from 2 to {most:,}, "
            f"not {count}."
        )
    size = cases.sum() // (count + 1)
    return _parts_in_time(times, cases, cases.sum() - size * np.arange(count, 0, -1))


def _check_fraction(fraction: float) -> None:
    if not 0 < fraction < 1:
        raise InputError(f"A fraction to hold out must be between 0 and 1, not {fraction}.")


def _parts_in_time(
    times: Shaped[np.ndarray, " m"], cases: Cases, cuts: Real[np.ndarray, " cuts"]
) -> Parts:
    """Each row's part, where parts end near these numbers of cases. Equal times stay together."""
    moment = np.unique(times, return_inverse=True)[1]
    if not moment.any():
        raise InputError("All rows that are left to split have the same time. Use finer times.")
    before = np.cumsum(np.bincount(moment, cases))[:-1]
    last_moments = np.unique([np.argmin(abs(before - cut)) for cut in cuts])
    return np.searchsorted(last_moments, moment)


def _shuffled_within_classes(
    rows: int, classes: Classes | None, seed: int
) -> Int[np.ndarray, " m"]:
    shuffled = np.random.default_rng(seed).permutation(rows)
    return shuffled if classes is None else shuffled[np.argsort(classes[shuffled], kind="stable")]


def _keep_every_class(held: Parts, classes: Classes | None, groups: np.ndarray) -> Parts:
    """Move one group back to training for each class that was held out entirely."""
    if classes is not None:
        for lost in np.setdiff1d(classes, classes[held == 0]):
            held[groups == groups[np.argmax(classes == lost)]] = 0
    return held


def _class_totals(cases: Cases, classes: Classes | None) -> Int[np.ndarray, " k"]:
    totals = np.atleast_1d(cases.sum() if classes is None else np.bincount(classes, cases))
    whole_rows = f"{spelled('weight_kind', 'sampling')} holds out whole rows."
    require_at_most(int(totals.max()), MOST_CASES, "cases of one class to split", whole_rows)
    return totals.astype(int)


def _draw_cases(
    cases: Cases, classes: Classes | None, wanted: Int[np.ndarray, "parts k"], seed: int
) -> Float[np.ndarray, "parts m"]:
    """The wanted number of cases of each class for each part, drawn without replacement."""
    random = np.random.default_rng(seed)
    drawn = np.zeros((len(wanted), len(cases)))
    classes = np.zeros(len(cases), int) if classes is None else classes
    members = np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1])
    for rows, sizes in zip(members, wanted.T, strict=True):
        left = cases[rows].astype(int)
        for part, size in enumerate(sizes):
            drawn[part, rows] = taken = random.multivariate_hypergeometric(left, size)
            left -= taken
    return drawn
