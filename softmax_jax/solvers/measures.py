"""What a user can ask of a problem without solving it. The problem is checked as in `solve`."""

import jax.numpy as jnp
from jaxtyping import Array

from softmax_jax.core import certificate
from softmax_jax.core.layout import Theta
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.problem import Problem
from softmax_jax.solvers import gradient
from softmax_jax.solvers.checks import checked_problem


def duality_gap(problem: Problem, theta: Theta) -> tuple[Scalar, Scalar]:
    """The objective at θ, and a proved bound on how far that is above the optimum.

    θ has a row per output: its weights, then its intercept. It need not be near the optimum.
    Outside any bounds on the weights, both numbers are infinite.
    """
    problem = checked_problem(problem)
    objective, gap = certificate.duality_gap(problem, theta)
    nearest = problem.theta_penalty.bounded(jnp.asarray(theta, problem.dtype))
    is_outside = jnp.any(abs(theta - nearest) > 4 * problem.rounding * abs(nearest))
    return jnp.where(is_outside, jnp.inf, objective), jnp.where(is_outside, jnp.inf, gap)


def smoothness(problem: Problem) -> tuple[Scalar, Array]:
    """L, a bound on the curvature of a problem's smooth part, and the passes it took to find.

    Gradient descent converges with the step 1/L. For a loss that states no bound of its own, L is
    only a first guess.
    """
    return gradient.smoothness(checked_problem(problem))
