"""Penalties on the weights beyond the elastic net: the group lasso, and those of users."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.part import Part
from softmax_jax.core.pytree import static
from softmax_jax.core.softmax import require_shape

ByFeature = Float[Array, "n k"]  # Weights as users see them. Solvers have a row per output.


class Regulariser(Part):
    """A convex penalty R(W) on the weights, beyond L1 and L2.

    Its functions see W with a row per feature and a column per output.

    Attributes:
        value: R(W).
        prox: `prox(W, step)` is the V that minimises step·R(V) + ½‖V − W‖². Without it, R must be
            smooth, and autodiff supplies its gradient.
        conjugate: R*(V) = sup over W of ⟨V, W⟩ − R(W), infinite outside its domain. With it a fit
            has a duality gap. For a norm it is 0 where the dual norm of V is at most 1.
        group_norms: Whether R is the group lasso, for which one solver is made.
        name: What output and saved runs call it.
        params: Hyperparameters, which the functions get as keyword arguments if they name them.
            The commands fill in `feature_groups`: for each feature the number of the column that
            it came from, so that the levels of a category share one.

    Example:
        >>> rough = sj.Regulariser(lambda W: jnp.sum(jnp.diff(W, axis=0) ** 2))
        >>> float(rough.of(jnp.array([[1.0], [3.0]])))
        4.0
    """

    prox: Callable[..., ByFeature] | None = static(default=None)
    conjugate: Callable[..., Scalar] | None = static(default=None)
    group_norms: bool = static(default=False, kw_only=True)

    inputs: ClassVar[int] = 1

    def of(self, W: ByFeature) -> Scalar:
        """R(W)."""
        require_shape("The value of a regulariser", value := self._call(self.value, W), ())
        return jnp.asarray(value, W.dtype)

    def prox_of(self, W: ByFeature, step: Float[ArrayLike, ""]) -> ByFeature:
        """The proximal step, for a regulariser that has one."""
        assert self.prox is not None
        moved = jnp.asarray(self._call(self.prox, W, step), W.dtype)
        require_shape("The result of prox", moved, W.shape)
        return moved

    def conjugate_of(self, V: ByFeature) -> Scalar:
        """R*(V), for a regulariser that has a conjugate."""
        assert self.conjugate is not None
        require_shape("The value of a conjugate", value := self._call(self.conjugate, V), ())
        return jnp.asarray(value, V.dtype)

    def group_sums(self, values: Float[Array, " n"]) -> Float[Array, " n"]:
        """For each feature, the sum of some values over its group."""
        groups: Any = (self.params or {}).get("feature_groups")
        return _group_sums(values, groups)

    def as_of_now(self, W: Float[np.ndarray, "n k"]) -> "Regulariser":
        """The regulariser with a fingerprint of what it computes for weights of this shape."""
        if self.registered:
            return self

        def every_function(own: Regulariser, W: ByFeature, step: Scalar) -> Any:
            move = own.prox_of(W, step) if own.prox else jax.grad(own.of)(W)
            return own.of(W), move, own.conjugate and own.conjugate_of(W)

        return self._fingerprinted(every_function, W, np.ones((), W.dtype))


def _group_sums(values: Float[Array, " n"], groups: Int[Array, " n"] | None) -> Float[Array, " n"]:
    return values if groups is None else jax.ops.segment_sum(values, groups, len(values))[groups]


def safe_root(squares: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The square root, with the slope 0 at 0."""
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def _group_norms(W: ByFeature, groups: Int[Array, " n"] | None) -> tuple[Array, Array]:
    """For each feature, the norm of its group's weights and the number of features in it."""
    squares = jnp.sum(W * W, axis=1)
    return safe_root(_group_sums(squares, groups)), _group_sums(jnp.ones_like(squares), groups)


def group_lasso(W: ByFeature, feature_groups: Int[Array, " n"] | None = None) -> Scalar:
    """Σ √size·‖W_g‖ over the groups g. Without groups, each feature is one."""
    norms, sizes = _group_norms(W, feature_groups)
    return jnp.sum(norms / jnp.sqrt(sizes))  # Each group appears once per feature.


def group_lasso_prox(
    W: ByFeature, step: Scalar, feature_groups: Int[Array, " n"] | None = None
) -> ByFeature:
    """Each group moves towards 0 by step·√size, and stops there."""
    norms, sizes = _group_norms(W, feature_groups)
    distance = step * jnp.sqrt(sizes)
    return W * jnp.where(norms > distance, 1 - distance / norms, 0)[:, None]


def group_lasso_conjugate(V: ByFeature, feature_groups: Int[Array, " n"] | None = None) -> Scalar:
    """0 where no group's norm exceeds √size, and infinite elsewhere."""
    norms, sizes = _group_norms(V, feature_groups)
    return jnp.where(jnp.all(norms <= jnp.sqrt(sizes)), 0.0, jnp.inf)


GROUP = Regulariser(
    group_lasso, group_lasso_prox, group_lasso_conjugate, group_norms=True, name="group"
)
"""The group lasso, which keeps or drops all the weights of a feature together."""
REGULARISERS = Regulariser.register(GROUP)


def as_regulariser(given: Any) -> Regulariser | None:
    """A regulariser from its name, from a smooth function `W -> scalar`, or as it is."""
    return None if given is None else Regulariser.resolved("regulariser", given)
