"""The proportional-odds loss of one example with k ordered classes.

Its k − 1 outputs share one weight vector: hⱼ = xw − tⱼ is the log-odds that the class is above j.
So the class y has the probability σ(a) − σ(b), where a = h[y − 1] and b = h[y]. The first class has
no a, and the last no b.
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float, Real

Outputs = Float[Array, " j"]
Label = Real[Array, ""]
Scalar = Float[Array, ""]


def ordinal(h: Outputs, y: Label) -> Scalar:
    """−log(σ(a) − σ(b)), in a form that keeps its digits. It is NaN if thresholds have crossed."""
    is_a, is_b = _sides(h, y)
    tails = jnp.where(is_a | is_b, _softplus(jnp.where(is_a, -h, h)), 0)
    between, width = _width(h, is_a, is_b)
    return _if_label(h, y, tails.sum() - jnp.where(between, _log_one_less_exp(width), 0))


def ordinal_grad(h: Outputs, y: Label) -> Outputs:
    """−σ(−a) − r in a and σ(b) + r in b, where r = 1/(exp(a − b) − 1)."""
    is_a, is_b = _sides(h, y)
    between, width = _width(h, is_a, is_b)
    r = jnp.where(between, jnp.exp(-width) / -jnp.expm1(-width), 0)
    slope = jnp.where(is_b, jax.nn.sigmoid(h) + r, 0) - jnp.where(is_a, jax.nn.sigmoid(-h) + r, 0)
    return _if_label(h, y, slope)


def ordinal_conjugate(u: Outputs, y: Label) -> Scalar:
    """The conjugate. With A = −uₐ and B = u_b, the r of the gradient solves r² + r = AB."""
    is_a, is_b = _sides(u, y)
    A, B = -jnp.where(is_a, u, 0).sum(), jnp.where(is_b, u, 0).sum()
    r = 2 * A * B / (1 + jnp.sqrt(1 + 4 * A * B))
    tails = jnp.stack([A - r, B - r])
    shares = jnp.concatenate([tails, 1 - tails])
    rounding = 4 * jnp.finfo(u.dtype).eps * (1 + r)
    inside = (r >= 0) & jnp.all(shares >= -rounding) & jnp.all(is_a | is_b | (u == 0))
    shares = jnp.maximum(shares, 0)
    value = jnp.sum(xlogy(shares, shares)) + xlogy(r, r / (1 + r)) - jnp.log1p(r)
    return jnp.where(inside, value, jnp.inf)


def ordinal_probabilities(h: Outputs) -> Float[Array, " k"]:
    """The probability of each class."""
    above = jnp.concatenate([jnp.ones(1, h.dtype), jax.nn.sigmoid(h)])
    below = jnp.concatenate([jax.nn.sigmoid(-h), jnp.ones(1, h.dtype)])
    return above * below * jnp.pad(-jnp.expm1(jnp.diff(h)), 1, constant_values=1)


def uncrossed(intercepts: Outputs) -> Outputs:
    """The intercepts in falling order, which is the loss's domain.

    Only the rows of a class keep its two thresholds apart. A minibatch without any can cross them.
    """
    return jnp.sort(intercepts, descending=True)


def _softplus(z: Outputs) -> Outputs:
    """log(1 + exp z), with no custom derivative that `gradcheck` would take on trust."""
    return jnp.where(z > 0, z, 0) + jnp.log1p(jnp.exp(jnp.where(z > 0, -z, z)))


def _log_one_less_exp(width: Scalar) -> Scalar:
    """log(1 − exp(−width)), which keeps its digits for narrow and for wide classes."""
    wide = width > 1
    of_wide = jnp.log1p(-jnp.exp(-jnp.where(wide, width, 1)))
    return jnp.where(wide, of_wide, jnp.log(-jnp.expm1(-width)))


def _sides(h: Outputs, y: Label) -> tuple[Bool[Array, " j"], Bool[Array, " j"]]:
    """Which output is a, and which is b."""
    places = jnp.arange(len(h), dtype=jnp.int32)
    return places + 1 == y, places == y


def _width(h: Outputs, is_a: Array, is_b: Array) -> tuple[Bool[Array, ""], Scalar]:
    """Whether the class lies between two thresholds, and if so their distance a − b."""
    between = is_a.any() & is_b.any()
    distance = jnp.where(is_a, h, 0).sum() - jnp.where(is_b, h, 0).sum()
    return between, jnp.where(between, distance, 1)


def _if_label(h: Outputs, y: Label, value: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """NaN for a class number that is out of range."""
    is_a, is_b = _sides(h, y)
    return jnp.where((is_a | is_b).any(), value, jnp.nan)
