"""When a run ends, and with which status: at a tolerance, or when its budget is spent."""

import enum
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from softmax_jax.core.certificate import certifiable, duality_gap, gap_hint, least_loss
from softmax_jax.core.gap_estimates import estimated_gap, gradient_mapping
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.metrics import Metric, scores
from softmax_jax.core.named_metrics import LOSS
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.core.stationary import is_no_minimum
from softmax_jax.solvers.state import State

# A check that fails costs more than a step, so the hint must first fall this far below the goal.
HINT_MARGIN = 0.7
# After a failed check, the next waits for this share of the steps so far. It waits longer if it
# takes a Newton step in so many unknowns.
WAIT_SHARE, COSTLY_WAIT_SHARE, COSTLY_UNKNOWNS = 16, 2, 1024
LEAST_ROUNDINGS = 64  # Of the lowest possible loss, which a gap cannot resolve.
LEAST_GROWTH = 0.01  # Of a poor start's objective, a rise by this share is mere noise.


class Status(enum.IntEnum):
    """How a fit ended. It is a number, so that it can leave `jit`, and `str` gives the word."""

    RUNNING = 0
    CONVERGED = 1
    FINISHED = 2
    MAX_ITERATIONS = 3
    STALLED = 4
    DIVERGED = 5
    SEPARABLE = 6
    PRUNED = 7

    def __str__(self) -> str:
        return self.name.lower()


class Progress(Pytree):
    """What a stopping rule knows about a run. A check is a pass that measures it exactly.

    Attributes:
        status: A `Status`, as of the last check.
        objective: F(θ) at the last check.
        gap: The bound or estimate of F(θ) − F* at the last check.
        scores: The metrics on the training rows at the last check, if the rule takes any.
        baseline: F(0), the objective of a model that knows nothing.
        opening: F where the run started, if that is higher. Divergence is judged by both.
        floor: The gap that is mere rounding.
        least: The lowest that the mean loss could be, where that is needed to judge the gap.
        hint: A guess at the gap that costs no pass.
        lowest: The lowest objective and hint so far; without a penalty, objective and slope.
        idle: Passes, or steps without one, since either fell.
        next_check: The iteration before which a small hint leads to no new check.
    """

    status: Int[Array, "..."]
    objective: Float[Array, "..."]
    gap: Float[Array, "..."]
    scores: Float[Array, "... metrics"]
    baseline: Float[Array, "..."]
    opening: Float[Array, "..."]
    floor: Float[Array, "..."]
    least: Float[Array, "..."]
    hint: Float[Array, "..."]
    lowest: Float[Array, "... 2"]
    idle: Int[Array, "..."]
    next_check: Int[Array, "..."]

    def opened_at(self, objective: Scalar) -> "Progress":
        """The progress of a run whose start had this objective."""
        return self.replace(opening=jnp.fmax(self.opening, objective))


class StoppingRule(Pytree):
    """Decides when a run is worth a check, and what that check finds. `limit` caps the steps."""

    limit: Int[Array, ""] | np.int32

    fixed_length: ClassVar[bool]

    def start(self, problem: Problem) -> Progress:
        """The progress of a run that has taken no step."""
        inf, zero = jnp.full((), jnp.inf, problem.dtype), jnp.int32(0)
        origin = jnp.zeros(problem.shape, problem.dtype)
        baseline = problem.loss_at_zero() + problem.theta_penalty.value(origin)
        if problem.penalty.bounds is not None:  # They may rule out 0.
            baseline = problem.objective(problem.theta_penalty.bounded(origin))
        if problem.offset is not None or problem.origin is not None:
            # To end somewhat above an excellent start is not to diverge.
            baseline = jnp.fmax(baseline, _from_zero(problem).loss_at_zero())
        opening, baseline = baseline, _finite_or_zero(baseline)
        none, lowest = jnp.zeros(0, problem.dtype), jnp.stack([inf, inf])
        return Progress(zero, inf, inf, none, baseline, opening, inf, -inf, inf, lowest, zero, zero)

    def after_step(
        self, problem: Problem, before: State, state: State, progress: Progress
    ) -> Progress:
        """The progress after a step, without a pass over the data."""
        return progress

    def due(self, problem: Problem, state: State, progress: Progress) -> Bool[Array, ""]:
        """Whether a check might end the run."""
        return state.iteration >= self.limit

    def check(self, problem: Problem, state: State, progress: Progress) -> Progress:
        """The progress with the true objective, the gap and the status."""
        raise NotImplementedError


