"""Rows that are on both sides of a split, beyond what chance would put there."""

import math
from typing import Any

import numpy as np
from jaxtyping import Int

from softmax_jax.data.array_kinds import is_sparse, is_table
from softmax_jax.data.blocks import row_blocks
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.schema import schema_of
from softmax_jax.errors import spelled
from softmax_jax.runtime import hosts

RowHashes = Int[np.ndarray, " m"]

MOST_CELLS = 250_000_000  # A larger matrix is not searched.
SAMPLED_ROWS = 2000
LEAST_COPIES, DEVIATIONS = 3, 4  # How far held-out rows must exceed the training rows' own repeats.
# Data that was split at random repeats itself alike on both sides. That is notable if this share of
# its different rows have copies, and if that is this many times what chance would give.
REPEATED_SHARE, TIMES_CHANCE = 0.05, 10
MOST_COPIES, LEAST_DIFFERENT_ROWS = 5, 20  # Beyond these, the rows are a few kinds and not copies.


def copies_in_part(data: Dataset, part: Dataset, name: str) -> list[str]:
    """A note if the rows of a held-out part, such as "test", are training rows too."""
    if not _can_search(data):
        return []
    dtype = None if is_table(data.X) else np.result_type(data.X.dtype, part.X.dtype)
    ours, theirs = row_keys(data.X, dtype), row_keys(part.X, dtype)
    copies = int(np.isin(theirs, ours).sum())
    counts = np.unique(ours, return_counts=True)[1]
    expected = len(theirs) * counts[counts > 1].sum() / len(ours)
    unusual = copies >= LEAST_COPIES + expected + DEVIATIONS * math.sqrt(expected)
    if not (unusual or (copies and _repeats_itself(data.X, np.append(ours, theirs), ours))):
        return []
    return [_note(f"{copies:,} of the {len(part):,} {name} rows are")]


def copies_across_folds(data: Dataset, splits: list[tuple[np.ndarray, np.ndarray]]) -> list[str]:
    """A note if rows are scored by a fold that trained on their copies."""
    if not _can_search(data) or not _repeats_itself(data.X, keys := row_keys(data.X), keys):
        return []
    copied = np.zeros(len(keys), bool)
    for training, scored in splits:
        copied |= (scored > 0) & np.isin(keys, keys[training > 0])
    subject = f"In their folds, {copied.sum():,} of the {len(data):,} rows are"
    return [_note(subject)] if copied.any() else []


def _note(subject: str) -> str:
    return (
        f"{subject} duplicates of training rows, equal in every feature. That flatters "
        f"the scores. Remove the copies, or keep them on one side with {spelled('group')}."
    )


def _can_search(data: Dataset) -> bool:
    """A table of counts is not searched, because its cases are copies by design."""
    cells = data.X.nnz if is_sparse(data.X) else math.prod(data.X.shape)
    return cells <= MOST_CELLS and not hosts.several() and not data.counted


def row_keys(X: Any, dtype: Any = None) -> RowHashes:
    """A hash of each row."""
    if is_table(X):
        import pandas as pd

        return pd.util.hash_pandas_object(pd.DataFrame(X), index=False).to_numpy().view(np.int64)
    if is_sparse(X):
        X = X.astype(dtype or X.dtype).sorted_indices()
        cells = np.rec.fromarrays([X.indices.astype(np.int64), X.data])
        rows: Any = np.split(np.asarray(cells), X.indptr[1:-1])
    else:
        rows = (row for block in row_blocks(X) for row in np.asarray(X[block], dtype))
    return np.fromiter((hash(row.tobytes()) for row in rows), np.int64, X.shape[0])


def _repeats_itself(X: Any, all_keys: RowHashes, keys: RowHashes) -> bool:
    """Whether many rows have copies, although they hold too much to be alike by chance."""
    counts = np.unique(all_keys, return_counts=True)[1]
    if (repeated := np.mean(counts > 1)) < REPEATED_SHARE:
        return False
    if "text" in schema_of(X).kinds.values():
        return True
    if X.shape[1] < 2 or np.median(counts) > MOST_COPIES or len(counts) < LEAST_DIFFERENT_ROWS:
        return False
    # Rows that are alike by chance must match in both halves of the columns.
    different = np.sort(np.unique(keys, return_index=True)[1])
    some = different[:: math.ceil(len(different) / SAMPLED_ROWS)]
    rows = X.iloc[some] if is_table(X) else X[some]
    halves = ((rows.iloc if is_table(X) else rows)[:, first::2] for first in (0, 1))
    one, other = (_share_of_equal_pairs(row_keys(half)) for half in halves)
    # Among different rows, a pair that matches in one half is known to differ in the other.
    return bool(repeated * (1 - one) * (1 - other) > TIMES_CHANCE * len(all_keys) * one * other)


def _share_of_equal_pairs(keys: RowHashes) -> float:
    """The share of pairs of rows that are equal, counting at least one pair."""
    counts, rows = np.unique(keys, return_counts=True)[1], len(keys)
    return max(np.sum(counts * (counts - 1)), 2) / max(rows * (rows - 1), 2)
