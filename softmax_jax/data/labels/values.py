"""Check a data set's y, and find out what kind of values it holds."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from softmax_jax.data import spelling
from softmax_jax.data.array_kinds import are_missing
from softmax_jax.data.examples import Examples
from softmax_jax.data.spelling import label_key
from softmax_jax.errors import InputError, spelled

SUM_TOLERANCE = 1e-3  # How far the sum of a label distribution may be from 1.
SPELLED_OUT_GAPS = ("nan", "<NA>", "NaT")  # What `astype(str)` makes of missing values.


def checked_labels(data: Examples) -> np.ndarray:
    """The labels as a vector, or as a matrix of at least two columns, with none missing."""
    y = data.y
    if y is None:
        raise InputError(
            f"{data.name} has no labels. Name a table's column in {spelled('target')}, give "
            f"{spelled('labels')} for an .npy or a .safetensors file, or an array y for an .npz "
            "file or an array."
        )
    if y.ndim > 2 or y.dtype.kind in "cV":
        raise InputError(
            f"The labels of {data.name} must be a vector or matrix of numbers or text."
        )
    missing = missing_labels(data)
    if y.dtype.kind == "f":
        missing |= np.isinf(y).reshape(len(y), -1).any(axis=1)
    if missing.any():
        raise InputError(
            f"Example {data.row_positions[np.argmax(missing)] + 1} of {data.name} has a missing "
            "label (empty, NaN or infinite). Fill it in, or leave out the rows with an empty or "
            f"NaN one with {spelled('gaps', 'drop')}."
        )
    return y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y


def missing_labels(data: Examples) -> Bool[np.ndarray, " m"]:
    """Which rows lack a target, or one of several."""
    y = np.asarray(data.y)
    missing = are_missing(y)
    if y.dtype.kind == "O" and not data.classes:
        missing[~missing] = np.isin(y[~missing], np.array(SPELLED_OUT_GAPS, object))
    return np.asarray(missing.reshape(len(y), -1).any(axis=1))


def unique_labels(y: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct labels in sorted order, and the index of each row's label among them."""
    if y.dtype.kind != "O":
        plain = y.astype(str) if y.dtype.kind in "SMm" else y  # Bytes and times become text.
        distinct, inverse = np.unique(plain, return_inverse=True)
        return distinct.tolist(), inverse
    values = [v.item() if isinstance(v, np.generic) else v for v in y.tolist()]
    if not all(isinstance(v, int | float) for v in values):
        values = [str(v) for v in values]
    indices = {label: index for index, label in enumerate(sorted(set(values)))}
    return list(indices), np.array([indices[v] for v in values])


def as_numbers(y: np.ndarray, source: str, yes_no: bool) -> Float[np.ndarray, "m k"]:
    """The targets as floats. With `yes_no`, words such as yes and false count as 1 and 0."""
    if y.dtype.kind in "biuf":
        return y.astype(np.float64)
    answers = spelling.YES_NO if yes_no else {}
    values = [label_key(answers.get(str(v).casefold(), v)) for v in y.ravel().tolist()]
    if words := [v for v in values if isinstance(v, str)]:
        wanted = "0 or 1, or yes or no" if yes_no else "numbers"
        raise InputError(f"These targets must be {wanted}, but {source} has {words[0]!r}.")
    return np.array(values).reshape(y.shape)


def are_proportions(y: np.ndarray, data: Examples) -> bool:
    """Whether the labels are numbers from 0 to 1, some strictly between, and not named classes."""
    if y.ndim > 1 or y.dtype.kind != "f" or data.classes:
        return False
    return bool(((y >= 0) & (y <= 1)).all() and (y % 1).any())


def are_distributions(y: Float[np.ndarray, "m k"]) -> bool:
    """Whether every row is non-negative and sums to 1."""
    return bool((y >= 0).all() and np.allclose(y.sum(axis=1), 1, atol=SUM_TOLERANCE))
