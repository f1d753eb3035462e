"""The metrics that come with the package, and that users ask for by name."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from softmax_jax.core import class_scores, row_scores
from softmax_jax.core.class_scores import Estimate, Ranks
from softmax_jax.core.losses.loss import Scalar, Target
from softmax_jax.core.metrics import Metric, delta_method
from softmax_jax.core.softmax import distribution

ByClass = Float[Array, "3 c"]  # What a metric that reads "classes" gets.
AllRows = Float[Array, "m 3 c"]
Shares = Float[Array, " m"]


def error(prediction: Array, y: Target) -> Array:
    """Whether one example's class is wrong, or else the fraction of its labels that are."""
    return (row_scores.wrong_labels if prediction.ndim else row_scores.wrong_class)(prediction, y)


def log_loss(p: Float[Array, " c"], y: Target) -> Scalar:
    """The log loss of one example. A single probability is that of the second of two classes."""
    if len(p) == 1:
        p, y = jnp.concatenate([1 - p, p]), jnp.concatenate([1.0 - y, y])
    logs = jnp.log(jnp.maximum(p, jnp.finfo(p.dtype).tiny))
    return row_scores.log_loss(logs, distribution(y, p))


def top5_error(classes: ByClass, y: Target) -> Array:
    """Whether five other classes come before one example's own."""
    scores, _, truth = classes
    return row_scores.outside_top5(scores, jnp.argmax(truth))


def counts(classes: ByClass, y: Target) -> ByClass:
    """One example's part of the `Counts`."""
    _, guess, truth = classes
    return jnp.stack([guess * truth, guess, truth])


def as_read(classes: ByClass, y: Target) -> ByClass:
    """The terms of a metric that needs every row's scores."""
    return classes


def auc(rows: AllRows, shares: Shares) -> Estimate:
    """The area under the ROC curve. With more classes or labels, the mean of each one's."""
    return _mean_over_classes(class_scores.auc, rows, shares)


def average_precision(rows: AllRows, shares: Shares) -> Estimate:
    """The average precision. With more classes or labels, the mean of each one's."""
    return _mean_over_classes(class_scores.average_precision, rows, shares)


def _mean_over_classes(of_one: Callable[..., Estimate], rows: AllRows, shares: Shares) -> Estimate:
    """A class that has no positive row, or for AUC no negative one, is left out."""
    each = jax.vmap(lambda own: of_one(Ranks(own[:, 0]), own[:, 2], shares), 2)(rows)
    scored = ~jnp.isnan(each.value)
    influence = jnp.mean(each.influence, axis=0, where=scored[:, None])
    value = jnp.where(jnp.isnan(rows).any(), jnp.nan, jnp.mean(each.value, where=scored))
    return Estimate(value, influence)


@dataclasses.dataclass(frozen=True)
class AtBestCut:
    """One metric of two classes, at the threshold that is best on the same rows for another."""

    metric: str
    chosen_by: str

    def __call__(self, rows: AllRows, shares: Shares) -> Estimate:
        scores, truth = rows[:, 0], rows[:, 2]
        guess = scores >= class_scores.best_cut(scores[:, 0], truth[:, 0], shares, self.chosen_by)
        each = jnp.stack([guess * truth, guess, truth], axis=1)
        return delta_method(class_scores.OF_COUNTS[self.metric], each, shares)


def at_best_cut(metric: Metric, chosen_by: str) -> Metric:
    """The metric that a search ranks by, if the model's threshold is still to be chosen."""
    over_rows = AtBestCut(metric.name, chosen_by)
    return metric.replace(value=as_read, reads="classes", finish=None, over_rows=over_rows)


LOSS = Metric(lambda loss, y: loss, name="loss", reads="loss")
ERROR = Metric(error, name="error")
MSE = Metric(row_scores.squared_error, name="mse")
DEVIANCE = Metric(row_scores.deviance, name="deviance")
LOG_LOSS = Metric(log_loss, name="log_loss", reads="probabilities")
TOP5_ERROR = Metric(top5_error, name="top5_error", reads="classes")
BALANCED_ERROR = Metric(
    counts, name="balanced_error", reads="classes", finish=class_scores.balanced_error
)
F1 = Metric(counts, name="f1", reads="classes", finish=class_scores.f1, higher_is_better=True)
AUC, AVERAGE_PRECISION = (
    Metric(as_read, name=one.__name__, reads="classes", over_rows=one, higher_is_better=True)
    for one in (auc, average_precision)
)
METRICS = Metric.register(
    LOSS, ERROR, MSE, DEVIANCE, LOG_LOSS, TOP5_ERROR, BALANCED_ERROR, F1, AUC, AVERAGE_PRECISION
)
RESERVED = ("loss", "error", "mse")  # Every result has these, so no other metric may be called so.


def as_metric(given: Any) -> Metric:
    """A metric from its name, from a function `(prediction, y) -> scalar`, or as it is."""
    if isinstance(given, Metric) and given.name not in (*RESERVED, "custom"):
        return given
    metric = Metric.resolved("metric", given)
    own_name = getattr(metric.value, "__name__", "")
    named_by_function = (
        metric.name == "custom" and own_name.isidentifier() and own_name not in RESERVED
    )
    return metric.replace(name=own_name) if named_by_function else metric
