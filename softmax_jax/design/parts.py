"""The loss, regulariser and metrics that some options ask for, checked against the targets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from softmax_jax.core.hyperparameters import is_choice
from softmax_jax.core.losses.builtin import as_loss, default_loss
from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.metrics import Decision, Metric
from softmax_jax.core.named_metrics import (
    BALANCED_ERROR,
    DEVIANCE,
    ERROR,
    F1,
    LOG_LOSS,
    LOSS,
    MSE,
    TOP5_ERROR,
    as_metric,
    at_best_cut,
)
from softmax_jax.core.regularisers import Regulariser, as_regulariser
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels.labels import Labels
from softmax_jax.design import audit
from softmax_jax.errors import ANY, InputError, spelled, within
from softmax_jax.models.link import Link
from softmax_jax.options import TrainingOptions
from softmax_jax.runtime.limits import require_memory

Params = Mapping[str, Any]
OF_PREDICTIONS = ERROR, BALANCED_ERROR, F1
BYTES_PER_RANKED_SCORE = 100  # With its sorted copy and its running sums.
WIDEST_LOG_EXPOSURE = 50  # No two real exposures differ by a factor of exp(50) = 5e21.


def loss_for(given: Any, params: Params, labels: Labels, y: np.ndarray) -> Loss:
    """The loss with its hyperparameters. Labels are smoothed for it, unless it does that itself."""
    for name, value in params.items():
        if not is_choice(value):
            within(f"The hyperparameter {name}", value, ANY)
    loss = as_loss(given) or default_loss(labels.kind)
    loss = audit.checked_loss(loss.with_params(params), labels.outputs, y)
    smoothing = params.get("label_smoothing")
    if smoothing is None or "label_smoothing" in loss.param_names:
        return loss
    within("label_smoothing", smoothing, 0, 1)
    if not loss.soft_targets:
        raise InputError(
            f"{spelled('label_smoothing')} needs a loss whose targets may be distributions, such "
            f"as softmax. The {loss.name} loss is not declared to have soft_targets."
        )
    return loss.replace(label_smoothing=float(smoothing))


def regulariser_for(
    given: Any, params: Params, labels: Labels, groups: Int[np.ndarray, " n"]
) -> Regulariser | None:
    """The regulariser with its hyperparameters, which include the group of each feature."""
    if (regulariser := as_regulariser(given)) is None:
        return None
    regulariser = regulariser.with_params({"feature_groups": groups, **params})
    return audit.checked_regulariser(regulariser, len(groups), len(labels.names))


def metrics_for(
    given: Sequence[Any], params: Params, labels: Labels, y: np.ndarray, loss: Loss
) -> tuple[Metric, ...]:
    """The loss, the error or the MSE, the deviance of counts, and any that were asked for."""
    usual = [LOSS, MSE if labels.kind == "real" else ERROR]
    if loss.counts:
        usual.append(DEVIANCE)
    asked = dict[str, Metric]()
    unsmoothed = loss.replace(label_smoothing=None)
    for metric in map(as_metric, given):
        if metric in (ERROR, *usual):
            continue
        if metric.name in asked:
            raise InputError(
                f"{spelled('metric')} has two called {metric.name}. Give each its own name."
            )
        _require_suitable(metric, labels, len(y))
        metric = metric.with_params(params)
        asked[metric.name] = audit.checked_metric(metric, unsmoothed, labels.outputs, y)
    return *(metric for metric in usual if metric.name not in asked), *asked.values()


def _require_suitable(metric: Metric, labels: Labels, rows: int) -> None:
    if metric in (MSE, DEVIANCE) and labels.kind != "real":
        raise InputError(
            f"The metric {metric.name} is for regression, and these targets are classes. Choose "
            f"error or loss, or use {spelled('loss', 'squared')}."
        )
    if metric.reads == "classes" and labels.kind == "real":
        raise InputError(f"The metric {metric.name} is for classes, and these targets are numbers.")
    if metric in (LOG_LOSS, BALANCED_ERROR, TOP5_ERROR) and labels.kind == "multilabel":
        raise InputError(
            f"The metric {metric.name} is for one class per row. Choose loss, error, f1, auc or "
            "average_precision."
        )
    if metric is TOP5_ERROR and len(labels.classes) <= 5:
        raise InputError(f"With {len(labels.classes)} classes, the top-5 error is always 0.")
    if metric.over_rows is not None:
        require_memory(BYTES_PER_RANKED_SCORE * rows * labels.outputs, f"The metric {metric.name}")


def under_threshold(
    metrics: tuple[Metric, ...], threshold: float | str | None, asked: Sequence[Any]
) -> tuple[Metric, ...]:
    """The metrics at a threshold. If it is still to be chosen, the asked ones use their best."""
    if threshold is None:
        return metrics
    if not isinstance(threshold, str):
        return tuple(one.replace(decision=Decision(threshold=float(threshold))) for one in metrics)
    wanted = [metric for metric in map(as_metric, asked) if metric in OF_PREDICTIONS]
    return tuple(at_best_cut(one, threshold) if one in wanted else one for one in metrics)


def check_decisions(options: TrainingOptions, labels: Labels, link: Link) -> None:
    """Refuse a threshold or a calibration that this model cannot have."""
    if options.threshold is not None and (len(labels.classes) != 2 or not link.probabilities):
        raise InputError(
            f"{spelled('threshold')} needs two classes, and a loss that gives probabilities."
        )
    if options.calibrate and not link.can_calibrate:
        raise InputError(
            f"{spelled('calibrate', True)} needs classes or labels with no order, whose outputs "
            "are log-odds."
        )
    weights = options.class_weight
    if options.calibrate and isinstance(weights, Mapping) and 0 in weights.values():
        raise InputError(
            f"The model learns nothing about a class of weight 0, so {spelled('calibrate', True)} "
            "cannot bring its probability back. Give it a small weight."
        )


def check_criterion(metric: Metric, options: TrainingOptions, labels: Labels) -> None:
    """Refuse to rank settings by predictions that a calibration will then change."""
    moves = options.threshold is not None or options.class_weight is not None
    overturned = options.calibrate and moves and not isinstance(options.threshold, str)
    if overturned and metric in OF_PREDICTIONS:
        is_binary = len(labels.classes) == 2
        own_best = f", or use {spelled('threshold', metric.name)}" if is_binary else ""
        raise InputError(
            f"Settings are compared before {spelled('calibrate', True)} moves their predictions, "
            f"so their {metric.name} would mislead. Choose by {spelled('metric', 'auc')}{own_best}."
        )


def check_targets(
    rows: Dataset, y: np.ndarray, training: Dataset, labels: Labels, loss: Loss
) -> None:
    """Refuse the targets or the offset of some rows, if the loss cannot take them."""
    if loss.counts and (y.min() < 0 or (rows is training and not y.any(axis=0).all())):
        found = f"the target {y.min():g}" if y.min() < 0 else "only zeros"
        raise InputError(f"The {loss.name} loss takes counts, but {rows.name} has {found}.")
    if (rows.offset is None) != (training.offset is None):
        raise InputError(
            "Only one of the training and the held-out data has an offset. Name its column in "
            f"{spelled('offset')}, or give both as sj.Dataset(X, y, offset=...)."
        )
    if rows.offset is None:
        return
    labels.check_offset(rows.offset, rows.name, loss.shift_invariant)
    if loss.counts and rows is training and np.ptp(rows.offset) > WIDEST_LOG_EXPOSURE:
        raise InputError(
            f"The offset of {rows.name} runs from {rows.offset.min():g} to {rows.offset.max():g}, "
            "but it is added to the logarithm of the mean. Give the logarithm of the exposure."
        )
