"""Scores that can be taken during training, in one pass and for many models at once."""

import functools

import jax.numpy as jnp
from jaxtyping import Array, Float

from softmax_jax.core.losses import Loss, Outputs, Scalar, Target, TargetKind
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.softmax import distribution


def miss(kind: TargetKind, h: Outputs, y: Target) -> Scalar:
    """How wrong one prediction is: 0 or 1, the fraction of labels missed, or the squared error."""
    if kind == "real":
        return jnp.mean((h - y) ** 2)
    if kind == "classes":
        first_largest = jnp.where(h == h.max(), jnp.arange(len(h), dtype=h.dtype), len(h)).min()
        wrong = 1 - jnp.sum(distribution(y, h) * (jnp.arange(len(h)) == first_largest))
    else:
        wrong = jnp.mean((h > 0) != y, dtype=h.dtype)
    return jnp.where(jnp.isnan(h).any(), jnp.nan, wrong)


def loss_and_miss(loss: Loss, h: Outputs, y: Target) -> Float[Array, " 2"]:
    """Both scores of one prediction."""
    return jnp.stack([loss.value(h, y), miss(loss.target, h, y)])


def scores(problem: Problem, theta: Theta) -> Float[Array, " 2"]:
    """The mean loss, without the penalty, and the mean `miss`."""
    return problem.mean(functools.partial(loss_and_miss, problem.loss), theta)
