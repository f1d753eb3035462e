"""L-BFGS for an L1 penalty, one orthant at a time (Andrew and Gao, 2007)."""

import jax.numpy as jnp

from softmax_jax.core.layout import Theta
from softmax_jax.core.problem import Problem
from softmax_jax.solvers.lbfgs import LBFGS
from softmax_jax.solvers.state import State


class OrthantWise(LBFGS):
    """L-BFGS for an L1 penalty or bounds (OWL-QN).

    F is smooth while no weight changes its sign, so weights stop at zero and at their bounds.
    It stores no Hessian, and so suits models with too many non-zeros for `ProximalNewton`.
    """

    name = "owlqn"
    handles_l1 = True
    float32_tol = 1e-3
    max_iterations = 20_000
    holds_weights = True

    def direction(self, problem: Problem, state: State) -> Theta:
        penalty, theta = problem.theta_penalty, state.theta
        slope = penalty.steepest(theta, state.gradient)
        moving = ~penalty.resting(theta) | (slope != 0)
        step = -self.inverse_hessian_times(problem, state, slope, moving)
        orthant = jnp.sign(jnp.where(theta == 0, -slope, theta))
        step = jnp.where((problem.lasso() > 0) & ((theta + step) * orthant <= 0), -theta, step)
        return step if penalty.bounds is None else penalty.bounded(theta + step) - theta
