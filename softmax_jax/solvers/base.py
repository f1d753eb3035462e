"""What a solver is: `init` and `step` over a `State`."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from softmax_jax.core.fingerprint import fingerprint
from softmax_jax.core.losses import Scalar
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.errors import InputError


class State(Pytree):
    """Where a solver stands.

    Attributes:
        theta: The answer so far.
        objective: F(θ); infinite until a step has looked at the data.
        gradient: The gradient of the mean loss at θ.
        passes: Passes over the data so far.
        iteration: Steps so far; the loop counts them.
        memory: Whatever else the solver carries from step to step.
        curvature: What `refresh` built. Steps read it and leave it as it is.
        stale: Whether the solver asks for a `refresh` before its next step.
    """

    theta: Theta
    objective: Scalar
    gradient: Theta
    passes: Int[Array, ""]
    iteration: Int[Array, ""]
    memory: Any
    curvature: Any
    stale: Bool[Array, ""]

    @classmethod
    def at(cls, theta: Theta, memory: Any = None, curvature: Any = None) -> "State":
        """A state that has not seen the data yet."""
        unknown, zero = jnp.full((), jnp.inf, theta.dtype), jnp.int32(0)
        unseen = jnp.zeros_like(theta)
        return cls(theta, unknown, unseen, zero, zero, memory, curvature, jnp.bool_(False))


class Solver(Pytree):
    """A method. Its tunable numbers are leaves, so a new value never recompiles."""

    # What a user's own code in it computed when the fit began; see `as_of_now`.
    fingerprint: str | None = static(default=None, kw_only=True, repr=False)

    name: ClassVar[str]
    handles_l1: ClassVar[bool] = True
    # Unmoved by the scale and offset of columns, so the loop may centre them.
    second_order: ClassVar[bool] = False
    # Gains from running many trials or folds as one `vmap`.
    wide: ClassVar[bool] = True
    # The smallest `tol` for which float32 products are worth a try on large data.
    float32_tol: ClassVar[float] = float("inf")
    max_iterations: ClassVar[int] = 100_000
    # Passes without a better objective or gap before the fit counts as stalled.
    patience: ClassVar[int] = 50

    def check(self, problem: Problem) -> None:
        """Refuse a problem that this method cannot solve."""
        if problem.penalty.l1 is not None and not self.handles_l1:
            raise InputError(
                f"The solver {self.name} needs a smooth objective, so it cannot take an L1 "
                "penalty. Use prox-newton, fista or auto."
            )

    @property
    def has_users_code(self) -> bool:
        """Whether it is a user's subclass, or holds a user's function or optimizer."""
        own_class = not type(self).__module__.startswith(f"{__package__}.")
        return own_class or any(
            callable(setting) or hasattr(setting, "update") for setting in vars(self).values()
        )

    def as_of_now(self, problem: Problem) -> Self:
        """The solver with a fingerprint of what a user's code in it computes on this problem."""
        if not self.has_users_code:
            return self

        def every_move(solver: Solver, problem: Problem) -> tuple[State, State]:
            theta = jnp.zeros(problem.shape, problem.dtype)
            state = solver.step(problem, solver.refresh(problem, solver.init(problem, theta)))
            return state, solver.warm(problem, theta, state)

        return self.replace(fingerprint=fingerprint(every_move, self, problem))

    def init(self, problem: Problem, theta: Theta) -> State:
        """The state at a starting point, without a pass over the data."""
        return State.at(theta)

    def step(self, problem: Problem, state: State) -> State:
        """One iteration."""
        raise NotImplementedError

    def refresh(self, problem: Problem, state: State) -> State:
        """Costly work that serves many steps, kept out of `step` so that `vmap` can skip it."""
        return state

    def warm(self, problem: Problem, theta: Theta, earlier: State) -> State:
        """Like `init`, after a run on the same data under a nearby penalty."""
        return self.init(problem, theta)

    def traced(self, state: State) -> Float[Array, ""]:
        """The objective to record in the history."""
        return state.objective
