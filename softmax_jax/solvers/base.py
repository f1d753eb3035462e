"""What a solver is: `init` and `step` over a `State`."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from softmax_jax.core.curvature import hessian_diagonal, whole_hessian
from softmax_jax.core.fingerprint import fingerprint
from softmax_jax.core.layout import Theta
from softmax_jax.core.linear_systems import Factors, factored, solve_factored
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.errors import InputError, spelled
from softmax_jax.solvers.state import State
from softmax_jax.solvers.stopping import StoppingRule, Tolerance

COMMON_SETTINGS = {
    *("fingerprint", "backtracking", "lr", "batch_size", "epochs", "steps", "sampling"),
    *("seed", "augment", "least_rows"),
}
MOST_FACTORED_UNKNOWNS = 1024


class Solver(Pytree):
    """The base class of methods that minimise a `Problem`. A subclass needs only `step`.

    Annotated attributes become its settings. They are array leaves, so a new value never
    recompiles and a search can vary them. The loop adds stopping, proofs, history and checkpoints.
    """

    # What a user's own code in it computed when the fit began; see `as_of_now`.
    fingerprint: str | None = static(default=None, kw_only=True, repr=False)

    name: ClassVar[str] = "custom"
    handles_l1: ClassVar[bool] = True  # And bounds, which `prox` applies too.
    # The kinds of regulariser that it can take: "smooth" ones, and those with a "prox".
    regularisers: ClassVar[tuple[str, ...]] = ("smooth", "prox")
    # Whether its steps do not depend on the columns' scales and means, so they may be changed.
    second_order: ClassVar[bool] = False
    # Whether no step raises the objective. Its start then needs no pass to be measured.
    descends: ClassVar[bool] = False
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
        if penalty.bounds is not None and penalty.regulariser is not None:
            raise InputError(
                f"{spelled('bounds')} cannot be combined with a regulariser. Put them in its prox."
            )
        if penalty.has_kinks and not self.handles_l1:
            raise InputError(
                f"The solver {self.name} needs a smooth objective, so it cannot take an L1 "
                f"penalty or bounds. {way_out}"
            )
        if penalty.l1 is not None and penalty.has_regulariser_prox:
            raise InputError(
                "A step can take only one prox, so a regulariser that has one cannot be combined "
                f"with {spelled('l1')}. Put both terms into the regulariser."
            )
        kind = "prox" if penalty.has_regulariser_prox else "smooth"
        if penalty.regulariser is not None and kind not in self.regularisers:
            raise InputError(f"The solver {self.name} cannot take this regulariser. {way_out}")

    def stopping_rule(self, problem: Problem, tol: Any, max_iterations: int | None) -> StoppingRule:
        """When a run of this method ends."""
        limit = np.int32(max_iterations or self.max_iterations)
        return Tolerance(limit, tol, self.patience)

    @property
    def param_names(self) -> set[str]:
        """The hyperparameters that it would read: its settings but for the common ones."""
        return self.__dataclass_fields__.keys() - COMMON_SETTINGS

    def with_params(self, params: Mapping[str, Any]) -> Self:
        """A copy that has those of some hyperparameters which it would read."""
        return self.replace(**{name: params[name] for name in params.keys() & self.param_names})

    @property
    def is_users_class(self) -> bool:
        """Whether it is a user's subclass, of which nothing is known beyond its traits."""
        return not type(self).__module__.startswith(f"{__package__}.")

    @property
    def has_users_code(self) -> bool:
        """Whether it is a user's subclass, or holds a user's function or optimizer."""
        settings = [one for one in vars(self).values() if not isinstance(one, jax.Array)]
        holds_code = any(callable(one) or hasattr(one, "update") for one in settings)
        return holds_code or self.is_users_class

    @property
    def uses_row_span(self) -> bool:
        """Whether it gains from solving a ridge problem with few rows in the span of those rows."""
        return False

    def tracing(self, problem: Problem) -> contextlib.AbstractContextManager[Self]:
        """The context in which the loop calls `init` and `step`, and the solver to call them on."""
        return contextlib.nullcontext(self)

    def as_of_now(self, problem: Problem) -> Self:
        """The solver with a fingerprint of what a user's code in it computes on this problem."""
        if self.fingerprint is not None or not self.has_users_code:
            return self

        def every_move(solver: Solver, problem: Problem) -> tuple[State, State]:
            theta = jnp.zeros(problem.shape, problem.dtype)
            with solver.tracing(problem) as solver:
                state = solver.step(problem, solver.refresh(problem, solver.init(problem, theta)))
                return state, solver.warm(problem, theta, state)

        return self.replace(fingerprint=fingerprint(every_move, self, problem))

    def planned(self, problem: Problem) -> Self:
        """A copy with the settings that follow from the number of rows, unknown to a program."""
        return self

    def factored_side(self, problem: Problem) -> int:
        """The side of the largest matrix that it may factor."""
        return math.prod(problem.shape)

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

    def inverse_curvature(
        self, problem: Problem, state: State, moving: Bool[Array, "k d"]
    ) -> Partial:
        """Roughly H⁻¹ in the moving entries of θ, as a function, for gradients through a fit."""
        theta = state.theta
        if theta.size > MOST_FACTORED_UNKNOWNS:
            diagonal = hessian_diagonal(problem, theta) + problem.ridge()
            return Partial(jnp.multiply, jnp.where(diagonal > 0, 1 / diagonal, 1))
        return inverse_within(whole_hessian(problem, theta), jnp.arange(theta.size), moving.ravel())

    def latest_objective(self, state: State) -> Float[Array, ""]:
        """The objective to record in the history."""
        return state.objective


def inverse_within(
    H: Float[Array, "s s"], entries: Int[Array, " s"], used: Bool[Array, " s"]
) -> Partial:
    """Roughly the inverse of a Hessian in some entries of θ, as a function of a whole θ."""
    # The damping keeps rounding from being magnified along directions with no curvature.
    damping = jnp.sqrt(jnp.finfo(H.dtype).eps) * jnp.diag(jnp.diag(H))
    factors = factored(jnp.where(used & used[:, None], H + damping, 0))
    return Partial(_times_inverse, factors, entries)


def _times_inverse(factors: Factors, entries: Int[Array, " s"], v: Theta) -> Theta:
    found = solve_factored(factors, v.ravel()[entries].astype(factors[0].dtype))
    return jnp.zeros(v.size, v.dtype).at[entries].add(found.astype(v.dtype)).reshape(v.shape)
