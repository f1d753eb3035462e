"""A data set made ready for the solvers, and their answers turned back into models."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.core.losses import SQUARED, Loss
from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset, is_sparse
from softmax_jax.data.features import Features
from softmax_jax.data.labels import Labels, label_key, learn_labels
from softmax_jax.data.limits import require_at_most, require_memory
from softmax_jax.data.moments import moments, typical_values
from softmax_jax.data.reading import listed
from softmax_jax.errors import InputError, one_of, within
from softmax_jax.search.model import KEPT_READING, Model
from softmax_jax.search.placement import placed
from softmax_jax.search.setup import Setup
from softmax_jax.solvers import SGD, Solver

Vector = Float[np.ndarray, " n"]
Rows = Float[np.ndarray, " m"]
Coefficients = tuple[Float[np.ndarray, "k n"], Float[np.ndarray, " k"]]

# On columns of unit size, penalties under these bound nothing in float64.
NEGLIGIBLE_L1, NEGLIGIBLE_L2 = 1e-10, 1e-13
MOST_FREE_UNKNOWNS = 10_000


class Task:
    """Training rows as one matrix and their labels as numbers. Every fold shares them.

    Args:
        data: From `prepare`.
        setup: From `prepare`.
        penalised: If not, categories drop a reference level.
        imputed_from: The weight of each row in the means that fill gaps, for a single fold.
    """

    def __init__(
        self, data: Dataset, setup: Setup, penalised: bool = True, imputed_from: Rows | None = None
    ) -> None:
        self.data, self.setup, self.notes = data, setup, list(data.notes)
        self.loss: Loss
        self.labels: Labels
        self.loss, self.labels = learn_labels(data, setup.loss)
        if setup.gradient == "autodiff":
            self.loss = self.loss.by_autodiff()
        self.y = self.labels.encode(data)
        weighted = data.replace(
            weights=self.weights(None) if imputed_from is None else imputed_from
        )
        self.features = Features.learn(weighted, setup.degree, not penalised, setup.intercept)
        if not self.features.count:
            raise InputError(f"No column of {data.name} varies, so there is nothing to fit.")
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
            self._placed[for_trials] = placed(self.problem, for_trials, self.setup.memory)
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

    def whole(self, solver: Solver | None) -> "Fold":
        """All training rows."""
        return Fold(self, None, solver)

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
        for label, weight in rule.items():
            within(f"The weight of class {label!r}", weight, 0)
            if label_key(label) not in places:
                raise InputError(
                    f"The class weights name {label!r}, which is not among {list(classes[:10])}."
                )
            per_class[places[label_key(label)]] = weight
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


class Fold:
    """Some of a task's rows, with the imputation and scaling that they alone determine.

    A first-order solver must see the standardised columns, because its steps depend on them. The
    others reach the same model in any coordinates. They work `framed`: in the task's own, which
    all folds share and in which nothing overflows, with the fold's scaling moved into the penalty.

    Args:
        task: The rows to choose from.
        counts: How often the fold holds each row; None for all of them once.
        solver: What it is for; None for the automatic choice, which is never first-order.
    """

    def __init__(self, task: Task, counts: Rows | None, solver: Solver | None) -> None:
        framed, self.for_trials = solver is None or solver.second_order, isinstance(solver, SGD)
        self.task, self.framed, self.weights = task, framed, task.weights(counts)
        features, placed = task.features, task.placed(self.for_trials)
        # What the penalty applies to is (X − shift)·penalised_scale.
        shift, self.penalised_scale = None, np.asarray(1 / features.divisor)
        mean, deviation = self.moments if task.standardize or task.has_gaps else (None, None)
        if task.standardize and mean is not None and deviation is not None:
            varying = features.numeric & (deviation > 0)
            self.penalised_scale = 1 / np.where(varying, deviation, features.divisor)
            shift = mean * features.numeric if task.setup.intercept else None
        self.shift: Vector | None
        self.shift, self.scale = task.frame if framed else (shift, self.penalised_scale)
        self.level = task.level if framed else np.zeros(task.labels.outputs)
        unscaled = not framed and not task.standardize and features.divisor == 1
        matrix = placed.matrix.replace(
            shift=self.shift,
            scale=None if unscaled else self.scale,
            fill=mean if task.has_gaps else None,
        )
        self.unpenalised = placed.replace(
            X=matrix, weights=self.weights, y=self._levelled(placed.y)
        )

    @functools.cached_property
    def moments(self) -> tuple[Vector, Vector]:
        """The weighted mean and standard deviation of each column over the fold's rows."""
        return moments(self.task.X, self.weights)

    def problem(self, l1: float, l2: float) -> Problem:
        """The problem under some penalties."""
        task, outputs = self.task, self.task.labels.outputs
        ratio = np.broadcast_to(self.scale / self.penalised_scale, task.factors.shape)
        lasso, ridge = l1 * task.factors * ratio, l2 * task.factors * ratio**2
        free = task.factors == 0
        if not (l1 or l2) or free.all():
            return self.unpenalised
        require_at_most(
            int(free.sum()) * outputs,
            MOST_FREE_UNKNOWNS,
            "unpenalised weights",
            "Give them a small penalty factor instead of 0.",
        )
        slope = np.abs(task.y - self.level).mean() if task.labels.kind == "real" else 1
        nearly_free = (lasso <= NEGLIGIBLE_L1 * slope) & (ridge <= NEGLIGIBLE_L2)
        if self.framed and nearly_free.sum() * outputs <= 1024:
            free |= nearly_free
        penalty = Penalty(
            lasso if l1 else None, ridge if l2 else None, tuple(np.flatnonzero(free).tolist())
        )
        return self.unpenalised.replace(penalty=penalty)

    def scored_on(self, data: Dataset) -> Problem:
        """Other rows in this fold's coordinates, to score a θ on."""
        task, own = self.task, self.unpenalised
        X, y = task.features.matrix(data, task.notes), self._levelled(task.labels.encode(data))
        other = placed(task.problem.replace(X=X, y=y), self.for_trials, task.setup.memory)
        matrix = other.matrix.replace(
            shift=self.shift, scale=own.matrix.scale, dtype=own.matrix.product_dtype
        )
        return other.replace(X=matrix, weights=data.weights)

    def design(self, rows: Any, columns: Any = slice(None)) -> Float[np.ndarray, "r c"]:
        """Some rows in this fold's coordinates, on the host, with the column of ones."""
        task, shape = self.task, self.task.factors.shape
        X = task.X[rows][:, columns]
        X = np.array(X.toarray() if is_sparse(X) else X, np.float64)
        if task.has_gaps:
            X = np.where(np.isnan(X), self.moments[0][columns], X)
        X -= 0 if self.shift is None else self.shift[columns]
        X *= np.broadcast_to(self.scale, shape)[columns]
        return np.pad(X, ((0, 0), (0, int(task.setup.intercept))), constant_values=1)

    def coefficients(self, theta: Any) -> Coefficients:
        """θ as a model's coefficients and intercepts."""
        theta = np.asarray(theta, np.float64)
        W, b = self.unpenalised.split(theta)
        raw = np.asarray(W) * self.scale
        if b is None:
            return raw * self.task.features.divisor, np.zeros(len(raw))
        intercept = np.asarray(b) + self.level - (0 if self.shift is None else raw @ self.shift)
        return (
            raw * self.task.features.divisor,
            intercept - intercept.mean() * self.task.loss.shift_invariant,
        )

    def theta(
        self, coef: Float[np.ndarray, "k n"], intercept: Float[np.ndarray, " k"]
    ) -> Float[np.ndarray, "k d"]:
        """The inverse of `coefficients`."""
        raw = coef / self.task.features.divisor
        if not self.task.setup.intercept:
            return raw / self.scale
        b = intercept - self.level + (0 if self.shift is None else raw @ self.shift)
        return np.column_stack([raw / self.scale, b])

    def model(self, theta: Any) -> Model:
        """θ as a model."""
        task = self.task
        reading = {name: listed(getattr(task.setup.reading, name)) for name in KEPT_READING}
        return Model(*self.coefficients(theta), task.features, task.labels, task.loss.name, reading)

    def _levelled(self, y: Any) -> Any:
        return np.asarray(y) - self.level if self.level.any() else y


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
            factors[named] = factor
    elif given is not None:
        factors = np.array(given, float)
    if factors.shape != (features.count,) or not (np.isfinite(factors) & (factors >= 0)).all():
        raise InputError(
            f"Penalty factors must be {features.count:,} finite numbers of at least 0, one "
            "per feature."
        )
    return factors
