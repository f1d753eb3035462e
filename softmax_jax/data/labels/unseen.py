"""Held-out rows of a class that training never saw.

A few such rows count as wrong predictions. Many suggest a misspelling, and are refused.
"""

import difflib
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from softmax_jax.data.spelling import abridged, merge_key
from softmax_jax.errors import InputError

UNSEEN = -1  # The class number of such a row.
FEW_SHARE = 0.1  # Such rows are few if they make up at most this share of the set.
HANDFUL, HANDFUL_SHARE = 5, 0.25  # Up to this many rows may make up this larger share.
SIMILARITY = 0.8  # A label that is this similar to a class may be a misspelling of it.


def are_few(unseen: Bool[np.ndarray, " m"], weights: Float[np.ndarray, " m"] | None) -> bool:
    """Whether some rows are few enough to be of a new class."""
    share = np.average(unseen, weights=weights)
    return bool(share <= (HANDFUL_SHARE if unseen.sum() <= HANDFUL else FEW_SHARE))


def look_misspelled(new: list[Any], classes: tuple[Any, ...], absent: list[Any]) -> bool:
    """Whether a new label is a class in another case, or is much like a class that has no row."""
    written = [merge_key(label) for label in new if isinstance(label, str)]
    gone = [merge_key(label) for label in absent]
    return bool({*written} & {*map(merge_key, classes)}) or any(
        difflib.get_close_matches(label, gone, 1, SIMILARITY) for label in written
    )


def refusal(source: str, label: Any, classes: tuple[Any, ...]) -> InputError:
    """The error for rows that cannot be of a new class."""
    return InputError(
        f"{source} has the label {label!r}, which training did not have "
        f"({abridged(map(repr, classes), 10)}). If that is a misspelling, correct it. If it is a "
        "new class, give training some of its rows."
    )


def notes(source: str, y: np.ndarray, numbers: np.ndarray) -> list[str]:
    """A note on the rows whose class number is `UNSEEN`, if there are any."""
    if numbers.ndim > 1 or not (unseen := numbers == UNSEEN).any():
        return []
    labels = abridged(map(repr, dict.fromkeys(y[unseen].ravel().tolist())), 5)
    return [
        f"Training never saw the class {labels}, which {unseen.sum():,} of {len(y):,} rows have in "
        f"{source}. They count as errors, and are left out of the loss."
    ]
