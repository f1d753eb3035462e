"""`sweep`: a grid of SGD settings, trained in as few passes as their batches allow."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import POSITIVE, InputError, one_of, within
from softmax_jax.runs.folder import Checkpoints, recorded
from softmax_jax.runs.identity import code_hash, label
from softmax_jax.runs.result import Result, Table
from softmax_jax.runtime.compilation import in_float64
from softmax_jax.runtime.limits import MOST_TRIALS, require_at_most
from softmax_jax.search.fit import task_for
from softmax_jax.search.grids import axis, edge_notes, log_range, require_metric
from softmax_jax.solvers import SGD
from softmax_jax.solvers.batches import Sampling
from softmax_jax.solvers.sgd import Optimizer, Schedule, has_own_rate
from softmax_jax.training.conclusion import conclude
from softmax_jax.training.driver import progress_bar
from softmax_jax.training.epochs import (
    Trained,
    check_settings,
    curve_rows,
    named_scores,
    team_size,
    train_team,
)
from softmax_jax.training.fitting import epoch_gap
from softmax_jax.training.fold import Fold
from softmax_jax.training.methods import refuse_idle_settings
from softmax_jax.training.setup import Setup, prepare

AXES = ("optimizer", "batch_size", "lr", "l1", "l2")
LEARNING_RATES, BATCH_SIZES = tuple(log_range(0.001, 1, 7)), (25, 100, 400)
VALIDATION_FRACTION, DEMO_TEST_FRACTION = 0.1, 0.2
CURVE_ROWS = 2000  # Training curves come from a sample: all rows would add half to the time.


@in_float64
def sweep(
    data: Any = "digits",
    y: Any = None,
    *,
    lr: float | Sequence[float] | None = None,
    batch_size: int | str | Sequence[int | str] = BATCH_SIZES,
    l1: float | Sequence[float] | None = None,
    l2: float | Sequence[float] | None = None,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    seeds: int | Sequence[int] = 1,
    seed: int = 0,
    epochs: int = 10,
    momentum: float | None = None,
    schedule: Schedule = "constant",
    sampling: Sampling = "shuffle",
    metric: str = "error",
    out: str | Path | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Result:
    """Train every combination of settings, choose one on validation data, and test that one.

    Args:
        data: Anything that `load` takes. Without validation data, a stratified tenth is held out.
        y: The labels, if the data has none of its own.
        lr: Learning rates, by default seven from 0.001 to 1; see `log_range`.
        batch_size: Batch sizes, among which "full" may be.
        l1: Strengths of the L1 penalty.
        l2: Strengths of the L2 penalty. With neither, the default of `fit`.
        optimizer: Optimizers, as in `SGD`. By default "sgd".
        seeds: How many seeds to average over, or which.
        seed: The first of them.
        epochs: As in `SGD`.
        momentum: As in `SGD`. Given alone, it chooses the optimizer "momentum".
        schedule: As in `SGD`.
        sampling: As in `SGD`.
        metric: Rank by validation "error" (for regression the MSE) or "loss". The other breaks
            ties.
        out: A run folder to save to, or to resume from.
        progress: Whether to show a bar on stderr. By default, on a terminal.
        **options: Those of `prepare`: the loss, weights, held-out data, how to read a table.

    Returns:
        The winner's first seed as the model, with the tables `ranking`, `trials` and `history`.
    """
    one_of("metric", metric, ("error", "loss", "mse"))
    optimizers = _labelled(optimizer, momentum)
    grid: dict[str, Any] = {
        "lr": _rates(lr, list(optimizers.values())),
        "batch_size": axis("batch_size", batch_size),
        "seed": _seeds(seeds, seed),
    }
    grid |= {
        key: axis(key, values, 0) for key, values in (("l1", l1), ("l2", l2)) if values is not None
    }
    require_at_most(
        len(optimizers) * math.prod(map(len, grid.values())),
        MOST_TRIALS,
        "trials",
        "Use a coarser grid.",
    )
    common = SGD(epochs=epochs, schedule=schedule, sampling=sampling)
    common = common if momentum is None else common.replace(momentum=momentum)
    solvers = {
        (name, size, number): common.replace(
            optimizer=optimizers[name], batch_size=None if size == "full" else size, seed=number
        )
        for name, size, number in itertools.product(optimizers, grid["batch_size"], grid["seed"])
    }
    for solver in solvers.values():
        check_settings(solver)
    given_settings = {name for name, v in (("lr", lr), ("momentum", momentum)) if v is not None}
    refuse_idle_settings(list(solvers.values()), given_settings)
    if grid["batch_size"] == ["full"] and sampling != "replacement" and any(grid["seed"]):
        raise InputError("Every seed trains alike on the full batch. Leave out seed and seeds.")

    rows, setup = _with_validation(data, y, options)
    given = [*grid.get("l1", ()), *grid.get("l2", ())]
    task = task_for(rows, setup, max(given, default=None), None)
    defaults = (0.0, 0.0) if given else task.strengths(None, None)
    grid["optimizer"] = list(optimizers)
    grid.setdefault("l1", [defaults[0]])
    grid.setdefault("l2", [defaults[1]])
    fold = Fold(task, common)
    require_metric(metric, task)
    problem = fold.problem(max(grid["l1"]), max(grid["l2"]))
    for solver in solvers.values():
        solver.check(problem)
    kinds = {
        name: solvers[name, grid["batch_size"][0], grid["seed"][0]].as_of_now(problem)
        for name in optimizers
    }
    solvers = {key: s.replace(fingerprint=kinds[key[0]].fingerprint) for key, s in solvers.items()}

    def work(checkpoints: Checkpoints) -> Result:
        with progress_bar(progress, "sweep", math.prod(map(len, grid.values())) * epochs) as bar:
            return _Search(fold, grid, metric).run(solvers, checkpoints, bar)

    settings = grid | {
        "epochs": epochs,
        "momentum": common.momentum,
        "schedule": schedule,
        "sampling": sampling,
        "metric": metric,
    }
    code = out and code_hash(task.loss, list(kinds.values()))
    return recorded(
        "sweep",
        rows,
        settings | setup.settings() | {"code": code},
        out,
        work,
    )


def _with_validation(data: Any, y: Any, options: dict[str, Any]) -> tuple[Dataset, Setup]:
    """The data with rows to choose on, and the digits with rows to test on as well."""
    if options.get("weight_kind"):
        raise InputError("--weight-kind decides the standard errors, but a sweep has none.")
    if options.get("validation_fraction") == 0 and options.get("validation") is None:
        raise InputError("A sweep chooses on validation rows, so their fraction cannot be 0.")
    if isinstance(data, str) and data.lower() == "digits" and options.get("test") is None:
        options = {"test_fraction": DEMO_TEST_FRACTION} | options
    return prepare(data, y, validation_by_default=VALIDATION_FRACTION, **options)


def _seeds(seeds: int | Sequence[int], first: int) -> list[int]:
    within("seed", first, 0, 2**31, whole=True)
    if not isinstance(seeds, Sequence | np.ndarray):
        within("seeds", seeds, 1, MOST_TRIALS, whole=True)
        return list(range(first, first + seeds))
    if first:
        raise InputError("seed is the first of a number of seeds. Beside a list, leave it out.")
    return axis("seed", seeds)


def _rates(lr: Any, optimizers: list[Optimizer]) -> Sequence[float | None]:
    """Finished optimizers have rates of their own, which the tables leave blank."""
    finished = [has_own_rate(optimizer) for optimizer in optimizers]
    if lr is None and all(finished):
        return [None]
    if lr is None and any(finished):
        raise InputError(
            "A finished optax optimizer has its own learning rate, so it cannot share a grid of "
            "lr with the others. Pass the function that makes it, such as optax.adam."
        )
    return axis("lr", LEARNING_RATES if lr is None else lr, POSITIVE)


def _labelled(given: Any, momentum: float | None) -> dict[str, Optimizer]:
    default = "sgd" if momentum is None else "momentum"
    optimizers = axis("optimizer", default if given is None else given)
    names = [label(optimizer) for optimizer in optimizers]
    numbered = (name + f"-{i + 1}" * (names.count(name) > 1) for i, name in enumerate(names))
    return dict(zip(numbered, optimizers, strict=True))


class _Search:
    """Trains the grid, and keeps the weights of the best setting so far and of no other."""

    def __init__(self, fold: Fold, grid: dict[str, list[Any]], metric: str) -> None:
        self.fold, self.grid, data = fold, grid, fold.task.data
        sample = np.sort(np.random.default_rng(0).permutation(len(data))[:CURVE_ROWS])
        train = fold.unpenalised
        if len(data) > CURVE_ROWS:
            weights = None if fold.weights is None else fold.weights[sample]
            train = fold.scored_on(data.take(sample).replace(weights=weights))
        assert data.validation is not None
        self.watched: dict[str, Problem] = {
            "train": train,
            "validation": fold.scored_on(data.validation),
        }
        loss, error = named_scores(fold, "validation", (0, 0))
        self.criteria = (loss, error) if metric == "loss" else (error, loss)
        self.trials: Table = []
        self.history: Table = []
        self.ranking: Table = []

    def run(
        self, solvers: dict[tuple[Any, ...], SGD], checkpoints: Checkpoints, bar: tqdm
    ) -> Result:
        best: tuple[dict[str, Any], dict[str, Any], np.ndarray] | None = None
        for number, (shared, chunk, size) in enumerate(self._chunks(solvers)):
            padded = chunk + chunk[-1:] * (size - len(chunk))  # So that one program serves all.
            padded = [trial | {"lr": trial["lr"] or 1.0} for trial in padded]  # None is unread.
            bar.total = (bar.total or 0) + (
                (size - len(chunk)) * len(self.grid["seed"]) * next(iter(solvers.values())).epochs
            )
            by_seed, thetas = [], None
            for seed in self.grid["seed"]:
                solver = solvers[shared["optimizer"], shared["batch_size"], seed]
                trained = train_team(
                    self.fold,
                    solver,
                    padded,
                    self.watched,
                    checkpoints,
                    f"team-{number}-of-{size}-seed-{seed}",
                    bar,
                )
                by_seed.append(
                    [
                        self._record(shared | own | {"seed": seed}, trained, i)
                        for i, own in enumerate(chunk)
                    ]
                )
                thetas = trained.thetas if thetas is None else thetas
            for i, trials in enumerate(zip(*by_seed, strict=True)):
                self.ranking.append(setting := self._averaged(trials))
                if thetas is not None and (
                    best is None or self._rank(setting) < self._rank(best[0])
                ):
                    best = setting, trials[0], thetas[i]
        assert best is not None
        self.ranking.sort(key=self._rank)
        return self._result(*best)

    def _chunks(
        self, solvers: dict[tuple[Any, ...], SGD]
    ) -> Iterator[tuple[dict[str, Any], Table, int]]:
        grid, own = self.grid, ("lr", "l1", "l2")
        trials = [
            dict(zip(own, values, strict=True))
            for values in itertools.product(*(grid[key] for key in own))
        ]
        for name, batch in itertools.product(grid["optimizer"], grid["batch_size"]):
            size = team_size(self.fold, solvers[name, batch, grid["seed"][0]], len(trials))
            for first in range(0, len(trials), size):
                yield {"optimizer": name, "batch_size": batch}, trials[first : first + size], size

    def _record(self, settings: dict[str, Any], trained: Trained, i: int) -> dict[str, Any]:
        trial = {"trial": len(self.trials), **settings}
        self.history += [
            trial | row for row in curve_rows(self.fold, trained.curves[i], list(self.watched))
        ]
        trial |= {
            "status": "diverged" if trained.diverged[i] else "finished",
            "objective": float(trained.objective[i]),
        }
        trial |= named_scores(self.fold, "train", trained.train[i])
        trial |= named_scores(self.fold, "validation", trained.curves[i, -1, 1])
        self.trials.append(trial)
        return trial

    def _averaged(self, trials: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """One setting over its seeds. If any of them diverged, so did the setting."""
        diverged = any(trial["status"] == "diverged" for trial in trials)
        setting = {key: trials[0][key] for key in AXES} | {
            "status": "diverged" if diverged else "finished"
        }
        for key in (*self.criteria, "train_loss"):
            setting[key] = float(np.mean([trial[key] for trial in trials]))
        if len(trials) > 1:
            with np.errstate(all="ignore"):
                setting["spread"] = float(np.std([t[self.criteria[0]] for t in trials], ddof=1))
        return setting

    def _rank(self, setting: dict[str, Any]) -> tuple[float, ...]:
        """Equal counts of errors can differ in their last digits, and must still tie."""
        first, second = (
            math.inf if math.isnan(setting[key]) else setting[key] for key in self.criteria
        )
        counted = self.criteria[0].endswith("error")
        return setting["status"] == "diverged", round(first, 7) if counted else first, second

    def _result(self, setting: dict[str, Any], trial: dict[str, Any], theta: np.ndarray) -> Result:
        fold, notes = self.fold, self.fold.task.notes
        tables = {"ranking": self.ranking, "trials": self.trials, "history": self.history}
        diverged = sum(t["status"] == "diverged" for t in self.trials)
        summary = {
            "status": setting["status"],
            "metric": self.criteria[0],
            "trial_count": len(self.trials),
            "diverged": diverged,
        }
        if setting["status"] == "diverged":
            notes.append("Every setting diverged. Use smaller learning rates, or --standardize.")
            return conclude(fold, theta, None, summary, tables)
        best = {key: setting[key] for key in AXES}
        edges = edge_notes(best, {key: self.grid[key] for key in AXES[1:]}, len(fold.task.y))
        notes += edges.values()
        summary |= {
            "best": best,
            "on_edge": list(edges),
            **{k: v for k, v in trial.items() if k != "trial"},
        }
        summary |= {f"mean_{key}": setting[key] for key in self.criteria}
        gap = epoch_gap(fold.problem(best["l1"], best["l2"]), theta)
        summary |= {"gap": gap, "gap_kind": None if math.isnan(gap) else "duality gap"}
        return conclude(fold, theta, fold.model(theta), summary, tables)
