"""The candidates of a cross-validation: fitting them on the folds, and choosing among them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from softmax_jax.core.metrics import Metric, estimate_at
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Design, Strengths
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.trainer import Trainer
from softmax_jax.models.intervals import Sample
from softmax_jax.models.model import Model
from softmax_jax.runs.result import Row, Table
from softmax_jax.runtime.compilation import compiled
from softmax_jax.scoring.measuring import fold_scores
from softmax_jax.search.cv import label_scores, screening
from softmax_jax.search.fold_fits import Fold, Folds, HeldOut
from softmax_jax.search.ranking import Ranking, trial_row

_estimate_at = compiled(estimate_at)


class Candidate(NamedTuple):
    """A degree, any hyperparameters and a penalty, with their fits on the folds.

    Attributes:
        row: Its row in the ranking, which names the `path` that it lies on.
        tol: The tolerance of its latest fits.
        trials: A row for each fold.
        histories: For each fold, a row per step.
        thetas: Each fold's weights. They are dropped once nothing can need them.
        model: The mean of the folds' models.
        of_labels: Each label's own score, if labels get their own penalties.
    """

    settings: Row
    row: Row
    tol: float
    trials: Table
    histories: list[Table]
    thetas: list[Theta]
    model: Model
    of_labels: label_scores.LabelScores | None


class Fit(NamedTuple):
    """One candidate on one fold.

    Attributes:
        standard_error: That of its score over the rows, if there is only a single split.
        held_out: Its outputs, if the score is that of all folds together.
    """

    outcome: Outcome
    scores: Row
    standard_error: float
    held_out: HeldOut | None
    of_labels: label_scores.LabelScores | None


@dataclasses.dataclass(frozen=True)
class Candidates:
    """All the candidates that have been fitted, in the order tried.

    Attributes:
        sample: The weights and groups of all rows.
        pools: Whether a score is that of all folds' predictions together, and not a mean.
        scorable: If each label is scored on its own too, which labels each fold can score.
        fitted: The candidates, by the number of their path and their penalty.
    """

    ranking: Ranking
    sample: Sample
    pools: bool
    scorable: Bool[np.ndarray, "folds k"] | None
    fitted: dict[tuple[int, Strengths], Candidate] = dataclasses.field(default_factory=dict)

    @property
    def by_label(self) -> bool:
        """Whether each label is scored on its own too."""
        return self.scorable is not None

    @property
    def rows(self) -> Table:
        """A row for each candidate."""
        return [one.row for one in self.fitted.values()]

    @property
    def trials(self) -> Table:
        """A row for each candidate and fold."""
        return [trial for one in self.fitted.values() for trial in one.trials]

    @property
    def history(self) -> Table:
        """A row for each candidate, fold and step."""
        return [step for one in self.fitted.values() for own in one.histories for step in own]

    def of(self, row: Row) -> Candidate:
        """The candidate behind a row."""
        return self.fitted[row["path"], Strengths.of(row)]

    def on_path(self, path: int) -> Table:
        """The rows of the candidates on a path, strongest penalty first."""
        return sorted((row for row in self.rows if row["path"] == path), key=self.ranking.tie_break)

    def for_each_label(self, rows: Table) -> list[Table]:
        """For each label, copies of some rows with that label's own scores."""
        scores = np.array([self.of(row).of_labels for row in rows])
        return [
            [
                row | {self.ranking.column: score, "standard_error": error}
                for row, (score, error) in zip(rows, own.tolist(), strict=True)
            ]
            for own in np.moveaxis(scores, 2, 0)
        ]

    def keep_weights_of(self, rows: Table) -> None:
        """Free the folds' weights of all other candidates."""
        kept = {(row["path"], Strengths.of(row)) for row in rows}
        for key in self.fitted.keys() - kept:
            self.fitted[key] = self.fitted[key]._replace(thetas=[])

    def fit(
        self,
        path: int,
        settings: Table,
        folds: Folds,
        start_of: Callable[[Fold], Theta | None],
        trainer: Trainer,
        tol: float,
    ) -> None:
        """Fit some new candidates of a path on every fold to `tol`, or continue an earlier one.

        The trainer has the user's tolerance. Fits that stop short of it are marked as screened.
        """
        points, count = [*map(Strengths.of, settings)], len(folds.splits)
        earlier = self.fitted.get((path, points[0]))
        first = earlier.trials[0]["trial"] if earlier else count * len(self.fitted)
        name = f"cv-{first}-to-{tol:g}" if earlier else f"cv-{first}"
        fits, means = [list[Fit]() for _ in points], dict[int, Model]()
        for fold, outcomes in folds.solve(points, start_of, trainer.replace(tol=tol), name):
            for place, fit in enumerate(self._scored(fold, outcomes, count)):
                fits[place].append(fit)
                model = fold.train_set.model(fit.outcome.theta)
                means[place] = _added(means.get(place), model, count)

        for place, own in enumerate(settings):
            trials, histories, thetas = [], [], []
            for number, (outcome, scores, *_) in enumerate(fits[place]):
                key, before = first + number * len(points) + place, Table()
                if earlier:
                    key, before = earlier.trials[number]["trial"], earlier.histories[number]
                trial = {"trial": key, **own, "fold": number}
                histories.append(_history(trial, outcome, before))
                trial = trial_row(trial, outcome, {"gap": outcome.gap} | scores)
                is_loose = tol > trainer.tol and not _meets(outcome, trainer.tol, folds.design)
                trials.append(screening.marked(trial) if is_loose else trial)
                thetas.append(outcome.theta.astype(np.float32) if is_loose else outcome.theta)
            row = self._row(own, trials, fits[place], folds.design) | {"path": path}
            by_fold = [fit.of_labels for fit in fits[place] if fit.of_labels is not None]
            of_labels = label_scores.over_folds(by_fold) if by_fold else None
            candidate = Candidate(own, row, tol, trials, histories, thetas, means[place], of_labels)
            self.fitted[path, points[place]] = candidate

    def _scored(self, fold: Fold, outcomes: list[Outcome], fold_count: int) -> list[Fit]:
        """One fold's fits along a path."""
        design, split = fold.train_set.design, fold.split
        spread_of = self.ranking.metric if fold_count == 1 else None
        sample = dataclasses.replace(self.sample, weights=self.sample.weights * split.scored)
        thetas, fits = [outcome.theta for outcome in outcomes], []
        scores, errors = fold_scores(fold.train_set, sample, split.unseen, thetas, spread_of)
        for outcome, own, error in zip(outcomes, scores, errors, strict=True):
            held = fold.held_out(outcome.theta) if self.pools or self.by_label else None
            of_labels = None
            if held is not None and self.scorable is not None:
                of_labels = label_scores.scores_on(design, self._metric(design), held, self.sample)
                of_labels = np.where(self.scorable[fold.number], of_labels, np.nan)
            fits.append(Fit(outcome, own, error, held if self.pools else None, of_labels))
        return fits

    def _row(self, settings: Row, trials: Table, fits: Sequence[Fit], design: Design) -> Row:
        ranking, metric = self.ranking, self._metric(design)
        error = ranking.standard_error(trials) if len(trials) > 1 else fits[0].standard_error
        row = ranking.averaged(settings, trials, standard_error=error)
        if not self.pools:
            return row
        held = HeldOut.pooled([fit.held_out for fit in fits if fit.held_out is not None])
        H = held.levelled(held.levels.mean(axis=0)) if metric.over_rows else held.outputs
        y, sample = design.y[held.rows], self.sample.take(held.rows, held.portions)
        y = y if design.loss.takes_class_numbers else y.reshape(len(y), -1).astype(float)
        value, influence = _estimate_at(H, y, sample.shares, design.loss, metric)
        error = sample.standard_error(np.asarray(influence))
        return row | {ranking.column: float(value), "standard_error": error}

    def _metric(self, design: Design) -> Metric:
        """The metric that ranks, with this design's hyperparameters."""
        return next(one for one in design.metrics if one.name == self.ranking.metric.name)


