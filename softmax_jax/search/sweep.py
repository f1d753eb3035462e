"""A sweep: a grid of settings for a stochastic solver, trained in as few batches as possible."""

import collections
import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from softmax_jax.core.named_metrics import ERROR
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import InputError, spelled
from softmax_jax.models.model import Model
from softmax_jax.options import SweepOptions
from softmax_jax.runs.identity import code_hash, digest_of
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.runtime.limits import require_memory
from softmax_jax.search import growing, pruning
from softmax_jax.search.batches import BatchTrainer, Ended, TrialGroup
from softmax_jax.search.comparisons import best_of_each, edges_of
from softmax_jax.search.grid import axis, edge_notes
from softmax_jax.search.ranking import Ranking, require_comparable, require_defined
from softmax_jax.search.record import Record
from softmax_jax.search.solver_grid import SolverGrid
from softmax_jax.solvers import StochasticSolver
from softmax_jax.training.design import Design, Strengths
from softmax_jax.training.epochs import Watcher
from softmax_jax.training.fitting import epoch_gap
from softmax_jax.training.fold import Fold
from softmax_jax.training.held_out import load_data, weight_kind_decides_splits
from softmax_jax.training.measuring import named_scores, standard_error
from softmax_jax.training.methods import check_params, fingerprinted, refuse_weight_kind
from softmax_jax.training.trainer import Trainer

VALIDATION_FRACTION, DEMO_TEST_FRACTION = 0.1, 0.2
CURVE_ROWS = 2000  # Training curves come from a sample: all rows would add half to the time.


def load_with_validation(options: SweepOptions) -> Dataset:
    """The data with rows to choose on, and the digits with rows to test on as well."""
    if options.validation_fraction == 0 and options.validation is None:
        raise InputError("A sweep chooses on validation rows, so their fraction cannot be 0.")
    is_demo = isinstance(options.data, str) and options.data.lower() == "digits"
    if is_demo and options.test is None and options.test_fraction is None:
        options = dataclasses.replace(options, test_fraction=DEMO_TEST_FRACTION)
    return load_data(options, VALIDATION_FRACTION)


