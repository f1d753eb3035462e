"""The scores that a search takes of its models, on a fold's own rows and on others."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from softmax_jax.core import metrics
from softmax_jax.core.named_metrics import ERROR
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset
from softmax_jax.runs.result import Table
from softmax_jax.runtime.compilation import compiled
from softmax_jax.training.coordinates import Theta
from softmax_jax.training.design import Design, Rows
from softmax_jax.training.fold import Fold
from softmax_jax.training.padding import Padding, compiled_padded
from softmax_jax.training.trainer import WIDE_OUTPUTS

scores_of, _variance = compiled_padded(metrics.scores), compiled_padded(metrics.variance)


def named_scores(
    design: Design, split: str, scores: Sequence[float] | np.ndarray
) -> dict[str, float]:
    """A score for each of the design's metrics, under names such as `test_error`."""
    pairs = zip(design.metrics, scores, strict=True)
    return {f"{split}_{metric.name}": float(value) for metric, value in pairs}


def held_out_scores(fold: Fold, split: str, data: Dataset, thetas: list[Theta]) -> Table:
    """Each model's scores on other rows, named after that split."""
    problem, design = fold.scored_on(data).in_precision(np.float64), fold.design
    found = [np.asarray(scores_of(problem, theta, design.metrics)) for theta in thetas]
    return [named_scores(design, split, scores) for scores in found]


def standard_error(fold: Fold, rows: Problem, theta: Theta) -> float:
    """That of the score which a sweep ranks by, over some held-out rows."""
    metric, weights = fold.design.criterion(ERROR), np.ones(rows.rows)
    weights = weights if rows.weights is None else np.asarray(rows.weights)
    effective_rows = weights.sum() ** 2 / np.sum(weights**2)
    variance = _variance(rows.replace(loss=fold.design.loss), theta, metric)
    return float(np.sqrt(np.asarray(variance, float) / max(effective_rows - 1, 1)))


def fold_scores(
    fold: Fold, held_out: Rows, thetas: list[Theta], spread_of: metrics.Metric | None
) -> tuple[Table, list[float]]:
    """Each model's scores on a fold's own rows and on others, which `held_out` counts.

    With `spread_of`, also that metric's standard error over the held-out rows.
    """
    design, problem = fold.design, fold.unpenalised.in_precision(np.float64)
    weights = held_out if design.data.weights is None else held_out * design.data.weights
    width = min(len(thetas), max(1, WIDE_OUTPUTS // problem.outputs))
    batches = np.reshape(thetas + thetas[-1:] * (-len(thetas) % width), (-1, width, *problem.shape))
    padding = Padding(problem)
    problem, weights = padding.problem(problem), padding.weights(weights)
    found = [
        _fold_scores(problem, weights, padding.theta(batch), design.metrics, spread_of)
        for batch in batches
    ]
    trained, held, variances = (np.concatenate(part) for part in zip(*found, strict=True))
    rows = [
        named_scores(design, "train", trained[i]) | named_scores(design, "validation", held[i])
        for i in range(len(thetas))
    ]
    errors = np.sqrt(variances[: len(thetas)] / max(np.count_nonzero(held_out) - 1, 1))
    return rows, errors.tolist()


@compiled
def _fold_scores(
    problem: Problem,
    weights: Float[Array, " m"],
    thetas: Float[Array, "points k d"],
    scored: Sequence[metrics.Metric],
    spread_of: metrics.Metric | None,
) -> tuple[Array, Array, Array]:
    is_mean = spread_of is not None and not (spread_of.finish or spread_of.over_rows)
    squares = [metrics.mean_square(spread_of)] if spread_of is not None and is_mean else []

    def one(theta: Float[Array, "k d"]) -> tuple[Array, Array, Any]:
        def weighted_by(weights: Float[Array, " m"]) -> Array:
            return metrics.scores(problem.replace(weights=weights), theta, [*scored, *squares])

        # The outputs do not depend on the weights, so one pass serves both.
        trained, held = jax.vmap(weighted_by)(jnp.stack([problem.shares(), weights]))
        if spread_of is None:
            return trained, held, np.nan
        if not is_mean:
            return (
                trained,
                held,
                metrics.variance(problem.replace(weights=weights), theta, spread_of),
            )
        mean = held[[metric.name for metric in scored].index(spread_of.name)]
        return trained[:-1], held[:-1], jnp.maximum(held[-1] - mean**2, 0)

    return jax.vmap(one)(thetas)