def choices_among(ranking: Ranking, rows: Table) -> dict[str, Row]:
    """The candidate that each rule picks."""
    cost, in_order = ranking.cost, sorted(rows, key=ranking.key)
    best = in_order[0]
    close = [row for row in in_order if cost(row) <= cost(best) + best["standard_error"]]
    return {"best": best, "1se": min(close, key=ranking.tie_break, default=best)}


def simplest_first(row: Row, target_scale: float) -> tuple[float, float]:
    """A key for the lowest degree, and then the strongest penalty, in any unit of the target."""
    l1, l2, strength = Strengths.of(row)
    return row["degree"], -(l1 / target_scale + l2 + strength)


def _added(mean: Model | None, model: Model, folds: int) -> Model:
    """A mean over the folds with one more fold's model. It keeps the first fold's features."""
    model = (model.centred or model) if mean is None else model.restated(mean.features)
    coef, intercept = model.coef / folds, model.intercept / folds
    if mean is not None:
        coef, intercept = coef + mean.coef, intercept + mean.intercept
    return dataclasses.replace(model, coef=coef, intercept=intercept)


def _history(trial: Row, outcome: Outcome, earlier: Table) -> Table:
    """A trial's earlier steps, and then those of the fit that continued them."""
    passes = earlier[-1]["passes"] if earlier else 0
    steps = outcome.history.tolist()
    return earlier + [trial | {"passes": passes + int(p), "objective": f} for p, f in steps]


def _meets(outcome: Outcome, tol: float, design: Design) -> bool:
    """Whether a loose fit met `tol` anyway. A loss with no lower bound has a stricter test."""
    return design.loss.lower_bound is not None and outcome.gap <= tol * abs(outcome.objective)
