"""The checks on a data set's shapes and values, which are the last step of `load`."""

import math
from typing import Any

import numpy as np
import scipy

from softmax_jax.data.array_kinds import are_missing, is_sparse, is_table
from softmax_jax.data.blocks import row_blocks
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features, column_names_of
from softmax_jax.data.fingerprint import digest_of
from softmax_jax.data.in_memory import FIELD_NOUNS
from softmax_jax.data.reading import ARGUMENT_FOR
from softmax_jax.data.spelling import abridged
from softmax_jax.errors import InputError, spelled
from softmax_jax.runtime import hosts
from softmax_jax.runtime.streaming import ChosenRows, in_file

OPTION_FOR = {field: option for option, field in ARGUMENT_FOR.items() if field != option}
COMPARED_ROWS = 64  # How many rows of a mapped file the processes of a distributed run compare.


def validated(data: Dataset) -> Dataset:
    """Check the shapes and the values of a data set, and of its held-out parts."""
    data = with_checked_shapes(data)
    hosts.require_same(
        lambda: {"features": _summary_to_compare(data.X), "labels": digest_of(np.asarray(data.y))}
    )
    if not is_table(data.X):
        hosts.agreed(lambda: _require_finite(data))
    if data.weights is not None:
        data = data.replace(weights=_checked_weights(data.weights, data))
    if data.groups is not None:
        data = data.replace(groups=_checked_groups(data.groups, data))
    if data.offset is not None:
        data = data.replace(offset=_checked_offset(data.offset, data))
    if data.order is not None:
        _check_order(data.order, data)
    return data.replace(**{name: validated(part) for name, part in data.held_out.items()})


def with_checked_shapes(data: Dataset) -> Dataset:
    """Make X a matrix or a table, and check that each row has one label, weight and group."""
    X = data.X
    if is_sparse(X):
        X = scipy.sparse.csr_array(X)
    elif not is_table(X):
        X = _as_real_numbers(X, f"The features of {data.name}")
    if X.ndim < 2:
        raise InputError(
            f"The features of {data.name} have the shape {X.shape}, but need a row per example "
            "and a column per feature. For a single feature, use "
            "np.asarray(X).reshape(-1, 1)."
        )
    if X.ndim > 2:
        data = data.replace(image_shape=X.shape[1:])
        X = X.reshape(len(X), math.prod(X.shape[1:]))
    if 0 in X.shape:
        raise InputError(f"There are no {'features' if X.shape[0] else 'rows'} in {data.name}.")
    columns = {name: np.asarray(values) for name, values in data.per_row().items()}
    for name, column in columns.items():
        noun = FIELD_NOUNS[name]
        if column.ndim == 0 and column.dtype.kind == "U" and name in OPTION_FOR:
            raise InputError(
                f"{spelled(name)} takes a value for each row. To name a column, use "
                f"{spelled(OPTION_FOR[name], column.item())}."
            )
        if name == "offset" and column.ndim == 0:
            column = columns[name] = np.full(X.shape[0], column)
        if name != "y" and column.ndim > (2 if name == "offset" else 1):
            raise InputError(
                f"The {noun} of {data.name} have the shape {column.shape}, but must be one value "
                f"per row, of the shape ({X.shape[0]},)."
            )
        if (count := len(np.atleast_1d(column))) != X.shape[0] or column.ndim == 0:
            raise InputError(f"{data.name} has {X.shape[0]:,} rows but {count:,} {noun}.")
    return data.replace(X=X, **columns)


def refuse_lone_row(data: Dataset, like: Features) -> None:
    """Refuse an array that holds one example, where a matrix with a row per example is needed."""
    lone_shapes = [(like.width,), like.image_shape] if like.width > 1 else []
    X = data.X
    is_flat_list = isinstance(X, list | tuple) and all(map(np.isscalar, X))
    shape = (len(X),) if is_flat_list else getattr(X, "shape", ())
    if like.columns is not None and len(shape) == 1:
        names = abridged(column_names_of(like), 10)
        raise InputError(
            f"The model takes named columns ({names}). Give one example as a dict, and several "
            "as a DataFrame."
        )
    if shape in lone_shapes and shape[1:] != (like.width,):
        raise InputError(
            f"The features of {data.name} have the shape {shape}, but need a row per example. "
            "For a single example, use np.asarray(X).reshape(1, -1)."
        )


