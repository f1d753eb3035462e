"""Convert arrays, tensors and pandas objects to NumPy, respecting masks, types and indexes."""

import dataclasses
import itertools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float, Shaped

from softmax_jax.data.array_kinds import are_missing, is_sparse, is_table
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.schema import DURATION_UNIT, schema_of
from softmax_jax.data.spelling import EXACT_INTEGERS, in_one_spelling
from softmax_jax.errors import InputError, spelled

# What a message calls each field of a data set.
FIELD_NOUNS = {
    "X": "features",
    "y": "labels",
    "weights": "weights",
    "groups": "groups",
    "offset": "offsets",
    "order": "times",
}


def with_plain_arrays(data: Dataset, gaps_allowed: bool, by_value: bool) -> Dataset:
    """Make the labels, weights and groups NumPy arrays, and remove masks.

    Args:
        data: As the user gave it.
        gaps_allowed: Whether masked features and labels become gaps. Otherwise they are refused.
        by_value: Whether values stay as they are stored, so that times keep their own unit.
    """
    given = {name: from_tensor(values) for name, values in {"X": data.X, **data.per_row()}.items()}
    require_same_index(given)
    plain = {}
    for field, values in given.items():
        what = f"The {FIELD_NOUNS[field]} of {data.name}"
        values = unmasked(values, what, gaps_allowed and field in ("X", "y"))
        plain[field] = values if field == "X" else _as_array(values, what, by_value)
    data = with_declared_classes(data, data.y).replace(**plain)
    if by_value:
        return data
    if isinstance(data.X, np.ndarray) and data.X.dtype.kind in "mM":
        data = data.replace(X=in_days(data.X))
    if isinstance(data.X, np.ndarray) and data.X.dtype.kind == "O":
        data = data.replace(X=np.where(are_missing(data.X), np.nan, data.X))
    if data.y is not None and not data.classes:
        data = data.replace(y=in_one_spelling(data.y))
    if data.weights is not None and data.weights.dtype.kind == "m":
        data = data.replace(weights=in_days(data.weights))
    if data.order is not None:
        data = data.replace(order=_as_times(data.order))
    if data.y is not None and data.y.dtype.kind == "m":
        data = with_duration_target(data.replace(y=in_days(data.y)))
    return data


def from_tensor(values: Any) -> Any:
    """A PyTorch tensor, or a list of them, in NumPy or SciPy. Anything else stays as it is."""
    if (torch := sys.modules.get("torch")) is None:
        return values
    if type(values) in (list, tuple) and values and isinstance(values[0], torch.Tensor):
        return type(values)(map(from_tensor, values))
    if not isinstance(values, torch.Tensor):
        return values
    values = values.detach()
    if values.is_floating_point() and values.dtype not in (torch.float16, torch.float64):
        values = values.float()  # NumPy has no bfloat16.
    if values.layout == torch.strided:
        return values.numpy(force=True)
    cells = values.to_sparse_coo().coalesce()
    entries, places = from_tensor(cells.values()), tuple(from_tensor(cells.indices()))
    return scipy.sparse.coo_array((entries, places), tuple(cells.shape))


def with_duration_target(data: Dataset) -> Dataset:
    """Record that the targets were durations, and add a note that names their unit."""
    conventions = dataclasses.replace(data.conventions, target_unit=DURATION_UNIT)
    note = f"The target of {data.name} is a duration. It is counted in {DURATION_UNIT}."
    return data.replace(conventions=conventions).with_note(note)


