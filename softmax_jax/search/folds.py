"""Which rows train and which are scored in each fold of a cross-validation."""

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.core.targets import TargetKind
from softmax_jax.data import splits
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.in_memory import require_same_index
from softmax_jax.data.labels import learn_labels, strata
from softmax_jax.errors import InputError, spelled
from softmax_jax.options import CrossValidationOptions
from softmax_jax.training.held_out import target_kind

# How often each row is in a fold's training part, and in its scored part.
Split = tuple[Float[np.ndarray, " m"], Float[np.ndarray, " m"]]
DEFAULT_FOLDS = 5


def rows_and_splits(
    data: Dataset, options: CrossValidationOptions, notes: list[str]
) -> tuple[Dataset, list[Split]]:
    """The training and validation rows as one data set, and its folds as counts over those rows."""
    folds, kind = options.folds, target_kind(options)
    if folds is not None and options.validation_fraction:
        raise InputError(f"Give {spelled('folds')} or {spelled('validation_fraction')}, not both.")
    one_split = folds is None and data.validation is not None
    if options.seed and (one_split or are_own(folds)):
        raise InputError(f"{spelled('seed')} decides the folds, but these are fixed. Leave it out.")
    rows = _with_validation_rows(data, kind)
    if one_split:
        held = np.arange(len(rows)) >= len(data)
        return rows, [(1.0 * ~held, 1.0 * held)]
    if data.groups is not None and rows.groups is None:
        raise InputError(
            "The validation data has no groups, so it cannot join grouped folds. Leave out "
            f"{spelled('folds')} or {spelled('validation')}."
        )
    if not options.refit:
        raise InputError(
            f"{spelled('refit', False)} needs a fixed validation split: give "
            f"{spelled('validation')} or {spelled('validation_fraction')}, and no folds."
        )
    if isinstance(folds, int | np.integer | None):
        count = DEFAULT_FOLDS if folds is None else int(folds)
        return rows, _stratified(rows, kind, count, options.seed, notes)
    pairs = list(folds) if isinstance(folds, Iterable) else []
    require_aligned_masks(options.data, pairs)
    return rows, _own_splits(rows, pairs)


def are_own(folds: Any) -> bool:
    """Whether the user has listed the rows of each fold."""
    return not isinstance(folds, int | np.integer | None)


def _with_validation_rows(data: Dataset, kind: TargetKind | None) -> Dataset:
    """The training rows, then the validation rows with their labels in the training spelling."""
    if data.validation is None or data.y is None:
        return data
    labels = learn_labels(data, kind)
    y = labels.encode(data.validation)
    y = np.array(labels.classes, data.y.dtype)[y] if y.ndim == 1 else y
    held = data.validation.replace(y=y.reshape(-1, *data.y.shape[1:]))
    # A user's own folds number the validation rows after the others.
    before = data.given_rows or len(data)
    return data.joined(held).replace(
        validation=None,
        positions=np.concatenate([data.row_positions, before + held.row_positions]),
        given_rows=before + (held.given_rows or len(held)),
    )


def _stratified(
    data: Dataset, kind: TargetKind | None, folds: int, seed: int, notes: list[str]
) -> list[Split]:
    learn_labels(data, kind)  # A bad target is the better explanation.
    classes = strata(data, kind)
    fold = splits.folds(len(data), folds, classes, data.groups, seed)
    if classes is not None and data.y is not None and (fold == splits.ALWAYS_TRAINS).any():
        lonely = ~np.isin(classes, classes[fold != splits.ALWAYS_TRAINS])
        names = ", ".join(map(repr, list(dict.fromkeys(data.y[lonely].ravel().tolist()))[:10]))
        notes.append(
            f"The class {names} has too few rows to be in two folds, so those rows always "
            "train and are never scored."
        )
    if not len(used := np.unique(fold[fold != splits.ALWAYS_TRAINS])):
        raise InputError(
            "No class has rows in two folds, so there is nothing to score. Use more data or "
            "finer groups."
        )
    return [(1.0 * (fold != i), 1.0 * (fold == i)) for i in used]


def require_aligned_masks(X: Any, folds: Iterable[Any]) -> None:
    """Refuse a pandas mask whose index is not that of the data."""
    for part in (part for pair in folds if isinstance(pair, Iterable) for part in pair):
        if getattr(getattr(part, "dtype", None), "kind", None) == "b":
            require_same_index({"X": X, "mask": part})


def _own_splits(data: Dataset, pairs: list[Any]) -> list[Split]:
    """A user's folds number the rows as they were given, before any were dropped or held out."""
    positions, total = data.row_positions, data.given_rows or len(data)

    def counts(part: Any) -> np.ndarray:
        rows = np.asarray(part)
        if rows.dtype == bool and rows.shape == (total,):
            rows = np.flatnonzero(rows)
        numbered = rows.ndim == 1 and rows.dtype.kind in "iuf" and not (rows % 1).any()
        if not numbered or ((rows < 0) | (rows >= total)).any():
            raise InputError(
                f"The rows of a fold must be numbers from 0 to {total - 1:,}, or a mask of "
                f"{total:,} booleans."
            )
        counted = np.bincount(rows.astype(int), minlength=total)[positions].astype(float)
        if not counted.any():
            raise InputError("Each fold needs training and scored rows that have some weight.")
        return counted

    if not pairs or any(not isinstance(pair, Sized) or len(pair) != 2 for pair in pairs):
        raise InputError(
            f"{spelled('folds')} takes a whole number, or pairs of training and scored rows such "
            "as list(KFold().split(X))."
        )
    return [(counts(train), counts(scored)) for train, scored in pairs]
