"""The candidates of a cross-validation: fitting them on the folds, and choosing among them."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool

from softmax_jax.core.metrics import estimate_at
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Strengths
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.trainer import Trainer
from softmax_jax.fitting.path import solve_path
from softmax_jax.models.intervals import Sample
from softmax_jax.models.model import Model
from softmax_jax.runs.result import Row, Table
from softmax_jax.runtime.compilation import compiled
from softmax_jax.scoring.measuring import fold_scores
from softmax_jax.search.cv import label_scores, screening
from softmax_jax.search.decisions import HeldOut, Pooled
from softmax_jax.search.folds import FoldGroups, Split
from softmax_jax.search.ranking import Ranking
from softmax_jax.solvers import Solver
from softmax_jax.solvers.stopping import Status

Starts = Callable[[dict[int, TrainingSet]], list[Theta | None]]
_estimate_at = compiled(estimate_at)


@dataclasses.dataclass(eq=False)
class Candidate:
    """A degree, any hyperparameters and a penalty, with their fits on the folds.

    Attributes:
        groups: The folds that it is fitted on.
        tol: The tolerance of its latest fits.
        trials: The ranking's row for each fold.
        thetas: Each fold's weights, until its path is settled.
        error_over_rows: For a single split, the standard error of its score.
        outputs: Each fold's outputs for the rows that it scores, if they are to be pooled.
        pooled: The score of those outputs together, and its standard error.
        of_labels: Each fold's score for each label, if labels get their own penalties.
        model: The mean of the folds' models, with any products about the first fold's centres.
    """

    settings: Row
    groups: FoldGroups
    tol: float
    trials: Table = dataclasses.field(default_factory=list)
    thetas: dict[int, Theta] = dataclasses.field(default_factory=dict)
    error_over_rows: float = float("nan")
    outputs: dict[int, HeldOut] = dataclasses.field(default_factory=dict)
    pooled: Row = dataclasses.field(default_factory=dict)
    of_labels: dict[int, label_scores.LabelScores] = dataclasses.field(default_factory=dict)
    model: Model = dataclasses.field(init=False)

    def starts(self, folds: dict[int, TrainingSet]) -> list[Theta | None]:
        """Where its fits on some folds left off."""
        return [self.thetas[number].astype(float) for number in folds]

    def add_to_mean(self, model: Model, number: int, folds: int) -> None:
        """Take in a fold's model. That of fold 0 begins a new mean."""
        model = model.restated(self.model.features) if number else model.centred or model
        coef, intercept = model.coef / folds, model.intercept / folds
        if number:
            coef, intercept = coef + self.model.coef, intercept + self.model.intercept
        self.model = dataclasses.replace(model, coef=coef, intercept=intercept)

    def held_out(self, splits: list[Split]) -> list[HeldOut]:
        """Each fold's outputs for the rows that it scores."""
        folds = (pair for group in self.groups() for pair in group.items())
        return [HeldOut.of(fold, self.thetas[number], splits[number]) for number, fold in folds]

    def release(self) -> None:
        """Free the folds' matrix and weights, once its fits are final."""
        self.groups, self.thetas, self.outputs = lambda: iter(()), {}, {}


