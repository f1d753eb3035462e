"""What a report shows of a model besides its scores: its largest effects, words and boundary."""

from typing import Any

import numpy as np

from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.blocks import in_proportion, spaced_rows
from softmax_jax.data.moments import moments
from softmax_jax.design.design import Design, Vector
from softmax_jax.models.model import Model
from softmax_jax.runs.result import Table

PLOTTED_ROWS, SAMPLED_ROWS = 500, 5000
LARGEST_COEFFICIENTS, TELLING_WORDS = 20, 8


def rough_moments(design: Design) -> tuple[Vector, Vector]:
    """The mean and the standard deviation of each feature, over a sample of the rows."""
    weights = design.data.weights
    weights = None if weights is None else spaced_rows(weights, SAMPLED_ROWS)
    return moments(spaced_rows(design.X, SAMPLED_ROWS), weights)


def deviations(design: Design) -> Vector:
    """Roughly how much each of the model's features varies, to compare coefficients by."""
    return rough_moments(design)[1] / design.features.divisor


def largest_coefficients(model: Model, sizes: Vector, inference: Table) -> Table:
    """The coefficients with the largest effects. `sizes` has each feature's standard deviation."""
    if model.features.image_shape and model.features.degree == 1:
        return []
    names = model.features.names
    if inference and model.centred is None:
        return _with_intervals(inference, dict(zip(names, sizes.tolist(), strict=True)))
    if model.centred is not None:  # Plain powers cancel, so their sizes say nothing.
        model = model.centred
        powers = zip(names, model.features.numeric, strict=True)
        names = [f"{name} (centred)" if numeric else name for name, numeric in powers]
    effects = model.coef * sizes
    return [
        {
            "output": model.labels.names[i],
            "term": names[j],
            "coefficient": model.coef[i, j],
            "effect": effects[i, j],
        }
        for i, j in zip(*np.unravel_index(_highest(abs(effects)), effects.shape), strict=True)
        if effects[i, j]
    ]


def telling_words(model: Model) -> Table:
    """For each class, the words with the largest coefficients in its favour."""
    features, labels = model.features, model.labels
    if not features.word_count:
        return []
    several = len(features.vocabularies) > 1
    first = features.count - features.word_count
    words = features.names[first:] if several else next(iter(features.vocabularies.values())).terms
    W, names = model.coef[:, first:], labels.names
    if labels.kind == "binary":
        W = np.vstack([W, -W])
        names = [str(name) for name in labels.classes[::-1]]
    elif labels.kind in ("real", "ordinal"):
        targets = [name.removeprefix("higher ") for name in names]
        W = np.vstack([W, -W])
        names = [f"{s} {t}" for s in ("higher", "lower") for t in targets]
    return [
        {
            "class": name,
            "words": ", ".join(words[j] for j in _highest(w, TELLING_WORDS) if w[j] > 0),
        }
        for name, w in zip(names, W, strict=True)
    ]


def plane(design: Design, model: Model) -> dict[str, Any]:
    """For two number features and classes, some training rows to draw the boundary among."""
    features = model.features
    if features.width != 2 or not model.classes or design.y.ndim > 1:
        return {}
    if not all(column.is_number for column in features.columns or ()):
        return {}
    sample = design.data.take(in_proportion(design.data.row_weights, PLOTTED_ROWS))
    points = features.matrix(sample, [])[:][:, :2]  # Rows in a file take only one index.
    return {
        "plane": {
            "points": points.toarray() if is_sparse(points) else points,
            "classes": design.labels.encode(sample),
        }
    }


def _with_intervals(inference: Table, sizes: dict[str, float]) -> Table:
    rows = [
        {key: row[key] for key in ("output", "term", "coefficient")}
        | {"effect": row["coefficient"] * size}
        | {"low": row["ci_low"] * size, "high": row["ci_high"] * size}
        for row in inference
        if (size := sizes.get(row["term"])) and row["coefficient"]
    ]
    return sorted(rows, key=lambda row: -abs(row["effect"]))[:LARGEST_COEFFICIENTS]


def _highest(values: np.ndarray, count: int = LARGEST_COEFFICIENTS) -> np.ndarray:
    """The flat places of the highest values, in falling order."""
    values = values.ravel()
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    places = np.flatnonzero(values >= least)
    return places[np.argsort(-values[places], kind="stable")][:count]
