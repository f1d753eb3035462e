"""`solve`: a whole fit as one JAX function, for use inside `jit` and `vmap`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from softmax_jax.core.certificate import certifiable
from softmax_jax.core.losses import Loss, Scalar
from softmax_jax.core.matrix.block import Block
from softmax_jax.core.matrix.rows import Matrix
from softmax_jax.core.origin import needs_origin, origin_at_mean
from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.core.regularisers import Regulariser
from softmax_jax.core.softmax import require_shape
from softmax_jax.errors import InputError, within
from softmax_jax.solvers import loop
from softmax_jax.solvers.auto import choose
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.implicit import with_derivatives
from softmax_jax.solvers.stochastic import StochasticSolver
from softmax_jax.solvers.stopping import Status

HISTORY_STEPS = 10_000
TYPICAL_ROWS = 63
# Weights, and intercepts if they were given.
Start = tuple[Float[Array, "n r"], Float[Array, " k"] | None]


class Solution(Pytree):
    """What `solve` found.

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
    """

    weights: Float[Array, "n r"]
    intercept: Float[Array, " k"]
    objective: Scalar
    gap: Scalar
    status: Int[Array, ""]
    iterations: Int[Array, ""]
    history: Float[Array, "steps 2"]
    certified: bool = static()


def solve(
    problem: Problem,
    solver: Solver | None = None,
    *,
    tol: Float[ArrayLike, ""] | None = None,
    max_iterations: int | None = None,
    start: Solution | ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
) -> Solution:
    """Minimise a problem's objective, in the precision of its arrays.

    The weights, the intercept and the objective can be differentiated in any of the problem's
    arrays. Those derivatives are NaN if the fit falls short of the optimum, and those of the gap
    and the history always are.

    Args:
        problem: Its shapes and class numbers are checked, but no other values; `fit` does that.
        solver: By default, the one that `auto` would choose.
        tol: The relative gap to reach: by default 1e-6, or in float32 1e-4.
        max_iterations: By default the solver's own limit.
        start: Where to start, in place of zero: an earlier solution, weights W as n × k, or the
            pair (W, b).
    """
    _require_types(problem, solver)
    problem.check_shapes()
    _require_known_classes(problem)
    problem = _as_of_now(problem)
    solver = solver or choose(problem)
    solver.check(problem)
    if max_iterations is not None:
        within("max_iterations", max_iterations, 1, whole=True)
    if tol is None and not isinstance(solver, StochasticSolver):
        tol = 1e-6 if problem.rounding < 1e-10 else 1e-4
    stop = solver.stopping_rule(problem, tol, max_iterations)
    job = loop.Job(problem, stop, solver.as_of_now(problem))
    return _solve(job, min(int(job.stop.limit), HISTORY_STEPS), _checked_start(problem, start))


# As on any jitted function, for those who compile ahead of time or inspect the program.
vars(solve)["lower"] = jax.jit(solve, static_argnames="max_iterations").lower


def _require_types(problem: Any, solver: Any) -> None:
    """Refuse the names, functions and numbers that `fit` takes in place of objects."""

    def require(what: str, value: Any, kind: Any, example: str) -> None:
        if not isinstance(value, kind):
            shown = repr(value) if isinstance(value, str | type) else f"a {type(value).__name__}"
            raise InputError(f"{what} must be an object such as {example}, not {shown}.")

    require("The problem", problem, Problem, "Problem(X, y, outputs)")
    require("The solver", solver, Solver | None, "LBFGS()")
    require("A problem's loss", problem.loss, Loss, "SOFTMAX or Loss(function)")
    require("A problem's penalty", problem.penalty, Penalty, "Penalty(l2=0.01)")
    regulariser, arrays = problem.penalty.regulariser, (jax.Array, np.ndarray)
    require("A regulariser", regulariser, Regulariser | None, "GROUP or Regulariser(function)")
    require("A problem's X", problem.X, (*arrays, Matrix), "a dense NumPy or JAX array")
    require("A problem's y", problem.y, arrays, "a NumPy or JAX array")
    within("A problem's number of outputs", problem.outputs, 1, whole=True)


def _require_known_classes(problem: Problem) -> None:
    """Refuse class numbers out of range. Under `jit` they cannot be read, and give NaN."""
    traced = any(isinstance(array, jax.core.Tracer) for array in (problem.y, problem.weights))
    if traced or not problem.loss.registered or not problem.loss.takes_class_numbers:
        return
    y, classes = np.asarray(problem.y), problem.outputs + problem.shared_weights
    counted = y if problem.weights is None else y[np.asarray(problem.weights) != 0]
    if y.ndim == 1 and len(unknown := np.setdiff1d(counted, np.arange(classes))):
        raise InputError(
            f"With {problem.outputs} outputs, the labels must be 0 to {classes - 1}, but y has "
            f"{unknown[0]}. Number the classes from 0, or use fit, which takes any labels."
        )


def _checked_start(problem: Problem, start: Any) -> Start | None:
    if start is None:
        return None
    if isinstance(start, Solution):
        start = start.weights, start.intercept
    W, b = start if isinstance(start, tuple) and len(start) == 2 else (start, None)
    require_shape("The weights of start", W, (problem.features, problem.shape[0]))
    if b is not None:
        require_shape("The intercepts of start", b, (problem.outputs,))
    return jnp.asarray(W, problem.dtype), None if b is None else jnp.asarray(b, problem.dtype)


def _as_of_now(problem: Problem) -> Problem:
    """The problem with fingerprints of a user's loss and regulariser."""
    if not problem.loss.registered:
        problem = problem.replace(loss=problem.loss.as_of_now(*problem.example()))
    if (regulariser := problem.penalty.regulariser) is None:
        return problem
    W = np.zeros((problem.features, problem.shape[0]), problem.dtype)
    return problem.replace(penalty=problem.penalty.replace(regulariser=regulariser.as_of_now(W)))


