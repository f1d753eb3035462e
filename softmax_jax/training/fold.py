"""Some of a task's rows as a problem for the solvers, and their answers turned back into models."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset, is_sparse
from softmax_jax.data.moments import moments
from softmax_jax.data.reading import listed
from softmax_jax.models.model import KEPT_READING, Model
from softmax_jax.runtime.limits import require_at_most
from softmax_jax.runtime.placement import placed
from softmax_jax.solvers import SGD, Solver
from softmax_jax.training.design import Rows, Task, Vector

Coefficients = tuple[Float[np.ndarray, "k n"], Float[np.ndarray, " k"]]

# On columns of unit size, penalties under these bound nothing in float64.
NEGLIGIBLE_L1, NEGLIGIBLE_L2 = 1e-10, 1e-13
MOST_FREE_UNKNOWNS = 10_000


class Fold:
    """Some of a task's rows, with the imputation and scaling that they alone determine.

    A first-order solver must see the standardised columns, because its steps depend on them. The
    others reach the same model in any coordinates. They work `framed`: in the task's own, which
    all folds share and in which nothing overflows, with the fold's scaling moved into the penalty.

    Args:
        task: The rows to choose from.
        solver: What it is for; None for the automatic choice, which is never first-order.
        counts: How often the fold holds each row; by default once.
    """

    def __init__(self, task: Task, solver: Solver | None, counts: Rows | None = None) -> None:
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
        self.unpenalised = placed.replace(X=matrix, weights=self.weights, y=self.levelled(placed.y))

    @functools.cached_property
    def row_weights(self) -> Rows:
        """`weights`, or ones."""
        return np.ones(len(self.task.y)) if self.weights is None else self.weights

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
        X, y = task.features.matrix(data, task.notes), self.levelled(task.labels.encode(data))
        other = placed(task.problem.replace(X=X, y=y), self.for_trials, task.setup.max_memory)
        matrix = other.matrix.replace(
            shift=self.shift, scale=own.matrix.scale, dtype=own.matrix.product_dtype
        )
        return other.replace(X=matrix, weights=data.weights)

    def design(self, rows: Any, columns: Any = slice(None)) -> Float[np.ndarray, "r c"]:
        """Some rows in this fold's coordinates, on the host, with the column of ones."""
        return self.in_frame(self.task.X[rows], columns)

    def in_frame(self, X: Any, columns: Any = slice(None)) -> Float[np.ndarray, "r c"]:
        """As `design`, for rows that have been read from the task's matrix."""
        task, shape, X = self.task, self.task.factors.shape, X[:, columns]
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

    def theta(self, model: Model) -> Float[np.ndarray, "k d"] | None:
        """The inverse of `model`; None for a model with other outputs or features."""
        model, features = model.centred or model, self.task.features
        fits = model.coef.shape == (self.task.labels.outputs, features.count)
        if not fits or model.features.centring != features.centring:
            return None
        raw, intercept = model.coef / features.divisor, model.intercept
        if not self.task.setup.intercept:
            return raw / self.scale
        b = intercept - self.level + (0 if self.shift is None else raw @ self.shift)
        return np.column_stack([raw / self.scale, b])

    def model(self, theta: Any) -> Model:
        """θ as a model."""
        task = self.task
        reading = {name: listed(getattr(task.setup.reading, name)) for name in KEPT_READING}
        return Model(
            *self.coefficients(theta), task.features, task.labels, task.loss.name, reading
        ).in_plain_powers()

    def levelled(self, y: Any) -> Any:
        """Targets in this fold's coordinates."""
        return np.asarray(y) - self.level if self.level.any() else y
