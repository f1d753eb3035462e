"""Where the weights and the intercepts lie in θ, the one array of unknowns that solvers see.

θ has a row per output: that output's weights, then its intercept. In this class-major layout a
`vmap` over trials or folds stacks their rows, so all of them share one wide matrix product.

The outputs for ordered classes share their weights. There θ has one row: the weights, then all the
intercepts.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from softmax_jax.core.penalty import Weights

Theta = Float[Array, "k d"]
Intercepts = Float[Array, " outputs"] | None


class Layout(NamedTuple):
    """The layout of θ for a model of some size."""

    features: int
    outputs: int
    intercept: bool
    shared_weights: bool

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of θ."""
        if self.shared_weights:
            return 1, self.features + self.outputs
        return self.outputs, self.features + self.intercept

    def split(self, theta: Theta) -> tuple[Weights, Intercepts]:
        """θ as weights and intercepts."""
        if self.shared_weights:
            return theta[:, : -self.outputs], theta[0, -self.outputs :]
        return (theta[:, :-1], theta[:, -1]) if self.intercept else (theta, None)

    def join(self, W: Weights, b: Intercepts) -> Theta:
        """Weights and intercepts as θ."""
        if not self.intercept or b is None:
            return W
        if self.shared_weights:
            return jnp.column_stack([W, jnp.broadcast_to(b, (1, self.outputs))])
        return jnp.column_stack([W, b])

    def by_output(self, theta: Real[np.ndarray, "r d"]) -> Real[np.ndarray, "k width"]:
        """A θ on the host with a row for each output, which repeats any shared weights."""
        if not self.shared_weights:
            return theta
        W, b = np.split(theta[0], [-self.outputs])
        return np.column_stack([np.tile(W, (self.outputs, 1)), b])

    def packed(self, rows: Float[np.ndarray, "outputs width"]) -> Float[np.ndarray, "r d"]:
        """The inverse of `by_output`."""
        return np.append(rows[0, :-1], rows[:, -1])[None] if self.shared_weights else rows
