"""Read the columns of new data in the way that a model's training data was read."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from softmax_jax.data.features.column import Column
from softmax_jax.data.features.features import Features
from softmax_jax.data.reading import Conventions
from softmax_jax.data.spelling import garbled, places_among
from softmax_jax.data.tables.cells import Cells
from softmax_jax.data.tables.dates import read_dates, read_durations
from softmax_jax.data.tables.names import find_model_columns, present_columns
from softmax_jax.progress import bar


def read_as_trained(
    cells: Cells, like: Features, conventions: Conventions
) -> tuple[dict[str, object], dict[str, str]]:
    """The values and the kind of each of the model's columns."""
    literal = present_columns(cells.table, like.conventions.categorical)
    columns = like.columns or ()
    names = find_model_columns(cells.table, like, cells.source)
    plain = [n for n, c in zip(names, columns, strict=True) if c.kind == "number" and not c.unit]
    numbers = dict(zip(*cells.stored_numbers(plain), strict=True))
    X: dict[str, object] = {}
    kinds = {}
    for name, column in zip(bar("columns", names), columns, strict=True):
        if name in numbers:
            X[column.name] = numbers[name]
        else:
            X[column.name] = _read_column(cells, name, column, name in literal, conventions)
        kinds[column.name] = "category" if column.kind == "binary" else column.kind
    return X, kinds


def _read_column(
    cells: Cells, name: str, column: Column, literal: bool, conventions: Conventions
) -> object:
    """Read a column as the same kind as in training, with categories in the training spelling."""
    if column.kind in ("category", "binary"):
        return _known_categories(cells, name, column, literal, conventions)
    if column.kind == "text":
        return cells.text(name)
    read_before = cells.schema.kinds.get(name) == column.kind
    if column.kind != "number":
        if read_before and cells.table[name].dtype == float:
            return cells.table[name]  # It holds days already.
        parse = read_dates if column.kind == "date" else read_durations
        return parse(cells, name, required=True)
    values = np.asarray(cells.numbers(name, required=True))
    if not read_before and not conventions.by_value:
        _require_same_scale(cells, name, column, values)
    return values


def _require_same_scale(
    cells: Cells, name: str, column: Column, values: Float[np.ndarray, " m"]
) -> None:
    """Refuse fractions for a model of percentages, and the reverse. They differ a hundredfold."""
    if name in cells.percentages:
        ambiguous = abs(values) > 1
        if column.unit != "%" and 0 < abs(column.fill) < 1 and ambiguous.any():
            problem = "is a percentage, but training had fractions. Write it as one, such as 0.12."
            raise cells.cell_error(name, ambiguous, problem)
    elif column.unit == "%" and abs(column.fill) > 1 and not (abs(values) > 1).any():
        ambiguous = abs(values) % 1 > 0
        if ambiguous.any():
            problem = "looks like a fraction, but training had percentages. Write it with a % sign."
            raise cells.cell_error(name, ambiguous, problem)


def _known_categories(
    cells: Cells, name: str, column: Column, literal: bool, conventions: Conventions
) -> pd.Categorical:
    stored = cells.table[name]
    dtype = stored.cat.categories.dtype if stored.dtype == "category" else stored.dtype
    text = cells.text(name, literal)
    known = [level for level in column.known if level]
    if not known:
        return pd.Categorical(text)
    codes, values = pd.factorize(text)
    places = np.array(places_among(known, values, conventions, written=dtype.kind not in "iuf"))
    if conventions.by_value and (places < 0).any():
        firsts = stored.iloc[np.unique(codes, return_index=True)[1]].astype(str).fillna("")
        misread = Cells(firsts.map(garbled).to_frame(name), cells.source, cells.reading).text(name)
        places = np.where(places < 0, places_among(known, misread, conventions), places)
    matched = [value if i < 0 else known[i] for value, i in zip(values, places, strict=True)]
    return pd.Categorical(matched).take(codes)
