"""The focal loss of Lin, Goyal, Girshick, He and Dollár (2017), for one example."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from softmax_jax.core.softmax import Label, distribution, log_softmax, softmax

Outputs = Float[Array, " k"]
USUAL_GAMMA = 2.0


def focal(h: Outputs, y: Label, gamma: Float[ArrayLike, ""] = USUAL_GAMMA) -> Float[Array, ""]:
    """(1 − p)^gamma times the cross-entropy −log p. The label may be a distribution."""
    shares, surprise, doubt = _by_class(h, y)
    return jnp.sum(shares * doubt**gamma * surprise)


def focal_grad(h: Outputs, y: Label, gamma: Float[ArrayLike, ""] = USUAL_GAMMA) -> Outputs:
    """z − e_y times (1 − p)^gamma·(1 − gamma·p·log p/(1 − p))."""
    shares, surprise, doubt = _by_class(h, y)
    z = softmax(h)
    certain = doubt < jnp.finfo(h.dtype).eps  # There the ratio is 1, and its slope would overflow.
    ratio = jnp.where(certain, 1, surprise / jnp.where(certain, 1, doubt))
    pull = shares * doubt**gamma * (1 + gamma * z * ratio)
    # This is z·Σ pull − pull, in a form that keeps its digits where z is nearly 1.
    return z * (pull.sum() - pull) - doubt * pull


def _by_class(h: Outputs, y: Label) -> tuple[Outputs, Outputs, Outputs]:
    """Each class's share in the label, −log p and 1 − p.

    The last stays above 0, where its powers have slopes. A class with no share may be impossible.
    """
    shares, surprise = distribution(y, h), -log_softmax(h)
    surprise = jnp.where((shares == 0) & jnp.isinf(surprise), 0, surprise)
    doubt, least = -jnp.expm1(-surprise), jnp.finfo(h.dtype).tiny
    return shares, surprise, jnp.where(doubt > least, doubt, least)
