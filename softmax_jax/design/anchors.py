"""Weights that the user gives: to shrink towards, to start from, or to stay between."""

import dataclasses
from collections.abc import Callable, Mapping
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

Weights = Float[np.ndarray, "r n"]
Vector = Float[np.ndarray, " n"]


@dataclasses.dataclass(frozen=True)
class GivenWeights:
    """Coefficients of a design's features. An array of weights comes with no intercepts."""

    coef: Weights
    intercept: Float[np.ndarray, " k"] | None = None

    def numbers(self) -> np.ndarray:
        """All of them, for a run to be known by."""
        return np.append(self.coef, [] if self.intercept is None else self.intercept)


@dataclasses.dataclass(frozen=True)
class Initialiser:
    """A user's function that draws weights of this shape, in the units of training."""

    function: Callable[..., Any]
    shape: tuple[int, int]

    def drawn(self, seed: int, dtype: Any) -> Weights:
        """The weights for a seed, with a row per output."""
        return np.asarray(initial_weights(self.function, seed, self.shape, dtype), float).T

    def numbers(self) -> np.ndarray:
        """One draw, for a run to be known by."""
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


def _centred(anchor: GivenWeights, features: Features, labels: Labels) -> GivenWeights:
    """Coefficients of plain powers as those of the features' own products."""
    if features.centring is None:
        return anchor
    T = dataclasses.replace(features, centring=None).restating(features.centring)
    rows = np.pad(anchor.coef, ((0, 0), (0, 1))) @ T
    if anchor.intercept is None and labels.kind == "ordinal":  # Its thresholds are still to find.
        return GivenWeights(rows[:, :-1])
    return GivenWeights(
        rows[:, :-1], rows[:, -1] + (0 if anchor.intercept is None else anchor.intercept)
    )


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


def bounds_of(given: Any, features: Features) -> tuple[Vector, Vector] | None:
    """The lowest and the highest weight of each feature.

    `given` is (low, high), or such pairs by feature name. Each side is None, a number, a number
    per feature, or numbers by name.
    """
    if given is None:
        return None
    pairs = list(given.values()) if isinstance(given, Mapping) else [given]
    if not all(isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2 for pair in pairs):
        raise InputError(f"{spelled('bounds')} takes (low, high), or such pairs by feature name.")
    if isinstance(given, Mapping):
        given = [{name: pair[side] for name, pair in given.items()} for side in (0, 1)]
    low, high = _side(given[0], -np.inf, features), _side(given[1], np.inf, features)
    if len(crossed := np.flatnonzero(~((low <= high) & (low < np.inf) & (high > -np.inf)))):
        raise InputError(
            f"{spelled('bounds')} leaves {features.names[crossed[0]]!r} no value: it must be from "
            f"{low[crossed[0]]:g} to {high[crossed[0]]:g}."
        )
    if np.isinf(low).all() and np.isinf(high).all():
        raise InputError(f"{spelled('bounds')} bounds nothing. Give a number, or leave it out.")
    return low, high


def _side(given: Any, unbounded: float, features: Features) -> Vector:
    side = np.full(features.count, unbounded)
    by_name = given.items() if hasattr(given, "items") else [(None, given)]
    for name, value in by_name:
        where: Any = slice(None) if name is None else features_named(name, features, "A bound")
        try:
            numbers = np.array(value, object)
            side[where] = np.where(np.equal(numbers, np.array(None)), unbounded, numbers)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Each side of {spelled('bounds')} is None, a number, a number for each of the "
                f"{features.count:,} features, or numbers by name; not {value!r}."
            ) from error
    return side
