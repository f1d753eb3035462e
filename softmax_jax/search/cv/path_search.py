"""The search along one path of penalties: fit it, tighten what could win, and extend its ends."""

import dataclasses
import math

import numpy as np

from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Strengths
from softmax_jax.engine.trainer import Trainer
from softmax_jax.runs.result import Row, Table
from softmax_jax.search.cv import penalties, screening
from softmax_jax.search.cv.candidates import Candidates, choices_among
from softmax_jax.search.fold_fits import Fold, Folds

# An automatic path grows while its best point is at an end and beats its neighbour by this share.
EXTENSIONS, EXTENSION_POINTS, NOTABLE_GAIN = 3, 4, 1e-5


@dataclasses.dataclass(frozen=True)
class PathSearch:
    """Adds the points of one path to the candidates.

    Attributes:
        number: That of the path among all paths.
        setting: The degree and the hyperparameters, which all its points share.
        rule: How the final choice will be made.
        may_screen: Whether the options allow loose fits of the points that cannot win.
    """

    candidates: Candidates
    number: int
    setting: Row
    trainer: Trainer
    rule: str
    may_screen: bool

    @property
    def rows(self) -> Table:
        """The candidates on this path so far, strongest penalty first."""
        return self.candidates.on_path(self.number)

    def search(self, points: penalties.Path, folds: Folds, extend: bool) -> None:
        """Fit these points. With `extend`, go on past an end while the scores improve there."""
        for _ in range(1 + EXTENSIONS):
            if points:
                self.add(points, folds)
                self._tighten(folds)
                points = self._beyond_the_ends() if extend else []

    def add(self, points: penalties.Path, folds: Folds) -> None:
        """Fit and score some points on every fold, from the nearest point that has been fitted."""
        earlier = [row for row in self.rows if any(Strengths.of(row))]
        distances = [abs(sum(Strengths.of(row)) - sum(points[0])) for row in earlier]
        nearest = self.candidates.of(earlier[np.argmin(distances)]).model if earlier else None

        def start_of(fold: Fold) -> Theta | None:
            return None if nearest is None else fold.train_set.theta(nearest)

        design = folds.design
        tol = self.trainer.tol
        fits = len(points) * len(folds.splits)
        may_screen = self.may_screen and len(points) > 2 and Strengths() not in points
        if may_screen and screening.pays(design.problem(points[0]), fits):
            tol = screening.next_tolerance(math.inf, tol)
        settings = [self.setting | design.named(point) for point in points]
        self.candidates.fit(self.number, settings, folds, start_of, self.trainer, tol)
        self.candidates.ranking.require_scores(self.candidates.rows)

    def _tighten(self, folds: Folds) -> None:
        """Continue loose fits until the choice is certain, and the chosen fits are tight."""
        candidates, ranking = self.candidates, self.candidates.ranking

        def leeway(row: Row) -> float:
            return screening.leeway(row, candidates.of(row).trials, ranking)

        def chosen_but_loose() -> Table:
            chosen = choices_among(ranking, self.rows)[self.rule]
            return [chosen] if leeway(chosen) else []

        while rows := screening.undecided(ranking, self.rows, leeway) or chosen_but_loose():
            for row in rows:
                self._continue(row, folds)

    def _continue(self, row: Row, folds: Folds) -> None:
        """Take a candidate's fits to the next tolerance."""
        candidate, trainer = self.candidates.of(row), self.trainer
        # Each new start costs a preconditioner, so the likely winner goes all the way.
        leads = row is min(self.rows, key=self.candidates.ranking.key)
        tol = trainer.tol if leads else screening.next_tolerance(candidate.tol, trainer.tol)

        def start_of(fold: Fold) -> Theta:
            return candidate.thetas[fold.number].astype(float)

        self.candidates.fit(self.number, [candidate.settings], folds, start_of, trainer, tol)

    def _beyond_the_ends(self) -> penalties.Path:
        """More penalties past an end of the path, if the scores still improve there."""
        candidates, rows = self.candidates, self.rows
        for of_label in candidates.for_each_label(rows) if candidates.by_label else []:
            if weaker := self._past_the_best(of_label, could_be_stronger=False):
                return weaker
        # Nothing changes above λmax, where a path with L1 or a norm begins.
        could_be_stronger = not rows[0]["l1"] and bool(candidates.of(rows[0]).model.coef.any())
        # Nor does the order of the rows change under a penalty as strong as the first.
        could_be_stronger &= candidates.ranking.metric.over_rows is None
        return self._past_the_best(rows, could_be_stronger)

    def _past_the_best(self, rows: Table, could_be_stronger: bool) -> penalties.Path:
        ranking = self.candidates.ranking
        best = min(rows, key=ranking.key)
        if len(rows) < 2 or not (best is rows[-1] or (best is rows[0] and could_be_stronger)):
            return []
        inner = rows[1] if best is rows[0] else rows[-2]
        if ranking.cost(inner) - ranking.cost(best) <= NOTABLE_GAIN * abs(ranking.cost(best)):
            return []
        return penalties.continued(Strengths.of(best), Strengths.of(inner), EXTENSION_POINTS)
