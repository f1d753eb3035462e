"""The columns that the checks look at, whether the table is in memory or streamed."""

import math

import numpy as np

from softmax_jax.data.array_kinds import is_table
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.schema import Schema, with_schema
from softmax_jax.runtime import hosts

MOST_STREAMED_CELLS = 5_000_000


def with_named_columns(data: Dataset) -> Dataset | None:
    """The data with named columns, if it has any. Of a large streamed table it is a sample."""
    if is_table(data.X) or data.names is None or hosts.several():
        return data if is_table(data.X) else None
    import pandas as pd

    if (step := math.ceil(math.prod(data.X.shape) / MOST_STREAMED_CELLS)) > 1:
        data = data.take(np.arange(0, len(data), step)).replace(name=f"a sample of {data.name}")
    names = list(data.names or ())
    table = pd.DataFrame(np.asarray(data.X[: len(data)], float), columns=names, copy=False)
    return data.replace(X=with_schema(table, Schema(dict.fromkeys(names, "number"))))
