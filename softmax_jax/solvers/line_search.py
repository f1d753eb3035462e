"""Backtracking along a direction, for the second-order methods."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from softmax_jax.core.layout import Theta
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.problem import Problem
from softmax_jax.solvers.state import State

SUFFICIENT_FALL = 1e-4
MOST_TRIALS = 40


def objective_noise(problem: Problem, objective: Scalar) -> Scalar:
    """The change in the objective that rounding alone can explain."""
    return 32 * problem.rounding * abs(objective)


def _down_flat_slopes(problem: Problem, state: State, direction: Theta) -> Theta:
    """The direction, with a gradient step for the weights that have a slope but no curvature.

    A loss such as Huber's is linear far from its target. The step has Polyak's length: the one
    that would bring F to 0 if the slope stayed as it is.
    """
    slope = problem.theta_penalty.smooth_gradient(state.theta, state.gradient)
    flat = (direction == 0) & (slope != 0) & (problem.lasso() == 0)
    flat &= ~problem.theta_penalty.resting(state.theta)
    length = abs(state.objective) / jnp.sum(jnp.where(flat, slope, 0) ** 2)
    return jnp.where(flat & jnp.isfinite(length), -length * slope, direction)


def backtrack(problem: Problem, state: State, direction: Theta) -> State:
    """The first of ever shorter steps that lowers F enough, or `state` if none does.

    Near the optimum F changes by less than its rounding, while a duality gap still needs a
    smaller gradient. There a step is judged by the slope at its end instead.
    """
    penalty = problem.theta_penalty
    if not problem.loss.always_curved:
        direction = _down_flat_slopes(problem, state, direction)
    kink = penalty.rough_change(state.theta, direction)

    def slope_at(point: State) -> Scalar:
        return jnp.sum(penalty.smooth_gradient(point.theta, point.gradient) * direction) + kink

    slope = slope_at(state)
    downhill = (slope < 0) & jnp.isfinite(state.objective)  # A first step only evaluates F.
    direction, slope = jnp.where(downhill, direction, 0), jnp.where(downhill, slope, 0)

    def attempt(carry: tuple[State, Scalar, Array]) -> tuple[State, Scalar, Array]:
        last, length, _ = carry
        theta = penalty.bounded(state.theta + length * direction)
        loss, gradient = problem.loss_and_gradient(theta)
        objective = loss + penalty.value(theta)
        point = last.replace(
            theta=theta, objective=objective, gradient=gradient, passes=last.passes + 1
        )
        rise = objective - state.objective
        level = rise <= objective_noise(problem, state.objective)
        fell = rise <= SUFFICIENT_FALL * length * slope
        good = fell | level & (slope_at(point) <= -0.8 * slope)
        vertex = -slope * length / (2 * (rise - slope * length))  # Of the parabola through both.
        shrink = jnp.where(jnp.isfinite(vertex), jnp.clip(vertex, 0.1, 0.5), 0.01)
        return point, length * shrink, good

    def undecided(carry: tuple[State, Scalar, Array]) -> Array:
        last, _, good = carry
        return ~good & (last.passes - state.passes < jnp.where(downhill, MOST_TRIALS, 1))

    start = (state.replace(memory=None, curvature=None), jnp.ones_like(slope), jnp.bool_(False))
    point, _, good = jax.lax.while_loop(undecided, attempt, start)
    return state.replace(
        theta=jnp.where(good, point.theta, state.theta),
        objective=jnp.where(good, point.objective, state.objective),
        gradient=jnp.where(good, point.gradient, state.gradient),
        passes=point.passes,
    )
