"""Deal whole groups of rows to the parts of a split, at random and in the shares asked for."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

Rows = Int[np.ndarray, " m"]
NEAR = 0.1  # A part is near its size if it is off by at most this share of it.
MOST_DEALS, MOST_GROUPS_DEALT = 50, 5000  # With many groups, the first deal comes near enough.


def deals(
    groups: np.ndarray,
    classes: Rows | None,
    cases: Float[np.ndarray, " m"],
    shares: Float[np.ndarray, " parts"],
    seed: int,
) -> Iterator[Rows]:
    """Some random ways to give each row a part.

    The groups that hold most of some class come first, so that the small ones can even things out.
    """
    import scipy.sparse

    group, random = np.unique(groups, return_inverse=True)[1], np.random.default_rng(seed)
    classes = np.zeros(len(group), int) if classes is None else classes
    of_classes = scipy.sparse.csr_array(
        (cases / np.bincount(classes, cases)[classes], (group, classes))
    )
    sizes, bulk = np.bincount(group, cases) / cases.sum(), of_classes.power(2).sum(axis=1)
    for _ in range(np.clip(MOST_GROUPS_DEALT // len(sizes), 1, MOST_DEALS)):
        part, filled = np.empty(len(sizes), int), np.zeros(len(shares))
        lacking = np.repeat(shares[:, None], of_classes.shape[1], axis=1)
        in_order = np.lexsort((random.random(len(sizes)), -bulk))
        for done, (g, luck) in enumerate(zip(in_order, random.random(len(sizes)), strict=True)):
            own = slice(*of_classes.indptr[g : g + 2])
            present, amounts = of_classes.indices[own], of_classes.data[own]
            # How far the group would bring each part towards its share of the classes.
            gains = (lacking[:, present] - amounts / 2) @ amounts
            if np.count_nonzero(filled == 0) >= len(sizes) - done:  # No part may stay empty.
                gains = np.where(filled == 0, gains, -np.inf)
            suits = filled + sizes[g] <= (1 + NEAR) * shares
            without = suits & (lacking[:, present[amounts.argmax()]] == shares)
            if np.ptp(shares) == 0 and without.any():  # Each fold should score each class.
                suits = without
            part[g] = _drawn(gains, suits, luck)
            lacking[part[g], present] -= amounts
            filled[part[g]] += sizes[g]
        yield part[group]


def nearest(
    candidates: Iterator[Rows], cases: Float[np.ndarray, " m"], shares: Float[np.ndarray, " parts"]
) -> Rows:
    """The first deal whose parts are all near their sizes, or else the one that comes nearest."""
    tried = []
    for part in candidates:
        sizes = np.bincount(part, cases, len(shares)) / cases.sum() / shares
        if abs(sizes - 1).max() <= NEAR:
            return part
        tried.append(((not sizes.all(), np.sum((sizes - 1) ** 2)), part))
    return min(tried, key=lambda pair: pair[0])[1]


def _drawn(
    gains: Float[np.ndarray, " parts"], suits: Bool[np.ndarray, " parts"], luck: float
) -> int:
    """A part that suits, in proportion to its gain. If none gains, the one that loses least."""
    chances = np.cumsum(np.maximum(gains, 0) * suits)
    if chances[-1] > 0:
        return int(np.searchsorted(chances, luck * chances[-1], side="right"))
    best = np.flatnonzero(gains == gains.max())
    return int(best[int(luck * len(best))])
