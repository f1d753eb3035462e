"""`solve`: a whole fit as one JAX function, for use inside `jit` and `vmap`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from softmax_jax.core.certificate import certifiable
from softmax_jax.core.layout import Theta
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.matrix.block import Block
from softmax_jax.core.origin import needs_origin, origin_at_mean
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.core.softmax import require_shape
from softmax_jax.errors import InputError, within
from softmax_jax.solvers import loop
from softmax_jax.solvers.auto import choose
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.checks import checked_problem, initial_weights, require_object
from softmax_jax.solvers.implicit import Found, with_derivatives
from softmax_jax.solvers.stochastic import recording
from softmax_jax.solvers.stochastic.solver import StochasticSolver
from softmax_jax.solvers.stopping import Status

HISTORY_STEPS = 10_000
TYPICAL_ROWS = 63
# Weights, and intercepts if they were given.
Start = tuple[Float[Array, "n r"], Float[Array, " k"] | None]


class Solution(Pytree):
    """What `solve` found: the weights, the objective, its gap and how the run ended.

    Attributes:
        weights: W, so that the outputs are XW + intercept. Ordered classes share one column.
        intercept: Zeros for a problem without one.
        objective: F at the answer.
        gap: A bound on F − F* if `certified`, else an estimate. NaN for SGD.
        status: A `Status` as a number.
        iterations: Steps taken.
        history: Passes and objective after each step, then NaN. Past 10,000 steps it wraps
            around. SGD leaves the objective infinite, because an epoch does not measure it.
        certified: Whether `gap` is a duality gap.
        curves: Those of a stochastic solver, as `train` returns them.
    """

    weights: Float[Array, "n r"]
    intercept: Float[Array, " k"]
    objective: Scalar
    gap: Scalar
    status: Int[Array, ""]
    iterations: Int[Array, ""]
    history: Float[Array, "steps 2"]
    certified: bool = static()
    curves: dict[str, Array] = dataclasses.field(default_factory=dict)


def solve(
    problem: Problem,
    solver: Solver | None = None,
    *,
    tol: Float[ArrayLike, ""] | None = None,
    max_iterations: int | None = None,
    start: Solution | ArrayLike | tuple[ArrayLike, ArrayLike] | Callable[..., Any] | None = None,
    augment: Callable[..., Any] | None = None,
    record: recording.Functions | None = None,
    record_at: Any = None,
) -> Solution:
    """Minimise a problem's objective, as a pure function for `jit`, `vmap` and `grad`.

    It computes in the precision of the problem's arrays.

    The weights, the intercept and the objective can be differentiated in any of those arrays. The
    derivatives are NaN if the fit falls short of the optimum, and those of the gap and the history
    always are. A stochastic solver's are those of its steps, as in `train`.

    Args:
        problem: Its shapes, targets and bounds are checked, but no other values; `fit` does that.
        solver: By default, the one that `auto` would choose.
        tol: The relative gap to reach: by default 1e-6, or in float32 1e-4.
        max_iterations: By default the solver's own limit.
        start: Where to start, in place of zero: an earlier solution, weights W as n × k, the
            pair (W, b), or an initialiser (key, shape, dtype).
        augment: For a stochastic solver, as in `train`.
        record: As in `train`. Each function gets the pair (W, b).
        record_at: As in `train`.

    Example:
        >>> X, y = jnp.array([[-2.0], [-1], [1], [2]]), jnp.array([0, 0, 1, 1])
        >>> solution = sj.solve(sj.Problem(X, y, outputs=2, penalty=sj.Penalty(l2=0.1)))
        >>> print(sj.Status(int(solution.status)), (X @ solution.weights).argmax(axis=1))
        converged [0 0 1 1]
    """
    problem = checked_problem(problem)
    require_object("The solver", solver, Solver | None, "LBFGS()")
    solver = solver or choose(problem)
    if not isinstance(solver, StochasticSolver):
        if any(given is not None for given in (augment, record, record_at)):
            raise InputError(
                "augment=, record= and record_at= go with a stochastic solver, such as SGD()."
            )
    elif augment is not None:
        solver = solver.replace(augment=augment)
    solver.check(problem)
    if max_iterations is not None:
        within("max_iterations", max_iterations, 1, whole=True)
    if tol is None and not isinstance(solver, StochasticSolver):
        tol = 1e-6 if problem.rounding < 1e-10 else 1e-4
    stop = solver.stopping_rule(problem, tol, max_iterations)
    if callable(start):
        seed = getattr(solver, "seed", 0)
        start = initial_weights(start, seed, problem.weight_shape, problem.dtype)
    job = loop.Job(problem, stop, solver.planned(problem).as_of_now(problem))
    history_steps = min(int(stop.limit), HISTORY_STEPS)
    first = _checked_start(problem, start)
    if not isinstance(solver, StochasticSolver):
        return _solve(job, history_steps, first)[0]
    recorder, by_name = recording.planned(problem, solver, record, record_at)
    solution, curves = _solve(job.replace(recorder=recorder), history_steps, first)
    return solution.replace(curves=by_name(curves))


# As on any jitted function, for those who compile ahead of time or inspect the program.
vars(solve)["lower"] = jax.jit(solve, static_argnames="max_iterations").lower


def _checked_start(problem: Problem, start: Any) -> Start | None:
    if start is None:
        return None
    if isinstance(start, Solution):
        start = start.weights, start.intercept
    W, b = start if isinstance(start, tuple) and len(start) == 2 else (start, None)
    require_shape("The weights of start", W, problem.weight_shape)
    if b is not None:
        require_shape("The intercepts of start", b, (problem.outputs,))
    return jnp.asarray(W, problem.dtype), None if b is None else jnp.asarray(b, problem.dtype)


@jax.jit(static_argnums=1)
@jax.default_matmul_precision("highest")  # For a user's own solver too.
def _solve(
    job: loop.Job, history_steps: int, start: Start | None
) -> tuple[Solution, recording.Curves]:
    problem, centre, level = _centred(job.problem, job.solver)
    if needs_origin(problem) and problem.origin is None:
        problem = problem.replace(origin=jax.lax.stop_gradient(origin_at_mean(problem)))
    origin = jnp.asarray(0 if problem.origin is None else problem.origin, problem.dtype)
    theta: Theta = jnp.zeros(problem.shape, problem.dtype)
    if start is not None:
        W, b = start
        if b is None:  # The intercepts suit a typical row, as they do without a start.
            b = problem.split(origin + theta)[1]
        else:
            b = b + jnp.matmul(centre, W, precision="highest") - level
        theta = problem.join(W.T, b).astype(problem.dtype) - origin
        theta = theta if job.stop.fixed_length else problem.without_shift(theta)
    job = job.replace(problem=problem)
    take = _by_epochs if job.stop.fixed_length else _to_the_optimum
    run, (theta, objective, gap, history) = take(job, theta, history_steps, start is not None)
    W, b = problem.split(origin + theta)
    b = jnp.zeros(len(W), W.dtype) if b is None else b + level - jnp.sum(W * centre, axis=1)
    if problem.loss.shift_invariant and not job.stop.fixed_length:
        b -= b.mean()  # Of all the equivalent intercepts, these vary smoothly with the problem.
    certified = certifiable(problem) and not job.stop.fixed_length
    status, steps = run.progress.status, run.state.iteration
    return Solution(W.T, b, objective, gap, status, steps, history, certified), run.curves


def _by_epochs(
    job: loop.Job, theta: Theta, history_steps: int, warm: bool
) -> tuple[loop.Run, Found]:
    """A stochastic solver's run, whose derivatives are those of its steps."""
    run, history = loop.take_epochs(job, *_started(job, theta, history_steps, warm))
    run = loop.check(loop.Batch(job), run)
    return run, Found(run.state.theta, run.progress.objective, run.progress.gap, history)


