"""A sweep: a grid of settings for a stochastic solver, trained in as few batches as possible."""

import collections
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from softmax_jax.core.named_metrics import ERROR
from softmax_jax.core.problem import Problem
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Strengths
from softmax_jax.design.held_out import weight_kind_decides_splits
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.monitor import Monitor, Trial
from softmax_jax.engine.trainer import Trainer
from softmax_jax.errors import InputError, spelled
from softmax_jax.fitting.fitting import epoch_gap
from softmax_jax.fitting.methods import fingerprinted, refuse_weight_kind
from softmax_jax.models.model import Model
from softmax_jax.options import SweepOptions
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.runtime.limits import require_memory
from softmax_jax.scoring.measuring import standard_error
from softmax_jax.search.decisions import require_held_out_rows
from softmax_jax.search.grid import edge_notes
from softmax_jax.search.ranking import Ranking, require_comparable, require_defined
from softmax_jax.search.sweeps import growing, pruning
from softmax_jax.search.sweeps.batches import BatchTrainer, Ended, TrialGroup
from softmax_jax.search.sweeps.comparisons import best_of_each, edges_of
from softmax_jax.search.sweeps.designs import designs_for
from softmax_jax.search.sweeps.identity import Identity
from softmax_jax.search.sweeps.record import Record
from softmax_jax.search.sweeps.settings import SweepGrid
from softmax_jax.solvers import StochasticSolver

CURVE_ROWS = 2000  # Training curves come from a sample: all rows would add half to the time.