class Budget(StoppingRule):
    """Takes exactly `limit` steps. The check scores `metrics`, of which the first is the loss."""

    metrics: tuple[Metric, ...] = (LOSS,)

    fixed_length = True

    def start(self, problem: Problem) -> Progress:
        unknown = jnp.full(len(self.metrics), jnp.nan, problem.dtype)
        return super().start(problem).replace(scores=unknown, gap=unknown[0])

    def check(self, problem: Problem, state: State, progress: Progress) -> Progress:
        found = scores(problem, state.theta, self.metrics)
        objective = found[0] + problem.theta_penalty.value(state.theta)
        if problem.loss.label_smoothing is not None:  # Scores leave that out.
            objective = problem.objective(state.theta)
        endings = {Status.FINISHED: state.iteration >= self.limit}
        status = _status(endings, state, objective, progress)
        return progress.replace(status=status, objective=objective, scores=found)


class Tolerance(StoppingRule):
    """Ends when the gap is at most `tol` of the objective, or after `patience` idle passes."""

    tol: Float[ArrayLike, ""]
    patience: int = static()

    fixed_length = False

    def start(self, problem: Problem) -> Progress:
        progress, loss = super().start(problem).replace(floor=gap_floor(problem)), problem.loss
        if loss.conjugate is None or loss.lower_bound is not None:
            return progress
        least = least_loss(problem)
        rounding = LEAST_ROUNDINGS * problem.rounding * abs(_finite_or_zero(least))
        return progress.replace(least=least, floor=progress.floor + rounding)

    def after_step(
        self, problem: Problem, before: State, state: State, progress: Progress
    ) -> Progress:
        penalty, theta = problem.theta_penalty, state.theta
        slope = gradient_mapping(problem, theta, state.gradient, jnp.ones((), theta.dtype))
        hint = jnp.abs(before.objective - state.objective)
        if penalty.regulariser is not None:
            hint = jnp.maximum(hint, jnp.linalg.norm(slope) * jnp.linalg.norm(theta))
            if penalty.has_group_norms:  # The proof shrinks its dual point by this share.
                sizes, strengths = penalty.groups(penalty.smooth_gradient(theta, state.gradient))
                excess = jnp.max(jnp.where(sizes > strengths, 1 - strengths / sizes, 0))
                hint = jnp.maximum(hint, excess * abs(state.objective))
        elif certifiable(problem) and not penalty.absent:
            hint = jnp.maximum(hint, gap_hint(problem, theta, state.objective, state.gradient))
        # If a row has huge features, the objective can stand still while the gradient shrinks.
        measures = jnp.stack([state.objective, abs(slope).max() if penalty.absent else hint])
        spent = jnp.maximum(state.passes - before.passes, 1)
        idle = jnp.where(jnp.any(measures < progress.lowest), 0, progress.idle + spent)
        return progress.replace(hint=hint, lowest=jnp.fmin(measures, progress.lowest), idle=idle)

    def due(self, problem: Problem, state: State, progress: Progress) -> Bool[Array, ""]:
        near = progress.hint <= HINT_MARGIN * largest_gap(self.tol, state.objective, progress)
        near &= state.iteration >= jnp.maximum(progress.next_check, 1)
        lost = (state.iteration > 0) & ~jnp.isfinite(state.objective)
        stuck = progress.idle >= self.patience
        spent = state.iteration >= self.limit
        return spent | near | lost | stuck | _separated(problem, state.objective)

    def check(self, problem: Problem, state: State, progress: Progress) -> Progress:
        measure = duality_gap if certifiable(problem) else estimated_gap
        objective, gap = measure(problem, state.theta)
        allowed = largest_gap(self.tol, objective, progress)
        if not certifiable(problem):
            gap = jax.lax.cond(
                gap <= allowed,
                lambda: jnp.where(is_no_minimum(problem, state.theta), jnp.inf, gap),
                lambda: gap,
            )
        endings = {
            Status.SEPARABLE: _separated(problem, objective),
            Status.CONVERGED: gap <= allowed,
            Status.STALLED: progress.idle >= self.patience,
            Status.MAX_ITERATIONS: state.iteration >= self.limit,
        }
        wait = state.iteration // (COSTLY_WAIT_SHARE if _is_costly_check(problem) else WAIT_SHARE)
        return progress.replace(
            status=_status(endings, state, objective, progress),
            objective=objective,
            gap=gap,
            next_check=state.iteration + 1 + wait,
        )


