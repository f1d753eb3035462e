"""How the largest coefficients change along a cross-validation's path, for its report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softmax_jax.models.model import Model
from softmax_jax.solvers import Solver
from softmax_jax.training.design import Strengths
from softmax_jax.training.fold import Fold
from softmax_jax.training.highlights import deviations
from softmax_jax.training.path import walk
from softmax_jax.training.trainer import Trainer

PLOTTED_TERMS = 10
PLOTTED_TOL = 1e-4  # No chart could show a smaller gap.


def models_on_all_rows(
    fold: Fold, path: Sequence[Strengths], solver: Solver | None, trainer: Trainer
) -> list[Model]:
    """A model for each penalty. A mean over folds would keep every weight that any fold kept."""
    trainer = trainer.replace(tol=max(trainer.tol, PLOTTED_TOL))
    trainer.expect(len(path))
    walked = walk([fold], path, solver, trainer, "plotted", [None])
    return [fold.model(outcome.theta) for _, (outcome,) in walked]


def coefficient_path(fold: Fold, models: Sequence[Model], chosen: Model) -> dict[str, Any]:
    """The effects that are largest in the chosen model, and then at the path's weak end."""
    sizes, names = deviations(fold.design), chosen.features.names
    now, later = (abs(model.coef * sizes).ravel() for model in (chosen, models[-1]))
    rank = np.where(now > 0, now + later.max(), later)
    largest = np.argsort(-rank, kind="stable")[:PLOTTED_TERMS]
    outputs, terms = np.unravel_index(largest, chosen.coef.shape)
    prefixes = [f"{name}: " if len(chosen.coef) > 1 else "" for name in chosen.labels.names]
    return {
        "terms": [prefixes[i] + names[j] for i, j in zip(outputs, terms, strict=True)],
        "effects": [model.coef[outputs, terms] * sizes[terms] for model in models],
    }
