"""Scores that can be taken during training, in one pass and for many models at once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from softmax_jax.core.losses import Loss, Outputs, Scalar, Target
from softmax_jax.core.part import Part
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import static
from softmax_jax.core.softmax import require_shape
from softmax_jax.errors import one_of

Reads = Literal["prediction", "probabilities", "outputs", "loss"]


class Metric(Part):
    """A score: the weighted mean over examples of `value(prediction, y)`.

    Attributes:
        value: One example's score, or an array of terms for `finish`.
        name: What output calls it, as in `validation_NAME`.
        higher_is_better: Its direction. By default lower is better.
        reads: What the first argument of `value` is: the loss's "prediction" or "probabilities",
            the raw "outputs", or the example's "loss".
        finish: From the means of the terms to the score, for one that is not itself a mean, such
            as F1 from the rates of true and false positives.
        params: Hyperparameters, which the functions get as keyword arguments if they name them.
    """

    higher_is_better: bool = static(default=False, kw_only=True)
    reads: Reads = static(default="prediction", kw_only=True)
    finish: Callable[..., Scalar] | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        one_of("reads", self.reads, get_args(Reads))

    def terms(self, loss: Loss, h: Outputs, y: Target) -> Float[Array, "..."]:
        """What one example adds to the means. It is NaN for a model that has diverged."""
        read: dict[Reads, Callable[[Outputs], Array]] = {
            "prediction": loss.prediction_of,
            "probabilities": loss.probabilities_of,
            "outputs": lambda h: h,
            "loss": lambda h: loss.of(h, y),
        }
        terms = jnp.asarray(self._call(self.value, read[self.reads](h), y), h.dtype)
        return jnp.where(jnp.isnan(h).any(), jnp.nan, terms)

    def score(self, means: Float[Array, "..."]) -> Scalar:
        """The score, from the means of the terms."""
        score = jnp.asarray(means if self.finish is None else self._call(self.finish, means))
        require_shape("The score of a metric", score, (), (1,))
        return score.reshape(())

    def as_of_now(
        self, loss: Loss, h: Float[np.ndarray, " k"], y: Real[np.ndarray, "..."]
    ) -> "Metric":
        """The metric with a fingerprint of what it computes for an example like this one."""
        if self.registered:
            return self
        return self._fingerprinted(lambda own, *inputs: own.score(own.terms(*inputs)), loss, h, y)


def wrong(prediction: Array, y: Target) -> Array:
    """Whether the class is wrong, or else the fraction of the labels that are.

    Against a distribution over the classes, it is the share of the classes not predicted.
    """
    if prediction.ndim < y.ndim:
        return 1 - jnp.sum(jnp.where(jnp.arange(len(y)) == prediction, y, 0))
    return jnp.mean(prediction != y, dtype=float) if y.size > 1 else jnp.any(prediction != y)


def squared_error(prediction: Outputs, y: Target) -> Scalar:
    """The mean over the outputs of (prediction − y)²."""
    return jnp.mean((prediction - y) ** 2)


LOSS = Metric(lambda loss, y: loss, name="loss", reads="loss")
ERROR = Metric(wrong, name="error")
MSE = Metric(squared_error, name="mse")
METRICS = Metric.register(LOSS, ERROR, MSE)


def as_metric(given: Any) -> Metric | None:
    """A metric from its name, from a function `(prediction, y) -> scalar`, or as it is."""
    if given is None:
        return None
    metric = Metric.resolved("metric", given)
    own_name = getattr(metric.value, "__name__", "")
    named_by_function = (
        metric.name == "custom" and own_name.isidentifier() and own_name not in METRICS
    )
    return metric.replace(name=own_name) if named_by_function else metric


def scores(problem: Problem, theta: Theta, metrics: Sequence[Metric]) -> Float[Array, " metrics"]:
    """Several metrics of one model, in one pass. None of them includes the penalty."""
    means = problem.mean(lambda h, y: [m.terms(problem.loss, h, y) for m in metrics], theta)
    return jnp.stack([metric.score(mean) for metric, mean in zip(metrics, means, strict=True)])


def variance(problem: Problem, theta: Theta, metric: Metric) -> Scalar:
    """The variance of a metric from one example to the next, by the delta method."""
    terms = functools.partial(metric.terms, problem.loss)
    means = problem.mean(terms, theta)
    slope = jax.grad(metric.score)(means)
    return problem.mean(lambda h, y: jnp.sum(slope * (terms(h, y) - means)) ** 2, theta)
