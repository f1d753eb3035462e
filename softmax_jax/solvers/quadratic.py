"""Coordinate descent on  g·d + ½dᵀ(H + l2·I)d + l1·‖w + d‖₁  within bounds.

The solvers cd and prox-newton share it.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.penalty import Penalty

Vector = Float[Array, " s"]
Point = Float[Array, "2 s"]  # A step d, and the change of slope (H + l2·I)d that it makes.

# Coordinates are updated one by one inside a tile, and the rest hear of it in one product.
TILE = 32
CG_STEPS = 18
REDUCTION, MOST_ROUNDS = 0.02, 40  # A step shrinks the slope by this factor, or takes these rounds.


def padded_size(size: int) -> int:
    """The least length from `size` up that `descend` accepts."""
    return size if size <= TILE else size + -size % TILE


def descend(
    H: Float[Array, "s s"], g: Vector, w: Vector, penalty: Penalty, count: Int[Array, ""] | int
) -> Vector:
    """A step d in the first `count` coordinates that shrinks the slope by `REDUCTION`.

    Coordinate j moves to its exact minimum, soft(z − slope/Hⱼⱼ, l1/Hⱼⱼ) with z = w + d, so columns
    need no particular norm. The sweeps run in the precision of H, which may be lower than that of
    g: they see only slopes that vanish at the optimum, so rounding vanishes with them. Sweeps
    decide which weights are zero, but crawl among correlated columns; so between two of them the
    other weights take a few conjugate-gradient steps.
    """
    side = min(len(w), TILE)
    tiles, used = len(w) // side, jnp.arange(len(w)) < count
    l1 = jnp.full(len(w), 0 if penalty.l1 is None else penalty.l1, g.dtype)
    l2 = jnp.full(len(w), 0 if penalty.l2 is None else penalty.l2, H.dtype)
    inverse = jnp.where(used & (jnp.diag(H) + l2 > 0), 1 / (jnp.diag(H) + l2), 0)
    rows = H.reshape(tiles, side, -1)
    within = jnp.triu(
        H.reshape(tiles, side, tiles, side)[jnp.arange(tiles), :, jnp.arange(tiles)], 1
    )
    # Slopes where w + d is above and below zero, and the step that ends at zero.
    above, below, to_zero = (v.astype(H.dtype) for v in (g + l1, g - l1, -w))
    lowest, highest = penalty.limits(w)
    to_lowest, to_highest = ((bound - w).astype(H.dtype) for bound in (lowest, highest))
    tiled = jnp.stack([above, below, to_zero, inverse, to_lowest, to_highest])
    tiled = tiled.reshape(-1, tiles, side).swapaxes(0, 1)
    kinks = Penalty(l1=l1, bounds=penalty.bounds)

    def update_tile(t: Array, point: Point) -> Point:
        d, Hd = point.reshape(2, tiles, side)[:, t]
        above, below, to_zero, inverse, to_lowest, to_highest = tiled[t]
        low = d - above * inverse
        high = d - below * inverse
        A = within[t]

        def best(Hd: Array, j: Array | slice) -> Array:
            shift = Hd[j] * inverse[j]
            step = jnp.clip(to_zero[j], low[j] - shift, high[j] - shift)
            return step if penalty.bounds is None else jnp.clip(step, to_lowest[j], to_highest[j])

        Hd = jax.lax.fori_loop(0, side, lambda j, Hd: Hd + (best(Hd, j) - d[j]) * A[j], Hd)
        new = best(Hd, slice(None))
        change = jnp.matmul(new - d, rows[t], precision="highest")
        d = jax.lax.dynamic_update_slice(point[0], new, (t * side,))
        return jnp.stack([d, point[1] + change + l2 * (d - point[0])])

    def full_step(d: Vector) -> Vector:
        """In the precision of w, so that it ends exactly at zero or on a bound."""
        ends = [d == to_zero, d <= to_lowest, d >= to_highest]
        return jnp.select(ends, [-w, lowest - w, highest - w], d)

    def reached(d: Vector) -> Vector:
        return jnp.select([d <= to_lowest, d >= to_highest], [lowest, highest], w + full_step(d))

    def steepest(point: Point) -> Vector:
        return kinks.steepest(reached(point[0]), g + point[1])

    def model(point: Point) -> Scalar:
        d = full_step(point[0])
        return jnp.sum(d * (g + point[1] / 2) + l1 * (jnp.abs(w + d) - jnp.abs(w)))

    def times(v: Vector) -> Vector:
        return jnp.matmul(v, H, precision="highest") + l2 * v  # JAX 0.12 is slow at H @ v.

    def along_support(point: Point) -> Point:
        """Towards the minimum among the weights that can move, as far as signs and bounds allow."""
        z = reached(point[0])
        free = inverse * ~kinks.resting(z)
        move = _conjugate_gradients(times, -steepest(point).astype(H.dtype), free)
        stop = jnp.where((l1 > 0) & (z * move[0] < 0), to_zero, jnp.copysign(jnp.inf, move[0]))
        stop = jnp.clip(stop, to_lowest, to_highest)
        room = jnp.where(move[0] == 0, jnp.inf, abs((stop - point[0]) / move[0]))
        d = jnp.where(room < 1, stop, point[0] + move[0])
        clipped = jnp.stack([d, times(d)])
        short = point + jnp.minimum(room.min(), 1) * move
        return jnp.where(model(clipped) < model(short), clipped, short)

    def one_round(carry: tuple[Point, Array]) -> tuple[Point, Array]:
        point, rounds = carry
        point = jax.lax.cond(rounds > 0, along_support, lambda point: point, point)
        return jax.lax.fori_loop(0, (count + side - 1) // side, update_tile, point), rounds + 1

    def slope(point: Point) -> Scalar:
        return jnp.sum(steepest(point) ** 2 * inverse)

    origin = jnp.zeros((2, len(w)), H.dtype)
    goal = REDUCTION**2 * slope(origin)
    point, _ = jax.lax.while_loop(
        lambda c: (slope(c[0]) > goal) & (c[1] < MOST_ROUNDS), one_round, (origin, jnp.int32(0))
    )
    return full_step(point[0])


def _conjugate_gradients(
    times: Callable[[Vector], Vector], residual: Vector, inverse: Vector
) -> Point:
    """A few preconditioned steps towards H⁻¹·residual, where `inverse` is not zero."""

    def step(_: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        point, residual, direction, size_before = carry
        size = jnp.sum(residual**2 * inverse)
        kept = jnp.where(size_before > 0, size / size_before, 0)
        direction = residual * inverse + kept * direction
        image = times(direction)
        bend = jnp.sum(direction * image)
        # Along a direction that H does not bend, only rounding would decide the length.
        usual_bend = jnp.sum(jnp.where(inverse > 0, direction**2 / inverse, 0))
        flat = bend <= 8 * jnp.finfo(bend.dtype).eps * usual_bend
        length = jnp.where(flat, 0, size / bend)
        point += length * jnp.stack([direction, image])
        return point, residual - length * image, direction, size * ~flat

    zero = jnp.zeros_like(residual)
    start = jnp.stack([zero, zero]), residual, zero, zero[0]
    return jax.lax.fori_loop(0, CG_STEPS, step, start)[0]
