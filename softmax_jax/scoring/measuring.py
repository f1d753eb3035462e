"""The scores that a search takes of its models, on a fold's own rows and on others."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from softmax_jax.core import metrics
from softmax_jax.core.class_scores import Estimate
from softmax_jax.core.named_metrics import ERROR
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.fold import Fold
from softmax_jax.engine.trainer import WIDE_OUTPUTS
from softmax_jax.models.intervals import Sample
from softmax_jax.runs.result import Table
from softmax_jax.runtime.buffers import padded, snug
from softmax_jax.runtime.compilation import compiled

_scores = compiled(metrics.scores, work="brief")


def scores_of(problem: Problem, theta: Theta, measured: Sequence[metrics.Metric]) -> np.ndarray:
    """Some scores of one model."""
    is_ranked = any(metric.over_rows for metric in measured)
    return np.asarray(_scores(snug(problem) if is_ranked else problem, theta, measured))


def held_out_scores(fold: Fold, split: str, data: Dataset, thetas: list[Theta]) -> Table:
    """Each model's scores on other rows, named after that split."""
    problem, design = fold.scored_on(data).in_precision(np.float64), fold.design
    found = [scores_of(problem, theta, design.metrics) for theta in thetas]
    return [design.named_scores(split, scores) for scores in found]


def estimates(problem: Problem, theta: Theta, measured: Sequence[metrics.Metric]) -> list[Estimate]:
    """Some scores of one model, each with every row's influence on it."""
    return [
        Estimate(float(value), np.asarray(influence, float)[: problem.real_rows])
        for value, influence in _estimates(snug(problem), theta, measured)
    ]


def standard_error(fold: Fold, validation: Problem, theta: Theta) -> float:
    """That of the score which a sweep ranks by, over the design's validation rows."""
    design = fold.design
    (estimate,) = estimates(validation.replace(loss=design.loss), theta, [design.criterion(ERROR)])
    return design.known_rows(design.data.held_out["validation"])[1].standard_error(
        estimate.influence
    )


def fold_scores(
    fold: Fold,
    held_out: Sample,
    unseen: float,
    thetas: list[Theta],
    spread_of: metrics.Metric | None,
) -> tuple[Table, list[float]]:
    """Each model's scores on a fold's own rows, and on those that have weight in `held_out`.

    With `spread_of`, also that metric's standard error over the held-out rows.
    """
    design, problem = fold.design, fold.unpenalised.in_precision(np.float64)
    width = min(len(thetas), max(1, WIDE_OUTPUTS // problem.outputs))
    batches = np.reshape(thetas + thetas[-1:] * (-len(thetas) % width), (-1, width, *problem.shape))
    if spread_of or any(metric.over_rows for metric in design.metrics):
        problem = snug(problem)
    weights = padded(np.asarray(held_out.weights, float), problem.rows)
    rows, errors = [], []
    for batch in batches:
        found = _fold_scores(problem, weights, batch, design.metrics, spread_of)
        for trained, held, influence in zip(*map(np.asarray, found), strict=True):
            on_held_out = design.named_scores("validation", held, unseen)
            rows.append(design.named_scores("train", trained) | on_held_out)
            errors.append(
                held_out.standard_error(influence[: len(design.y)]) if spread_of else np.nan
            )
    return rows[: len(thetas)], errors[: len(thetas)]


@functools.partial(compiled, work="brief")
def _estimates(
    problem: Problem, theta: Float[Array, "k d"], measured: Sequence[metrics.Metric]
) -> list[tuple[Array, Array]]:
    return [(*metrics.estimate(problem, theta, metric),) for metric in measured]


@compiled
def _fold_scores(
    problem: Problem,
    weights: Float[Array, " m"],
    thetas: Float[Array, "points k d"],
    scored: Sequence[metrics.Metric],
    spread_of: metrics.Metric | None,
) -> tuple[Array, Array, Array]:
    def one(theta: Float[Array, "k d"]) -> tuple[Array, Array, Any]:
        def weighted_by(weights: Float[Array, " m"]) -> Array:
            return metrics.scores(problem.replace(weights=weights), theta, scored)

        # The outputs do not depend on the weights, so one pass serves both.
        trained, held = jax.vmap(weighted_by)(jnp.stack([problem.shares(), weights]))
        if spread_of is None:
            return trained, held, np.nan
        on_held_out = metrics.estimate(problem.replace(weights=weights), theta, spread_of)
        return trained, held, on_held_out.influence

    return jax.vmap(one)(thetas)
