"""Minibatch training for a fixed number of epochs, with any optax optimizer."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int

from softmax_jax.core.losses import Scalar
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import static
from softmax_jax.errors import InputError, one_of, spelled
from softmax_jax.solvers.minibatches import Minibatch
from softmax_jax.solvers.optax_adapter import (
    Adapter,
    Params,
    answer,
    answers_with_its_iterate,
    blamed_on,
    has_own_rate,
)
from softmax_jax.solvers.state import State
from softmax_jax.solvers.stochastic import StochasticSolver

# A name; a function of the learning rate, such as optax.adamw; or a finished optax optimizer.
Optimizer: TypeAlias = str | Callable[..., Any] | optax.GradientTransformation | optax.MultiSteps
# A name, or a factor for the learning rate from the step number and the number of steps.
Schedule = str | Callable[[Array, Array], ArrayLike]

ADAM_DECAY, ADAM_EPSILON, ADAGRAD_EPSILON = 0.999, 1e-8, 1e-7
OPTIMIZERS: dict[str, Callable[[Any, Any], optax.GradientTransformation]] = {
    "sgd": lambda lr, momentum: optax.sgd(lr),
    "momentum": lambda lr, momentum: optax.sgd(lr, momentum),
    "nesterov": lambda lr, momentum: optax.sgd(lr, momentum, nesterov=True),
    "adam": lambda lr, momentum: optax.adam(lr, b1=momentum, b2=ADAM_DECAY, eps=ADAM_EPSILON),
    "adagrad": lambda lr, momentum: optax.adagrad(lr, eps=ADAGRAD_EPSILON),
}
ADAPTIVE = ("adam", "adagrad")

SCHEDULES: dict[str, Callable[[Array, Array], ArrayLike]] = {
    "constant": lambda step, steps: 1.0,
    "linear": lambda step, steps: 1 - step / steps,
    "cosine": lambda step, steps: (1 + jnp.cos(jnp.pi * step / steps)) / 2,
    "exponential": lambda step, steps: 0.01 ** (step / steps),
    "inverse-sqrt": lambda step, steps: (1 + step) ** -0.5,
}
SCHEDULE_ADVICE = (
    "A schedule is a function (step, steps) -> factor, written with jax.numpy. Give one of optax's "
    "schedules to the optimizer instead, as in optax.adam(schedule)."
)


class SGD(StochasticSolver):
    """Stochastic gradient descent and its relatives. `StochasticSolver` has the other settings.

    Attributes:
        optimizer: One of `OPTIMIZERS`, a function from a learning rate to an optax optimizer, or
            a finished optax optimizer, which brings its own learning rate.
        momentum: The decay of the velocity, which for Adam is β₁.
        schedule: One of `SCHEDULES`, or a function like them.
    """

    optimizer: Optimizer = static(default="sgd")
    momentum: Float[ArrayLike, ""] = 0.9
    schedule: Schedule = static(default="constant")

    name = "sgd"

    def __post_init__(self) -> None:
        if isinstance(made := self.optimizer, optax.MultiSteps):
            # In the form of all other finished optimizers, which a run folder can record.
            finished = optax.GradientTransformationExtraArgs(made.init, made.update)
            object.__setattr__(self, "optimizer", finished)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if not callable(self.schedule):
            _require_name("schedule", self.schedule, SCHEDULES, "a function (step, steps)")
        if not callable(self.optimizer) and not has_own_rate(self.optimizer):
            _require_name("optimizer", self.optimizer, OPTIMIZERS, "an optax optimizer")
            if problem.penalty.has_regulariser_prox and self.optimizer in ADAPTIVE:
                raise InputError(
                    f"A regulariser's prox takes one step length, but {self.optimizer} has one per "
                    "weight. Use the optimizer sgd, momentum or nesterov."
                )
        elif problem.penalty.l1 is not None or problem.penalty.has_regulariser_prox:
            raise InputError(
                "The proximal step of an L1 penalty or a regulariser must know the optimizer's "
                f"step length, so it needs one of {', '.join(OPTIMIZERS)}."
            )
        elif has_own_rate(self.optimizer) and self.schedule != "constant":
            raise InputError(
                "A finished optax optimizer has its own learning rate, which a schedule cannot "
                "reach. Pass the function that makes it, such as optax.adamw."
            )

    def init(self, problem: Problem, theta: Theta) -> State:
        with self._refusing():
            iterate, memory = self._optimizer(problem, jnp.int32(0)).init(problem.split(theta))
        return State.at(theta, (None if answers_with_its_iterate(memory) else iterate, memory))

    def step(self, problem: Problem, state: State) -> State:
        kept, memory = state.memory
        start = kept or problem.split(state.theta), memory
        iterate, memory = self.epoch(problem, state, self._update, start)
        with self._refusing():
            theta = problem.join(*answer(iterate, memory))
        memory = (None if kept is None else iterate, memory)
        return state.replace(theta=theta, memory=memory, passes=state.passes + 1)

    def _update(self, carry: tuple[Any, Any], batch: Minibatch) -> tuple[Any, Any]:
        problem, penalty = batch.problem, batch.problem.penalty

        def value_and_slope(params: Params) -> tuple[Scalar, Params]:
            W, b = params
            loss, (dW, db) = batch.terms(W, b)
            slope = penalty.smooth_gradient(W, dW), None if b is None else db
            return loss + penalty.smooth_value(W), slope

        with self._refusing():
            iterate, memory = self._optimizer(problem, batch.number).update(*carry, value_and_slope)
        if penalty.l1 is not None or penalty.has_regulariser_prox:
            W, b = iterate
            iterate = penalty.prox(W, self._step_length(problem, memory, batch.number)), b
        return iterate, memory

    def _refusing(self) -> contextlib.AbstractContextManager[None]:
        """Only an optimizer of the user's can be bad input. In a named one, a failure is ours."""
        if isinstance(self.optimizer, str):
            return contextlib.nullcontext()
        return blamed_on("optimizer", self.optimizer)

    def _rate(self, problem: Problem, count: Int[Array, ""]) -> Scalar:
        schedule = SCHEDULES[self.schedule] if isinstance(self.schedule, str) else self.schedule
        steps = self.updates(problem)
        with blamed_on("schedule", schedule, SCHEDULE_ADVICE):
            factor = schedule(jnp.asarray(count, problem.dtype), jnp.asarray(steps, problem.dtype))
            if shape := jnp.asarray(factor).shape:
                raise ValueError(f"it returns an array of shape {shape}")
            return jnp.asarray(self.lr * factor, problem.dtype)

    def _optimizer(self, problem: Problem, count: Int[Array, ""]) -> Adapter:
        """The optimizer for the batch of this number."""
        if has_own_rate(self.optimizer):
            return Adapter(self.optimizer)
        rate = self._rate(problem, count)
        # As a function, because some optimizers store a number once. It ignores their own count,
        # which under MultiSteps would never reach the end of the schedule.
        lr: Any = rate if self.schedule == "constant" else lambda _: rate
        if callable(self.optimizer):
            return Adapter(self.optimizer(lr))
        momentum = jnp.asarray(self.momentum, problem.dtype)
        return Adapter(OPTIMIZERS[str(self.optimizer)](lr, momentum))

    def _step_length(self, problem: Problem, memory: Any, count: Int[Array, ""]) -> Array:
        """How far a steady gradient of 1 moves each weight in a step.

        The proximal step must be as long, or training would settle at another penalty's optimum.
        """
        lr = self._rate(problem, count)
        match self.optimizer:
            case "momentum" | "nesterov":
                return lr / (1 - jnp.asarray(self.momentum, lr.dtype))
            case "adam":
                squares = memory[0].nu[0] / (1 - ADAM_DECAY ** (count + 1).astype(lr.dtype))
                return lr / (jnp.sqrt(squares) + ADAM_EPSILON)
            case "adagrad":
                return lr / jnp.sqrt(memory[0].sum_of_squares[0] + ADAGRAD_EPSILON)
        return lr


def _require_name(setting: str, value: Any, names: Iterable[str], alternative: str) -> None:
    if not isinstance(value, str):
        raise InputError(
            f"{spelled(setting)} takes a name or {alternative}, not {type(value).__name__}."
        )
    one_of(setting, value, names)
