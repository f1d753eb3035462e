"""A loss of one example, and what else may be known about it."""

import dataclasses
from collections.abc import Callable
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from softmax_jax.core.losses.ordinal import ordinal_probabilities
from softmax_jax.core.part import Part
from softmax_jax.core.pytree import static
from softmax_jax.core.softmax import one_hot, require_shape, softmax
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
    """`argmax` along the first axis, in a form that XLA vectorises.

    The compiler may compute the scores twice and round them differently. If none then reaches
    their maximum, the first that comes near it is taken.
    """
    k, top = len(scores), scores.max(axis=0)
    classes = jnp.arange(k, dtype=scores.dtype).reshape(-1, *[1] * (scores.ndim - 1))
    is_near = scores >= top - jnp.finfo(scores.dtype).eps ** 0.5 * (1 + abs(top))
    first = jnp.where(scores >= top, classes, k + jnp.where(is_near, classes, k - 1)).min(axis=0)
    return jnp.where(first < k, first, first - k).astype(jnp.int32)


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
