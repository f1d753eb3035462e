"""The terms that moved each row's output most, from that of the average training row."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from softmax_jax.data.array_kinds import is_table
from softmax_jax.data.blocks import row_blocks
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.column import NO_VALUE, Column
from softmax_jax.data.features.features import Features
from softmax_jax.errors import InputError, within

if TYPE_CHECKING:
    from softmax_jax.models.model import Model

Reasons = list[dict[str, Any]]
MOST_TERMS = 1000


def explanations(model: "Model", data: Dataset, X: Any, count: int) -> list[Reasons]:
    """For each row, its `count` terms with the largest effects, either way.

    X is what `Model.features_of` has made of the data.
    """
    within("explain", count, 1, MOST_TERMS + 1, whole=True)
    if model.means is None:
        raise InputError(
            "This model does not hold the means of its training rows, which effects are measured "
            "from. Train it again with fit, sweep or cross-validation."
        )
    inner, (W, _) = model.centred or model, model.linear_part()
    names, membership = _terms(inner.features)
    W = W[1:] - W[0] if len(model.classes) == len(W) == 2 else W
    by_class = len(model.classes) == len(W)
    W = W - W.mean(axis=0) if by_class else W
    at_means = scipy.sparse.csr_array(W * model.means) @ membership
    blocks = model.output_blocks(data, [], X=X)
    if by_class:
        predicted = np.concatenate([model.link.predictions_of(H) for _, H in blocks]).astype(int)
    prefixes = [""] if by_class or len(W) == 1 else [f"{name}: " for name in model.labels.names]
    shown = _TermNames(names, inner.features, data)

    found: list[Reasons] = [[] for _ in range(len(data))]
    for rows in row_blocks(X, len(prefixes) * int(np.diff(at_means.indptr).max())):
        block = scipy.sparse.csr_array(X[rows], dtype=float)
        each = [np.full(block.shape[0], output) for output in range(len(prefixes))]
        parts = [
            _times(block, W, outputs) @ membership - at_means[outputs]
            for outputs in ([predicted[rows]] if by_class else each)
        ]
        for row, place, effect in _largest(scipy.sparse.hstack(parts, format="csr"), count):
            output, term = divmod(place, len(names))
            name = prefixes[output] + shown(term, rows.start + row)
            found[rows.start + row].append({"term": name, "effect": effect})
    return found


def _terms(features: Features) -> tuple[list[str], Any]:
    """The terms, and which features make up each. A column's levels, powers and flag are one."""
    names, columns = features.names, features.columns or ()
    numbers = [column for column in columns if column.is_number]
    base = [column.name for column in numbers] if columns else names[: features.width]
    products = features.products
    owners = ["*".join(base[i] for i in dict.fromkeys(factors)) for factors in products]
    owners += [column.name for column in numbers if column.flagged]
    owners += [c.name for c in columns if c.kind == "category" for _ in c.levels]
    owners += names[len(owners) :]
    places = {name: place for place, name in enumerate(dict.fromkeys(owners))}
    cells = np.arange(len(owners)), [places[name] for name in owners]
    return list(places), scipy.sparse.csr_array((np.ones(len(owners)), cells))


def _times(X: Any, W: Float[np.ndarray, "k n"], outputs: Int[np.ndarray, " b"]) -> Any:
    """Each entry times its weight for its own row's output."""
    weights = W[np.repeat(outputs, np.diff(X.indptr)), X.indices]
    return scipy.sparse.csr_array((X.data * weights, X.indices, X.indptr), X.shape)


def _largest(effects: Any, count: int) -> Any:
    """The row, the column and the value of each row's largest entries."""
    effects.eliminate_zeros()
    effects.sort_indices()
    rows = np.repeat(np.arange(effects.shape[0]), np.diff(effects.indptr))
    order = np.lexsort((-abs(effects.data), rows))
    kept = order[np.arange(len(order)) - effects.indptr[rows] < count]
    return zip(*(own[kept].tolist() for own in (rows, effects.indices, effects.data)), strict=True)


class _TermNames:
    """Names a term, with the row's own value if it is a column of a table."""

    def __init__(self, names: list[str], features: Features, data: Dataset) -> None:
        self._names, self._X = names, data.X
        self._columns = {c.name: c for c in features.columns or ()} if is_table(data.X) else {}
        self._values: dict[str, np.ndarray] = {}

    def __call__(self, term: int, row: int) -> str:
        if (name := self._names[term]) not in self._columns:
            return name
        if name not in self._values:
            self._values[name] = self._X[name].to_numpy()
        return f"{name}={_cell(self._columns[name], self._values[name][row])}"


def _cell(column: Column, value: Any) -> str:
    if isinstance(value, str):
        return value or NO_VALUE
    return NO_VALUE if np.isnan(value) else column.shown(value)
