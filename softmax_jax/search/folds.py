"""Which rows train and which are scored, in each fold or in a single validation split."""

from collections.abc import Iterable, Sized
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from softmax_jax.core.metrics import Metric
from softmax_jax.core.targets import TargetKind
from softmax_jax.data import splits
from softmax_jax.data.checks.groups import require_groups_apart
from softmax_jax.data.counts import require_splittable
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.in_memory import require_same_index
from softmax_jax.data.labels import unseen
from softmax_jax.data.labels.labels import has_proportions, learn_labels, rarest_labels, strata
from softmax_jax.design.design import Design
from softmax_jax.design.held_out import target_kind
from softmax_jax.errors import InputError, spelled
from softmax_jax.options import CrossValidationOptions, TrainingOptions
from softmax_jax.runs.wording import heading
from softmax_jax.search.ranking import is_defined, require_defined

DEFAULT_FOLDS = 5


class Split(NamedTuple):
    """How much of each row's weight a fold trains on, and how much it scores.

    Attributes:
        unseen: The share of the held-out weight that is of classes which the fold does not train
            on. Such rows count as errors, and are not among those `scored`.
    """

    training: Float[np.ndarray, " m"]
    scored: Float[np.ndarray, " m"]
    unseen: float = 0.0


def rows_and_splits(
    data: Dataset, options: CrossValidationOptions, notes: list[str]
) -> tuple[Dataset, list[Split]]:
    """The training and validation rows as one data set, and a split of it for each fold."""
    folds, kind = options.folds, target_kind(options)
    if folds is not None and options.validation_fraction:
        raise InputError(f"Give {spelled('folds')} or {spelled('validation_fraction')}, not both.")
    one_split = folds is None and data.validation is not None
    if options.seed and (one_split or are_own(folds) or data.order is not None):
        raise InputError(
            f"{spelled('seed')} decides which rows are scored, but here those are fixed. Leave it "
            "out."
        )
    rows = _with_validation_rows(data, options, notes)
    if one_split:
        held = np.arange(len(rows)) >= len(data)
        assert data.validation is not None
        known_share = rows.row_weights[held].sum() / data.validation.row_weights.sum()
        return rows, [Split(1.0 * ~held, 1.0 * held, 1 - known_share)]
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
        return rows, make_splits(rows, options, count, options.seed, notes)
    pairs = list(folds) if isinstance(folds, Iterable) else []
    require_aligned_masks(options.data, pairs)
    return rows, _without_unseen(_own_splits(rows, pairs), rows, strata(rows, kind), notes)


def must_pool(design: Design, metric: Metric, splits: list[Split], notes: list[str]) -> bool:
    """Whether the metric is undefined on some fold, as AUC is on rows of one class."""
    scored = [split.scored > 0 for split in splits]
    require_defined(metric, design.labels, design.y[np.any(scored, axis=0)])
    if undefined := sum(not is_defined(metric, design.labels, design.y[own]) for own in scored):
        notes.append(
            f"{undefined} of the {len(scored)} folds score rows of only one class, so each "
            f"setting's {heading(metric.name)} is that of all folds' predictions together."
        )
    return bool(undefined)


def are_own(folds: Any) -> bool:
    """Whether the user has listed the rows of each fold."""
    return not isinstance(folds, int | np.integer | None)


def _with_validation_rows(data: Dataset, options: TrainingOptions, notes: list[str]) -> Dataset:
    """The training rows, then the validation rows with their labels in the training spelling."""
    if (held := data.validation) is None or data.y is None:
        return data
    labels = learn_labels(data, target_kind(options))
    y = labels.encode(held, held_out=True)
    if y.ndim == 1:
        if found := unseen.notes(held.name, np.asarray(held.y), y):
            notes.append(f"{found[0]} No model trains on them.")
            held = held.take(np.flatnonzero(y != unseen.UNSEEN))
        y = np.array(labels.classes, data.y.dtype)[y[y != unseen.UNSEEN]]
    held = held.replace(y=y.reshape(-1, *data.y.shape[1:]))
    if options.validation_fraction:  # All rows come from one source, and have their places in it.
        return data.joined(held).replace(validation=None)
    # Otherwise the validation rows are numbered after the others, as a user's own folds do.
    before = data.given_rows or len(data)
    return data.joined(held).replace(
        validation=None,
        positions=np.concatenate([data.row_positions, before + held.row_positions]),
        given_rows=before + (held.given_rows or len(held)),
    )


