"""All that scoring needs, as plain data. docs/export.md defines every field."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from softmax_jax.data.features.column import Column
from softmax_jax.data.features.features import Features
from softmax_jax.data.features.words import SEPARATORS, SINGLE
from softmax_jax.errors import InputError
from softmax_jax.models.linear import LinearModel

FORMAT = "softmax-jax model"
Fields = dict[str, Any]


def description(model: LinearModel, format: str) -> Fields:
    """The inputs, the features with their weights, and the link. `format` is named in errors."""
    link, labels = link_name(model, format), model.labels
    features, (W, intercepts) = (model.centred or model).features, model.linear_part()
    W = np.broadcast_to(W, (labels.outputs, features.count))
    rows = []
    for name, recipe, weights in zip(features.names, _recipes(features), W.T, strict=True):
        # A product was divided once for each factor, and W holds one of those divisions.
        weights = weights / features.divisor ** (len(recipe.get("factors", [None])) - 1)
        rows.append({"name": name, **recipe, "weights": weights.tolist()})
    scale = model.link.slope or [1.0] * labels.outputs
    offset = {"columns": list(features.conventions.offset), "scale": scale}
    # A scorer of version 1 knows only lower case, and would find other words than we do.
    folds_case = any(words.folding != "lower" for words in features.vocabularies.values())
    return {
        "format": FORMAT,
        "version": 2 if folds_case else 1,
        "task": labels.kind,
        "targets": list(labels.targets),
        "classes": list(labels.classes),
        "link": link,
        "threshold": model.threshold,
        "intercepts": intercepts.tolist(),
        "offset": offset if model.has_offset else None,
        "table": features.columns is not None,
        "missing": list(model.reading.get("missing", ())),
        "inputs": [_input(column) for column in _columns(features)],
        "features": rows,
    }


def link_name(model: LinearModel, format: str) -> str:
    """What turns the outputs into probabilities or a mean. A user's own formula is refused."""
    link = model.link
    if link.predict is None and not isinstance(link.probabilities, list):
        return link.probabilities or "identity"
    H = np.random.default_rng(0).normal(size=(8, model.labels.outputs)) * 5
    if link.kind == "real" and np.array_equal(link.predictions_of(H), np.exp(H)):
        return "exp"
    own = "probabilities" if isinstance(link.probabilities, list) else "predict"
    raise InputError(
        f"{format} cannot express the function `{own}` of the {model.loss} loss. Use the saved "
        "model.npz, which predicts without JAX."
    )


def _columns(features: Features) -> tuple[Column, ...]:
    names = features.names[: features.width]
    return features.columns or tuple(Column(name, "number") for name in names)


def _input(column: Column) -> Fields:
    fields: Fields = {"name": column.name, "kind": column.kind}
    if column.words is not None:
        fields["folding"] = column.words.folding
        return fields | {"separators": SEPARATORS, "single": SINGLE}
    if column.kind == "binary":
        fields["levels"] = list(column.known)
    return fields | {"fill": column.fill, "unit": column.unit} if column.is_number else fields


def _recipes(features: Features) -> Iterator[Fields]:
    """How each column of the matrix follows from the inputs."""
    numbers, centring = [c for c in _columns(features) if c.is_number], features.centring
    for term in features.products:
        starts = (term[: place + 1] for place in range(len(term)))
        factors = [
            [numbers[start[-1]].name, centring.of_last_factor(start) if centring else 0.0]
            for start in starts
        ]
        yield {"kind": "product", "factors": factors}
    yield from ({"kind": "gap", "input": column.name} for column in features.flagged_columns)
    for column in features.categories:
        yield from ({"kind": "level", "input": column.name, "level": one} for one in column.levels)
    for name, words in features.vocabularies.items():
        for term_text, idf in zip(words.terms, words.idf, strict=True):
            yield {"kind": "word", "input": name, "word": term_text, "idf": idf}
