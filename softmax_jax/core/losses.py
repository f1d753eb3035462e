"""Losses of one example, and what else is known about each."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from softmax_jax.core.focal import USUAL_GAMMA, focal, focal_grad
from softmax_jax.core.ordinal import ordinal, ordinal_conjugate, ordinal_grad, ordinal_probabilities
from softmax_jax.core.part import Part
from softmax_jax.core.pytree import static
from softmax_jax.core.softmax import (
    columnwise,
    cross_entropy,
    cross_entropy_curvature,
    cross_entropy_grad,
    is_own_class,
    one_hot,
    require_shape,
    softmax,
)
from softmax_jax.core.targets import CLASS_NUMBERS, TargetKind
from softmax_jax.errors import one_of

Outputs = Float[Array, " k"]
Target = Shaped[Array, "..."]
Scalar = Float[Array, ""]

FEW_OUTPUTS = 16  # Up to here, a whole Jacobian per row is small enough, and quicker.


class Loss(Part):
    """A loss `value(h, y)` of one example's outputs h and its target y.

    Only `value` is needed. The other fields say more about it, which makes a fit faster or
    its result richer.

    Attributes:
        value: The loss. It may go below zero.
        grad: Its gradient in h. Autodiff stands in for a missing one.
        target: What y is. "classes": a class number, with an output per class. "ordinal": the
            same, with an output per threshold between two classes. "binary": a vector holding one
            0 or 1, with one output. "multilabel": a 0 or 1 per output. "real": a number per output.
        conjugate: ℓ*(u, y) = sup over h of u·h − ℓ(h, y), infinite outside its domain. Give it
            for a convex loss only: a fit then has a duality gap.
        curvature: The Hessian in h as a pair (d, v) that means diag(d) − vvᵀ; v may be None.
        smoothness: A bound on that Hessian's largest eigenvalue, for the step 1/L.
        shift_invariant: Whether adding one number to all outputs leaves the loss unchanged.
        name: What output and saved runs call it.
        predict: From h to the prediction, which has the form of y. By default that is the most
            probable outcome, or without probabilities the largest output, the signs of h, or h.
        probabilities: From h to a probability per output or, for ordered classes, per class.
        quadratic: Whether the loss is ½‖h − y‖², which some solvers exploit.
        likelihood: Whether the loss is a negative log-likelihood. An unpenalised fit then gets
            standard errors.
        lower_bound: A number that the loss never goes below. It makes a duality gap cheaper.
        boundary_loss: For a loss that only approaches 0 as margins grow, the least loss of a
            misclassified example. Separable classes, which leave no optimum, are then detected.
        always_curved: Whether the loss has no linear stretches, which a line search must look for.
        counts: Whether y is a count or a rate, and h the logarithm of its mean.
        soft_targets: Whether y may be a distribution or a proportion, as label smoothing needs.
        label_smoothing: The share of each target that is spread evenly over all outcomes.
        params: Hyperparameters, which the functions get as keyword arguments if they name them.

    Example:
        >>> gamma = sj.Loss(lambda h, y: jnp.sum(y * jnp.exp(-h) + h), target="real")
        >>> gamma.gradient(jnp.zeros(1), jnp.array([3.0])).tolist()
        [-2.0]
    """

    grad: Callable[..., Outputs] | None = static(default=None)
    target: TargetKind = static(default="classes")
    conjugate: Callable[..., Scalar] | None = static(default=None)
    curvature: Callable[..., tuple[Outputs, Outputs | None]] | None = static(default=None)
    smoothness: float | None = static(default=None)
    shift_invariant: bool = static(default=False)
    _: dataclasses.KW_ONLY
    predict: Callable[..., Array] | None = static(default=None)
    probabilities: Callable[..., Outputs] | None = static(default=None)
    quadratic: bool = static(default=False)
    likelihood: bool = static(default=False)
    lower_bound: float | None = static(default=None)
    boundary_loss: float | None = static(default=None)
    always_curved: bool = static(default=False)
    counts: bool = static(default=False)
    soft_targets: bool = static(default=False)
    label_smoothing: Float[ArrayLike, "..."] | None = None

    def __post_init__(self) -> None:
        one_of("target", self.target, get_args(TargetKind))

    @property
    def takes_class_numbers(self) -> bool:
        """Whether one example's target may be a single number that names its class."""
        return self.target in CLASS_NUMBERS

    @property
    def ordered(self) -> bool:
        """Whether the classes have an order, so that all outputs share one weight vector."""
        return self.target == "ordinal"

    @property
    def ranks_by_outputs(self) -> bool:
        """Whether the outputs rank the outcomes as the probabilities do, if there are any."""
        return self.probabilities is None or (self.probabilities in LOG_ODDS and not self.ordered)

    @property
    def predicts_largest_output(self) -> bool:
        """Whether the predicted class is simply the one with the largest output."""
        return self.target == "classes" and self.predict is None and self.ranks_by_outputs

    def smoothed(self, h: Float[Array, "k *b"], y: Target) -> Target:
        """The target under label smoothing. Several examples lie along the last axis."""
        if self.label_smoothing is None:
            return y
        share = jnp.asarray(self.label_smoothing, h.dtype)
        if self.target != "classes":
            return (1 - share) * y + share / 2
        e_y = one_hot(y, len(h), h.dtype).T if jnp.ndim(y) < h.ndim else y
        return (1 - share) * e_y + share / len(h)

    def of(self, h: Outputs, y: Target) -> Scalar:
        """ℓ(h, y)."""
        return self._call(self.value, h, self.smoothed(h, y))

    def gradient(self, h: Outputs, y: Target) -> Outputs:
        """∂ℓ/∂h: the closed form if there is one."""
        if self.grad is None:
            return jax.grad(self.of)(h, y)
        slope = self._call(self.grad, h, self.smoothed(h, y))
        require_shape("The gradient of a loss", slope := jnp.asarray(slope, h.dtype), h.shape)
        return slope

    def conjugate_of(self, u: Outputs, y: Target) -> Scalar:
        """ℓ*(u, y), for a loss that has a conjugate."""
        assert self.conjugate is not None
        return self._call(self.conjugate, u, self.smoothed(u, y))

    def curvature_of(self, h: Outputs, y: Target) -> tuple[Outputs, Outputs | None]:
        """The pair (d, v), for a loss that states its curvature."""
        assert self.curvature is not None
        return self._call(self.curvature, h, self.smoothed(h, y))

    def hessian_times(self, h: Outputs, y: Target, direction: Outputs) -> Outputs:
        """∂²ℓ/∂h² times a direction."""
        return jax.jvp(lambda h: self.gradient(h, y), (h,), (direction,))[1]

    def hessian_diagonal(self, h: Outputs, y: Target) -> Outputs:
        """The curvature along each output, with negative values raised to 0."""
        if self.curvature is None:
            return jnp.maximum(_jacobian_diagonal(lambda h: self.gradient(h, y), h), 0)
        d, v = self.curvature_of(h, y)
        return d if v is None else jnp.maximum(d - v * v, 0)

    def probabilities_of(self, h: Outputs) -> Float[Array, " outcomes"]:
        """A probability per output or per ordered class, for a loss that has them."""
        assert self.probabilities is not None
        found = jnp.atleast_1d(self._call(self.probabilities, h))
        require_shape("The probabilities of one example", found, (len(h) + self.ordered,))
        return found

    def prediction_of(self, h: Outputs) -> Array:
        """A class number, a 0 or 1 per output, or a number per output."""
        if self.predict is not None:
            found = jnp.asarray(self._call(self.predict, h))
            one_number = self.takes_class_numbers
            found = found if one_number else jnp.atleast_1d(found)
            what = f"Under target={self.target!r}, the prediction for one example"
            require_shape(what, found, () if one_number else h.shape)
            return found
        if self.target == "real":
            return h
        scores, even = (h, 0) if self.ranks_by_outputs else (self.probabilities_of(h), 0.5)
        if not self.takes_class_numbers:
            return scores > even
        return jnp.sum(h > 0) if self.ordered and self.ranks_by_outputs else largest(scores)

    def ranking_scores(self, h: Outputs) -> Float[Array, " outcomes"]:
        """A number for each class or label, which is higher for a likelier one."""
        if not self.ranks_by_outputs:
            return self.probabilities_of(h)
        if not self.takes_class_numbers:
            return h
        if self.ordered:  # A class is as likely as the nearer of its two thresholds.
            return jnp.minimum(jnp.append(jnp.inf, h), jnp.append(-h, jnp.inf))
        return h - h[0] if len(h) == 2 else jax.nn.log_softmax(h)

    def as_of_now(self, h: Float[np.ndarray, " k"], y: Real[np.ndarray, "..."]) -> "Loss":
        """The loss with a fingerprint of what it computes for an example like this one."""
        if self.registered:
            return self

        def every_function(loss: Loss, h: Outputs, y: Target) -> Any:
            require_shape("The loss of one example", value := loss.of(h, y), ())
            return (
                value,
                loss.gradient(h, y),
                loss.prediction_of(h),
                loss.conjugate and loss.conjugate_of(h, y),
                loss.curvature and loss.curvature_of(h, y),
                loss.probabilities and loss.probabilities_of(h),
            )

        return self._fingerprinted(every_function, h, y)


