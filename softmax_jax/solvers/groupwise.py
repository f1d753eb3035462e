"""L-BFGS for the group lasso."""

import jax.numpy as jnp

from softmax_jax.core.layout import Theta
from softmax_jax.core.problem import Problem
from softmax_jax.errors import InputError, spelled
from softmax_jax.solvers.lbfgs import LBFGS
from softmax_jax.solvers.state import State


class GroupWise(LBFGS):
    """L-BFGS for the group lasso.

    F is smooth in the groups that are not zero, so L-BFGS applies there. Groups stop at zero.
    A group's norm has no curvature along its weights, and much across them when they are small.
    The preconditioner takes that exactly, at every step.
    """

    name = "group-lbfgs"
    regularisers = ("prox",)
    float32_tol = 1e-6
    max_iterations = 20_000
    holds_weights = True

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if not problem.penalty.has_group_norms:
            raise InputError(f"The solver {self.name} needs {spelled('regulariser', 'group')}.")

    def slope_change(self, problem: Problem, before: State, after: State) -> Theta:
        penalty = problem.theta_penalty
        old, new = (penalty.subgradient(p.theta, p.gradient) for p in (before, after))
        crossed = penalty.resting(before.theta) | penalty.resting(after.theta)
        return jnp.where(crossed, super().slope_change(problem, before, after), new - old)

    def direction(self, problem: Problem, state: State) -> Theta:
        penalty, theta = problem.theta_penalty, state.theta
        slope = penalty.steepest(theta, state.gradient)
        resting = penalty.resting(theta)
        moving = ~resting | (slope != 0)
        step = -self.inverse_hessian_times(problem, state, slope, moving)
        # A group that enters keeps the direction in which F falls fastest.
        heading = _unit(problem, jnp.where(resting, -slope, theta))
        length = penalty.group_sums((theta + step) * heading)
        step = jnp.where(resting, length * heading, step)
        return jnp.where((penalty.groups(theta)[1] > 0) & (length <= 0), -theta, step)

    def precondition(self, problem: Problem, state: State, q: Theta) -> Theta:
        """The inverse of D + c·(I − uuᵀ) in each group, by Sherman and Morrison's formula."""
        penalty, theta = problem.theta_penalty, state.theta
        norms, strengths = penalty.groups(theta)
        c = jnp.where(norms > 0, strengths / norms, 0)
        u = _unit(problem, theta)
        of_diagonal = 1 / (1 + c * state.curvature.inverse)  # D/(D + c).
        inverse = state.curvature.inverse * of_diagonal
        along = penalty.group_sums(u * inverse * q) / penalty.group_sums(u * u * of_diagonal)
        return inverse * (q + jnp.where(c > 0, c * along, 0) * u)


def _unit(problem: Problem, theta: Theta) -> Theta:
    """θ with each group scaled to the norm 1, and with 0 for the intercepts."""
    norms = problem.theta_penalty.groups(theta)[0]
    return jnp.where(norms > 0, theta / norms, 0)
