"""A sweep: many settings of a stochastic solver, trained in as few batches as possible."""

import itertools
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from softmax_jax.core.problem import Problem
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.epoch_runner import EpochRunner
from softmax_jax.engine.monitor import Monitor
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.trainer import Trainer
from softmax_jax.options import SweepOptions
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.runtime.devices import running_on
from softmax_jax.search.sweeps import batches, pruning
from softmax_jax.search.sweeps.batches import TrialGroup
from softmax_jax.search.sweeps.identity import Identity
from softmax_jax.search.sweeps.plan import Plan
from softmax_jax.search.sweeps.standings import Standings
from softmax_jax.search.sweeps.summary import summarised

Ended = tuple[Row, Outcome]  # A trial, and how it ended.

CURVE_ROWS = 2000  # Training curves come from a sample: all rows would add half to the time.


class Sweep:
    """A sweep. Making one loads the data and checks the settings, and `run` trains them.

    Args:
        earlier: A finished sweep over some of the settings. Its trials are not trained again.
    """

    def __init__(self, options: SweepOptions, earlier: Result | None = None) -> None:
        self.plan = plan = Plan(options)
        self.design = plan.design
        self.identity = Identity(plan)
        self.earlier = earlier
        if earlier is not None:
            self.identity.require_same_code(earlier)
        monitored = {"train": _training_sample(plan.base)}
        self.notes = list(plan.notes)
        if (validation := plan.design.data.validation) is not None:
            monitored["validation"] = plan.base.scored_on(validation, self.notes)
        self.monitor = Monitor.of(plan.base, monitored, plan.solvers * len(plan.seeds))

    def run(self, trainer: Trainer) -> tuple[Result, TrainingSet]:
        """The winner, not yet tested, and the rows that it trained on."""
        standings = Standings(self.plan, self.monitor, self.earlier)
        for trial, outcome in self._train(standings.missing_trials(), trainer):
            standings.add(trial, outcome)
        self.plan.ranking.require_scores(standings.rows)
        row, trial, model = standings.winner()
        train_set = self.plan.train_set(trial)
        if model is None and row["status"] != "diverged":
            # An earlier trial that did not win then has no saved model, so it is trained again.
            alone = TrialGroup(self.plan.solver(trial), [[trial]], reported=self.plan.epochs(trial))
            ((_, outcome),) = self._train([alone], trainer)
            model = train_set.model(outcome.theta)
        details = self.identity.details() | self.monitor.curves.details()
        return summarised(standings, model, self.notes).adding(details=details), train_set

    def _train(self, groups: Sequence[TrialGroup], trainer: Trainer) -> Iterator[Ended]:
        """Every trial, once it has ended. Those of one setting come in the order of their seeds."""
        trainer.expect(sum(map(self._epochs_in, groups)))
        parts: list[TrialGroup] = []
        for group in groups:
            while group.rungs and len(self._parts(group)) > 1:
                group = yield from self._prune_in_parts(group, trainer)
                trainer.expect(self._epochs_in(group))
            parts += self._parts(group)
        for together in batches.side_by_side(parts, self.plan.base):
            yield from self._run_epochs(together, trainer)

    def _run_epochs(self, parts: Sequence[TrialGroup], trainer: Trainer) -> list[Ended]:
        """Take some batches through one epoch after another, and report and prune in between."""
        count = sum(len(part.trials) for part in parts)
        with running_on(self.plan.base.unpenalised.platform):
            by_part = [self._runners(part, trainer, count) for part in parts]
            everyone = [
                (part, trials, runner)
                for part, runners in zip(parts, by_part, strict=True)
                for trials, runner in zip(part.trials, runners, strict=True)
            ]
            for epoch in range(1, max(runner.limit for *_, runner in everyone) + 1):
                # A runner that was resumed may be ahead of the others.
                due = [
                    (part, trials, runner, runner.live)
                    for part, trials, runner in everyone
                    if runner.live and runner.epoch < epoch
                ]
                EpochRunner.take_epoch([runner for _, _, runner, _ in due])
                self.monitor.report([row for batch in due for row in self._new_rows(*batch)])
                for part, runners in zip(parts, by_part, strict=True):
                    pruning.stop_worst(part, runners, epoch, self.plan.ranking)
                for _, _, runner, _ in due:
                    runner.save()
        return [
            (trial, runner.outcomes[place])
            for _, trials, runner in everyone
            for place, trial in enumerate(trials)
        ]

    def _prune_in_parts(
        self, group: TrialGroup, trainer: Trainer
    ) -> Generator[Ended, None, TrialGroup]:
        """Prune settings that do not fit in memory at once, and return those that go on.

        Each part trains up to the first rung, so that all settings are compared there. The best
        then start again from their first epoch, which takes them through the same steps.
        """

        def standing(setting: Sequence[Ended]) -> tuple[float, ...]:
            histories = [outcome.history for _, outcome in setting]
            return pruning.standing(setting[0][0], histories, self.monitor, self.plan.ranking)

        (rung, *later), count = group.rungs, pruning.survivor_count(group.size)
        leaders: list[Sequence[Ended]] = []  # The best settings so far, each with all its seeds.
        for part in self._parts(group._replace(rungs=(), last_epoch=rung)):
            ended = self._run_epochs([part], trainer)
            leaders += [ended[place :: part.size] for place in range(part.size)]
            leaders.sort(key=standing)
            yield from itertools.chain(*leaders[count:])
            del leaders[count:]
        going_on = {trial["trial"] for setting in leaders for trial, _ in setting}
        trials = [[one for one in own if one["trial"] in going_on] for own in group.trials]
        return group._replace(trials=trials, rungs=later, reported=rung)

    def _parts(self, group: TrialGroup) -> list[TrialGroup]:
        return batches.split_to_fit(group, self.plan.base, self.monitor.curves)

    def _epochs_in(self, group: TrialGroup) -> int:
        return group.size * len(group.trials) * self.plan.epochs(group.trials[0][0])

    def _runners(self, part: TrialGroup, trainer: Trainer, count: int) -> list[EpochRunner]:
        """A runner for each seed. `count` runners in all share the time for checkpoints."""
        return [
            EpochRunner(
                [*map(self.plan.trial, trials)],
                self.monitor,
                trainer.shared_by(count),
                part.checkpoint_name(trials),
                part.width,
                pruning.survivor_count(part.size) if part.rungs else 0,
            )
            for trials in part.trials
        ]

    def _new_rows(
        self, part: TrialGroup, trials: Table, runner: EpochRunner, places: Sequence[int]
    ) -> Table:
        """The latest epoch's rows for the user's callback, unless it has had them already."""
        if runner.epoch <= part.reported or self.plan.options.callback is None:
            return []
        return [
            trials[place] | self.monitor.row(part.solver, runner.epoch, runner.latest(place))
            for place in places
        ]


def _training_sample(train_set: TrainingSet) -> Problem:
    data = train_set.design.data
    if len(data) <= CURVE_ROWS:
        return train_set.unpenalised
    rows = np.sort(np.random.default_rng(0).permutation(len(data))[:CURVE_ROWS])
    weights = None if train_set.weights is None else train_set.weights[rows]
    return train_set.scored_on(data.take(rows).replace(weights=weights))
