"""Turns class weights, penalty factors and bounds into a number per class or per feature."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from softmax_jax.data.features.features import Features
from softmax_jax.data.spelling import label_key
from softmax_jax.errors import InputError, one_of, spelled, within

Vector = Float[np.ndarray, " n"]


def class_weights(
    rule: str | Mapping[Any, float],
    classes: tuple[Any, ...],
    y: Int[np.ndarray, " m"],
    weights: Float[np.ndarray, " m"],
) -> Float[np.ndarray, " k"]:
    """A weight per class. "balanced" gives every class that occurs the same total."""
    if isinstance(rule, str):
        one_of("class_weight", rule, ["balanced"])
        totals = np.bincount(y, weights, len(classes))
        return totals.sum() / (np.count_nonzero(totals) * np.where(totals, totals, 1))
    places = {label_key(label): place for place, label in enumerate(classes)}
    per_class, absent = np.ones(len(classes)), []
    for label, weight in rule.items():
        within(f"The weight of class {label!r}", weight, 0)
        if label in classes:
            per_class[classes.index(label)] = weight
        elif label_key(label) in places:
            per_class[places[label_key(label)]] = weight
        else:
            absent.append(label)
    # As in scikit-learn: unless every class has its weight, an absent one may be a misspelling.
    if absent and len(rule) - len(absent) < len(classes):
        raise InputError(
            f"The class weights name {absent[0]!r}, which is not among {list(classes[:10])}."
        )
    if not (weights * per_class[y]).any():
        raise InputError("The class weights leave no row with a weight above zero.")
    return per_class


def features_named(name: Any, features: Features, subject: str) -> Bool[np.ndarray, " n"]:
    """The feature of this name in any letter case, or all levels or words of that column."""
    key, names = str(name).casefold(), features.names
    prefix = key + (":" if key in map(str.casefold, features.vocabularies) else "=")
    named = np.array([n.casefold() == key or n.casefold().startswith(prefix) for n in names])
    if not named.any():
        raise InputError(f"{subject} names {name!r}, which is not among {names[:10]}.")
    return named


def feature_groups(features: Features) -> Int[np.ndarray, " n"]:
    """A number for each feature, which the levels of one category share."""
    levels = [len(c.levels) for c in features.columns or () if c.kind == "category"]
    sizes = [1] * features.numeric.sum() + [*filter(None, levels)] + [1] * features.word_count
    return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)


def penalty_factors(given: Any, features: Features) -> Vector:
    """A factor per feature. The name of a category stands for all its levels."""
    factors = np.ones(features.count)
    if isinstance(given, Mapping):
        for name, factor in given.items():
            named = features_named(name, features, "A penalty factor")
            within(f"The penalty factor of {name!r}", factor, 0)
            factors[named] = factor
    elif given is not None:
        factors = np.array(given)
    numbers = factors.shape == (features.count,) and factors.dtype.kind in "biuf"
    if not numbers or not (np.isfinite(factors) & (factors >= 0)).all():
        raise InputError(
            f"Penalty factors must be {features.count:,} finite numbers of at least 0, one "
            "per feature."
        )
    return factors.astype(float)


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
