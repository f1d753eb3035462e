"""The focal loss of Lin, Goyal, Girshick, He and Dollár (2017), for one example."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from softmax_jax.core.softmax import Label, distribution

Outputs = Float[Array, " k"]
USUAL_GAMMA = 2.0


def focal(h: Outputs, y: Label, gamma: Float[ArrayLike, ""] = USUAL_GAMMA) -> Float[Array, ""]:
    """(1 − p)^gamma times the cross-entropy −log p. The label may be a distribution."""
    surprise, doubt = _surprise_and_doubt(h)
    return jnp.sum(distribution(y, h) * doubt**gamma * surprise)


def focal_grad(h: Outputs, y: Label, gamma: Float[ArrayLike, ""] = USUAL_GAMMA) -> Outputs:
    """z − e_y times (1 − p)^gamma·(1 − gamma·p·log p/(1 − p))."""
    surprise, doubt = _surprise_and_doubt(h)
    z = jnp.exp(-surprise)
    pull = distribution(y, h) * doubt**gamma * (1 + gamma * z * surprise / doubt)
    return z * pull.sum() - pull


def _surprise_and_doubt(h: Outputs) -> tuple[Outputs, Outputs]:
    """−log p and 1 − p for each class. The latter stays above 0, where its powers have slopes."""
    surprise = -jax.nn.log_softmax(h)
    doubt, least = -jnp.expm1(-surprise), jnp.finfo(h.dtype).eps ** 2
    return surprise, jnp.where(doubt > least, doubt, least)