class Sweep:
    """Loads the data and checks the settings when it is made, and trains them in `run`.

    A setting is a value on each axis, and a trial is a setting with a seed.

    Args:
        earlier: A finished sweep over some of the settings. Its trials are not trained again.
    """

    def __init__(self, options: SweepOptions, earlier: Result | None = None) -> None:
        self.options, self.earlier, self.axes = options, earlier, SweepGrid(options)
        designs = designs_for(self.axes, options)
        self.design = design = next(iter(designs.values()))
        self.grid = self.axes.settings(designs)
        self.terms = Strengths(*np.max([Strengths.of(one) for one in self.grid], axis=0).tolist())
        self.metric = design.criterion(ERROR)
        self._model_axes = self.axes.params | {"loss": list(designs)}
        for own in designs.values():
            require_comparable(self.metric, own.loss, self._model_axes)
        self._designs, self._train_sets = designs, dict[Any, TrainingSet]()
        notes, starts = list(design.notes), self.axes.values["start"]
        self._starts = {name: design.start_of(given, notes) for name, given in starts.items()}
        self._drawn: dict[tuple[str, int], Theta | None] = {}
        self._base = TrainingSet(design, self.axes.solver(self.grid[0]), trials=len(self.grid))
        for setting in self.grid:  # This refuses a bad hyperparameter before any training.
            self._train_set(setting)
        code = self.axes.check(self.grid, lambda one: fingerprinted(one, design, self.terms))
        self.identity = Identity(options, self.axes, self.grid, designs, self._starts, code)
        self._check_options()
        if earlier is not None:
            self.identity.require_same_code(earlier)
        self._notes = (*notes, *self._notes_on_mixed_penalties())

    def run(self, trainer: Trainer) -> tuple[Result, TrainingSet]:
        """The winner, not yet tested, and its fold."""
        monitored, notes = {"train": _training_sample(self._base)}, list(self._notes)
        if (validation := self.design.data.validation) is not None:
            monitored["validation"] = self._base.scored_on(validation, notes)
        solvers = [self.axes.solver(setting) for setting in self.grid]
        self._monitor = monitor = Monitor.of(self._base, monitored, solvers * len(self.axes.seeds))
        record = Record(self._ranking(), self.grid, self.axes.seeds, self.options)
        if self.earlier is not None:
            record.take_over(self.earlier, growing.usual_values(self.options, self.earlier))
        for trial, outcome in self._train(list(self._groups(record)), trainer, monitor.report):
            solver, scores = solvers[record.place_of(trial)], monitor.scores(outcome.history)
            if scores["epochs_run"] == self._epochs(solver):  # Then all rows have been scored.
                scores |= self.design.named_scores("train", outcome.scores)
            history = monitor.history(solver, outcome)
            record.add(trial, outcome, scores, history, self._train_set(trial))
            record.curves += monitor.curves.rows(trial["trial"], solver, outcome, history)
        for table in (record.ranking.trials, record.ranking.history, record.curves):
            table.sort(key=operator.itemgetter("trial"))  # They came in the order of their batches.
        record.ranking.require_scores()
        return self._result(record, trainer, notes), self._train_set(record.best)

    def _check_options(self) -> None:
        options, problem = self.options, self._base.unpenalised
        if not weight_kind_decides_splits(self.design.data):
            refuse_weight_kind(options)
        if (validation := self.design.data.validation) is not None:
            y, sample = self.design.known_rows(validation)
            require_defined(self.metric, self.design.labels, y[sample.weights > 0])
        require_held_out_rows(self.design, self.axes.solver(self.grid[0]))
        if options.keep_models:
            size = 8 * math.prod(problem.shape) * len(self.grid) * len(self.axes.seeds)
            require_memory(size, "Every trial's model", f"Leave out {spelled('keep_models')}.")
        contested = [alike for alike in self._sharing_a_program(self.grid) if len(alike) > 1]
        if options.prune and not contested:
            raise InputError(
                f"{spelled('prune')} compares settings with the same optimizer, batch size and "
                "schedule, but there are no two such. Add learning rates, or leave it out."
            )
        if options.prune and all(self._epochs(self.axes.solver(a[0])) == 1 for a in contested):
            raise InputError(
                f"{spelled('prune')} stops trials between epochs, but there is only one."
            )

    def _notes_on_mixed_penalties(self) -> list[str]:
        """Unpenalised trials in a penalised grid do not get the features that a fit would."""
        features = self.design.features
        differs = features.degree > 1 or not features.numeric.all()
        if differs and any(self.terms) and not all(any(Strengths.of(one)) for one in self.grid):
            return [
                "All trials share their features, so those without a penalty keep every level of "
                "a category and the same centres for products. A single fit without a penalty "
                "would differ."
            ]
        return []

    def _epochs(self, solver: StochasticSolver) -> int:
        return solver.epoch_count(self._base.unpenalised)

    def _ranking(self) -> Ranking:
        """Ties in error are broken by loss, and ties in loss by error.

        Losses are not compared if the settings change the loss itself. If a tie remains, the
        earlier setting in the grid wins, whichever was trained first.
        """
        split = "train" if self.design.data.validation is None else "validation"
        loss, error = (f"{split}_{metric.name}" for metric in self.design.metrics[:2])
        varied = {name for name, values in self._model_axes.items() if len(values) > 1}
        changes_loss = any(
            varied & {"loss", *own.loss.param_names} for own in self._designs.values()
        )
        by_loss = self.metric.name != "loss" and not changes_loss
        setting_of = operator.itemgetter(*self.grid[0])
        places = {setting_of(setting): place for place, setting in enumerate(self.grid)}

        def tie_break(row: Row) -> tuple[float, int]:
            return row[loss if by_loss else error], places[setting_of(row)]

        return Ranking(self.metric, self._base.unpenalised.dtype, tie_break, split)

    def _train_set(self, setting: Row) -> TrainingSet:
        label = self.axes.labels(setting)["loss"]
        design = self._designs[label]
        names = [name for name in self.axes.params if setting[name] is not None]
        own = {name: setting[name] for name in names if name in design.param_names}
        if (key := (label, *own.items())) not in self._train_sets:
            self._train_sets[key] = self._base.with_design(
                design.with_params(own) if self.axes.params else design
            )
        return self._train_sets[key]

    def _sharing_a_program(self, settings: Table) -> list[Table]:
        alike = collections.defaultdict(list)
        for setting in settings:
            parts = self.axes.solver(setting), self._train_set(setting).design.parts
            alike[jax.tree.structure(parts)].append(setting)
        return list(alike.values())

    def _groups(self, record: Record) -> Iterator[TrialGroup]:
        """The trials to be trained, with their numbers. Only wholly new settings are pruned."""
        groups = [
            (seeds, alike)
            for seeds, settings in record.missing().items()
            for alike in self._sharing_a_program(settings)
        ]
        order = [
            (record.place_of(one), seed)
            for seeds, alike in groups
            for seed in seeds
            for one in alike
        ]
        if self.axes.listed:
            order.sort(key=operator.itemgetter(0))
        numbers = dict(zip(order, itertools.count(len(record.ranking.trials))))
        for seeds, alike in groups:
            solver = self.axes.solver(alike[0])
            trials = [
                [
                    {"trial": numbers[record.place_of(one), seed], **one, "seed": seed}
                    for one in alike
                ]
                for seed in seeds
            ]
            prune = self.options.prune and len(seeds) == len(self.axes.seeds)
            yield TrialGroup(solver, trials, pruning.rungs(self._epochs(solver)) if prune else [])

    def _train(
        self, groups: Sequence[TrialGroup], trainer: Trainer, report: Callable[[Table], None]
    ) -> Iterator[Ended]:
        ranking = self._ranking()
        batches = BatchTrainer(self._base, trainer, self._monitor, ranking, self._run_of, report)
        return batches.train(groups)

    def _run_of(self, trial: Row) -> Trial:
        train_set, solver = self._train_set(trial), self.axes.solver(trial, trial["seed"])
        if (key := (self.axes.labels(trial)["start"], trial["seed"])) not in self._drawn:
            self._drawn[key] = train_set.start(self._starts[key[0]], trial["seed"])
        return Trial(
            train_set, train_set.problem(Strengths.of(trial), self.terms), solver, self._drawn[key]
        )

    def _noise(self, train_set: TrainingSet, theta: Theta, trials: Table) -> float:
        """The standard error of the winner's score. One on the training rows has none."""
        if (validation := self._monitor.monitored.get("validation")) is None:
            return math.nan
        over_seeds = self._ranking().standard_error(trials) if len(self.axes.seeds) > 1 else 0
        return math.hypot(standard_error(train_set, validation, theta), over_seeds)

    def _result(self, record: Record, trainer: Trainer, notes: list[str]) -> Result:
        ranking, row, trial = record.ranking, record.best, record.best_trial
        result = Result().adding(
            status=row["status"],
            trial_count=len(ranking.trials),
            diverged=sum(one["status"] == "diverged" for one in ranking.trials),
            notes=notes,
            details=self.identity.details() | self._monitor.curves.details(),
            curves=record.curves,
            trial_models=record.models,
        )
        if row["status"] == "diverged":
            standardize = spelled("standardize", True)
            note = f"Every setting diverged. Use smaller learning rates, or {standardize}."
            return result.noting(note).adding(
                **ranking.entries(), model=record.best_model, best_trial=trial["trial"]
            )
        if row["status"] == "pruned":
            result = result.noting(
                "Every setting that went on diverged, so the model is one that was stopped."
            )
        train_set, model = (
            self._train_set(row),
            record.best_model or self._trained_again(trial, trainer),
        )
        theta = np.asarray(train_set.theta(model), train_set.unpenalised.dtype)
        noise = self._noise(train_set, theta, record.trials_of(row))
        within_noise, best_first = ranking.mark_noise(noise), ranking.best_first()
        names, rows = list(self.grid[0]), len(self.design.y)
        edges = edges_of(row, best_first, names, rows)
        result = result.noting(*edge_notes(row, edges))
        gap = epoch_gap(train_set.problem(Strengths.of(row)), theta)
        return result.adding(
            **ranking.entries(),
            **best_of_each(best_first, names, rows),
            model=model,
            best={name: row[name] for name in names},
            best_trial=trial["trial"],
            on_edge=list(edges),
            **{key: value for key, value in trial.items() if key != "trial"},
            **{
                f"mean_{key}": value
                for key, value in row.items()
                if key.startswith(f"{ranking.split}_")
            },
            standard_error=noise,
            within_noise=within_noise,
            gap=gap,
            gap_kind=None if math.isnan(gap) else "duality gap",
        )

    def _trained_again(self, trial: Row, trainer: Trainer) -> Model:
        """The model of an earlier trial that did not win then, and so was not saved."""
        alone = TrialGroup(self.axes.solver(trial), [[trial]])
        ((_, outcome),) = self._train([alone], trainer, lambda rows: None)
        return self._train_set(trial).model(outcome.theta)


def _training_sample(train_set: TrainingSet) -> Problem:
    data = train_set.design.data
    if len(data) <= CURVE_ROWS:
        return train_set.unpenalised
    rows = np.sort(np.random.default_rng(0).permutation(len(data))[:CURVE_ROWS])
    weights = None if train_set.weights is None else train_set.weights[rows]
    return train_set.scored_on(data.take(rows).replace(weights=weights))
