"""Cross-validation: score every candidate on every fold, choose one, and refit it."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from softmax_jax.core.losses import as_loss
from softmax_jax.core.named_metrics import LOSS, MSE
from softmax_jax.data.checks.repeats import copies_across_folds
from softmax_jax.data.dataset import Dataset
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Design, Strengths
from softmax_jax.design.held_out import weight_kind_decides_splits
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.trainer import Trainer
from softmax_jax.errors import one_of, spelled
from softmax_jax.fitting.fitting import train
from softmax_jax.fitting.inference.standard_errors import NO_ERRORS
from softmax_jax.fitting.methods import check_params, fingerprinted, path_solver, refuse_weight_kind
from softmax_jax.models.intervals import Sample
from softmax_jax.models.model import Model
from softmax_jax.options import CrossValidationOptions
from softmax_jax.runs import wording
from softmax_jax.runs.identity import code_hash
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.search import decisions
from softmax_jax.search.cv import label_scores, penalties, screening
from softmax_jax.search.cv.candidates import Candidate, Candidates, choices_among, simplest_first
from softmax_jax.search.cv.coefficient_path import CoefficientPath
from softmax_jax.search.cv.label_penalties import LabelPenalties
from softmax_jax.search.folds import FoldGroups, are_own, fold_groups, must_pool, rows_and_splits
from softmax_jax.search.grid import Grid, axis, combinations, edge_notes, edges, param_axes
from softmax_jax.search.ranking import Ranking, require_comparable

# An automatic path grows while its best point is at an end and beats its neighbour by this share.
EXTENSIONS, EXTENSION_POINTS, NOTABLE_GAIN = 3, 4, 1e-5
NOTABLE_LOSS = 0.05  # Probabilities whose loss is this share above the best get a note.


class CrossValidation:
    """Checks its options and makes the folds when it is made, and trains in `run`.

    A candidate is a row of the ranking: a degree, any hyperparameters, and a penalty.

    Attributes:
        rows: The training and validation rows together.
        notes: About the folds.
        for_report: Whether the result gets standard errors, out-of-fold predictions and a path.
    """

    def __init__(
        self, data: Dataset, options: CrossValidationOptions, for_report: bool = True
    ) -> None:
        one_of("rule", options.rule, ("best", "1se"))
        solver, terms = path_solver(options), penalties.checked_terms(options)
        self.data, self.options, self.notes = data, options, list[str]()
        self.rows, self.splits = rows_and_splits(data, options, self.notes)
        self._portions = [(split.training, split.scored) for split in self.splits]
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
        tie_break = functools.partial(simplest_first, target_scale=design.target_scale)
        self.ranking = Ranking(metric, np.dtype(np.float64), tie_break)
        self._candidates = Candidates(
            self.ranking,
            self.splits,
            Sample.of(self.rows, design.labels, grouped=data.groups is not None),
            self.solver,
            options.tol,
            pools=must_pool(design, metric, self.splits, self.notes),
            scorable=label_scores.scorable(design, metric, self.splits, self.notes),
        )
        if not (weight_kind_decides_splits(data) or self._is_one_unpenalised_model()):
            refuse_weight_kind(options)
        decisions.require_held_out_rows(design, self.solver)
        self.for_report, self._paths = for_report, 0
        self._keeps_outputs = decisions.are_kept(design) and (for_report or options.tunes_decisions)
        self._held_out: tuple[Row | None, list[decisions.HeldOut]] = None, []

    def settings(self) -> dict[str, Any]:
        """What run.json records."""
        options, ratio = self.options, self.options.l1_ratio
        names = *Strengths._fields, "count", "rule", "refit", "seed", "tol", "max_iterations"
        return options.settings(*names) | {
            **self._design.settings(),
            "penalty": penalties.penalty_kind(options),
            "l1_ratio": penalties.DEFAULT_L1_RATIO if ratio is None else ratio,
            "folds": np.array(self._portions) if are_own(options.folds) else len(self.splits),
            "solver": self.solver or "auto",
            "screen": None if options.screen else False,
            "code": code_hash(*self._design.parts, self.solver),
        }

    def run(self, trainer: Trainer) -> tuple[Result, TrainingSet]:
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
        fold = TrainingSet(Design.under(rows, self._options_for(chosen), **strengths), self.solver)
        by_label = None
        if self._candidates.by_label:
            by_label = LabelPenalties.chosen(self._candidates, chosen, self.grid, self.options.rule)
        if by_label:
            result, sides = by_label.fitted(fold, trainer), {}
        else:
            result = self._fitted(chosen, fold, trainer)
        if self._keeps_outputs and result.status != "diverged":
            held = by_label.held_out() if by_label else self._outputs_of(chosen, trainer)
            result = decisions.with_out_of_fold(result, fold, self.rows, held)
        result = result.noting(*self.notes)
        if self.for_report and result.model is not None:
            path = self._plotted_path(chosen, fold, None if by_label else result.model, trainer)
            result = result.adding(details=result.details | {"path": path}).noting(
                *copies_across_folds(self.rows, self._portions), *self._timid_notes(chosen)
            )
            if not self._keeps_outputs:
                result = result.noting(
                    "There are too many outputs to keep out-of-fold predictions."
                )
        result = result.noting(*self.convergence_notes(), *edge_notes(choices["best"], sides))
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
            cv_standard_error=chosen["standard_error"],
            degree=chosen["degree"],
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

    def _is_one_unpenalised_model(self) -> bool:
        listed = not penalties.is_automatic(self.options) and penalties.listed_paths(self.options)
        return listed == [[Strengths()]] and len(combinations(self.grid)) == 1

    def _fitted(self, chosen: Row, fold: TrainingSet, trainer: Trainer) -> Result:
        strengths = Strengths.of(chosen)
        infer = self.for_report and self._is_one_unpenalised_model()
        trainer.expect(1)
        result = train(fold, strengths, self.solver, trainer, self._model(chosen), infer)
        if self.for_report and not infer and not any(strengths) and fold.design.has_likelihood:
            result = result.noting(
                f"{NO_ERRORS} the same rows chose this model, which makes its effects look surer "
                "than they are. Fit it to other rows for those."
            )
        return result.adding(cv_score=chosen[self.ranking.column])

    def _try_paths(self, design: Design, setting: Row, trainer: Trainer) -> None:
        groups = fold_groups(design, self.solver, self.splits)
        for points in penalties.paths_for(self.options, TrainingSet(design, self.solver), trainer):
            self._paths += 1
            if setting["degree"] > 1 and Strengths() in points:  # These may take any centres.
                centred = Design(self.rows, design.options, free_products=True)
                own = fold_groups(centred, self.solver, self.splits)
                self._try(own, setting, [Strengths()], trainer)
                points = [point for point in points if any(point)]
            for _ in range(1 + EXTENSIONS):
                if points:
                    self._try(groups, setting, points, trainer)
                    self._candidates.settle(self._latest_path(), self.options.rule, trainer)
                    points = self._beyond_edge() if penalties.is_automatic(self.options) else []
            self._keep_outputs_of_choice()
            if not self._candidates.by_label:  # Otherwise any candidate may suit some label.
                for row in self._latest_path():
                    self._candidates.of(row).release()

    def _keep_outputs_of_choice(self) -> None:
        """If the latest path holds the choice so far, take its outputs while its folds last."""
        chosen = choices_among(self.ranking, self.ranking.rows)[self.options.rule]
        if self._keeps_outputs and chosen["path"] == self._paths - 1:
            self._held_out = chosen, self._candidates.of(chosen).held_out(self.splits)

    def _outputs_of(self, chosen: Row, trainer: Trainer) -> list[decisions.HeldOut]:
        """Under the rule 1se, a later path may have moved the choice along an earlier one."""
        row, held = self._held_out
        if row is chosen:
            return held
        strengths = Strengths.of(chosen)
        design = Design(self.rows, self._options_for(chosen), free_products=not any(strengths))
        groups, start = fold_groups(design, self.solver, self.splits), self._model(chosen)
        return decisions.refitted(groups, self.splits, strengths, self.solver, trainer, start)

    def _try(
        self, groups: FoldGroups, setting: Row, points: penalties.Path, trainer: Trainer
    ) -> None:
        """Fit and score some points of the latest path on every fold."""
        ranking, design = self.ranking, self._design
        trainer.expect(len(points) * len(self.splits))
        start = self._nearest_model(points[0])
        tol = screening.next_tolerance(math.inf if self._screens(points) else 0, trainer.tol)
        candidates = [Candidate(setting | design.named(point), groups, tol) for point in points]

        def starts(folds: dict[int, TrainingSet]) -> list[Theta | None]:
            return [None if start is None else fold.theta(start) for fold in folds.values()]

        self._candidates.add(self._paths - 1, candidates, starts, trainer)
        ranking.require_scores()

    def _screens(self, points: penalties.Path) -> bool:
        """The rule 1se draws its line across all paths, so only a single path can settle that."""
        options = self.options
        several = len(combinations(self.grid)) * penalties.path_count(options) > 1
        if not options.screen or (several and options.rule == "1se"):
            return False
        if self._candidates.by_label:  # A gap for all labels together says little about each.
            return False
        if Strengths() in points or options.max_iterations is not None:
            return False
        problem, fits = self._design.problem(points[0]), len(points) * len(self.splits)
        return len(points) > 2 and screening.pays(problem, fits)

    def _beyond_edge(self) -> penalties.Path:
        """More penalties past an end of the latest path, if the scores still improve there."""
        path = self._latest_path()
        # Nothing changes above λmax, where a path with L1 or a norm begins.
        could_be_stronger = not path[0]["l1"] and bool(self._model(path[0]).coef.any())
        # Nor does the order of the rows change under a penalty as strong as the first.
        could_be_stronger &= self.ranking.metric.over_rows is None
        of_labels = self._candidates.for_each_label(path) if self._candidates.by_label else []
        for own in of_labels:
            if weaker := self._continued(own, could_be_stronger=False):
                return weaker
        return self._continued(path, could_be_stronger)

    def _continued(self, points: Table, could_be_stronger: bool) -> penalties.Path:
        ranking = self.ranking
        best = min(points, key=ranking.key)
        if len(points) < 2 or not (best is points[-1] or (best is points[0] and could_be_stronger)):
            return []
        inner = points[1] if best is points[0] else points[-2]
        if ranking.cost(inner) - ranking.cost(best) <= NOTABLE_GAIN * abs(ranking.cost(best)):
            return []
        return penalties.continued(Strengths.of(best), Strengths.of(inner), EXTENSION_POINTS)

    def _edges(self, best: Row) -> dict[str, str]:
        path = [self._settings_of(row) for row in self._candidates.on_path(best["path"])]
        along = {name: axis(name, [row[name] for row in path]) for name in path[0]}
        return edges(best, along | self.grid)

    def _plotted_path(
        self, chosen: Row, fold: TrainingSet, final: Model | None, trainer: Trainer
    ) -> dict[str, Any]:
        rows = self._candidates.on_path(chosen["path"])
        place = next(place for place, row in enumerate(rows) if row is chosen)
        path = CoefficientPath([*map(Strengths.of, rows)], [*map(self._model, rows)], place)
        if final is not None and any(Strengths.of(chosen)) and self.options.refit:
            return path.through(final, fold, self.solver, trainer).plotted(fold.design)
        # Without a penalty or a refit, the final model may have other features than the folds.
        return path.plotted(Design(self.rows, self._options_for(chosen)))

    def _timid_notes(self, chosen: Row) -> list[str]:
        """A metric of the rows' order may choose a penalty that flattens the probabilities."""
        if self.ranking.metric.over_rows is None or self.options.calibrate:
            return []
        least = min(row["validation_loss"] for row in self._candidates.on_path(chosen["path"]))
        if not chosen["validation_loss"] > (1 + NOTABLE_LOSS) * least > 0:
            return []
        return [
            f"{wording.title(self.ranking.metric.name)} judges only the order of the rows. Another "
            f"penalty gives better probabilities, with a loss of {least:.4g} against "
            f"{chosen['validation_loss']:.4g}. {spelled('calibrate', True)} corrects them."
        ]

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
        return self._candidates.on_path(self._paths - 1)


def _with_comparable_metric(options: CrossValidationOptions, grid: Grid) -> CrossValidationOptions:
    """If the grid changes a classifier's loss, the default metric is the log loss."""
    loss, varied = as_loss(options.loss), {name for name in grid if len(grid[name]) > 1}
    if options.metric is not None or loss is None or not varied & loss.param_names:
        return options
    has_log_loss = loss.probabilities is not None and loss.target != "multilabel"
    return dataclasses.replace(options, metric="log_loss") if has_log_loss else options
