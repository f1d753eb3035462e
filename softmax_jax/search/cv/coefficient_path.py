"""How the largest coefficients change along a cross-validation's path, for its report."""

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


def refitted(
    model: Model,
    means: dict[Strengths, Model],
    chosen: Strengths,
    final: TrainingSet,
    solver: Solver | None,
    trainer: Trainer,
) -> dict[str, Any]:
    """As `plotted`, but a penalty that makes zeros has its path fitted on the final model's rows.

    The `means` over the folds would keep every weight that any fold kept.
    """
    penalty = final.problem(next(iter(means))).penalty
    if penalty.l1 is None and not penalty.has_regulariser_prox:
        return plotted(means, chosen, final.design)
    points = [point for point in means if point != chosen and any(point)]
    trainer = trainer.replace(tol=max(trainer.tol, PLOTTED_TOL))
    trainer.expect(len(points))
    solved = solve_path([final], points, solver, trainer, "plotted", [None])
    refits = dict(zip(points, (final.model(one.theta) for _, (one,) in solved), strict=True))
    return plotted(means | refits | {chosen: model}, chosen, final.design) | {"on_all_rows": True}


def plotted(path: dict[Strengths, Model], chosen: Strengths, design: Design) -> dict[str, Any]:
    """The effects that are largest at the chosen penalty, and then at the path's weak end.

    `path` has a model for each penalty, strongest first.
    """
    models = [model.centred or model for model in path.values()]
    sizes = deviations(design)
    names = design.features.names
    own = models[[*path].index(chosen)]
    now, later = (abs(model.coef * sizes).ravel() for model in (own, models[-1]))
    rank = np.where(now > 0, now + later.max(), later)
    largest = np.argsort(-rank, kind="stable")[:PLOTTED_TERMS]
    outputs, terms = np.unravel_index(largest, own.coef.shape)
    prefixes = [f"{name}: " if len(own.coef) > 1 else "" for name in own.labels.names]
    brief = design.features.brief
    return {
        "terms": [prefixes[i] + brief(names[j]) for i, j in zip(outputs, terms, strict=True)],
        "strengths": [list(design.named(point).values()) for point in path],
        "effects": [model.coef[outputs, terms] * sizes[terms] for model in models],
        "on_all_rows": False,
    }
