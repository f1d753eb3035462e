"""Cross-validation: score every candidate on every fold, choose one, and refit it."""

import dataclasses
import functools
from typing import Any

import numpy as np

from softmax_jax.core.losses.builtin import as_loss
from softmax_jax.core.named_metrics import LOSS, MSE
from softmax_jax.data.checks.repeats import copies_across_folds
from softmax_jax.data.dataset import Dataset
from softmax_jax.design.design import Design, Strengths
from softmax_jax.design.held_out import weight_kind_decides_splits
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.trainer import Trainer
from softmax_jax.errors import one_of, spelled
from softmax_jax.fitting.fitting import fit_model
from softmax_jax.fitting.inference.standard_errors import NO_ERRORS
from softmax_jax.fitting.methods import check_params, fingerprinted, path_solver, refuse_weight_kind
from softmax_jax.models.intervals import Sample
from softmax_jax.models.model import Model
from softmax_jax.options import CrossValidationOptions
from softmax_jax.runs import wording
from softmax_jax.runs.identity import code_hash
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.search import decisions
from softmax_jax.search.cv import coefficient_path, label_scores, penalties, screening
from softmax_jax.search.cv.candidates import Candidates, choices_among, simplest_first
from softmax_jax.search.cv.label_penalties import LabelPenalties
from softmax_jax.search.cv.path_search import PathSearch
from softmax_jax.search.fold_fits import Folds, HeldOut
from softmax_jax.search.folds import are_own, must_pool, rows_and_splits
from softmax_jax.search.grid import Grid, axis, combinations, edge_notes, edges, param_axes
from softmax_jax.search.ranking import Ranking, require_comparable

MOST_KEPT_OUTPUTS = 25_000_000  # More held-out outputs are kept only if a calibration needs them.
NOTABLE_LOSS = 0.05  # Probabilities whose loss is this share above the best get a note.


