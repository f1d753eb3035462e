"""Softmax regression as it is written on a blackboard.

Everything here works under `jit`, `vmap` and `grad`. Nothing has a custom derivative rule, so
comparing a closed form with `jax.grad` compares two independent derivations.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from softmax_jax.errors import InputError

# A class number in 0…k−1, or a distribution over the k classes.
Label = Real[ArrayLike, "*classes"]


def logits(theta: Float[ArrayLike, "n k"], X: Real[ArrayLike, "*m n"]) -> Float[Array, "*m k"]:
    """H = XΘ, in full precision even where the device would round to TF32."""
    return jnp.matmul(X, theta, precision="highest")


def require_shape(what: str, value: ArrayLike, *allowed: tuple[int, ...]) -> None:
    """Refuse an array that would otherwise be broadcast. This works under `jit`."""
    if (shape := np.shape(value)) not in allowed:
        shapes = " or ".join(map(str, dict.fromkeys(allowed)))
        raise InputError(f"{what} must have the shape {shapes}, not {shape}.")


def is_label(y: Real[Array, "*m"], k: int) -> Bool[Array, "*m"]:
    """Whether y is one of 0…k−1."""
    return (y >= 0) & (y <= jnp.int32(k - 1)) & (y == jnp.round(y))


def one_hot(y: Real[ArrayLike, "*m"], k: int, dtype: DTypeLike = float) -> Float[Array, "*m k"]:
    """e_y. A label outside 0…k−1 gives a row of NaN, where indexing would wrap or clamp."""
    y = jnp.asarray(y)[..., None]
    return jnp.where(is_label(y, k), y == jnp.arange(k), jnp.nan).astype(dtype)


def softmax(h: Real[ArrayLike, "*m k"]) -> Float[Array, "*m k"]:
    """z = exp h / Σ exp h, over the last axis."""
    e = jnp.exp(_below_zero(h))
    return e / e.sum(axis=-1, keepdims=True)


def cross_entropy(h: Real[ArrayLike, " k"], y: Label) -> Float[Array, ""]:
    """The loss of one example: −h_y + log Σ exp h."""
    h = _below_zero(h)
    target = distribution(y, h)
    return jnp.sum(target * (jnp.log(jnp.exp(h).sum()) - jnp.where(target == 0, 0, h)))


def cross_entropy_grad(h: Real[ArrayLike, " k"], y: Label) -> Float[Array, " k"]:
    """The gradient of `cross_entropy` in h, in closed form: z − e_y."""
    z = softmax(h)
    return z - distribution(y, z)


def loss(
    theta: Float[ArrayLike, "n k"], X: Real[ArrayLike, "m n"], y: Real[ArrayLike, "m ..."]
) -> Float[Array, ""]:
    """The mean cross-entropy of a batch."""
    return _each_example(cross_entropy, logits(theta, X), y).mean()


def gradient(
    theta: Float[ArrayLike, "n k"], X: Real[ArrayLike, "m n"], y: Real[ArrayLike, "m ..."]
) -> Float[Array, "n k"]:
    """The gradient of `loss` in Θ, in closed form: Xᵀ(Z − I_y)/m."""
    residuals = _each_example(cross_entropy_grad, logits(theta, X), y)
    return jnp.matmul(jnp.transpose(X), residuals, precision="highest") / len(residuals)


def update(
    theta: Float[ArrayLike, "n k"],
    X: Real[ArrayLike, "m n"],
    y: Real[ArrayLike, "m ..."],
    lr: Real[ArrayLike, ""],
) -> Float[Array, "n k"]:
    """One step of gradient descent: Θ − lr·∇loss."""
    require_shape("The learning rate", lr, ())
    return jnp.asarray(theta) - lr * gradient(theta, X, y)


def zero_one_error(h: Real[ArrayLike, "*m k"], y: Int[ArrayLike, "*m"]) -> Float[Array, ""]:
    """The fraction of examples whose largest logit is not at the label; NaN if any logit is."""
    h = jnp.asarray(h)
    k = h.shape[-1]
    require_shape("The labels", y, h.shape[:-1])
    right = jnp.sum(one_hot(h.argmax(axis=-1), k) * one_hot(y, k), axis=-1)
    return jnp.where(jnp.isnan(h).any(), jnp.nan, jnp.mean(1 - right))


def distribution(y: Label, like: Float[Array, " k"]) -> Float[Array, " k"]:
    """A label as a distribution over classes, with the length and type of `like`."""
    require_shape("One example's logits", like, (like.size,))
    require_shape("One example's label", y, (), like.shape)
    return one_hot(y, len(like), like.dtype) if jnp.ndim(y) == 0 else jnp.asarray(y, like.dtype)


def _each_example(
    function: Callable[..., Array], H: Float[Array, "m k"], y: Real[ArrayLike, "m ..."]
) -> Float[Array, "m ..."]:
    if H.ndim != 2:
        raise InputError(f"X and Θ must be matrices, but their product has the shape {H.shape}.")
    require_shape("The labels", y, H.shape[:1], H.shape)
    return jax.vmap(function)(H, y)


def _below_zero(h: Real[ArrayLike, "*m k"]) -> Float[Array, "*m k"]:
    """h − max h: the same softmax, and an exponential that cannot overflow."""
    h = jnp.asarray(h) * 1.0
    top = jax.lax.stop_gradient(h.max(axis=-1, keepdims=True))
    return jnp.where(h == jnp.inf, 0, h - top)
