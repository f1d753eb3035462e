"""The errors of simple predictors, which a model has to beat."""

import numpy as np

from softmax_jax.core import row_scores
from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.blocks import spaced_rows
from softmax_jax.data.dataset import Dataset
from softmax_jax.design.design import Design
from softmax_jax.models.class_tables import with_both_classes
from softmax_jax.models.counting import CountingClassifier, rows_as_tuples
from softmax_jax.runtime.placement import host_memory

MOST_DISCRETE_COLUMNS = 64
SAMPLED_ROWS = 20_000
COUNTING_BYTES = 100  # Per cell, as a Python object.


def baselines(design: Design, scored: Dataset) -> dict[str, float]:
    """The errors on `scored` of a constant prediction, and of a `CountingClassifier`.

    The second predicts the commonest class among identical rows, so it needs discrete features.
    Both are weighted as the model's own error is, so on the training rows by class weights too.
    """
    labels, data = design.labels, design.data
    trained = with_both_classes(design.y, labels.classes)
    y = with_both_classes(labels.encode(scored, held_out=True), labels.classes)
    training_weights, weights = data.weights, scored.weights
    if scored is data:
        training_weights = weights = design.weights()
    if trained.ndim == 1:
        usual = np.bincount(trained, training_weights)
    else:
        usual = np.average(trained, 0, training_weights)
    if labels.kind == "real":
        return _of_mean(design, scored, y, usual, weights)
    if labels.kind == "multilabel":
        missed = row_scores.wrong_labels(usual > 0.5, y)
    else:
        missed = row_scores.wrong_class(np.full(len(y), usual.argmax()), y)
    found = {"baseline_error": np.average(missed, weights=weights)}
    if design.y.ndim == y.ndim == 1 and _countable(design):
        guess = CountingClassifier().fit(data.X, design.y, training_weights).predict(scored.X)
        found["counting_error"] = np.average(row_scores.wrong_class(guess, y), weights=weights)
    return found


def _of_mean(
    design: Design, scored: Dataset, y: np.ndarray, mean: np.ndarray, weights: np.ndarray | None
) -> dict[str, float]:
    """The scores of the mean target. With an offset, they are those of the best intercept."""
    trained, offset = design.data.offset, scored.offset
    if trained is not None and offset is not None and design.loss.counts:
        mean = mean / np.average(np.exp(trained), 0, design.data.weights) * np.exp(offset)
    elif trained is not None and offset is not None and design.loss.quadratic:
        mean = mean - np.average(trained, 0, design.data.weights) + offset
    found = {"baseline_mse": np.average(row_scores.squared_error(mean, y), weights=weights)}
    if design.loss.counts:
        found["baseline_deviance"] = np.average(row_scores.deviance(mean, y), weights=weights)
    return found


def _countable(design: Design) -> bool:
    """Whether rows repeat enough for counting to mean something, and there is room to count."""
    X = design.data.X
    rows, columns = X.shape
    fits = COUNTING_BYTES * rows * columns <= host_memory()
    if is_sparse(X) or columns > MOST_DISCRETE_COLUMNS or not fits:
        return False
    sample = list(rows_as_tuples(spaced_rows(X, SAMPLED_ROWS)))
    return 2 * len(set(sample)) <= len(sample)
