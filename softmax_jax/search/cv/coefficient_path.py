"""How the largest coefficients change along a cross-validation's path, for its report."""

import dataclasses
from typing import Any

import numpy as np

from softmax_jax.design.design import Design, Strengths
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.trainer import Trainer
from softmax_jax.fitting.path import solve_path
from softmax_jax.models.model import Model
from softmax_jax.scoring.highlights import deviations
from softmax_jax.solvers import Solver

PLOTTED_TERMS = 10
PLOTTED_TOL = 1e-4  # No chart could show a smaller gap.


@dataclasses.dataclass(frozen=True)
class CoefficientPath:
    """A model for each penalty, strongest first.

    Attributes:
        models: The means of the folds' models, unless they are fitted `on_all_rows`.
        chosen: The place of the chosen penalty.
    """

    points: list[Strengths]
    models: list[Model]
    chosen: int
    on_all_rows: bool = False

    def through(
        self, final: Model, fold: TrainingSet, solver: Solver | None, trainer: Trainer
    ) -> "CoefficientPath":
        """Under a penalty that makes zeros, the path on the final model's own rows.

        A mean over folds would keep every weight that any fold kept.
        """
        penalty = fold.problem(self.points[0]).penalty
        if penalty.l1 is None and not penalty.has_regulariser_prox:
            return self
        places = [i for i, point in enumerate(self.points) if i != self.chosen and any(point)]
        trainer = trainer.replace(tol=max(trainer.tol, PLOTTED_TOL))
        trainer.expect(len(places))
        walked = solve_path(
            [fold], [self.points[i] for i in places], solver, trainer, "plotted", [None]
        )
        models = self.models.copy()
        models[self.chosen] = final
        for place, (_, (outcome,)) in zip(places, walked, strict=True):
            models[place] = fold.model(outcome.theta)
        return dataclasses.replace(self, models=models, on_all_rows=True)

    def plotted(self, design: Design) -> dict[str, Any]:
        """The effects that are largest at the chosen penalty, and then at the path's weak end."""
        models = [model.centred or model for model in self.models]
        sizes, names, chosen = deviations(design), design.features.names, models[self.chosen]
        now, later = (abs(model.coef * sizes).ravel() for model in (chosen, models[-1]))
        rank = np.where(now > 0, now + later.max(), later)
        largest = np.argsort(-rank, kind="stable")[:PLOTTED_TERMS]
        outputs, terms = np.unravel_index(largest, chosen.coef.shape)
        prefixes = [f"{name}: " if len(chosen.coef) > 1 else "" for name in chosen.labels.names]
        brief = design.features.brief
        return {
            "terms": [prefixes[i] + brief(names[j]) for i, j in zip(outputs, terms, strict=True)],
            "strengths": [list(design.named(point).values()) for point in self.points],
            "effects": [model.coef[outputs, terms] * sizes[terms] for model in models],
            "on_all_rows": self.on_all_rows,
        }
