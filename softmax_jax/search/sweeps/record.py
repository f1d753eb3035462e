"""A sweep's trials as they come in, gathered by setting, with the model of the best so far."""

import collections
from collections.abc import Sequence

import numpy as np

from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.outcome import Outcome
from softmax_jax.models.model import Model
from softmax_jax.options import SweepOptions
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.search.ranking import Ranking
from softmax_jax.search.sweeps.growing import earlier_trials


class Record:
    """A setting is ranked once it has all its seeds. Its model is that of the first seed.

    Attributes:
        best: The best setting's row in the ranking.
        best_trial: Its first seed's row among the trials.
        best_model: None if its weights are not finite, or if an earlier run did not save it.
        curves: The rows of all trials' curves.
        models: Those of all trials with finite weights, by number, if the user asked for them.
    """

    best: Row
    best_trial: Row
    best_model: Model | None

    def __init__(
        self, ranking: Ranking, settings: Table, seeds: Sequence[int], options: SweepOptions
    ) -> None:
        self.ranking, self.settings, self.seeds, self.options = ranking, settings, seeds, options
        self.models: dict[int, Model] = {}
        self.curves: Table = []
        self._places = {tuple(one.values()): place for place, one in enumerate(settings)}
        self._trials: dict[int, Table] = collections.defaultdict(list)
        self._waiting: dict[int, Model | None] = {}  # The models of settings that lack seeds.

    def take_over(self, earlier: Result, usual: Row) -> None:
        """Begin with the trials of a finished sweep over part of the grid."""
        self._trials.update(earlier_trials(earlier, self.settings, usual))
        trials = sorted((t for own in self._trials.values() for t in own), key=lambda t: t["trial"])
        self.ranking.trials += trials
        self.curves += earlier.curves
        axes = ["trial", *self.settings[0]]
        for row in earlier.history:
            self.ranking.history.append({name: trials[row["trial"]][name] for name in axes} | row)
        if self.options.keep_models:
            kept = (trial["trial"] for trial in trials if earlier.has_trial_model(trial["trial"]))
            self.models = {number: earlier.trial_model(number) for number in kept}
        for place, own in self._trials.items():
            won = own[0]["trial"] == earlier.best_trial
            self._waiting[place] = earlier.model if won else self.models.get(own[0]["trial"])
            if not self._lacking(place):
                self._rank(place)

    def place_of(self, setting: Row) -> int:
        """That of a setting, or of a trial's setting, among all."""
        return self._places[tuple(setting[name] for name in self.settings[0])]

    def trials_of(self, setting: Row) -> Table:
        """A setting's rows among the trials, one for each seed."""
        return self._trials[self.place_of(setting)]

    def missing(self) -> dict[tuple[int, ...], Table]:
        """The settings that are still to be trained, by the seeds that they lack."""
        found = collections.defaultdict(list)
        for place, setting in enumerate(self.settings):
            if lacking := self._lacking(place):
                found[lacking].append(setting)
        return found

    def add(
        self, trial: Row, outcome: Outcome, scores: Row, history: Table, train_set: TrainingSet
    ) -> None:
        """Record a trial that has ended."""
        place = self.place_of(trial)
        row = self.ranking.record(trial, outcome, scores, history)
        self._trials[place].append(row)
        first = trial["seed"] == self.seeds[0]
        if (first or self.options.keep_models) and np.isfinite(outcome.theta).all():
            model = train_set.model(outcome.theta)
            if first:
                self._waiting[place] = model
            if self.options.keep_models:
                self.models[trial["trial"]] = model
        if len(self._trials[place]) == len(self.seeds):
            self._rank(place)

    def _lacking(self, place: int) -> tuple[int, ...]:
        """A setting that was pruned gets no further seeds."""
        trials = self._trials.get(place, [])
        if any(trial["status"] == "pruned" for trial in trials):
            return ()
        done = {trial["seed"] for trial in trials}
        return tuple(seed for seed in self.seeds if seed not in done)

    def _rank(self, place: int) -> None:
        ranking, trials, model = self.ranking, self._trials[place], self._waiting.pop(place, None)
        about: Row = {}
        if len(self.seeds) > 1:
            about["spread"] = ranking.spread(trials) if len(trials) > 1 else np.nan
        if self.options.prune:
            about["epochs_run"] = min(trial["epochs_run"] for trial in trials)
        if self.options.epoch == "best":
            about["best_epoch"] = trials[0]["best_epoch"]
        row = ranking.averaged(self.settings[place], trials, **about)
        ranking.rows.append(row)
        if len(ranking.rows) == 1 or ranking.key(row) < ranking.key(self.best):
            self.best, self.best_trial, self.best_model = row, trials[0], model