def largest_gap(tol: Any, objective: Any, progress: Progress) -> Any:
    """The gap that counts as converged.

    With large counts, most of Poisson's objective is a constant, which must not excuse a poor fit.
    """
    return tol * jnp.fmin(abs(objective), abs(objective - progress.least)) + progress.floor


def gap_floor(problem: Problem) -> Scalar:
    """A gap that is mere rounding, for problems whose optimum is 0.

    It goes by the loss without features. For numbers that is the loss about their mean, as an
    offset in the targets must not excuse a poor fit. Nor must a poor offset or origin.
    """
    eps = float(jnp.finfo(problem.dtype).eps)
    at_zero = abs(_finite_or_zero(_from_zero(problem).loss_at_zero()))
    h, y = problem.example()
    if problem.loss.target != "real" or h.shape != y.shape:
        return eps**1.25 * at_zero
    zero = jnp.zeros(problem.shape, problem.dtype)
    mean = problem.mean(lambda _, y: y.astype(problem.dtype), zero)
    at_mean = abs(problem.mean(lambda _, y: problem.loss.of(mean, y), zero))
    return eps**1.25 * jnp.fmin(at_mean, at_zero) + 16 * eps**2 * at_zero


def _finite_or_zero(objective: Scalar) -> Scalar:
    """A user's loss need not be defined at outputs of 0, and then gives no scale to go by."""
    return jnp.where(jnp.isfinite(objective), objective, 0)


def _from_zero(problem: Problem) -> Problem:
    """The problem without its offset and origin, unless ordered classes need their thresholds."""
    return problem if problem.shared_weights else problem.replace(offset=None, origin=None)


def highest_sane(progress: Progress) -> Any:
    """The objective above which a run has diverged: it has grown clearly since the start."""
    opening, baseline = progress.opening, progress.baseline
    return opening + abs(baseline) + LEAST_GROWTH * (opening - baseline)


def _status(
    endings: dict[Status, Array], state: State, objective: Scalar, progress: Progress
) -> Int[Array, ""]:
    """The first ending that holds, unless the run has diverged.

    Softmax gradients are bounded, so a diverging run can stay finite. It ends far above its start.
    """
    status = jnp.select(list(endings.values()), [jnp.int32(s) for s in endings], jnp.int32(0))
    ceiling = jnp.where(status == Status.RUNNING, jnp.inf, highest_sane(progress))
    sane = (objective <= ceiling) & jnp.isfinite(objective) & jnp.isfinite(state.theta).all()
    return jnp.where(sane, status, jnp.int32(Status.DIVERGED))


def _separated(problem: Problem, objective: Scalar) -> Bool[Array, ""]:
    """Whether an unpenalised loss is so low that every row must be on its right side."""
    loss, penalty = problem.loss, problem.penalty
    if not penalty.absent or penalty.bounds is not None or loss.boundary_loss is None:
        return jnp.bool_(False)
    shares, smoothing = problem.shares(), loss.label_smoothing
    low = objective < 0.5 * loss.boundary_loss * jnp.where(shares > 0, shares, 1).min()
    # An offset can put every row on its right side, and smoothing always leaves a minimum.
    return low & (problem.offset is None) & (True if smoothing is None else smoothing == 0)


def _is_costly_check(problem: Problem) -> bool:
    """Whether a check takes a Newton step in so many unknowns that it outweighs many steps."""
    whole_step = problem.penalty.absent or not certifiable(problem)
    large = math.prod(problem.shape) > COSTLY_UNKNOWNS
    return whole_step and large and problem.penalty.regulariser is None