@dataclasses.dataclass
class Candidates:
    """Fits candidates, and keeps their trials and rows in the ranking up to date.

    Attributes:
        sample: That of all rows.
        tol: The user's tolerance.
        pools: Whether a score is that of all folds' predictions together, and not a mean.
        scorable: If each label is scored on its own too, which ones each fold can score.
    """

    ranking: Ranking
    splits: list[Split]
    sample: Sample
    solver: Solver | None
    tol: float
    pools: bool
    scorable: Bool[np.ndarray, "folds k"] | None
    _by_place: dict[tuple[int, Strengths], Candidate] = dataclasses.field(default_factory=dict)

    @property
    def by_label(self) -> bool:
        """Whether each label is scored on its own too."""
        return self.scorable is not None

    def of(self, row: Row) -> Candidate:
        """The candidate behind a row of the ranking."""
        return self._by_place[row["path"], Strengths.of(row)]

    def on_path(self, path: int) -> Table:
        """The rows of the candidates on a path, strongest penalty first."""
        rows = [row for row in self.ranking.rows if row["path"] == path]
        return sorted(rows, key=self.ranking.tie_break)

    def for_each_label(self, rows: Table) -> list[Table]:
        """For each label, copies of some rows with that label's own scores."""
        scores = np.array(
            [label_scores.over_folds([*self.of(row).of_labels.values()]) for row in rows]
        )
        return [
            [
                row | {self.ranking.column: score, "standard_error": error}
                for row, (score, error) in zip(rows, own.tolist(), strict=True)
            ]
            for own in np.moveaxis(scores, 2, 0)
        ]

    def add(self, path: int, candidates: list[Candidate], starts: Starts, trainer: Trainer) -> None:
        """Fit some more candidates of the path with this number, and give them their rows."""
        self._fit(candidates, starts, trainer, f"cv-{len(self.ranking.trials)}")
        for candidate in candidates:
            self._by_place[path, Strengths.of(candidate.settings)] = candidate
            self.ranking.rows.append(self._row(candidate) | {"path": path})

    def settle(self, path: Table, rule: str, trainer: Trainer) -> None:
        """Tighten fits on a path until the choice is certain, and the chosen ones are tight."""
        ranking = self.ranking

        def leeway(row: Row) -> float:
            return screening.leeway(row, self.of(row).trials, ranking)

        def chosen_but_loose() -> Table:
            chosen = choices_among(ranking, path)[rule]
            return [chosen] if leeway(chosen) else []

        while rows := screening.undecided(ranking, path, leeway) or chosen_but_loose():
            for row in rows:
                candidate = self.of(row)
                # Each new start costs a preconditioner, so the likely winner goes all the way.
                leads = row is min(path, key=ranking.key)
                candidate.tol = screening.next_tolerance(0 if leads else candidate.tol, self.tol)
                trainer.expect(len(self.splits))
                name = f"cv-{candidate.trials[0]['trial']}-to-{candidate.tol:g}"
                self._fit([candidate], candidate.starts, trainer, name)
                row |= self._row(candidate)

    def _fit(self, path: list[Candidate], starts: Starts, trainer: Trainer, name: str) -> None:
        points = [Strengths.of(candidate.settings) for candidate in path]
        trainer = trainer.replace(tol=path[0].tol)
        for folds in path[0].groups():
            own = [*folds.values()]
            walked = solve_path(
                own, points, self.solver, trainer, f"{name}-{min(folds)}", starts(folds)
            )
            for place, (number, fold) in enumerate(folds.items()):
                self._record(path, number, fold, [outcomes[place] for _, outcomes in walked])

    def _record(
        self, path: list[Candidate], number: int, fold: TrainingSet, outcomes: list[Outcome]
    ) -> None:
        """Add one fold's fits to the trials, or revise them."""
        spread_of = self.ranking.metric if len(self.splits) == 1 else None
        thetas = [outcome.theta for outcome in outcomes]
        split = self.splits[number]
        held_out = dataclasses.replace(self.sample, weights=self.sample.weights * split.scored)
        scores, errors = fold_scores(fold, held_out, split.unseen, thetas, spread_of)
        for candidate, outcome, own, error in zip(path, outcomes, scores, errors, strict=True):
            steps = [{"passes": int(p), "objective": f} for p, f in outcome.history.tolist()]
            found = outcome, {"gap": outcome.gap, **own}, steps
            if number < len(candidate.trials):
                self.ranking.revise(candidate.trials[number], *found)
            else:
                trial = candidate.settings | {"fold": number}
                candidate.trials.append(self.ranking.record(trial, *found))
            is_loose = candidate.tol > self.tol and not self._is_tight(outcome, fold)
            candidate.thetas[number] = (
                outcome.theta.astype(np.float32) if is_loose else outcome.theta
            )
            if is_loose and outcome.status == Status.CONVERGED:
                candidate.trials[number]["status"] = screening.SCREENED
            candidate.error_over_rows = error
            if self.pools or self.by_label:
                self._take_outputs(candidate, number, fold, HeldOut.of(fold, outcome.theta, split))
            candidate.add_to_mean(fold.model(outcome.theta), number, len(self.splits))

    def _take_outputs(
        self, candidate: Candidate, number: int, fold: TrainingSet, held: HeldOut
    ) -> None:
        design = fold.design
        metric = next(one for one in design.metrics if one.name == self.ranking.metric.name)
        if self.scorable is not None:
            scores = label_scores.scores_on(design, metric, held, self.sample)
            candidate.of_labels[number] = np.where(self.scorable[number], scores, np.nan)
        if self.pools:
            candidate.outputs[number] = held
        if self.pools and number == len(self.splits) - 1:
            pooled = Pooled.of([*candidate.outputs.values()])
            H = pooled.levelled(pooled.levels.mean(axis=0)) if metric.over_rows else pooled.outputs
            y, sample = design.y[pooled.rows], self.sample.take(pooled.rows, pooled.portions)
            y = y if design.loss.takes_class_numbers else y.reshape(len(y), -1).astype(float)
            value, influence = _estimate_at(H, y, sample.shares, design.loss, metric)
            error = sample.standard_error(np.asarray(influence))
            candidate.pooled = {self.ranking.column: float(value), "standard_error": error}

    def _is_tight(self, outcome: Outcome, fold: TrainingSet) -> bool:
        """Whether a loose fit met `tol` anyway. A loss with no lower bound has a stricter test."""
        bounded = fold.design.loss.lower_bound is not None
        return bounded and outcome.gap <= self.tol * abs(outcome.objective)

    def _row(self, candidate: Candidate) -> Row:
        ranking, trials = self.ranking, candidate.trials
        error = ranking.standard_error(trials) if len(trials) > 1 else candidate.error_over_rows
        return ranking.averaged(candidate.settings, trials, standard_error=error) | candidate.pooled


def choices_among(ranking: Ranking, rows: Table) -> dict[str, Row]:
    """The candidate that each rule picks."""
    cost, in_order = ranking.cost, sorted(rows, key=ranking.key)
    best = in_order[0]
    close = [row for row in in_order if cost(row) <= cost(best) + best["standard_error"]]
    return {"best": best, "1se": min(close, key=ranking.tie_break, default=best)}


def simplest_first(row: Row, target_scale: float) -> tuple[float, float]:
    """The lowest degree, and then the strongest penalty, in whatever unit the target has."""
    l1, l2, strength = Strengths.of(row)
    return row["degree"], -(l1 / target_scale + l2 + strength)