class CrossValidation:
    """A cross-validation. Making one checks the options and splits the rows, and `run` trains.

    A candidate is a row of the ranking: a degree, any hyperparameters, and a penalty.

    Attributes:
        rows: The training and validation rows together.
        notes: What the user should know about the splits.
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
        design = Design(self.rows, self._options_for(combinations(self.grid)[0]))
        check_params(design, [])
        for setting in combinations(self.grid):  # This refuses a bad value before any training.
            design.with_params(self._options_for(setting).hyperparameters)
        self.solver = fingerprinted(solver, design, terms, folds=True)
        metric = design.criterion(MSE if design.labels.kind == "real" else LOSS)
        require_comparable(metric, design.loss, self.grid)
        tie_break = functools.partial(simplest_first, target_scale=design.target_scale)
        self.ranking = Ranking(metric, np.dtype(np.float64), tie_break)
        self.candidates = Candidates(
            self.ranking,
            Sample.of(self.rows, design.labels, grouped=data.groups is not None),
            pools=must_pool(design, metric, self.splits, self.notes),
            scorable=label_scores.scorable(design, metric, self.splits, self.notes),
        )
        if not (weight_kind_decides_splits(data) or self._is_one_unpenalised_model()):
            refuse_weight_kind(options)
        decisions.require_held_out_rows(design, self.solver)
        self.for_report = for_report
        are_few = len(design.y) * design.labels.outputs <= MOST_KEPT_OUTPUTS
        self._keeps_outputs = options.tunes_decisions or (for_report and are_few)
        # Only the latest folds are kept, because each design has a matrix of its own.
        self._latest_setting: Row = combinations(self.grid)[0]
        self._latest_folds: Folds | None = Folds(design, self.solver, self.splits)

    def settings(self) -> dict[str, Any]:
        """What run.json records."""
        options, ratio = self.options, self.options.l1_ratio
        design = self._folds(combinations(self.grid)[0]).design
        names = *Strengths._fields, "count", "rule", "refit", "seed", "tol", "max_iterations"
        return options.settings(*names) | {
            **design.settings(),
            "penalty": penalties.penalty_kind(options),
            "l1_ratio": penalties.DEFAULT_L1_RATIO if ratio is None else ratio,
            "folds": np.array(self._portions) if are_own(options.folds) else len(self.splits),
            "solver": self.solver or "auto",
            "screen": None if options.screen else False,
            "code": code_hash(*design.parts, self.solver),
        }

    def run(self, trainer: Trainer) -> tuple[Result, TrainingSet]:
        """The chosen candidate, refitted but not yet tested, and the rows that it trained on."""
        candidates, rule = self.candidates, self.options.rule
        for setting in combinations(self.grid):
            self._search_paths(setting, trainer)
        choices = choices_among(self.ranking, candidates.rows)
        best, chosen = choices["best"], choices[rule]
        by_label = LabelPenalties.chosen(candidates, chosen, self.grid, rule)
        held = self._held_out(chosen, by_label) if self._keeps_outputs else None
        self._latest_folds = None  # This frees their matrix before the refit makes another.

        strengths = {name: chosen[name] for name in Strengths._fields if name in chosen}
        data = self.rows if self.options.refit else self.data
        final = TrainingSet(Design.under(data, self._options_for(chosen), **strengths), self.solver)
        if by_label:
            result, sides = by_label.fitted(final, self.solver, trainer), {}
        else:
            result = self._refitted(chosen, final, trainer)
            sides = self._edges(best)
        if held is not None and result.status != "diverged":
            result = decisions.with_out_of_fold(result, final, self.rows, held)
        result = result.noting(*self.notes)
        if self.for_report and result.model is not None:
            path = self._plotted_path(chosen, final, None if by_label else result.model, trainer)
            result = result.adding(details=result.details | {"path": path})
            result = result.noting(*self._report_notes(chosen, final.design))

        rows, within_noise = self.ranking.within_noise(candidates.rows, best["standard_error"])
        return result.noting(*self.convergence_notes(), *edge_notes(best, sides)).adding(
            within_noise=within_noise,
            refit=result.history,
            **self.ranking.entries(rows, candidates.trials, candidates.history),
            best=candidates.of(chosen).settings,
            choices={rule: candidates.of(row).settings for rule, row in choices.items()},
            rule=rule,
            folds=len(self.splits),
            on_edge=list(sides),
            cv_standard_error=chosen["standard_error"],
            degree=chosen["degree"],
        ), final

    def convergence_notes(self) -> list[str]:
        """A note if any of the search's fits did not converge."""
        trials, sound = self.candidates.trials, ("converged", screening.SCREENED)
        if not (short := [trial["status"] for trial in trials if trial["status"] not in sound]):
            return []
        return [
            f"{len(short)} of the search's {len(trials)} fits did not converge "
            f"({', '.join(sorted(set(short)))}), so their scores are approximate."
        ]

    def _search_paths(self, setting: Row, trainer: Trainer) -> None:
        """Try every path of penalties under one degree and one set of hyperparameters."""
        candidates = self.candidates
        options = self.options
        folds = self._folds(setting)
        paths = penalties.paths_for(options, TrainingSet(folds.design, self.solver), trainer)
        # The rule 1se draws its line across all paths, so no single one of several can settle it.
        needs_all = options.rule == "1se" and len(paths) * len(combinations(self.grid)) > 1
        # A gap for all labels together says little about each label.
        may_screen = options.screen and not (
            needs_all or candidates.by_label or options.max_iterations
        )
        for points in paths:
            number = len({row["path"] for row in candidates.rows})
            path = PathSearch(candidates, number, setting, trainer, options.rule, may_screen)
            if setting["degree"] > 1 and Strengths() in points:
                path.add([Strengths()], self._folds_without_penalty(setting))
                points = [point for point in points if any(point)]
            path.search(points, folds, extend=penalties.is_automatic(options))
            candidates.keep_weights_of(self._may_be_chosen() if self._keeps_outputs else [])

    def _may_be_chosen(self) -> Table:
        """The candidates so far that could be the final choice, whatever later paths bring."""
        rows = self.candidates.rows
        is_open = self.candidates.by_label or self.options.rule == "1se"
        return rows if is_open else [min(rows, key=self.ranking.key)]

    def _folds(self, setting: Row) -> Folds:
        """The folds under a setting's degree and hyperparameters."""
        setting = {name: setting[name] for name in self.grid}
        if self._latest_folds is None or setting != self._latest_setting:
            self._latest_folds = None  # This frees their matrix before the next is made.
            design = Design(self.rows, self._options_for(setting))
            self._latest_setting = setting
            self._latest_folds = Folds(design, self.solver, self.splits)
        return self._latest_folds

    def _folds_without_penalty(self, setting: Row) -> Folds:
        """Without a penalty, a polynomial's products may be taken about any centres."""
        design = Design(self.rows, self._options_for(setting), free_products=True)
        return Folds(design, self.solver, self.splits)

    def _held_out(self, chosen: Row, by_label: LabelPenalties | None) -> HeldOut:
        """The chosen candidate's outputs for the rows that each fold scores."""
        is_free = chosen["degree"] > 1 and not any(Strengths.of(chosen))
        folds = self._folds_without_penalty(chosen) if is_free else self._folds(chosen)
        if by_label:
            return HeldOut.pooled([by_label.held_out(fold) for fold in folds])
        thetas = self.candidates.of(chosen).thetas
        return HeldOut.pooled([fold.held_out(thetas[fold.number]) for fold in folds])

    def _is_one_unpenalised_model(self) -> bool:
        listed = not penalties.is_automatic(self.options) and penalties.listed_paths(self.options)
        return listed == [[Strengths()]] and len(combinations(self.grid)) == 1

    def _refitted(self, chosen: Row, final: TrainingSet, trainer: Trainer) -> Result:
        """The final fit, which starts from the mean of the folds' models."""
        strengths = Strengths.of(chosen)
        start = self.candidates.of(chosen).model
        infer = self.for_report and self._is_one_unpenalised_model()
        trainer.expect(1)
        result = fit_model(final, strengths, self.solver, trainer, start, infer)
        if self.for_report and not infer and not any(strengths) and final.design.has_likelihood:
            result = result.noting(
                f"{NO_ERRORS} the same rows chose this model, which makes its effects look surer "
                "than they are. Fit it to other rows for those."
            )
        return result.adding(cv_score=chosen[self.ranking.column])

    def _edges(self, best: Row) -> dict[str, str]:
        path = [self.candidates.of(row).settings for row in self.candidates.on_path(best["path"])]
        along = {name: axis(name, [row[name] for row in path]) for name in path[0]}
        return edges(best, along | self.grid)

    def _plotted_path(
        self, chosen: Row, final: TrainingSet, model: Model | None, trainer: Trainer
    ) -> dict[str, Any]:
        rows = self.candidates.on_path(chosen["path"])
        models = {Strengths.of(row): self.candidates.of(row).model for row in rows}
        point = Strengths.of(chosen)
        if model is not None and any(point) and self.options.refit:
            return coefficient_path.refitted(model, models, point, final, self.solver, trainer)
        # Without a penalty or a refit, the final model may have other features than the folds.
        return coefficient_path.plotted(models, point, Design(self.rows, self._options_for(chosen)))

    def _report_notes(self, chosen: Row, design: Design) -> list[str]:
        notes, metric = [*copies_across_folds(self.rows, self._portions)], self.ranking.metric
        # A metric such as AUC may choose a penalty that flattens the probabilities.
        least = min(row["validation_loss"] for row in self.candidates.on_path(chosen["path"]))
        is_flat = chosen["validation_loss"] > (1 + NOTABLE_LOSS) * least > 0
        if is_flat and metric.over_rows is not None and not self.options.calibrate:
            remedy = f" {spelled('calibrate', True)} corrects them."
            notes.append(
                f"{wording.title(metric.name)} judges only the order of the rows. Another penalty "
                f"gives better probabilities, with a loss of {least:.4g} against "
                f"{chosen['validation_loss']:.4g}.{remedy if design.link.can_calibrate else ''}"
            )
        if not self._keeps_outputs:
            notes.append("The predictions for the held-out rows are too many to keep.")
        return notes

    def _options_for(self, setting: Row) -> CrossValidationOptions:
        params = {name: setting[name] for name in self.grid if name != "degree"}
        return dataclasses.replace(
            self.options.with_hyperparameters(params), degree=setting["degree"]
        )


def _with_comparable_metric(options: CrossValidationOptions, grid: Grid) -> CrossValidationOptions:
    """If the grid changes a classifier's loss, the default metric is the log loss."""
    loss = as_loss(options.loss)
    varied = {name for name in grid if len(grid[name]) > 1}
    if options.metric is not None or loss is None or not varied & loss.param_names:
        return options
    has_log_loss = loss.probabilities is not None and loss.target != "multilabel"
    return dataclasses.replace(options, metric="log_loss") if has_log_loss else options
