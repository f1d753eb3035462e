"""Proximal Newton on a working set, for an L1 penalty with any smooth loss."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from softmax_jax.core.curvature import hessian, hessian_diagonal
from softmax_jax.core.layout import Theta
from softmax_jax.core.linear_systems import made_semidefinite
from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import static
from softmax_jax.solvers.base import Solver, inverse_within
from softmax_jax.solvers.line_search import backtrack
from softmax_jax.solvers.quadratic import descend, padded_size
from softmax_jax.solvers.state import State

LEAST_NEWCOMERS = 64
NEARLY = 0.9  # A zero whose gradient is this close to l1 may well move soon.
ROWS_PER_ENTRY = 4  # Of a sample that is good enough for the model.
CROWDED = 0.95  # Of the capacity.
MOST_CAPACITY = 8192
SMALL = 256  # Up to this many unknowns, the working set is all of them.


class QuadraticModel(NamedTuple):
    """The Hessian on the working set, which is the first `used` of `entries`."""

    entries: Int[Array, " s"]
    used: Int[Array, ""]
    H: Float[Array, "s s"]
    slow_steps: Int[Array, ""]


class ProximalNewton(Solver):
    """Proximal Newton on a working set, the usual solver for an L1 penalty.

    A step minimises a quadratic model plus the L1 term by coordinate descent, then backtracks.
    The model covers the non-zero weights and the zeros with the steepest slopes. BFGS updates keep
    it accurate between rebuilds. Every step takes the whole gradient, so no weight is missed.

    Attributes:
        capacity: The largest working set. With more non-zeros than this, they take turns in
            `solve`. The commands double it as needed, up to 8,192.
    """

    capacity: int = static(default=1024)
    # A lower bound on the rows, if there are enough to sample from; see `planned`.
    least_rows: int = static(default=0, kw_only=True, repr=False)

    name = "prox-newton"
    regularisers = ()
    second_order = True
    descends = True
    wide = False
    float32_tol = 1e-5
    max_iterations = 5_000

    def planned(self, problem: Problem) -> Self:
        rows = int(problem.real_rows)
        entries = min(math.prod(problem.shape), self.capacity)
        if entries <= SMALL or problem.matrix.sparse or rows < 2 * ROWS_PER_ENTRY * entries:
            return self
        return self.replace(least_rows=2 ** (rows.bit_length() - 1))

    def factored_side(self, problem: Problem) -> int:
        return min(math.prod(problem.shape), self.capacity)

    def init(self, problem: Problem, theta: Theta) -> State:
        size, zero = padded_size(min(theta.size, self.capacity)), jnp.int32(0)
        H = jnp.zeros((size, size), _model_dtype(problem))
        return State.at(theta, QuadraticModel(jnp.zeros(size, jnp.int32), zero, H, zero))

    def refresh(self, problem: Problem, state: State) -> State:
        entries, count = self._working_set(problem, state)
        dtype = _model_dtype(problem)
        rough = problem.in_precision(dtype)
        thinning = int(np.clip(self.least_rows // (ROWS_PER_ENTRY * len(entries)), 1, 16))
        H = hessian(rough, state.theta.astype(dtype), entries, count, thinning)
        used = jnp.arange(len(H)) < count
        damping = 32 * rough.rounding * jnp.diag(H) + problem.ridge().ravel()[entries]
        if thinning > 1:  # A sample can miss the few rows in which a column is not zero.
            whole = hessian_diagonal(rough, state.theta.astype(dtype)).ravel()[entries]
            damping += jnp.maximum(0.8 * whole - jnp.diag(H), 0)
        H = jnp.where(used & used[:, None], H + jnp.diag(damping.astype(H.dtype)), 0)
        if problem.loss.conjugate is None:  # It may not be convex, but the model needs a minimum.
            H = made_semidefinite(H)
        return state.replace(
            memory=QuadraticModel(entries, count, H, jnp.int32(0)), passes=state.passes + 1
        )

    def step(self, problem: Problem, state: State) -> State:
        penalty, (entries, count, H, slow_steps) = problem.theta_penalty, state.memory

        def inside(full: Theta) -> Float[Array, " s"]:
            return jnp.where(jnp.arange(len(entries)) < count, full.ravel()[entries], 0)

        def slopes(point: State) -> Float[Array, " s"]:
            return inside(penalty.smooth_gradient(point.theta, point.gradient))

        w = inside(state.theta)
        kinks = Penalty(inside(problem.lasso()), bounds=jax.tree.map(inside, penalty.bounds))
        step = descend(H, slopes(state), w, kinks, count)
        direction = jnp.zeros_like(state.theta.ravel()).at[entries].add(step)
        moved = backtrack(problem, state, direction.reshape(problem.shape))

        before, after = (penalty.steepest(p.theta, p.gradient) ** 2 for p in (state, moved))
        slow_steps += inside(after).sum() > 0.1 * inside(before).sum()
        # The working set is outdated once most of the remaining slope lies outside it.
        outgrown = after.sum() > 2 * inside(after).sum()
        H = _bfgs_update(H, inside(moved.theta) - w, slopes(moved) - slopes(state))
        stale = outgrown | (slow_steps >= (1 if state.theta.size <= SMALL else 3)) | (count == 0)
        return moved.replace(memory=QuadraticModel(entries, count, H, slow_steps), stale=stale)

    def inverse_curvature(
        self, problem: Problem, state: State, moving: Bool[Array, "k d"]
    ) -> Partial:
        if state.theta.size <= SMALL:
            return super().inverse_curvature(problem, state, moving)
        entries, count, H, _ = state.memory
        modelled = moving.ravel()[entries] & (jnp.arange(len(entries)) < count)
        outside = moving.ravel().at[jnp.where(modelled, entries, moving.size)].set(False)
        diagonal = hessian_diagonal(problem, state.theta) + problem.ridge()
        rest = jnp.where(outside.reshape(moving.shape) & (diagonal > 0), 1 / diagonal, 0)
        return Partial(_with_diagonal, inverse_within(H, entries, modelled), rest)

    def outgrown(self, state: State) -> bool:
        could_grow = self.capacity < min(state.theta.size, MOST_CAPACITY)
        return could_grow and int(np.count_nonzero(state.theta)) >= CROWDED * self.capacity

    def enlarged(self) -> Self:
        return self.replace(capacity=2 * self.capacity)

    def _working_set(self, problem: Problem, state: State) -> tuple[Int[Array, " s"], Array]:
        theta, size = state.theta, len(state.memory.entries)
        places = jnp.arange(size, dtype=jnp.int32)
        if theta.size <= min(SMALL, size):
            return jnp.minimum(places, theta.size - 1), jnp.int32(theta.size)
        penalty = problem.theta_penalty
        slope = penalty.subgradient(theta, state.gradient)  # The penalty can pull off a bound.
        pull = jnp.abs(slope) - jnp.where(theta == 0, NEARLY * problem.lasso(), 0)
        pull = jnp.where(penalty.blocked(theta, slope), 0, pull)
        held = ~penalty.resting(theta)
        newcomers = jnp.minimum(
            jnp.sum(~held & (pull > 0)), jnp.maximum(held.sum(), LEAST_NEWCOMERS)
        )
        count = jnp.minimum(held.sum() + newcomers, min(size, theta.size)).astype(jnp.int32)
        urgency = jnp.abs(penalty.steepest(theta, state.gradient))
        score = jnp.where(held.sum() < CROWDED * size, jnp.where(held, jnp.inf, pull), urgency)
        best = jax.lax.top_k(score.ravel().astype(jnp.float32), min(size, theta.size))[1]
        best = jnp.pad(best, (0, size - len(best)))
        return jnp.sort(jnp.where(places < count, best, theta.size - 1)), count


def _with_diagonal(inverse: Partial, diagonal: Theta, v: Theta) -> Theta:
    return inverse(v) + diagonal * v


def _model_dtype(problem: Problem) -> jnp.dtype:
    """A large model need only be roughly right: the gradient decides where the steps end."""
    return problem.dtype if math.prod(problem.shape) <= SMALL else jnp.dtype(jnp.float32)


def _bfgs_update(
    H: Float[Array, "s s"], s: Float[Array, " s"], y: Float[Array, " s"]
) -> Float[Array, "s s"]:
    """The nearest matrix to H that takes s to y, unless s and y are too unlike H to trust."""
    length = jnp.abs(s).max()
    s, y = (s / length).astype(H.dtype), (y / length).astype(H.dtype)
    Hs = jnp.matmul(s, H, precision="highest")
    modelled, seen = jnp.sum(s * Hs), jnp.sum(s * y)
    trusted = (seen > 0.05 * modelled) & (seen < 20 * modelled)
    up, down = (jnp.where(trusted, v / jnp.sqrt(c), 0) for v, c in ((y, seen), (Hs, modelled)))
    return H + up * up[:, None] - down * down[:, None]
