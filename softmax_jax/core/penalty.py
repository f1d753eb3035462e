"""The whole penalty: the elastic net, a regulariser and bounds.

Solvers know it by its value, the gradient of its smooth terms, and the proximal step of the rest.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Real

from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.core.regularisers import Regulariser, safe_root

Weights = Float[Array, "*k n"]
Strength = Real[ArrayLike, "..."]


class Penalty(Pytree):
    """The penalty of a `Problem`: l1·‖W‖₁ + (l2/2)·‖W‖² + strength·R(W), and any bounds on W.

    A term that is absent is None, not 0. The methods take weights with a row per output.

    Attributes:
        l1: The strength of the L1 term: a number, or a number per feature.
        l2: The strength of the L2 term, likewise.
        free: The features whose strengths are 0, or too small to bound their weights. A duality
            gap needs to know them.
        regulariser: R. One with a `prox` cannot be combined with the L1 term.
        strength: The number that multiplies R.
        bounds: The lowest and the highest weights: numbers, or a number per feature or per weight.
            They may be infinite, and cannot be combined with R.
        unit: R applies to unit·W. It lets the solvers work on features of ordinary size.
        features: If set, R applies to so many columns only, and leaves out the intercept's.

    Example:
        >>> float(sj.Penalty(l1=0.5, l2=1.0).value(jnp.array([[-2.0]])))
        3.0
    """

    l1: Strength | None = None
    l2: Strength | None = None
    free: tuple[int, ...] = static(default=())
    _: dataclasses.KW_ONLY
    regulariser: Regulariser | None = None
    strength: Real[ArrayLike, ""] | None = None
    bounds: tuple[Strength, Strength] | None = None
    unit: Real[ArrayLike, ""] | None = None
    features: int | None = static(default=None)

    def __post_init__(self) -> None:
        if not isinstance(self.free, tuple):  # JAX hashes a static field.
            listed = [] if self.free is None else np.ravel(self.free).tolist()
            object.__setattr__(self, "free", tuple(listed))

    @property
    def absent(self) -> bool:
        """Whether there is no term at all. There may still be bounds."""
        return self.l1 is None and self.l2 is None and self.regulariser is None

    @property
    def has_kinks(self) -> bool:
        """Whether single weights can come to rest: at 0 under the L1 term, or on a bound."""
        return self.l1 is not None or self.bounds is not None

    @property
    def has_group_norms(self) -> bool:
        """Whether R is the group lasso."""
        return self.regulariser is not None and self.regulariser.group_norms

    @property
    def has_regulariser_prox(self) -> bool:
        """Whether R is not smooth, and enters through its proximal step."""
        return self.regulariser is not None and self.regulariser.prox is not None

    @property
    def has_smooth_regulariser(self) -> bool:
        """Whether R is smooth, and enters through its gradient."""
        return self.regulariser is not None and self.regulariser.prox is None

    @property
    def elastic_net(self) -> "Penalty":
        """The penalty without its regulariser and bounds."""
        return Penalty(self.l1, self.l2, self.free)

    def value(self, W: Weights) -> Scalar:
        """All terms, for weights within their bounds."""
        lasso = jnp.sum(_or_zero(self.l1, W) * jnp.abs(W))
        rough = lasso + self._regularised(W) if self.has_regulariser_prox else lasso
        return rough + self.smooth_value(W)

    def rough_change(self, W: Weights, step: Weights) -> Scalar:
        """How much the terms that are not smooth change over a step, as `steepest` knows them.

        It takes no difference of two norms, which would round a tiny step away.
        """
        if self.has_group_norms:
            (before, strengths), after = self.groups(W), self.groups(W + step)[0]
            of_squares = step * (2 * W + step)
            return jnp.sum(
                jnp.where(before + after > 0, strengths * of_squares / (before + after), 0)
            )
        same_sign = jnp.sign(W + step) == jnp.sign(W)
        change = jnp.where(same_sign, jnp.sign(W) * step, jnp.abs(W + step) - jnp.abs(W))
        return jnp.sum(_or_zero(self.l1, W) * change)

    def smooth_value(self, W: Weights) -> Scalar:
        """The L2 term, and R if it is smooth."""
        ridge = jnp.sum(_or_zero(self.l2, W) * W * W) / 2
        return ridge + self._regularised(W) if self.has_smooth_regulariser else ridge

    def smooth_gradient(self, W: Weights, loss_gradient: Weights) -> Weights:
        """The gradient of the loss and the smooth terms."""
        gradient = loss_gradient if self.l2 is None else loss_gradient + _or_zero(self.l2, W) * W
        if self.has_smooth_regulariser:
            return gradient + jax.grad(self._regularised)(W)
        return gradient

    def prox(self, W: Weights, step: Float[ArrayLike, "..."]) -> Weights:
        """The proximal step of the terms that are not smooth.

        Under the L1 term, each weight moves step·l1 towards 0 and stops there.
        """
        if self.regulariser is None or self.regulariser.prox is None:
            shrunk = W if self.l1 is None else soft_threshold(W, step * _or_zero(self.l1, W))
            return self.bounded(shrunk)
        unit, strength = self._unit_and_strength(W)
        moved = self.regulariser.prox_of(self._as_users_see_it(W), step * strength * unit**2)
        return W.at[:, : self.features].set(moved.T / unit)

    def bounded(self, W: Weights) -> Weights:
        """The nearest weights within the bounds."""
        return W if self.bounds is None else jnp.clip(W, *self.limits(W))

    def limits(self, W: Weights) -> tuple[Weights, Weights]:
        """The bounds in the shape and type of W. Without any, they are infinite."""
        low, high = self.bounds or (-jnp.inf, jnp.inf)
        return jnp.full(W.shape, low, W.dtype), jnp.full(W.shape, high, W.dtype)

    def blocked(self, W: Weights, slope: Weights) -> Bool[Array, "*k n"]:
        """Which weights lie on a bound that their slope presses them against."""
        low, high = self.limits(W)
        return (low >= W) & (slope > 0) | (high <= W) & (slope < 0)

    def resting(self, W: Weights) -> Bool[Array, "*k n"]:
        """Which weights lie at a kink or on a bound, where a small push does not move them."""
        if self.has_group_norms:
            norms, strengths = self.groups(W)
            return jnp.broadcast_to((norms == 0) & (strengths > 0), W.shape)
        low, high = self.limits(W)
        return (W == 0) & (_or_zero(self.l1, W) > 0) | (low >= W) | (high <= W)

    def subgradient(self, W: Weights, loss_gradient: Weights) -> Weights:
        """A subgradient of the objective, which takes the slope at a kink to be 0.

        This and `steepest` leave out any regulariser with a proximal step but the group lasso.
        """
        slope = self.smooth_gradient(W, loss_gradient)
        if self.has_group_norms:
            norms, strengths = self.groups(W)
            return slope + strengths * W / jnp.where(norms > 0, norms, 1)
        return slope + _or_zero(self.l1, W) * jnp.sign(W)

    def steepest(self, W: Weights, loss_gradient: Weights) -> Weights:
        """The shortest subgradient of the objective: zero exactly at the optimum."""
        slope = self.subgradient(W, loss_gradient)
        if self.has_group_norms:
            sizes, strengths = self.groups(slope)
            left = jnp.where(sizes > strengths, 1 - strengths / sizes, 0)
            return jnp.where(self.resting(W), left * slope, slope)
        slope = jnp.where(W == 0, soft_threshold(slope, _or_zero(self.l1, W)), slope)
        return slope if self.bounds is None else jnp.where(self.blocked(W, slope), 0, slope)

    def groups(self, W: Weights) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        """For each column under the group lasso: its group's norm, and the strength on that."""
        unit, strength = self._unit_and_strength(W)
        sizes = self.group_sums(jnp.ones_like(W[:1]))
        return safe_root(self.group_sums(W * W)), unit * strength * jnp.sqrt(sizes)

    def group_sums(self, values: Weights) -> Float[Array, " n"]:
        """For each column, the sum of some values over its group. The intercepts get 0."""
        assert self.regulariser is not None
        sums = self.regulariser.group_sums(values[:, : self.features].sum(axis=0))
        return jnp.pad(sums, (0, values.shape[1] - len(sums)))

    def regulariser_conjugate(self, V: Weights) -> Scalar:
        """The convex conjugate of the term strength·R."""
        assert self.regulariser is not None
        unit, strength = self._unit_and_strength(V)
        return strength * self.regulariser.conjugate_of(V[:, : self.features].T / (strength * unit))

    def _regularised(self, W: Weights) -> Scalar:
        assert self.regulariser is not None
        strength = self._unit_and_strength(W)[1]
        return jnp.where(strength > 0, strength * self.regulariser.of(self._as_users_see_it(W)), 0)

    def _as_users_see_it(self, W: Weights) -> Float[Array, "features k"]:
        return W[:, : self.features].T * self._unit_and_strength(W)[0]

    def _unit_and_strength(self, like: Weights) -> tuple[Scalar, Scalar]:
        unit, strength = (1 if value is None else value for value in (self.unit, self.strength))
        return jnp.asarray(unit, like.dtype), jnp.asarray(strength, like.dtype)


def soft_threshold(z: Float[Array, "*shape"], t: Real[ArrayLike, "..."]) -> Float[Array, "*shape"]:
    """sign(z)·max(|z| − t, 0). At t = 0, `clip` would tie, and halve the derivative in t."""
    return jnp.where((abs(z) <= t) & jnp.greater(t, 0), 0, z - jnp.sign(z) * t)


def _or_zero(strength: Strength | None, like: Float[Array, "..."]) -> Float[Array, "..."]:
    return jnp.asarray(0 if strength is None else strength, like.dtype)
