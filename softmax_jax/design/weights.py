"""Class weights and penalty factors: from what a user names to a number per row or per feature."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from softmax_jax.data.features.features import Features
from softmax_jax.data.spelling import label_key
from softmax_jax.errors import InputError, one_of, within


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


def penalty_factors(given: Any, features: Features) -> Float[np.ndarray, " n"]:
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
