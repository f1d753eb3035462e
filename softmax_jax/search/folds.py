"""Which rows train and which are scored in each fold of a cross-validation."""

from collections.abc import Callable, Iterable, Iterator, Sized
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
from softmax_jax.solvers import Solver
from softmax_jax.training.design import Design
from softmax_jax.training.fold import Fold
from softmax_jax.training.held_out import target_kind

# How often each row is in a fold's training part, and in its scored part.
Split = tuple[Float[np.ndarray, " m"], Float[np.ndarray, " m"]]
# Makes the folds, by their numbers, in groups that share a matrix.
FoldGroups = Callable[[], Iterator[dict[int, Fold]]]

DEFAULT_FOLDS = 5


def rows_and_splits(
    data: Dataset, options: CrossValidationOptions, notes: list[str]
) -> tuple[Dataset, list[Split]]:
    """The training and validation rows as one data set, and its folds as counts over those rows."""
    folds, kind = options.folds, target_kind(options)
    if folds is not None and options.validation_fraction:
        raise InputError(f"Give {spelled('folds')} or {spelled('validation_fraction')}, not both.")
    one_split = folds is None and data.validation is not None
    if options.seed and (one_split or are_own(folds) or data.order is not None):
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
    if data.order is not None and (are_own(folds) or rows.order is None):
        raise InputError(
            f"{spelled('order')} makes the folds, from the training rows alone. Give "
            f"{spelled('folds')} as a number, and no validation data."
        )
    if not options.refit:
        raise InputError(
            f"{spelled('refit', False)} needs a fixed validation split: give "
            f"{spelled('validation')} or {spelled('validation_fraction')}, and no folds."
        )
    if isinstance(folds, int | np.integer | None):
        count = DEFAULT_FOLDS if folds is None else int(folds)
        return rows, made_splits(rows, kind, count, options.seed, notes)
    pairs = list(folds) if isinstance(folds, Iterable) else []
    require_aligned_masks(options.data, pairs)
    return rows, _own_splits(rows, pairs)


def fold_groups(design: Design, solver: Solver | None, splits: list[Split]) -> FoldGroups:
    """All folds share the design's matrix, unless that holds something learned from the rows."""
    counts = [training for training, _ in splits]
    if design.suits_any_fold:
        together = {i: Fold(design, solver, own) for i, own in enumerate(counts)}
        return lambda: iter([together])

    def one_at_a_time() -> Iterator[dict[int, Fold]]:
        centred = design.features.centring is not None
        for i, own in enumerate(counts):
            alone = Design(design.data, design.options, True, centred, design.weights(own))
            yield {i: Fold(alone, solver, own)}

    return one_at_a_time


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


def made_splits(
    data: Dataset, kind: TargetKind | None, folds: int, seed: int, notes: list[str]
) -> list[Split]:
    """So many folds: in the order of time if the rows have one, and otherwise stratified."""
    learn_labels(data, kind)  # A bad target is the better explanation.
    classes = strata(data, kind)
    if data.order is not None:
        return _in_time(splits.periods(data.order, folds), classes, folds, notes)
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


def _in_time(
    period: splits.Rows, classes: splits.Rows | None, folds: int, notes: list[str]
) -> list[Split]:
    """Each period is scored from all before it, once every class has occurred."""
    first = 1
    if classes is not None:
        earliest = np.full(classes.max() + 1, period.max())
        np.minimum.at(earliest, classes, period)
        first = earliest.max() + 1
    if not (scored := range(first, period.max() + 1)):
        raise InputError(
            "A class occurs only among the latest rows, so no fold could learn it from the past. "
            "Merge it with another, or use more folds."
        )
    if len(scored) < folds:
        cause = "the first periods lack a class" if first > 1 else "many rows share a time"
        notes.append(f"There are only {len(scored)} folds in time, not {folds}, because {cause}.")
    return [(1.0 * (period < i), 1.0 * (period == i)) for i in scored]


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
