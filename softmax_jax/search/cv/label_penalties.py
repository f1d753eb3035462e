"""A penalty for each label of a multi-label model, so that one label cannot spoil another.

The objective is a sum over the labels, so each label's weights in a fit of them all are its own
optimum under that fit's penalty. The model takes each label from the fit that suits it.
"""

import dataclasses
import math
from collections.abc import Collection, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from softmax_jax.core.problem import Problem
from softmax_jax.data.spelling import abridged
from softmax_jax.design.design import Strengths
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.trainer import Trainer
from softmax_jax.fitting.fitting import result_of
from softmax_jax.fitting.path import solve_path
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.runtime.compilation import compiled
from softmax_jax.search.cv.candidates import Candidates, choices_among
from softmax_jax.search.fold_fits import Fold, HeldOut
from softmax_jax.search.ranking import WORST_FIRST
from softmax_jax.solvers import Solver


@dataclasses.dataclass(frozen=True)
class LabelPenalties:
    """The candidate that each label gets.

    Attributes:
        rows: For each label, that candidate's row of the ranking.
        own_scores: Copies of those rows, with the label's own score and standard error.
    """

    candidates: Candidates
    rows: Table
    own_scores: Table

    @classmethod
    def chosen(
        cls, candidates: Candidates, for_all: Row, axes: Collection[str], rule: str
    ) -> "LabelPenalties | None":
        """Each label's choice, or None if all labels take `for_all`, the best for them together.

        A label's choice has the same values as that on the `axes`, such as the degree, and the
        same kinds of penalty.
        """
        if not candidates.by_label:
            return None

        def shared(row: Row) -> list[object]:
            return [*(row[name] for name in axes), *map(bool, Strengths.of(row))]

        ranking, rows, own_scores = candidates.ranking, [], []
        rivals = [row for row in candidates.rows if shared(row) == shared(for_all)]
        for own in candidates.for_each_label(rivals):
            own_scores.append(choice := choices_among(ranking, own)[rule])
            is_scored = not math.isnan(choice[ranking.column])
            rows.append(rivals[own.index(choice)] if is_scored else for_all)
        return (
            cls(candidates, rows, own_scores) if any(row is not for_all for row in rows) else None
        )

    def fitted(self, train_set: TrainingSet, solver: Solver | None, trainer: Trainer) -> Result:
        """The final model, with a table of the labels' penalties and their score together."""
        names, ranking = train_set.design.labels.names, self.candidates.ranking
        table = [
            {"label": name, "l1": row["l1"], "l2": row["l2"]}
            | {key: own[key] for key in (ranking.column, "standard_error")}
            for name, row, own in zip(names, self.rows, self.own_scores, strict=True)
        ]
        together = np.nansum if ranking.metric.reads == "loss" else np.nanmean
        score = float(together([row[ranking.column] for row in table]))
        result = _trained(train_set, [*map(Strengths.of, self.rows)], solver, trainer)
        return result.adding(penalties=table, cv_score=score).noting(*self._edge_notes(names))

    def held_out(self, fold: Fold) -> HeldOut:
        """A fold's outputs for the rows that it scores, with each label under its own penalty."""
        thetas = [self.candidates.of(row).thetas[fold.number] for row in self.rows]
        return fold.held_out(np.array([theta[label] for label, theta in enumerate(thetas)]))

    def _edge_notes(self, names: list[str]) -> list[str]:
        """A label that the features cannot predict rightly takes the strongest penalty."""
        at_edge = [
            repr(name)
            for name, row in zip(names, self.rows, strict=True)
            if (path := self.candidates.on_path(row["path"]))[-1] is row and len(path) > 1
        ]
        if not at_edge:
            return []
        return [
            f"The best penalty of {abridged(at_edge, 5)} is on the edge of the grid: it is the "
            "weakest tried."
        ]


def _trained(
    train_set: TrainingSet, by_label: Sequence[Strengths], solver: Solver | None, trainer: Trainer
) -> Result:
    """Fit each label under its own strengths. The gap is the sum of those of the fits."""
    points = list(dict.fromkeys(by_label))
    problems = [train_set.problem(point) for point in points]
    owned = np.array([points.index(own) for own in by_label]) == np.arange(len(points))[:, None]
    trainer.expect(len(points))
    solved = solve_path([train_set], points, solver, trainer, "labels", [None])
    method, outcomes = solved[0][0], [outcome for _, (outcome,) in solved]
    allowed = trainer.tol * _joined(problems, outcomes, owned).objective / (2 * len(points))
    for place, outcome in enumerate(outcomes):
        if outcome.gap > allowed:
            tighter = trainer.replace(tol=allowed / outcome.objective)
            outcomes[place] = tighter.resume(problems[place], method, outcome, f"label-{place}")
    result = result_of(train_set, points[0], method, _joined(problems, outcomes, owned))
    l1, l2, _ = (list(own) if len(set(own)) > 1 else own[0] for own in zip(*by_label, strict=True))
    return result.adding(l1=l1, l2=l2)


def _joined(
    problems: list[Problem], outcomes: list[Outcome], owned: Bool[np.ndarray, "fits k"]
) -> Outcome:
    """One outcome with each label's row of θ from the fit that owns it."""
    parts = [np.where(own[:, None], one.theta, 0) for own, one in zip(owned, outcomes, strict=True)]
    theta = np.sum(parts, axis=0)
    losses, penalties = np.transpose(
        [
            _loss_and_penalty(problem.in_precision(np.float64), theta, part)
            for problem, part in zip(problems, parts, strict=True)
        ]
    )
    objective = losses[0] + penalties.sum()
    passes = sum(one.history[-1, 0] for one in outcomes)
    return min(outcomes, key=lambda one: WORST_FIRST.index(str(one.status))).replace(
        theta=theta,
        objective=float(objective),
        gap=sum(one.gap for one in outcomes),
        history=np.array([[passes, objective]]),
    )


@compiled
def _loss_and_penalty(
    problem: Problem, theta: Float[Array, "k d"], part: Float[Array, "k d"]
) -> Float[Array, "2"]:
    return jnp.stack([problem.mean(problem.loss.of, theta), problem.theta_penalty.value(part)])
