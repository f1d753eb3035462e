"""Assign whole groups of rows to the parts of a split, at random and in the given shares."""

from collections.abc import Iterator

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

SIZE_TOLERANCE = 0.1  # A part may miss its intended size by this share of that size.
# These limit the attempts. With many groups, the first one comes close enough.
MOST_ATTEMPTS, MOST_GROUPS_ASSIGNED = 50, 5000


def random_assignments(
    groups: np.ndarray,
    classes: Int[np.ndarray, " m"] | None,
    cases: Float[np.ndarray, " m"],
    shares: Float[np.ndarray, " parts"],
    seed: int,
) -> Iterator[Int[np.ndarray, " m"]]:
    """Several attempts to give each row a part, so that every class is split in those shares.

    The groups that hold most of some class come first, so that the small ones can even things out.
    """
    group = np.unique(groups, return_inverse=True)[1]
    random = np.random.default_rng(seed)
    classes = np.zeros(len(group), int) if classes is None else classes
    class_shares = scipy.sparse.csr_array(
        (cases / np.bincount(classes, cases)[classes], (group, classes))
    )
    sizes = np.bincount(group, cases) / cases.sum()
    dominance = class_shares.power(2).sum(axis=1)
    for _ in range(np.clip(MOST_GROUPS_ASSIGNED // len(sizes), 1, MOST_ATTEMPTS)):
        part, filled = np.empty(len(sizes), int), np.zeros(len(shares))
        lacking = np.repeat(shares[:, None], class_shares.shape[1], axis=1)
        in_order = np.lexsort((random.random(len(sizes)), -dominance))
        for done, (g, draw) in enumerate(zip(in_order, random.random(len(sizes)), strict=True)):
            entries = slice(*class_shares.indptr[g : g + 2])
            present, amounts = class_shares.indices[entries], class_shares.data[entries]
            # How far the group would bring each part towards its share of the classes.
            gains = (lacking[:, present] - amounts / 2) @ amounts
            if np.count_nonzero(filled == 0) >= len(sizes) - done:  # No part may stay empty.
                gains = np.where(filled == 0, gains, -np.inf)
            has_room = filled + sizes[g] <= (1 + SIZE_TOLERANCE) * shares
            lacks_class = has_room & (lacking[:, present[amounts.argmax()]] == shares)
            if np.ptp(shares) == 0 and lacks_class.any():  # Each fold should score each class.
                has_room = lacks_class
            part[g] = _draw_part(gains, has_room, draw)
            lacking[part[g], present] -= amounts
            filled[part[g]] += sizes[g]
        yield part[group]


def closest_to_shares(
    candidates: Iterator[Int[np.ndarray, " m"]],
    cases: Float[np.ndarray, " m"],
    shares: Float[np.ndarray, " parts"],
) -> Int[np.ndarray, " m"]:
    """The first assignment whose parts all have about their sizes, or else the closest one."""
    tried = []
    for part in candidates:
        sizes = np.bincount(part, cases, len(shares)) / cases.sum() / shares
        if abs(sizes - 1).max() <= SIZE_TOLERANCE:
            return part
        tried.append(((not sizes.all(), np.sum((sizes - 1) ** 2)), part))
    return min(tried, key=lambda pair: pair[0])[1]


def _draw_part(
    gains: Float[np.ndarray, " parts"], has_room: Bool[np.ndarray, " parts"], draw: float
) -> int:
    """A part with room, drawn in proportion to its gain. If none gains, one that loses least."""
    chances = np.cumsum(np.maximum(gains, 0) * has_room)
    if chances[-1] > 0:
        return int(np.searchsorted(chances, draw * chances[-1], side="right"))
    best = np.flatnonzero(gains == gains.max())
    return int(best[int(draw * len(best))])
