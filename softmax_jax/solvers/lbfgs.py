"""L-BFGS, started at each step from a preconditioner instead of the identity."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import static
from softmax_jax.solvers import preconditioner
from softmax_jax.solvers.base import Solver, State
from softmax_jax.solvers.line_search import backtrack
from softmax_jax.solvers.newton import without_shift

KEPT_PAIRS = 3  # Older ones describe the curvature that a refresh has just replaced.
# The preconditioner is rebuilt at doubling intervals, while the objective still moves or the
# steps drag on.
FIRST_INTERVAL, NOTABLE_FALL, LONG_INTERVAL = 4, 0.02, 40


class Pairs(NamedTuple):
    """A ring of recent steps s and changes of gradient y."""

    s: Float[Array, "pairs k d"]
    y: Float[Array, "pairs k d"]
    rho: Float[Array, " pairs"]  # 1/(s·y), or 0 for an empty place.
    built_at: Int[Array, ""]
    objective_then: Float[Array, ""]


class LBFGS(Solver):
    """One pass per step, and few steps, because the preconditioner knows most of the Hessian.

    Attributes:
        pairs: How many steps it remembers.
        preconditioner: "blocks", "shared" or "diagonal"; by default the best that fits and pays.
    """

    pairs: int = static(default=16)
    preconditioner: str | None = static(default=None)

    name = "lbfgs"
    handles_l1 = False
    second_order = True
    float32_tol = 1e-8
    max_iterations = 5_000

    def init(self, problem: Problem, theta: Theta) -> State:
        ring = jnp.zeros((self.pairs, *theta.shape), problem.matrix.product_dtype)
        inf = jnp.full((), jnp.inf, theta.dtype)
        memory = Pairs(ring, ring, jnp.zeros(self.pairs, theta.dtype), jnp.int32(0), inf)
        curvature = preconditioner.empty(problem, self.preconditioner)
        state = State.at(without_shift(problem, theta), memory, curvature)
        return state.replace(stale=jnp.bool_(True))

    def warm(self, problem: Problem, theta: Theta, earlier: State) -> State:
        return self.init(problem, theta).replace(
            curvature=earlier.curvature, stale=jnp.bool_(False)
        )

    def refresh(self, problem: Problem, state: State) -> State:
        age = (state.iteration - 1 - jnp.arange(self.pairs)) % self.pairs
        memory = state.memory._replace(
            rho=jnp.where(age < KEPT_PAIRS, state.memory.rho, 0),
            built_at=state.iteration,
            objective_then=state.objective,
        )
        curvature = state.curvature.rebuilt(problem, state.theta)
        return state.replace(memory=memory, curvature=curvature, passes=state.passes + 1)

    def step(self, problem: Problem, state: State) -> State:
        penalty, memory = problem.theta_penalty, state.memory
        before = penalty.smooth_gradient(state.theta, state.gradient)
        moved = backtrack(problem, state, -self._inverse_hessian_times(problem, state, before))
        s = moved.theta - state.theta
        y = penalty.smooth_gradient(moved.theta, moved.gradient) - before
        sy, place = jnp.vdot(s, y), state.iteration % self.pairs
        # A step that found no way down empties the ring, and the next one starts afresh.
        rho = jnp.where(s.any(), memory.rho, 0).at[place].set(jnp.where(sy > 0, 1 / sy, 0))
        memory = memory._replace(
            s=memory.s.at[place].set(s.astype(memory.s.dtype)),
            y=memory.y.at[place].set(y.astype(memory.y.dtype)),
            rho=rho,
            objective_then=jnp.where(state.iteration == 0, moved.objective, memory.objective_then),
        )
        steps = state.iteration - memory.built_at
        fell = memory.objective_then > (1 + NOTABLE_FALL) * moved.objective
        stale = (steps >= FIRST_INTERVAL + memory.built_at) & (fell | (steps >= LONG_INTERVAL))
        return moved.replace(memory=memory, stale=stale)

    def _inverse_hessian_times(self, problem: Problem, state: State, q: Theta) -> Theta:
        """The two-loop recursion of Nocedal (1980)."""
        s, y, rho = state.memory[:3]
        newest_first = (state.iteration - 1 - jnp.arange(self.pairs)) % self.pairs

        def backward(q: Theta, i: Array) -> tuple[Theta, Array]:
            alpha = rho[i] * jnp.sum(s[i] * q)
            return q - alpha * y[i], alpha

        def forward(r: Theta, pair: tuple[Array, Array]) -> tuple[Theta, None]:
            i, alpha = pair
            return r + (alpha - rho[i] * jnp.sum(y[i] * r)) * s[i], None

        q, alphas = jax.lax.scan(backward, q, newest_first)
        last = newest_first[0]
        r, guess = jax.vmap(state.curvature.solve)(jnp.stack([q, y[last]]))
        scale = jnp.where(rho[last] > 0, 1 / (rho[last] * jnp.sum(y[last] * guess)), 1)
        r = without_shift(problem, scale * r)
        return jax.lax.scan(forward, r, (newest_first, alphas), reverse=True)[0]
