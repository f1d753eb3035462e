"""The coefficients of an unpenalised fit, with standard errors, p-values and intervals."""

from typing import Literal

import numpy as np
from jaxtyping import Float

from softmax_jax.core.curvature import hessian
from softmax_jax.data.blocks import map_blocks
from softmax_jax.data.labels.labels import has_proportions
from softmax_jax.data.spelling import abridged
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Design, RowValues
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.fitting.inference.sandwich import Sandwich
from softmax_jax.fitting.unpenalised.basis import Basis
from softmax_jax.models.intervals import Sample, critical_value, p_value
from softmax_jax.runs.result import Table
from softmax_jax.runtime.compilation import compiled

# Classical errors invert the information. Sandwich errors come from the residual of each row, and
# clustered errors from the residuals of each group.
Kind = Literal["classical", "sandwich", "clustered"]
PerRow = Float[np.ndarray, "m c"]
PerTerm = Float[np.ndarray, "c width"]

MOST_NAMED = 8  # Columns in a note.
_hessian = compiled(hessian)


def coefficient_table(basis: Basis, theta: Theta, kind: Kind) -> tuple[Table, list[str]]:
    """A row for each coefficient, in the input's units, and notes on how to read them."""
    train_set, design = basis.train_set, basis.train_set.design
    model, n = train_set.model(basis.to_train_set(theta)), design.features.count
    names, outputs, notes = [*design.features.names, "intercept"], design.labels.names, []
    variances, freedom = _variances(basis, theta, kind)
    if model.thresholds is None:
        values = np.column_stack([model.coef, model.intercept])[:, : train_set.width]
    else:  # Ordered classes have one row: the weights, then the thresholds.
        names[n:] = design.labels.thresholds
        values = np.append(model.coef, model.thresholds)[None]
        variances, freedom = map(train_set.layout.packed, (variances, freedom))
    if design.loss.shift_invariant:
        notes.append(
            f"The coefficient table compares each class with the reference class {outputs[0]!r}."
        )
        values, outputs = values[1:] - values[0], outputs[1:]

    without_error = np.isnan(variances).any(axis=0)
    without_error[list(basis.relations)] = False
    if without_error.any():
        unit = "group" if kind == "clustered" else "row"
        terms = abridged((repr(names[j]) for j in np.flatnonzero(without_error)), MOST_NAMED)
        notes.append(
            f"A term that rests on a single {unit}, or whose events do, has no {kind} standard "
            f"error or p-value, because one {unit} cannot show how {unit}s vary. "
            f"That holds for {terms}."
        )

    columns = _wald(values, np.sqrt(variances), freedom, "t" if design.loss.quadratic else "z")
    if kind != "classical":
        columns["df"] = freedom
    has_log_odds = isinstance(design.link.probabilities, str)
    if has_log_odds or design.loss.counts:
        ratio = "odds_ratio" if has_log_odds else "rate_ratio"
        is_threshold = np.arange(values.shape[1]) >= (np.inf if model.thresholds is None else n)
        for name, column in {"": "coefficient", "_low": "ci_low", "_high": "ci_high"}.items():
            with np.errstate(over="ignore"):
                columns[ratio + name] = np.where(is_threshold, np.nan, np.exp(columns[column]))
    table = [
        {"output": output, "term": names[j]}
        | {key: column[i, j] for key, column in columns.items()}
        | {"errors": kind}
        for i, output in enumerate(outputs)
        for j in [*range(n, values.shape[1]), *range(n)]
    ]
    return table, notes


def row_derivatives(basis: Basis, theta: Theta) -> tuple[PerRow, PerRow]:
    """For every row and free output, the loss's slope, which is the residual, and its curvature."""

    def of_block(rows: slice) -> Float[np.ndarray, "b 2 k"]:
        return np.stack(basis.derivatives(theta, rows)[1:], axis=1)

    found = map_blocks(of_block, basis.train_set.design.X, sum(theta.shape))
    return found[:, 0, basis.free_outputs], found[:, 1, basis.free_outputs]


def copies_of(design: Design) -> RowValues:
    """How many independent observations each row stands for. A proportion's trials are one."""
    data = design.data
    return np.ones(len(data)) if has_proportions(data, design.labels.kind) else data.cases


