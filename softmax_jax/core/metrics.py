"""`Metric`: a score that can be taken during training, in one pass and for many models at once."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Real

from softmax_jax.core.class_scores import Estimate
from softmax_jax.core.layout import Theta
from softmax_jax.core.losses.loss import Loss, Outputs, Scalar, Target, largest
from softmax_jax.core.matrix.block import Block, Columns
from softmax_jax.core.part import Part
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.core.softmax import distribution, require_shape
from softmax_jax.errors import one_of

Reads = Literal["prediction", "probabilities", "outputs", "loss", "classes"]


class Decision(Pytree):
    """What a model does with its outputs beyond what its loss says.

    Attributes:
        slope: The calibrated outputs are slope·h + shift.
        threshold: The probability from which the second of two classes is predicted.
    """

    slope: Float[ArrayLike, "..."] = 1.0
    shift: Float[ArrayLike, "..."] = 0.0
    threshold: Float[ArrayLike, ""] | None = None

    def outputs(self, h: Outputs) -> Outputs:
        """The calibrated outputs."""
        return jnp.asarray(self.slope, h.dtype) * h + jnp.asarray(self.shift, h.dtype)

    def prediction(self, loss: Loss, h: Outputs) -> Array:
        """The prediction for calibrated outputs."""
        if self.threshold is None:
            return loss.prediction_of(h)
        flagged = loss.probabilities_of(h)[-1:] >= self.threshold
        return flagged[0].astype(jnp.int32) if loss.takes_class_numbers else flagged


class Metric(Part):
    """A score of a model: the weighted mean over examples of `value(prediction, y)`.

    Attributes:
        value: One example's score, or an array of terms for `finish`.
        name: What output calls it, as in `validation_NAME`.
        higher_is_better: Its direction. By default lower is better.
        reads: What the first argument of `value` is: the loss's "prediction" or "probabilities",
            the raw "outputs", or the example's "loss", without any label smoothing. "classes" is
            three rows with a column per class or label: a score that is higher for a likelier
            one, whether it is predicted, and whether it is true. Two classes have one column.
        finish: From the means of the terms to the score, for one that is not itself a mean, such
            as F1 from the rates of true and false positives.
        over_rows: For a score that depends on the order of the rows, such as AUC: from every
            row's terms and share of the weight to an `Estimate`.
        decision: The model's calibration and threshold, if it has any.
        params: Hyperparameters, which the functions get as keyword arguments if they name them.

    Example:
        >>> mae = sj.Metric(lambda prediction, y: abs(prediction - y).mean(), name="mae")
    """

    higher_is_better: bool = static(default=False, kw_only=True)
    reads: Reads = static(default="prediction", kw_only=True)
    finish: Callable[..., Scalar] | None = static(default=None, kw_only=True)
    over_rows: Callable[..., Estimate] | None = static(default=None, kw_only=True)
    decision: Decision | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        one_of("reads", self.reads, get_args(Reads))

    @property
    def is_mean(self) -> bool:
        """Whether the score is just the mean of the rows' own scores."""
        return self.finish is None and self.over_rows is None

    def terms(self, loss: Loss, h: Outputs, y: Target) -> Float[Array, "..."]:
        """What one example adds to the means. It is NaN for a model that has diverged."""
        predict: Callable[[Outputs], Array] = loss.prediction_of
        if self.decision is not None:
            h = self.decision.outputs(h)
            predict = functools.partial(self.decision.prediction, loss)
        read: dict[Reads, Callable[[Outputs], Array]] = {
            "prediction": predict,
            "classes": lambda h: _by_class(loss, h, y, predict(h)),
            "probabilities": loss.probabilities_of,
            "outputs": lambda h: h,
            "loss": lambda h: loss.replace(label_smoothing=None).of(h, y),
        }
        terms = jnp.asarray(self._call(self.value, read[self.reads](h), y), h.dtype)
        return jnp.where(jnp.isnan(h).any(), jnp.nan, terms)

    def weighted_terms(self, loss: Loss, block: Block, H: Columns) -> Float[Array, "*terms b"]:
        """`terms` times each row's share.

        The softmax loss and the error take the block at once, which with many classes is twice as
        fast as a row at a time.
        """
        if self.registered and self.decision is None:
            if self.reads == "loss" and hasattr(loss.value, "on_columns"):
                return block.losses(loss.replace(label_smoothing=None), H)
            if self.reads == "prediction" and loss.predicts_largest_output and block.y.ndim == 1:
                terms = jax.vmap(self.value)(largest(H), block.y).astype(H.dtype)
                return block.weighted(jnp.where(jnp.isnan(H).any(axis=0), jnp.nan, terms))
        return block.each(functools.partial(self.terms, loss), H)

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

        def every_function(metric: Metric, *inputs: Any) -> Scalar:
            terms = metric.terms(*inputs)
            if metric.over_rows is None:
                return metric.score(terms)
            return metric.over_rows(terms[None], jnp.ones(1)).value

        return self._fingerprinted(every_function, loss, h, y)


