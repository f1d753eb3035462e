"""Leave out the rows that have a missing value, as `gaps="drop"` asks."""

from typing import Any

import numpy as np
from jaxtyping import Bool

from softmax_jax.core.targets import TargetKind
from softmax_jax.data.array_kinds import is_sparse, is_table
from softmax_jax.data.blocks import map_blocks
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels.measurements import FEW_CLASSES
from softmax_jax.data.labels.values import missing_labels
from softmax_jax.data.spelling import abridged, truth_value
from softmax_jax.errors import InputError, spelled

RowMask = Bool[np.ndarray, " m"]
SHOWN_COLUMNS = SHOWN_CLASSES = 5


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
    if lost := lost_classes(data, dropped):
        note += f" That leaves no row with the label {_listed(lost)}."
    rest = data.take(np.flatnonzero(~dropped)).replace(**data.held_out, lost_classes=lost)
    return rest.with_note(note)


def require_every_class(data: Dataset, kind: TargetKind | None) -> None:
    """Refuse to train a classifier on rows from which `gaps` has removed a whole class."""
    if data.lost_classes and kind != "real":
        raise InputError(
            f"Every row of {data.name} with the class {_listed(data.lost_classes)} has a gap, so "
            f"{spelled('gaps', 'drop')} would leave a model that never predicts it. Fill the gaps "
            f"(in a table, {spelled('gaps', 'mean')} does), leave out their columns, or remove "
            "the rows of that class from the data yourself."
        )


def lost_classes(data: Dataset, dropped: RowMask) -> tuple[Any, ...]:
    """The labels that only dropped rows have, if the target may be classes."""
    if data.y is None:
        return ()
    import pandas as pd

    y, unlabelled = data.y.reshape(len(data), -1), missing_labels(data)
    if y.shape[1] > 1:
        present = np.isin(y, [label for label in pd.unique(y.ravel()) if truth_value(label) == 1])
        lost = present[~unlabelled].any(axis=0) & ~present[~dropped].any(axis=0)
        return tuple(np.array(data.targets or range(y.shape[1]))[lost].tolist())
    before, after = (pd.unique(y[~rows, 0]).tolist() for rows in (unlabelled, dropped))
    is_measured = y.dtype.kind in "fiu" and len(before) > max(len(y) / 2, FEW_CLASSES)
    if is_measured or (y.dtype.kind == "f" and not data.classes and np.mod(before, 1).any()):
        return ()
    return tuple(sorted(set(before) - set(after), key=str))


def _listed(classes: tuple[Any, ...]) -> str:
    return abridged(map(repr, classes), SHOWN_CLASSES)


def _gaps_by_column(X: Any) -> dict[str, RowMask]:
    return {
        repr(name): (column == "" if column.dtype.kind == "O" else column.isna()).to_numpy()
        for name, column in X.items()
    }


def _has_nan(X: Any) -> RowMask:
    found = np.zeros(X.shape[0], bool)
    if is_sparse(X):
        entries = np.flatnonzero(np.isnan(X.data))
        found[np.searchsorted(X.indptr, entries, side="right") - 1] = True
    elif X.dtype.kind == "f":
        found = map_blocks(lambda rows: np.isnan(X[rows]).any(axis=1), X)
    return found
