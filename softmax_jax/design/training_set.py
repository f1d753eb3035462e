"""Some of a design's rows as a problem for the solvers, and their answers as models."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from softmax_jax.core.matrix.columns import filled, rescaled
from softmax_jax.core.origin import needs_origin, origin_at_mean
from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.blocks import map_blocks
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.moments import moments
from softmax_jax.data.reading import listed
from softmax_jax.design.coordinates import Coordinates, Theta
from softmax_jax.design.design import Design, RowValues, Strengths, Vector
from softmax_jax.design.given_weights import GivenWeights, Initialiser
from softmax_jax.errors import InputError
from softmax_jax.models.model import KEPT_READING, Model
from softmax_jax.runtime.buffers import padded, with_weights
from softmax_jax.runtime.compilation import compiled
from softmax_jax.runtime.limits import require_at_most
from softmax_jax.runtime.placement import placed
from softmax_jax.solvers import Solver, StochasticSolver

# On columns of unit size, weaker penalties than these have no effect in float64.
NEGLIGIBLE_L1, NEGLIGIBLE_L2 = 1e-10, 1e-13
# The duality gap takes a Newton step in the weights whose penalty is absent or negligible.
MOST_FREE_UNKNOWNS, MOST_NEARLY_FREE_UNKNOWNS = 10_000, 1024
_origin_at_mean = compiled(origin_at_mean)
_objective = compiled(Problem.objective)


class TrainingSet:
    """Some or all of a design's rows, with the scaling and the fills for gaps that they determine.

    The steps of a first-order solver depend on the scale of the columns, so it gets the columns as
    the penalty sees them. Other solvers reach the same model in any coordinates, so they get
    well-conditioned ones.

    Args:
        design: The rows to choose from.
        solver: The solver that will train on it, or None for the automatic choice.
        counts: How many times it holds each row. The default is once.
        trials: How many models will train on it at once.

    Attributes:
        y: The targets in its coordinates.
        layout: Where the weights and the intercepts lie in its θ.
        unpenalised: Its problem on the device, without any penalty.
    """

    def __init__(
        self,
        design: Design,
        solver: Solver | None,
        counts: RowValues | None = None,
        trials: int = 1,
    ) -> None:
        self.design, self.weights = design, design.weights(counts)
        self.conditioned = solver is None or solver.second_order
        self.for_trials = isinstance(solver, StochasticSolver)
        # The steps of the other solvers may depend on the number of rows.
        self.buffered = self.conditioned and not (solver and solver.has_users_code)
        coordinates = Coordinates.as_penalised(design, self.moments if design.standardize else None)
        if self.conditioned:
            coordinates = coordinates.conditioned(design)
        self.y = design.centred_targets[1] if self.conditioned else design.y
        self.layout = coordinates.layout
        if self.layout.shared_weights and not np.bincount(design.y, self.weights).all():
            raise InputError(
                "Every ordered class needs training rows with some weight, in every fold. Merge a "
                "rare class with its neighbour."
            )

        problem = design.placed(self.for_trials, self.buffered, trials)
        scale = None if np.array_equal(coordinates.scale, 1) else coordinates.scale
        matrix = problem.matrix.replace(shift=coordinates.shift, scale=scale, fill=self.fill)
        if coordinates.level.any():
            problem = problem.replace(y=padded(self.y, problem.rows))
        problem = self._weighted(problem.replace(X=matrix), self.weights)

        origin = None
        if design.centre is not None or needs_origin(problem):
            origin = _from_zero(design.centre, coordinates, problem)
        self.coordinates = dataclasses.replace(coordinates, origin=origin)
        self.unpenalised = problem.replace(origin=origin)

    @property
    def width(self) -> int:
        """The number of columns of `on_host`."""
        return self.design.features.count + self.layout.intercept

    @functools.cached_property
    def row_weights(self) -> RowValues:
        """`weights`, or ones."""
        return np.ones(len(self.design.y)) if self.weights is None else self.weights

    @functools.cached_property
    def moments(self) -> tuple[Vector, Vector]:
        """The weighted mean and standard deviation of each column over these rows."""
        return moments(self.design.X, self.weights)

    @property
    def fill(self) -> Vector | None:
        """What stands in for each column's gaps, if the design's matrix still has them."""
        return self.moments[0] if self.design.keeps_gaps else None

    def with_params(self, params: Mapping[str, Any]) -> "TrainingSet":
        """The same rows with other hyperparameters."""
        return self.with_design(self.design.with_params(params)) if params else self

    def with_design(self, design: Design) -> "TrainingSet":
        """The same rows for a design from `Design.with_params`. No array is copied."""
        other = copy.copy(self)
        other.design, other.unpenalised = design, self.unpenalised.replace(loss=design.loss)
        return other

    def problem(self, strengths: Strengths, terms: Strengths | None = None) -> Problem:
        """The problem under a penalty.

        A term of strength 0 is left out, unless it is not 0 in `terms`. That lets runs with
        different strengths have the same terms, which they need to share a batch.
        """
        design, terms = self.design, terms or strengths
        unit = np.broadcast_to(self.coordinates.weight_unit, design.factors.shape)
        l1, l2 = strengths.l1 * design.factors * unit, strengths.l2 * design.factors * unit**2
        # Blocked steps need to know that all features have the same strength.
        ridge = l2[0] if self.for_trials and np.ptp(design.factors * unit**2) == 0 else l2
        bounds: Any = design.bounds and tuple(map(self.coordinates.bound, design.bounds))
        penalty = Penalty(l1 if terms.l1 else None, ridge if terms.l2 else None, bounds=bounds)
        if terms.strength:
            own = {"strength": strengths.strength, "unit": float(unit[0])}
            penalty = penalty.replace(regulariser=design.regulariser, **own)
        elif penalty.absent or not design.factors.any():
            penalty = Penalty(bounds=bounds)
        else:
            penalty = penalty.replace(free=self._free_features(l1, l2))
        return self.unpenalised.replace(penalty=penalty)

    def scored_on(self, data: Dataset, notes: list[str] | None = None) -> Problem:
        """Other rows in these coordinates, to score a θ on. See `Design.known_rows`.

        Args:
            notes: Gets a note on the categories that training never saw.
        """
        design, own = self.design, self.unpenalised.matrix
        X = design.features.matrix(data, [] if notes is None else notes)
        y, sample = design.known_rows(data)
        weights = None if data.weights is None and sample.weights.all() else sample.weights
        if self.coordinates.level.any():
            y = y - self.coordinates.level
        other = self._placed_alike(weights, X=X, y=y, offset=data.offset)
        matrix = other.matrix.replace(shift=own.shift, scale=own.scale, dtype=own.product_dtype)
        return other.replace(X=matrix, penalty=Penalty())

    def with_features(self, X: Any) -> Problem:
        """The unpenalised problem on other features of the same rows, which are not rescaled."""
        return self._placed_alike(self.weights, X=X, y=self.y)

    def on_host(self, X: Any, columns: Any = slice(None)) -> Float[np.ndarray, "r c"]:
        """Rows of the design's matrix in these coordinates, with the column of ones."""
        coordinates, X = self.coordinates, X[:, columns]
        X = np.asarray(X.toarray() if is_sparse(X) else X, np.float64)
        scale = np.broadcast_to(coordinates.scale, self.design.features.count)
        steps = self.fill, coordinates.shift, scale
        X = rescaled(X, *(None if values is None else values[columns] for values in steps))
        return np.pad(X, ((0, 0), (0, int(self.layout.intercept))), constant_values=1)

    def model(self, theta: Any) -> Model:
        """θ as a model."""
        design, (coef, intercept) = self.design, self.coordinates.coefficients(theta)
        if design.loss.shift_invariant:
            intercept = intercept - intercept.mean()
        if design.bounds is not None:  # The change of units may have rounded them.
            coef = np.clip(coef, *design.bounds)
        reading = {name: listed(getattr(design.options, name)) for name in KEPT_READING}
        parts = design.features, design.labels, design.loss.name, design.link
        has_offset = design.data.offset is not None
        return Model(coef, intercept, *parts, reading, has_offset=has_offset).in_plain_powers()

    def outputs(self, model: Model, rows: Bool[np.ndarray, " m"]) -> Float[np.ndarray, "r k"]:
        """The outputs of a model that was trained here, for some of the design's rows."""
        design, model = self.design, model.centred or model
        W = model.coef.T / design.features.divisor

        def products(block: slice) -> Float[np.ndarray, "b k"]:
            return filled(design.X[block][rows[block]], self.fill) @ W

        H = map_blocks(products, design.X, design.labels.outputs) + model.intercept
        return H if design.data.offset is None else H + design.data.offset[rows]

    def theta(self, model: Model) -> Theta | None:
        """The inverse of `model`, or None for a model with other outputs or features."""
        features, labels = self.design.features, self.design.labels
        wanted = len(labels.names), features.count, labels.outputs, features.degree
        if (*model.coef.shape, len(model.intercept), model.features.degree) != wanted:
            return None
        model = model.restated(features)
        return self.coordinates.theta(model.coef, model.intercept)

    def start(self, start: GivenWeights | Initialiser | None, seed: int) -> Theta | None:
        """The θ for a start that the user asked for, if any."""
        if start is None:
            return None
        if isinstance(start, GivenWeights):
            return self._theta_at(start)
        theta = np.zeros(self.unpenalised.shape)
        W = start.drawn(seed, self.unpenalised.dtype) / self.coordinates.weight_unit
        theta[:, : W.shape[1]] = W - self.coordinates.absolute(theta)[:, : W.shape[1]]
        return theta

    def best_start(self, problem: Problem, earlier: Model | None = None) -> Theta | None:
        """Whichever has the lowest objective: a given start, the centre, or weights of 0.

        Far from the optimum a loss is flat or overflows, and Newton's method would be lost there.

        Args:
            earlier: A model from similar rows, in place of the user's start. It is taken on trust
                if the loss's curvature is bounded, since one new row cannot then make it overflow.
        """
        design = self.design
        if earlier is not None:
            given = self.theta(earlier)
            if design.loss.smoothness is not None:
                return given
        elif design.start is None and design.centre is None:
            return None
        else:
            given = self.start(design.start, design.options.seed)
        at_centre, at_zero = np.zeros(problem.shape), self._theta_at(None)
        # The centre's weights, with intercepts that suit these rows and not its own.
        levelled = np.where(np.arange(problem.shape[1]) < problem.features, 0, at_zero)
        candidates = [one for one in (given, at_centre, at_zero, levelled) if one is not None]
        objectives = [_objective(problem.in_precision(float), theta) for theta in candidates]
        return candidates[np.argmin(np.nan_to_num(objectives, nan=np.inf))]

    def _theta_at(self, weights: GivenWeights | None) -> Theta:
        return self.coordinates.relative(_from_zero(weights, self.coordinates, self.unpenalised))

    def _placed_alike(self, weights: RowValues | None, **arrays: Any) -> Problem:
        """The problem with other arrays, on the same device and in the same layout."""
        design = self.design
        problem = design.problem(Strengths()).replace(**arrays, platform=self.unpenalised.platform)
        layout = {"for_trials": self.for_trials, "buffered": self.buffered}
        problem = placed(problem, design.max_memory, **layout)
        return self._weighted(problem, weights).replace(origin=self.coordinates.origin)

    def _weighted(self, problem: Problem, weights: RowValues | None) -> Problem:
        if self.for_trials:  # Minibatches are quicker without any weights.
            return problem.replace(weights=weights)
        return with_weights(problem, weights)

    def _free_features(self, l1: Vector, l2: Vector) -> tuple[int, ...]:
        """The features whose weights these strengths do not bound."""
        design, outputs = self.design, len(self.design.labels.names)
        free = design.factors == 0
        require_at_most(
            int(free.sum()) * outputs,
            MOST_FREE_UNKNOWNS,
            "unpenalised weights",
            "Give them a small penalty factor instead of 0.",
        )
        slope = np.abs(design.centred_targets[1]).mean() if design.labels.kind == "real" else 1
        nearly_free = (l1 <= NEGLIGIBLE_L1 * slope) & (l2 <= NEGLIGIBLE_L2)
        if self.conditioned and nearly_free.sum() * outputs <= MOST_NEARLY_FREE_UNKNOWNS:
            free |= nearly_free
        return tuple(np.flatnonzero(free).tolist())


def _from_zero(weights: GivenWeights | None, coordinates: Coordinates, problem: Problem) -> Theta:
    """Given weights, or zeros, as a θ measured from zero. Missing intercepts get suitable ones."""
    coordinates = dataclasses.replace(coordinates, origin=None)
    theta = np.zeros(problem.shape)
    if weights is not None:
        if weights.intercept is not None:
            return coordinates.theta(weights.coef, weights.intercept)
        theta = coordinates.theta(weights.coef, coordinates.level)
    if not needs_origin(problem):
        return theta
    return np.asarray(_origin_at_mean(problem.in_precision(float).replace(origin=theta)))
