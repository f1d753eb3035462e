"""The loop that drives every solver, in four moves: start, refresh, advance and review.

`solve` strings them together inside JAX. The host strings the same moves together in Python, to
show progress and save checkpoints between them.
"""

import enum
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from softmax_jax.core.certificate import certifiable, duality_gap, gap_hint
from softmax_jax.core.decrement import newton_decrement
from softmax_jax.core.losses import LOGISTIC, SOFTMAX, Scalar
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import Pytree
from softmax_jax.solvers.base import Solver, State
from softmax_jax.solvers.sgd import SGD


class Status(enum.IntEnum):
    """How a fit ended. A number, so that it survives `jit`; `str` gives the word."""

    RUNNING = 0
    CONVERGED = 1
    FINISHED = 2
    MAX_ITERATIONS = 3
    STALLED = 4
    DIVERGED = 5
    SEPARABLE = 6

    def __str__(self) -> str:
        return self.name.lower()


class Watch(Pytree):
    """What the loop knows about a run.

    Attributes:
        status: A `Status`, as of the last review.
        objective: F(θ) at the last review.
        gap: The bound or estimate of F(θ) − F* at the last review.
        baseline: F(0).
        floor: The gap that is mere rounding.
        hint: A guess at the gap that costs no pass.
        lowest: The lowest objective and hint so far; without a penalty, objective and slope.
        idle: Passes, or steps without one, since either fell.
        patient_until: The iteration before which a small hint earns no new review.
    """

    status: Int[Array, ""]
    objective: Scalar
    gap: Scalar
    baseline: Scalar
    floor: Scalar
    hint: Scalar
    lowest: Float[Array, " 2"]
    idle: Int[Array, ""]
    patient_until: Int[Array, ""]


class Run(Pytree):
    """A solver's state, and the loop's notes on it."""

    state: State
    watch: Watch


# In a team of runs, everything has a leading axis but the step count and the curvature.
_OWN: Any = 0
_SHARED: Any = None
TEAM_AXES = Run(State(_OWN, _OWN, _OWN, _OWN, _SHARED, _OWN, _SHARED, _OWN), _OWN)


class Job(Pytree):
    """A problem, a solver and when to stop; for one run, or for a team that steps together.

    Attributes:
        tol: The relative gap that counts as converged.
        limit: The most steps.
        variants: For a team, what its members differ in: any of `l1`, `l2`, `weights`, `fill`
            and the solver's own numbers, each with a leading axis.
    """

    problem: Problem
    solver: Solver
    tol: Float[ArrayLike, ""]
    limit: Int[Array, ""] | np.int32 | int
    variants: dict[str, Any] | None = None

    def member(self, variant: dict[str, Any]) -> "Job":
        """The job of one run."""
        problem, rest = self.problem, dict(variant)

        def taken(*names: str) -> dict[str, Any]:
            return {name: rest.pop(name) for name in names if name in rest}

        problem = problem.replace(
            X=problem.matrix.replace(**taken("fill")),
            penalty=problem.penalty.replace(**taken("l1", "l2")),
            **taken("weights"),
        )
        return self.replace(problem=problem, solver=self.solver.replace(**rest), variants=None)

    def each(
        self, move: Callable[..., Any], *inputs: Any, axes: Any = (TEAM_AXES,), out: Any = TEAM_AXES
    ) -> Any:
        """`move(job, *inputs)` for the one run, or as one `vmap` over the team."""
        if self.variants is None:
            return move(self, *inputs)
        mapped = jax.vmap(lambda v, *inputs: move(self.member(v), *inputs), (0, *axes), out)
        return mapped(self.variants, *inputs)


Move = Callable[[Job, Run], Run]


