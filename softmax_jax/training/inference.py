"""Standard errors, p-values and confidence intervals for the coefficients of unpenalised fits."""

import enum
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.core.curvature import hessian
from softmax_jax.data import polynomial
from softmax_jax.data.spelling import capped
from softmax_jax.errors import spelled
from softmax_jax.models.intervals import reach_of
from softmax_jax.runs.result import Table
from softmax_jax.runtime import hosts
from softmax_jax.runtime.compilation import compiled
from softmax_jax.runtime.limits import require_memory
from softmax_jax.training.coordinates import Theta
from softmax_jax.training.design import Design
from softmax_jax.training.fold import Fold
from softmax_jax.training.orthogonal import EPSILON, Basis

FEW_GROUPS = 30  # With fewer, clustered errors get a warning.
NOTABLE_DISPERSION = 1.5
MOST_NAMED = 8  # Columns in a note.
NEGLIGIBLE_SHARE = 1e-7  # A column with a smaller share in a combination is not named.
HALF_THE_DIGITS = 1e8
NORMAL_FREEDOM = 1e15  # At so many degrees of freedom, Student's t is the normal distribution.
NO_ERRORS = "There are no standard errors or p-values, because"
_hessian = compiled(hessian)


class Errors(enum.StrEnum):
    """The kinds of standard error."""

    CLASSICAL = "classical"  # The inverse of the information. Counts stand for repeated rows.
    SANDWICH = "sandwich"  # White's HC0.
    CLUSTERED = "clustered"  # Liang and Zeger's, with the small-sample factor CR1.


def repeated_columns(basis: Basis) -> list[str]:
    """A note for each column that is a combination of earlier ones."""
    names, notes = basis.fold.design.features.names, []
    for column, change in basis.relations.items():
        involved = np.flatnonzero(abs(change[: len(names)]) > NEGLIGIBLE_SHARE)
        parts = [names[j] for j in involved if j != column]
        what = f"an exact combination of {', '.join(parts[:MOST_NAMED])}" if parts else "constant"
        notes.append(f"{names[column]!r} is {what}, so its coefficient is set to 0.")
    return capped(notes, "columns repeat others, and get the coefficient 0")


def nearly_repeated_columns(basis: Basis) -> list[str]:
    """A note for each column that earlier ones reproduce to more than half of its digits."""
    names, mixing = basis.fold.design.features.names, basis.mixing
    cancellation = np.zeros(0) if mixing is None else abs(mixing).max(axis=0)
    return [
        f"{names[column]!r} is a combination of earlier columns but for about "
        f"{1 / cancellation[column]:.0e} of its size. Leave it out, or add a penalty."
        for column in np.flatnonzero(cancellation > HALF_THE_DIGITS)[:MOST_NAMED]
    ]


def why_no_errors(design: Design) -> str | None:
    """A note on why this data cannot have valid standard errors, or None if it can."""
    if design.bounds is not None:
        return f"{NO_ERRORS} they do not hold for weights that may lie on a bound."
    if with_gaps := [column.name for column in design.features.columns or () if column.missing]:
        return (
            f"{NO_ERRORS} {', '.join(with_gaps[:MOST_NAMED])} had gaps, and any stand-in for those "
            f"can make a false effect look certain. Use {spelled('gaps', 'drop')} for the analysis "
            "of the complete rows."
        )
    weights = design.data.weights
    whole = weights is not None and not (weights % 1).any() and (weights != 1).any()
    if whole and design.options.weight_kind is None:
        return (
            f"{NO_ERRORS} whole-number weights can be of two kinds. "
            f"Use {spelled('weight_kind', 'counts')} if each stands for so many identical "
            f"rows, or {spelled('weight_kind', 'sampling')} for survey or importance weights."
        )
    if design.data.groups is not None and _groups(design).max() == 0:
        return f"{NO_ERRORS} all rows are in one group."
    return None


def kind_of_errors(design: Design) -> Errors:
    """The kind that suits the data. Classical errors need independent rows, not reweighted."""
    options, weights = design.options, design.data.weights
    if design.data.groups is not None:
        return Errors.CLUSTERED
    if options.class_weight is not None or options.weight_kind == "sampling":
        return Errors.SANDWICH
    if options.weight_kind == "counts":
        return Errors.CLASSICAL
    weighted = weights is not None and (weights != 1).any()
    distributions = bool(design.labels.classes) and design.y.ndim > 1 and (design.y % 1).any()
    return Errors.SANDWICH if weighted or distributions else Errors.CLASSICAL


