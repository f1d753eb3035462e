"""A sweep's trials as they end, gathered by setting, with the model of the best so far."""

import collections
import itertools
import operator
from typing import NamedTuple

import numpy as np

from softmax_jax.engine.monitor import Monitor
from softmax_jax.engine.outcome import Outcome
from softmax_jax.models.model import Model
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.search.ranking import trial_row
from softmax_jax.search.sweeps import pruning
from softmax_jax.search.sweeps.batches import TrialGroup
from softmax_jax.search.sweeps.growing import earlier_trials
from softmax_jax.search.sweeps.plan import Plan


class Winner(NamedTuple):
    """The best setting.

    Attributes:
        row: Its row in the ranking.
        trial: The row of its first seed.
        model: That trial's model, unless its weights are not finite or were not saved.
    """

    row: Row
    trial: Row
    model: Model | None


class Standings:
    """A setting is ranked once it has all its seeds. Its model is that of the first seed.

    Args:
        earlier: A finished sweep over some of the settings, whose trials it begins with.

    Attributes:
        trials: The rows of each setting's trials, by the setting's place.
        rows: A row for each setting that has been ranked.
        models: With `keep_models`, the model of each trial whose weights are finite, by number.
    """

    def __init__(self, plan: Plan, monitor: Monitor, earlier: Result | None) -> None:
        self.plan, self.monitor = plan, monitor
        self.trials: dict[int, Table] = collections.defaultdict(list)
        self.rows = list[Row]()
        self.history = list[Row]()
        self.curves = list[Row]()
        self.models: dict[int, Model] = {}
        self._waiting: dict[int, Model | None] = {}  # The models of settings that lack seeds.
        self._winner: Winner | None = None
        if earlier is not None:
            self._take_over(earlier)

    def winner(self) -> Winner:
        """The best of the settings that have been ranked."""
        assert self._winner is not None
        return self._winner

    def missing_trials(self) -> list[TrialGroup]:
        """The trials that are still to be trained. Only wholly new settings are pruned."""
        plan, by_seeds = self.plan, collections.defaultdict(list)
        for place, setting in enumerate(plan.settings):
            if seeds := self._missing_seeds(place):
                by_seeds[seeds].append(setting)
        groups = [
            (seeds, alike)
            for seeds, settings in by_seeds.items()
            for alike in plan.sharing_a_program(settings)
        ]
        order = [
            (plan.place_of(one), seed) for seeds, alike in groups for seed in seeds for one in alike
        ]
        if plan.axes.listed:  # A list's trials are numbered in the user's order.
            order.sort(key=operator.itemgetter(0))
        numbers = dict(zip(order, itertools.count(sum(map(len, self.trials.values())))))

        def trial(setting: Row, seed: int) -> Row:
            return {"trial": numbers[plan.place_of(setting), seed], **setting, "seed": seed}

        found = []
        for seeds, alike in groups:
            is_pruned = plan.options.prune and len(seeds) == len(plan.seeds)
            rungs = pruning.rungs(plan.epochs(alike[0])) if is_pruned else []
            trials = [[trial(setting, seed) for setting in alike] for seed in seeds]
            found.append(TrialGroup(plan.solver(alike[0]), trials, rungs))
        return found

    def add(self, trial: Row, outcome: Outcome) -> None:
        """Record a trial that has ended."""
        plan = self.plan
        monitor = self.monitor
        place = self.plan.place_of(trial)
        solver, scores = plan.solver(trial), monitor.scores(outcome.history)
        if scores["epochs_run"] == plan.epochs(trial):  # Then all training rows have been scored.
            scores |= plan.design.named_scores("train", outcome.scores)
        history = monitor.history(solver, outcome)
        self.trials[place].append(trial_row(trial, outcome, scores))
        self.history += [trial | row for row in history]
        self.curves += monitor.curves.rows(trial["trial"], solver, outcome, history)
        is_first = trial["seed"] == plan.seeds[0]
        if (is_first or plan.options.keep_models) and np.isfinite(outcome.theta).all():
            model = plan.train_set(trial).model(outcome.theta)
            if is_first and model.is_valid:
                self._waiting[place] = model
            if plan.options.keep_models and model.is_valid:
                self.models[trial["trial"]] = model
        if len(self.trials[place]) == len(plan.seeds):
            self._rank(place)

    def _take_over(self, earlier: Result) -> None:
        self.trials.update(earlier_trials(earlier, self.plan.settings, self.plan.options))
        trials = {trial["trial"]: trial for own in self.trials.values() for trial in own}
        columns = ["trial", *self.plan.settings[0]]
        for row in earlier.history:
            self.history.append({name: trials[row["trial"]][name] for name in columns} | row)
        self.curves += earlier.curves
        if self.plan.options.keep_models:
            kept = filter(earlier.has_trial_model, sorted(trials))
            self.models |= {number: earlier.trial_model(number) for number in kept}
        for place, own in self.trials.items():
            won = own[0]["trial"] == earlier.best_trial
            self._waiting[place] = earlier.model if won else self.models.get(own[0]["trial"])
            if not self._missing_seeds(place):
                self._rank(place)

    def _missing_seeds(self, place: int) -> tuple[int, ...]:
        """A setting that was pruned gets no further seeds."""
        trials = self.trials.get(place, [])
        if any(trial["status"] == "pruned" for trial in trials):
            return ()
        done = {trial["seed"] for trial in trials}
        return tuple(seed for seed in self.plan.seeds if seed not in done)

    def _rank(self, place: int) -> None:
        plan, ranking, trials = self.plan, self.plan.ranking, self.trials[place]
        about: Row = {}
        if len(plan.seeds) > 1:
            about["spread"] = ranking.spread(trials) if len(trials) > 1 else np.nan
        if plan.options.prune:
            about["epochs_run"] = min(trial["epochs_run"] for trial in trials)
        if plan.options.epoch == "best":
            about["best_epoch"] = trials[0]["best_epoch"]
        row = ranking.averaged(plan.settings[place], trials, **about)
        self.rows.append(row)
        model = self._waiting.pop(place, None)
        if self._winner is None or ranking.key(row) < ranking.key(self._winner.row):
            self._winner = Winner(row, trials[0], model)
