"""Derivatives of an optimum in the problem's arrays, by the implicit function theorem.

At the optimum the objective's slope g(θ, p) is 0 in every weight that is free to move, whatever
the problem's arrays p. So H·dθ = −∂g/∂p·dp, where H is the Hessian in those weights. That is one
linear system, and no step of the solver is differentiated or stored.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, ArrayLike, Bool, Float

from softmax_jax.core.losses import Scalar
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.errors import InputError
from softmax_jax.solvers.loop import Job, Run
from softmax_jax.solvers.stopping import Status, Tolerance

Linear = Callable[[Theta], Theta]
# The solution so far, the residual, the next direction, the residual's size, and the steps taken.
Carry = tuple[Theta, Theta, Theta, Scalar, Array]
MOST_STEPS = 2000
ROUNDINGS = 30  # A residual cannot be made smaller than so many.


def with_derivatives(problem: Problem, job: Job, run: Run) -> tuple[Theta, Scalar]:
    """A run's θ and objective, as functions of the problem that JAX can differentiate.

    `job` has the same problem with its gradients stopped. The derivatives are NaN unless both the
    run and the linear system have converged.
    """
    theta, objective = jax.lax.stop_gradient((run.state.theta, run.progress.objective))
    penalty = job.problem.theta_penalty
    if not isinstance(job.stop, Tolerance):
        return _refusing(problem, theta, objective, "A stochastic solver stops at no optimum")
    if penalty.has_regulariser_prox and not penalty.has_group_norms:
        return _refusing(problem, theta, objective, "This regulariser's kinks are not known")
    moving = ~penalty.resting(theta)
    precondition = job.solver.inverse_curvature(job.problem, run.state, moving)
    status, gap = run.progress.status, run.progress.gap / abs(objective)
    # Rounding can stall a fit short of a very small `tol`, and yet far beyond the usual one.
    all_but_exact = (status == Status.STALLED) & (gap <= problem.rounding ** (3 / 5))
    trust = jnp.where((status == Status.CONVERGED) | all_but_exact, 1, jnp.nan).astype(theta.dtype)
    accuracy = jnp.maximum(job.stop.tol, (ROUNDINGS * problem.rounding) ** 2)
    # A user's loss may read traced variables. This makes them arguments, like the problem's arrays.
    conditions, variables = jax.closure_convert(
        lambda *inputs: _conditions(*inputs), theta, problem
    )

    @jax.custom_jvp
    def optimum(inputs: Any, found: Any) -> tuple[Theta, Scalar]:
        return found[:2]

    def derivatives(primals: Any, tangents: Any) -> Any:
        (problem, variables), (_, _, moving, precondition, accuracy, trust) = primals
        theta, objective = optimum(*primals)

        def hessian_times(v: Theta) -> Theta:
            return jax.jvp(lambda t: conditions(t, problem, *variables)[0], (theta,), (v,))[1]

        def solved(times: Linear, right: Theta) -> Theta:
            def cleaned(v: Theta) -> Theta:
                return jnp.where(moving, _without_free_shift(problem, v), 0)

            def preconditioned(residual: Theta) -> Theta:
                return cleaned(precondition(cleaned(residual)))

            return _conjugate_gradients(times, cleaned(right), preconditioned, accuracy)

        push, carried, change = _jvp(
            lambda inputs: conditions(theta, inputs[0], *inputs[1]), primals[0], tangents[0]
        )
        moved = jax.lax.custom_linear_solve(hessian_times, -push, solved, symmetric=True)
        return (theta, objective), (trust * (moved + carried), trust * change)

    optimum.defjvp(derivatives, symbolic_zeros=True)
    found = jax.lax.stop_gradient((theta, objective, moving, precondition, accuracy, trust))
    return optimum((problem, variables), found)


def _conditions(theta: Theta, problem: Problem) -> tuple[Theta, Theta, Scalar]:
    """The slope in the weights that can move, θ with the others where they rest, and F there."""
    penalty = problem.theta_penalty
    (low, high), resting = penalty.limits(theta), penalty.resting(theta)
    rest = jnp.where(theta <= low, low, jnp.where(theta >= high, high, 0))
    theta = jnp.where(resting, rest, theta)
    loss, gradient = problem.replace(autodiff=False).loss_and_gradient(theta)
    slope = jnp.where(resting, 0, penalty.subgradient(theta, gradient))
    return slope, theta, loss + penalty.value(theta)


def _jvp(function: Callable[[Any], Any], inputs: Any, tangents: Any) -> Any:
    """A function's change along some tangents. Arrays whose tangent is zero cost nothing."""
    structure: Any = jax.tree.structure(inputs)
    leaves = jax.tree.leaves(inputs)
    changes = dict(enumerate(structure.flatten_up_to(tangents)))
    changes = {i: change for i, change in changes.items() if not isinstance(change, SymbolicZero)}

    def of_changing(changing: dict[int, Array]) -> Any:
        return function(structure.unflatten([changing.get(i, v) for i, v in enumerate(leaves)]))

    return jax.jvp(of_changing, ({i: leaves[i] for i in changes},), (changes,))[1]


def _without_free_shift(problem: Problem, v: Theta) -> Theta:
    """Without the part that all classes share, wherever the objective cannot see it."""
    W, b = problem.split(problem.without_shift(v))
    return problem.join(W, b - b.mean() if b is not None and problem.loss.shift_invariant else b)


def _conjugate_gradients(
    times: Linear, right: Theta, precondition: Linear, accuracy: Float[ArrayLike, ""]
) -> Theta:
    """H⁻¹·right, once the squared residual has shrunk by the factor `accuracy`; or else NaN."""
    scale = jnp.where(right.any(), abs(right).max(), 1)  # So that no square underflows.
    right = right / scale
    first = precondition(right)
    goal = accuracy * jnp.sum(right * first)

    def step(carry: Carry) -> Carry:
        x, residual, direction, size, steps = carry
        image = times(direction)
        length = size / jnp.sum(direction * image)
        residual = residual - length * image
        guess = precondition(residual)
        new_size = jnp.sum(residual * guess)
        turned = guess + new_size / size * direction
        return x + length * direction, residual, turned, new_size, steps + 1

    def unfinished(carry: Carry) -> Bool[Array, ""]:
        return (carry[3] > goal) & (carry[4] < MOST_STEPS)

    start = jnp.zeros_like(right), right, first, jnp.sum(right * first), jnp.int32(0)
    x, _, _, size, _ = jax.lax.while_loop(unfinished, step, start)
    return jnp.where(size <= goal, scale * x, jnp.nan)


def _refusing(
    problem: Problem, theta: Theta, objective: Scalar, reason: str
) -> tuple[Theta, Scalar]:
    """θ and the objective, in a form whose differentiation raises an error."""

    @jax.custom_jvp
    def result(*inputs: Any) -> tuple[Theta, Scalar]:
        return inputs[:2]

    @result.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        raise InputError(f"{reason}, so this fit has no implicit gradient.")

    # Through the objective, it depends on every traced variable that a user's functions read.
    return result(theta, objective, problem.objective(theta), jax.tree.leaves(problem))