def _to_the_optimum(
    job: loop.Job, theta: Theta, history_steps: int, warm: bool
) -> tuple[loop.Run, Found]:
    """Any other solver's run, whose derivatives are those of the optimum."""
    # A user's code may read traced variables. This makes them arguments, like any setting.
    running, variables = jax.closure_convert(
        lambda job, theta: _until_status(job, *_started(job, theta, history_steps, warm)),
        job,
        theta,
    )
    problem, route = job.problem, (job.solver, job.stop, theta, variables)
    job, theta, variables = jax.lax.stop_gradient((job, theta, variables))
    run, history = jax.lax.stop_gradient(running(job, theta, *variables))
    return run, with_derivatives(problem, job, run, history, route)


def _started(job: loop.Job, theta: Theta, history_steps: int, warm: bool) -> tuple[loop.Run, Array]:
    """A run at θ, and its empty history."""
    run = loop.start(loop.Batch(job), theta)
    if warm and not job.solver.descends:
        run = run.replace(progress=loop.measure_start(loop.Batch(job), run))
    return run, jnp.full((history_steps, 2), jnp.nan, theta.dtype)


def _until_status(job: loop.Job, run: loop.Run, history: Array) -> tuple[loop.Run, Array]:
    """The loop's moves, until the run has a status."""
    batch = loop.Batch(job)

    def unless(done: Array, move: loop.Move, run: loop.Run) -> loop.Run:
        return jax.lax.cond(done, lambda: run, lambda: move(batch, run))

    def checked(carry: tuple[loop.Run, Array]) -> tuple[loop.Run, Array]:
        run, history = carry
        run = unless(~run.state.stale, loop.refresh, run)
        run, history, due = loop.advance(batch, run, job.stop.limit, history)
        return unless(~due, loop.check, run), history

    return jax.lax.while_loop(
        lambda carry: carry[0].progress.status == int(Status.RUNNING), checked, (run, history)
    )


