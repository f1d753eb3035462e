"""Leaving out the rows that have a missing value."""

from typing import Any

import numpy as np
from jaxtyping import Bool

from softmax_jax.data.dataset import Dataset, is_sparse, is_table, row_blocks
from softmax_jax.data.labels import missing_labels
from softmax_jax.data.spelling import abridged
from softmax_jax.errors import InputError, spelled
from softmax_jax.runtime import hosts

Rows = Bool[np.ndarray, " m"]
SHOWN_COLUMNS = 5


def complete_rows(data: Dataset) -> Dataset:
    """The rows that have all features and their target, with a note that counts the others."""
    gaps = _gaps_by_column(data.X) if is_table(data.X) else {"the features": _has_nan(data.X)}
    if data.y is not None:
        gaps["the target"] = missing_labels(data)
    if data.offset is not None and data.offset.dtype.kind == "f":
        gaps["the offset"] = np.isnan(data.offset).reshape(len(data), -1).any(axis=1)
    dropped = np.logical_or.reduce(list(gaps.values()))
    if not dropped.any():
        return data
    counts = {name: int(rows.sum()) for name, rows in gaps.items() if rows.any()}
    worst = sorted(counts, key=lambda name: -counts[name])
    where = abridged((f"{counts[name]:,} in {name}" for name in worst), SHOWN_COLUMNS)
    if dropped.all():
        raise InputError(
            f"Every row of {data.name} has a gap ({where}), so none is left. Name the emptiest "
            f"columns in {spelled('drop')}, or use {spelled('gaps', 'mean')}."
        )
    note = (
        f"{dropped.sum():,} of the {len(data):,} rows of {data.name} are left out because they "
        f"have gaps: {where}."
    )
    return data.take(np.flatnonzero(~dropped)).replace(**data.held_out).with_note(note)


def _gaps_by_column(X: Any) -> dict[str, Rows]:
    return {
        repr(name): (column == "" if column.dtype.kind == "O" else column.isna()).to_numpy()
        for name, column in X.items()
    }


def _has_nan(X: Any) -> Rows:
    found = np.zeros(X.shape[0], bool)
    if is_sparse(X):
        entries = np.flatnonzero(np.isnan(X.data))
        found[np.searchsorted(X.indptr, entries, side="right") - 1] = True
    elif X.dtype.kind == "f":
        blocks = [np.isnan(X[rows]).any(axis=1) for rows in row_blocks(X, own=True)]
        found = hosts.joined(np.concatenate(blocks))
    return found
