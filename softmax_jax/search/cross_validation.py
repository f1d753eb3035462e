"""Cross-validation: score every candidate on every fold, choose one, and refit it."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from softmax_jax.core.losses import as_loss
from softmax_jax.core.metrics import LOSS, MSE
from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import one_of
from softmax_jax.models.model import Model
from softmax_jax.options import CrossValidationOptions
from softmax_jax.runs.identity import code_hash
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.search import penalties, screening
from softmax_jax.search.candidates import (
    Candidate,
    Candidates,
    FoldGroups,
    choices_among,
    simplest_first,
)
from softmax_jax.search.folds import are_own, rows_and_splits
from softmax_jax.search.grid import Grid, axis, combinations, edge_notes, edges, param_axes
from softmax_jax.search.ranking import Ranking, require_comparable
from softmax_jax.training.coordinates import Theta
from softmax_jax.training.design import Design, Strengths
from softmax_jax.training.fitting import train
from softmax_jax.training.fold import Fold
from softmax_jax.training.methods import check_params, fingerprinted, path_solver
from softmax_jax.training.scoring import deviations
from softmax_jax.training.trainer import Trainer

# An automatic path grows while its best point is at an end and beats its neighbour by this share.
EXTENSIONS, EXTENSION_POINTS, NOTABLE_GAIN = 3, 4, 1e-5
PLOTTED_TERMS = 10


class CrossValidation:
    """Checks its options and makes the folds when it is made, and trains in `run`.

    A candidate is a row of the ranking: a degree, any hyperparameters, and a penalty.

    Attributes:
        rows: The training and validation rows together.
        notes: About the folds.
    """

    def __init__(self, data: Dataset, options: CrossValidationOptions) -> None:
        one_of("rule", options.rule, ("best", "1se"))
        solver, terms = path_solver(options), penalties.checked_terms(options)
        self.data, self.options, self.notes = data, options, list[str]()
        self.rows, self.splits = rows_and_splits(data, options, self.notes)
        # The highest degree comes first, so that one which is too large fails at once.
        degrees = sorted(axis("degree", options.degree, 1, whole=True), reverse=True)
        self.grid = {"degree": degrees, **param_axes(options.hyperparameters)}
        self.options = options = _with_comparable_metric(options, self.grid)
        self._design = design = Design(self.rows, self._options_for(combinations(self.grid)[0]))
        check_params(design, [])
        for setting in combinations(self.grid):  # This refuses a bad value before any training.
            design.with_params(self._options_for(setting).hyperparameters)
        self.solver = fingerprinted(solver, design, terms, folds=True)
        metric = design.criterion(MSE if design.labels.kind == "real" else LOSS)
        require_comparable(metric, design.loss, self.grid)
        self.ranking = Ranking(metric, np.dtype(np.float64), simplest_first)
        self._candidates = Candidates(self.ranking, self.splits, self.solver, options.tol)
        self._deviations: list[np.ndarray] = []  # For each path, those of its features.

    def settings(self) -> dict[str, Any]:
        """What run.json records."""
        options, ratio = self.options, self.options.l1_ratio
        names = *Strengths._fields, "count", "rule", "refit", "seed", "tol", "max_iterations"
        return options.settings(*names) | {
            **self._design.settings(),
            "penalty": penalties.penalty_kind(options),
            "l1_ratio": penalties.DEFAULT_L1_RATIO if ratio is None else ratio,
            "folds": np.array(self.splits) if are_own(options.folds) else len(self.splits),
            "solver": self.solver or "auto",
            "screen": None if options.screen else False,
            "code": code_hash(*self._design.parts, self.solver),
        }

    def run(self, trainer: Trainer, infer: bool = True) -> tuple[Result, Fold]:
        """The chosen candidate, refitted from the mean of its folds but not yet tested."""
        for place, setting in enumerate(combinations(self.grid)):
            if place:
                self._design = Design(self.rows, self._options_for(setting))
            self._try_paths(self._design, setting, trainer)
        del self._design  # Its matrix is freed before the refit makes another.
        choices = choices_among(self.ranking, self.ranking.rows)
        chosen, sides = choices[self.options.rule], self._edges(choices["best"])
        strengths = {name: chosen[name] for name in Strengths._fields if name in chosen}
        rows = self.rows if self.options.refit else self.data
        fold = Fold(Design.under(rows, self._options_for(chosen), **strengths), self.solver)
        result = train(fold, Strengths.of(chosen), self.solver, trainer, self._model(chosen), infer)
        fold.design.notes += [
            *self.notes,
            *self.convergence_notes(),
            *screening.notes(self.ranking.trials),
            *edge_notes(choices["best"], sides),
        ]
        within_noise = self.ranking.mark_noise(choices["best"]["standard_error"])
        return result.adding(
            within_noise=within_noise,
            refit=result.history,
            **self.ranking.entries(),
            best=self._settings_of(chosen),
            choices={rule: self._settings_of(row) for rule, row in choices.items()},
            rule=self.options.rule,
            folds=len(self.splits),
            on_edge=list(sides),
            cv_score=chosen[self.ranking.column],
            cv_standard_error=chosen["standard_error"],
            degree=chosen["degree"],
            details={"path": self._coefficient_path(chosen)},
        ), fold

    def convergence_notes(self) -> list[str]:
        """A note if any fold's fit fell short."""
        trials = self.ranking.trials
        sound = "converged", screening.SCREENED
        if not (short := [trial["status"] for trial in trials if trial["status"] not in sound]):
            return []
        return [
            f"{len(short)} of {len(trials)} fold fits did not converge "
            f"({', '.join(sorted(set(short)))}), so their scores are approximate."
        ]

    def _try_paths(self, design: Design, setting: Row, trainer: Trainer) -> None:
        groups, sizes = self._fold_groups(design), deviations(design)
        for points in penalties.paths_for(self.options, Fold(design, self.solver), trainer):
            self._deviations.append(sizes)
            if setting["degree"] > 1 and Strengths() in points:  # Its products must be centred.
                centred = Design(self.rows, design.options, centred=True)
                self._try(self._fold_groups(centred), setting, [Strengths()], trainer)
                points = [point for point in points if any(point)]
            for _ in range(1 + EXTENSIONS):
                if points:
                    self._try(groups, setting, points, trainer)
                    self._candidates.settle(self._latest_path(), self.options.rule, trainer)
                    points = self._beyond_edge() if penalties.is_automatic(self.options) else []
            for row in self._latest_path():
                self._candidates.of(row).release()

    def _fold_groups(self, design: Design) -> FoldGroups:
        """All folds share the design's matrix, unless gaps are filled before it is built."""
        counts = [training for training, _ in self.splits]
        if design.keeps_gaps or not design.has_gaps:
            together = {i: Fold(design, self.solver, own) for i, own in enumerate(counts)}
            return lambda: iter([together])

        def one_at_a_time() -> Iterator[dict[int, Fold]]:
            centred = design.features.centring is not None
            for i, own in enumerate(counts):
                alone = Design(self.rows, design.options, True, centred, design.weights(own))
                yield {i: Fold(alone, self.solver, own)}

        return one_at_a_time

    def _try(
        self, groups: FoldGroups, setting: Row, points: penalties.Path, trainer: Trainer
    ) -> None:
        """Fit and score some points of the latest path on every fold."""
        ranking, design = self.ranking, self._design
        trainer.expect(len(points) * len(self.splits))
        start, name = self._nearest_model(points[0]), f"cv-{len(ranking.trials)}"
        tol = screening.next_tolerance(math.inf if self._screens(points) else 0, trainer.tol)
        candidates = [Candidate(setting | design.named(point), groups, tol) for point in points]

        def starts(folds: dict[int, Fold]) -> list[Theta | None]:
            return [None if start is None else fold.theta(start) for fold in folds.values()]

        for row in self._candidates.add(candidates, starts, trainer, name):
            row["path"] = len(self._deviations) - 1
        ranking.require_scores()

    def _screens(self, points: penalties.Path) -> bool:
        """The rule 1se draws its line across all paths, so only a single path can settle that."""
        options = self.options
        several = len(combinations(self.grid)) * penalties.path_count(options) > 1
        if not options.screen or (several and options.rule == "1se"):
            return False
        if Strengths() in points or options.max_iterations is not None:
            return False
        problem, fits = self._design.problem(points[0]), len(points) * len(self.splits)
        return len(points) > 2 and screening.pays(problem, fits)

    def _beyond_edge(self) -> penalties.Path:
        """More penalties past an end of the latest path, if the scores still improve there."""
        ranking, points = self.ranking, self._latest_path()
        best = min(points, key=ranking.key)
        # Nothing changes above λmax, where a path with L1 or a norm begins.
        could_be_stronger = not best["l1"] and self._model(best).coef.any()
        if len(points) < 2 or not (best is points[-1] or (best is points[0] and could_be_stronger)):
            return []
        inner = points[1] if best is points[0] else points[-2]
        if ranking.cost(inner) - ranking.cost(best) <= NOTABLE_GAIN * abs(ranking.cost(best)):
            return []
        return penalties.continued(Strengths.of(best), Strengths.of(inner), EXTENSION_POINTS)

    def _edges(self, best: Row) -> dict[str, str]:
        path = [self._settings_of(row) for row in self._on_path(best["path"])]
        along = {name: axis(name, [row[name] for row in path]) for name in path[0]}
        return edges(best, along | self.grid)

    def _coefficient_path(self, chosen: Row) -> dict[str, Any]:
        """Along the chosen candidate's path, the effects that are largest at its weak end."""
        path, model = self._on_path(chosen["path"]), self._model(chosen)
        sizes, names = self._deviations[chosen["path"]], model.features.names
        effects = np.abs(self._model(path[-1]).coef * sizes)
        largest = np.argsort(-effects, axis=None, kind="stable")[:PLOTTED_TERMS]
        outputs, terms = np.unravel_index(largest, effects.shape)
        prefixes = [f"{name}: " if len(effects) > 1 else "" for name in model.labels.names]
        return {
            "terms": [prefixes[i] + names[j] for i, j in zip(outputs, terms, strict=True)],
            "strengths": [[row[name] for name in Strengths._fields if name in row] for row in path],
            "effects": [self._model(row).coef[outputs, terms] * sizes[terms] for row in path],
        }

    def _options_for(self, setting: Row) -> CrossValidationOptions:
        params = {name: setting[name] for name in self.grid if name != "degree"}
        return dataclasses.replace(
            self.options.with_hyperparameters(params), degree=setting["degree"]
        )

    def _settings_of(self, candidate: Row) -> Row:
        names = *self.grid, *Strengths._fields
        return {name: candidate[name] for name in names if name in candidate}

    def _model(self, row: Row) -> Model:
        return self._candidates.of(row).model

    def _nearest_model(self, point: Strengths) -> Model | None:
        """An extension starts from the end of the path that it continues."""
        earlier = [row for row in self._latest_path() if any(Strengths.of(row))]
        distances = [abs(sum(Strengths.of(row)) - sum(point)) for row in earlier]
        return self._model(earlier[np.argmin(distances)]) if earlier else None

    def _latest_path(self) -> Table:
        return self._on_path(len(self._deviations) - 1)

    def _on_path(self, path: int) -> Table:
        """The candidates on a path, strongest penalty first."""
        candidates = [row for row in self.ranking.rows if row["path"] == path]
        return sorted(candidates, key=simplest_first)


def _with_comparable_metric(options: CrossValidationOptions, grid: Grid) -> CrossValidationOptions:
    """If the grid changes a classifier's loss, the default metric is the log loss."""
    loss, varied = as_loss(options.loss), {name for name in grid if len(grid[name]) > 1}
    if options.metric is not None or loss is None or not varied & loss.param_names:
        return options
    has_log_loss = loss.probabilities is not None and loss.target != "multilabel"
    return dataclasses.replace(options, metric="log_loss") if has_log_loss else options
