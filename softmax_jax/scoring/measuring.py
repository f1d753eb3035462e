"""The scores that a search takes of its models, on their training rows and on held-out rows."""

import numpy as np

from softmax_jax.core import metrics
from softmax_jax.core.named_metrics import ERROR
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.scores import estimates, scores_of, under_both_weights
from softmax_jax.models.intervals import Sample
from softmax_jax.runs.result import Table


def held_out_scores(
    train_set: TrainingSet, split: str, data: Dataset, thetas: list[Theta]
) -> Table:
    """Each model's scores on other rows, named after that split."""
    problem, design = train_set.scored_on(data).in_precision(np.float64), train_set.design
    found = [scores_of(problem, theta, design.metrics) for theta in thetas]
    return [design.named_scores(split, scores) for scores in found]


def standard_error(train_set: TrainingSet, validation: Problem, theta: Theta) -> float:
    """The standard error of the score that a sweep ranks by, over the validation rows."""
    design = train_set.design
    (estimate,) = estimates(validation.replace(loss=design.loss), theta, [design.criterion(ERROR)])
    _, sample = design.known_rows(design.data.held_out["validation"])
    return sample.standard_error(estimate.influence)


def fold_scores(
    train_set: TrainingSet,
    held_out: Sample,
    unseen: float,
    thetas: list[Theta],
    spread_of: metrics.Metric | None,
) -> tuple[Table, list[float]]:
    """Each model's scores on a fold's training rows, and on those that have weight in `held_out`.

    With `spread_of`, also that metric's standard error over the held-out rows.
    """
    design, problem = train_set.design, train_set.unpenalised.in_precision(np.float64)
    rows, errors = [], []
    found = under_both_weights(problem, held_out.weights, thetas, design.metrics, spread_of)
    for trained, held, influence in found:
        on_held_out = design.named_scores("validation", held, unseen)
        rows.append(design.named_scores("train", trained) | on_held_out)
        errors.append(np.nan if influence is None else held_out.standard_error(influence))
    return rows, errors
