"""A sweep: a grid of settings for a stochastic solver, trained in as few batches as possible."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from softmax_jax.core.metrics import ERROR
from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import POSITIVE, InputError, spelled, within
from softmax_jax.options import SweepOptions
from softmax_jax.runs.identity import code_hash, label
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.runtime.limits import MOST_TRIALS
from softmax_jax.runtime.placement import batch_budget
from softmax_jax.search.grid import (
    Grid,
    axis,
    combinations,
    edge_notes,
    log_range,
    param_axes,
    size_of,
)
from softmax_jax.search.ranking import Ranking, require_comparable
from softmax_jax.solvers import SGD, StochasticSolver
from softmax_jax.solvers.optax_adapter import has_own_rate
from softmax_jax.training import methods
from softmax_jax.training.design import Design, Strengths
from softmax_jax.training.fitting import epoch_gap, epoch_history
from softmax_jax.training.fold import Fold
from softmax_jax.training.held_out import load_data
from softmax_jax.training.outcome import Outcome
from softmax_jax.training.scoring import named_scores
from softmax_jax.training.trainer import Trainer

LEARNING_RATES, BATCH_SIZES = tuple(log_range(0.001, 1, 7)), (25, 100, 400)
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

    Attributes:
        grid: The axes. A setting is a value on each, and a trial is a setting with a seed.
    """

    def __init__(self, data: Dataset, options: SweepOptions) -> None:
        self.options, self.seeds = options, _seeds(options)
        self._common, self._optimizers = _solver_and_optimizers(options)
        self._params = param_axes(options.params)
        asked = {name: getattr(options, name) for name in Strengths._fields}
        penalties = {name: axis(name, v, 0) for name, v in asked.items() if v is not None}
        strongest = {name: max(values) for name, values in penalties.items()}
        first_params = {name: values[0] for name, values in self._params.items()}
        self.design = Design.under(
            data, dataclasses.replace(options, params=first_params), **strongest
        )
        self._terms = self.design.strengths(**strongest)
        self.grid: Grid = {
            "optimizer": list(self._optimizers),
            "batch_size": axis("batch_size", self._default("batch_size", BATCH_SIZES)),
            "lr": self._rates(),
            **{name: [value] for name, value in self.design.named(self._terms).items()},
            **penalties,
            **self._params,
        }
        size_of(self.grid | {"seed": self.seeds})
        self.metric = self.design.criterion(ERROR)
        require_comparable(self.metric, self.design.loss.param_names, self.grid)
        self._solvers = self._checked_solvers()

    def settings(self) -> dict[str, Any]:
        """What run.json records."""
        common, own_solver = self._common, self.options.solver is not None
        names = ("epochs", "sampling", "momentum", "schedule")
        return {
            **self.options.settings(),
            **{name: values for name, values in self.grid.items() if name not in self._params},
            **{name: getattr(common, name, None) for name in names},
            "seed": self.seeds,
            "solver": common if own_solver else None,
            "metric": self.options.metric or "error",
            "code": code_hash(*self.design.parts, *self._solvers.values()),
        }

    def run(self, trainer: Trainer) -> tuple[Result, Fold]:
        """The winner, not yet tested, and its fold. Only the best weights so far are ever kept."""
        base = Fold(self.design, self._common)
        folds = {
            tuple(p.values()): base.with_params(p) if p else base
            for p in combinations(self._params)
        }
        watched = {"train": _training_sample(base), "validation": base.scored_on(self._validation)}
        other = self.design.metrics[1 if self.metric is self.design.metrics[0] else 0]
        precision = np.dtype(base.unpenalised.dtype)
        ranking = Ranking(self.metric, precision, lambda row: (row[f"validation_{other.name}"],))
        trainer.expect(size_of(self.grid) * len(self.seeds) * self._common.epochs)
        best: tuple[Row, Row, Outcome] | None = None
        for number, (settings, width) in enumerate(self._batches(base)):
            problems = [
                self._fold(folds, one).problem(Strengths.of(one), self._terms) for one in settings
            ]
            by_seed = []
            for seed in self.seeds:
                solvers = [self._solver(one).replace(seed=seed) for one in settings]
                runs, name = (
                    list(zip(problems, solvers, strict=True)),
                    f"batch-{number}-of-{width}-seed-{seed}",
                )
                runner = trainer.epochs(
                    runs, self.design.metrics, list(watched.values()), name, width
                )
                outcomes = [outcome for (outcome,) in runner.finish()]
                by_seed.append(
                    [
                        _recorded(ranking, base, one | {"seed": seed}, outcome)
                        for one, outcome in zip(settings, outcomes, strict=True)
                    ]
                )
                if seed == self.seeds[0]:
                    kept = outcomes
            for one, outcome, *trials in zip(settings, kept, *by_seed, strict=True):
                spread = {"spread": ranking.spread(trials)} if len(trials) > 1 else {}
                row = ranking.average(one, trials, **spread)
                if best is None or ranking.key(row) < ranking.key(best[0]):
                    best = row, trials[0], outcome
        assert best is not None
        fold = self._fold(folds, best[0])
        return self._result(ranking, fold, *best), fold

    @property
    def _validation(self) -> Dataset:
        assert self.design.data.validation is not None
        return self.design.data.validation

    def _default(self, name: str, usual: Sequence[Any]) -> Any:
        """An axis as given; or else the value that a solver object was given; or the usual one."""
        if (given := getattr(self.options, name)) is not None:
            return given
        if name not in methods.changed_settings(self._common):
            return usual
        return getattr(self._common, name) or "full"

    def _rates(self) -> list[float | None]:
        """Finished optimizers have rates of their own, which the tables leave blank."""
        finished = [has_own_rate(optimizer) for optimizer in self._optimizers.values()]
        if self.options.lr is None and all(finished):
            return [None]
        if self.options.lr is None and any(finished):
            raise InputError(
                "A finished optax optimizer has its own learning rate, so it cannot share a grid "
                "of lr with the others. Pass the function that makes it, such as optax.adam."
            )
        return axis("lr", self._default("lr", LEARNING_RATES), POSITIVE)

    def _checked_solvers(self) -> dict[tuple[Any, ...], StochasticSolver]:
        """A solver for each optimizer, batch size and choice of hyperparameters."""
        solvers, options = {}, self.options
        for one in combinations({name: self.grid[name] for name in self._solver_axes}):
            own = {"batch_size": None if one["batch_size"] == "full" else one["batch_size"]}
            if isinstance(self._common, SGD):
                own["optimizer"] = self._optimizers[one["optimizer"]]
            solver = methods.checked_for_epochs(
                methods.with_params(self._common, one).replace(**own)
            )
            solvers[tuple(one.values())] = methods.fingerprinted(solver, self.design, self._terms)
        given = [name for name in ("lr", "momentum") if options.is_set(name)]
        seeded = [solver.replace(seed=max(self.seeds)) for solver in solvers.values()]
        methods.refuse_idle_settings(seeded, given)
        always_alike = (
            self.grid["batch_size"] == ["full"] and self._common.sampling != "replacement"
        )
        if always_alike and any(self.seeds):
            raise InputError("Every seed trains alike on the full batch. Leave out the seeds.")
        return solvers

    @property
    def _solver_axes(self) -> list[str]:
        own = methods.own_settings(self._common)
        return ["optimizer", "batch_size", *(name for name in self._params if name in own)]

    def _solver(self, setting: Row) -> StochasticSolver:
        solver = self._solvers[tuple(setting[name] for name in self._solver_axes)]
        return solver if setting["lr"] is None else solver.replace(lr=setting["lr"])

    def _fold(self, folds: dict[tuple[Any, ...], Fold], setting: Row) -> Fold:
        return folds[tuple(setting[name] for name in self._params)]

    def _batches(self, fold: Fold) -> Iterator[tuple[Table, int]]:
        """Settings that can share a program, in equal parts that fit in memory, and that size."""
        alike = collections.defaultdict(list)
        for setting in combinations(self.grid):
            alike[jax.tree.structure(self._solver(setting))].append(setting)
        for settings in alike.values():
            width = batch_width(fold, self._solver(settings[0]), len(settings))
            for first in range(0, len(settings), width):
                yield settings[first : first + width], width

    def _result(
        self, ranking: Ranking, fold: Fold, row: Row, trial: Row, outcome: Outcome
    ) -> Result:
        notes = self.design.notes
        result = Result().adding(
            status=row["status"],
            trial_count=len(ranking.trials),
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


def _recorded(ranking: Ranking, fold: Fold, settings: Row, outcome: Outcome) -> Row:
    history = epoch_history(fold, outcome, ("train", "validation"))
    last = {key: value for key, value in history[-1].items() if key.startswith("validation_")}
    scores = named_scores(fold.design, "train", outcome.scores) | last
    return ranking.record(settings, outcome, scores, history)


def _training_sample(fold: Fold) -> Any:
    data = fold.design.data
    if len(data) <= CURVE_ROWS:
        return fold.unpenalised
    rows = np.sort(np.random.default_rng(0).permutation(len(data))[:CURVE_ROWS])
    weights = None if fold.weights is None else fold.weights[rows]
    return fold.scored_on(data.take(rows).replace(weights=weights))


def _seeds(options: SweepOptions) -> list[int]:
    seeds, first = options.seeds, options.seed or getattr(options.solver, "seed", 0)
    if not isinstance(seeds, Sequence | np.ndarray):
        within("seeds", seeds, 1, MOST_TRIALS, whole=True)
        seeds = range(first, first + seeds)
    elif first:
        raise InputError(
            f"{spelled('seed')} is the first of a number of seeds. Beside a list, leave it out."
        )
    for seed in (seeds := axis("seeds", seeds)):
        within("Each seed", seed, 0, 2**31, whole=True)
    return seeds


def _solver_and_optimizers(options: SweepOptions) -> tuple[StochasticSolver, dict[str, Any]]:
    """The solver with the settings that all trials share, and the optimizers by their labels."""
    shared = ("epochs", "momentum", "schedule", "sampling")
    given = {name: getattr(options, name) for name in shared if options.is_set(name)}
    solver: Any = options.solver or "sgd"
    if isinstance(solver, StochasticSolver) and given.keys() <= solver.__dataclass_fields__.keys():
        solver, given = solver.replace(**given), {}
    if not isinstance(solver := methods.made(solver, given), StochasticSolver):
        raise InputError(
            "A sweep trains for a number of epochs, so its solver must be a StochasticSolver. To "
            "choose a penalty at the optimum, cross-validate."
        )
    if not isinstance(solver, SGD):
        if options.optimizer is not None:
            raise InputError(f"{spelled('optimizer')} does not apply to the solver {solver.name}.")
        return solver, {solver.name: None}
    optimizers = axis(
        "optimizer", solver.optimizer if options.optimizer is None else options.optimizer
    )
    names = [label(optimizer) for optimizer in optimizers]
    labels = [f"{name}-{i}" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]
    return solver, dict(zip(labels, optimizers, strict=True))
