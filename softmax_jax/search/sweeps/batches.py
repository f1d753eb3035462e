"""Packing a sweep's trials into batches that fit in memory.

The packing decides when a trial is trained, and never how it ends.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.curves import CurvePlan
from softmax_jax.engine.programs import OUTPUT_COPIES
from softmax_jax.runs.result import Table
from softmax_jax.runtime.placement import batch_budget
from softmax_jax.solvers import StochasticSolver

# The copies of θ that one trial keeps in memory, without and with an optimizer's state.
PLAIN_COPIES, STATEFUL_COPIES = 4, 8


class TrialGroup(NamedTuple):
    """Settings that share a program, under some seeds. The trials of one seed are one batch.

    Attributes:
        solver: That of the first setting.
        trials: For each seed, a row per setting with the trial's number, setting and seed.
        rungs: The epochs after which the worse settings are stopped.
        last_epoch: If set, all trials are stopped after it.
        reported: How many of their epochs the user's callback has had already.
        width: How many trials a batch has room for.
    """

    solver: StochasticSolver
    trials: list[Table]
    rungs: Sequence[int] = ()
    last_epoch: int | None = None
    reported: int = 0
    width: int = 1

    @property
    def size(self) -> int:
        """The number of settings."""
        return len(self.trials[0])

    def checkpoint_name(self, trials: Table) -> str:
        """A name for one seed's batch. It tells apart the packings of different budgets."""
        numbers = [trial["trial"] for trial in trials]
        digest = hashlib.sha256(repr((numbers, list(self.rungs), self.last_epoch)).encode())
        return f"trial-{numbers[0]}-{digest.hexdigest()[:16]}"


def split_to_fit(group: TrialGroup, train_set: TrainingSet, curves: CurvePlan) -> list[TrialGroup]:
    """The group in equal parts that fit in memory. Pruning needs all seeds of a setting at once."""
    is_pruned = bool(group.rungs) or group.last_epoch is not None
    seeds = [group.trials] if is_pruned else [[own] for own in group.trials]
    recorded = curves.bytes_per_trial(group.solver)
    width = batch_width(train_set, group.solver, group.size, len(seeds[0]), recorded)
    return [
        group._replace(trials=[own[first : first + width] for own in at_once], width=width)
        for first in range(0, group.size, width)
        for at_once in seeds
    ]


def side_by_side(parts: Iterable[TrialGroup], train_set: TrainingSet) -> Iterator[list[TrialGroup]]:
    """As many parts at a time as fit in memory, so that they can train on different cores."""
    together = list[TrialGroup]()
    size = 0
    budget = batch_budget(train_set.design.max_memory)
    for part in parts:
        each = _state_bytes(train_set, part.solver) + _output_bytes(train_set, part.solver)
        own = part.width * len(part.trials) * each
        if together and size + own > budget:
            yield together
            together, size = [], 0
        together.append(part)
        size += own
    if together:
        yield together


def batch_width(
    train_set: TrainingSet,
    solver: StochasticSolver,
    trials: int,
    batches: int = 1,
    recorded: int = 0,
) -> int:
    """How many trials train at once: all, or equal parts that fit the memory budget.

    `recorded` is the bytes that a trial needs for its curves.
    """
    each = batches * _state_bytes(train_set, solver) + _output_bytes(train_set, solver) + recorded
    fitting = max(1, batch_budget(train_set.design.max_memory) // each)
    return math.ceil(trials / math.ceil(trials / fitting))


def _output_bytes(train_set: TrainingSet, solver: StochasticSolver) -> int:
    problem = train_set.unpenalised
    rows = max(problem.block_rows(), min(solver.batch_size or 0, problem.rows))
    return OUTPUT_COPIES * rows * problem.outputs * problem.dtype.itemsize


def _state_bytes(train_set: TrainingSet, solver: StochasticSolver) -> int:
    copies = PLAIN_COPIES if getattr(solver, "optimizer", None) == "sgd" else STATEFUL_COPIES
    return copies * math.prod(train_set.unpenalised.shape) * train_set.unpenalised.dtype.itemsize