def _by_class(loss: Loss, h: Outputs, y: Target, prediction: Array) -> Float[Array, "3 c"]:
    scores = loss.ranking_scores(h)
    if not loss.takes_class_numbers:
        return jnp.stack([scores, prediction, y], dtype=h.dtype)
    rows = jnp.stack([scores, distribution(prediction, scores), distribution(y, scores)])
    return rows[:, 1:] if len(scores) == 2 else rows


def scores(problem: Problem, theta: Theta, metrics: Sequence[Metric]) -> Float[Array, " metrics"]:
    """Several metrics of one model, without the penalty. Those that are means share one pass."""
    means = problem.sum_at(theta, lambda block, H: _sums(problem, block, H, metrics))
    return _scores_of(problem, theta, means, metrics)


def scores_and_gradient(
    problem: Problem, theta: Theta, metrics: Sequence[Metric]
) -> tuple[Float[Array, " metrics"], Theta]:
    """`scores`, and from the same pass the gradient of the mean loss."""

    def block_part(block: Block, H: Columns) -> tuple[list[Array | None], Theta]:
        gradient = problem.pull_back(block, block.slopes(problem.loss, H))
        return _sums(problem, block, H, metrics), gradient

    means, gradient = problem.sum_at(theta, block_part)
    return _scores_of(problem, theta, means, metrics), gradient


def _sums(
    problem: Problem, block: Block, H: Columns, metrics: Sequence[Metric]
) -> list[Array | None]:
    """A block's share of the means of each metric's terms."""
    return [
        None if one.over_rows else one.weighted_terms(problem.loss, block, H).sum(-1, problem.dtype)
        for one in metrics
    ]


def _scores_of(
    problem: Problem, theta: Theta, means: Sequence[Array | None], metrics: Sequence[Metric]
) -> Float[Array, " metrics"]:
    found = [
        estimate(problem, theta, metric).value if mean is None else metric.score(mean)
        for metric, mean in zip(metrics, means, strict=True)
    ]
    return jnp.stack(found)


def estimate(problem: Problem, theta: Theta, metric: Metric) -> Estimate:
    """A metric with each row's influence on it, by the delta method."""
    terms = functools.partial(metric.terms, problem.loss)
    shares = problem.shares()
    if metric.over_rows is not None:
        return metric.over_rows(problem.each_row(terms, theta), shares)
    if metric.finish is None:
        each = problem.each_row(lambda h, y: terms(h, y).reshape(()), theta)
        return Estimate(shares @ each, each - shares @ each)
    means = problem.mean(terms, theta)
    value, slope = jax.value_and_grad(metric.score)(means)
    influence = problem.each_row(lambda h, y: jnp.sum(slope * (terms(h, y) - means)), theta)
    return Estimate(value, influence)


def estimate_at(
    H: Float[Array, "m k"],
    y: Real[Array, "m ..."],
    shares: Float[Array, " m"],
    loss: Loss,
    metric: Metric,
) -> Estimate:
    """As `estimate`, for outputs that are known already."""
    terms = jax.vmap(functools.partial(metric.terms, loss))(H, y)
    if metric.over_rows is not None:
        return metric.over_rows(terms, shares)
    return delta_method(metric.score, terms, shares)


def delta_method(
    score: Callable[[Array], Scalar], terms: Float[Array, "m *each"], shares: Float[Array, " m"]
) -> Estimate:
    """A function of the means of the rows' terms, with each row's influence on it."""
    means = jnp.tensordot(shares, terms, 1)
    value, slope = jax.value_and_grad(score)(means)
    return Estimate(value, jnp.sum((slope * (terms - means)).reshape(len(terms), -1), axis=1))
