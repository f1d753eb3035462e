"""Minibatch training for a fixed number of epochs, with any optax optimizer."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int

from softmax_jax.core.hyperparameters import keywords_for, keywords_of, stored, within_unless_traced
from softmax_jax.core.layout import Theta
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.losses.ordinal import uncrossed
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import static
from softmax_jax.errors import InputError, blamed_on, one_of, spelled
from softmax_jax.solvers.state import State
from softmax_jax.solvers.stochastic import optax_adapter
from softmax_jax.solvers.stochastic.minibatches import Minibatch
from softmax_jax.solvers.stochastic.optax_adapter import Params, has_own_rate, in_usual_form
from softmax_jax.solvers.stochastic.solver import StochasticSolver

# A name; a function of the learning rate, such as optax.adamw; or a finished optax optimizer.
Optimizer: TypeAlias = str | Callable[..., Any] | optax.GradientTransformation | optax.MultiSteps
# A name, or a factor for the learning rate from the step number and the number of steps.
Schedule = str | Callable[..., ArrayLike]

ADAM_DECAY, ADAM_EPSILON, ADAGRAD_EPSILON = 0.999, 1e-8, 1e-7
# Added under Adam's square root, whose slope at 0 would make a gradient through training NaN.
ADAM_LEAST_SQUARE = 1e-36
USUAL_MOMENTUM, USUAL_WEIGHT_DECAY = 0.9, 0.01
ADAM_CONSTANTS: Any = {"b2": ADAM_DECAY, "eps": ADAM_EPSILON, "eps_root": ADAM_LEAST_SQUARE}


def _adamw(lr: Any, momentum: Any, weight_decay: Any) -> optax.GradientTransformation:
    def is_decayed(params: Params) -> Any:  # The intercepts are left alone, as by every penalty.
        return True, None if params[1] is None else False

    return optax.adamw(lr, momentum, **ADAM_CONSTANTS, weight_decay=weight_decay, mask=is_decayed)


# Each takes the learning rate, and those of SGD's settings that it names.
OPTIMIZERS: dict[str, Callable[..., optax.GradientTransformation]] = {
    "sgd": lambda lr: optax.sgd(lr),
    "momentum": lambda lr, momentum: optax.sgd(lr, momentum),
    "nesterov": lambda lr, momentum: optax.sgd(lr, momentum, nesterov=True),
    "adam": lambda lr, momentum: optax.adam(lr, momentum, **ADAM_CONSTANTS),
    "adamw": _adamw,
    "adagrad": lambda lr: optax.adagrad(lr, eps=ADAGRAD_EPSILON),
}
SETTINGS_READ = {name: keywords_of(make, 1) for name, make in OPTIMIZERS.items()}
# Those whose steps are linear in the gradients, with the parts of their state: the weights, and
# perhaps a velocity. The others adapt the length of the step to each weight.
LINEAR_PARTS = {"sgd": 1, "momentum": 2, "nesterov": 2}

SCHEDULES: dict[str, Callable[[Array, Array], ArrayLike]] = {
    "constant": lambda step, steps: 1.0,
    "linear": lambda step, steps: 1 - step / steps,
    "cosine": lambda step, steps: (1 + jnp.cos(jnp.pi * step / steps)) / 2,
    "exponential": lambda step, steps: 0.01 ** (step / steps),
    "inverse-sqrt": lambda step, steps: (1 + step) ** -0.5,
}
SCHEDULE_ADVICE = (
    "A schedule is a function (step, steps) -> factor, written with jax.numpy. Both are "
    "floats, so index with step.astype(int). Give one of optax's schedules to the optimizer "
    "instead, as in optax.adam(schedule)."
)


class SGD(StochasticSolver):
    """Stochastic gradient descent, with momentum, Adam or any other optax optimizer.

    `StochasticSolver` has the other settings, such as `lr`, `batch_size` and `epochs`.

    Attributes:
        optimizer: One of `OPTIMIZERS`, a function from a learning rate to an optax optimizer, or
            a finished optax optimizer, which brings its own learning rate. Its parameters are the
            pair (W, b), with W as n × k. A function that names `key` gets one made from the seed.
        momentum: The decay of the velocity, which for Adam is β₁.
        schedule: One of `SCHEDULES`, or a function like them.
        weight_decay: For "adamw": each step shrinks the weights by the learning rate times this.
        params: Keyword arguments for an optimizer or a schedule that is a function.
    """

    optimizer: Optimizer = static(default="sgd")
    momentum: Float[ArrayLike, "..."] = USUAL_MOMENTUM
    schedule: Schedule = static(default="constant")
    _: dataclasses.KW_ONLY
    weight_decay: Float[ArrayLike, "..."] = USUAL_WEIGHT_DECAY
    params: Mapping[str, Any] | None = None

    name = "sgd"

    def __post_init__(self) -> None:
        object.__setattr__(self, "optimizer", in_usual_form(self.optimizer))  # For run folders.

    @property
    def param_names(self) -> set[str]:
        return self._named_settings() | self._users_keywords()

    @property
    def can_pause(self) -> bool:
        return type(self).step is SGD.step  # A subclass's own step may do more than an epoch.

    @property
    def reads_rows(self) -> bool:
        return self.augment is not None or self.is_users_class

    @property
    def linear_parts(self) -> int:
        """How many parts its state has if its steps are linear in the gradients, and else 0."""
        is_plain = isinstance(self.optimizer, str) and not self.reads_rows
        return LINEAR_PARTS.get(str(self.optimizer), 0) if is_plain else 0

    @property
    def draws_from_seed(self) -> bool:
        return self.reads_rows or self._optimizer_takes_key

    @property
    def _optimizer_takes_key(self) -> bool:
        """Whether its optimizer is a function that names `key`, and has not been given one."""
        make = self.optimizer
        if not callable(make) or "key" in (self.params or {}):
            return False
        fixed = make.keywords if isinstance(make, functools.partial) else {}
        return "key" in keywords_of(make, 1) and not fixed.keys() & {"key", "seed"}

    def with_params(self, params: Mapping[str, Any]) -> Self:
        settings = {name: params[name] for name in params.keys() & self._named_settings()}
        keywords = {name: stored(params[name]) for name in params.keys() & self._users_keywords()}
        return self.replace(**settings, params={**(self.params or {}), **keywords} or None)

    def checked(self) -> Self:
        within_unless_traced("momentum", self.momentum, 0, 1)
        within_unless_traced("weight_decay", self.weight_decay, 0)
        return super().checked()

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if not callable(self.schedule):
            _require_name("schedule", self.schedule, SCHEDULES, "a function (step, steps)")
        if not callable(self.optimizer) and not has_own_rate(self.optimizer):
            _require_name("optimizer", self.optimizer, OPTIMIZERS, "an optax optimizer")
            if problem.penalty.has_regulariser_prox and self.optimizer not in LINEAR_PARTS:
                raise InputError(
                    f"A regulariser's prox takes one step length, but {self.optimizer} has one per "
                    "weight. Use the optimizer sgd, momentum or nesterov."
                )
        elif problem.penalty.has_kinks or problem.penalty.has_regulariser_prox:
            raise InputError(
                "The proximal step of an L1 penalty, bounds or a regulariser must know the "
                f"optimizer's step length, so it needs one of {', '.join(OPTIMIZERS)}."
            )
        elif has_own_rate(self.optimizer) and self.schedule != "constant":
            raise InputError(
                "A finished optax optimizer has its own learning rate, which a schedule cannot "
                "reach. Pass the function that makes it, such as optax.adamw."
            )

    def init(self, problem: Problem, theta: Theta) -> State:
        params = self._transposed(problem.split(theta))
        with self._refusing():
            iterate, memory = optax_adapter.init(self.optimizer_at(problem, jnp.int32(0)), params)
        is_theta = optax_adapter.second_set(memory) is None  # Then one copy of it is enough.
        return State.at(theta, (None if is_theta else iterate, memory))

    def step(self, problem: Problem, state: State) -> State:
        kept, memory = state.memory
        start = kept or self._transposed(problem.split(state.theta)), memory
        iterate, memory = self.epoch(problem, state, self._update, start)
        with self._refusing():
            theta = problem.join(*self._transposed(optax_adapter.answer(iterate, memory)))
        memory = (None if kept is None else iterate, memory)
        return state.replace(theta=theta, memory=memory, passes=state.passes + 1)

    def _update(self, carry: tuple[Any, Any], batch: Minibatch) -> tuple[Any, Any]:
        problem, penalty = batch.problem, batch.problem.penalty

        def value_and_slope(params: Params) -> tuple[Scalar, Params]:
            W, b = self._transposed(params)
            loss, (dW, db) = batch.terms(W, b)
            slope = penalty.smooth_gradient(W, dW), None if b is None else db
            return loss + penalty.smooth_value(W), self._transposed(slope)

        with self._refusing():
            optimizer = self.optimizer_at(problem, batch.number)
            iterate, memory = optax_adapter.update(optimizer, *carry, value_and_slope)
        if penalty.has_kinks or penalty.has_regulariser_prox:
            W, b = iterate
            iterate = penalty.prox(W, self._step_length(problem, memory, batch.number)), b
        if problem.shared_weights:
            iterate = iterate[0], uncrossed(iterate[1])
        return iterate, memory

    def _transposed(self, params: Params) -> Params:
        """From the layout of θ to that of the optimizer, or back.

        A user's optimizer may read shapes, so it gets W as n × k. The named ones treat each weight
        alone, and are spared the transposes.
        """
        W, b = params
        return params if isinstance(self.optimizer, str) else (W.T, b)

    def _named_settings(self) -> set[str]:
        """Which of `momentum` and `weight_decay` an optimizer that is given by name reads."""
        is_named = isinstance(self.optimizer, str)
        return SETTINGS_READ.get(str(self.optimizer), set()) if is_named else set()

    def _users_keywords(self) -> set[str]:
        functions = (self.optimizer, 1), (self.schedule, 2)
        return set().union(*(keywords_of(f, inputs) for f, inputs in functions if callable(f)))

    def _refusing(self) -> contextlib.AbstractContextManager[None]:
        """Only an optimizer of the user's can be bad input. In a named one, a failure is ours."""
        if isinstance(self.optimizer, str):
            return contextlib.nullcontext()
        return blamed_on("optimizer", self.optimizer)

    def _rate(self, problem: Problem, count: Int[Array, ""]) -> Scalar:
        schedule = SCHEDULES[self.schedule] if isinstance(self.schedule, str) else self.schedule
        steps = self.updates(problem)
        with blamed_on("schedule", schedule, SCHEDULE_ADVICE):
            progress = (jnp.asarray(number, problem.dtype) for number in (count, steps))
            factor = schedule(*progress, **keywords_for(schedule, self.params, problem.dtype))
            if shape := jnp.asarray(factor).shape:
                raise ValueError(f"it returns an array of shape {shape}")
            return jnp.asarray(self.lr * factor, problem.dtype)

    def optimizer_at(self, problem: Problem, count: Int[Array, ""]) -> Any:
        """The finished optax optimizer for the batch of this number."""
        if has_own_rate(self.optimizer):
            return self.optimizer
        rate = self._rate(problem, count)
        make, params = self.optimizer, self.params
        # As a function, because some optimizers store a number once. It ignores their own count,
        # which under MultiSteps would never reach the end of the schedule.
        lr: Any = (lambda _: rate) if callable(make) and self.schedule != "constant" else rate
        if not callable(make):
            make = OPTIMIZERS[str(make)]
            params = {"momentum": self.momentum, "weight_decay": self.weight_decay}
        keywords = keywords_for(make, params, problem.dtype)
        if self._optimizer_takes_key:
            keywords["key"] = jax.random.key(self.seed)
        return in_usual_form(make(lr, **keywords))

    def _step_length(self, problem: Problem, memory: Any, count: Int[Array, ""]) -> Array:
        """How far a steady gradient of 1 moves each weight in a step.

        The proximal step must be as long, or training would settle at another penalty's optimum.
        """
        lr = self._rate(problem, count)
        match self.optimizer:
            case "momentum" | "nesterov":
                return lr / (1 - jnp.asarray(self.momentum, lr.dtype))
            case "adam" | "adamw":
                squares = memory[0].nu[0] / (1 - ADAM_DECAY ** (count + 1).astype(lr.dtype))
                return lr / (jnp.sqrt(squares + ADAM_LEAST_SQUARE) + ADAM_EPSILON)
            case "adagrad":
                return lr / jnp.sqrt(memory[0].sum_of_squares[0] + ADAGRAD_EPSILON)
        return lr


def _require_name(setting: str, value: Any, names: Iterable[str], alternative: str) -> None:
    if not isinstance(value, str):
        raise InputError(
            f"{spelled(setting)} takes a name or {alternative}, not {type(value).__name__}."
        )
    one_of(setting, value, names)
