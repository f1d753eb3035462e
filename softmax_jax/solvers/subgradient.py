"""Subgradient descent: θ ← θ − tᵢ·g, for any g in the subdifferential of F."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import ArrayLike, Float

from softmax_jax.core.layout import Theta
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.problem import Problem
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.gradient import first_length
from softmax_jax.solvers.state import State


class Iterate(NamedTuple):
    """The next iterate, and the objective of the last one."""

    theta: Theta
    objective: Scalar
    length: Scalar


class Subgradient(Solver):
    """Subgradient descent with shrinking steps.

    A step may raise the objective, so the answer is the best iterate. The history shows them all.

    Attributes:
        lr: The first step length. By default 1/L, computed from the data.
        decay: Step i has the length lr/i^decay. With 0 the iterates never settle.
    """

    lr: Float[ArrayLike, ""] | None = None
    decay: Float[ArrayLike, ""] = 0.5

    name = "subgradient"
    regularisers = ("smooth",)
    max_iterations = 10_000
    patience = 2**31 - 1

    def init(self, problem: Problem, theta: Theta) -> State:
        one = jnp.ones((), theta.dtype)
        return State.at(theta, Iterate(theta, one, one)).replace(stale=jnp.bool_(True))

    def refresh(self, problem: Problem, state: State) -> State:
        length, passes = first_length(problem, self.lr)
        memory = state.memory._replace(length=length)
        return state.replace(memory=memory, passes=state.passes + passes)

    def step(self, problem: Problem, state: State) -> State:
        penalty, (theta, _, first) = problem.theta_penalty, state.memory
        loss, gradient = problem.loss_and_gradient(theta)
        objective = loss + penalty.value(theta)
        number, decay = (jnp.asarray(v, first.dtype) for v in (state.iteration + 1, self.decay))
        length = first / number**decay
        following = penalty.bounded(theta - length * penalty.subgradient(theta, gradient))
        better = objective < state.objective
        return state.replace(
            theta=jnp.where(better, theta, state.theta),
            objective=jnp.where(better, objective, state.objective),
            gradient=jnp.where(better, gradient, state.gradient),
            passes=state.passes + 1,
            memory=Iterate(following, objective, first),
        )

    def latest_objective(self, state: State) -> Scalar:
        return state.memory.objective
