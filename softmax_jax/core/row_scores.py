"""The scores of single rows, whose means are metrics such as the error and the MSE.

Training takes them in JAX, and a saved model in NumPy, so each works on either kind of array. Any
leading axes are rows. Classes, labels and outputs lie along the last axis.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Real

Scores = Real[Any, "..."] | Bool[Any, "..."]


def wrong_class(prediction: Int[Any, "..."], y: Real[Any, "..."]) -> Scores:
    """Whether the class is wrong. Against a distribution, the share of the other classes."""
    if y.ndim == prediction.ndim:
        return prediction != y
    is_predicted = prediction[..., None] == y.__array_namespace__().arange(y.shape[-1])
    return 1 - (is_predicted * y).sum(axis=-1)


def wrong_labels(prediction: Any, y: Any) -> Scores:
    """The fraction of the labels that are wrong. Against a proportion, that of its trials."""
    return y.__array_namespace__().where(prediction, 1.0 - y, y).mean(axis=-1)


def outside_top5(scores: Float[Any, "*m k"], true: Int[Any, "*m"]) -> Scores:
    """Whether five classes come before the true one. Of equal scores, the earlier class does."""
    xp = scores.__array_namespace__()
    own = xp.take_along_axis(scores, true[..., None], axis=-1)
    is_earlier = xp.arange(scores.shape[-1]) < true[..., None]
    return ((scores > own) | (scores == own) & is_earlier).sum(axis=-1) >= 5


def log_loss(log_probabilities: Float[Any, "*m k"], y: Real[Any, "..."]) -> Scores:
    """Minus the log-probability of the true class, or its mean over a distribution."""
    xp = log_probabilities.__array_namespace__()
    if y.ndim < log_probabilities.ndim:
        return -xp.take_along_axis(log_probabilities, y[..., None], axis=-1)[..., 0]
    return -(y * xp.where(y == 0, 0, log_probabilities)).sum(axis=-1)


def squared_error(prediction: Any, y: Any) -> Scores:
    """The mean over the outputs of (prediction − y)²."""
    squares = (prediction - y) ** 2
    return squares.__array_namespace__().atleast_1d(squares).mean(axis=-1)


def deviance(mean: Any, y: Any) -> Scores:
    """Poisson's 2·(y·log(y/μ) − y + μ), averaged over the outputs."""
    xp = y.__array_namespace__()
    with np.errstate(all="ignore"):
        return 2 * (xp.where(y == 0, 0, y * xp.log(y / mean)) - y + mean).mean(axis=-1)
