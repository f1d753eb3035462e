"""Small tables and images that several test files share."""

import dataclasses
import json
import struct

import numpy as np
import pandas as pd

from softmax_jax.data.features import Features

IMAGES, LABELS = np.arange(24, dtype=np.uint8).reshape(6, 2, 2), np.arange(6, dtype=np.uint8) % 3


def table(**columns):
    """Text columns, as a file has them, that repeat their cells over 120 rows."""
    cells = {name: np.resize([str(v) for v in values], 120) for name, values in columns.items()}
    return pd.DataFrame({"x": np.arange(120) / 8} | cells)


def saved(data):
    """The features as a model has them once it was saved and loaded."""
    return Features.from_json(json.loads(json.dumps(dataclasses.asdict(Features.learn(data)))))


def idx(array, shape=None):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *(shape or array.shape))
        + array.tobytes()
    )
