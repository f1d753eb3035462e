"""A classifier for discrete features, which counts the classes of identical rows."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from softmax_jax.data.array_kinds import is_table
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels.labels import learn_labels
from softmax_jax.data.sources import load

BLOCK_ROWS = 4096  # As Python objects, cells take many times the memory that they do in an array.


class CountingClassifier:
    """Predicts the commonest class among the training rows that are identical to a row.

    For discrete features, that is the Bayes-optimal rule under the training distribution. Unseen
    rows and ties are decided by the classes' overall shares.

        sj.CountingClassifier().fit([[0], [0], [1]], ["a", "a", "b"]).predict([[1]])  # ["b"]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Count the classes of each distinct row. X, an array or DataFrame, may hold text."""
        data = load(Dataset(np.zeros((len(X), 1)), y, sample_weight))
        labels = learn_labels(data, "classes")
        self.classes_ = np.array(labels.classes)
        self._row_indices: dict[tuple[Any, ...], int] = {}
        indices = [
            self._row_indices.setdefault(row, len(self._row_indices)) for row in rows_as_tuples(X)
        ]
        self._counts = np.zeros((len(self._row_indices) + 1, len(self.classes_)))
        weights = 1 if data.weights is None else data.weights
        np.add.at(self._counts, (np.array(indices), labels.encode(data)), weights)
        self._counts[-1] = self._counts.sum(axis=0)  # The last row serves all unseen rows.
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "m k"]:
        """The share of each class among the training rows equal to each row."""
        counts = self._counts[[self._row_indices.get(row, -1) for row in rows_as_tuples(X)]]
        counts = np.where(counts.any(axis=1, keepdims=True), counts, self._counts[-1])
        return counts / counts.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The most frequent class among the training rows equal to each row."""
        commonest_first = np.argsort(-self._counts[-1], kind="stable")
        shares = self.predict_proba(X)[:, commonest_first]
        return self.classes_[commonest_first[shares.argmax(axis=1)]]


def rows_as_tuples(X: Any) -> Iterator[tuple[Any, ...]]:
    """Rows that can be compared and hashed, with None for a gap."""
    X = X if hasattr(X, "shape") else np.asarray(X)  # So that all blocks have one type.
    for first in range(0, len(X), BLOCK_ROWS):
        block = X[first : first + BLOCK_ROWS]
        cells = block.to_numpy(object) if is_table(block) else np.asarray(block)
        for row in cells.reshape(len(cells), -1).tolist():
            yield tuple(None if v != v else v for v in row)  # Only NaN != NaN.
