"""L-BFGS, started at each step from a preconditioner instead of the identity."""

import functools
import math
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from softmax_jax.core.layout import Theta
from softmax_jax.core.linear_systems import irregular
from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import static
from softmax_jax.errors import InputError
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.line_search import backtrack
from softmax_jax.solvers.preconditioners import choice
from softmax_jax.solvers.state import State

KEPT_PAIRS = 3  # Older ones describe the curvature that a refresh has just replaced.
# The preconditioner is rebuilt at doubling intervals, if the objective has fallen by a notable
# share since the last time or if the interval is long.
FIRST_INTERVAL, LONG_INTERVAL = 6, 40
FIRST_FALL, NOTABLE_FALL = 0.15, 0.02  # A warm start inherits one that is nearly right.
NEARLY_THERE = 1e-5  # Once a step gains less than this share, few steps are left to save.
# Along a path it is rebuilt once it has served this many steps; the more it costs, the later.
INHERITED_STEPS = {"blocks": LONG_INTERVAL, "rows": 16, "shared": 8, "centred": 8, "diagonal": 8}
BEST_LENGTH, MOST_GROWTH = 1.15, 2  # Steps that fall a little short need no second try.
FRESH_SCALE = 0.4  # The most after a refresh: a preconditioner leaves out some of the curvature.
_times = functools.partial(jnp.matmul, precision="highest")


class Pairs(NamedTuple):
    """A ring of recent steps s and changes of gradient y, and notes on the last refresh."""

    s: Float[Array, "pairs size"]
    y: Float[Array, "pairs size"]
    products: Float[Array, "pairs pairs"]  # sᵢ·yⱼ, wherever pair i is not newer than pair j.
    usable: Bool[Array, " pairs"]
    scale: Float[Array, ""]  # What the preconditioner is multiplied by.
    built_at: Int[Array, ""]
    objective_then: Float[Array, ""]
    inherited: Int[Array, ""]  # Steps that the preconditioner served under earlier penalties.


