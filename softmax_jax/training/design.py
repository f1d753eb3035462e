"""A data set made ready for the solvers: one matrix, numbered labels, and weights."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.core.losses import SQUARED
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features import Features
from softmax_jax.data.labels import label_key
from softmax_jax.data.moments import typical_values
from softmax_jax.errors import InputError, one_of, within
from softmax_jax.runtime.limits import require_memory
from softmax_jax.runtime.placement import placed
from softmax_jax.training import audit
from softmax_jax.training.setup import Setup

Vector = Float[np.ndarray, " n"]
Rows = Float[np.ndarray, " m"]


class Task:
    """Training rows as one matrix and their labels as numbers. Every fold shares them.

    Args:
        data: From `prepare`.
        setup: From `prepare`.
        penalised: If not, categories drop a reference level.
        imputed_from: The weight of each row in the means that fill gaps, for a single fold.
        centred: Whether products are taken about the columns' centres, which needs no penalty.
    """

    def __init__(
        self,
        data: Dataset,
        setup: Setup,
        penalised: bool = True,
        imputed_from: Rows | None = None,
        centred: bool = False,
    ) -> None:
        self.data, self.setup, self.notes = data, setup, list(data.notes)
        self.loss, self.labels = setup.loss_and_labels(data)
        self.y = self.labels.encode(data)
        self.loss = audit.traced(self.loss, self.labels.outputs, self.y)
        audit.require_consistent(self.loss, self.labels.outputs, self.y)
        weighted = data.replace(
            weights=self.weights(None) if imputed_from is None else imputed_from
        )
        self.features = Features.learn(weighted, setup.degree, not penalised, setup.intercept)
        if not self.features.count:
            raise InputError(f"No column of {data.name} varies, so there is nothing to fit.")
        if setup.degree > 1 and not self.features.numeric.any():
            raise InputError(f"--degree multiplies number columns, but {data.name} has none.")
        if centred:
            self.features = self.features.centred(data, setup.intercept)
        size = self.features.count, self.labels.outputs
        require_memory(
            100 * size[0] * size[1], "Fitting {:,} features × {:,} outputs".format(*size)
        )
        gaps = any(c.missing for c in self.features.columns or () if c.kind != "category")
        self.has_gaps = gaps and setup.degree == 1 and not self.features.sparse
        self.X = self.features.matrix(data, self.notes, self.has_gaps)
        for part in (data.validation, data.test):  # Now, not after days of training.
            if part is not None:
                self.labels.encode(part)
                self.features.matrix(part.take(np.arange(min(len(part), 100))), [])
        self._placed: dict[bool, Problem] = {}
        self.standardize = (
            self.features.columns is not None if setup.standardize is None else setup.standardize
        )
        self.factors = _penalty_factors(setup.penalty_factors, self.features)

    @property
    def problem(self) -> Problem:
        """The matrix and the labels, still on the host, with no scaling, weights or penalty."""
        return Problem(
            self.X, self.y, self.labels.outputs, self.loss, intercept=self.setup.intercept
        )

    def placed(self, for_trials: bool) -> Problem:
        """`problem` where the solvers read it."""
        if for_trials not in self._placed:
            self._placed[for_trials] = placed(self.problem, for_trials, self.setup.max_memory)
        return self._placed[for_trials]

    @functools.cached_property
    def frame(self) -> tuple[Vector | None, Vector]:
        """A centre and a scale that make each column of ordinary size."""
        centre, spread = typical_values(self.X, self.setup.intercept)
        return centre, 2.0 ** -np.round(np.log2(spread))

    @functools.cached_property
    def level(self) -> Float[np.ndarray, " k"]:
        """What a regression target is centred by, for the solvers that allow it."""
        centred = self.loss.value is SQUARED.value and self.setup.intercept
        centre = typical_values(self.y, True)[0] if centred else None
        return np.zeros(self.labels.outputs) if centre is None else centre

    def weights(self, counts: Rows | None) -> Rows | None:
        """sᵢ: the sample weights, times each row's count in a fold, times the class weights."""
        weights = self.data.weights
        if counts is not None:
            weights = counts if weights is None else counts * weights
        rule, classes = self.setup.class_weight, self.labels.classes
        if rule is None:
            return weights
        if not classes or self.y.ndim > 1:
            raise InputError(
                "Class weights need one class per row. Use sample weights for other targets."
            )
        weights = np.ones(len(self.y)) if weights is None else weights
        if isinstance(rule, str):
            one_of("class weight", rule, ["balanced"])
            totals = np.bincount(self.y, weights, len(classes))
            return (
                weights
                * (totals.sum() / (np.count_nonzero(totals) * np.where(totals, totals, 1)))[self.y]
            )
        places, per_class = {label_key(c): i for i, c in enumerate(classes)}, np.ones(len(classes))
        absent = []
        for label, weight in rule.items():
            within(f"The weight of class {label!r}", weight, 0)
            if label in classes or label_key(label) in places:
                place = classes.index(label) if label in classes else places[label_key(label)]
                per_class[place] = weight
            else:
                absent.append(label)
        # As in scikit-learn: unless every class has its weight, an absent one may be a misspelling.
        if absent and len(rule) - len(absent) < len(classes):
            raise InputError(
                f"The class weights name {absent[0]!r}, which is not among {list(classes[:10])}."
            )
        if not (weights * per_class[self.y]).any():
            raise InputError("The class weights leave no row with a weight above zero.")
        return weights * per_class[self.y]

    def strengths(self, l1: float | None, l2: float | None) -> tuple[float, float]:
        """The penalties to use. With neither given, a classifier gets scikit-learn's C = 1."""
        for name, strength in (("l1", l1), ("l2", l2)):
            within(name, 0 if strength is None else strength, 0)
        if l1 is None and l2 is None and self.labels.kind != "real":
            weights = self.weights(None)
            l2 = 1 / (
                len(self.y) if weights is None else max(weights.sum(), np.count_nonzero(weights))
            )
        return float(l1 or 0), float(l2 or 0)


def _penalty_factors(given: Any, features: Features) -> Vector:
    factors = np.ones(features.count)
    if isinstance(given, Mapping):
        names = [name.casefold() for name in features.names]
        for name, factor in given.items():
            key = str(name).casefold()
            named = np.array([n == key or n.startswith(key + "=") for n in names])
            if not named.any():
                raise InputError(
                    f"A penalty factor names {name!r}, which is not among {features.names[:10]}."
                )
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
