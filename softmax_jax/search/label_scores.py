"""Each label's own score on the folds of a multi-label cross-validation."""

import warnings
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float

from softmax_jax.core.class_scores import Estimate
from softmax_jax.core.losses import Loss
from softmax_jax.core.metrics import Metric, estimate_at
from softmax_jax.models.intervals import Sample
from softmax_jax.runtime.compilation import compiled
from softmax_jax.search.decisions import HeldOut
from softmax_jax.search.ranking import is_defined
from softmax_jax.training.design import Design

# For each label, its score on one fold and the standard error of that over the fold's rows.
LabelScores = Float[np.ndarray, "2 k"]


def applies(design: Design, metric: Metric) -> bool:
    """A regulariser, or a loss or a metric of the user's own, may tie the labels together."""
    several = design.labels.kind == "multilabel" and design.labels.outputs > 1
    return several and design.loss.registered and metric.registered and design.regulariser is None


def scores_on(design: Design, metric: Metric, held: HeldOut, sample: Sample) -> LabelScores:
    """Each label's score on a fold's rows. It is NaN where those rows cannot compare models."""
    y, sample = design.y[held.rows], sample.take(held.rows, held.portions)
    values, influences = map(
        np.asarray, _each_label(held.outputs, y, sample.shares, design.loss, metric)
    )
    defined = [is_defined(metric, design.labels, column) for column in y.T]
    errors = np.array([sample.standard_error(own) for own in influences])
    return np.where(defined, [values, errors], np.nan)


def over_folds(scores: Sequence[LabelScores]) -> LabelScores:
    """The mean over the folds that score each label, and its standard error."""
    values, errors = np.moveaxis(np.array(scores), 1, 0)
    folds = np.count_nonzero(~np.isnan(values), axis=0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        between_folds = np.nanstd(values, axis=0, ddof=1) / np.sqrt(folds)
        error = np.where(folds > 1, between_folds, np.nanmax(errors, axis=0))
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
