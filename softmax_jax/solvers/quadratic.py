"""Coordinate descent on  g·d + ½dᵀ(H + l2·I)d + l1·‖w + d‖₁,  for the solvers cd and prox-newton."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from softmax_jax.core.losses import Scalar
from softmax_jax.core.penalty import Penalty

Vector = Float[Array, " s"]

# Coordinates are updated one by one inside a tile, and the rest hear of it in one product.
TILE = 32
SWEEPS_PER_ROUND = 5


def padded(size: int) -> int:
    """The least length from `size` up that `descend` accepts."""
    return size if size <= TILE else size + -size % TILE


def descend(
    H: Float[Array, "s s"],
    g: Vector,
    w: Vector,
    penalty: Penalty,
    count: Int[Array, ""] | int,
    reduction: Scalar | float,
    most_rounds: int,
) -> Vector:
    """A step d in the first `count` coordinates that shrinks the slope by `reduction`.

    Coordinate j moves to its exact minimum, soft(z − slope/Hⱼⱼ, l1/Hⱼⱼ) with z = w + d, so columns
    need no particular norm. The sweeps run in the precision of H, which may be lower than that of
    g: they see only slopes that vanish at the optimum, so rounding vanishes with them. After each
    round, Anderson extrapolation of its sweeps is kept if it lowers the model.
    """
    side = min(len(w), TILE)
    tiles, used = len(w) // side, jnp.arange(len(w)) < count
    l1, l2 = penalty.l1, jnp.full(len(w), 0 if penalty.l2 is None else penalty.l2, H.dtype)
    inverse = jnp.where(used & (jnp.diag(H) + l2 > 0), 1 / (jnp.diag(H) + l2), 0)
    rows = H.reshape(tiles, side, -1)
    within = jnp.triu(
        H.reshape(tiles, side, tiles, side)[jnp.arange(tiles), :, jnp.arange(tiles)], 1
    )
    # Slopes where w + d is above and below zero, and the step that ends at zero.
    above, below, to_zero = (v.astype(H.dtype) for v in (g + l1, g - l1, -w))
    tiled = jnp.stack([above, below, to_zero, inverse]).reshape(4, tiles, side).swapaxes(0, 1)

    def update_tile(t: Array, point: Float[Array, "2 s"]) -> Float[Array, "2 s"]:
        (d, Hd), (above, below, to_zero, inverse) = point.reshape(2, tiles, side)[:, t], tiled[t]
        low, high, A = d - above * inverse, d - below * inverse, within[t]

        def best(Hd: Array, j: Array | slice) -> Array:
            shift = Hd[j] * inverse[j]
            return jnp.clip(to_zero[j], low[j] - shift, high[j] - shift)

        Hd = jax.lax.fori_loop(0, side, lambda j, Hd: Hd + (best(Hd, j) - d[j]) * A[j], Hd)
        new = best(Hd, slice(None))
        change = jnp.matmul(new - d, rows[t], precision="highest")
        d = jax.lax.dynamic_update_slice(point[0], new, (t * side,))
        return jnp.stack([d, point[1] + change + l2 * (d - point[0])])

    def sweep(point: Float[Array, "2 s"], _: None) -> tuple[Array, Array]:
        point = jax.lax.fori_loop(0, (count + side - 1) // side, update_tile, point)
        return point, point

    def full_step(d: Vector) -> Vector:
        return jnp.where(d == to_zero, -w, d)  # Exact zeros, in the precision of w.

    def model(point: Float[Array, "2 s"]) -> Scalar:
        d = full_step(point[0])
        return jnp.sum(d * (g + point[1] / 2) + l1 * (jnp.abs(w + d) - jnp.abs(w)))

    def slope(point: Float[Array, "2 s"]) -> Scalar:
        steepest = Penalty(l1=l1).steepest(w + full_step(point[0]), g + point[1])
        return jnp.sum(steepest**2 * inverse)

    def one_round(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start, _, rounds = carry
        last, points = jax.lax.scan(sweep, start, length=SWEEPS_PER_ROUND)
        leap = _extrapolate(start, points)
        return jnp.where(model(leap) < model(last), leap, last), last, rounds + 1

    origin = jnp.zeros((2, len(w)), H.dtype)
    goal = reduction**2 * slope(origin)
    _, last, _ = jax.lax.while_loop(
        lambda carry: (slope(carry[1]) > goal) & (carry[2] < most_rounds),
        one_round,
        (origin, origin, jnp.int32(0)),
    )
    return full_step(last[0])


def _extrapolate(start: Float[Array, "2 s"], points: Float[Array, "r 2 s"]) -> Float[Array, "2 s"]:
    """The mix of the iterates whose moves cancel best."""
    moves = jnp.diff(points[:, 0], axis=0, prepend=start[:1])
    moves /= jnp.abs(moves).max()
    overlap = jnp.matmul(moves, moves.T, precision="highest")
    overlap += (
        jnp.finfo(overlap.dtype).eps * jnp.trace(overlap) * jnp.eye(len(moves), dtype=moves.dtype)
    )
    mix = jnp.linalg.solve(overlap, jnp.ones(len(moves), moves.dtype))
    return points[-1] + jnp.tensordot(mix / mix.sum(), points - points[-1], 1, precision="highest")