class LBFGS(Solver):
    """Preconditioned L-BFGS, the usual solver for large smooth problems.

    A step takes one pass. Few are needed, because the preconditioner knows most of the Hessian.

    Attributes:
        pairs: How many steps it remembers: by default 16, and 8 or 5 where they cost more than
            they gain.
        preconditioner: "blocks", "rows", "shared", "centred" or "diagonal". By default it is the
            one that should be fastest.
    """

    pairs: int | None = static(default=None)
    preconditioner: str | None = static(default=None)

    name = "lbfgs"
    handles_l1 = False
    regularisers = ("smooth",)
    second_order = True
    descends = True
    float32_tol = 1e-8
    max_iterations = 5_000
    # Whether a step holds some weights still. That needs the diagonal preconditioner.
    holds_weights: ClassVar[bool] = False

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.holds_weights and self.preconditioner not in (None, "diagonal"):
            raise InputError(f"The solver {self.name} takes only the diagonal preconditioner.")

    @property
    def uses_row_span(self) -> bool:
        return not (self.holds_weights or self.has_users_code)

    def kind(self, problem: Problem) -> str:
        """Which preconditioner to use."""
        return "diagonal" if self.holds_weights else choice.best_kind(problem, self.preconditioner)

    def planned(self, problem: Problem) -> Self:
        kind, is_wide = self.kind(problem), math.prod(problem.shape) > 500_000
        costly = is_wide and (problem.matrix.sparse or problem.real_rows < 5000)
        pairs = 5 if costly else 8 if kind == "rows" else 16
        return self.replace(pairs=self.pairs or pairs, preconditioner=kind)

    def factored_side(self, problem: Problem) -> int:
        is_diagonal = self.kind(problem) in ("centred", "diagonal")
        return 0 if is_diagonal else problem.shape[1]

    def init(self, problem: Problem, theta: Theta) -> State:
        pairs = self.pairs or self.planned(problem).pairs
        assert pairs is not None
        ring = jnp.zeros((pairs, theta.size), problem.matrix.product_dtype)
        products = jnp.zeros((pairs, pairs), ring.dtype)
        usable = jnp.zeros(pairs, bool)
        inf, zero = jnp.full((), jnp.inf, theta.dtype), jnp.int32(0)
        memory = Pairs(ring, ring, products, usable, jnp.ones((), ring.dtype), zero, inf, zero)
        curvature = choice.empty(problem, self.kind(problem))
        state = State.at(problem.without_shift(theta), memory, curvature)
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
            scale=jnp.where(usable.any(), jnp.minimum(state.memory.scale, FRESH_SCALE), 1),
            built_at=state.iteration,
            objective_then=state.objective,
            inherited=jnp.int32(0),
        )
        # A slow fit may owe that to outliers in what the first preconditioner kept for the others.
        afresh = state.iteration >= LONG_INTERVAL
        ridge_only = _with_ridge_only(problem, state.theta)
        curvature = state.curvature.rebuilt(ridge_only, state.theta, afresh)
        return state.replace(memory=memory, curvature=curvature, passes=state.passes + 1)

    def step(self, problem: Problem, state: State) -> State:
        memory = state.memory
        direction = self.direction(problem, state)
        moved = backtrack(problem, state, direction)
        s = moved.theta - state.theta
        y = self.slope_change(problem, state, moved)
        scale = _rescaled(problem, state, direction, s, y)
        s, y = (change.astype(memory.s.dtype).ravel() for change in (s, y))
        place = state.iteration % len(memory.usable)
        S = jax.lax.dynamic_update_index_in_dim(memory.s, s, place, 0)
        products = _times(S, y)
        memory = memory._replace(
            s=S,
            y=jax.lax.dynamic_update_index_in_dim(memory.y, y, place, 0),
            products=memory.products.at[:, place].set(products),
            scale=scale,
            # After a step that could not lower F, all pairs are forgotten.
            usable=memory.usable.at[place].set(True) & (products[place] != 0),
            objective_then=jnp.where(state.iteration == 0, moved.objective, memory.objective_then),
        )
        steps = state.iteration - memory.built_at
        notable = jnp.where(memory.built_at, NOTABLE_FALL, FIRST_FALL)
        fell = memory.objective_then > (1 + notable) * moved.objective
        fell &= state.objective > (1 + NEARLY_THERE) * moved.objective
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
        """The two-loop recursion of Nocedal (1980), over all entries or only the `moving` ones.

        Its loops run on the pairs' products with one another, so each ring is read only twice.
        """
        memory, order = state.memory, _newest_first(state)
        S, Y, products = memory.s, memory.y, memory.products

        def within(v: Float[Array, " size"]) -> Float[Array, " size"]:
            return v if moving is None else jnp.where(moving.ravel(), v, 0)

        if moving is not None:
            products = jax.lax.map(lambda y: _times(S, within(y)), Y).T
        bends = jnp.diag(products)
        rho = jnp.where(memory.usable & (bends > jnp.finfo(S.dtype).tiny), 1 / bends, 0)
        flat = q.astype(S.dtype).ravel()

        def backward(alpha: Float[Array, " pairs"], i: Array) -> tuple[Array, None]:
            return alpha.at[i].set(rho[i] * (along_steps[i] - jnp.sum(products[i] * alpha))), None

        def forward(gain: Float[Array, " pairs"], i: Array) -> tuple[Array, None]:
            beta = rho[i] * (along_changes[i] + jnp.sum(products[:, i] * gain))
            return gain.at[i].set(alpha[i] - beta), None

        along_steps = _times(S, within(flat))
        alpha = jax.lax.scan(backward, jnp.zeros_like(rho), order)[0]
        rest = (flat - within(_times(alpha, Y))).reshape(q.shape)
        r = memory.scale * self.precondition(problem, state, rest).astype(S.dtype).ravel()
        along_changes = _times(Y, within(r))
        gain = jax.lax.scan(forward, jnp.zeros_like(rho), order, reverse=True)[0]
        return (r + within(_times(gain, S))).reshape(q.shape).astype(state.theta.dtype)


def _rescaled(problem: Problem, state: State, direction: Theta, s: Theta, y: Theta) -> Array:
    """The preconditioner's scale after the step s, which changed the gradient by y.

    It moves towards the length at which the direction would have done best. That does as well as
    the usual s·y/(y·H₀y), and spares a second use of the preconditioner.
    """
    slope = jnp.sum(problem.theta_penalty.steepest(state.theta, state.gradient) * s)
    taken = jnp.sum(s * direction) / jnp.sum(direction**2)
    best = -taken * slope / jnp.sum(s * y)
    change = jnp.where(state.memory.usable.any(), jnp.sqrt(best / BEST_LENGTH), best)
    scale = state.memory.scale * jnp.where(best > 0, jnp.minimum(change, MOST_GROWTH), 1)
    return jnp.where(s.any(), scale, 1).astype(state.memory.scale.dtype)


def _with_ridge_only(problem: Problem, theta: Theta) -> Problem:
    """A preconditioner knows only the L2 term, so a regulariser's typical curvature joins that."""
    if not problem.penalty.has_smooth_regulariser:
        return problem
    W = problem.split(theta)[0]
    probe = jnp.sign(irregular(W))
    bend = jax.jvp(lambda W: problem.penalty.smooth_gradient(W, 0 * W), (W,), (probe,))[1]
    return problem.replace(penalty=Penalty(l2=jnp.fmax(jnp.mean(probe * bend), 0)))


def _newest_first(state: State) -> Int[Array, " pairs"]:
    pairs = len(state.memory.usable)
    return (state.iteration - 1 - jnp.arange(pairs)) % pairs
