"""Softmax regression as it is written on a blackboard. Training runs this same code.

Everything here works under `jit`, `vmap` and `grad`. Nothing has a custom derivative rule, so
comparing a closed form with `jax.grad` compares two independent derivations.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from softmax_jax.core import products
from softmax_jax.errors import InputError

# A class number in 0…k−1, or a distribution over the k classes.
Label = Real[ArrayLike, "..."]


def require_shape(what: str, value: ArrayLike, *allowed: tuple[int, ...]) -> None:
    """Refuse an array that would otherwise be broadcast. This works under `jit`."""
    if (shape := np.shape(value)) not in allowed:
        shapes = " or ".join(map(str, dict.fromkeys(allowed)))
        raise InputError(f"{what} must have the shape {shapes}, not {shape}.")


def columnwise(function: Callable[[Array, Array], Array]) -> Callable[[ArrayLike, Label], Array]:
    """A function of one example, from one that also takes a matrix with a column per example.

    Training finds the latter as the attribute `on_columns`, and calls it on whole blocks. `vmap`
    would transpose the block between the steps of a softmax, which with many classes costs half as
    much as the products.
    """

    @functools.wraps(function)
    def of_one_example(h: ArrayLike, y: Label) -> Array:
        h, y = jnp.asarray(h), jnp.asarray(y)
        require_shape("One example's logits", h, (h.size,))
        require_shape("One example's label", y, (), h.shape)
        return function(h * 1.0, y)

    vars(of_one_example)["on_columns"] = function
    return of_one_example


def logits(theta: Real[ArrayLike, "n k"], X: Real[ArrayLike, "*m n"]) -> Real[Array, "*m k"]:
    """H = XΘ."""
    *examples, n = np.shape(X)
    require_shape("Θ", theta, (n, np.shape(theta)[-1]))
    H = products.forward(jnp.transpose(theta), jnp.reshape(X, (-1, n)))
    return H.T.reshape(*examples, len(H))


def one_hot(y: Real[ArrayLike, "*m"], k: int, dtype: DTypeLike = float) -> Float[Array, "*m k"]:
    """e_y. A label outside 0…k−1 gives a row of NaN, where indexing would wrap or clamp."""
    y = jnp.asarray(y)[..., None]
    return jnp.where(_is_label(y, k), y == jnp.arange(k), jnp.nan).astype(dtype)


def softmax(h: Real[ArrayLike, "*m k"]) -> Float[Array, "*m k"]:
    """z = exp h / Σ exp h, over the last axis."""
    e = jnp.exp(_below_zero(jnp.asarray(h) * 1.0, axis=-1))
    return e / e.sum(axis=-1, keepdims=True)


@columnwise
def cross_entropy(h: Float[Array, "k *b"], y: Real[Array, "..."]) -> Float[Array, "*b"]:
    """The loss of one example: −h_y + log Σ exp h. The label may be a distribution."""
    h = _below_zero(h, axis=0)
    log_total = jnp.log(_total(jnp.exp(h), y))
    if y.shape == h.shape:
        return jnp.sum(y.astype(h.dtype) * (log_total - jnp.where(y == 0, 0, h)), axis=0)
    return log_total - jnp.where(_is_own_class(h, y), h, 0).sum(axis=0)


@columnwise
def cross_entropy_grad(h: Float[Array, "k *b"], y: Real[Array, "..."]) -> Float[Array, "k *b"]:
    """The gradient of `cross_entropy` in h, in closed form: z − e_y."""
    e = jnp.exp(_below_zero(h, axis=0))
    total = _total(e, y)
    e_y = y.astype(h.dtype) if y.shape == h.shape else _is_own_class(h, y)
    if e_y.dtype == bool and h.dtype == jnp.float64:
        # Where z is nearly 1, z − 1 loses digits that a proof needs. So sum the other classes.
        return jnp.where(e_y, -jnp.where(e_y, 0, e).sum(axis=0), e) / total
    return e / total - e_y


def loss(
    theta: Real[ArrayLike, "n k"], X: Real[ArrayLike, "m n"], y: Real[ArrayLike, "m ..."]
) -> Float[Array, ""]:
    """The mean cross-entropy of a batch."""
    return _each_example(cross_entropy, theta, X, y).mean()


def gradient(
    theta: Real[ArrayLike, "n k"], X: Real[ArrayLike, "m n"], y: Real[ArrayLike, "m ..."]
) -> Float[Array, "n k"]:
    """The gradient of `loss` in Θ, in closed form: Xᵀ(Z − I_y)/m."""
    residuals = _each_example(cross_entropy_grad, theta, X, y)
    return products.backward(residuals, X).T / residuals.shape[1]


def update(
    theta: Real[ArrayLike, "n k"],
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
    require_shape("One example's label", y, (), like.shape)
    return one_hot(y, len(like), like.dtype) if jnp.ndim(y) == 0 else jnp.asarray(y, like.dtype)


def _each_example(function: Any, theta: ArrayLike, X: ArrayLike, y: ArrayLike) -> Array:
    """A `columnwise` function of a batch, with the examples along the last axis."""
    H = logits(theta, X)
    if H.ndim != 2:
        raise InputError(f"X must have a row per example, not the shape {np.shape(X)}.")
    require_shape("The labels", y, H.shape[:1], H.shape)
    return function.on_columns(H.T * 1.0, jnp.asarray(y).T)


def _below_zero(h: Float[Array, "*shape"], axis: int) -> Float[Array, "*shape"]:
    """h − max h: the same softmax, and an exponential that cannot overflow."""
    top = jax.lax.stop_gradient(h.max(axis=axis, keepdims=True))
    return jnp.where(h == jnp.inf, 0, h - top)


def _total(e: Float[Array, "k *b"], y: Real[Array, "..."]) -> Float[Array, "*b"]:
    """Σ exp h, or NaN for an example whose class number is out of range."""
    total = e.sum(axis=0)
    return total if y.shape == e.shape else total * jnp.where(_is_label(y, len(e)), 1, jnp.nan)


def _is_own_class(h: Float[Array, "k *b"], y: Real[Array, "*b"]) -> Bool[Array, "k *b"]:
    return jnp.arange(len(h), dtype=jnp.int32).reshape(-1, *[1] * y.ndim) == y


def _is_label(y: Real[Array, "*m"], k: int) -> Bool[Array, "*m"]:
    return (y >= 0) & (y <= jnp.int32(k - 1)) & (y == jnp.round(y))
