"""Derivatives of an optimum in the problem's arrays, by the implicit function theorem.

At the optimum the objective's slope g(θ, p) is 0 in every weight that is free to move, whatever
the problem's arrays p. So H·dθ = −∂g/∂p·dp, where H is the Hessian in those weights. That is one
linear system, and no step of the solver is differentiated or stored.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from softmax_jax.core.layout import Theta
from softmax_jax.core.linear_systems import Linear, conjugate_gradients, irregular
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.problem import Problem
from softmax_jax.errors import InputError
from softmax_jax.solvers.loop import Job, Run
from softmax_jax.solvers.repeat import sparing_jvp
from softmax_jax.solvers.stopping import Status, Tolerance

MOST_STEPS = 2000
ROUNDINGS = 30  # A residual cannot be made smaller than so many.


class Found(NamedTuple):
    """The real numbers that a run ends with."""

    theta: Theta
    objective: Scalar
    gap: Scalar
    history: Float[Array, "steps 2"]


def with_derivatives(
    problem: Problem, job: Job, run: Run, history: Float[Array, "steps 2"], route: Any
) -> Found:
    """What a run found, as functions of the problem that JAX can differentiate.

    A derivative that the theorem does not give is NaN: that of the gap and the history, any where
    the run or the linear system has not converged, and that of θ where it is one optimum of many.

    Args:
        problem: With its gradients.
        job: The same problem with its gradients stopped, as are those of `run` and `history`.
        route: All else that the run has read, such as the solver's settings and the start. A
            unique optimum does not depend on these arrays, but any other result does.
    """
    found = Found(run.state.theta, run.progress.objective, run.progress.gap, history)
    penalty = job.problem.theta_penalty
    assert isinstance(job.stop, Tolerance)
    if penalty.has_regulariser_prox and not penalty.has_group_norms:
        return _refusing(found, (problem, route))
    moving = ~penalty.resting(found.theta)
    precondition = job.solver.inverse_curvature(job.problem, run.state, moving)
    status, gap = run.progress.status, found.gap / abs(found.objective)
    # Rounding can stall a fit short of a very small `tol`, and yet far beyond the usual one.
    all_but_exact = (status == Status.STALLED) & (gap <= problem.rounding ** (3 / 5))
    optimal = (status == Status.CONVERGED) | all_but_exact
    accuracy = jnp.maximum(job.stop.tol, (ROUNDINGS * problem.rounding) ** 2)
    # A user's loss may read traced variables. This makes them arguments, like the problem's arrays.
    conditions, variables = jax.closure_convert(
        lambda *inputs: _conditions(*inputs), found.theta, problem
    )

    @jax.custom_jvp
    def optimum(inputs: Any, route: Any, found: Found, known: Any) -> Found:
        return found

    def derivatives(primals: Any, tangents: Any) -> tuple[Found, Found]:
        (problem, variables), _, _, (moving, precondition, accuracy, optimal) = primals
        theta, objective, gap, history = found = optimum(*primals)

        def hessian_times(v: Theta) -> Theta:
            return jax.jvp(lambda t: conditions(t, problem, *variables)[0], (theta,), (v,))[1]

        def cleaned(v: Theta) -> Theta:
            return jnp.where(moving, _without_free_shift(problem, v), 0)

        def preconditioned(residual: Theta) -> Theta:
            return cleaned(precondition(cleaned(residual)))

        def solved(times: Linear, right: Theta, accuracy: Any = accuracy) -> Theta:
            return _solution(times, cleaned(right), preconditioned, accuracy)

        _, (push, carried, change) = sparing_jvp(
            lambda inputs: conditions(theta, inputs[0], *inputs[1]), primals[0], tangents[0]
        )
        moved = jax.lax.custom_linear_solve(hessian_times, -push, solved, symmetric=True)
        unique = optimal
        if problem.penalty.l2 is None or problem.penalty.free:
            unique &= _is_unique(problem, theta, moving, hessian_times, solved)
        unknown = functools.partial(_unknown_change, _nan_if_any(tangents[:2], theta.dtype))
        return found, Found(
            jnp.where(unique, moved + carried, unknown(theta)),
            jnp.where(optimal, change, unknown(objective)),
            unknown(gap),
            unknown(history),
        )

    optimum.defjvp(derivatives, symbolic_zeros=True)
    known = jax.lax.stop_gradient((moving, precondition, accuracy, optimal))
    return optimum((problem, variables), route, found, known)


def _is_unique(
    problem: Problem,
    theta: Theta,
    moving: Bool[Array, "k d"],
    hessian_times: Linear,
    solved: Callable[[Linear, Theta, float], Theta],
) -> Bool[Array, ""]:
    """Whether the Hessian is regular, so that some direction v can be recovered from Hv.

    The part of θ that all classes share is left out, as no probability depends on it.
    """
    v = jnp.where(moving, irregular(theta), 0)
    sizes = jnp.sqrt(problem.mean_squares())
    lost = v - sizes * solved(hessian_times, hessian_times(v / sizes), problem.rounding ** (2 / 3))
    if problem.loss.shift_invariant:
        lost -= lost.mean(axis=0)
    return abs(lost).max() < problem.rounding ** (1 / 6)  # The root of the residual's length.


def _nan_unless_zero(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A product with NaN that leaves 0 as it is, in both modes of differentiation.

    So a result whose derivative is unknown spoils nothing that does not depend on it.
    """
    return jax.lax.custom_linear_solve(
        lambda v: v, values, lambda _, v: jnp.where(v == 0, v, jnp.nan), symmetric=True
    )


