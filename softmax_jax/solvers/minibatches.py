"""Which rows each minibatch holds: a pure function of the seed and the epoch.

So a trial in a sweep sees the batches that it would see alone, and a resumed run those of an
unbroken one, on any device and JAX version.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from softmax_jax.core.matrix.rows import Stream
from softmax_jax.core.penalty import Weights
from softmax_jax.core.problem import Intercepts, Problem, Terms, Theta

Sampling = Literal["shuffle", "order", "replacement"]
# From a problem that holds the batch, the state, and the batch's rows and shares, the next state.
Update = Callable[[Problem, Any, Int[Array, " b"], Float[Array, " b"]], Any]


class Minibatch(NamedTuple):
    """Some rows, as a stochastic solver sees them.

    Attributes:
        problem: The whole problem.
        held: A problem that has these rows in memory. It is another one if the data is streamed.
        rows: Their numbers in `held`.
        shares: Their weights, which make `gradient` an unbiased estimate of the full one.
        distinct: Whether no row can occur twice.
        number: How many minibatches came before it, in all epochs.
    """

    problem: Problem
    held: Problem
    rows: Int[Array, " b"]
    shares: Float[Array, " b"]
    distinct: bool
    number: Int[Array, ""]

    def gradient(self, theta: Theta) -> Theta:
        """The gradient of the mean loss over these rows, without the penalty."""
        return self.problem.join(*self.terms(*self.problem.split(theta))[1])

    def terms(self, W: Weights, b: Intercepts) -> Terms:
        """That mean loss, and its gradient in the weights and in the intercepts."""
        problem = self.problem
        if len(self.rows) < problem.rows or not self.distinct:
            return self.held.batch_terms(self.rows, self.shares, W, b, self.distinct)
        loss, gradient = problem.loss_and_gradient(problem.join(W, b))
        return loss, problem.split(gradient)


def epoch_batches(
    rows: int, size: int, sampling: Sampling, seed: Int[ArrayLike, ""], epoch: Int[ArrayLike, ""]
) -> tuple[Int[Array, "steps size"], Bool[Array, "steps size"]]:
    """An epoch's row numbers, a batch per line, and which are real: the last line is padded."""
    key = _mix(_mix(jnp.asarray(seed).astype(jnp.uint32) + 1) + jnp.asarray(epoch, jnp.uint32))
    order = jnp.arange(rows, dtype=jnp.uint32)
    if sampling == "shuffle":
        order = _shuffle(order, key)
    elif sampling == "replacement":
        order = _mix(_mix(order + key) ^ key) % rows
    order = jnp.pad(order.astype(jnp.int32), (0, -rows % size))
    return order.reshape(-1, size), (jnp.arange(len(order)) < rows).reshape(-1, size)


def scan_batches(
    problem: Problem,
    update: Update,
    state: Any,
    rows: Int[Array, "steps b"],
    shares: Float[Array, "steps b"],
) -> Any:
    """The state after an update per batch. Streamed rows arrive many batches at a time."""

    def scan(held: Problem, state: Any, rows: Array, shares: Array) -> Any:
        return jax.lax.scan(
            lambda state, batch: (update(held, state, *batch), None), state, (rows, shares)
        )[0]

    stream, (steps, size) = problem.matrix.values, rows.shape
    if not isinstance(stream, Stream) or problem.mesh is not None:
        return scan(problem, state, rows, shares)

    def fetched(state: Any, group: tuple[Array, ...]) -> tuple[Any, None]:
        rows, shares, upcoming = group
        values = stream.take(rows.ravel(), upcoming.ravel())
        y, offset = (
            None if v is None else jnp.asarray(v)[rows.ravel()] for v in (problem.y, problem.offset)
        )
        held = problem.replace(X=problem.matrix.replace(values=values), y=y, offset=offset)
        return scan(held, state, jnp.arange(rows.size).reshape(rows.shape), shares), None

    each = min(steps, max(1, stream.source.chunk_rows // size))
    whole = steps - steps % each
    groups = [
        part[:whole].reshape(-1, each, size) for part in (rows, shares, jnp.roll(rows, -each, 0))
    ]
    state = jax.lax.scan(fetched, state, tuple(groups))[0]
    return state if whole == steps else fetched(state, (rows[whole:], shares[whole:], rows[:0]))[0]


def _shuffle(order: UInt32[Array, " m"], key: UInt32[Array, ""]) -> UInt32[Array, " m"]:
    """The swap-or-not shuffle of Hoang, Morris and Rogaway (2012).

    Each round pairs x with (pivot − x) mod m, and a coin that both see decides whether they swap.
    On a processor this is many times faster than the sorts of `jax.random.permutation`.
    """
    m = len(order)

    def swap(turn: Int[Array, ""], x: UInt32[Array, " m"]) -> UInt32[Array, " m"]:
        salt = _mix(key + _mix(jnp.asarray(turn, jnp.uint32) + 1))
        pivot = salt % m
        partner = jnp.where(x <= pivot, pivot - x, pivot + m - x)
        return jnp.where(_mix(jnp.maximum(x, partner) ^ _mix(salt)) >> 31, partner, x)

    return jax.lax.fori_loop(0, 16 + 2 * math.ceil(math.log2(m)), swap, order)


def _mix(x: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """A bijection whose output bits each depend on all input bits (MurmurHash3's constants)."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ (x >> shift)) * jnp.uint32(factor)
    return x ^ (x >> 16)
