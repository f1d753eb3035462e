"""Filling, shifting and scaling the columns of dense rows, in JAX or in NumPy."""

from typing import Any

from jaxtyping import Float

Values = Float[Any, "m n"]


def filled(X: Values, fill: Any) -> Values:
    """X with each column's `fill` in place of NaN. Without any fill, X may be of any kind."""
    if fill is None:
        return X
    xp = X.__array_namespace__()
    return xp.where(xp.isnan(X), fill, X)


def rescaled(X: Values, fill: Any, shift: Any, scale: Any) -> Values:
    """(X − shift)·scale in the type of X, once its gaps are filled. A step with None is skipped."""
    xp = X.__array_namespace__()
    fill, shift, scale = (v if v is None else xp.asarray(v, X.dtype) for v in (fill, shift, scale))
    X = filled(X, fill)
    X = X if shift is None else X - shift
    return X if scale is None else X * scale
