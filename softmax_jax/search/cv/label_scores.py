"""Each label's own score on the folds of a multi-label cross-validation."""

import warnings
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from softmax_jax.core.class_scores import Estimate
from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.metrics import Metric, estimate_at
from softmax_jax.data.spelling import abridged
from softmax_jax.design.design import Design
from softmax_jax.models.intervals import Sample, standard_error_of_mean
from softmax_jax.runtime.compilation import compiled
from softmax_jax.search.fold_fits import HeldOut
from softmax_jax.search.folds import Split

# For each label, its score on one fold and the standard error of that over the fold's rows.
LabelScores = Float[np.ndarray, "2 k"]


def scorable(
    design: Design, metric: Metric, splits: list[Split], notes: list[str]
) -> Bool[np.ndarray, "folds k"] | None:
    """Which labels each fold can compare models on. It must have trained on both their values.

    It is None if the labels share a penalty: a regulariser, or a loss or a metric of the user's
    own, may tie them together.
    """
    several = design.labels.kind == "multilabel" and design.labels.outputs > 1
    if not (several and design.loss.registered and metric.registered) or design.regulariser:
        return None

    def has_both(rows: np.ndarray) -> Bool[np.ndarray, " k"]:
        return np.ptp(design.y[rows > 0], axis=0) > 0

    found = np.array([has_both(split.training) for split in splits])
    if not metric.is_mean:
        found &= [has_both(split.scored) for split in splits]
    with_events = found & [design.y[split.scored > 0].any(axis=0) for split in splits]
    if len(rare := np.flatnonzero(~with_events.any(axis=0))):
        names = abridged((repr(design.labels.names[j]) for j in rare), 5)
        notes.append(
            f"The label {names} never occurs among both the training rows and the scored rows. So "
            "it gets the penalty that is best for all labels together."
        )
    return found & with_events.any(axis=0)


def scores_on(design: Design, metric: Metric, held: HeldOut, sample: Sample) -> LabelScores:
    """Each label's score on a fold's rows."""
    y, sample = design.y[held.rows], sample.take(held.rows, held.portions)
    values, influences = _each_label(held.outputs, y, sample.shares, design.loss, metric)
    return np.array([values, [sample.standard_error(own) for own in np.asarray(influences)]])


def over_folds(scores: Sequence[LabelScores]) -> LabelScores:
    """The mean over the folds that score each label, and its standard error."""
    values, errors = np.moveaxis(np.array(scores), 1, 0)
    is_scored = ~np.isnan(values)
    between_folds = standard_error_of_mean(values, is_scored)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        error = np.where(is_scored.sum(axis=0) > 1, between_folds, np.nanmax(errors, axis=0))
        return np.array([np.nanmean(values, axis=0), error])


@compiled
def _each_label(
    H: Float[Array, "r k"],
    y: Float[Array, "r k"],
    shares: Float[Array, " r"],
    loss: Loss,
    metric: Metric,
) -> Estimate:
    return jax.vmap(lambda h, y: estimate_at(h[:, None], y[:, None], shares, loss, metric), 1)(H, y)
