"""Small tables and images that several test files share."""

import json
import struct

import numpy as np
import pandas as pd

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from softmax_jax.models.file_format import features_from_json, features_to_json

IMAGES, LABELS = np.arange(24, dtype=np.uint8).reshape(6, 2, 2), np.arange(6, dtype=np.uint8) % 3


def table(**columns):
    """Text columns, as a file has them, that repeat their cells over 120 rows."""
    cells = {name: np.resize([str(v) for v in values], 120) for name, values in columns.items()}
    return pd.DataFrame({"x": np.arange(120) / 8} | cells)


def saved(data):
    """The features as a model has them once it was saved and loaded."""
    return features_from_json(json.loads(json.dumps(features_to_json(Features.learn(data)))))


def idx(array, shape=None):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *(shape or array.shape))
        + array.tobytes()
    )


CLEAN = """dose,city,seen,outcome
1.5,Köln,2024-01-13,ill
,São Paulo,2024-02-01,well
1250.25,Köln,2023-12-31,well
-3,São Paulo,,ill
"""


def read(tmp_path, content, name="data.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return sj.load(tmp_path / name, **{"target": "outcome"} | options)
