"""A sweep: a grid of settings for a stochastic solver, trained in as few batches as possible."""

import collections
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from softmax_jax.core.metrics import ERROR
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import InputError, spelled
from softmax_jax.options import SweepOptions
from softmax_jax.runs.identity import code_hash
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.runtime.placement import batch_budget
from softmax_jax.search.grid import axis, combinations, edge_notes, param_axes, size_of
from softmax_jax.search.ranking import Ranking, require_comparable
from softmax_jax.search.solver_grid import SHARED, SolverGrid
from softmax_jax.solvers import StochasticSolver
from softmax_jax.training.design import Design, Strengths
from softmax_jax.training.fitting import epoch_gap, epoch_history
from softmax_jax.training.fold import Fold
from softmax_jax.training.held_out import held_out_parts, load_data
from softmax_jax.training.methods import fingerprinted
from softmax_jax.training.outcome import Outcome
from softmax_jax.training.scoring import named_scores
from softmax_jax.training.trainer import Trainer

VALIDATION_FRACTION, DEMO_TEST_FRACTION = 0.1, 0.2
CURVE_ROWS = 2000  # Training curves come from a sample: all rows would add half to the time.
# What one trial keeps in memory: copies of θ, without and with an optimizer's state, and of a
# block's outputs.
PLAIN_COPIES, STATEFUL_COPIES, OUTPUT_COPIES = 4, 8, 3


def load_with_validation(options: SweepOptions) -> Dataset:
    """The data with rows to choose on, and the digits with rows to test on as well."""
    if options.validation_fraction == 0 and options.validation is None:
        raise InputError("A sweep chooses on validation rows, so their fraction cannot be 0.")
    is_demo = isinstance(options.data, str) and options.data.lower() == "digits"
    if is_demo and options.test is None and options.test_fraction is None:
        options = dataclasses.replace(options, test_fraction=DEMO_TEST_FRACTION)
    return load_data(options, VALIDATION_FRACTION)


