"""Training for a fixed number of epochs: a team of trials that share their minibatches."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float
from tqdm import tqdm

from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.errors import POSITIVE, within
from softmax_jax.runs.folder import Checkpoints
from softmax_jax.runs.result import Table
from softmax_jax.runtime.placement import across_trials, on_device, team_budget, trial_devices
from softmax_jax.solvers import SGD, loop
from softmax_jax.training import driver
from softmax_jax.training.fold import Fold


@dataclasses.dataclass(frozen=True)
class Trained:
    """A team after its last epoch. Scores are pairs of loss and error."""

    thetas: Float[np.ndarray, "trials k d"]
    curves: Float[np.ndarray, "trials epochs watched 2"]
    train: Float[np.ndarray, "trials 2"]
    objective: Float[np.ndarray, " trials"]
    diverged: Bool[np.ndarray, " trials"]


def check_settings(solver: SGD) -> None:
    """Refuse numbers that no training could use."""
    within("lr", solver.lr, POSITIVE)
    within("batch_size", 1 if solver.batch_size is None else solver.batch_size, 1, whole=True)
    within("epochs", solver.epochs, 1, 2**31, whole=True)
    within("momentum", solver.momentum, 0, 1)
    within("seed", solver.seed, 0, 2**31, whole=True)


def team_size(fold: Fold, solver: SGD, trials: int) -> int:
    """How many trials train at once: all, or equal chunks that fit the memory budget."""
    problem = fold.unpenalised
    (k, d), rows = (
        problem.shape,
        max(problem.block_rows(), min(solver.batch_size or 0, problem.rows)),
    )
    each = k * ((4 if solver.optimizer == "sgd" else 8) * d + 3 * rows) * problem.dtype.itemsize
    fitting = max(1, int(team_budget(fold.task.setup.max_memory) // each))
    return math.ceil(trials / math.ceil(trials / fitting))


def train_team(
    fold: Fold,
    solver: SGD,
    trials: Sequence[Mapping[str, float]],
    watched: Mapping[str, Problem],
    checkpoints: Checkpoints,
    name: str,
    bar: tqdm,
) -> Trained:
    """Train trials that differ in `lr`, `l1` and `l2`, and score them on `watched` every epoch."""
    saved, count = checkpoints.load(name), len(trials)
    if saved and saved[0]["finished"]:
        bar.update(count * solver.epochs)
        return Trained(**saved[1])
    padded = [*trials, *[trials[-1]] * (-count % trial_devices())]
    job, curves = _team_job(fold, solver, padded), []
    problem, scored = job.problem, on_device(list(watched.values()))
    run = driver.start(job, across_trials(np.zeros((len(padded), *problem.shape), problem.dtype)))
    if saved and saved[0]["size"] == len(padded):
        run, curves = driver.unpacked(run, saved[1]), list(saved[1]["curves"])
        bar.update(count * len(curves))
    for run, _, last in driver.rounds(job, run, steps=1):  # noqa: B020
        curves.append(np.stack([driver.scores(p, run.state.theta) for p in scored], 1)[:count])
        bar.update(count)
        if checkpoints.due and not last:
            arrays = driver.packed(run) | {"curves": np.stack(curves)}
            checkpoints.save(name, {"finished": False, "size": len(padded)}, arrays)

    thetas = np.asarray(run.state.theta)[:count]
    train = np.asarray(driver.scores(problem.replace(penalty=Penalty()), run.state.theta), float)[
        :count
    ]
    with np.errstate(all="ignore"):
        W = thetas[..., : problem.features].astype(float)
        sizes = {"l1": np.abs(W).sum(axis=1), "l2": (W * W).sum(axis=1) / 2}
        penalties = [
            np.array([t[k] for t in trials]) * (sizes[k] @ fold.task.factors) for k in sizes
        ]
        objective = train[:, 0] + sum(penalties)
    diverged = loop.diverged(objective, np.asarray(run.watch.baseline)[:count])
    trained = Trained(thetas, np.stack(curves, 1).astype(float), train, objective, diverged)
    checkpoints.save(name, {"finished": True}, vars(trained))
    return trained


def named_scores(fold: Fold, split: str, scores: Sequence[float]) -> dict[str, float]:
    """A pair from `driver.scores` under the names that output uses."""
    error = "mse" if fold.task.labels.kind == "real" else "error"
    return {f"{split}_loss": float(scores[0]), f"{split}_{error}": float(scores[1])}


def curve_rows(
    fold: Fold, curves: Float[np.ndarray, "epochs watched 2"], splits: Sequence[str]
) -> Table:
    """One trial's curves, a row per epoch."""
    rows: Table = [{"epoch": epoch + 1} for epoch in range(len(curves))]
    for row, scores in zip(rows, curves, strict=True):
        for split, pair in zip(splits, scores, strict=True):
            row |= named_scores(fold, split, pair)
    return rows


def _team_job(fold: Fold, solver: SGD, trials: Sequence[Mapping[str, float]]) -> loop.Job:
    columns = {key: np.array([trial[key] for trial in trials], float) for key in ("lr", "l1", "l2")}
    problem = fold.problem(float(columns["l1"].any()), float(columns["l2"].any()))
    solver.check(problem)
    variants = {"lr": columns["lr"]}
    for key in ("l1", "l2"):
        if (unit := getattr(problem.penalty, key)) is not None:
            variants[key] = np.outer(columns[key], unit).astype(problem.dtype)
    numbers = {
        "lr": np.float64(0),
        "momentum": np.asarray(solver.momentum, np.float64),
        "seed": np.asarray(solver.seed, np.int32),
    }
    job = loop.Job(
        problem,
        solver.replace(**numbers),
        np.float64(0),
        np.int32(solver.epochs),
        across_trials(variants),
    )
    return on_device(job)
