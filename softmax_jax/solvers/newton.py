"""Newton's method: θ ← θ − H⁻¹∇F, with backtracking."""

import math

import jax.numpy as jnp

from softmax_jax.core.curvature import whole_hessian
from softmax_jax.core.layout import Theta
from softmax_jax.core.linear_systems import solve_semidefinite
from softmax_jax.core.problem import Problem
from softmax_jax.errors import InputError
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.line_search import backtrack
from softmax_jax.solvers.state import State

MOST_UNKNOWNS = 10_000


class Newton(Solver):
    """Newton's method with backtracking, for small smooth problems.

    It takes a handful of steps, whatever the conditioning, at m·(nk)² operations each.
    """

    name = "newton"
    handles_l1 = False
    regularisers = ()
    second_order = True
    descends = True
    wide = False
    max_iterations = 200
    patience = 16

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if (unknowns := math.prod(problem.shape)) > MOST_UNKNOWNS:
            raise InputError(
                f"Newton's method stores a Hessian, which is limited to {MOST_UNKNOWNS:,} "
                f"unknowns; this model has {unknowns:,}. Use lbfgs or auto."
            )

    def init(self, problem: Problem, theta: Theta) -> State:
        # No step changes the part that all classes share, so it must be at its optimum already.
        return super().init(problem, problem.without_shift(theta))

    def step(self, problem: Problem, state: State) -> State:
        penalty, theta = problem.theta_penalty, state.theta
        H = whole_hessian(problem, theta)
        if problem.loss.shift_invariant:
            H += _shift_curvature(H, problem.outputs)
        gradient = penalty.smooth_gradient(theta, state.gradient)
        direction = solve_semidefinite(H, -gradient.ravel()).reshape(theta.shape)
        state = state.replace(passes=state.passes + 1)
        return backtrack(problem, state, problem.without_shift(direction))


def _shift_curvature(H: Theta, k: int) -> Theta:
    """Curvature along the shared part only, so that rounding there is not divided by zero."""
    typical = jnp.diag(H).reshape(k, -1).min(axis=0)
    return jnp.kron(jnp.full((k, k), 1 / k, H.dtype), jnp.diag(typical))
