"""Losses of one example, and what else is known about each."""

import dataclasses
from collections.abc import Callable
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, Real

from softmax_jax.core.fingerprint import fingerprint
from softmax_jax.core.softmax import (
    cross_entropy,
    cross_entropy_grad,
    distribution,
    require_shape,
    softmax,
)
from softmax_jax.core.targets import TargetKind
from softmax_jax.errors import InputError, one_of

Outputs = Float[Array, " k"]
Target = Real[Array, "..."]
Scalar = Float[Array, ""]


@dataclasses.dataclass(frozen=True)
class Loss:
    """A loss `value(h, y)` of one example's outputs h. Everything but `value` is optional.

    Attributes:
        value: The loss. It may go below zero.
        grad: Its gradient in h. Autodiff stands in for a missing one.
        target: What y is. "classes": a class number, with an output per class. "binary": a
            vector holding one 0 or 1, with one output. "multilabel": a 0 or 1 per output.
            "real": a number per output.
        conjugate: ℓ*(u, y) = sup over h of u·h − ℓ(h, y), infinite outside its domain. Give it
            for a convex loss only: it is what earns a fit a duality gap.
        curvature: The Hessian in h as a pair (d, v) that means diag(d) − vvᵀ; v may be None.
        smoothness: A bound on that Hessian's largest eigenvalue, for the step 1/L.
        shift_invariant: Whether adding one number to all outputs leaves the loss unchanged.
        name: What output and saved runs call it.
        fingerprint: What its functions computed when a fit began; see `as_of_now`.
    """

    value: Callable[[Outputs, Target], Scalar]
    grad: Callable[[Outputs, Target], Outputs] | None = None
    target: TargetKind = "classes"
    conjugate: Callable[[Outputs, Target], Scalar] | None = None
    curvature: Callable[[Outputs, Target], tuple[Outputs, Outputs | None]] | None = None
    smoothness: float | None = None
    shift_invariant: bool = False
    name: str = "custom"
    fingerprint: str | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        one_of("target", self.target, get_args(TargetKind))

    @property
    def built_in(self) -> bool:
        """Whether it is one of `LOSSES`, with or without its closed-form gradient."""
        own = LOSSES.get(self.name)
        return own is not None and self in (own, own.by_autodiff())

    def as_of_now(self, h: Float[np.ndarray, " k"], y: Real[np.ndarray, "..."]) -> "Loss":
        """The loss with a fingerprint of what it computes for an example like this one."""
        if self.built_in:
            return self

        def everything(h: Outputs, y: Target) -> Any:
            value = self.value(h, y)
            require_shape("The loss of one example", value, ())
            optional = [function(h, y) for function in (self.conjugate, self.curvature) if function]
            return value, self.gradient(h, y), optional

        return dataclasses.replace(self, fingerprint=fingerprint(everything, h, y))

    def gradient(self, h: Outputs, y: Target) -> Outputs:
        """∂ℓ/∂h: the closed form if there is one."""
        slope = jnp.asarray((self.grad or jax.grad(self.value))(h, y), h.dtype)
        require_shape("The gradient of a loss", slope, h.shape)
        return slope

    def hessian_times(self, h: Outputs, y: Target, direction: Outputs) -> Outputs:
        """∂²ℓ/∂h² times a direction."""
        return jax.jvp(lambda h: self.gradient(h, y), (h,), (direction,))[1]

    def hessian_diagonal(self, h: Outputs, y: Target) -> Outputs:
        """The curvature along each output, with negative values raised to 0."""
        if self.curvature is None:
            return jnp.maximum(jnp.diag(jax.jacfwd(self.gradient)(h, y)), 0)
        d, v = self.curvature(h, y)
        return d if v is None else jnp.maximum(d - v * v, 0)

    def by_autodiff(self) -> "Loss":
        """The same loss, with its closed-form gradient forgotten."""
        return dataclasses.replace(self, grad=None)


def logistic(h: Outputs, y: Target) -> Scalar:
    """Σ log(1 + exp(∓h)) over the outputs, with − where y is 1 and + where y is 0."""
    z = _sign(h, y) * h
    # Not max and abs: their derivatives at 0 are conventions, and training starts at 0.
    return jnp.sum(jnp.where(z > 0, z, 0) + jnp.log1p(jnp.exp(jnp.where(z > 0, -z, z))))


def logistic_grad(h: Outputs, y: Target) -> Outputs:
    """σ(h) − y, in a form that keeps its digits when σ(h) is nearly y."""
    return _sign(h, y) * jax.nn.sigmoid(_sign(h, y) * h)


def squared(h: Outputs, y: Target) -> Scalar:
    """½‖h − y‖²."""
    return jnp.sum(squared_grad(h, y) ** 2) / 2


def squared_grad(h: Outputs, y: Target) -> Outputs:
    """h − y."""
    return h - _one_per_output(h, y).astype(h.dtype)


def _one_per_output(h: Outputs, y: Target) -> Target:
    allowed = [h.shape, ()] if h.size == 1 else [h.shape]
    require_shape("One example's target", y, *allowed)
    return jnp.asarray(y)


def _sign(h: Outputs, y: Target) -> Outputs:
    y = _one_per_output(h, y)
    return jnp.where(y == 1, -1, jnp.where(y == 0, 1, jnp.nan)).astype(h.dtype)


def _negative_entropy(q: Float[Array, " c"]) -> Scalar:
    """Σ q log q: infinite unless q is non-negative, give or take the rounding of 1 − 1."""
    inside = jnp.all(q >= -2 * jnp.finfo(q.dtype).eps)
    return jnp.where(inside, jnp.sum(xlogy(jnp.maximum(q, 0), jnp.maximum(q, 0))), jnp.inf)


SOFTMAX = Loss(
    cross_entropy,
    cross_entropy_grad,
    conjugate=lambda u, y: _negative_entropy(distribution(y, u) + u),
    curvature=lambda h, y: (softmax(h), softmax(h)),
    smoothness=1 / 2,
    shift_invariant=True,
    name="softmax",
)
LOGISTIC = Loss(
    logistic,
    logistic_grad,
    target="binary",
    conjugate=lambda u, y: _negative_entropy(jnp.concatenate([y + u, (1 - y) - u])),
    curvature=lambda h, y: (jax.nn.sigmoid(h) * jax.nn.sigmoid(-h), None),
    smoothness=1 / 4,
    name="logistic",
)
MULTILABEL = dataclasses.replace(LOGISTIC, target="multilabel", name="multilabel")
SQUARED = Loss(
    squared,
    squared_grad,
    target="real",
    conjugate=lambda u, y: jnp.sum(u * (u / 2 + y)),
    curvature=lambda h, y: (jnp.ones_like(h), None),
    smoothness=1,
    name="squared",
)
LOSSES = {loss.name: loss for loss in (SOFTMAX, LOGISTIC, MULTILABEL, SQUARED)}


def as_loss(loss: Any) -> Loss | None:
    """A loss from its name, from a function `(h, y) -> scalar`, or as it is."""
    if isinstance(loss, str):
        one_of("loss", loss, LOSSES)
        return LOSSES[loss]
    if isinstance(loss, Loss):
        # Saved models and standard errors go by the name, so it must not be a borrowed one.
        borrowed = loss.name in LOSSES and loss.value is not LOSSES[loss.name].value
        return dataclasses.replace(loss, name="custom") if borrowed else loss
    if loss is None:
        return None
    if not callable(loss):
        raise InputError(f"A loss must be a name, a Loss or a function (h, y), not {loss!r}.")
    known = [built_in for built_in in LOSSES.values() if built_in.value is loss]
    return known[0] if known else Loss(loss)