def wald_table(basis: Basis, theta: Theta) -> Table:
    """Each coefficient in the input's units, with its standard error, p-value and interval."""
    design = basis.fold.design
    model = basis.fold.model(basis.to_fold(theta))
    notes, n = design.notes, design.features.count
    names = [*design.features.names, "intercept"]
    coef = np.broadcast_to(model.coef, (design.labels.outputs, n))
    values = np.column_stack([coef, model.intercept])[:, : basis.fold.width]
    outputs = design.labels.names
    if design.loss.shift_invariant:
        notes.append(
            f"The coefficient table compares each class with the reference class {outputs[0]!r}."
        )
        values, outputs = values[1:] - values[0], outputs[1:]
    kind = kind_of_errors(design)
    errors, freedom = _standard_errors(basis, theta, kind)
    if kind == Errors.CLUSTERED and freedom + 1 < FEW_GROUPS:
        notes.append(f"With only {freedom + 1:g} groups, clustered errors tend to be too small.")
    if design.loss.counts and kind == Errors.CLASSICAL:
        notes += _overdispersion(basis, theta)
    if model.thresholds is not None:  # One row: the weights, then the thresholds.
        names[n:] = design.labels.thresholds
        values = np.append(model.coef, model.thresholds)[None]
        errors = basis.fold.coordinates.packed(errors)
    statistics = _wald(values, errors, freedom, "t" if design.loss.quadratic else "z")
    if ratio := _ratio_name(design):
        kept = np.arange(values.shape[1]) < (np.inf if model.thresholds is None else n)
        for name, column in {"": "coefficient", "_low": "ci_low", "_high": "ci_high"}.items():
            with np.errstate(over="ignore"):
                statistics[ratio + name] = np.where(kept, np.exp(statistics[column]), np.nan)
    return [
        {"output": output, "term": names[j]}
        | {key: column[i, j] for key, column in statistics.items()}
        | {"errors": str(kind)}
        for i, output in enumerate(outputs)
        for j in [*range(n, values.shape[1]), *range(n)]
    ]


def _ratio_name(design: Design) -> str | None:
    """What the exponential of a coefficient is called, if it means anything."""
    if isinstance(design.link.probabilities, str):
        return "odds_ratio"
    return "rate_ratio" if design.loss.counts else None


def _standard_errors(
    basis: Basis, theta: Theta, kind: Errors
) -> tuple[Float[np.ndarray, "c width"], float]:
    """The standard errors in the input's units, and their degrees of freedom.

    A column that repeats others gets NaN.
    """
    fold, design, kept = basis.fold, basis.fold.design, basis.kept
    k, d = design.labels.outputs, fold.width
    outputs = range(1 if design.loss.shift_invariant else 0, k)  # Without the reference class.
    numbered = fold.coordinates.by_output(np.arange(theta.size).reshape(theta.shape))
    # Ordered classes have each weight in all outputs. `places` says where it is among `entries`.
    entries, places = np.unique(numbered[outputs][:, kept].ravel(), return_inverse=True)
    mean_information = _hessian(basis.problem.in_precision(np.float64), theta, entries)
    covariance = _inverse(np.asarray(mean_information) * fold.row_weights.sum())
    covariance = covariance[np.ix_(places, places)]
    observations = _copies(design)[fold.row_weights > 0].sum()
    residual_freedom = observations - len(kept) if observations > len(kept) else np.nan
    freedom = residual_freedom if design.loss.quadratic else np.inf
    factor: Any = 1.0
    if kind != Errors.CLASSICAL:
        covariance = covariance @ _score_products(basis, theta, outputs) @ covariance
    elif design.loss.quadratic:  # The variance of the noise is estimated from the residuals.
        squares = np.zeros(k)
        for rows, _, residuals, _ in basis.derivatives(theta):
            squares += fold.row_weights[rows] @ residuals**2
        factor = hosts.summed(squares)[:, None] / residual_freedom
    if kind == Errors.CLUSTERED:
        groups = len(np.unique(_groups(design)[fold.row_weights > 0]))
        unknowns = len(entries) if design.labels.classes else len(kept)
        with np.errstate(all="ignore"):
            factor = groups / np.float64(groups - 1)
            factor = factor * (observations - 1) / (observations - unknowns)
        freedom = groups - 1
    T = (np.eye(d) if basis.mixing is None else basis.mixing.T)[kept] @ _to_input_units(fold)
    blocks = covariance.reshape(len(outputs), len(kept), len(outputs), len(kept))
    variances = np.array([np.sum(T * (blocks[i, :, i] @ T), axis=0) for i in range(len(outputs))])
    variances[:, list(basis.relations)] = np.nan
    with np.errstate(invalid="ignore"):
        return np.sqrt(variances * factor) if freedom > 0 else np.nan * variances, freedom


