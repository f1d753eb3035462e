"""How far above the optimum is θ? Estimates, for problems that have no duality gap."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from softmax_jax.core.curvature import newton_step
from softmax_jax.core.layout import Theta
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.matrix.block import Block, Columns
from softmax_jax.core.problem import Problem

MOST_CG_STEPS, CG_TOLERANCE = 250, 1e-3
LEAST_KEPT_CURVATURE = 0.5  # A Newton step along an exponential tail keeps 1/e.
FAR = 0.1  # A change of outputs that counts as far. A Newton step along such a tail makes 1.
MOST_LEFT = 0.01  # Of the gradient after the step, as a share of the terms that it sums.
ROUNDINGS = 1024  # An output that moves by fewer than these stays where it is, even on a kink.


def estimated_gap(problem: Problem, theta: Theta) -> tuple[Scalar, Scalar]:
    """F(θ) and an estimate of F(θ) − F*."""
    if problem.penalty.regulariser is None:
        return newton_decrement(problem, theta)
    return slope_times_distance(problem, theta)


def slope_times_distance(problem: Problem, theta: Theta) -> tuple[Scalar, Scalar]:
    """F(θ) and ‖r‖·distance, where r is the shortest subgradient. It needs no Hessian of R.

    For a convex F that bounds F(θ) − F* if the optimum lies within `distance` of θ. The guess is
    the length of θ plus that of a typical output. Both norms take the columns at unit size.
    """
    mean_loss, gradient = problem.loss_and_gradient(theta)
    objective = mean_loss + problem.theta_penalty.value(theta)
    sizes = jnp.sqrt(problem.mean_squares())
    slope = gradient_mapping(problem, theta, gradient, 1 / sizes.max() ** 2)
    distance = jnp.linalg.norm(theta * sizes) + jnp.sqrt(abs(objective))
    return objective, jnp.linalg.norm(slope / sizes) * distance + problem.rounding * abs(objective)


def gradient_mapping(problem: Problem, theta: Theta, gradient: Theta, step: Scalar) -> Theta:
    """A proximal gradient step divided by its length. It is zero exactly at the optimum."""
    penalty = problem.theta_penalty
    if penalty.has_group_norms or not penalty.has_regulariser_prox:
        return penalty.steepest(theta, gradient)
    moved = penalty.prox(theta - step * penalty.smooth_gradient(theta, gradient), step)
    return (theta - moved) / step


def newton_decrement(problem: Problem, theta: Theta) -> tuple[Scalar, Scalar]:
    """F(θ) and ½gᵀH⁻¹g, the fall that a quadratic model predicts: an estimate of F(θ) − F*.

    It is infinite wherever that model is not to be trusted.
    """
    penalty = problem.theta_penalty
    mean_loss, gradient = problem.loss_and_gradient(theta)
    objective = mean_loss + penalty.value(theta)
    g = penalty.steepest(theta, gradient)
    moving = ~penalty.resting(theta) | (g != 0) if penalty.has_kinks else None
    step, solved = newton_step(problem, theta, g, MOST_CG_STEPS, CG_TOLERANCE, moving=moving)
    # A slope without curvature, as on a hinge or far out on a sigmoid, says "not there yet".
    flat = jnp.any((step == 0) & (g != 0))
    trusted = solved & ~flat & _model_holds(problem, theta, g, step)
    fall = jnp.where(trusted, abs(jnp.sum(g * step)) / 2, jnp.inf)
    return objective, fall + problem.rounding * abs(objective)


def _model_holds(problem: Problem, theta: Theta, g: Theta, step: Theta) -> Bool[Array, ""]:
    """Whether a Newton step cancels the gradient, and the curvature lasts over its length.

    One row with a huge feature can supply nearly all the curvature in some direction, and so make
    the predicted fall tiny. That curvature fades as the step proceeds, and the real fall follows.
    """
    loss = problem.loss

    def block_part(block: Block, H: Columns) -> tuple[Float[Array, "3 k d"], Theta, Int[Array, ""]]:
        change = block.changes(*problem.split(step))
        bend = problem.pull_back(block, block.each(loss.hessian_times, H, change))
        change = jnp.where(abs(change) > ROUNDINGS * problem.rounding * abs(H), change, 0)
        before, after = (block.each(loss.hessian_diagonal, at) for at in (H, H + change))
        fading = (after < LEAST_KEPT_CURVATURE * before).any(axis=0)
        slopes = problem.real_rows * block.each(loss.gradient, H) ** 2
        by_squares = jax.vmap(lambda G: problem.pull_back(block, G, squared=True))
        fading_rows = jnp.sum(fading & (abs(change).max(axis=0) > FAR))
        return by_squares(jnp.stack([before, after, slopes])), bend, fading_rows

    (before, after, squared_slopes), bend, fading_rows = problem.sum_at(theta, block_part)
    ridge = problem.ridge()
    lasts = jnp.all(after + ridge >= LEAST_KEPT_CURVATURE * (before + ridge)) & (fading_rows == 0)
    left = jnp.where(step == 0, 0, g + bend + ridge * step)
    rounding = ROUNDINGS * problem.rounding * jnp.sqrt(before * abs(jnp.sum(g * step)))
    allowed = MOST_LEFT * (jnp.sqrt(squared_slopes) + abs(g)) + rounding
    return lasts & jnp.all(abs(left) <= allowed)