def start(job: Job, theta: Theta, earlier: Run | None = None) -> Run:
    """A run at θ. An earlier run on the same data lends what it has learned."""

    def one(job: Job, theta: Theta, earlier: Run | None) -> Run:
        problem, solver = job.problem, job.solver
        state = (
            solver.warm(problem, theta, earlier.state) if earlier else solver.init(problem, theta)
        )
        inf, zero = jnp.full((), jnp.inf, theta.dtype), jnp.int32(0)
        baseline = problem.objective_at_zero()
        floor = inf if isinstance(solver, SGD) else gap_floor(problem)
        return Run(
            state, Watch(zero, inf, inf, baseline, floor, inf, jnp.stack([inf, inf]), zero, zero)
        )

    return job.each(one, theta, earlier, axes=(0, earlier and TEAM_AXES))


def refresh(job: Job, run: Run) -> Run:
    """Let the solver rebuild its curvature. A team shares that of its average member."""

    def one(job: Job, run: Run) -> Run:
        state = job.solver.refresh(job.problem, run.state)
        return run.replace(state=state.replace(stale=jnp.bool_(False)))

    if job.variants is None:
        return one(job, run)

    def without_curvature(job: Job, run: Run) -> Run:
        return Run(one(job, run).state.replace(curvature=None), run.watch)

    first = jax.tree.map(
        lambda axis, part: part if axis is None else jax.tree.map(lambda a: a[0], part),
        TEAM_AXES.state,
        run.state,
        is_leaf=lambda axis: axis is None,
    )
    variant, theta = jax.tree.map(lambda a: a.mean(axis=0), (job.variants, run.state.theta))
    typical = job.member(variant)
    curvature = typical.solver.refresh(typical.problem, first.replace(theta=theta)).curvature
    run = job.each(without_curvature, run)
    return run.replace(state=run.state.replace(curvature=curvature))


def advance(
    job: Job, run: Run, until: Int[ArrayLike, ""], history: Float[Array, "steps *team 2"]
) -> tuple[Run, Float[Array, "steps *team 2"], Bool[Array, ""]]:
    """Step until iteration `until`, or until a refresh or a review is called for.

    Step i writes its passes and objective to row i of `history`, wrapping around. The last result
    says whether to review.
    """

    def all_due(run: Run) -> Bool[Array, ""]:
        return jnp.all(job.each(_due, run, out=0))

    def going(carry: tuple[Run, Array]) -> Bool[Array, ""]:
        state = carry[0].state
        return (state.iteration < until) & ~state.stale.any() & ~all_due(carry[0])

    def step(carry: tuple[Run, Array]) -> tuple[Run, Array]:
        run, history = carry
        moved, row = job.each(_step, run, out=(TEAM_AXES, 0))
        return moved, history.at[run.state.iteration % len(history)].set(row)

    run, history = jax.lax.while_loop(going, step, (run, history))
    return run, history, all_due(run)


def review(job: Job, run: Run) -> Run:
    """Measure the objective and the gap in earnest, and give the run its status."""
    return run.replace(watch=job.each(_verdict, run, out=0))


def diverged(objective: Any, baseline: Any) -> Any:
    """Softmax gradients are bounded, so a wild run can stay finite. It ends far above F(0)."""
    return ~((objective <= baseline + abs(baseline)) & (abs(objective) < math.inf))


def largest_gap(tol: Any, objective: Any, floor: Any) -> Any:
    """The gap that counts as converged."""
    return tol * abs(objective) + floor


def gap_floor(problem: Problem) -> Scalar:
    """A gap that is mere rounding, for problems whose optimum is 0.

    It goes by the loss without features. For numbers that is the loss about their mean, as an
    offset in the targets must not excuse a poor fit.
    """
    eps, at_zero = float(jnp.finfo(problem.dtype).eps), abs(problem.objective_at_zero())
    h, y = problem.example()
    if problem.loss.target != "real" or h.shape != y.shape:
        return eps**1.25 * at_zero
    zero = jnp.zeros(problem.shape, problem.dtype)
    mean = problem.mean(lambda _, y: y.astype(problem.dtype), zero)
    at_mean = abs(problem.mean(lambda _, y: problem.loss.value(mean, y), zero))
    return eps**1.25 * jnp.fmin(at_mean, at_zero) + 16 * eps**2 * at_zero