def batch_width(fold: Fold, solver: StochasticSolver, trials: int) -> int:
    """How many trials train at once: all, or equal parts that fit the memory budget."""
    problem, (k, d) = fold.unpenalised, fold.unpenalised.shape
    rows = max(problem.block_rows(), min(solver.batch_size or 0, problem.rows))
    copies = PLAIN_COPIES if getattr(solver, "optimizer", None) == "sgd" else STATEFUL_COPIES
    each = k * (copies * d + OUTPUT_COPIES * rows) * problem.dtype.itemsize
    fitting = max(1, batch_budget(fold.design.max_memory) // each)
    return math.ceil(trials / math.ceil(trials / fitting))


class Sweep:
    """Checks a grid when it is made, and trains it in `run`.

    A setting is a value on each axis of `grid`, and a trial is a setting with a seed.
    """

    def __init__(self, data: Dataset, options: SweepOptions) -> None:
        self.options, self.solvers = options, SolverGrid(options)
        self.params = param_axes(options.params)
        listed = filter(options.is_set, Strengths._fields)
        penalties = {name: axis(name, getattr(options, name), 0) for name in listed}
        strongest = {name: max(values) for name, values in penalties.items()}
        first = dataclasses.replace(options, params=combinations(self.params)[0])
        self.design = design = Design.under(data, first, **strongest)
        self.terms = design.strengths(**strongest)
        defaults = {name: [value] for name, value in design.named(self.terms).items()}
        self.grid = self.solvers.axes | defaults | penalties | self.params
        self.trial_count = size_of(self.grid | {"seed": self.solvers.seeds})
        self.metric = design.criterion(ERROR)
        require_comparable(self.metric, design.loss, self.grid)
        for kind, solver in self.solvers.kinds.items():
            self.solvers.kinds[kind] = fingerprinted(solver, design, self.terms)

    def settings(self) -> dict[str, Any]:
        """What run.json records."""
        common = self.solvers.common
        return {
            **self.options.settings(),
            **{name: values for name, values in self.grid.items() if name not in self.params},
            **{name: getattr(common, name, None) for name in SHARED},
            "seed": self.solvers.seeds,
            "solver": None if self.options.solver is None else common,
            "metric": self.options.metric or "error",
            "code": code_hash(*self.design.parts, *self.solvers.kinds.values()),
        }

    def run(self, trainer: Trainer) -> tuple[Result, Fold]:
        """The winner, not yet tested, and its fold. Only the best weights so far are ever kept."""
        base = Fold(self.design, self.solvers.common)
        self._folds = {tuple(p.values()): base.with_params(p) for p in combinations(self.params)}
        validation = held_out_parts(self.design.data)["validation"]
        self._watched = [_training_sample(base), base.scored_on(validation)]
        loss, error = (f"validation_{metric.name}" for metric in self.design.metrics[:2])
        tie_break = error if self.metric.name == "loss" else loss
        ranking = Ranking(self.metric, base.unpenalised.dtype, lambda row: (row[tie_break],))
        trainer.expect(self.trial_count * self.solvers.common.epochs)
        best: tuple[Row, Row, Outcome] | None = None
        for number, (settings, width) in enumerate(self._batches(base)):
            trials: list[Table] = [[] for _ in settings]
            for seed in self.solvers.seeds:
                outcomes = self._train(settings, seed, trainer, f"batch-{number}", width)
                for own, setting, outcome in zip(trials, settings, outcomes, strict=True):
                    own.append(self._record(ranking, setting | {"seed": seed}, outcome))
                if seed == self.solvers.seeds[0]:
                    of_first_seed = outcomes
            for own, setting, outcome in zip(trials, settings, of_first_seed, strict=True):
                spread = {"spread": ranking.spread(own)} if len(own) > 1 else {}
                row = ranking.average(setting, own, **spread)
                if best is None or ranking.key(row) < ranking.key(best[0]):
                    best = row, own[0], outcome
        assert best is not None
        ranking.require_scores()
        return self._result(ranking, *best), self._fold(best[0])

    def _fold(self, setting: Row) -> Fold:
        return self._folds[tuple(setting[name] for name in self.params)]

    def _batches(self, fold: Fold) -> Iterator[tuple[Table, int]]:
        """Settings that can share a program, in equal parts that fit in memory, and that size."""
        alike = collections.defaultdict(list)
        for setting in combinations(self.grid):
            alike[jax.tree.structure(self.solvers.solver(setting))].append(setting)
        for settings in alike.values():
            width = batch_width(fold, self.solvers.solver(settings[0]), len(settings))
            for first in range(0, len(settings), width):
                yield settings[first : first + width], width

    def _train(
        self, settings: Table, seed: int, trainer: Trainer, name: str, width: int
    ) -> list[Outcome]:
        runs = [
            (self._fold(one).problem(Strengths.of(one), self.terms), self.solvers.solver(one, seed))
            for one in settings
        ]
        name = f"{name}-of-{width}-seed-{seed}"
        runner = trainer.epochs(runs, self.design.metrics, self._watched, name, width)
        return [outcome for (outcome,) in runner.finish()]

    def _record(self, ranking: Ranking, trial: Row, outcome: Outcome) -> Row:
        history = epoch_history(self.design, outcome, ("train", "validation"))
        last = {key: value for key, value in history[-1].items() if key.startswith("validation_")}
        scores = named_scores(self.design, "train", outcome.scores) | last
        return ranking.record(trial, outcome, scores, history)

    def _result(self, ranking: Ranking, row: Row, trial: Row, outcome: Outcome) -> Result:
        notes, fold = self.design.notes, self._fold(row)
        result = Result().adding(
            status=row["status"],
            trial_count=self.trial_count,
            diverged=sum(one["status"] == "diverged" for one in ranking.trials),
            notes=notes,
            **ranking.entries(),
        )
        if row["status"] == "diverged":
            standardize = spelled("standardize", True)
            notes.append(f"Every setting diverged. Use smaller learning rates, or {standardize}.")
            return result
        best = {name: row[name] for name in self.grid}
        numeric = {name: values for name, values in self.grid.items() if name != "optimizer"}
        edges = edge_notes(best, numeric, len(self.design.y))
        notes += edges.values()
        gap = epoch_gap(fold.problem(Strengths.of(best)), outcome.theta)
        return result.adding(
            model=fold.model(outcome.theta),
            best=best,
            on_edge=list(edges),
            **{key: value for key, value in trial.items() if key != "trial"},
            **{f"mean_{key}": value for key, value in row.items() if key.startswith("validation_")},
            gap=gap,
            gap_kind=None if math.isnan(gap) else "duality gap",
        )


def _training_sample(fold: Fold) -> Problem:
    data = fold.design.data
    if len(data) <= CURVE_ROWS:
        return fold.unpenalised
    rows = np.sort(np.random.default_rng(0).permutation(len(data))[:CURVE_ROWS])
    weights = None if fold.weights is None else fold.weights[rows]
    return fold.scored_on(data.take(rows).replace(weights=weights))
