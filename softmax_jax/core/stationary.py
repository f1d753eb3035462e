"""Whether a point without a slope is a minimum, for losses that may not be convex.

An estimate of the gap is 0 wherever the gradient is: also on a plateau, a maximum or a saddle.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from softmax_jax.core.layout import Theta
from softmax_jax.core.linear_systems import Search, conjugate_gradients, irregular
from softmax_jax.core.losses.loss import Outputs, Scalar, Target
from softmax_jax.core.matrix.block import Block, Columns
from softmax_jax.core.problem import Problem

ROUNDINGS = 1024  # A change of the loss by fewer than these counts as none.
# A flat loss is tried at these distances from the outputs, as multiples of their size.
DISTANCES = tuple(sign * 4.0**power for power in range(-5, 6) for sign in (1, -1))
CLEAR_CURVATURE = 1e-3  # As a share of the typical curvature. Less than this is taken for 0.
MOST_CG_STEPS, CG_TOLERANCE = 40, 1e-4


def is_no_minimum(problem: Problem, theta: Theta) -> Bool[Array, ""]:
    """Whether θ, where the objective has next to no slope, lies on a plateau, maximum or saddle."""
    if problem.loss.conjugate is not None:  # It is convex, as every regulariser is.
        return jnp.bool_(False)
    return _on_plateau(problem, theta) | _curves_downwards(problem, theta)


def _on_plateau(problem: Problem, theta: Theta) -> Bool[Array, ""]:
    """Whether the loss is flat in every row along some output, and not because it is lowest there.

    Derivatives cannot tell the top of Tukey's loss from the floor of a hinge, so this moves the
    flat outputs. On a floor the loss then falls in no row, and rises in some.
    """
    loss, negligible = problem.loss, ROUNDINGS * problem.rounding

    def is_an_output(y: Target, h: Outputs) -> bool:
        return loss.target == "real" and y.shape == h.shape

    def size(h: Outputs, y: Target) -> Outputs:
        return jnp.maximum(1, jnp.maximum(abs(h), abs(y)) if is_an_output(y, h) else abs(h))

    def changes(h: Outputs, y: Target) -> tuple[Outputs, Scalar]:
        slope = abs(loss.gradient(h, y))
        curvature = loss.hessian_diagonal(h, y)
        return (slope + curvature * size(h, y)) * size(h, y), abs(loss.of(h, y))

    change, level = problem.mean(changes, theta)
    flat = change <= negligible * level

    def falls_and_rises(h: Outputs, y: Target) -> Float[Array, " 2"]:
        direction = jnp.where(flat, irregular(h) * size(h, y), 0)
        points = h + jnp.outer(jnp.array(DISTANCES, h.dtype), direction)
        if is_an_output(y, h):
            points = jnp.vstack([points, jnp.where(flat, y, h)])
        here = loss.of(h, y)
        rise = jax.lax.map(lambda point: loss.of(point.astype(h.dtype), y), points) - here
        noise = negligible * abs(here)
        return jnp.stack([jnp.any(rise < -noise), jnp.any(rise > noise)]).astype(h.dtype)

    def tried() -> Bool[Array, ""]:
        falls, rises = problem.mean(falls_and_rises, theta) > 0
        return flat.any() & falls | flat.all() & ~rises

    return jax.lax.cond(flat.any(), tried, lambda: jnp.bool_(False))


def _curves_downwards(problem: Problem, theta: Theta) -> Bool[Array, ""]:
    """Whether conjugate gradients meet a direction of negative curvature (Steihaug, 1983)."""
    penalty = problem.theta_penalty

    def slope(theta: Theta) -> Theta:
        return penalty.subgradient(theta, problem.loss_and_gradient(theta)[1])

    curvature = _typical_curvature(problem, theta)
    scale = jnp.where(_can_move(problem, theta) & (curvature > 0), jax.lax.rsqrt(curvature), 0)
    probe = jnp.where(scale > 0, irregular(theta), 0)

    def times(direction: Theta) -> Theta:
        bend = jax.jvp(slope, (theta,), (scale * direction,))[1]
        return scale * bend + CLEAR_CURVATURE * direction

    def undecided(search: Search) -> Bool[Array, ""]:
        return (search.bend >= 0) & (search.steps < MOST_CG_STEPS)

    return conjugate_gradients(times, probe, lambda v: v, CG_TOLERANCE**2, undecided)[0].bend < 0


def _can_move(problem: Problem, theta: Theta) -> Bool[Array, "k d"]:
    """The entries of θ that neither a kink of the penalty nor a bound holds in place."""
    penalty = problem.theta_penalty
    if penalty.has_regulariser_prox and not penalty.has_group_norms:  # Its kinks are not known.
        return jnp.broadcast_to(jnp.arange(theta.shape[1]) >= problem.features, theta.shape)
    free = ~penalty.replace(bounds=None).resting(theta)
    if penalty.bounds is None:
        return free
    slope = penalty.subgradient(theta, problem.loss_and_gradient(theta)[1])
    return free & ~penalty.blocked(theta, slope)


def _typical_curvature(problem: Problem, theta: Theta) -> Theta:
    """Roughly the Hessian's diagonal, if every row's curvature counted as positive."""

    def size(h: Outputs, y: Target) -> Scalar:
        return abs(problem.loss.hessian_times(h, y, irregular(h))).max()

    def block_part(block: Block, H: Columns) -> Theta:
        sizes = jnp.broadcast_to(block.each(size, H), H.shape)
        return problem.pull_back(block, sizes, squared=True)

    return problem.sum_at(theta, block_part) + problem.ridge()
