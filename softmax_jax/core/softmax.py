"""Softmax regression as it is written on a blackboard. Training runs this same code.

Everything here works under `jit`, `vmap` and `grad`. Nothing has a custom derivative rule, so
comparing a closed form with `jax.grad` compares two independent derivations.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from softmax_jax.core import products
from softmax_jax.errors import InputError, within

# A class number in 0…k−1, or a distribution over the k classes.
Label = Real[ArrayLike, "..."]
# Θ as n × k, or the pair (W, b) of such weights and an intercept per class.
Parameters = Any
R = TypeVar("R", covariant=True)


def require_shape(what: str, value: ArrayLike, *allowed: tuple[int, ...]) -> None:
    """Refuse an array that would otherwise be broadcast. This works under `jit`."""
    if (shape := np.shape(value)) not in allowed:
        shapes = " or ".join(map(str, dict.fromkeys(allowed)))
        raise InputError(f"{what} must have the shape {shapes}, not {shape}.")


def is_pair(theta: Parameters) -> bool:
    """Whether it is (W, b), and not a matrix that was typed as a tuple of two rows."""
    return isinstance(theta, tuple) and len(theta) == 2 and np.ndim(theta[0]) == 2


def weights_and_intercepts(theta: Parameters) -> tuple[Array, Array | None]:
    """W and b as arrays. Θ alone has no intercepts."""
    if isinstance(theta, list) and is_pair(tuple(theta)):
        raise InputError("Give weights and intercepts as the tuple (W, b), not as a list.")
    W, b = theta if is_pair(theta) else (theta, None)
    return as_array("Θ", W), None if b is None else as_array("b", b)


def require_weights_for(theta: Real[Array, "..."], X: Real[Array, "..."]) -> None:
    """Refuse a Θ that X cannot be multiplied by."""
    if theta.ndim != 2 or X.shape[-1:] != theta.shape[:1]:
        raise InputError(
            "Θ must have the shape n × k, with a row for each of the n columns of X and a column "
            f"per class. Here Θ has the shape {theta.shape}, and X has {X.shape}."
        )


@runtime_checkable
class Columnwise(Protocol[R]):
    """A function of one example's logits and label, with a twin for a column per example."""

    def __call__(self, h: ArrayLike, y: Label) -> R: ...

    def on_columns(self, H: Array, y: Array, /) -> R: ...


def columnwise(function: Callable[[Array, Array], R], of_logits: bool = True) -> Columnwise[R]:
    """A function of one example, from one that also takes a matrix with a column per example.

    Training finds the latter as the attribute `on_columns`, and calls it on whole blocks. `vmap`
    would transpose the block between the steps of a softmax, which with many classes costs half as
    much as the products. A function `of_logits` must ignore a shift that all classes share.
    """

    @functools.wraps(function)
    def of_one_example(h: ArrayLike, y: Label) -> R:
        h, y = as_array("The logits", h), as_array("The label", y)
        if h.ndim != 1:
            raise InputError(
                f"{function.__name__} takes one example's logits, a vector, not the shape "
                f"{h.shape}. For a row per example, use jax.vmap({function.__name__})(H, y)."
            )
        require_shape("One example's label", y, (), h.shape)
        return function(_for_autodiff(h * 1.0, axis=0) if of_logits else h * 1.0, y)

    vars(of_one_example)["on_columns"] = function
    return cast(Columnwise[R], of_one_example)


def logits(theta: Parameters, X: Real[ArrayLike, "*m n"]) -> Float[Array, "*m k"]:
    """The logits H = XΘ of some rows, or XW + b if `theta` is the pair (W, b)."""
    (W, b), X = weights_and_intercepts(theta), as_array("X", X)
    require_weights_for(W, X)
    H = products.forward(W.T * 1.0, X.reshape(-1, len(W)))  # Small integers would overflow.
    H = H.T.reshape(*X.shape[:-1], len(H))
    if b is None:
        return H
    require_shape("The intercepts", b, W.shape[1:])
    return H + b


def one_hot(y: Real[ArrayLike, "*m"], k: int, dtype: DTypeLike = float) -> Float[Array, "*m k"]:
    """Class numbers as rows e_y, which have a 1 in the place of the class and 0 elsewhere.

    A label outside 0…k−1 gives a row of NaN, where indexing would wrap or clamp.
    """
    within("The number of classes", k, 1)
    y = as_array("The labels", y)[..., None]
    return jnp.where(_is_label(y, k), y == jnp.arange(k), jnp.nan).astype(dtype)


def softmax(h: Real[ArrayLike, "*m k"]) -> Float[Array, "*m k"]:
    """Probabilities from logits: z = exp h / Σ exp h, over the last axis.

    Example:
        >>> sj.softmax([1000.0, 1000.0]).tolist()
        [0.5, 0.5]
    """
    h = _for_autodiff(_logits_by_class(h) * 1.0, axis=-1)
    e = jnp.exp(_below_zero(h, axis=-1))
    return e / e.sum(axis=-1, keepdims=True)


