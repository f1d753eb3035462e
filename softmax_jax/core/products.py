"""The two matrix products that every gradient is made of, in full precision on any device.

Weights and outputs are class-major: they have a row per output.
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real


def forward(W: Real[ArrayLike, "k n"], X: Real[ArrayLike, "b n"]) -> Real[Array, "k b"]:
    """The outputs WXᵀ, with a column per example."""
    if jnp.shape(W)[0] > 1 and jnp.shape(X)[1] == 1:
        # XLA would compute a lone w·x + b anew for each use, and round it in two ways. A user's
        # h.max() could then equal no entry of h, and have the derivative NaN.
        W, X = (jnp.pad(each, ((0, 0), (0, 1))) for each in (W, X))
    return jnp.einsum("kn,bn->kb", W, X, precision="highest")


def backward(G: Float[Array, "k b"], X: Real[ArrayLike, "b n"]) -> Float[Array, "k n"]:
    """GX: the chain rule from a gradient G in the outputs to the gradient in the weights."""
    return jnp.einsum("kb,bn->kn", G, X, precision="highest")
