"""The elastic-net penalty, l1·‖W‖₁ + (l2/2)·‖W‖², of which lasso and ridge are the two ends."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real

from softmax_jax.core.pytree import Pytree, static

Weights = Float[Array, "k n"]
Strength = Real[ArrayLike, "*features"]


class Penalty(Pytree):
    """Each strength is a number, a number per feature, or None where the term is absent.

    Attributes:
        l1: Strength of the L1 term. None, unlike 0, tells the compiler that F is smooth.
        l2: Strength of the L2 term.
        free: The features whose strengths are 0, or too small to bound their weights. A duality
            gap needs to know them.
    """

    l1: Strength | None = None
    l2: Strength | None = None
    free: tuple[int, ...] = static(default=())

    @property
    def absent(self) -> bool:
        """Whether there is no penalty at all."""
        return self.l1 is None and self.l2 is None

    def smooth_value(self, W: Weights) -> Float[Array, ""]:
        """The L2 term."""
        return jnp.sum(_or_zero(self.l2, W) * W * W) / 2

    def value(self, W: Weights) -> Float[Array, ""]:
        """Both terms."""
        return jnp.sum(_or_zero(self.l1, W) * jnp.abs(W)) + self.smooth_value(W)

    def smooth_gradient(self, W: Weights, loss_gradient: Weights) -> Weights:
        """The gradient of loss plus L2 term."""
        return loss_gradient if self.l2 is None else loss_gradient + _or_zero(self.l2, W) * W

    def subgradient(self, W: Weights, loss_gradient: Weights) -> Weights:
        """A subgradient of the objective, which takes the slope of |w| at 0 to be 0."""
        return self.smooth_gradient(W, loss_gradient) + _or_zero(self.l1, W) * jnp.sign(W)

    def steepest(self, W: Weights, loss_gradient: Weights) -> Weights:
        """The shortest subgradient of the objective: zero exactly at the optimum."""
        at_zero = soft_threshold(loss_gradient, _or_zero(self.l1, W))
        return jnp.where(W == 0, at_zero, self.subgradient(W, loss_gradient))

    def prox(self, W: Weights, step: Float[ArrayLike, "..."]) -> Weights:
        """The proximal step of the L1 term: each weight moves step·l1 towards 0 and stops there."""
        return W if self.l1 is None else soft_threshold(W, step * _or_zero(self.l1, W))


def soft_threshold(z: Float[Array, "*shape"], t: Float[ArrayLike, "..."]) -> Float[Array, "*shape"]:
    """sign(z)·max(|z| − t, 0)."""
    return z - jnp.clip(z, jnp.negative(t), t)


def _or_zero(strength: Strength | None, like: Weights) -> Float[Array, "..."]:
    return jnp.asarray(0 if strength is None else strength, like.dtype)
