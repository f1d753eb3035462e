"""What a solver is: `init` and `step` over a `State`."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from softmax_jax.core.fingerprint import fingerprint
from softmax_jax.core.problem import Problem, Theta
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.errors import InputError, spelled
from softmax_jax.solvers.state import State
from softmax_jax.solvers.stopping import StoppingRule, Tolerance


class Solver(Pytree):
    """A method of minimising a `Problem`. A subclass needs only `step`.

    Annotated attributes become its settings. They are array leaves, so a new value never
    recompiles and a search can vary them. The loop adds stopping, proofs, history and checkpoints.
    """

    # What a user's own code in it computed when the fit began; see `as_of_now`.
    fingerprint: str | None = static(default=None, kw_only=True, repr=False)

    name: ClassVar[str] = "custom"
    handles_l1: ClassVar[bool] = True
    # The kinds of regulariser that it can take: "smooth" ones, and those with a "prox".
    regularisers: ClassVar[tuple[str, ...]] = ("smooth", "prox")
    # Whether its steps do not depend on the columns' scales and means, so they may be changed.
    second_order: ClassVar[bool] = False
    # Whether it gains from running many trials or folds as one `vmap`.
    wide: ClassVar[bool] = True
    # The smallest `tol` for which float32 products are worth a try on large data.
    float32_tol: ClassVar[float] = float("inf")
    max_iterations: ClassVar[int] = 100_000
    # Passes without a better objective or gap before the fit counts as stalled.
    patience: ClassVar[int] = 50

    def check(self, problem: Problem) -> None:
        """Refuse a problem that this method cannot solve."""
        penalty = problem.penalty
        way_out = f"Use {spelled('solver', 'auto')}."
        if penalty.l1 is not None and not self.handles_l1:
            raise InputError(
                f"The solver {self.name} needs a smooth objective, so it cannot take an L1 "
                f"penalty. {way_out}"
            )
        if penalty.l1 is not None and penalty.has_regulariser_prox:
            raise InputError(
                "A step can take only one prox, so a regulariser that has one cannot be combined "
                f"with {spelled('l1')}. Put both terms into the regulariser."
            )
        kind = "prox" if penalty.has_regulariser_prox else "smooth"
        if penalty.regulariser is not None and kind not in self.regularisers:
            raise InputError(f"The solver {self.name} cannot take this regulariser. {way_out}")

    def stopping_rule(self, tol: Any, max_iterations: int | None) -> StoppingRule:
        """When a run of this method ends."""
        limit = np.int32(max_iterations or self.max_iterations)
        return Tolerance(limit, tol, self.patience)

    @property
    def has_users_code(self) -> bool:
        """Whether it is a user's subclass, or holds a user's function or optimizer."""
        own_class = not type(self).__module__.startswith(f"{__package__}.")
        return own_class or any(
            callable(setting) or hasattr(setting, "update") for setting in vars(self).values()
        )

    def as_of_now(self, problem: Problem) -> Self:
        """The solver with a fingerprint of what a user's code in it computes on this problem."""
        if self.fingerprint is not None or not self.has_users_code:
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

    def outgrown(self, state: State) -> bool:
        """Asked on the host between rounds: whether the run should go on with `enlarged()`."""
        return False

    def enlarged(self) -> Self:
        """The same method with more room. It starts afresh from the weights reached so far."""
        return self

    def traced(self, state: State) -> Float[Array, ""]:
        """The objective to record in the history."""
        return state.objective
