"""The candidates of a cross-validation: fitting them on the folds, and choosing among them."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from softmax_jax.models.model import Model
from softmax_jax.runs.result import Row, Table
from softmax_jax.search import screening
from softmax_jax.search.decisions import HeldOut
from softmax_jax.search.folds import FoldGroups, Split
from softmax_jax.search.ranking import Ranking
from softmax_jax.solvers import Solver
from softmax_jax.solvers.stopping import Status
from softmax_jax.training.coordinates import Theta
from softmax_jax.training.design import Strengths
from softmax_jax.training.fold import Fold
from softmax_jax.training.measuring import fold_scores
from softmax_jax.training.outcome import Outcome
from softmax_jax.training.path import walk
from softmax_jax.training.trainer import Trainer

Starts = Callable[[dict[int, Fold]], list[Theta | None]]


@dataclasses.dataclass
class Candidate:
    """A degree, any hyperparameters and a penalty, with their fits on the folds.

    Attributes:
        groups: The folds that it is fitted on.
        tol: The tolerance of its latest fits.
        trials: The ranking's row for each fold.
        thetas: Each fold's weights, until its path is settled.
        error_over_rows: For a single split, the standard error of its score.
        model: The mean of the folds' models.
    """

    settings: Row
    groups: FoldGroups
    tol: float
    trials: Table = dataclasses.field(default_factory=list)
    thetas: dict[int, Theta] = dataclasses.field(default_factory=dict)
    error_over_rows: float = float("nan")
    model: Model = dataclasses.field(init=False)

    def starts(self, folds: dict[int, Fold]) -> list[Theta | None]:
        """Where its fits on some folds left off."""
        return [self.thetas[number].astype(float) for number in folds]

    def add_to_mean(self, model: Model, number: int, folds: int) -> None:
        """Take in a fold's model. That of fold 0 begins a new mean."""
        coef, intercept = model.coef / folds, model.intercept / folds
        if number:
            coef, intercept = coef + self.model.coef, intercept + self.model.intercept
        self.model = dataclasses.replace(model, coef=coef, intercept=intercept, centred=None)

    def held_out(self, splits: list[Split]) -> list[HeldOut]:
        """Each fold's outputs for the rows that it scores."""
        folds = (pair for group in self.groups() for pair in group.items())
        return [HeldOut.of(fold, self.thetas[number], splits[number]) for number, fold in folds]

    def release(self) -> None:
        """Free the folds' matrix and weights, once its fits are final."""
        self.groups, self.thetas = lambda: iter(()), {}


@dataclasses.dataclass
class Candidates:
    """Fits candidates, and keeps their trials and rows in the ranking up to date.

    Attributes:
        tol: The user's tolerance.
    """

    ranking: Ranking
    splits: list[Split]
    solver: Solver | None
    tol: float
    _by_row: dict[int, Candidate] = dataclasses.field(default_factory=dict)

    def of(self, row: Row) -> Candidate:
        """The candidate behind a row of the ranking."""
        return self._by_row[id(row)]

    def add(self, path: list[Candidate], starts: Starts, trainer: Trainer, name: str) -> Table:
        """Fit the candidates of one path, and return their new rows of the ranking."""
        self._fit(path, starts, trainer, name)
        rows = [self._row(candidate) for candidate in path]
        self._by_row |= dict(zip(map(id, rows), path, strict=True))
        self.ranking.rows += rows
        return rows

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
            walked = walk(own, points, self.solver, trainer, f"{name}-{min(folds)}", starts(folds))
            for place, (number, fold) in enumerate(folds.items()):
                self._record(path, number, fold, [outcomes[place] for _, outcomes in walked])

    def _record(
        self, path: list[Candidate], number: int, fold: Fold, outcomes: list[Outcome]
    ) -> None:
        """Add one fold's fits to the trials, or revise them."""
        spread_of = self.ranking.metric if len(self.splits) == 1 else None
        thetas = [outcome.theta for outcome in outcomes]
        scores, errors = fold_scores(fold, self.splits[number][1], thetas, spread_of)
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
            candidate.add_to_mean(fold.model(outcome.theta), number, len(self.splits))

    def _is_tight(self, outcome: Outcome, fold: Fold) -> bool:
        """Whether a loose fit met `tol` anyway. A loss with no lower bound has a stricter test."""
        bounded = fold.design.loss.lower_bound is not None
        return bounded and outcome.gap <= self.tol * abs(outcome.objective)

    def _row(self, candidate: Candidate) -> Row:
        trials, error = candidate.trials, candidate.error_over_rows
        if len(trials) > 1:
            error = self.ranking.spread(trials) / math.sqrt(len(trials))
        return self.ranking.averaged(candidate.settings, trials, standard_error=error)


def choices_among(ranking: Ranking, rows: Table) -> dict[str, Row]:
    """The candidate that each rule picks."""
    cost, in_order = ranking.cost, sorted(rows, key=ranking.key)
    best = in_order[0]
    close = [row for row in in_order if cost(row) <= cost(best) + best["standard_error"]]
    return {"best": best, "1se": min(close, key=simplest_first, default=best)}


def simplest_first(row: Row) -> tuple[float, float]:
    """The lowest degree, and then the strongest penalty."""
    return row["degree"], -sum(Strengths.of(row))
