"""Scores that can be taken during training, in one pass and for many models at once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, Real

from softmax_jax.core.losses import Loss, Outputs, Scalar, Target
from softmax_jax.core.matrix.block import Block
from softmax_jax.core.part import Part
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import static
from softmax_jax.core.softmax import distribution, require_shape
from softmax_jax.errors import one_of

Reads = Literal["prediction", "probabilities", "outputs", "loss"]


class Metric(Part):
    """A score: the weighted mean over examples of `value(prediction, y)`.

    Attributes:
        value: One example's score, or an array of terms for `finish`.
        name: What output calls it, as in `validation_NAME`.
        higher_is_better: Its direction. By default lower is better.
        reads: What the first argument of `value` is: the loss's "prediction" or "probabilities",
            the raw "outputs", or the example's "loss", without any label smoothing.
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
            "loss": lambda h: loss.replace(label_smoothing=None).of(h, y),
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

    Against a distribution or a proportion, it is the share of the outcomes not predicted.
    """
    if prediction.ndim < y.ndim:
        return 1 - jnp.sum(jnp.where(jnp.arange(len(y)) == prediction, y, 0))
    return prediction != y if y.ndim == 0 else jnp.mean(jnp.where(prediction, 1.0 - y, y))


def squared_error(prediction: Outputs, y: Target) -> Scalar:
    """The mean over the outputs of (prediction − y)²."""
    return jnp.mean((prediction - y) ** 2)


def deviance(mean: Outputs, y: Target) -> Scalar:
    """Poisson's 2·(y·log(y/μ) − y + μ), averaged over the outputs."""
    return 2 * jnp.mean(xlogy(y, y) - xlogy(y, mean) - y + mean)


def log_loss(p: Float[Array, " c"], y: Target) -> Scalar:
    """Minus the log-probability of one class, or its mean over a distribution or a proportion."""
    if len(p) == 1:
        p, y = jnp.concatenate([1 - p, p]), jnp.concatenate([1.0 - y, y])
    return -jnp.sum(xlogy(distribution(y, p), jnp.maximum(p, jnp.finfo(p.dtype).tiny)))


LOSS = Metric(lambda loss, y: loss, name="loss", reads="loss")
ERROR = Metric(wrong, name="error")
MSE = Metric(squared_error, name="mse")
DEVIANCE = Metric(deviance, name="deviance")
LOG_LOSS = Metric(log_loss, name="log_loss", reads="probabilities")
METRICS = Metric.register(LOSS, ERROR, MSE, DEVIANCE, LOG_LOSS)
RESERVED = ("loss", "error", "mse")  # Every result has these, so no other metric may be called so.


def as_metric(given: Any) -> Metric | None:
    """A metric from its name, from a function `(prediction, y) -> scalar`, or as it is."""
    if given is None:
        return None
    if isinstance(given, Metric) and given.name not in (*RESERVED, "custom"):
        return given
    metric = Metric.resolved("metric", given)
    own_name = getattr(metric.value, "__name__", "")
    named_by_function = (
        metric.name == "custom" and own_name.isidentifier() and own_name not in RESERVED
    )
    return metric.replace(name=own_name) if named_by_function else metric


def scores(problem: Problem, theta: Theta, metrics: Sequence[Metric]) -> Float[Array, " metrics"]:
    """Several metrics of one model, in one pass. None of them includes the penalty."""
    return _scores_of(
        problem.mean(functools.partial(_terms, problem.loss, metrics), theta), metrics
    )


def scores_and_gradient(
    problem: Problem, theta: Theta, metrics: Sequence[Metric]
) -> tuple[Float[Array, " metrics"], Theta]:
    """`scores`, and from the same pass the gradient of the mean loss."""

    def block_part(block: Block) -> tuple[list[Array], Theta]:
        H = block.outputs(*problem.split(theta))
        terms = block.each(functools.partial(_terms, problem.loss, metrics), H)
        sums = [term.sum(axis=-1, dtype=problem.dtype) for term in terms]
        return sums, problem.join(*block.pull_back(block.slopes(problem.loss, H)))

    means, gradient = problem.sum_blocks(block_part)
    return _scores_of(means, metrics), gradient


def _terms(loss: Loss, metrics: Sequence[Metric], h: Outputs, y: Target) -> list[Array]:
    return [metric.terms(loss, h, y) for metric in metrics]


def _scores_of(means: Sequence[Array], metrics: Sequence[Metric]) -> Float[Array, " metrics"]:
    return jnp.stack([metric.score(mean) for metric, mean in zip(metrics, means, strict=True)])


def variance(problem: Problem, theta: Theta, metric: Metric) -> Scalar:
    """The variance of a metric from one example to the next, by the delta method."""
    terms = functools.partial(metric.terms, problem.loss)
    means = problem.mean(terms, theta)
    slope = jax.grad(metric.score)(means)
    return problem.mean(lambda h, y: jnp.sum(slope * (terms(h, y) - means)) ** 2, theta)


def mean_square(metric: Metric) -> Metric:
    """The mean of the squares of a metric's terms."""

    def square(read: Array, y: Target) -> Array:
        return jnp.square(1.0 * metric._call(metric.value, read, y))

    return Metric(square, reads=metric.reads)
