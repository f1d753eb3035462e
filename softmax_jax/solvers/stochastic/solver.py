"""The base of methods that take minibatches for a fixed number of epochs."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from softmax_jax.core.hyperparameters import only_in, within_unless_traced
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import static
from softmax_jax.errors import InputError, one_of, spelled, within
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.state import State
from softmax_jax.solvers.stochastic.augmentation import refuse_lost_weights
from softmax_jax.solvers.stochastic.minibatches import (
    Batches,
    Minibatch,
    Sampling,
    each_batch,
    epoch_batches,
)
from softmax_jax.solvers.stopping import Budget

Carry = TypeVar("Carry")


class StochasticSolver(Solver):
    """The base class of methods that take minibatches for a fixed number of epochs.

    A `step` is one epoch, which `self.epoch` takes a minibatch at a time. A run ends as `finished`,
    with no claim to be at the optimum. Any subclass can be swept.

    Attributes:
        lr: The learning rate.
        batch_size: Rows per update; None, or more than there are, for all of them.
        epochs: How many passes over the data to make.
        steps: How many updates to make, in place of `epochs`. The last epoch is then cut short.
        sampling: "shuffle" anew each epoch, file "order", or draws with "replacement".
        seed: Decides the minibatches and every random key.
        augment: From a key and a minibatch's X and y to the X and y to train on.
    """

    lr: Float[ArrayLike, ""] = 0.1
    batch_size: int | None = static(default=100)
    epochs: int = static(default=10)
    steps: int | None = static(default=None, kw_only=True)
    sampling: Sampling = static(default="shuffle", kw_only=True)
    seed: Int[ArrayLike, ""] = dataclasses.field(default=0, kw_only=True)
    augment: Callable[..., Any] | None = static(default=None, kw_only=True)

    @property
    def can_pause(self) -> bool:
        """Whether two steps over parts of an epoch equal one over all of it.

        If not, each record within an epoch takes that epoch's earlier minibatches again.
        """
        return False

    @property
    def batches_at_once(self) -> int:
        """How many minibatches it takes together. A pause among them would change the rounding."""
        return 1

    @property
    def reads_rows(self) -> bool:
        """Whether it may look at a minibatch's rows, which must then have no padding."""
        return True

    @property
    def draws_from_seed(self) -> bool:
        """Whether the seed may decide more than the minibatches."""
        return True

    @contextlib.contextmanager
    def tracing(self, problem: Problem) -> Iterator[Self]:
        """A user's code gets the problem's precision, in the solver's own numbers too."""

        def narrowed(number: Any) -> Any:
            if not isinstance(number, jax.Array) or number.dtype.itemsize <= problem.dtype.itemsize:
                return number
            kinds = {jnp.dtype("float64"): problem.dtype, jnp.dtype("int64"): jnp.int32}
            return number.astype(kinds.get(number.dtype, number.dtype))

        if not self.has_users_code:
            yield self
            return
        solver = jax.tree.map(narrowed, self)
        with only_in(problem.dtype):
            yield solver

    def checked(self) -> Self:
        """The solver, unless one of its numbers is out of range."""
        for name in ("batch_size", "epochs", "steps"):
            if isinstance(count := getattr(self, name), jax.core.Tracer):
                raise InputError(
                    f"{spelled(name)} shapes the program, so it cannot be traced. Loop over its "
                    "values in Python, or sweep them."
                )
            if count is not None or name == "epochs":
                within(name, count, 1, math.inf if name == "batch_size" else 2**31, whole=True)
        if callable(self.lr):
            raise InputError(
                f"{spelled('lr')} takes a number. Give a function (step, steps) -> factor as "
                f"{spelled('schedule')}, or one of optax's schedules to the optimizer."
            )
        within_unless_traced("lr", self.lr, 0)
        if jax.dtypes.issubdtype(getattr(self.seed, "dtype", int), jax.dtypes.prng_key):
            raise InputError(f"{spelled('seed')} takes a whole number, not a random key.")
        within_unless_traced("seed", self.seed, 0, 2**31, whole=True)
        return self

    def check(self, problem: Problem) -> None:
        super().check(problem)
        one_of("sampling", self.sampling, get_args(Sampling))
        if not (self.augment is None or callable(self.augment)):
            raise InputError(f"{spelled('augment')} takes a function (key, X, y) -> (X, y).")
        if self.augment is not None:
            refuse_lost_weights(problem, self.augment, self.rows_per_update(problem))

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

    def batches(self, problem: Problem, epoch: Int[Array, ""]) -> Batches:
        """The minibatches of an epoch, counted from 0."""
        size = self.rows_per_update(problem)
        rows, real = epoch_batches(problem.rows, size, self.sampling, self.seed, epoch)
        real_rows = real.sum(axis=1, dtype=problem.dtype, keepdims=True)
        shares = real * problem.shares()[rows] * (problem.rows / real_rows)
        whole_epochs, rest = divmod(self.updates(problem), len(rows))
        last = jnp.where(epoch < whole_epochs, len(rows), rest) if rest else len(rows)
        return Batches(rows, shares, jnp.int32(0), jnp.asarray(last, jnp.int32))

    def epoch(
        self,
        problem: Problem,
        state: State,
        update: Callable[[Carry, Minibatch], Carry],
        carry: Carry,
    ) -> Carry:
        """The carry after `update(carry, minibatch)` for each minibatch of this state's epoch."""
        rows, shares, first, last = state.batches or self.batches(problem, state.iteration)
        distinct = self.sampling != "replacement"
        earlier = state.iteration * len(rows)

        def of_batch(place: Array, held: Problem, own: Int[Array, " b"], carry: Carry) -> Carry:
            is_whole = distinct and len(rows) == 1
            share = shares[place, : len(own)]
            number = earlier + place
            batch = Minibatch(problem, held, own, share, distinct, is_whole, number, self.seed)
            return update(carry, batch if self.augment is None else batch.augmented(self.augment))

        short = problem.rows % rows.shape[1]
        if not (short and self.reads_rows):
            return each_batch(problem, of_batch, carry, rows, first, last)
        full = len(rows) - 1  # The last batch loses its padding, and gets a program of its own.
        carry = each_batch(problem, of_batch, carry, rows, first, jnp.minimum(last, full))
        return each_batch(problem, of_batch, carry, rows[:, :short], jnp.maximum(first, full), last)
