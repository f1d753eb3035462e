"""L-BFGS, started at each step from a preconditioner instead of the identity."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import static
from softmax_jax.solvers import preconditioner
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.line_search import backtrack
from softmax_jax.solvers.state import State

KEPT_PAIRS = 3  # Older ones describe the curvature that a refresh has just replaced.
# The preconditioner is rebuilt at doubling intervals, if the objective has fallen by a notable
# share since the last time or if the interval is long.
FIRST_INTERVAL, LONG_INTERVAL = 4, 40
FIRST_FALL, NOTABLE_FALL = 0.15, 0.02  # A warm start inherits one that is nearly right.
# Along a path it is rebuilt once it has served this many steps; the more it costs, the later.
INHERITED_STEPS = {"blocks": LONG_INTERVAL, "shared": 8, "diagonal": 8}


class Pairs(NamedTuple):
    """A ring of recent steps s and changes of gradient y, and notes on the last refresh."""

    s: Float[Array, "pairs k d"]
    y: Float[Array, "pairs k d"]
    usable: Bool[Array, " pairs"]
    built_at: Int[Array, ""]
    objective_then: Float[Array, ""]
    inherited: Int[Array, ""]  # Steps that the preconditioner served under earlier penalties.


class LBFGS(Solver):
    """One pass per step, and few steps, because the preconditioner knows most of the Hessian.

    Attributes:
        pairs: How many steps it remembers: by default 16, or 5 where they cost as much as a pass.
        preconditioner: "blocks", "shared" or "diagonal"; by default the best that fits and pays.
    """

    pairs: int | None = static(default=None)
    preconditioner: str | None = static(default=None)

    name = "lbfgs"
    handles_l1 = False
    regularisers = ("smooth",)
    second_order = True
    float32_tol = 1e-8
    max_iterations = 5_000

    def kind(self, problem: Problem) -> str:
        """Which preconditioner to use."""
        return self.preconditioner or preconditioner.best_kind(problem)

    def init(self, problem: Problem, theta: Theta) -> State:
        costly = math.prod(problem.shape) > 500_000 and (
            problem.matrix.sparse or problem.rows < 5000
        )
        pairs = self.pairs or (5 if costly else 16)
        ring, inf = (
            jnp.zeros((pairs, *theta.shape), problem.matrix.product_dtype),
            jnp.full((), jnp.inf, theta.dtype),
        )
        memory = Pairs(ring, ring, jnp.zeros(pairs, bool), jnp.int32(0), inf, jnp.int32(0))
        theta = problem.without_shift(theta)
        state = State.at(theta, memory, preconditioner.empty(problem, self.kind(problem)))
        return state.replace(stale=jnp.bool_(True))

    def warm(self, problem: Problem, theta: Theta, earlier: State) -> State:
        state = self.init(problem, theta)
        age = earlier.memory.inherited + earlier.iteration - earlier.memory.built_at
        return state.replace(
            memory=state.memory._replace(inherited=age),
            curvature=earlier.curvature,
            stale=age >= INHERITED_STEPS[self.kind(problem)],
        )

    def refresh(self, problem: Problem, state: State) -> State:
        usable = state.memory.usable.at[_newest_first(state)[KEPT_PAIRS:]].set(False)
        memory = state.memory._replace(
            usable=usable,
            built_at=state.iteration,
            objective_then=state.objective,
            inherited=jnp.int32(0),
        )
        curvature = state.curvature.rebuilt(_with_ridge_only(problem, state.theta), state.theta)
        return state.replace(memory=memory, curvature=curvature, passes=state.passes + 1)

    def step(self, problem: Problem, state: State) -> State:
        memory = state.memory
        moved = backtrack(problem, state, self.direction(problem, state))
        s, y = moved.theta - state.theta, self.slope_change(problem, state, moved)
        place = state.iteration % len(memory.usable)
        memory = memory._replace(
            s=memory.s.at[place].set(s.astype(memory.s.dtype)),
            y=memory.y.at[place].set(y.astype(memory.y.dtype)),
            # After a step that could not lower F, all pairs are forgotten.
            usable=memory.usable.at[place].set(True) & s.any(),
            objective_then=jnp.where(state.iteration == 0, moved.objective, memory.objective_then),
        )
        steps = state.iteration - memory.built_at
        fell = (
            memory.objective_then
            > (1 + jnp.where(memory.built_at, NOTABLE_FALL, FIRST_FALL)) * moved.objective
        )
        stale = (steps >= FIRST_INTERVAL + memory.built_at) & (fell | (steps >= LONG_INTERVAL))
        return moved.replace(memory=memory, stale=stale)

    def direction(self, problem: Problem, state: State) -> Theta:
        """Where to step."""
        slope = problem.theta_penalty.smooth_gradient(state.theta, state.gradient)
        return -problem.without_shift(self.inverse_hessian_times(problem, state, slope))

    def slope_change(self, problem: Problem, before: State, after: State) -> Theta:
        """The change over a step in the gradient of the terms whose curvature is to be learned."""
        penalty = problem.theta_penalty
        old, new = (penalty.smooth_gradient(p.theta, p.gradient) for p in (before, after))
        return new - old

    def precondition(self, problem: Problem, state: State, q: Theta) -> Theta:
        """The guess at H⁻¹q that the remembered steps then correct."""
        return state.curvature.solve(q)

    def inverse_curvature(
        self, problem: Problem, state: State, moving: Bool[Array, "k d"]
    ) -> Partial:
        return Partial(type(self).inverse_hessian_times, self, problem, state, moving=moving)

    def inverse_hessian_times(
        self, problem: Problem, state: State, q: Theta, moving: Bool[Array, "k d"] | None = None
    ) -> Theta:
        """The two-loop recursion of Nocedal (1980), over all entries or only the `moving` ones."""
        memory, order = state.memory, _newest_first(state)

        def pair(i: Array) -> tuple[Theta, Theta]:
            s, y = memory.s[i], memory.y[i]
            return (s, y) if moving is None else (s * moving, y * moving)

        def backward(q: Theta, i: Array) -> tuple[Theta, Any]:
            s, y = pair(i)
            bend = jnp.sum(s * y)
            rho = jnp.where(memory.usable[i] & (bend > jnp.finfo(bend.dtype).tiny), 1 / bend, 0)
            alpha = rho * jnp.sum(s * q)
            return q - alpha * y, (alpha, rho)

        def forward(r: Theta, entry: tuple[Array, Array, Array]) -> tuple[Theta, None]:
            (s, y), (alpha, rho) = pair(entry[0]), entry[1:]
            return r + (alpha - rho * jnp.sum(y * r)) * s, None

        q, found = jax.lax.scan(backward, q.astype(memory.s.dtype), order)
        alphas, rhos = found
        y = pair(order[0])[1]
        precondition = functools.partial(self.precondition, problem, state)
        r, guess = jax.vmap(precondition)(jnp.stack([q, y])).astype(q.dtype)
        scale = jnp.where(rhos[0] > 0, 1 / (rhos[0] * jnp.sum(y * guess)), 1)
        r = jax.lax.scan(forward, scale * r, (order, alphas, rhos), reverse=True)[0]
        return r.astype(state.theta.dtype)


def _with_ridge_only(problem: Problem, theta: Theta) -> Problem:
    """A preconditioner knows only the L2 term, so a regulariser's typical curvature joins that."""
    if not problem.penalty.has_smooth_regulariser:
        return problem
    W = problem.split(theta)[0]
    probe = jnp.sign(jnp.sin(jnp.arange(1, W.size + 1, dtype=W.dtype) ** 2)).reshape(W.shape)
    bend = jax.jvp(lambda W: problem.penalty.smooth_gradient(W, 0 * W), (W,), (probe,))[1]
    return problem.replace(penalty=Penalty(l2=jnp.fmax(jnp.mean(probe * bend), 0)))


def _newest_first(state: State) -> Int[Array, " pairs"]:
    pairs = len(state.memory.usable)
    return (state.iteration - 1 - jnp.arange(pairs)) % pairs
