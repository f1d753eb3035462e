"""How a sweep's trials are packed into batches that fit in memory, and go through their epochs.

The packing decides when a trial is trained, and never how it ends.
"""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.epoch_runner import EpochRunner
from softmax_jax.engine.monitor import Monitor, Trial
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.programs import OUTPUT_COPIES
from softmax_jax.engine.trainer import Trainer
from softmax_jax.runs.result import Row, Table
from softmax_jax.runtime.devices import running_on
from softmax_jax.runtime.placement import batch_budget
from softmax_jax.search.ranking import Ranking
from softmax_jax.search.sweeps import pruning
from softmax_jax.solvers import StochasticSolver

Ended = tuple[Row, Outcome]  # A trial, and how it ended.

# The copies of θ that one trial keeps in memory, without and with an optimizer's state.
PLAIN_COPIES, STATEFUL_COPIES = 4, 8


@dataclasses.dataclass(frozen=True)
class TrialGroup:
    """Settings that share a program, under some seeds.

    Attributes:
        solver: That of the first setting.
        trials: For each seed, a row per setting with the trial's number, setting and seed.
        rungs: The epochs after which the worse settings are stopped.
        last_epoch: If set, all trials are stopped after it.
        reported: The epochs that these trials have been through before, and so have reported.
        width: How many trials a batch has room for. There is a batch for each seed.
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

    def replace(self, **changes: Any) -> "TrialGroup":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class BatchTrainer:
    """Trains groups of trials within the memory budget.

    Attributes:
        fold: The rows that all trials train on.
        ranking: Its `key` compares the settings at a rung.
        run_of: From a trial's row to what it trains.
        report: Gets the rows of each epoch.
    """

    train_set: TrainingSet
    trainer: Trainer
    monitor: Monitor
    ranking: Ranking
    run_of: Callable[[Row], Trial]
    report: Callable[[Table], None]

    def train(self, groups: Sequence[TrialGroup]) -> Iterator[Ended]:
        """Every trial, once it has ended. Those of one setting come in the order of their seeds."""
        for group in groups:
            self._expect(group)
        parts: list[TrialGroup] = []
        for group in groups:
            while group.rungs and self._width(group) < group.size:
                group = yield from self._past_first_rung(group)
                self._expect(group)
            parts += self._parts(group)
        for together in self._fitting_together(parts):
            yield from self._train_together(together)

    def _past_first_rung(self, group: TrialGroup) -> Generator[Ended, None, TrialGroup]:
        """Prune settings that do not fit in memory at once, and return those that go on.

        Each part trains up to the rung, so that all settings are compared there. The best then
        start again from their first epoch, which takes them through the same steps.
        """
        rung, *later = group.rungs
        count = pruning.survivor_count(group.size)
        leaders: list[Sequence[Ended]] = []  # The best settings so far, each with all its seeds.
        for part in self._parts(group.replace(rungs=(), last_epoch=rung)):
            ended = self._train_together([part])
            leaders += [ended[place :: part.size] for place in range(part.size)]
            leaders.sort(key=self._standing)
            for stopped in leaders[count:]:
                yield from stopped
            del leaders[count:]
        going_on = {trial["trial"] for setting in leaders for trial, _ in setting}
        trials = [[one for one in own if one["trial"] in going_on] for own in group.trials]
        return group.replace(trials=trials, rungs=later, reported=rung)

    def _standing(self, setting: Sequence[Ended]) -> tuple[float, ...]:
        histories = [outcome.history for _, outcome in setting]
        return pruning.standing(setting[0][0], histories, self.monitor, self.ranking)

    def _expect(self, group: TrialGroup) -> None:
        epochs = group.solver.epoch_count(self.train_set.unpenalised)
        self.trainer.expect(group.size * len(group.trials) * epochs)

    def _width(self, group: TrialGroup) -> int:
        seeds_at_once = len(group.trials) if _is_pruned(group) else 1
        recorded = self.monitor.curves.bytes_per_trial(group.solver)
        return batch_width(self.train_set, group.solver, group.size, seeds_at_once, recorded)

    def _parts(self, group: TrialGroup) -> Iterator[TrialGroup]:
        """The group in equal parts that fit in memory. Pruning needs a setting's seeds at once."""
        width = self._width(group)
        for first in range(0, group.size, width):
            trials = [own[first : first + width] for own in group.trials]
            for at_once in [trials] if _is_pruned(group) else [[own] for own in trials]:
                yield group.replace(trials=at_once, width=width)

    def _fitting_together(self, parts: Iterable[TrialGroup]) -> Iterator[list[TrialGroup]]:
        """As many parts at a time as have room to train side by side."""
        together, size, budget = (
            list[TrialGroup](),
            0,
            batch_budget(self.train_set.design.max_memory),
        )
        for part in parts:
            each = _state_bytes(self.train_set, part.solver) + _output_bytes(
                self.train_set, part.solver
            )
            own = part.width * len(part.trials) * each
            if together and size + own > budget:
                yield together
                together, size = [], 0
            together.append(part)
            size += own
        if together:
            yield together

    def _train_together(self, parts: Sequence[TrialGroup]) -> list[Ended]:
        count = sum(len(part.trials) for part in parts)
        with running_on(self.train_set.unpenalised.platform):
            training = [(part, self._runners(part, count)) for part in parts]
            self._run_epochs(training)
        return [
            (trial, runner.outcomes[place])
            for part, runners in training
            for trials, runner in zip(part.trials, runners, strict=True)
            for place, trial in enumerate(trials)
        ]

    def _run_epochs(self, training: Sequence[tuple[TrialGroup, list[EpochRunner]]]) -> None:
        """Take all batches through one epoch after another, reporting and pruning in between."""
        batches = [
            (part, trials, runner)
            for part, runners in training
            for trials, runner in zip(part.trials, runners, strict=True)
        ]
        for epoch in range(1, max(runner.limit for *_, runner in batches) + 1):
            # A runner that was resumed may be ahead of the others.
            due = [
                (part, trials, runner, runner.live)
                for part, trials, runner in batches
                if runner.live and runner.epoch < epoch
            ]
            EpochRunner.take_epoch([runner for _, _, runner, _ in due])
            self.report([row for batch in due for row in self._latest(*batch)])
            for part, runners in training:
                self._stop_early(part, runners, epoch)
            for _, _, runner, _ in due:
                runner.save()

    def _runners(self, part: TrialGroup, count: int) -> list[EpochRunner]:
        """One for each seed, among so many in all. Each keeps its own time for checkpoints."""
        return [
            EpochRunner(
                [*map(self.run_of, trials)],
                self.monitor,
                self.trainer.shared_by(count),
                _checkpoint_name(part, trials),
                part.width,
                pruning.survivor_count(part.size) if part.rungs else 0,
            )
            for trials in part.trials
        ]

    def _stop_early(self, part: TrialGroup, runners: Sequence[EpochRunner], epoch: int) -> None:
        stopped: set[int] = set()
        if epoch == part.last_epoch:
            stopped = set(range(part.size))
        elif epoch in part.rungs:
            stopped = pruning.worst(part.trials[0], runners, epoch, self.monitor, self.ranking)
        for runner in runners:
            if stopped & set(runner.live):
                runner.drop(stopped)

    def _latest(
        self, part: TrialGroup, trials: Table, runner: EpochRunner, places: Sequence[int]
    ) -> Table:
        """The rows of a runner's latest epoch, unless no one listens or they have been reported."""
        if runner.epoch <= part.reported or self.monitor.options.callback is None:
            return []
        row = functools.partial(self.monitor.row, part.solver, runner.epoch)
        return [trials[place] | row(runner.latest(place)) for place in places]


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


def _is_pruned(group: TrialGroup) -> bool:
    return bool(group.rungs) or group.last_epoch is not None


def _checkpoint_name(part: TrialGroup, trials: Table) -> str:
    """It tells apart the batches of different memory budgets, since a run may resume under any."""
    contents = [trial["trial"] for trial in trials], list(part.rungs), part.last_epoch
    return f"trial-{trials[0]['trial']}-{hashlib.sha256(repr(contents).encode()).hexdigest()[:16]}"


def _output_bytes(train_set: TrainingSet, solver: StochasticSolver) -> int:
    problem = train_set.unpenalised
    rows = max(problem.block_rows(), min(solver.batch_size or 0, problem.rows))
    return OUTPUT_COPIES * rows * problem.outputs * problem.dtype.itemsize


def _state_bytes(train_set: TrainingSet, solver: StochasticSolver) -> int:
    copies = PLAIN_COPIES if getattr(solver, "optimizer", None) == "sgd" else STATEFUL_COPIES
    return copies * math.prod(train_set.unpenalised.shape) * train_set.unpenalised.dtype.itemsize