def _centred(problem: Problem, solver: Solver) -> tuple[Problem, Float[Array, " n"], Array]:
    """The problem about a typical row and, for the squared loss, a typical target; and both.

    They are medians over some rows, so that subtracting them never adds an outlier's rounding.
    They are 0 where the solver's steps would depend on them, or no intercept can take them up.
    """
    centre, level = jnp.zeros(problem.features, problem.dtype), jnp.zeros((), problem.dtype)
    matrix = problem.matrix
    if not (solver.second_order and problem.intercept) or matrix.shift is not None:
        return problem, centre, level
    weights = jnp.ones(problem.rows) if problem.weights is None else jnp.asarray(problem.weights)
    counted_so_far = jnp.cumsum(_in_any_member(weights > 0))
    evenly = (jnp.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS * counted_so_far[-1]
    rows = jnp.searchsorted(counted_so_far, evenly, side="right")
    sample = Block(matrix.take(rows, distinct=False), rows, evenly)
    columns = jax.lax.stop_gradient(sample.columns(jnp.arange(problem.features)))
    centre = jnp.median(columns, axis=0).astype(problem.dtype)
    shift = centre if matrix.scale is None else centre / matrix.scale
    problem = problem.replace(X=matrix.replace(shift=shift))
    if problem.loss.quadratic:
        level = jnp.median(jax.lax.stop_gradient(jnp.asarray(problem.y, problem.dtype)[rows]), 0)
        problem = problem.replace(y=problem.y - level)
    return problem, centre, level


@jax.custom_batching.custom_vmap
def _in_any_member(counted: Bool[Array, " m"]) -> Bool[Array, " m"]:
    """The rows that count. A `vmap` over weights gets one answer, and so shares one matrix."""
    return counted


@_in_any_member.def_vmap
def _over_members(size: int, batched: list[bool], counted: Bool[Array, "members m"]) -> Any:
    return _in_any_member(counted.any(axis=0)), False
