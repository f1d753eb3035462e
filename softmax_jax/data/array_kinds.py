"""Tell what a user's array or table is, without importing pandas or SciPy needlessly."""

import sys
from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped


def is_table(X: Any) -> bool:
    """Whether X is a DataFrame, asked without importing pandas."""
    return "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)


def is_sparse(X: Any) -> bool:
    """Whether X is a SciPy sparse matrix, asked without importing SciPy."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def are_missing(values: Shaped[np.ndarray, "..."]) -> Bool[np.ndarray, "..."]:
    """Which values are NaN, NaT, None, pandas' NA or empty text."""
    if values.dtype.kind == "O":
        import pandas as pd

        missing = pd.isna(values)
        missing[~missing] = values[~missing] == ""
        return missing
    if values.dtype.kind in "UST":
        return np.strings.str_len(values) == 0
    return np.isnan(values) if values.dtype.kind in "fmM" else np.zeros(values.shape, bool)