def _overdispersion(basis: Basis, theta: Theta) -> list[str]:
    """A note if counts vary far more than their means, as Pearson's statistic shows."""
    design, weights, total = basis.fold.design, basis.fold.row_weights, np.zeros(1)
    for rows, _, residuals, _ in basis.derivatives(theta):
        y = design.y[rows]
        means = np.maximum(residuals + y, EPSILON * (y + EPSILON))
        total += np.sum(weights[rows] @ (residuals**2 / means))
    freedom = max(weights.sum() - len(basis.kept), 1) * design.labels.outputs
    dispersion = float(hosts.summed(total)[0] / freedom)
    if not dispersion > max(NOTABLE_DISPERSION, 1 + 3 * np.sqrt(2 / freedom)):
        return []
    return [
        f"The counts vary {dispersion:.3g} times as much as Poisson's law allows, so the standard "
        f"errors are about {np.sqrt(dispersion):.2g} times too small. "
        f"{spelled('weight_kind', 'sampling')} gives sandwich errors, which allow for that."
    ]


def _inverse(information: Float[np.ndarray, "s s"]) -> Float[np.ndarray, "s s"]:
    """The pseudo-inverse, computed at a unit diagonal so that the columns' units do not matter."""
    size = np.sqrt(np.diag(information))
    sizes = np.outer(size, size)
    return np.linalg.pinv(information / sizes, 1e-15, hermitian=True) / sizes


def _score_products(basis: Basis, theta: Theta, outputs: range) -> Float[np.ndarray, "s s"]:
    """Σ ggᵀ over the independent units, where g is the gradient of a unit's weighted loss."""
    import scipy.sparse

    design = basis.fold.design
    weights, copies = basis.fold.row_weights, _copies(design)
    size = len(outputs) * len(basis.kept)
    groups = None if design.data.groups is None else _groups(design)
    lines = size if groups is None else groups.max() + 1
    require_memory(8 * lines * size, "Clustered errors", "Use fewer features.")
    total = np.zeros((lines, size))
    for rows, block, slopes, _ in basis.derivatives(theta):
        columns = (block if basis.mixing is None else block @ basis.mixing)[:, basis.kept]
        for part in np.array_split(np.arange(len(block)), len(outputs)):  # To bound the memory.
            at = rows.start + part
            scores = np.einsum("b,bc,bj->bcj", weights[at], slopes[part][:, outputs], columns[part])
            scores = scores.reshape(len(part), size)
            if groups is None:
                total += scores.T @ (scores / copies[at, None])
            else:
                present, places = np.unique(groups[at], return_inverse=True)
                members = (np.ones(len(at)), (places, np.arange(len(at))))
                total[present] += scipy.sparse.csr_array(members, (len(present), len(at))) @ scores
    total = hosts.summed(total)
    return total if groups is None else total.T @ total


def _copies(design: Design) -> Float[np.ndarray, " m"]:
    """How many observations each row stands for."""
    weights = design.data.weights
    counted = design.options.weight_kind == "counts" and weights is not None
    return np.asarray(weights) if counted else np.ones(len(design.y))


def _groups(design: Design) -> np.ndarray:
    """Each row's group, numbered from 0."""
    return np.unique(np.asarray(design.data.groups), return_inverse=True)[1]


def _to_input_units(fold: Fold) -> Float[np.ndarray, "d d"]:
    """The matrix that turns a row of the fold's θ into the model's coefficients and intercept."""
    features, d = fold.design.features, fold.width
    scales = np.broadcast_to(fold.coordinates.scale * features.divisor, features.count)
    T = np.diag(np.append(scales, 1))
    if fold.coordinates.shift is not None:
        T[:-1, -1] = -fold.coordinates.shift * fold.coordinates.scale
    if centring := features.centring:
        T = T @ polynomial.in_plain_powers(
            features.degree, features.divisor, centring, features.count
        )
    return T[:d, :d]


def _wald(
    values: np.ndarray, errors: np.ndarray, freedom: float, name: str
) -> dict[str, np.ndarray]:
    """The Wald statistic under a name, its two-sided p-value and the 95% interval."""
    from scipy.special import stdtr

    freedom = min(freedom, NORMAL_FREEDOM)
    with np.errstate(all="ignore"):
        z = values / errors
        half_width = reach_of(freedom) * errors
    return {
        "coefficient": values,
        "standard_error": errors,
        name: z,
        "p_value": 2 * stdtr(freedom, -np.abs(z)),
        "ci_low": values - half_width,
        "ci_high": values + half_width,
    }
