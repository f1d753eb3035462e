"""Gradient descent and its proximal and accelerated forms: θ ← prox(θ − t·∇f(θ))."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real

from softmax_jax.core.curvature import largest_eigenvalue
from softmax_jax.core.layout import Theta
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import static
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.line_search import objective_noise
from softmax_jax.solvers.state import State

GROWTH = 1.1  # Backtracking tries a longer step than the last one first.


def smoothness(problem: Problem) -> tuple[Scalar, Array]:
    """L, a bound on the curvature of a problem's smooth part, and the passes it took to find."""
    eigenvalue, passes = largest_eigenvalue(problem)
    L = (problem.loss.smoothness or 1) * eigenvalue + problem.ridge().max()
    return jnp.where(L > 0, L, 1), passes


def first_length(problem: Problem, lr: Real[ArrayLike, ""] | None) -> tuple[Scalar, Array | int]:
    """The length of a first step, which is `lr` or else 1/L, and the passes it took to find."""
    L, passes = smoothness(problem) if lr is None else (1 / jnp.asarray(lr), 0)
    return (1 / L).astype(problem.dtype), passes


class Base(NamedTuple):
    """The point that the next step starts from, with the smooth part of F there."""

    theta: Theta
    value: Scalar
    slope: Theta
    length: Scalar
    momentum: Scalar


class ProximalGradient(Solver):
    """Proximal gradient descent: a gradient step, then the proximal step of the penalty.

    Attributes:
        lr: The step length. By default 1/L, computed from the data.
        backtracking: Halve the step until the quadratic bound behind 1/L holds. Always on for a
            loss or regulariser of unknown smoothness, unless `lr` is given.
    """

    lr: Float[ArrayLike, ""] | None = None
    backtracking: bool = static(default=False)

    name = "prox"
    accelerated: ClassVar[bool] = False
    patience = 500

    def init(self, problem: Problem, theta: Theta) -> State:
        one = jnp.ones((), theta.dtype)
        state = State.at(theta, Base(theta, one, theta, one, one))
        return state.replace(stale=jnp.bool_(True))

    def refresh(self, problem: Problem, state: State) -> State:
        length, passes = first_length(problem, self.lr)
        theta, penalty = state.theta, problem.theta_penalty
        loss, gradient = problem.loss_and_gradient(theta)
        base = state.memory._replace(
            value=loss + penalty.smooth_value(theta),
            slope=penalty.smooth_gradient(theta, gradient),
            length=length,
        )
        return state.replace(memory=base, passes=state.passes + passes + 1)

    def step(self, problem: Problem, state: State) -> State:
        is_guess = problem.loss.smoothness is None or problem.penalty.has_smooth_regulariser
        if not (self.backtracking or (self.lr is None and is_guess)):
            return self._attempt(problem, state, state.memory.length)[0]

        def shorter(carry: tuple[State, Array]) -> tuple[State, Array]:
            last, _ = carry
            return self._attempt(problem, state.replace(passes=last.passes), last.memory.length / 2)

        longer = state.memory._replace(length=2 * GROWTH * state.memory.length)
        return jax.lax.while_loop(
            lambda carry: ~carry[1] & (carry[0].passes - state.passes < 100),
            shorter,
            (state.replace(memory=longer), jnp.bool_(False)),
        )[0]

    def _attempt(self, problem: Problem, state: State, length: Scalar) -> tuple[State, Array]:
        """The step of this length, and whether the quadratic bound held along it."""
        penalty, base = problem.theta_penalty, state.memory
        theta = penalty.prox(base.theta - length * base.slope, length)
        points, momentum = theta[None], base.momentum
        if self.accelerated:
            # Momentum restarts when it points uphill (O'Donoghue and Candès, 2015).
            t = jnp.where(jnp.sum((base.theta - theta) * (theta - state.theta)) > 0, 1, momentum)
            momentum = (1 + jnp.sqrt(1 + 4 * t * t)) / 2
            points = jnp.stack([theta, theta + (t - 1) / momentum * (theta - state.theta)])
        losses, gradients = jax.vmap(problem.loss_and_gradient)(points)  # One pass for both.
        values = losses + jax.vmap(penalty.smooth_value)(points)
        slopes = jax.vmap(penalty.smooth_gradient)(points, gradients)

        move = theta - base.theta
        room = jnp.sum(move * move) / length
        bound = base.value + jnp.sum(base.slope * move) + room / 2
        held = values[0] <= bound + objective_noise(problem, base.value)
        held &= jnp.sum((slopes[0] - base.slope) * move) <= room
        ahead = jnp.where(jnp.isfinite(values[-1]), -1, 0)  # Momentum may leave the loss's domain.
        moved = state.replace(
            theta=theta,
            objective=losses[0] + penalty.value(theta),
            gradient=gradients[0],
            passes=state.passes + 1,
            memory=Base(points[ahead], values[ahead], slopes[ahead], length, momentum),
        )
        return moved, held


class GradientDescent(ProximalGradient):
    """Gradient descent on the whole data, θ ← θ − t·∇F(θ), for a smooth objective.

    Its settings are those of `ProximalGradient`.
    """

    name = "gd"
    handles_l1 = False
    regularisers = ("smooth",)


class FISTA(ProximalGradient):
    """Proximal gradient descent with Nesterov's momentum (Beck and Teboulle, 2009).

    Its settings are those of `ProximalGradient`.
    """

    name = "fista"
    accelerated = True
