"""What a model has to beat."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float

from softmax_jax.data.dataset import Dataset, is_sparse, is_table, spaced_rows
from softmax_jax.data.labels import learn_labels
from softmax_jax.data.sources import load
from softmax_jax.runtime.placement import memory_budget
from softmax_jax.training.design import Task

MOST_DISCRETE_COLUMNS = 64
COUNTING_BYTES = 100  # Per cell, as a Python object.


class CountingClassifier:
    """For discrete features: the class seen most often with exactly the same row.

    That is the Bayes-optimal rule under the training distribution. A row never seen, and a tie,
    go by the classes' overall shares; so with constant features it is the majority class.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Count. X is an array or a DataFrame, and may hold text."""
        data = load(Dataset(np.zeros((len(X), 1)), y, sample_weight))
        labels = learn_labels(data, "classes")
        self.classes_ = np.array(labels.classes)
        self._places: dict[tuple[Any, ...], int] = {}
        places = [self._places.setdefault(row, len(self._places)) for row in _rows(X)]
        self._counts = np.zeros((len(self._places) + 1, len(self.classes_)))
        np.add.at(
            self._counts,
            (np.array(places), labels.encode(data)),
            1 if data.weights is None else data.weights,
        )
        self._counts[-1] = self._counts.sum(axis=0)
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "m k"]:
        """The share of each class among the training rows equal to each row."""
        counts = self._counts[[self._places.get(row, -1) for row in _rows(X)]]
        counts = np.where(counts.any(axis=1, keepdims=True), counts, self._counts[-1])
        return counts / counts.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The most frequent of those classes."""
        commonest_first = np.argsort(-self._counts[-1], kind="stable")
        return self.classes_[
            commonest_first[self.predict_proba(X)[:, commonest_first].argmax(axis=1)]
        ]


def baselines(task: Task, scored: Dataset) -> dict[str, float]:
    """The errors on `scored` of ignoring the features and, if they are discrete, of counting.

    They are weighted as the model's own error is: on the training rows, by class weights too.
    """
    labels, data, y = task.labels, task.data, task.labels.encode(scored)
    learned_from, weights = data.weights, scored.weights
    if scored is data:
        learned_from = weights = task.weights(None)
    if task.y.ndim == 1:
        usual = np.bincount(task.y, learned_from)
    else:
        usual = np.average(task.y, 0, learned_from)
    if labels.kind == "real":
        return {"baseline_mse": np.average(((y - usual) ** 2).mean(axis=1), weights=weights)}
    if labels.kind == "multilabel":
        return {"baseline_error": np.average((y != (usual > 0.5)).mean(axis=1), weights=weights)}
    missed = y != usual.argmax() if y.ndim == 1 else 1 - y[:, usual.argmax()]
    found = {"baseline_error": np.average(missed, weights=weights)}
    if task.y.ndim == y.ndim == 1 and _countable(task):
        guess = CountingClassifier().fit(data.X, task.y, learned_from).predict(scored.X)
        found["counting_error"] = np.average(guess != y, weights=weights)
    return found


def _countable(task: Task) -> bool:
    """Whether rows repeat enough for counting to mean something, and there is room to count."""
    X, (rows, columns) = task.data.X, task.data.X.shape
    fits = COUNTING_BYTES * rows * columns <= memory_budget(task.setup.max_memory)
    if is_sparse(X) or columns > MOST_DISCRETE_COLUMNS or not fits:
        return False
    sample = _rows(spaced_rows(X, 20_000))
    return 2 * len(set(sample)) <= len(sample)


def _rows(X: Any) -> list[tuple[Any, ...]]:
    cells = X.to_numpy(object) if is_table(X) else np.asarray(X)
    return [
        tuple(None if v != v else v for v in row) for row in cells.reshape(len(cells), -1).tolist()
    ]
