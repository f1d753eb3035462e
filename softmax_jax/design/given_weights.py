"""Weights that the user gives: to shrink towards (`centre`), or to start from (`start`)."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.data.features.column import NO_VALUE
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.labels import Labels
from softmax_jax.data.readers.arrays import read_npy
from softmax_jax.data.spelling import abridged
from softmax_jax.design.weights import features_named
from softmax_jax.errors import InputError, spelled
from softmax_jax.models.model import Model, load_model
from softmax_jax.runs.result import Result
from softmax_jax.solvers.checks import initial_weights

Coefficients = Float[np.ndarray, "r n"]


@dataclasses.dataclass(frozen=True)
class GivenWeights:
    """Coefficients of a design's features. An array of weights comes with no intercepts."""

    coef: Coefficients
    intercept: Float[np.ndarray, " k"] | None = None

    def numbers(self) -> np.ndarray:
        """All of them in one array, which identifies them in a run folder."""
        return np.append(self.coef, [] if self.intercept is None else self.intercept)


@dataclasses.dataclass(frozen=True)
class Initialiser:
    """A user's function that draws weights of this shape, in the units of training."""

    function: Callable[..., Any]
    shape: tuple[int, int]

    def drawn(self, seed: int, dtype: Any) -> Coefficients:
        """The weights for a seed, with a row per output."""
        return np.asarray(initial_weights(self.function, seed, self.shape, dtype), float).T

    def numbers(self) -> np.ndarray:
        """One draw, which identifies the function in a run folder."""
        if not np.isfinite(W := self.drawn(0, np.float32)).all():
            raise InputError(
                f"The initialiser in {spelled('start')} draws weights that are not finite."
            )
        return W


def given_weights(
    option: str, given: Any, features: Features, labels: Labels, notes: list[str]
) -> GivenWeights | None:
    """The value of `centre` or `start`: a model or its path, an n × k array, or an .npy file."""
    if given is None:
        return None
    if isinstance(given, str) and not given.strip():
        raise InputError(f"{spelled(option)} is empty. Give it a path, or leave the option out.")
    if isinstance(given, str | Path):
        path = Path(given).expanduser()
        given = read_npy(path) if path.suffix.lower() == ".npy" else load_model(path)
    given = given.model if isinstance(given, Result) else getattr(given, "model_", given)
    if isinstance(given, Model):
        return _centred(_aligned(option, given, features, labels, notes), features, labels)
    wanted, W = (features.count, len(labels.names)), np.asarray(given)
    W = W[:, None] if W.ndim == 1 else W
    if W.dtype.kind not in "fiu" or W.shape != wanted or not np.isfinite(W).all():
        found = f"the shape {W.shape}" if W.ndim and W.shape != wanted else "other values"
        raise InputError(
            f"{spelled(option)} takes a model, or finite weights with a row per feature and a "
            f"column per output, which is the shape {wanted}; it was given {found}."
        )
    return _centred(GivenWeights(W.T.astype(float)), features, labels)


def _centred(weights: GivenWeights, features: Features, labels: Labels) -> GivenWeights:
    """Restate coefficients of plain powers as those of the design's centred products."""
    if features.centring is None:
        return weights
    T = dataclasses.replace(features, centring=None).restating(features.centring)
    rows = np.pad(weights.coef, ((0, 0), (0, 1))) @ T
    coef, intercept = rows[:, :-1], rows[:, -1]
    if weights.intercept is not None:
        return GivenWeights(coef, intercept + weights.intercept)
    return GivenWeights(coef, None if labels.kind == "ordinal" else intercept)


def _aligned(
    option: str, model: Model, features: Features, labels: Labels, notes: list[str]
) -> GivenWeights:
    """A model's coefficients in the order of these features and outputs. Others start at 0."""
    what, theirs = f"The model in {spelled(option)}", model.labels
    by_name = labels.kind in ("classes", "multilabel") or len(labels.names) > 1
    same_outputs = (
        set(labels.names) <= set(theirs.names) if by_name else theirs.classes == labels.classes
    )
    if theirs.kind != labels.kind or not same_outputs or len(theirs.names) < len(labels.names):
        ours, others = (
            abridged(map(str, one.classes or one.names), 10) for one in (labels, theirs)
        )
        raise InputError(
            f"{what} has other outputs than this one: {others} under the {model.loss} loss, where "
            f"this data has {ours}."
        )
    rows = [theirs.names.index(name) for name in labels.names] if by_name else [0]
    places = {name: place for place, name in enumerate(model.features.names)}
    columns = np.array([places.pop(name, -1) for name in features.names])
    named = features.columns is not None and model.features.columns is not None
    if (not named and model.features.width != features.width) or (columns < 0).all():
        raise InputError(
            f"{what} has other features than this data: {abridged(model.features.names, 10)}."
        )
    coef = np.where(columns < 0, 0, model.coef[rows][:, columns])
    intercept = model.intercept[rows] if by_name else model.intercept
    for name, reference in _references(features).items():
        if reference in places:  # Its effect moves into the intercept.
            effect = model.coef[rows, places.pop(reference)]
            coef[:, features_named(name, features, "A category")] -= effect[:, None]
            intercept = intercept + effect
    if places:
        notes.append(f"{what} has features that this one lacks: {abridged(places, 10)}.")
    return GivenWeights(coef * (features.divisor / model.features.divisor), intercept)


def _references(features: Features) -> dict[str, str]:
    """For each category that has one, the level without a column of its own, named as a feature."""
    names, found = set(features.names), {}
    for column in features.columns or ():
        levels = [f"{column.name}={level or NO_VALUE}" for level in column.known]
        if (absent := [level for level in levels if level not in names]) and absent != levels:
            found[column.name] = absent[0]
    return found