def _step(job: Job, run: Run) -> tuple[Run, Float[Array, " 2"]]:
    problem, before, watch = job.problem, run.state, run.watch
    state = job.solver.step(problem, before)
    state = state.replace(iteration=before.iteration + 1, curvature=before.curvature)
    if not isinstance(job.solver, SGD):
        hint = jnp.abs(before.objective - state.objective)
        if certifiable(problem) and not problem.penalty.absent:
            hint = jnp.maximum(
                hint, gap_hint(problem, state.theta, state.objective, state.gradient)
            )
        # Behind a row of huge features, only the gradient shows that the steps lead anywhere.
        slope = abs(problem.theta_penalty.steepest(state.theta, state.gradient)).max()
        scores = jnp.stack([state.objective, slope if problem.penalty.absent else hint])
        spent = jnp.maximum(state.passes - before.passes, 1)
        idle = jnp.where(jnp.any(scores < watch.lowest), 0, watch.idle + spent)
        watch = watch.replace(hint=hint, lowest=jnp.fmin(scores, watch.lowest), idle=idle)
    row = jnp.stack([state.passes.astype(problem.dtype), job.solver.traced(state)])
    return Run(state, watch), row


def _separated(problem: Problem, objective: Scalar) -> Bool[Array, ""]:
    """Whether an unpenalised loss is so low that every row must be on its right side."""
    if not problem.penalty.absent or problem.loss.value not in (SOFTMAX.value, LOGISTIC.value):
        return jnp.bool_(False)
    shares = problem.shares()
    return objective < 0.5 * math.log(2) * jnp.where(shares > 0, shares, 1).min()


def _due(job: Job, run: Run) -> Bool[Array, ""]:
    """Whether a review might end the run."""
    state, watch = run.state, run.watch
    spent = state.iteration >= job.limit
    if isinstance(job.solver, SGD):
        return spent
    # A failed review costs more than a step.
    near = watch.hint <= 0.7 * largest_gap(job.tol, state.objective, watch.floor)
    near &= state.iteration >= jnp.maximum(watch.patient_until, 1)
    lost = (state.iteration > 0) & ~jnp.isfinite(state.objective)
    stuck = watch.idle >= job.solver.patience
    return spent | near | lost | stuck | _separated(job.problem, state.objective)


def _verdict(job: Job, run: Run) -> Watch:
    problem, state, watch = job.problem, run.state, run.watch
    spent = state.iteration >= job.limit
    if isinstance(job.solver, SGD):
        objective, gap = problem.objective(state.theta), jnp.full_like(watch.gap, jnp.nan)
        endings = {Status.FINISHED: spent}
    else:
        distance = duality_gap if certifiable(problem) else newton_decrement
        objective, gap = distance(problem, state.theta)
        endings = {
            Status.SEPARABLE: _separated(problem, objective),
            Status.CONVERGED: gap <= largest_gap(job.tol, objective, watch.floor),
            Status.STALLED: watch.idle >= job.solver.patience,
            Status.MAX_ITERATIONS: spent,
        }
    status = jnp.select(list(endings.values()), [jnp.int32(s) for s in endings], jnp.int32(0))
    wild = diverged(objective, jnp.where(status == Status.RUNNING, jnp.inf, watch.baseline))
    return watch.replace(
        status=jnp.where(wild, jnp.int32(Status.DIVERGED), status),
        objective=objective,
        gap=gap,
        patient_until=state.iteration + 1 + state.iteration // (2 if _costly(problem) else 16),
    )


def _costly(problem: Problem) -> bool:
    """Whether a review takes a Newton step in so many unknowns that it outweighs many steps."""
    whole_step = problem.penalty.absent or not certifiable(problem)
    return whole_step and math.prod(problem.shape) > 1024
