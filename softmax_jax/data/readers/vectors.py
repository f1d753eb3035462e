"""Arrow columns with a vector in each row: lists, nested lists and tensors."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute
from jaxtyping import Bool, Real

from softmax_jax.errors import InputError, spelled

LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def is_vector(kind: pa.DataType) -> bool:
    """Whether a column holds a list or a tensor in each row."""
    return isinstance(_stored_type(kind), LISTS)


def element_type(kind: pa.DataType) -> pa.DataType:
    """The type of the single values in a column."""
    while is_vector(kind):
        kind = _stored_type(kind).value_type
    return kind


def holds_numbers(kind: pa.DataType) -> bool:
    """Whether a column's single values are numbers. Within vectors, true and false count."""
    element = element_type(kind)
    is_bit = is_vector(kind) and pa.types.is_boolean(element)
    return is_bit or pa.types.is_integer(element) or pa.types.is_floating(element)


def number_type(fields: list[pa.Field]) -> np.dtype:
    """A type that holds the values of all these columns."""
    for field in fields:
        if not holds_numbers(field.type):
            raise InputError(
                f"Column {field.name!r} holds lists of {element_type(field.type)}. Name it in "
                f"{spelled('target')} if they are labels, or else in {spelled('drop')}."
            )
    dtype = np.result_type(*{element_type(field.type).to_pandas_dtype() for field in fields})
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def single_values(column: pa.Array) -> pa.Array:
    """The values of all rows, one after another."""
    while is_vector(column.type):
        column = _stored(column).flatten()
    return column


def first_shape(column: pa.Array) -> tuple[int, ...]:
    """The shape of the first row's value. A missing or empty list counts as one number."""
    shape = []
    while is_vector(column.type):
        column = _stored(column[:1]).flatten()
        shape.append(max(len(column), 1))
    return tuple(shape)


def constant_width(column: pa.Array) -> int | None:
    """How many numbers each row holds, if all rows hold equally many."""
    shape = first_shape(column)
    if not holds_numbers(column.type) or _flattened(column, shape)[1].any():
        return None
    return math.prod(shape)


def as_numbers(
    column: pa.Array, shape: tuple[int, ...], first_row: int, what: str
) -> Real[np.ndarray, "b w"]:
    """Each row's values side by side. They must be finite and of the given shape."""

    def refuse(bad: Bool[np.ndarray, " b"], problem: str) -> None:
        if bad.any():
            raise InputError(
                f"{what} {problem} in row {first_row + bad.argmax() + 1:,}. Correct or remove that "
                f"row, or leave the column out with {spelled('drop')}."
            )

    flat, misshapen = _flattened(column, shape)
    size = " × ".join(f"{length:,}" for length in shape)
    refuse(misshapen, f"lacks a vector of {size} numbers, like its first,")
    if pa.types.is_boolean(flat.type):
        flat = flat.cast(pa.uint8())
    values = flat.to_numpy(zero_copy_only=False).reshape(len(column), -1)
    refuse(~np.isfinite(values).all(axis=1), "has a gap or an infinity")
    return values


def _flattened(column: pa.Array, shape: tuple[int, ...]) -> tuple[pa.Array, Bool[np.ndarray, " b"]]:
    """The values of all rows, and which rows have another shape. If any do, ignore the values."""
    rows = len(column)
    misshapen = np.zeros(rows, bool)
    for length in shape:
        if not is_vector(column.type):
            return column, np.ones(rows, bool)
        column = _stored(column)
        lengths = pyarrow.compute.list_value_length(column).to_numpy(zero_copy_only=False)
        if (misshapen := (lengths != length).reshape(rows, -1).any(axis=1)).any():
            return column, misshapen
        column = column.flatten()
    return column, misshapen | is_vector(column.type)


def _stored_type(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _stored(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column