@columnwise
def cross_entropy(h: Float[Array, "k *b"], y: Real[Array, "..."]) -> Float[Array, "*b"]:
    """The softmax loss of one example with the logits h: −h_y + log Σ exp h.

    The label y is a class number, or a distribution over the classes.
    """
    if y.shape == h.shape:
        h = _below_zero(h, axis=0)
        log_total = jnp.log1p(_sum_less_one(jnp.exp(h)))
        h = jnp.where((y == 0) & jnp.isinf(h), 0, h)  # An impossible class must not give 0·∞.
        return jnp.sum(y.astype(h.dtype) * (log_total - h), axis=0)
    h_y, others = _own_logit_and_others(h, y)
    # The 1 leaves the own class's term before the sum, so a confident example keeps the tiny rest.
    return jnp.log1p(jnp.exp(h_y) - 1 + others.sum(axis=0)) - h_y


@columnwise
def cross_entropy_grad(h: Float[Array, "k *b"], y: Real[Array, "..."]) -> Float[Array, "k *b"]:
    """The gradient of `cross_entropy` in the logits h, in closed form: z − e_y."""
    # Both branches are z − e_y, in forms that keep their digits where z is nearly 1.
    if y.shape == h.shape:
        e, e_y = jnp.exp(_below_zero(h, axis=0)), y.astype(h.dtype)
        excess = _sum_less_one(e)
        total = e_y.sum(axis=0)  # It is 1 for a distribution, but the loss does not rely on that.
        return (total * e - e_y - e_y * excess) / (1 + excess)
    h_y, others = _own_logit_and_others(h, y)
    rest = others.sum(axis=0)  # z_y − 1 is minus the sum of the other probabilities.
    return jnp.where(is_own_class(h, y), -rest, others) / (jnp.exp(h_y) + rest)


@columnwise
def cross_entropy_curvature(h: Float[Array, "k *b"], y: Real[Array, "..."]) -> tuple[Array, Array]:
    """The Hessian of `cross_entropy` in h, diag(z) − zzᵀ, as the pair (z, z)."""
    e = jnp.exp(_below_zero(h, axis=0))
    z = e / e.sum(axis=0)
    if y.shape != h.shape:
        return z, z
    total = y.astype(h.dtype).sum(axis=0)  # A rounded distribution misses 1, which a proof sees.
    return total * z, jnp.sqrt(total) * z


def log_softmax(h: Float[Array, " k"]) -> Float[Array, " k"]:
    """log z, which keeps its digits where z is nearly 1."""
    h = _below_zero(_for_autodiff(h, axis=0), axis=0)
    return h - jnp.log1p(_sum_less_one(jnp.exp(h)))


def loss(
    theta: Parameters, X: Real[ArrayLike, "m n"], y: Real[ArrayLike, "m ..."]
) -> Float[Array, ""]:
    """The mean cross-entropy of the rows X with the labels y, under the weights `theta`.

    `theta` is Θ, with a row per feature and a column per class, or the pair (W, b).
    """
    H, y = _as_columns(theta, X, y)
    return cross_entropy.on_columns(_for_autodiff(H, axis=0), y).mean()


def gradient(
    theta: Parameters, X: Real[ArrayLike, "m n"], y: Real[ArrayLike, "m ..."]
) -> Parameters:
    """The gradient of `loss` in Θ, in closed form: Xᵀ(Z − I_y)/m.

    For the pair (W, b) it is a pair too.
    """
    residuals = cross_entropy_grad.on_columns(*_as_columns(theta, X, y))
    summable = residuals.astype(jnp.result_type(residuals, jnp.float32))  # float16 would overflow.
    total = products.backward(summable, as_array("X", X)).T
    slope = (total / residuals.shape[1]).astype(residuals.dtype)
    if not is_pair(theta):
        return slope
    return slope, None if theta[1] is None else residuals.mean(axis=1)


def update(
    theta: Parameters,
    X: Real[ArrayLike, "m n"],
    y: Real[ArrayLike, "m ..."],
    lr: Real[ArrayLike, ""],
) -> Parameters:
    """The weights after one step of gradient descent on these rows: Θ − lr·∇loss.

    Example:
        >>> sj.update(jnp.zeros((1, 2)), X=[[1.0]], y=[0], lr=1.0).tolist()
        [[0.5, -0.5]]
    """
    require_shape("The learning rate", lr, ())
    slopes = gradient(theta, X, y)
    start = weights_and_intercepts(theta) if is_pair(theta) else as_array("Θ", theta)
    return jax.tree.map(lambda value, slope: value - lr * slope, start, slopes)


