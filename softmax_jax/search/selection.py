"""Choosing a penalty and a degree by their scores on held-out folds."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from softmax_jax.core.metrics import loss_and_miss
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset
from softmax_jax.models.model import Model
from softmax_jax.runs.result import Table
from softmax_jax.runtime.compilation import compiled
from softmax_jax.search.grids import axis, require_metric
from softmax_jax.search.space import Space
from softmax_jax.solvers import Solver
from softmax_jax.solvers.loop import Status
from softmax_jax.training.conclusion import deviations
from softmax_jax.training.design import Task
from softmax_jax.training.epochs import named_scores
from softmax_jax.training.fold import Fold
from softmax_jax.training.optimise import Optimiser, Outcome
from softmax_jax.training.path import Strengths, automatic_grid, walk
from softmax_jax.training.setup import Setup

# How often each row is in a fold's training part, and in its scored part.
Split = tuple[Float[np.ndarray, " m"], Float[np.ndarray, " m"]]
Team = list[tuple[int, Fold]]  # Folds that train together, with their numbers.
AXES = ("degree", "l1", "l2")
Point = tuple[Any, ...]  # A value on each of them.
EXTENSIONS, EXTENSION_POINTS = 3, 4
PLOTTED_TERMS = 10


class Selection:
    """Scores every candidate on every split of the rows.

    Attributes:
        trials: A row per candidate and fold.
        ranking: A row per candidate, best first.
        best: The candidate with the best mean score.
        simplest: The one of lowest degree, then strongest penalty, within a standard error of it.
        chosen: Whichever of the two the rule names.
    """

    def __init__(
        self,
        data: Dataset,
        setup: Setup,
        splits: Sequence[Split],
        space: Space,
        solver: Solver | None,
        optimiser: Optimiser,
    ) -> None:
        self.data, self.splits, self.space, self.solver, self.optimiser = (
            data,
            splits,
            space,
            solver,
            optimiser,
        )
        self.trials: Table = []
        self.history: Table = []
        self.ranking: Table = []
        self.notes: list[str] = []
        self._row_errors: dict[Point, float] = {}
        self._coefficients: dict[Point, tuple[np.ndarray, np.ndarray]] = {}
        setups = [
            dataclasses.replace(setup, degree=degree) for degree in axis("degree", space.degree)
        ]
        self._tasks: dict[int, tuple[Model, np.ndarray]] = {}
        for one in sorted(setups, key=lambda s: -s.degree):  # One that is too large fails first.
            self._try_degree(Task(data, one))
        self.ranking.sort(key=self._order)
        self.best = self.simplest = self.ranking[0]
        bar = self.best[self.metric] + self.best["standard_error"]
        if close := [c for c in self.ranking if c[self.metric] <= bar]:
            self.simplest = min(close, key=lambda c: (c["degree"], -c["l1"] - c["l2"]))
        self.chosen = self.best if space.rule == "best" else self.simplest
        if unfinished := [t for t in self.trials if t["status"] != "converged"]:
            statuses = ", ".join(sorted({t["status"] for t in unfinished}))
            self.notes.append(
                f"{len(unfinished)} of {len(self.trials)} fold fits did not converge "
                f"({statuses}), so their scores are approximate."
            )

    def mean_model(self, candidate: dict[str, Any]) -> Model:
        """A candidate's coefficients, averaged over the folds."""
        coef, intercept = self._coefficients[candidate["degree"], candidate["l1"], candidate["l2"]]
        return dataclasses.replace(
            self._tasks[candidate["degree"]][0], coef=coef, intercept=intercept
        )

    def coefficient_path(self) -> dict[str, Any]:
        """Along the chosen candidate's path, the effects that are largest at its weak end."""
        path = sorted(
            (c for c in self.ranking if c["path"] == self.chosen["path"]),
            key=lambda c: -c["l1"] - c["l2"],
        )
        model, spread = self._tasks[self.chosen["degree"]]
        largest = np.argsort(
            -np.abs(self.mean_model(path[-1]).coef * spread), axis=None, kind="stable"
        )[:PLOTTED_TERMS]
        outputs, terms = np.unravel_index(largest, model.coef.shape)
        prefix, names = (
            [f"{name}: " * (len(model.coef) > 1) for name in model.labels.names],
            model.features.names,
        )
        return {
            "terms": [prefix[i] + names[j] for i, j in zip(outputs, terms, strict=True)],
            "strengths": [(c["l1"], c["l2"]) for c in path],
            "effects": [self.mean_model(c).coef[outputs, terms] * spread[terms] for c in path],
        }

    def _order(self, candidate: dict[str, Any]) -> tuple[float, ...]:
        score = candidate[self.metric]
        score = math.inf if math.isnan(score) else float(f"{score:.12g}")
        return score, candidate["degree"], -candidate["l1"] - candidate["l2"]

    def _try_degree(self, task: Task) -> None:
        whole, space = Fold(task, self.solver), self.space
        require_metric(space.metric, task)
        loss, error = named_scores(whole, "validation", (0, 0))
        by_loss = space.metric == "loss" or (space.metric is None and task.labels.kind != "real")
        self.metric, self._names = loss if by_loss else error, (loss, error)
        self._tasks[task.setup.degree] = (
            whole.model(np.zeros(whole.unpenalised.shape)),
            deviations(task),
        )
        paths = space.given_paths()
        if automatic := paths is None:
            paths = [
                automatic_grid(whole, self.optimiser, space.kind, ratio, space.count)
                for ratio in space.ratios
            ]
        teams = self._teams(task)
        for strengths in paths or ():
            path = len({candidate["path"] for candidate in self.ranking})
            if task.setup.degree > 1 and (0, 0) in strengths:  # Its products must be centred.
                centred = self._teams(Task(self.data, task.setup, centred=True))
                self._try_path(centred, task.setup.degree, path, [(0.0, 0.0)])
                strengths = [pair for pair in strengths if any(pair)]
            if strengths:
                self._try_path(teams, task.setup.degree, path, strengths)
            for _ in range(EXTENSIONS if automatic else 0):
                if more := self._beyond_edge(path):
                    self._try_path(teams, task.setup.degree, path, more)

    def _teams(self, task: Task) -> Callable[[], Iterator[Team]]:
        """The folds that can share the task's matrix: all, unless gaps are filled before it is
        built.
        """
        columns = task.features.columns or ()
        if task.has_gaps or not any(c.missing for c in columns if c.kind != "category"):
            together = [
                (i, Fold(task, self.solver, train)) for i, (train, _) in enumerate(self.splits)
            ]
            return lambda: iter([together])

        def apart() -> Iterator[Team]:
            for i, (train, _) in enumerate(self.splits):
                centred = task.features.centring is not None
                own = Task(self.data, task.setup, imputed_from=task.weights(train), centred=centred)
                yield [(i, Fold(own, self.solver, train))]

        return apart

    def _beyond_edge(self, path: int) -> list[Strengths]:
        """More penalties past the end of a path on which its best lies, unless scores have
        levelled.
        """
        points = sorted(
            (c for c in self.ranking if c["path"] == path), key=lambda c: -c["l1"] - c["l2"]
        )
        best = min(points, key=self._order)
        if len(points) < 2 or (best is not points[-1] and (best is not points[0] or best["l1"])):
            return []
        inner = points[-2] if best is points[-1] else points[1]
        if inner[self.metric] - best[self.metric] <= 1e-5 * abs(best[self.metric]):
            return []
        ratio = (best["l1"] + best["l2"]) / (inner["l1"] + inner["l2"])
        return [
            (best["l1"] * ratio**i, best["l2"] * ratio**i) for i in range(1, EXTENSION_POINTS + 1)
        ]

    def _try_path(
        self,
        teams: Callable[[], Iterator[Team]],
        degree: int,
        path: int,
        strengths: list[Strengths],
    ) -> None:
        first, bar = len(self.trials), self.optimiser.bar
        bar.total = (bar.total or 0) + len(strengths) * len(self.splits)
        # An extension starts from the end of the path that it continues.
        earlier = [c for c in self.ranking if c["path"] == path and (c["l1"] or c["l2"])]
        nearest = min(
            earlier, key=lambda c: abs(c["l1"] + c["l2"] - sum(strengths[0])), default=None
        )
        start = self.mean_model(nearest) if nearest else None
        for team in teams():
            folds = [fold for _, fold in team]
            starts = [fold.theta(start) for fold in folds] if start else None
            points = walk(
                folds, strengths, self.solver, self.optimiser, f"cv-{first}-{team[0][0]}", starts
            )
            for place, (number, fold) in enumerate(team):
                outcomes = [point[1][place] for point in points]
                scores = self._scored(fold, number, [outcome.theta for outcome in outcomes])
                for pair, outcome, found in zip(strengths, outcomes, scores, strict=True):
                    self._record((degree, *pair), number, fold, outcome, found)
        for pair in strengths:
            trials = [t for t in self.trials[first:] if (t["l1"], t["l2"]) == pair]
            self.ranking.append(self._averaged(trials) | {"path": path})

    def _record(
        self,
        point: Point,
        number: int,
        fold: Fold,
        outcome: Outcome,
        scores: Float[np.ndarray, "3 2"],
    ) -> None:
        trial: dict[str, Any] = {
            "trial": len(self.trials),
            **dict(zip(AXES, point, strict=True)),
            "fold": number,
        }
        self.history += [
            trial | {"passes": int(p), "objective": f} for p, f in outcome.history.tolist()
        ]
        trial |= {
            "status": str(Status(int(outcome.status))),
            "objective": float(outcome.objective),
            "gap": float(outcome.gap),
        }
        self.trials.append(
            trial
            | named_scores(fold, "train", scores[0])
            | named_scores(fold, "validation", scores[1])
        )
        _, mean, square = scores[:, self._names.index(self.metric)]
        rows = int(np.count_nonzero(self.splits[number][1]))
        self._row_errors[point] = math.sqrt(max(square - mean**2, 0) / max(rows - 1, 1))
        model = fold.model(outcome.theta)
        coef, intercept = model.coef / len(self.splits), model.intercept / len(self.splits)
        before = self._coefficients[point] if number else (0, 0)
        self._coefficients[point] = before[0] + coef, before[1] + intercept

    def _averaged(self, trials: Table) -> dict[str, Any]:
        """One candidate over its folds. A single split has no spread, but its rows have one."""
        settings, scores = {key: trials[0][key] for key in AXES}, [t[self.metric] for t in trials]
        error = self._row_errors[tuple(settings.values())]
        if len(scores) > 1:
            error = float(np.std(scores, ddof=1)) / math.sqrt(len(scores))
        keys = [key for key in trials[0] if key.startswith(("validation_", "train_"))]
        means = {key: float(np.mean([trial[key] for trial in trials])) for key in keys}
        return settings | {self.metric: means[self.metric], "standard_error": error} | means

    def _scored(
        self, fold: Fold, number: int, thetas: list[np.ndarray]
    ) -> Float[np.ndarray, "points 3 2"]:
        weights = self.splits[number][1] * (1 if self.data.weights is None else self.data.weights)
        problem = fold.unpenalised.in_precision(np.float64)
        size = min(len(thetas), max(1, 128 // problem.outputs))
        padded = np.stack(thetas + thetas[-1:] * (-len(thetas) % size)).reshape(
            -1, size, *problem.shape
        )
        return np.concatenate([_fold_scores(problem, weights, team) for team in padded])[
            : len(thetas)
        ]


@compiled
def _fold_scores(problem: Problem, held_out: Any, thetas: Any) -> Float[jax.Array, "points 3 2"]:
    """Loss and error on the training rows, on the held-out rows, and their mean squares there."""
    pair = functools.partial(loss_and_miss, problem.loss)

    def one(theta: jax.Array) -> jax.Array:
        held = problem.replace(weights=held_out).mean(
            lambda h, y: (pair(h, y), pair(h, y) ** 2), theta
        )
        return jax.numpy.stack([problem.mean(pair, theta), *held])

    return jax.vmap(one)(thetas)
