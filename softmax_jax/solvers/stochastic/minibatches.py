"""Which rows each minibatch holds: a pure function of the seed and the epoch.

So a trial in a sweep sees the batches that it would see alone, and a resumed run those of an
unbroken one, on any device and JAX version.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, Real, UInt32

from softmax_jax.core.layout import Intercepts, Theta
from softmax_jax.core.matrix.rows import Stream
from softmax_jax.core.penalty import Weights
from softmax_jax.core.problem import Problem, Terms
from softmax_jax.solvers.repeat import repeat
from softmax_jax.solvers.stochastic.augmentation import augmented

Sampling = Literal["shuffle", "order", "replacement"]
# From a batch's place in its epoch, a problem that holds it, its rows there and a carry, the next.
Update = Callable[[Int[Array, ""], Problem, Int[Array, " b"], Any], Any]
# Each use of the seed has its own stream of keys. An optimizer that splits the seed's own key gets
# the streams 0, 1, 2 and so on.
SOLVER_STREAM, AUGMENTATION_STREAM = 2**30, 2**30 + 1


class Batches(NamedTuple):
    """The minibatches of an epoch, of which those from `first` up to `last` are to be taken."""

    rows: Int[Array, "steps b"]
    shares: Float[Array, "steps b"]
    first: Int[Array, ""]
    last: Int[Array, ""]


class Minibatch(NamedTuple):
    """The rows of one update, as `StochasticSolver.epoch` hands them to a solver.

    Attributes:
        problem: The whole problem.
        held: A problem that has these rows in memory. It is another one if they were streamed or
            augmented.
        rows: Their numbers in `held`.
        shares: Their weights, which make `gradient` an unbiased estimate of the full one. Without
            sample weights, each is 1/b.
        distinct: Whether no row can occur twice.
        is_whole: Whether they are just the rows of the whole problem.
        number: How many minibatches came before it, in all epochs.
        seed: That of the run.
    """

    problem: Problem
    held: Problem
    rows: Int[Array, " b"]
    shares: Float[Array, " b"]
    distinct: bool
    is_whole: bool
    number: Int[Array, ""]
    seed: Int[ArrayLike, ""]

    @property
    def X(self) -> Float[Array, "b n"]:
        """The rows, dense and in the units of training."""
        return jnp.asarray(self._alone().X)

    @property
    def y(self) -> Real[Array, "b ..."]:
        """Their targets."""
        return self.held.given_targets(self.rows)

    @property
    def key(self) -> Key[Array, ""]:
        """A random key of this batch's own."""
        return self._key(SOLVER_STREAM)

    def gradient(self, theta: Theta) -> Theta:
        """The gradient of the mean loss over these rows, without the penalty."""
        return self.problem.join(*self.terms(*self.problem.split(theta))[1])

    def example_gradients(self, theta: Theta) -> Float[Array, "b k d"]:
        """The gradient of each row's own loss. Weighted by `shares`, they sum to `gradient`."""
        alone = self._alone()
        W, b = self.problem.split(theta)
        one = jnp.ones(1, theta.dtype)

        def of_row(row: Int[Array, ""]) -> Theta:
            return alone.join(*alone.batch_terms(row[None], one, W, b, distinct=True)[1])

        return jax.vmap(of_row)(jnp.arange(len(self.rows)))

    def terms(self, W: Weights, b: Intercepts) -> Terms:
        """That mean loss, and its gradient in the weights and in the intercepts."""
        problem = self.problem
        if not self.is_whole:
            return self.held.batch_terms(self.rows, self.shares, W, b, self.distinct)
        loss, gradient = problem.loss_and_gradient(problem.join(W, b))
        return loss, problem.split(gradient)

    def augmented(self, augment: Callable[..., Any]) -> "Minibatch":
        """The minibatch that a user's function makes of this one."""
        held = augmented(self._alone(), augment, self._key(AUGMENTATION_STREAM))
        return self._replace(held=held, rows=jnp.arange(held.rows), distinct=True, is_whole=False)

    def _alone(self) -> Problem:
        return self.held.of_rows(self.rows, self.distinct)

    def _key(self, stream: int) -> Key[Array, ""]:
        return jax.random.fold_in(
            jax.random.fold_in(jax.random.key(self.seed), stream), self.number
        )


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


def each_batch(
    problem: Problem,
    update: Update,
    carry: Any,
    rows: Int[Array, "steps b"],
    first: Int[Array, ""],
    last: Int[Array, ""],
) -> Any:
    """The carry after an update for some lines of `rows`. Streamed rows arrive many at a time."""
    stream, (steps, size) = problem.matrix.values, rows.shape
    if not isinstance(stream, Stream) or problem.mesh is not None:
        return repeat(
            lambda i, carry: update(i, problem, rows[i], carry), carry, first, last, steps
        )
    each = min(steps, max(1, stream.source.chunk_rows // size))

    def rows_from(start: Array) -> Int[Array, " fetched"]:
        places = start + jnp.arange(each)
        return jnp.where((places < last)[:, None], rows[jnp.minimum(places, steps - 1)], -1).ravel()

    def fetched(group: Array, carry: Any) -> Any:
        start = first + group * each
        wanted = rows_from(start)
        values = stream.take(wanted, rows_from(start + each))
        y, offset = jax.tree.map(lambda v: jnp.asarray(v)[wanted], (problem.y, problem.offset))
        held = problem.replace(X=problem.matrix.replace(values=values), y=y, offset=offset)

        def from_held(i: Array, carry: Any) -> Any:
            return update(i, held, (i - start) * size + jnp.arange(size), carry)

        return repeat(from_held, carry, start, jnp.minimum(start + each, last), each)

    return repeat(fetched, carry, 0, -((first - last) // each), math.ceil(steps / each))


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
