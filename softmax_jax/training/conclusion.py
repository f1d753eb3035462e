"""The end of every run: score the chosen model once, and gather what the report will show."""

from typing import Any

import numpy as np

from softmax_jax.data.dataset import Dataset, is_sparse, spaced_rows
from softmax_jax.data.moments import moments
from softmax_jax.models.evaluation import evaluate
from softmax_jax.models.model import Model
from softmax_jax.runs.result import Result, Table
from softmax_jax.training import driver
from softmax_jax.training.baselines import baselines
from softmax_jax.training.design import Task
from softmax_jax.training.epochs import named_scores
from softmax_jax.training.fold import Fold

PLOTTED_ROWS, SAMPLED_ROWS = 500, 5000


def splits_of(data: Dataset) -> dict[str, Dataset]:
    """The held-out parts that there are."""
    return {
        name: part for name in ("validation", "test") if (part := getattr(data, name)) is not None
    }


def conclude(
    fold: Fold,
    theta: np.ndarray,
    model: Model | None,
    summary: dict[str, Any],
    tables: dict[str, Table],
) -> Result:
    """The result of a run whose model is θ, or that has no model because it diverged."""
    task, data = fold.task, fold.task.data
    about = {
        "loss": task.loss.name,
        "rows": len(data),
        "features": task.features.count,
        "standardized": task.standardize,
    }
    if model is None:
        return Result(None, summary | about, tables, task.notes)
    problems = {"train": fold.unpenalised} | {
        name: fold.scored_on(part) for name, part in splits_of(data).items()
    }
    for name, problem in problems.items():
        if f"{name}_loss" not in summary:
            precise = problem.in_precision(theta.dtype)
            summary |= named_scores(fold, name, np.asarray(driver.scores(precise, theta[None]))[0])
    split = list(problems)[-1]
    scored = getattr(data, split, data)
    summary |= (
        baselines(task, scored)
        | {"scored_on": split, "non_zero": np.count_nonzero(model.coef)}
        | about
    )
    class_weights_count = split == "train" and task.setup.class_weight is not None
    summary["weighted"] = scored.weights is not None or class_weights_count
    shown = scored if split != "train" else _sample(data, 2 * SAMPLED_ROWS)
    metrics = evaluate(model, shown.replace(test=None, notes=()))
    details = {
        "evaluation": metrics,
        "largest": _largest_coefficients(task, model),
        **_plane(task, model),
    }
    return Result(model, summary, tables, task.notes, details)


def deviations(task: Task) -> np.ndarray:
    """Roughly how much each of the model's features varies, to compare coefficients by."""
    return moments(spaced_rows(task.X, SAMPLED_ROWS), None)[1] / task.features.divisor


def _sample(data: Dataset, rows: int) -> Dataset:
    if len(data) <= rows:
        return data
    return data.take(np.sort(np.random.default_rng(0).choice(len(data), rows, replace=False)))


def _largest_coefficients(task: Task, model: Model, count: int = 20) -> Table:
    """Ranked by how far one standard deviation of the feature moves the output."""
    if model.features.image_shape and model.features.degree == 1:
        return []
    names = model.features.names
    if model.centred is not None:  # Plain powers cancel, so their sizes say nothing.
        model = model.centred
        powers = zip(names, model.features.numeric, strict=True)
        names = [f"{name} (centred)" if numeric else name for name, numeric in powers]
    effects = model.coef * deviations(task)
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


def _plane(task: Task, model: Model) -> dict[str, Any]:
    """For two number features and classes, some training rows to draw the boundary among."""
    features = model.features
    if features.width != 2 or not features.numeric.all() or not model.classes or task.y.ndim > 1:
        return {}
    if any(column.kind == "category" for column in features.columns or ()):
        return {}
    sample = _sample(task.data, PLOTTED_ROWS)
    points = features.matrix(sample, [])[:, :2]
    return {
        "plane": {
            "points": points.toarray() if is_sparse(points) else points,
            "classes": task.labels.encode(sample),
        }
    }
