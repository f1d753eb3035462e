"""Put the rows of one data set after those of another."""

from typing import Any

import numpy as np
import scipy

from softmax_jax.data.array_kinds import is_sparse, is_table
from softmax_jax.data.blocks import row_blocks
from softmax_jax.data.examples import AnyExamples, Examples
from softmax_jax.data.schema import Schema, schema_of, with_schema
from softmax_jax.runtime.streaming import ChosenRows, in_file, spilled


def join(first: AnyExamples, second: Examples) -> AnyExamples:
    """The rows of both. Weights default to 1. Other values per row are kept if both have them."""
    others = second.per_row()
    fields = {
        name: np.concatenate([values, others[name]]) if name in others else None
        for name, values in first.per_row().items()
    }
    if first.weights is not None or second.weights is not None:
        fields["weights"] = np.concatenate([first.row_weights, second.row_weights])
    if first.positions is not None or second.positions is not None:
        fields["positions"] = np.concatenate([first.row_positions, second.row_positions])
    return first.replace(X=_stack(first.X, second.X), **fields)


def _stack(first: Any, second: Any) -> Any:
    """Stack two matrices of the same kind. Rows that are on the disk stay on the disk."""
    if is_table(first):
        return _stack_tables(first, second)
    if is_sparse(first):
        return scipy.sparse.vstack([first, second], format="csr")
    if isinstance(first, ChosenRows) and first.file is getattr(second, "file", None):
        return ChosenRows(first.file, np.concatenate([first.rows, second.rows]), first.fetch)
    if in_file(first):
        dtype = np.result_type(first.dtype, second.dtype)
        return spilled(X[rows].astype(dtype) for X in (first, second) for rows in row_blocks(X))
    return np.concatenate([first, second])


def _stack_tables(first: Any, second: Any) -> Any:
    """Stack two tables. Categories keep their order, and those new in `second` come last."""
    import pandas as pd

    schema = schema_of(first)
    types = {}
    for name, kind in schema.kinds.items():
        if kind == "category":
            own = first[name].dtype
            levels = own.categories.union(second[name].dtype.categories, sort=False)
            types[name] = pd.CategoricalDtype(levels, own.ordered)
    stacked = pd.concat([first, second]).astype(dict.fromkeys(types, object)).astype(types)
    return with_schema(stacked, Schema(schema.kinds, schema.percentages))