@jax.jit(static_argnums=1)
@jax.default_matmul_precision("highest")  # For a user's own solver too.
def _solve(job: loop.Job, history_steps: int, start: Start | None) -> Solution:
    problem, centre, level = _centred(
        job.problem, job.solver.second_order and job.problem.intercept
    )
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
    # A user's code may read traced variables. This makes them arguments, like any setting.
    running, variables = jax.closure_convert(
        lambda job, theta: _run(job, theta, history_steps, start is not None), job, theta
    )
    route = job.solver, job.stop, theta, variables
    job, theta, variables = jax.lax.stop_gradient((job, theta, variables))
    run, history = jax.lax.stop_gradient(running(job, theta, *variables))
    theta, objective, gap, history = with_derivatives(problem, job, run, history, route)
    W, b = problem.split(origin + theta)
    b = jnp.zeros(len(W), W.dtype) if b is None else b + level - jnp.sum(W * centre, axis=1)
    if problem.loss.shift_invariant and not job.stop.fixed_length:
        b -= b.mean()  # Of all the equivalent intercepts, these vary smoothly with the problem.
    certified = certifiable(problem) and not job.stop.fixed_length
    status, steps = run.progress.status, run.state.iteration
    return Solution(W.T, b, objective, gap, status, steps, history, certified)


def _run(job: loop.Job, theta: Theta, history_steps: int, warm: bool) -> tuple[loop.Run, Array]:
    """The loop's moves, from θ until the run has a status; and the history."""
    batch, stop = loop.Batch(job), job.stop

    def unless(done: Array, move: loop.Move, run: loop.Run) -> loop.Run:
        return jax.lax.cond(done, lambda: run, lambda: move(batch, run))

    def advanced(run: loop.Run, history: Array) -> tuple[loop.Run, Array, Array]:
        return loop.advance(batch, unless(~run.state.stale, loop.refresh, run), stop.limit, history)

    def reviewed(carry: tuple[loop.Run, Array]) -> tuple[loop.Run, Array]:
        run, history, due = advanced(*carry)
        return unless(~due, loop.review, run), history

    run = loop.start(batch, theta)
    if warm and not job.solver.descends:
        run = run.replace(progress=loop.measure_start(batch, run))
    carry = run, jnp.full((history_steps, 2), jnp.nan, theta.dtype)
    if stop.fixed_length:
        # Outside a loop on the status, the members of a user's `vmap` share their minibatches.
        run, history = jax.lax.while_loop(
            lambda c: c[0].state.iteration < stop.limit, lambda c: advanced(*c)[:2], carry
        )
        return loop.review(batch, run), history
    return jax.lax.while_loop(
        lambda c: c[0].progress.status == int(Status.RUNNING), reviewed, carry
    )


def _centred(problem: Problem, wanted: bool) -> tuple[Problem, Float[Array, " n"], Array]:
    """The problem about a typical row and, for the squared loss, a typical target; and both.

    They are medians over some rows, so that subtracting them never adds an outlier's rounding.
    """
    centre, level = jnp.zeros(problem.features, problem.dtype), jnp.zeros((), problem.dtype)
    matrix = problem.matrix
    if not wanted or matrix.shift is not None:
        return problem, centre, level
    weights = jnp.ones(problem.rows) if problem.weights is None else jnp.asarray(problem.weights)
    counted_so_far = jnp.cumsum(_in_any_member(weights > 0))
    evenly = (jnp.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS * counted_so_far[-1]
    rows = jnp.searchsorted(counted_so_far, evenly, side="right")
    sample = Block(matrix.take(rows, distinct=False), rows, evenly)
    columns = jax.lax.stop_gradient(sample.columns(jnp.arange(problem.features)))
    centre = jnp.median(columns, axis=0).astype(problem.dtype)
    problem = problem.replace(
        X=matrix.replace(shift=centre / (1 if matrix.scale is None else matrix.scale))
    )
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
