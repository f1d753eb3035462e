"""Penalty paths: each fit starts from the one before it."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from softmax_jax.core.losses import SQUARED
from softmax_jax.core.problem import Problem
from softmax_jax.errors import POSITIVE, InputError, within
from softmax_jax.runs.folder import Checkpoints
from softmax_jax.runtime.compilation import compiled
from softmax_jax.solvers import ProximalNewton, Solver, choose
from softmax_jax.training.fitting import Fitted, fitted_from, train
from softmax_jax.training.fold import Fold
from softmax_jax.training.optimise import Optimiser, Outcome

Strengths = tuple[float, float]  # l1 and l2
_loss_and_gradient = compiled(Problem.loss_and_gradient)


def largest_useful_l1(fold: Fold, optimiser: Optimiser) -> float:
    """λmax: the weakest L1 penalty under which every penalised weight is 0."""
    task = fold.task
    fold = fold if fold.framed else Fold(task, None)
    if not task.factors.any():
        raise InputError("Every penalty factor is 0, so there is no penalty to vary.")
    # Any penalty above λmax leaves the unpenalised part of the model, and shares a path's program.
    problem = fold.problem(1e100, 0)
    exact = dataclasses.replace(
        optimiser, tol=1e-13, max_iterations=None, checkpoints=Checkpoints()
    )
    if task.labels.kind == "real" and not problem.penalty.free and task.loss.value is SQUARED.value:
        theta = np.zeros(problem.shape)
        theta[:, problem.features :] = np.average(task.y - fold.level, 0, fold.weights)[:, None]
    else:
        theta = exact.paths([[problem]], ProximalNewton(), "null")[0][0].theta
        optimiser.bar.update(-1)
    gradient = _loss_and_gradient(problem.in_precision(np.float64), theta)[1]
    pull = (
        np.abs(np.asarray(gradient)[:, : problem.features]).max(axis=0)
        * fold.penalised_scale
        / fold.scale
    )
    return float(np.max(pull[task.factors > 0] / task.factors[task.factors > 0])) * (1 + 1e-9)


def automatic_grid(
    fold: Fold,
    optimiser: Optimiser,
    penalty: str,
    l1_ratio: float,
    count: int | None,
    reach: float | None = None,
) -> list[Strengths]:
    """Penalties in equal ratios, strongest first, down to `reach` times the strongest.

    L1 and the elastic net start at λmax. L2 never zeroes a weight; it starts at ten times the
    features' mean variance, where the loss hardly moves them.
    """
    within("The number of penalties", 1 if count is None else count, 1, 10_000, whole=True)
    if reach is not None:
        within("reach", reach, POSITIVE, 1)
    ratio = {"l2": 0.0, "l1": 1.0}.get(penalty, l1_ratio)
    task, total = fold.task, len(fold.task.y) if fold.weights is None else fold.weights.sum()
    if ratio:
        top = largest_useful_l1(fold, optimiser) / ratio
        reach, count = reach or (1e-3 if total > task.features.count else 1e-2), count or 20
    else:
        variances = (fold.moments[1] * fold.penalised_scale) ** 2
        top, typical = (
            10 * float(variances.mean()),
            np.median(variances[variances > 0].tolist() or 1),
        )
        reach = reach or 1e-6 * min(
            1, 100 * typical / (top or 1)
        )  # Further, past a few loud columns.
        count = count or min(1 + round(-2 * np.log10(reach)), 40)
    # With λmax = 0 the features explain nothing, and every penalty gives the same model.
    return [
        (ratio * s, (1 - ratio) * s)
        for s in np.geomspace(top or 1, (top or 1) * reach, count).tolist()
    ]


def walk(
    folds: Sequence[Fold],
    strengths: Sequence[Strengths],
    solver: Solver | None,
    optimiser: Optimiser,
    name: str,
    starts: Sequence[np.ndarray | None] | None = None,
) -> list[tuple[Solver, list[Outcome]]]:
    """For each penalty, in the order given, the solver used and every fold's outcome."""
    order = sorted(range(len(strengths)), key=lambda i: (-sum(strengths[i]), i))
    found: dict[int, tuple[Solver, list[Outcome]]] = {}
    # A term that is absent is compiled away, so a 0 starts a stretch of its own.
    stretches = itertools.groupby(order, lambda i: tuple(map(bool, strengths[i])))
    for number, (_, members) in enumerate(stretches):
        points = list(members)
        grid = [[fold.problem(*strengths[i]) for i in points] for fold in folds]
        method = solver or choose(grid[0][0])
        paths = optimiser.paths(grid, method, f"{name}-{number}", starts)
        starts = [np.nan_to_num(path[-1].theta) for path in paths]
        found |= {i: (method, [path[place] for path in paths]) for place, i in enumerate(points)}
    return [found[i] for i in range(len(strengths))]


def fit_path(
    fold: Fold, strengths: Sequence[Strengths], solver: Solver | None, optimiser: Optimiser
) -> list[Fitted]:
    """A model for each penalty."""
    penalised = [pair for pair in strengths if any(pair)]
    points = dict(zip(penalised, walk([fold], penalised, solver, optimiser, "path"), strict=True))
    return [
        fitted_from(fold, *pair, points[pair][0], points[pair][1][0])
        if any(pair)
        else train(fold.task, *pair, solver, optimiser)
        for pair in strengths
    ]
