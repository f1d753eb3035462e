"""Metrics of fitted weights, taken on the device. What comes back has no padding."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from softmax_jax.core import metrics
from softmax_jax.core.class_scores import Estimate
from softmax_jax.core.problem import Problem
from softmax_jax.design.coordinates import Theta
from softmax_jax.engine.trainer import WIDE_OUTPUTS
from softmax_jax.runtime.buffers import padded, trimmed
from softmax_jax.runtime.compilation import compiled

_scores = compiled(metrics.scores, work="brief")


def scores_of(problem: Problem, theta: Theta, measured: Sequence[metrics.Metric]) -> np.ndarray:
    """Some scores of one model."""
    is_ranked = any(metric.over_rows for metric in measured)
    return np.asarray(_scores(trimmed(problem) if is_ranked else problem, theta, measured))


def estimates(problem: Problem, theta: Theta, measured: Sequence[metrics.Metric]) -> list[Estimate]:
    """Some scores of one model, each with every row's influence on it."""
    return [
        Estimate(float(value), np.asarray(influence, float)[: problem.real_rows])
        for value, influence in _estimates(trimmed(problem), theta, measured)
    ]


def under_both_weights(
    problem: Problem,
    weights: Float[np.ndarray, " m"],
    thetas: list[Theta],
    measured: Sequence[metrics.Metric],
    influence_on: metrics.Metric | None,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """Each model's scores under the problem's own weights of the rows, and under other ones.

    With `influence_on`, the third value is each row's influence on that metric under the others.
    """
    width = min(len(thetas), max(1, WIDE_OUTPUTS // problem.outputs))
    if influence_on or any(metric.over_rows for metric in measured):
        problem = trimmed(problem)
    other = padded(np.asarray(weights, float), problem.rows)
    for first in range(0, len(thetas), width):
        own = thetas[first : first + width]
        batch = np.stack(own + own[-1:] * (width - len(own)))
        found = _under_both_weights(problem, other, batch, measured, influence_on)
        trained, held, influences = map(np.asarray, found)
        for i in range(len(own)):
            yield trained[i], held[i], influences[i, : len(weights)] if influence_on else None


@functools.partial(compiled, work="brief")
def _estimates(
    problem: Problem, theta: Float[Array, "k d"], measured: Sequence[metrics.Metric]
) -> list[tuple[Array, Array]]:
    return [(*metrics.estimate(problem, theta, metric),) for metric in measured]


@compiled
def _under_both_weights(
    problem: Problem,
    weights: Float[Array, " m"],
    thetas: Float[Array, "points k d"],
    measured: Sequence[metrics.Metric],
    influence_on: metrics.Metric | None,
) -> tuple[Array, Array, Array]:
    def one(theta: Float[Array, "k d"]) -> tuple[Array, Array, Any]:
        def weighted_by(weights: Float[Array, " m"]) -> Array:
            return metrics.scores(problem.replace(weights=weights), theta, measured)

        # The outputs do not depend on the weights, so one pass serves both.
        trained, held = jax.vmap(weighted_by)(jnp.stack([problem.shares(), weights]))
        if influence_on is None:
            return trained, held, np.nan
        on_held_out = metrics.estimate(problem.replace(weights=weights), theta, influence_on)
        return trained, held, on_held_out.influence

    return jax.vmap(one)(thetas)
