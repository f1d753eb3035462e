"""The end of every run: score the chosen model once, and gather what the report will show."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from softmax_jax.core import metrics
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset, is_sparse, spaced_rows
from softmax_jax.data.moments import moments
from softmax_jax.models.evaluation import evaluate
from softmax_jax.models.model import Model
from softmax_jax.runs.result import Result, Table
from softmax_jax.runtime.compilation import compiled
from softmax_jax.training.baselines import baselines
from softmax_jax.training.coordinates import Theta
from softmax_jax.training.design import Design, Rows
from softmax_jax.training.fold import Fold
from softmax_jax.training.held_out import held_out_parts
from softmax_jax.training.padding import Padding, compiled_padded
from softmax_jax.training.trainer import WIDE_OUTPUTS

PLOTTED_ROWS, SAMPLED_ROWS, EVALUATED_ROWS = 500, 5000, 10_000
_scores, _variance = compiled_padded(metrics.scores), compiled_padded(metrics.variance)


def score(result: Result, fold: Fold) -> Result:
    """The result with its scores and baselines. One that diverged loses its model instead."""
    design, data, model = fold.design, fold.design.data, result.model
    result = result.adding(
        loss=design.loss.name,
        rows=len(data),
        features=design.features.count,
        standardized=design.standardize,
    )
    if design.regulariser is not None:
        result = result.adding(regulariser=design.regulariser.name)
    if design.loss.label_smoothing is not None:
        result = result.adding(label_smoothing=design.loss.label_smoothing)
    if model is None or result.status == "diverged":
        return result.adding(model=None)
    parts, precision = {"train": data} | held_out_parts(data), np.dtype(np.float64)
    if fold.for_trials:
        precision = fold.unpenalised.dtype
    theta = np.asarray(fold.theta(model), precision)
    for split in (split for split in parts if f"{split}_loss" not in result.summary):
        problem = fold.unpenalised if split == "train" else fold.scored_on(parts[split])
        found = _scores(problem.in_precision(precision), theta, design.metrics)
        result = result.adding(**named_scores(design, split, np.asarray(found)))
    split, scored = list(parts.items())[-1]
    by_class = split == "train" and design.options.class_weight is not None
    shown = sampled(data, EVALUATED_ROWS) if split == "train" else scored
    details = {
        "evaluation": evaluate(model, shown.replace(test=None, notes=())),
        "largest": _largest_coefficients(design, model),
        **_plane(design, model),
    }
    return result.adding(
        **baselines(design, scored),
        scored_on=split,
        non_zero=np.count_nonzero(model.coef),
        weighted=scored.weights is not None or by_class,
        details=result.details | details,
    )


def named_scores(
    design: Design, split: str, scores: Sequence[float] | np.ndarray
) -> dict[str, float]:
    """A score for each of the design's metrics, under names such as `test_error`."""
    pairs = zip(design.metrics, scores, strict=True)
    return {f"{split}_{metric.name}": float(value) for metric, value in pairs}


def held_out_scores(fold: Fold, split: str, data: Dataset, thetas: list[Theta]) -> Table:
    """Each model's scores on other rows, named after that split."""
    problem, design = fold.scored_on(data).in_precision(np.float64), fold.design
    found = [np.asarray(_scores(problem, theta, design.metrics)) for theta in thetas]
    return [named_scores(design, split, scores) for scores in found]


def standard_error(fold: Fold, rows: Problem, theta: Theta) -> float:
    """That of the score which a sweep ranks by, over some held-out rows."""
    metric, weights = fold.design.criterion(metrics.ERROR), np.ones(rows.rows)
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
    is_mean = spread_of is not None and spread_of.finish is None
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


def deviations(design: Design) -> np.ndarray:
    """Roughly how much each of the model's features varies, to compare coefficients by."""
    return moments(spaced_rows(design.X, SAMPLED_ROWS), None)[1] / design.features.divisor


def sampled(data: Dataset, rows: int) -> Dataset:
    """At most so many rows, drawn at random but the same each time."""
    if len(data) <= rows:
        return data
    return data.take(np.sort(np.random.default_rng(0).choice(len(data), rows, replace=False)))


def _largest_coefficients(design: Design, model: Model, count: int = 20) -> Table:
    """Ranked by how far one standard deviation of the feature moves the output."""
    if model.features.image_shape and model.features.degree == 1:
        return []
    names = model.features.names
    if model.centred is not None:  # Plain powers cancel, so their sizes say nothing.
        model = model.centred
        powers = zip(names, model.features.numeric, strict=True)
        names = [f"{name} (centred)" if numeric else name for name, numeric in powers]
    effects = model.coef * deviations(design)
    order = np.argsort(-np.abs(effects), axis=None, kind="stable")[:count]
    return [
        {
            "output": model.labels.names[i],
            "term": names[j],
            "coefficient": model.coef[i, j],
            "effect": effects[i, j],
        }
        for i, j in zip(*np.unravel_index(order, effects.shape), strict=True)
        if effects[i, j]
    ]


def _plane(design: Design, model: Model) -> dict[str, Any]:
    """For two number features and classes, some training rows to draw the boundary among."""
    features = model.features
    if features.width != 2 or not features.numeric.all() or not model.classes or design.y.ndim > 1:
        return {}
    if any(column.kind == "category" for column in features.columns or ()):
        return {}
    sample = sampled(design.data, PLOTTED_ROWS)
    points = features.matrix(sample, [])[:, :2]
    return {
        "plane": {
            "points": points.toarray() if is_sparse(points) else points,
            "classes": design.labels.encode(sample),
        }
    }
