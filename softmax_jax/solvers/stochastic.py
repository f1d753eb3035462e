"""The base of methods that take minibatches for a fixed number of epochs."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import static
from softmax_jax.errors import InputError, one_of, spelled
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.minibatches import Minibatch, Sampling, epoch_batches, scan_batches
from softmax_jax.solvers.state import State
from softmax_jax.solvers.stopping import Budget

Carry = TypeVar("Carry")


class StochasticSolver(Solver):
    """A `step` is one epoch. A run ends as `finished`, with no claim to be at the optimum.

    Any subclass can be swept.

    Attributes:
        lr: The learning rate.
        batch_size: Rows per update; None, or more than there are, for all of them.
        epochs: How many passes over the data to make.
        steps: How many updates to make, in place of `epochs`. The last epoch is then cut short.
        sampling: "shuffle" anew each epoch, file "order", or draws with "replacement".
        seed: Decides the minibatches, and the key of an optimizer that takes one.
    """

    lr: Float[ArrayLike, ""] = 0.1
    batch_size: int | None = static(default=100)
    epochs: int = static(default=10)
    steps: int | None = static(default=None, kw_only=True)
    sampling: Sampling = static(default="shuffle", kw_only=True)
    seed: Int[ArrayLike, ""] = dataclasses.field(default=0, kw_only=True)

    @property
    def draws_from_seed(self) -> bool:
        """Whether the seed decides more than the minibatches."""
        return False

    def check(self, problem: Problem) -> None:
        super().check(problem)
        one_of("sampling", self.sampling, get_args(Sampling))

    def stopping_rule(self, problem: Problem, tol: Any, max_iterations: int | None) -> Budget:
        self.refuse_tolerance(tol, max_iterations)
        return Budget(np.int32(self.epoch_count(problem)))

    def refuse_tolerance(self, tol: Any, max_iterations: int | None) -> None:
        """Refuse the settings of a solver that runs to the optimum."""
        if tol is not None or max_iterations is not None:
            raise InputError(
                f"The solver {self.name} stops after its epochs, so {spelled('tol')} and "
                f"{spelled('max_iterations')} do not apply."
            )

    def rows_per_update(self, problem: Problem) -> int:
        """The size of a minibatch."""
        return min(self.batch_size or problem.rows, problem.rows)

    def updates_per_epoch(self, problem: Problem) -> int:
        """How many minibatches cover the data."""
        return math.ceil(problem.rows / self.rows_per_update(problem))

    def updates(self, problem: Problem) -> int:
        """How many minibatches there are in all epochs together."""
        return self.steps or self.epochs * self.updates_per_epoch(problem)

    def epoch_count(self, problem: Problem) -> int:
        """How many epochs those take."""
        return math.ceil(self.updates(problem) / self.updates_per_epoch(problem))

    def epoch(
        self,
        problem: Problem,
        state: State,
        update: Callable[[Carry, Minibatch], Carry],
        carry: Carry,
    ) -> Carry:
        """The carry after `update(carry, minibatch)` for each minibatch of this state's epoch."""
        size = self.rows_per_update(problem)
        rows, real = epoch_batches(problem.rows, size, self.sampling, self.seed, state.iteration)
        real_rows = real.sum(axis=1, dtype=problem.dtype, keepdims=True)
        shares = real * problem.shares()[rows] * (problem.rows / real_rows)
        distinct = self.sampling != "replacement"

        def counting(held: Problem, both: Any, rows: Array, shares: Array) -> Any:
            carry, number = both
            minibatch = Minibatch(problem, held, rows, shares, distinct, number)
            return update(carry, minibatch), number + 1

        def first(count: int) -> Carry:
            start = carry, state.iteration * len(rows)
            return scan_batches(problem, counting, start, rows[:count], shares[:count])[0]

        whole_epochs, rest = divmod(self.updates(problem), len(rows))
        if not (whole_epochs and rest):
            return first(rest or len(rows))
        is_whole = state.iteration < whole_epochs
        return jax.lax.cond(is_whole, lambda: first(len(rows)), lambda: first(rest))
