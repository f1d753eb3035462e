"""Cross-validation: score every candidate on every fold, choose one, and refit it."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from softmax_jax.core import metrics
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import InputError, one_of, spelled
from softmax_jax.models.model import Model
from softmax_jax.options import CrossValidationOptions
from softmax_jax.runs.identity import code_hash
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.runtime.compilation import compiled
from softmax_jax.search import penalties
from softmax_jax.search.folds import are_own, rows_and_splits
from softmax_jax.search.grid import axis, combinations, edge_notes, param_axes
from softmax_jax.search.ranking import Ranking, require_comparable
from softmax_jax.training import methods
from softmax_jax.training.design import Design, Strengths
from softmax_jax.training.fitting import step_history, train
from softmax_jax.training.fold import Fold
from softmax_jax.training.outcome import Outcome
from softmax_jax.training.path import walk
from softmax_jax.training.scoring import deviations, named_scores
from softmax_jax.training.trainer import WIDE_OUTPUTS, Trainer

# Makes the folds, by their numbers, in groups that share a matrix.
FoldGroups = Callable[[], Iterator[dict[int, Fold]]]
# An automatic path grows while its best point is at an end and beats its neighbour by this share.
EXTENSIONS, EXTENSION_POINTS, NOTABLE_GAIN = 3, 4, 1e-5
PLOTTED_TERMS = 10


class CrossValidation:
    """Checks its options and makes the folds when it is made, and trains in `run`.

    A candidate is a row of the ranking: a degree, any hyperparameters, and a penalty.

    Attributes:
        notes: About the folds.
    """

    def __init__(self, data: Dataset, options: CrossValidationOptions) -> None:
        one_of("rule", options.rule, ("best", "1se"))
        penalties.check_penalties(options)
        listed = [point for path in penalties.listed_paths(options) for point in path]
        automatic = penalties.is_automatic(options)
        if options.weight_kind and (automatic or Strengths() not in listed):
            raise InputError(
                f"{spelled('weight_kind')} decides the standard errors, and only an unpenalised "
                f"model has those. Add 0 to {spelled('l2')}, or leave it out."
            )
        self.data, self.options, self.notes = data, options, list[str]()
        self.rows, self.splits = rows_and_splits(data, options, self.notes)
        # The highest degree comes first, so that one which is too large fails at once.
        degrees = sorted(axis("degree", options.degree), reverse=True)
        self.grid = {"degree": degrees, **param_axes(options.params)}
        self._first = Design(self.rows, self._options_for(combinations(self.grid)[0]))
        terms = Strengths(*np.max(listed, axis=0))
        if automatic:
            has_l1 = terms.l1 or penalties.penalty_kind(options) != "l2"
            terms = Strengths(float(has_l1), 1, float(options.regulariser is not None))
        self.solver = methods.fingerprinted(
            methods.path_solver(options), self._first, terms, folds=True
        )
        real = self._first.labels.kind == "real"
        metric = self._first.criterion(metrics.MSE if real else metrics.LOSS)
        require_comparable(metric, self._first.loss.param_names, self.grid)
        self.ranking = Ranking(metric, np.dtype(np.float64), _simplest_first)
        self._models: dict[int, Model] = {}  # For each candidate, the mean of its folds' models.
        self._deviations: list[np.ndarray] = []  # For each path, those of its features.

    def settings(self) -> dict[str, Any]:
        """What run.json records."""
        options = self.options
        names = *Strengths._fields, "count", "rule", "refit", "seed", "tol", "max_iterations"
        return options.settings(*names) | {
            "penalty": penalties.penalty_kind(options),
            "l1_ratio": penalties.DEFAULT_L1_RATIO
            if options.l1_ratio is None
            else options.l1_ratio,
            "folds": np.array(self.splits) if are_own(options.folds) else len(self.splits),
            "solver": self.solver or "auto",
            "code": code_hash(*self._first.parts, self.solver),
        }

    def run(self, trainer: Trainer, infer: bool = True) -> tuple[Result, Fold]:
        """The chosen candidate, refitted from the mean of its folds but not yet tested."""
        for place, setting in enumerate(combinations(self.grid)):
            design = Design(self.rows, self._options_for(setting)) if place else self._first
            self._try_paths(design, setting, trainer)
        del design, self._first  # So that their matrix is freed before the refit makes another.
        ranking = self.ranking
        best = ranking.best_first()[0]
        limit = ranking.cost(best) + best["standard_error"]
        close = [row for row in ranking.best_first() if ranking.cost(row) <= limit]
        choices = {"best": best, "1se": min(close, key=_simplest_first, default=best)}
        chosen = choices[self.options.rule]
        strengths, rows = Strengths.of(chosen), self.rows if self.options.refit else self.data
        named = {name: chosen[name] for name in Strengths._fields if name in chosen}
        fold = Fold(Design.under(rows, self._options_for(chosen), **named), self.solver)
        result = train(fold, strengths, self.solver, trainer, self._models[id(chosen)], infer)
        edges = self._edge_notes(best)
        fold.design.notes += [*self.notes, *self.convergence_notes(), *edges.values()]
        return result.adding(
            refit=result.history,
            **ranking.entries(),
            best=self._settings_of(chosen),
            choices={rule: self._settings_of(row) for rule, row in choices.items()},
            rule=self.options.rule,
            folds=len(self.splits),
            on_edge=list(edges),
            cv_score=chosen[ranking.column],
            cv_standard_error=chosen["standard_error"],
            degree=chosen["degree"],
            details={"path": self._coefficient_path(chosen)},
        ), fold

    def convergence_notes(self) -> list[str]:
        """A note if any fold's fit fell short."""
        trials = self.ranking.trials
        if not (short := [trial["status"] for trial in trials if trial["status"] != "converged"]):
            return []
        return [
            f"{len(short)} of {len(trials)} fold fits did not converge "
            f"({', '.join(sorted(set(short)))}), so their scores are approximate."
        ]

    def _options_for(self, setting: Row) -> CrossValidationOptions:
        params = {name: setting[name] for name in self.grid if name != "degree"}
        return dataclasses.replace(self.options, degree=setting["degree"], params=params)

    def _settings_of(self, row: Row) -> Row:
        return {name: row[name] for name in (*self.grid, *Strengths._fields) if name in row}

    def _on_path(self, path: int) -> Table:
        """The candidates on a path, strongest penalty first."""
        return sorted(
            (row for row in self.ranking.rows if row["path"] == path), key=_simplest_first
        )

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
                    points = self._beyond_edge() if penalties.is_automatic(self.options) else []

    def _fold_groups(self, design: Design) -> FoldGroups:
        """All folds share the design's matrix, unless gaps are filled before it is built."""
        counts = [train for train, _ in self.splits]
        if design.keeps_gaps or not design.has_gaps:
            together = {i: Fold(design, self.solver, own) for i, own in enumerate(counts)}
            return lambda: iter([together])

        def one_at_a_time() -> Iterator[dict[int, Fold]]:
            centred = design.features.centring is not None
            for i, own in enumerate(counts):
                alone = Design(self.rows, design.options, True, centred, design.weights(own))
                yield {i: Fold(alone, self.solver, own)}

        return one_at_a_time

    def _beyond_edge(self) -> penalties.Path:
        """More penalties past an end of the latest path, if the scores still improve there."""
        ranking, points = self.ranking, self._on_path(len(self._deviations) - 1)
        best = min(points, key=ranking.key)
        above_all_zeros = best is points[0] and not self._models[id(best)].coef.any()
        if len(points) < 2 or (best is points[0] and best["l1"]) or above_all_zeros:
            return []
        if best is not points[0] and best is not points[-1]:
            return []
        inner = points[1] if best is points[0] else points[-2]
        if ranking.cost(inner) - ranking.cost(best) <= NOTABLE_GAIN * abs(ranking.cost(best)):
            return []
        return penalties.continued(Strengths.of(best), Strengths.of(inner), EXTENSION_POINTS)

    def _try(
        self, groups: FoldGroups, setting: Row, points: penalties.Path, trainer: Trainer
    ) -> None:
        """Fit and score some points of the latest path on every fold."""
        ranking, path = self.ranking, len(self._deviations) - 1
        trainer.expect(len(points) * len(self.splits))
        # An extension starts from the end of the path that it continues.
        earlier = [row for row in self._on_path(path) if any(Strengths.of(row))]
        nearest = min(
            earlier, key=lambda row: abs(sum(Strengths.of(row)) - sum(points[0])), default=None
        )
        start = None if nearest is None else self._models[id(nearest)]
        name = f"cv-{len(ranking.trials)}"
        trials: list[Table] = [[] for _ in points]
        sums: list[Any] = [0.0 for _ in points]  # Of the folds' coefficients and intercepts.
        for folds in groups():
            starts = [None if start is None else fold.theta(start) for fold in folds.values()]
            walked = walk(
                [*folds.values()], points, self.solver, trainer, f"{name}-{min(folds)}", starts
            )
            for place, (number, fold) in enumerate(folds.items()):
                outcomes = [of_folds[place] for _, of_folds in walked]
                scores, errors = self._scores(fold, number, outcomes)
                for i, outcome in enumerate(outcomes):
                    own = setting | fold.design.named(points[i]) | {"fold": number}
                    steps = [
                        {k: step[k] for k in ("passes", "objective")}
                        for step in step_history(outcome)
                    ]
                    trials[i].append(ranking.record(own, outcome, scores[i], steps))
                    model = fold.model(outcome.theta)
                    sums[i] = sums[i] + np.column_stack([model.coef, model.intercept])
        for i, own_trials in enumerate(trials):
            several = len(own_trials) > 1
            error = (
                ranking.spread(own_trials) / math.sqrt(len(own_trials)) if several else errors[i]
            )
            row = ranking.average(
                self._settings_of(own_trials[0]), own_trials, standard_error=error
            )
            row["path"], mean = path, sums[i] / len(self.splits)
            own_model = {"coef": mean[:, :-1], "intercept": mean[:, -1], "centred": None}
            self._models[id(row)] = dataclasses.replace(model, **own_model)

    def _scores(
        self, fold: Fold, number: int, outcomes: list[Outcome]
    ) -> tuple[Table, list[float]]:
        """Each fit's gap and scores on a fold. A single split also gets their standard errors."""
        design, counts = fold.design, self.splits[number][1]
        held_out = counts if self.rows.weights is None else counts * self.rows.weights
        problem, thetas = fold.unpenalised.in_precision(np.float64), [o.theta for o in outcomes]
        width = min(len(thetas), max(1, WIDE_OUTPUTS // problem.outputs))
        padded = np.stack(thetas + thetas[-1:] * (-len(thetas) % width))
        spread_of = self.ranking.metric if len(self.splits) == 1 else None
        found = [
            _fold_scores(
                problem, held_out, padded[first : first + width], design.metrics, spread_of
            )
            for first in range(0, len(padded), width)
        ]
        trained, validated, variances = (np.concatenate(part) for part in zip(*found, strict=True))
        rows = [
            {"gap": outcome.gap}
            | named_scores(design, "train", trained[i])
            | named_scores(design, "validation", validated[i])
            for i, outcome in enumerate(outcomes)
        ]
        return rows, np.sqrt(variances / max(np.count_nonzero(counts) - 1, 1)).tolist()

    def _edge_notes(self, best: Row) -> dict[str, str]:
        path = [self._settings_of(row) for row in self._on_path(best["path"])]
        along = {name: axis(name, [row[name] for row in path]) for name in path[0]}
        return edge_notes(best, along | self.grid)

    def _coefficient_path(self, chosen: Row) -> dict[str, Any]:
        """Along the chosen candidate's path, the effects that are largest at its weak end."""
        path, sizes = self._on_path(chosen["path"]), self._deviations[chosen["path"]]
        effects = [self._models[id(row)].coef * sizes for row in path]
        model = self._models[id(chosen)]
        largest = np.argsort(-np.abs(effects[-1]), axis=None, kind="stable")[:PLOTTED_TERMS]
        outputs, terms = np.unravel_index(largest, model.coef.shape)
        prefixes = [f"{name}: " if len(model.coef) > 1 else "" for name in model.labels.names]
        names = model.features.names
        return {
            "terms": [prefixes[i] + names[j] for i, j in zip(outputs, terms, strict=True)],
            "strengths": [[row[name] for name in Strengths._fields if name in row] for row in path],
            "effects": [effect[outputs, terms] for effect in effects],
        }


def _simplest_first(row: Row) -> tuple[float, float]:
    """The lowest degree, and then the strongest penalty."""
    return row["degree"], -sum(Strengths.of(row))


@compiled
def _fold_scores(
    problem: Problem,
    held_out: Float[Array, " m"],
    thetas: Float[Array, "points k d"],
    scored: tuple[metrics.Metric, ...],
    spread_of: metrics.Metric | None,
) -> tuple[Array, Array, Array]:
    """Scores on the training rows and on the held-out ones, and one metric's variance there."""
    held = problem.replace(weights=held_out)

    def one(theta: Array) -> tuple[Array, Array, Any]:
        variance = np.nan if spread_of is None else metrics.variance(held, theta, spread_of)
        return metrics.scores(problem, theta, scored), metrics.scores(held, theta, scored), variance

    return jax.vmap(one)(thetas)
