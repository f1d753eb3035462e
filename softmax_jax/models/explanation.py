"""The terms that moved each row's output furthest from that of the average training row."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float, Int

from softmax_jax.data.blocks import row_blocks
from softmax_jax.data.examples import Examples
from softmax_jax.data.features.column import NO_VALUE, Column
from softmax_jax.data.features.features import Features
from softmax_jax.data.features.typed_columns import TypedColumns
from softmax_jax.errors import InputError, within
from softmax_jax.models.linear import LinearModel
from softmax_jax.models.link import Outputs

MOST_TERMS = 1000


def largest_effects(
    model: LinearModel, data: Examples, X: Any, outputs: Iterable[Outputs], count: int
) -> list[list[dict[str, Any]]]:
    """For each row, the `count` terms whose effects are largest in absolute value.

    X is the data's feature matrix, and `outputs` are the model's outputs for it, block by block.
    """
    within("explain", count, 1, MOST_TERMS + 1, whole=True)
    if model.means is None:
        raise InputError(
            "This model does not hold the means of its training rows, which effects are measured "
            "from. It has diverged, or is from an estimator or an old release. Train it again with "
            "fit, sweep or cross-validation."
        )
    features = (model.centred or model).features
    labels = model.labels
    W = model.linear_part()[0]
    names, membership = _terms(features)
    W = W[1:] - W[0] if len(labels.classes) == len(W) == 2 else W
    by_class = len(labels.classes) == len(W)
    if by_class:
        W = W - W.mean(axis=0)
        predicted = np.concatenate([model.link.predictions_of(H) for H in outputs]).astype(int)
    at_means = scipy.sparse.csr_array(W * model.means) @ membership
    prefixes = [""] if by_class or len(W) == 1 else [f"{name}: " for name in labels.names]
    table = TypedColumns.of(data.X, features.columns)
    columns = {column.name: column for column in features.columns or () if not column.words}

    found: list[list[dict[str, Any]]] = [[] for _ in range(X.shape[0])]
    for rows in row_blocks(X, len(prefixes) * int(np.diff(at_means.indptr).max())):
        block = scipy.sparse.csr_array(X[rows], dtype=float)
        every_output = [np.full(block.shape[0], output) for output in range(len(prefixes))]
        parts = [
            _weighted(block, W, chosen) @ membership - at_means[chosen]
            for chosen in ([predicted[rows]] if by_class else every_output)
        ]
        for row, index, effect in _largest(scipy.sparse.hstack(parts, format="csr"), count):
            output, term = divmod(index, len(names))
            name, row = names[term], rows.start + row
            if table is not None and name in columns:
                name = f"{name}={_cell(table, columns[name], row)}"
            found[row].append({"term": prefixes[output] + name, "effect": effect})
    return found


def _terms(features: Features) -> tuple[list[str], Any]:
    """The terms, and which features make up each. A column's levels, powers and flag are one."""
    names = features.names
    base = [c.name for c in features.number_columns] if features.columns else names
    owners = ["*".join(base[i] for i in dict.fromkeys(term)) for term in features.products]
    owners += [column.name for column in features.flagged_columns]
    owners += [column.name for column in features.categories for _ in column.levels]
    owners += names[len(owners) :]
    indices = {name: index for index, name in enumerate(dict.fromkeys(owners))}
    cells = np.arange(len(owners)), [indices[name] for name in owners]
    return list(indices), scipy.sparse.csr_array((np.ones(len(owners)), cells))


def _weighted(X: Any, W: Float[np.ndarray, "k n"], outputs: Int[np.ndarray, " b"]) -> Any:
    """Each entry times its weight for the output that is given for its row."""
    weights = W[np.repeat(outputs, np.diff(X.indptr)), X.indices]
    return scipy.sparse.csr_array((X.data * weights, X.indices, X.indptr), X.shape)


def _largest(effects: Any, count: int) -> Any:
    """The row, the column and the value of each row's largest entries."""
    effects.eliminate_zeros()
    effects.sort_indices()
    rows = np.repeat(np.arange(effects.shape[0]), np.diff(effects.indptr))
    order = np.lexsort((-abs(effects.data), rows))
    kept = order[np.arange(len(order)) - effects.indptr[rows] < count]
    return zip(
        *(values[kept].tolist() for values in (rows, effects.indices, effects.data)), strict=True
    )


def _cell(table: TypedColumns, column: Column, row: int) -> str:
    if column.has_levels:
        codes, levels = table.levels[column.name]
        return levels[codes[row]] or NO_VALUE
    value = table.numbers[column.name][row]
    return NO_VALUE if np.isnan(value) else column.shown(value)