def _wald(
    values: np.ndarray, errors: np.ndarray, freedom: np.ndarray, name: str
) -> dict[str, np.ndarray]:
    """The Wald statistic under a name, its two-sided p-value and the 95% interval."""
    with np.errstate(all="ignore"):
        z = values / errors
        half_width = critical_value(freedom) * errors
    return {
        "coefficient": values,
        "standard_error": errors,
        name: z,
        "p_value": p_value(z, freedom),
        "ci_low": values - half_width,
        "ci_high": values + half_width,
    }


def _variances(basis: Basis, theta: Theta, kind: Kind) -> tuple[PerTerm, PerTerm]:
    """The variance of each free output's coefficients, and its degrees of freedom.

    A column that repeats others gets NaN.
    """
    train_set, design, kept = basis.train_set, basis.train_set.design, basis.kept
    numbered = train_set.layout.by_output(np.arange(theta.size).reshape(theta.shape))
    numbered = numbered[basis.free_outputs][:, kept]
    # Ordered classes have each weight in all outputs. `places` says where it is among `entries`.
    entries, places = np.unique(numbered, return_inverse=True)
    mean_information = _hessian(basis.problem.in_precision(np.float64), theta, entries)
    root = _root_of_inverse(np.asarray(mean_information) * train_set.row_weights.sum())[places]
    T = (np.eye(train_set.width) if basis.mixing is None else basis.mixing.T)[kept]
    T = T @ _to_input_units(train_set)
    terms = np.hstack(root.mT @ T)
    copies, groups = copies_of(design), design.data.groups
    if kind != "classical":
        groups = None if groups is None else np.unique(groups, return_inverse=True)[1]
        sandwich = Sandwich(basis, theta, root, terms, copies, groups)
        variances, freedom = sandwich.variances(_units_with_events(train_set).ravel())
    else:
        variances = np.sum(terms**2, axis=0)
        freedom = np.full(terms.shape[1], np.inf)
        if design.loss.quadratic:  # The variance of the noise is estimated from the residuals.
            freedom[:] = copies.sum() - len(kept)
            residuals, _ = row_derivatives(basis, theta)
            variances *= np.repeat(train_set.row_weights @ residuals**2, train_set.width) / freedom
    found = np.reshape([variances, freedom], (2, -1, train_set.width))
    found[..., list(basis.relations)] = np.nan
    return found[0], found[1]


def _units_with_events(train_set: TrainingSet) -> PerTerm:
    """For each coefficient, how many rows or groups hold the outcomes that it compares.

    A rare outcome has large residuals only where it occurs, however many other rows there are.
    """
    design, y = train_set.design, train_set.design.y
    sample, k = Sample.of(design.data, design.labels), design.labels.outputs
    if design.loss.counts:
        units = [sample.effective_units(own) for own in y.T]
    elif design.labels.kind == "real":
        units = [np.inf] * k
    elif design.labels.kind == "classes":
        shares = (1.0 * (y == c) if y.ndim == 1 else y[:, c] for c in range(k))
        each = [*map(sample.effective_units, shares)]
        units = [min(each[0], own) for own in each[design.loss.shift_invariant :]]
    else:
        events = [y > j for j in range(k)] if y.ndim == 1 else y.T
        units = [min(map(sample.effective_units, (1.0 * own, 1.0 - own))) for own in events]
    found = np.repeat(np.array(units)[:, None], train_set.width, axis=1)
    if design.labels.kind == "ordinal":  # Its weights learn from every threshold.
        found[:, :-1] = max(units)
    return found


def _root_of_inverse(information: Float[np.ndarray, "s s"]) -> Float[np.ndarray, "s p"]:
    """R with RRᵀ the pseudo-inverse. A unit diagonal keeps the columns' units out of it."""
    size = np.sqrt(np.diag(information))
    values, vectors = np.linalg.eigh(information / np.outer(size, size))
    kept = values > 1e-15 * values.max()
    return vectors[:, kept] / np.sqrt(values[kept]) / size[:, None]


def _to_input_units(train_set: TrainingSet) -> Float[np.ndarray, "d d"]:
    """The matrix that turns a row of θ into the model's coefficients and intercept."""
    features, d = train_set.design.features, train_set.width
    scales = np.broadcast_to(train_set.coordinates.scale * features.divisor, features.count)
    T = np.diag(np.append(scales, 1))
    if train_set.coordinates.shift is not None:
        T[:-1, -1] = -train_set.coordinates.shift * train_set.coordinates.scale
    if features.centring:
        T = T @ features.restating(None)
    return T[:d, :d]
