"""The built-in losses. The longer formulas, such as those of softmax, have their own files."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float

from softmax_jax.core.losses.focal import USUAL_GAMMA, focal, focal_grad
from softmax_jax.core.losses.loss import Loss, Outputs, Scalar, Target
from softmax_jax.core.losses.ordinal import (
    ordinal,
    ordinal_conjugate,
    ordinal_grad,
    ordinal_probabilities,
)
from softmax_jax.core.softmax import (
    columnwise,
    cross_entropy,
    cross_entropy_curvature,
    cross_entropy_grad,
    is_own_class,
    require_shape,
    softmax,
)
from softmax_jax.core.targets import TargetKind


def logistic(h: Outputs, y: Target) -> Scalar:
    """Σ log(1 + exp h) − y·h over the outputs, where y is 0, 1 or a proportion."""
    y = _proportions(h, y)
    # Not max and abs: their derivatives at 0 are conventions, and training starts at 0.
    size, against = jnp.where(h > 0, h, -h), jnp.where(h > 0, 1 - y, y)
    linear = against * jnp.where((against == 0) & jnp.isinf(size), 0, size)
    return jnp.sum(linear + jnp.log1p(jnp.exp(-size)))


def logistic_grad(h: Outputs, y: Target) -> Outputs:
    """σ(h) − y, in a form that keeps its digits when σ(h) is nearly y."""
    y = _proportions(h, y)
    smaller = jax.nn.sigmoid(jnp.where(h > 0, -h, h))
    return jnp.where(h > 0, (1 - y) - smaller, smaller - y)


def squared(h: Outputs, y: Target) -> Scalar:
    """½‖h − y‖²."""
    return jnp.sum(squared_grad(h, y) ** 2) / 2


def squared_grad(h: Outputs, y: Target) -> Outputs:
    """h − y."""
    return h - _one_per_output(h, y)


def poisson(h: Outputs, y: Target) -> Scalar:
    """Σ exp h − y·h over the outputs. The term log y! is left out, as it does not depend on h."""
    return jnp.sum(jnp.exp(h) - _one_per_output(h, y) * h)


def poisson_grad(h: Outputs, y: Target) -> Outputs:
    """exp h − y."""
    return jnp.exp(h) - _one_per_output(h, y)


def poisson_conjugate(u: Outputs, y: Target) -> Scalar:
    """Σ μ log μ − μ, for the means μ = u + y."""
    return _negative_entropy(u + y) - jnp.sum(u + y)


def _one_per_output(h: Outputs, y: Target) -> Target:
    """y in the type of h, unless it would be broadcast."""
    allowed = [h.shape, ()] if h.size == 1 else [h.shape]
    require_shape("One example's target", y, *allowed)
    return jnp.asarray(y).astype(h.dtype)


def _proportions(h: Outputs, y: Target) -> Target:
    """y in the type of h, and NaN where it is outside 0 to 1."""
    y = _one_per_output(h, y)
    return jnp.where((y >= 0) & (y <= 1), y, jnp.nan)


def _negative_entropy(q: Float[Array, "c *b"]) -> Float[Array, "*b"]:
    """Σ q log q: infinite unless q is non-negative, give or take the rounding of 1 − 1."""
    terms = xlogy(jnp.maximum(q, 0), jnp.maximum(q, 0))
    return jnp.where(q >= -2 * jnp.finfo(q.dtype).eps, terms, jnp.inf).sum(axis=0)


@functools.partial(columnwise, of_logits=False)
def cross_entropy_conjugate(u: Float[Array, "k *b"], y: Target) -> Float[Array, "*b"]:
    """Σ z log z, for the probabilities z = u + e_y."""
    if y.shape != u.shape:
        return _negative_entropy(u + is_own_class(u, y))
    total = y.astype(u.dtype).sum(axis=0)  # If it is not 1, then u + y is z times this.
    return _negative_entropy(u + y.astype(u.dtype)) - xlogy(total, total)


SOFTMAX = Loss(
    cross_entropy,
    cross_entropy_grad,
    conjugate=cross_entropy_conjugate,
    curvature=cross_entropy_curvature,
    smoothness=1 / 2,
    shift_invariant=True,
    name="softmax",
    probabilities=softmax,
    likelihood=True,
    lower_bound=0,
    boundary_loss=math.log(2),
    always_curved=True,
    soft_targets=True,
)
"""The softmax loss, or cross-entropy, for classes with an output each."""
LOGISTIC = Loss(
    logistic,
    logistic_grad,
    target="binary",
    conjugate=lambda u, y: _negative_entropy(jnp.concatenate([y + u, (1 - y) - u])),
    curvature=lambda h, y: (jax.nn.sigmoid(h) * jax.nn.sigmoid(-h), None),
    smoothness=1 / 4,
    name="logistic",
    probabilities=jax.nn.sigmoid,
    likelihood=True,
    lower_bound=0,
    boundary_loss=math.log(2),
    always_curved=True,
    soft_targets=True,
)
"""The logistic loss, for two classes or a proportion, with one output."""
MULTILABEL = LOGISTIC.replace(target="multilabel", name="multilabel")
"""The logistic loss summed over labels, of which an example may have any number."""
SQUARED = Loss(
    squared,
    squared_grad,
    target="real",
    conjugate=lambda u, y: jnp.sum(u * (u / 2 + y)),
    curvature=lambda h, y: (jnp.ones_like(h), None),
    smoothness=1,
    name="squared",
    quadratic=True,
    likelihood=True,
    lower_bound=0,
    always_curved=True,
)
"""Half the squared error, for regression on one target or several."""
POISSON = Loss(
    poisson,
    poisson_grad,
    target="real",
    conjugate=poisson_conjugate,
    curvature=lambda h, y: (jnp.exp(h), None),
    name="poisson",
    predict=jnp.exp,
    likelihood=True,
    always_curved=True,
    counts=True,
)
"""The Poisson loss, for counts whose mean is exp h."""
ORDINAL = Loss(
    ordinal,
    ordinal_grad,
    target="ordinal",
    conjugate=ordinal_conjugate,
    name="ordinal",
    probabilities=ordinal_probabilities,
    likelihood=True,
    lower_bound=0,
    boundary_loss=math.log(2),
    always_curved=True,
)
"""The proportional-odds loss, for ordered classes."""
GAMMA_LIMIT = 20
FOCAL = Loss(
    focal,
    focal_grad,
    shift_invariant=True,
    name="focal",
    probabilities=softmax,
    lower_bound=0,
    boundary_loss=math.log(2) / 2**GAMMA_LIMIT,
    soft_targets=True,
    params={"gamma": USUAL_GAMMA},
    param_ranges=(("gamma", 0, GAMMA_LIMIT),),
)
"""The focal loss: cross-entropy times (1 − p)^gamma, so that easy examples count less."""

# The first loss for each kind of target is the default for it.
LOSSES = Loss.register(SOFTMAX, LOGISTIC, MULTILABEL, SQUARED, POISSON, ORDINAL, FOCAL)


def default_loss(kind: TargetKind) -> Loss:
    """The usual loss for a kind of target."""
    return next(loss for loss in LOSSES.values() if loss.target == kind)


def as_loss(given: Any) -> Loss | None:
    """A loss from its name, from a function `(h, y) -> scalar`, or as it is."""
    return None if given is None else Loss.resolved("loss", given)