class Sweep:
    """Checks a grid when it is made, and trains it in `run`.

    A setting is a value on each axis, and a trial is a setting with a seed.

    Args:
        earlier: A finished sweep over part of the grid. Its trials are not trained again.
    """

    def __init__(self, data: Dataset, options: SweepOptions, earlier: Result | None = None) -> None:
        self.options, self.earlier, self.solvers = options, earlier, SolverGrid(options)
        listed = filter(options.is_set, Strengths._fields)
        penalties = {name: axis(name, getattr(options, name), 0) for name in listed}
        strongest = {name: max(values) for name, values in penalties.items()}
        first = {name: values[0] for name, values in self.solvers.params.items()}
        self.design = design = Design.under(data, options.with_hyperparameters(first), **strongest)
        check_params(design, self.solvers.kinds())
        self.terms = design.strengths(**strongest)
        self.penalties = {name: [v] for name, v in design.named(self.terms).items()} | penalties
        self.grid = self.solvers.settings(self.penalties, design.param_names)
        design.trials = len(self.grid)
        self.metric = design.criterion(ERROR)
        require_comparable(self.metric, design.loss, self.solvers.params)
        self._base, self._folds = Fold(design, self.solvers.common), dict[Any, Fold]()
        for setting in self.grid:  # This refuses a bad hyperparameter before any training.
            self._fold(setting)
        self._code = self.solvers.check(
            self.grid, lambda one: fingerprinted(one, design, self.terms)
        )
        self._code["model"] = str(code_hash(*design.parts))
        self._code["features"] = f"{design.features.count} {design.features.centring}"
        self._check_options()
        self._note_mixed_penalties()

    def settings(self) -> dict[str, Any]:
        """What run.json records."""
        options, solvers, common = self.options, self.solvers, self.solvers.common
        rates = list(solvers.rates.values())
        single = {"schedule": list(solvers.schedules), **solvers.params}
        own_code = any(solver.has_users_code for solver in solvers.kinds()) or code_hash(
            *self.design.parts
        )
        return {
            **options.settings("steps"),
            **self.design.settings(),
            "optimizer": list(solvers.optimizers),
            "batch_size": solvers.batch_sizes,
            "lr": rates[0] if all(own == rates[0] for own in rates) else solvers.rates,
            **self.penalties,
            "epochs": common.epochs,
            "sampling": common.sampling,
            "momentum": _one_or_all(single.get("momentum"), getattr(common, "momentum", None)),
            "schedule": _one_or_all(single["schedule"], getattr(common, "schedule", None)),
            **{name: _one_or_all(single.get(name)) for name in ("weight_decay", "label_smoothing")},
            "seed": solvers.seeds,
            "solver": None if options.solver is None else common,
            "metric": options.metric or "error",
            "epoch": "best" if options.epoch == "best" else None,
            **{name: getattr(options, name) or None for name in ("prune", "keep_models")},
            "code": digest_of(np.array(sorted(self._code.items()))) if own_code else None,
        }

    def run(self, trainer: Trainer) -> tuple[Result, Fold]:
        """The winner, not yet tested, and its fold."""
        validation = self._base.scored_on(self.design.data.held_out["validation"])
        self._watcher = Watcher(
            self.design, {"train": _training_sample(self._base), "validation": validation}
        )
        record = Record(self._ranking(), self.grid, self.solvers.seeds, self.options)
        if self.earlier is not None:
            record.take_over(self.earlier, growing.usual_values(self.options))
        groups = list(self._groups(record.missing(), len(record.ranking.trials)))
        for trial, outcome in self._train(groups, trainer, self._watcher.report):
            solver, scores = self.solvers.solver(trial), self._watcher.scores(outcome.history)
            if scores["epochs_run"] == self._epochs(solver):  # Then all rows have been scored.
                scores |= named_scores(self.design, "train", outcome.scores)
            history = self._watcher.history(solver, outcome)
            record.add(trial, outcome, scores, history, self._fold(trial))
        for table in (record.ranking.trials, record.ranking.history):
            table.sort(key=operator.itemgetter("trial"))  # They came in the order of their batches.
        record.ranking.require_scores()
        return self._result(record, trainer), self._fold(record.best)

    def _check_options(self) -> None:
        options, problem = self.options, self._base.unpenalised
        if not weight_kind_decides_splits(self.design.data):
            refuse_weight_kind(options)
        y, sample = self.design.known_rows(self.design.data.held_out["validation"])
        require_defined(self.metric, self.design.labels, y[sample.weights > 0])
        if options.keep_models:
            size = 8 * math.prod(problem.shape) * len(self.grid) * len(self.solvers.seeds)
            require_memory(size, "Every trial's model", f"Leave out {spelled('keep_models')}.")
        contested = [alike for alike in self._sharing_a_program(self.grid) if len(alike) > 1]
        if options.prune and not contested:
            raise InputError(
                f"{spelled('prune')} compares settings with the same optimizer, batch size and "
                "schedule, but there are no two such. Add learning rates, or leave it out."
            )
        if options.prune and all(self._epochs(self.solvers.solver(a[0])) == 1 for a in contested):
            raise InputError(
                f"{spelled('prune')} stops trials between epochs, but there is only one."
            )
        known = self.earlier.details["code"] if self.earlier else {}
        changed = [kind for kind, code in known.items() if self._code.get(kind, code) != code]
        if changed:
            cause = "your own code has changed since"
            if changed == ["features"]:
                cause = "a first penalty changes how categories and polynomials become features"
            raise InputError(
                f"The earlier trials cannot be compared with these: {cause}. Choose another "
                f"{spelled('out')}."
            )

    def _note_mixed_penalties(self) -> None:
        """Unpenalised trials in a penalised grid do not get the features that a fit would."""
        features = self.design.features
        differs = features.degree > 1 or not features.numeric.all()
        if differs and any(self.terms) and not all(any(Strengths.of(one)) for one in self.grid):
            self.design.notes.append(
                "All trials share their features, so those without a penalty keep every level of "
                "a category and the same centres for products. A single fit without a penalty "
                "would differ."
            )

    def _epochs(self, solver: StochasticSolver) -> int:
        return solver.epoch_count(self._base.unpenalised)

    def _ranking(self) -> Ranking:
        """Ties go by the other of loss and error, unless the settings change the loss itself.

        Then the earlier setting in the grid wins, whichever was trained first.
        """
        loss, error = (f"validation_{metric.name}" for metric in self.design.metrics[:2])
        varied = {name for name, values in self.solvers.params.items() if len(values) > 1}
        by_loss = self.metric.name != "loss" and not varied & self.design.loss.param_names
        setting_of = operator.itemgetter(*self.grid[0])
        places = {setting_of(setting): place for place, setting in enumerate(self.grid)}

        def tie_break(row: Row) -> tuple[float, int]:
            return row[loss if by_loss else error], places[setting_of(row)]

        return Ranking(self.metric, self._base.unpenalised.dtype, tie_break)

    def _fold(self, setting: Row) -> Fold:
        own = {
            name: setting[name] for name in self.solvers.params if name in self.design.param_names
        }
        if (key := tuple(own.values())) not in self._folds:
            self._folds[key] = self._base.with_params(own)
        return self._folds[key]

    def _sharing_a_program(self, settings: Table) -> list[Table]:
        alike = collections.defaultdict(list)
        for setting in settings:
            parts = self.solvers.solver(setting), self._fold(setting).design.parts
            alike[jax.tree.structure(parts)].append(setting)
        return list(alike.values())

    def _groups(self, missing: Mapping[tuple[int, ...], Table], first: int) -> Iterator[TrialGroup]:
        """The trials to be trained, numbered from `first`. Only wholly new settings are pruned."""
        numbers = itertools.count(first)
        for seeds, settings in missing.items():
            prune = self.options.prune and len(seeds) == len(self.solvers.seeds)
            for alike in self._sharing_a_program(settings):
                solver = self.solvers.solver(alike[0])
                trials = [
                    [{"trial": next(numbers), **setting, "seed": seed} for setting in alike]
                    for seed in seeds
                ]
                rungs = pruning.rungs(self._epochs(solver)) if prune else []
                yield TrialGroup(solver, trials, rungs)

    def _train(
        self, groups: Sequence[TrialGroup], trainer: Trainer, report: Callable[[Table], None]
    ) -> Iterator[Ended]:
        ranking = self._ranking()
        batches = BatchTrainer(self._base, trainer, self._watcher, ranking, self._run_of, report)
        return batches.train(groups)

    def _run_of(self, trial: Row) -> tuple[Fold, Problem, StochasticSolver]:
        fold, solver = self._fold(trial), self.solvers.solver(trial, trial["seed"])
        return fold, fold.problem(Strengths.of(trial), self.terms), solver

    def _result(self, record: Record, trainer: Trainer) -> Result:
        ranking, row, trial = record.ranking, record.best, record.best_trial
        notes = self.design.notes
        solvers = self.solvers
        axes = {"lr": solvers.rates, "batch_size": solvers.batch_sizes, "seed": solvers.seeds}
        axes |= {"schedule": list(solvers.schedules), "params": solvers.params, **self.penalties}
        result = Result().adding(
            status=row["status"],
            trial_count=len(ranking.trials),
            diverged=sum(one["status"] == "diverged" for one in ranking.trials),
            notes=notes,
            details={"axes": axes, "code": self._code},
            trial_models=record.models,
        )
        if row["status"] == "diverged":
            standardize = spelled("standardize", True)
            notes.append(f"Every setting diverged. Use smaller learning rates, or {standardize}.")
            return result.adding(
                **ranking.entries(), model=record.best_model, best_trial=trial["trial"]
            )
        if row["status"] == "pruned":
            notes.append(
                "Every setting that went on diverged, so the model is one that was stopped."
            )
        fold, model = self._fold(row), record.best_model or self._trained_again(trial, trainer)
        theta = np.asarray(fold.theta(model), fold.unpenalised.dtype)
        over_rows = standard_error(fold, self._watcher.watched["validation"], theta)
        noise = math.hypot(over_rows, row.get("spread", 0) / math.sqrt(len(solvers.seeds)))
        within_noise, best_first = ranking.mark_noise(noise), ranking.best_first()
        names, rows = list(self.grid[0]), len(self.design.y)
        edges = edges_of(row, best_first, names, rows)
        notes += edge_notes(row, edges)
        gap = epoch_gap(fold.problem(Strengths.of(row)), theta)
        return result.adding(
            **ranking.entries(),
            **best_of_each(best_first, names, rows),
            model=model,
            best={name: row[name] for name in names},
            best_trial=trial["trial"],
            on_edge=list(edges),
            **{key: value for key, value in trial.items() if key != "trial"},
            **{f"mean_{key}": value for key, value in row.items() if key.startswith("validation_")},
            standard_error=noise,
            within_noise=within_noise,
            gap=gap,
            gap_kind=None if math.isnan(gap) else "duality gap",
        )

    def _trained_again(self, trial: Row, trainer: Trainer) -> Model:
        """The model of an earlier trial that did not win then, and so was not saved."""
        alone = TrialGroup(self.solvers.solver(trial), [[trial]])
        ((_, outcome),) = self._train([alone], trainer, lambda rows: None)
        return self._fold(trial).model(outcome.theta)


def _one_or_all(values: list[Any] | None, usual: Any = None) -> Any:
    return usual if not values else values[0] if len(values) == 1 else values


def _training_sample(fold: Fold) -> Problem:
    data = fold.design.data
    if len(data) <= CURVE_ROWS:
        return fold.unpenalised
    rows = np.sort(np.random.default_rng(0).permutation(len(data))[:CURVE_ROWS])
    weights = None if fold.weights is None else fold.weights[rows]
    return fold.scored_on(data.take(rows).replace(weights=weights))