def largest(scores: Float[Array, "k *b"]) -> Int[Array, "*b"]:
    """`argmax` along the first axis, in a form that XLA vectorises."""
    classes = jnp.arange(len(scores), dtype=scores.dtype).reshape(-1, *[1] * (scores.ndim - 1))
    first = jnp.where(scores == scores.max(axis=0), classes, classes[-1]).min(axis=0)
    return first.astype(jnp.int32)


def _jacobian_diagonal(function: Callable[[Outputs], Outputs], h: Outputs) -> Outputs:
    """Of many outputs one is taken at a time, as the Jacobians of a block of rows would not fit."""
    if len(h) <= FEW_OUTPUTS:
        return jnp.diag(jax.jacfwd(function)(h))
    _, along = jax.linearize(function, h)
    outputs = jnp.arange(len(h))
    return jax.lax.map(lambda o: along((outputs == o).astype(h.dtype))[o], outputs)


# The functions that read outputs as log-odds, by the names under which a model saves them.
LOG_ODDS: dict[Callable[..., Any], str] = {
    softmax: "softmax",
    jax.nn.softmax: "softmax",
    jax.nn.sigmoid: "sigmoid",
    ordinal_probabilities: "cumulative",
}


def logistic(h: Outputs, y: Target) -> Scalar:
    """Σ log(1 + exp h) − y·h over the outputs, where y is 0, 1 or a proportion."""
    y = _proportions(h, y)
    # Not max and abs: their derivatives at 0 are conventions, and training starts at 0.
    size, against = jnp.where(h > 0, h, -h), jnp.where(h > 0, 1 - y, y)
    linear = against * jnp.where((against == 0) & jnp.isinf(size), 0, size)
    return jnp.sum(linear + jnp.log1p(jnp.exp(-size)))


def logistic_grad(h: Outputs, y: Target) -> Outputs:
    """σ(h) − y, in a form that keeps its digits when σ(h) is nearly y."""
    y, smaller = _proportions(h, y), jax.nn.sigmoid(jnp.where(h > 0, -h, h))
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


@columnwise
def cross_entropy_conjugate(u: Float[Array, "k *b"], y: Target) -> Float[Array, "*b"]:
    """Σ z log z, for the probabilities z = u + e_y."""
    return _negative_entropy(u + (y.astype(u.dtype) if y.shape == u.shape else is_own_class(u, y)))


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
