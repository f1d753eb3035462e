"""A data set as the two arrays that the pure functions take."""

from typing import Any

import numpy as np

from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.examples import Examples
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.labels import learn_labels
from softmax_jax.data.moments import moments


def as_arrays(data: Examples, training: Examples, loss: Any) -> tuple[Any, np.ndarray | None]:
    """X and y of some rows, with the columns, the scale and the classes of the training rows."""
    features = Features.learn(training)
    X = features.matrix(data, [])
    precision = np.result_type(X.dtype, np.float32)
    if features.columns is None:
        X = X if is_sparse(X) else np.asarray(X)
        X = X.astype(precision) / precision.type(training.brightest or features.divisor)
    else:
        mean, deviation = moments(features.matrix(training, []), training.weights)
        scale = 1 / np.where(features.numeric & (deviation > 0), deviation, 1)
        if is_sparse(X):  # Centring would fill it.
            X = X.multiply(scale).tocsr()
        else:
            X = ((X - mean * features.numeric) * scale).astype(precision)
    if data.y is None:
        return X, None
    kind = None
    if loss is not None:
        from softmax_jax.core.losses import Loss  # Reading data does without JAX until here.

        kind = Loss.resolved("loss", loss).target
    y = learn_labels(training, kind).encode(data)
    return X, y.reshape(-1) if data.y.ndim == 1 else y