def in_days(times: Shaped[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """Durations in days, or dates in days since 1970-01-01. NaT becomes NaN."""
    if times.dtype.kind == "M":
        times = times - np.datetime64("1970-01-01")
    if np.datetime_data(times.dtype)[0] in ("Y", "M"):
        raise InputError("Durations in months or years have no fixed length. Give them in days.")
    return times / np.timedelta64(1, "D")


def unmasked(values: Any, what: str, gaps_allowed: bool = False) -> Any:
    """Values without a mask. Masked cells become gaps if those are allowed, or are refused."""
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        values = np.ma.stack([np.ma.asarray(row) for row in values])
    if not np.ma.isMaskedArray(values):
        return values
    if not np.ma.is_masked(values):
        return values.data
    if not gaps_allowed:
        raise InputError(
            f"{what} have {np.ma.count_masked(values):,} masked cells. Fill them or remove their "
            f"rows. In training and evaluation, {spelled('gaps', 'drop')} leaves out rows with "
            "masked features or labels."
        )
    if values.dtype.kind in "mM":
        return values.filled(values.dtype.type("NaT"))
    if values.dtype.kind in "iuf":
        return np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)
    return np.where(values.mask, np.array(None), values.data.astype(object))


def require_same_index(given: Mapping[str, Any]) -> None:
    """Refuse pandas objects whose rows pair up differently by index than by position.

    Neither pairing is safe to assume. A sorted column should be paired by index. A new Series of
    values in a shuffled frame's order should be paired by position, and the two look alike.
    """
    if (pd := sys.modules.get("pandas")) is None:
        return
    indexes = {
        name: values.index
        for name, values in given.items()
        if isinstance(values, pd.Series | pd.DataFrame) and not schema_of(values).from_file
    }
    for (first, one), (second, other) in itertools.combinations(indexes.items(), 2):
        if one.equals(other) or one.tolist() == other.tolist():
            continue
        # A default index that shares no label with the other can only be paired by position.
        has_default = any(index.equals(pd.RangeIndex(len(index))) for index in (one, other))
        if has_default and set(one).isdisjoint(other):
            continue
        raise InputError(
            f"The pandas indexes of {first} and {second} differ, so it is unclear which rows "
            f"belong together. To pair them by index, give {second}.loc[{first}.index]; to pair "
            f"them by position, give {second}.to_numpy()."
        )


def plain_column(column: Any) -> Any:
    """Convert a Series from an Arrow, sparse or object type to the usual type for its values."""
    import pandas as pd

    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind not in "iuf":
        import pyarrow as pa

        column = pa.array(column).to_pandas().set_axis(column.index)
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.StringDtype):
        return column.astype(str)
    if column.dtype.type.__module__ == "ml_dtypes":
        return column.astype(np.float32)
    if column.dtype != object:
        return column
    held = pd.api.types.infer_dtype(column.dropna())
    if held == "boolean":
        return column.astype("boolean")
    if held in ("decimal", "floating", "mixed-integer-float"):
        numbers = column.where(column.notna(), np.nan).astype(float)
        return column if (numbers.abs() >= EXACT_INTEGERS).any() else numbers  # Keep long IDs.
    if held in ("timedelta", "timedelta64"):
        return pd.to_timedelta(column)
    return column


def with_declared_classes(data: Dataset, y: Any) -> Dataset:
    """If y is a pandas Categorical, record its categories as the classes, in their order."""
    if not _is_pandas(y) or (y.ndim == 2 and y.shape[1] != 1):
        return data
    if (column := _columns(y)[0]).dtype != "category":
        return data
    return data.replace(classes=tuple(column.cat.categories.tolist()), ordered=column.cat.ordered)


def _as_times(times: np.ndarray) -> np.ndarray:
    """Dates as `datetime64`, and durations in days. Other values are refused later."""
    if times.dtype.kind == "O":
        import pandas as pd

        if pd.api.types.infer_dtype(times) in ("datetime", "date"):
            times = pd.to_datetime(times, utc=True).tz_localize(None).to_numpy()
    return in_days(times) if times.dtype.kind == "m" else times


def _is_pandas(values: Any) -> bool:
    pd = sys.modules.get("pandas")
    return pd is not None and isinstance(
        values, pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray
    )


def _columns(values: Any) -> list[Any]:
    import pandas as pd

    if is_table(values):
        return [plain_column(column) for _, column in values.items()]
    if isinstance(values, pd.MultiIndex):
        values = values.to_flat_index()
    return [plain_column(pd.Series(values))]


def _as_array(values: Any, what: str, by_value: bool) -> np.ndarray:
    if is_sparse(values):
        return values.toarray()
    if _is_pandas(values) and not by_value:
        columns = [np.asarray(column) for column in _columns(values)]
        if not is_table(values):
            return columns[0]
        if len({column.dtype.kind == "m" for column in columns}) > 1:
            raise InputError(f"{what} mix durations with other values. Convert them to numbers.")
        return np.column_stack(columns) if columns else np.asarray(values)
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must have the same shape in every row: {error}") from error
    if array.dtype.type.__module__ == "ml_dtypes":
        return array.astype(np.float32)
    if array.dtype.kind == "U" and isinstance(values, list | tuple) and (array == "nan").any():
        return np.array(values, object)  # NumPy turned a NaN among strings into "nan".
    if array.dtype.kind == "O" and array.ndim == 1 and not by_value:
        return np.asarray(_columns(array)[0])
    return array
