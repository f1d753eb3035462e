"""Where θ is measured from, for the losses that cannot start from intercepts of 0."""

import jax.numpy as jnp
from jaxtyping import Array

from softmax_jax.core.layout import Theta
from softmax_jax.core.problem import Problem


def needs_origin(problem: Problem) -> bool:
    """Whether intercepts of 0 are a poor start: thresholds must differ, and counts may be huge."""
    return problem.intercept and (problem.shared_weights or problem.loss.counts)


def origin_at_mean(problem: Problem) -> Theta:
    """The origin, with intercepts that predict the mean target for a typical row."""
    zero, tiny = jnp.zeros(problem.shape, problem.dtype), problem.rounding

    def terms(h: Array, y: Array) -> tuple[Array, Array]:
        return h, (y > jnp.arange(len(h)) if problem.shared_weights else y).astype(h.dtype)

    typical, mean = problem.mean(terms, zero)
    wanted = jnp.log(jnp.maximum(mean, tiny))
    if problem.shared_weights:
        wanted -= jnp.log(jnp.maximum(1 - mean, tiny))
    else:  # It is the mean of exp h that must match.
        excess = jnp.log(problem.mean(lambda h, _: jnp.exp(h - typical), zero))
        typical += jnp.where(jnp.isfinite(excess), excess, 0)
    W, b = problem.split(
        zero if problem.origin is None else jnp.asarray(problem.origin, problem.dtype)
    )
    return problem.join(W, wanted - typical + b)