def _as_real_numbers(values: Any, what: str) -> np.ndarray:
    try:
        array = values if in_file(values) else np.asarray(values)
        if array.dtype.kind == "c":
            raise ValueError("they are complex")
        if array.dtype.kind == "b":
            return array.view(np.uint8)
        if array.dtype.type.__module__ == "ml_dtypes":  # bfloat16 and the smaller types.
            return array.astype(np.float32)
        plain = array.dtype.kind in "fiu" and array.dtype.isnative and array.dtype.itemsize <= 8
        return array if plain else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be real numbers: {error}.") from error


def _require_finite(data: Dataset) -> None:
    X = data.X
    if X.dtype.kind != "f":
        return
    for rows in row_blocks(X, own=True):
        block = X[rows]
        if np.isfinite(block.data if is_sparse(block) else block).all():
            continue
        if is_sparse(block):
            cells = block.tocoo()
            row, column = (axis[~np.isfinite(cells.data)][0] for axis in cells.coords)
        else:
            row, column = np.argwhere(~np.isfinite(block))[0]
        value = "NaN" if np.isnan(block[row, column]) else "infinity"
        raise InputError(
            f"{data.name} holds {value} at X[{data.row_positions[rows.start + row]}, {column}]. "
            "Arrays must be finite: remove or fill it, or use a table, whose gaps are imputed. "
            f"In training and evaluation, {spelled('gaps', 'drop')} leaves out rows with NaN."
        )


def _checked_weights(values: np.ndarray, data: Dataset) -> np.ndarray:
    weights = _as_real_numbers(values, f"The weights of {data.name}").astype(np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise InputError(
            f"The weight of example {data.row_positions[bad[0]] + 1} in {data.name} is "
            f"{weights[bad[0]]}. Weights must be finite and not negative."
        )
    if not weights.any():
        raise InputError(f"All weights of {data.name} are zero, which leaves no rows.")
    return weights


def _checked_offset(values: np.ndarray, data: Dataset) -> np.ndarray:
    """The offset as a matrix, with one column or with one per output."""
    if values.dtype.kind not in "fiu":
        raise InputError(f"The offsets of {data.name} must be numbers, or the name of a column.")
    offset = values.reshape(len(values), -1)
    if len(bad := np.flatnonzero(~np.isfinite(offset).all(axis=1))):
        raise InputError(
            f"The offset of example {data.row_positions[bad[0]] + 1} in {data.name} is missing or "
            "infinite, as the log of an exposure of 0 is. Fill it in or remove the row."
        )
    return offset.astype(np.float64)


def _check_order(times: np.ndarray, data: Dataset) -> None:
    if times.dtype.kind not in "fiuM":
        raise InputError(f"{spelled('order')} takes dates or numbers, or the name of a column.")
    if len(bad := np.flatnonzero(~np.isfinite(times))):
        raise InputError(
            f"Example {data.row_positions[bad[0]] + 1} of {data.name} has no time. Fill it in or "
            "remove the row."
        )


def _checked_groups(values: np.ndarray, data: Dataset) -> np.ndarray:
    if len(bad := np.flatnonzero(are_missing(values))):
        raise InputError(
            f"Example {data.row_positions[bad[0]] + 1} of {data.name} has a missing group. Fill "
            "it in or remove the row."
        )
    if values.dtype.kind == "O" and len({isinstance(v, str) for v in values}) > 1:
        return values.astype(str)  # Numbers and text cannot be sorted together.
    return values


def _summary_to_compare(X: Any) -> tuple[Any, ...]:
    """The shape and a hash. Of a mapped file only a few rows are hashed, and of shards none."""
    if isinstance(X, ChosenRows):
        return X.shape
    return X.shape, digest_of(np.asarray(X[:: 1 + len(X) // COMPARED_ROWS]) if in_file(X) else X)