def make_splits(
    data: Dataset, options: TrainingOptions, folds: int, seed: int, notes: list[str]
) -> list[Split]:
    """Folds in the order of time if the rows have one, and otherwise stratified folds."""
    kind = target_kind(options)
    labels = learn_labels(data, kind)  # This refuses a bad target, with a clearer message.
    classes = strata(data, kind)
    if data.order is not None:
        return _in_time(data, classes, kind, folds, notes)
    require_splittable(data, options.weight_kind, has_proportions(data, kind))
    spread = rarest_labels(labels.encode(data)) if labels.kind == "multilabel" else classes
    scored = splits.folds(data.cases, folds, spread, data.groups, seed) / data.cases
    if classes is not None and data.y is not None and not scored.any(axis=0).all():
        lonely = ~np.isin(classes, classes[scored.any(axis=0)])
        names = ", ".join(map(repr, list(dict.fromkeys(data.y[lonely].ravel().tolist()))[:10]))
        notes.append(
            f"The class {names} has too few rows to be in two folds, so those rows always "
            "train and are never scored."
        )
    if not scored.any():
        raise InputError(
            "No class has rows in two folds, so there is nothing to score. Use more data or "
            "finer groups."
        )
    return [Split(1 - own, own) for own in scored if own.any()]


def _in_time(
    data: Dataset,
    classes: splits.Classes | None,
    kind: TargetKind | None,
    folds: int,
    notes: list[str],
) -> list[Split]:
    """Each period is scored from all before it, unless many of its rows are of new classes."""
    assert data.order is not None
    period = splits.periods(data.order, data.cases, folds)

    def can_be_scored(number: int) -> bool:
        if classes is None:
            return True
        past, now = np.unique(classes[period < number]), period == number
        if kind == "ordinal" or len(past) == 1:
            return len(past) > classes.max()
        return unseen.are_few(~np.isin(classes[now], past), data.row_weights[now])

    if not (scored := [*filter(can_be_scored, range(1, period.max() + 1))]):
        raise InputError(
            "No period can be scored from its past, which lacks a class of many of its rows, or "
            "any of the ordered classes. Merge the class that comes late with another."
        )
    if len(scored) < folds:
        are_skipped = len(scored) < period.max()
        cause = "some periods bring a new class" if are_skipped else "many rows share a time"
        notes.append(f"There are only {len(scored)} folds in time, not {folds}, because {cause}.")
    found = [Split(1.0 * (period < i), 1.0 * (period == i)) for i in scored]
    return _without_unseen(found, data, classes, notes)


def _without_unseen(
    folds: list[Split], data: Dataset, classes: splits.Classes | None, notes: list[str]
) -> list[Split]:
    """Set apart the scored rows whose class their fold lacks, and whose loss is infinite."""
    if classes is None:
        return folds
    weights, found, rows = data.row_weights, [], 0
    for training, scored, _ in folds:
        known = scored * np.isin(classes, classes[training > 0])
        if not known.any():
            raise InputError(
                "A fold trains on none of the classes that it scores. Mix the classes."
            )
        found.append(Split(training, known, 1 - (weights @ known) / (weights @ scored)))
        rows += int(np.count_nonzero(scored - known))
    if rows:
        notes.append(
            f"{rows:,} scored rows have a class that their fold did not train on. They count as "
            "errors, and are left out of the loss."
        )
    return found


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
    found = [Split(counts(train), counts(scored)) for train, scored in pairs]
    if data.groups is not None:
        for number, split in enumerate(found):
            sides = {"training rows": split.training, f"scored rows of fold {number}": split.scored}
            require_groups_apart({name: data.groups[own > 0] for name, own in sides.items()})
    return found
