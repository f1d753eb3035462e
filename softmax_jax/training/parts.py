"""The loss, regulariser and metrics that some options ask for, checked against the targets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Int

from softmax_jax.core.hyperparameters import is_choice
from softmax_jax.core.losses import Loss, as_loss, default_loss
from softmax_jax.core.metrics import DEVIANCE, ERROR, LOG_LOSS, LOSS, MSE, Metric, as_metric
from softmax_jax.core.regularisers import Regulariser, as_regulariser
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels import Labels
from softmax_jax.data.spelling import abridged
from softmax_jax.errors import ANY, InputError, spelled, within
from softmax_jax.training import audit

Params = Mapping[str, Any]
WIDEST_LOG_EXPOSURE = 50  # No two real exposures differ by a factor of exp(50) = 5e21.


def loss_for(given: Any, params: Params, labels: Labels, y: np.ndarray) -> Loss:
    """With its hyperparameters, and with label smoothing unless its own function takes that."""
    for name, value in params.items():
        if not is_choice(value):
            within(f"The hyperparameter {name}", value, ANY)
    loss = as_loss(given) or default_loss(labels.kind)
    loss = audit.checked_loss(loss.with_params(params), labels.outputs, y)
    if (
        smoothing := params.get("label_smoothing")
    ) is None or "label_smoothing" in loss.param_names:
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
    """With its hyperparameters, among which is the group of each feature."""
    if (regulariser := as_regulariser(given)) is None:
        return None
    regulariser = regulariser.with_params({"feature_groups": groups, **params})
    return audit.checked_regulariser(regulariser, len(groups), len(labels.names))


def metrics_for(
    given: Any, params: Params, labels: Labels, y: np.ndarray, loss: Loss
) -> tuple[Metric, ...]:
    """The loss, the error or the MSE, the deviance of counts, and any that was asked for."""
    usual = [LOSS, MSE if labels.kind == "real" else ERROR]
    if loss.counts:
        usual.append(DEVIANCE)
    asked = as_metric(given)
    if asked is None or asked in (ERROR, *usual):
        return tuple(usual)
    if asked in (MSE, DEVIANCE) and labels.kind != "real":
        raise InputError(
            f"The metric {asked.name} is for regression, and these targets are classes. Choose "
            f"error or loss, or use {spelled('loss', 'squared')}."
        )
    if asked is LOG_LOSS and labels.kind == "multilabel":
        raise InputError("The metric log_loss is for one class per row. Choose loss or error.")
    unsmoothed = loss.replace(label_smoothing=None)
    asked = audit.checked_metric(asked.with_params(params), unsmoothed, labels.outputs, y)
    return *(metric for metric in usual if metric.name != asked.name), asked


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
    labels.check_offset(rows.offset, rows.name)
    if loss.counts and rows is training and np.ptp(rows.offset) > WIDEST_LOG_EXPOSURE:
        raise InputError(
            f"The offset of {rows.name} runs from {rows.offset.min():g} to {rows.offset.max():g}, "
            "but it is added to the logarithm of the mean. Give the logarithm of the exposure."
        )
    if loss.shift_invariant and rows.offset.shape[1] == 1:
        raise InputError(
            f"The {loss.name} loss cannot see an offset that all classes share. Give "
            f"{spelled('offset')} a column for each of {abridged(labels.names, 10)}."
        )
