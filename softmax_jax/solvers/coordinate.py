"""Coordinate descent for the lasso and the elastic net, on the Gram matrix."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from softmax_jax.core.curvature import hessian
from softmax_jax.core.layout import Theta
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.errors import InputError
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.quadratic import descend, padded_size
from softmax_jax.solvers.state import State

MOST_FEATURES = 8_000


class Quadratic(NamedTuple):
    """The squared loss in full: its value and gradient at zero, and XᵀSX."""

    value: Scalar
    gradient: Theta
    gram: Float[Array, "s s"]
    rough_gram: Float[Array, "s s"]  # For the sweeps, whose speed is that of reading it.


class CoordinateDescent(Solver):
    """Coordinate descent for least squares under an L1 penalty, an L2 penalty or both.

    It reads the data once, to form XᵀX. After that no step depends on the number of rows.
    """

    name = "cd"
    regularisers = ()
    second_order = True
    descends = True
    wide = False
    max_iterations = 1_000

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if not problem.loss.quadratic:
            raise InputError("The solver cd needs the squared loss. Use prox-newton or auto.")
        if problem.features > MOST_FEATURES:
            raise InputError(
                f"The solver cd stores XᵀX, which is limited to {MOST_FEATURES:,} features; this "
                f"data has {problem.features:,}. Use prox-newton or auto."
            )

    def init(self, problem: Problem, theta: Theta) -> State:
        size = padded_size(theta.shape[1])
        zeros = (jnp.zeros(shape, theta.dtype) for shape in ((), theta.shape, (size, size)))
        return State.at(theta, curvature=_quadratic(*zeros)).replace(stale=jnp.bool_(True))

    def warm(self, problem: Problem, theta: Theta, earlier: State) -> State:
        return self._at(problem, State.at(theta, curvature=earlier.curvature), theta)

    def refresh(self, problem: Problem, state: State) -> State:
        zero, d = jnp.zeros_like(state.theta), problem.shape[1]
        gram = jnp.pad(hessian(problem, zero, jnp.arange(d)), (0, padded_size(d) - d))
        built = _quadratic(*problem.loss_and_gradient(zero), gram)
        state = state.replace(curvature=built, passes=state.passes + 2)
        return self._at(problem, state, state.theta)

    def step(self, problem: Problem, state: State) -> State:
        penalty, gram, d = problem.theta_penalty, state.curvature.rough_gram, problem.shape[1]

        def pad(v: Array) -> Float[Array, "k s"]:
            return jnp.pad(jnp.broadcast_to(v, problem.shape), ((0, 0), (0, len(gram) - d)))

        strengths = Penalty(pad(problem.lasso())[0], pad(problem.ridge())[0])
        slopes = penalty.smooth_gradient(state.theta, state.gradient)

        def of_output(row: tuple[Array, Array, Any]) -> Float[Array, " s"]:
            slope, w, bounds = row
            own = strengths.replace(bounds=bounds)
            return descend(gram, slope, w, own, d)

        steps = jax.lax.map(of_output, jax.tree.map(pad, (slopes, state.theta, penalty.bounds)))
        return self._at(problem, state, penalty.bounded(state.theta + steps[:, :d]))

    def _at(self, problem: Problem, state: State, theta: Theta) -> State:
        value, gradient, gram, _ = state.curvature
        d = theta.shape[1]
        wide = jnp.pad(theta, ((0, 0), (0, len(gram) - d)))
        bend = jnp.matmul(wide, gram, precision="highest")[:, :d]
        loss = jnp.maximum(value + jnp.sum(theta * (gradient + bend / 2)), 0)
        objective = loss + problem.theta_penalty.value(theta)
        return state.replace(theta=theta, objective=objective, gradient=gradient + bend)


def _quadratic(value: Scalar, gradient: Theta, gram: Float[Array, "s s"]) -> Quadratic:
    return Quadratic(value, gradient, gram, gram.astype(jnp.float32) if len(gram) > 256 else gram)