def _nan_if_any(tangents: Any, dtype: DTypeLike) -> Scalar:
    """NaN if any of the tangents is not 0, and else 0."""
    real = (t for t in jax.tree.leaves(tangents) if not isinstance(t, SymbolicZero))
    sums = (_nan_unless_zero(t).sum(dtype=dtype) for t in real if t.dtype != jax.dtypes.float0)
    return sum(sums, jnp.zeros((), dtype))


def _unknown_change(cause: Scalar, value: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The tangent of a value that has no known derivative. Through the value, nor has this."""
    return _nan_unless_zero(cause.astype(value.dtype) * jnp.where(jnp.isfinite(value), value, 1))


def _conditions(theta: Theta, problem: Problem) -> tuple[Theta, Theta, Scalar]:
    """The slope in the weights that can move, θ with the others where they rest, and F there."""
    penalty = problem.theta_penalty
    (low, high), resting = penalty.limits(theta), penalty.resting(theta)
    rest = jnp.where(theta <= low, low, jnp.where(theta >= high, high, 0))
    theta = jnp.where(resting, rest, theta)
    loss, gradient = problem.replace(autodiff=False).loss_and_gradient(theta)
    slope = jnp.where(resting, 0, penalty.subgradient(theta, gradient))
    return slope, theta, loss + penalty.value(theta)


def _without_free_shift(problem: Problem, v: Theta) -> Theta:
    """v without the part that all classes share, wherever the objective cannot see it."""
    W, b = problem.split(problem.without_shift(v))
    return problem.join(W, b - b.mean() if b is not None and problem.loss.shift_invariant else b)


def _solution(times: Linear, right: Theta, precondition: Linear, accuracy: Any) -> Theta:
    """H⁻¹·right, once the squared residual has shrunk by the factor `accuracy`; or else NaN."""
    scale = jnp.where(right.any(), abs(right).max(), 1)  # So that no square underflows.
    found, solved = conjugate_gradients(
        times, right / scale, precondition, accuracy, lambda search: search.steps < MOST_STEPS
    )
    return jnp.where(solved, scale * found.x, jnp.nan)


def _refusing(found: Found, inputs: Any) -> Found:
    """What was found, in a form whose differentiation in any of the inputs raises an error."""

    @jax.custom_jvp
    def result(found: Found, inputs: Any) -> Found:
        return found

    @result.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        raise InputError(
            "This regulariser's kinks are not known, so this fit has no implicit gradient."
        )

    return result(found, jax.tree.leaves(inputs))