def zero_one_error(h: Real[ArrayLike, "*m k"], y: Int[ArrayLike, "*m"]) -> Float[Array, ""]:
    """The fraction of examples whose largest logit is not at their label.

    It is NaN if any logit is.
    """
    h = _logits_by_class(h)
    k = h.shape[-1]
    require_shape("The labels", y, h.shape[:-1])
    right = jnp.sum(one_hot(h.argmax(axis=-1), k) * one_hot(y, k), axis=-1)
    return jnp.where(jnp.isnan(h).any(), jnp.nan, jnp.mean(1 - right))


def distribution(y: Label, like: Float[Array, " k"]) -> Float[Array, " k"]:
    """A label as a distribution over classes, with the length and type of `like`."""
    require_shape("One example's label", y, (), like.shape)
    return one_hot(y, len(like), like.dtype) if jnp.ndim(y) == 0 else jnp.asarray(y, like.dtype)


def _as_columns(
    theta: Parameters, X: ArrayLike, y: ArrayLike
) -> tuple[Float[Array, "k m"], Real[Array, "... m"]]:
    """The logits and labels of a batch, with a column per example."""
    H = logits(theta, X)
    if H.ndim != 2:
        raise InputError(f"X must have a row per example, not the shape {np.shape(X)}.")
    require_shape("The labels", y, H.shape[:1], H.shape)
    return H.T, as_array("The labels", y).T


def as_array(what: str, values: Any) -> Real[Array, "..."]:
    """An array from a list, a table's columns or any other array of numbers."""
    try:
        return jnp.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{what} must be a dense array of numbers, which this {type(values).__name__} is not. "
            "For words as labels, tables or sparse matrices, use fit."
        ) from error


def _logits_by_class(h: ArrayLike) -> Real[Array, "*m k"]:
    if (h := as_array("The logits", h)).ndim == 0:
        raise InputError("The logits must have a number per class along their last axis.")
    return h


def _below_zero(h: Float[Array, "*shape"], axis: int) -> Float[Array, "*shape"]:
    """h − max h: the same softmax, and an exponential that cannot overflow."""
    return _less(h, _top(h, axis))


def _top(h: Float[Array, "*shape"], axis: int) -> Float[Array, "..."]:
    """The largest logit, as a constant.

    JAX differentiates a maximum by looking for h == max h. That gives NaN if the compiler computes
    h = a·x + b twice, and rounds it differently.
    """
    return jax.lax.stop_gradient(h).max(axis=axis, keepdims=True)


def _for_autodiff(h: Float[Array, "*shape"], axis: int) -> Float[Array, "*shape"]:
    """h less a shift that is 0, but changes as the leading logits do.

    A softmax ignores any shift. But with this one, autodiff finds a confident example's largest
    slope as minus the sum of the others, and not as z − 1, which has no digits left.
    """
    is_leading = jnp.isfinite(h) & (h >= _top(h, axis) - 1)
    zeros = jnp.where(is_leading, h - jax.lax.stop_gradient(h), 0)
    leaders = jnp.maximum(is_leading.sum(axis, h.dtype, keepdims=True), 1)
    return h - zeros.sum(axis, keepdims=True) / leaders


def _less(h: Float[Array, "*shape"], top: Float[Array, "..."]) -> Float[Array, "*shape"]:
    return jnp.where(h == jnp.inf, 0, h - top)


def _own_logit_and_others(
    h: Float[Array, "k *b"], y: Real[Array, "*b"]
) -> tuple[Float[Array, "*b"], Float[Array, "k *b"]]:
    """With the largest logit taken off all: h_y, and exp h with 0 in the place of class y.

    h_y is NaN for an example whose class number is out of range.
    """
    top = _top(h, 0)[0]
    h_y = jnp.take_along_axis(h, y[None].astype(jnp.int32), axis=0, mode="clip")[0]
    others = jnp.exp(_less(jnp.where(is_own_class(h, y), -jnp.inf, h), top))
    return _less(h_y, top) * jnp.where(_is_label(y, len(h)), 1, jnp.nan), others


def _sum_less_one(e: Float[Array, "k *b"]) -> Float[Array, "*b"]:
    """Σ e − 1 for terms of which the largest are 1, without rounding the small ones away."""
    is_largest = e == 1
    return jnp.sum(e - is_largest, axis=0) + (is_largest.sum(axis=0, dtype=e.dtype) - 1)


def is_own_class(h: Float[Array, "k *b"], y: Real[Array, "*b"]) -> Bool[Array, "k *b"]:
    """e_y as truth values, laid out as h is."""
    return jnp.arange(len(h), dtype=jnp.int32).reshape(-1, *[1] * y.ndim) == y


def _is_label(y: Real[Array, "*m"], k: int) -> Bool[Array, "*m"]:
    return (y >= 0) & (y <= jnp.int32(k - 1)) & (y == jnp.round(y * 1))  # `round` takes no bool.
