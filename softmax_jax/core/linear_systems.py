"""Symmetric linear systems that may be singular: by factoring, or by conjugate gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float

Factors = tuple[Float[Array, "s s"], Float[Array, " s"]]
Linear = Callable[[Array], Array]


class Search(NamedTuple):
    """Where conjugate gradients stand.

    Attributes:
        size: The residual's squared length, as the preconditioner measures it.
        bend: The curvature along the last direction that was taken.
    """

    x: Array
    residual: Array
    direction: Array
    size: Array
    bend: Array
    steps: Array


def conjugate_gradients(
    times: Linear,
    right: Array,
    precondition: Linear,
    accuracy: Any,
    going: Callable[[Search], Bool[Array, ""]],
) -> tuple[Search, Bool[Array, ""]]:
    """Steps towards H⁻¹·right while `going`, and whether `size` shrank by the factor `accuracy`."""
    first = precondition(right)
    size = jnp.sum(right * first)
    goal = accuracy * size

    def step(last: Search) -> Search:
        image = times(last.direction)
        bend = jnp.sum(last.direction * image)
        residual = last.residual - last.size / bend * image
        guess = precondition(residual)
        size = jnp.sum(residual * guess)
        x = last.x + last.size / bend * last.direction
        turned = guess + size / last.size * last.direction
        return Search(x, residual, turned, size, bend, last.steps + 1)

    start = Search(jnp.zeros_like(right), right, first, size, jnp.zeros_like(size), jnp.int32(0))
    found = jax.lax.while_loop(lambda last: (last.size > goal) & going(last), step, start)
    return found, found.size <= goal


def solve_semidefinite(H: Float[Array, "s s"], g: Float[Array, " s"]) -> Float[Array, " s"]:
    """H⁻¹g, for an H that may be singular and badly scaled. Only its lower triangle is read."""
    return solve_factored(factored(H), g)


def solve_factored(factors: Factors, g: Float[Array, " s"]) -> Float[Array, " s"]:
    """H⁻¹g, from `factored(H)`."""
    L, scale = factors
    return scale * cho_solve((L, True), scale * g)


def factored(H: Float[Array, "s s"]) -> Factors:
    """The Cholesky factor of H in other units, and the scale of each entry in those.

    H is scaled to a unit diagonal and gets the smallest ridge, from rounding level up, that lets
    it be factored. Entries without curvature get 0.
    """
    diagonal = jnp.abs(jnp.diag(H))
    scale = jnp.where(diagonal > jnp.finfo(H.dtype).tiny, jax.lax.rsqrt(diagonal), 0)
    unit = H * scale * scale[:, None]
    identity = jnp.eye(len(H), dtype=H.dtype)

    def factor(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        ridge, _ = carry
        return 30 * ridge, jnp.linalg.cholesky(unit + ridge * identity, symmetrize_input=False)

    first = (jnp.asarray(8 * jnp.finfo(H.dtype).eps, H.dtype), jnp.full_like(H, jnp.nan))
    _, L = jax.lax.while_loop(lambda c: jnp.isnan(c[1][-1, -1]) & (c[0] < 1e6), factor, first)
    return L, scale


def made_semidefinite(H: Float[Array, "s s"]) -> Float[Array, "s s"]:
    """H with the ridge that `factored` needs to give it no negative curvature."""
    L, scale = factored(H)
    diagonal = jnp.where(scale > 0, jnp.sum(L * L, axis=1) / scale**2, 0)
    return jnp.fill_diagonal(H, diagonal, inplace=False)


def irregular(like: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A fixed direction with entries of about ±1, which shares no symmetry of the problem."""
    wave = jnp.sin(jnp.arange(1, like.size + 1, dtype=like.dtype) ** 2).reshape(like.shape)
    return (wave + jnp.sign(wave)) / 2
