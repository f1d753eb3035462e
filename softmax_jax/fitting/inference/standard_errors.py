"""Standard errors, p-values and confidence intervals for the coefficients of unpenalised fits."""

import enum
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.core.curvature import hessian
from softmax_jax.data.labels.labels import has_proportions
from softmax_jax.data.spelling import abridged, capped
from softmax_jax.design.design import Design
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.outcome import Outcome
from softmax_jax.errors import spelled
from softmax_jax.fitting.inference.derivatives import Derivatives
from softmax_jax.fitting.inference.goodness import goodness_of_fit
from softmax_jax.fitting.inference.sandwich import Sandwich, Spread
from softmax_jax.fitting.unpenalised.basis import EPSILON, Basis
from softmax_jax.models.intervals import Sample, critical_value, p_value
from softmax_jax.runs.result import Result, Table
from softmax_jax.runtime.compilation import compiled

MOST_NAMED = 8  # Columns in a note.
NEGLIGIBLE_SHARE = 1e-7  # A column with a smaller share in a combination is not named.
HALF_THE_DIGITS = 1e8
# Residuals are no noise if they are this small beside the targets' spread, or beside their size.
EXACT_FIT, TARGET_ROUNDING = 1e-9, 1000 * EPSILON
OVERDISPERSED = 2  # Standard deviations of a score test.
NO_ERRORS = "There are no standard errors or p-values, because"
_hessian = compiled(hessian)


class Errors(enum.StrEnum):
    """The kinds of standard error."""

    CLASSICAL = "classical"  # The inverse of the information. Counts stand for repeated rows.
    SANDWICH = "sandwich"  # From the residual of each row.
    CLUSTERED = "clustered"  # From the residuals of each group.


def with_inference(result: Result, basis: Basis, outcome: Outcome) -> Result:
    """A converged fit with its coefficient table and goodness of fit, as far as they are valid.

    A note gives the reason for whatever is left out.
    """
    design, derivatives = basis.train_set.design, Derivatives(basis, outcome.theta)
    if reason := why_no_errors(design):
        return result.noting(reason)
    kind = _kind_of_errors(design)
    has_counts = design.loss.counts or _has_proportions(design)
    if kind == Errors.CLASSICAL and has_counts and (dispersion := _overdispersion(derivatives)):
        kind = Errors.SANDWICH
        result = result.noting(
            f"The counts vary more than the model's law allows (Pearson's dispersion is "
            f"{dispersion:.3g}), so they get sandwich errors, which allow for that."
        )
    rests_on_residuals = design.loss.quadratic or kind != Errors.CLASSICAL
    if rests_on_residuals and (reason := _why_no_noise(derivatives)):
        if design.loss.quadratic and np.ptp(design.y, axis=0).all():
            result = result.adding(**goodness_of_fit(basis, outcome.objective, independent=False))
        return result.noting(f"{NO_ERRORS} {reason}.")
    figures = goodness_of_fit(basis, outcome.objective, independent=kind == Errors.CLASSICAL)
    table, notes = _wald_table(derivatives, kind)
    return result.adding(inference=table, standard_errors=str(kind), **figures).noting(*notes)


def repeated_columns(basis: Basis) -> list[str]:
    """A note for each column that is a combination of earlier ones."""
    names, notes = basis.train_set.design.features.names, []
    for column, change in basis.relations.items():
        involved = np.flatnonzero(abs(change[: len(names)]) > NEGLIGIBLE_SHARE)
        parts = [names[j] for j in involved if j != column]
        what = f"an exact combination of {', '.join(parts[:MOST_NAMED])}" if parts else "constant"
        notes.append(f"{names[column]!r} is {what}, so its coefficient is set to 0.")
    return capped(notes, "columns repeat others, and get the coefficient 0")


def nearly_repeated_columns(basis: Basis) -> list[str]:
    """A note for each column that earlier ones reproduce to more than half of its digits."""
    names, mixing = basis.train_set.design.features.names, basis.mixing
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
    if design.data.may_be_counts and design.options.weight_kind is None:
        return (
            f"{NO_ERRORS} whole-number weights can be of two kinds. "
            f"Use {spelled('weight_kind', 'counts')} if each stands for so many identical "
            f"rows, or {spelled('weight_kind', 'sampling')} for survey or importance weights."
        )
    if design.data.groups is not None and len(np.unique(design.data.groups)) == 1:
        return f"{NO_ERRORS} all rows are in one group."
    return None


def _why_no_noise(derivatives: Derivatives) -> str | None:
    """Why the residuals cannot show the size of the noise, or None if they can."""
    y = derivatives.basis.train_set.design.y
    if y.ndim == 1:  # A class is never fitted exactly.
        return None
    if not np.ptp(y, axis=0).all():
        return "the target is constant"
    squares = _squared_residuals(derivatives) / derivatives.weights.sum()
    least = EXACT_FIT * y.std(axis=0) + TARGET_ROUNDING * abs(y).max(axis=0)
    if (np.sqrt(squares) <= least[derivatives.outputs]).any():
        return "the model fits every row exactly, which leaves no noise to measure"
    return None


def _kind_of_errors(design: Design) -> Errors:
    """Classical errors need independent rows that have not been reweighted."""
    data, options = design.data, design.options
    if data.groups is not None:
        return Errors.CLUSTERED
    if options.class_weight is not None or options.weight_kind == "sampling":
        return Errors.SANDWICH
    weighted = data.weights is not None and (data.weights != 1).any()
    if not data.counted and (weighted or _has_proportions(design)):
        return Errors.SANDWICH
    return Errors.CLASSICAL


def _overdispersion(derivatives: Derivatives) -> float | None:
    """Pearson's statistic over its degrees of freedom, if counts vary more than the model says.

    Two score tests decide, after Dean (1992). One looks for a variance that is a multiple of the
    model's, and the other for an excess that grows with its square.
    """
    basis, copies = derivatives.basis, _copies(derivatives.basis.train_set.design)
    if (freedom := copies.sum() - len(basis.kept)) <= 0:
        return None

    def terms(rows: slice, _: Any, slopes: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
        sums, free = np.zeros((2, 3)), derivatives.outputs
        slopes, curvatures = slopes[:, free], curvatures[:, free]
        trials = (derivatives.weights[rows] / copies[rows])[:, None]
        squares = (trials * slopes) ** 2 * copies.sum() / freedom
        variances = np.maximum(trials * curvatures, EPSILON)
        variances_of_squares = variances * (1 + 2 * variances)
        for place, shape in enumerate([variances, variances**2]):
            weights = copies[rows, None] * shape / variances_of_squares
            sums[:, place] = np.sum(weights * (squares - variances)), np.sum(weights * shape)
        sums[:, 2] = copies[rows] @ np.mean(squares / variances, axis=1), copies[rows].sum()
        return sums

    (*excess, pearson), (*information, observations) = basis.sum_over_rows(derivatives.theta, terms)
    found = (np.array(excess) > OVERDISPERSED * np.sqrt(information)).any()
    return float(pearson / observations) if found else None


def _wald_table(derivatives: Derivatives, kind: Errors) -> tuple[Table, list[str]]:
    """Each coefficient in the input's units with its error, p-value and interval; and notes."""
    basis, design = derivatives.basis, derivatives.basis.train_set.design
    model = basis.train_set.model(basis.to_train_set(derivatives.theta))
    notes, n = [], design.features.count
    names = [*design.features.names, "intercept"]
    coef = np.broadcast_to(model.coef, (design.labels.outputs, n))
    values = np.column_stack([coef, model.intercept])[:, : basis.train_set.width]
    outputs = design.labels.names
    if design.loss.shift_invariant:
        notes.append(
            f"The coefficient table compares each class with the reference class {outputs[0]!r}."
        )
        values, outputs = values[1:] - values[0], outputs[1:]
    variances, freedom = (part.reshape(len(values), -1) for part in _spread(derivatives, kind))
    if model.thresholds is not None:  # One row: the weights, then the thresholds.
        names[n:] = design.labels.thresholds
        values = np.append(model.coef, model.thresholds)[None]
        variances, freedom = map(basis.train_set.coordinates.packed, (variances, freedom))
    lonely = np.isnan(variances).any(axis=0)
    lonely[list(basis.relations)] = False
    if lonely.any():
        unit = "group" if kind == Errors.CLUSTERED else "row"
        terms = abridged((repr(names[j]) for j in np.flatnonzero(lonely)), MOST_NAMED)
        notes.append(
            f"A term that rests on a single {unit}, or whose events do, has no {kind} standard "
            f"error or p-value, because one {unit} cannot show how {unit}s vary. "
            f"That holds for {terms}."
        )
    statistics = _wald(values, np.sqrt(variances), freedom, "t" if design.loss.quadratic else "z")
    if kind != Errors.CLASSICAL:
        statistics["df"] = freedom
    if ratio := _ratio_name(design):
        kept = np.arange(values.shape[1]) < (np.inf if model.thresholds is None else n)
        for name, column in {"": "coefficient", "_low": "ci_low", "_high": "ci_high"}.items():
            with np.errstate(over="ignore"):
                statistics[ratio + name] = np.where(kept, np.exp(statistics[column]), np.nan)
    table = [
        {"output": output, "term": names[j]}
        | {key: column[i, j] for key, column in statistics.items()}
        | {"errors": str(kind)}
        for i, output in enumerate(outputs)
        for j in [*range(n, values.shape[1]), *range(n)]
    ]
    return table, notes


def _ratio_name(design: Design) -> str | None:
    """What the exponential of a coefficient is called, if it means anything."""
    if isinstance(design.link.probabilities, str):
        return "odds_ratio"
    return "rate_ratio" if design.loss.counts else None


def _spread(derivatives: Derivatives, kind: Errors) -> Spread:
    """That of each free output's coefficients, in the input's units.

    A column that repeats others gets NaN.
    """
    basis, theta = derivatives.basis, derivatives.theta
    train_set, design, kept = basis.train_set, basis.train_set.design, basis.kept
    numbered = train_set.coordinates.by_output(np.arange(theta.size).reshape(theta.shape))
    numbered = numbered[derivatives.outputs][:, kept]
    # Ordered classes have each weight in all outputs. `places` says where it is among `entries`.
    entries, places = np.unique(numbered, return_inverse=True)
    mean_information = _hessian(basis.problem.in_precision(np.float64), theta, entries)
    root = _root_of_inverse(np.asarray(mean_information) * train_set.row_weights.sum())[places]
    T = (np.eye(train_set.width) if basis.mixing is None else basis.mixing.T)[kept]
    T = T @ _to_input_units(train_set)
    terms = np.hstack(root.mT @ T)
    copies, groups = _copies(design), design.data.groups
    if kind != Errors.CLASSICAL:
        groups = None if groups is None else np.unique(groups, return_inverse=True)[1]
        sandwich = Sandwich(derivatives, root, terms, copies, groups)
        variances, freedom = sandwich.spread(_units_with_events(train_set).ravel())
    else:
        variances, freedom = np.sum(terms**2, axis=0), np.full(terms.shape[1], np.inf)
        if design.loss.quadratic:  # The variance of the noise is estimated from the residuals.
            freedom[:] = copies.sum() - len(kept)
            variances *= np.repeat(_squared_residuals(derivatives), train_set.width) / freedom
    repeats = np.isin(np.arange(len(variances)) % train_set.width, list(basis.relations))
    return Spread(*np.where(repeats, np.nan, [variances, freedom]))


def _units_with_events(train_set: TrainingSet) -> Float[np.ndarray, "c width"]:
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


def _squared_residuals(derivatives: Derivatives) -> Float[np.ndarray, " c"]:
    """For each free output, the weighted sum of the squares of the loss's slopes."""
    basis, weights = derivatives.basis, derivatives.weights
    sums = basis.sum_over_rows(
        derivatives.theta, lambda rows, X, slopes, _: weights[rows] @ slopes**2
    )
    return sums[derivatives.outputs]


def _root_of_inverse(information: Float[np.ndarray, "s s"]) -> Float[np.ndarray, "s p"]:
    """R with RRᵀ the pseudo-inverse. A unit diagonal keeps the columns' units out of it."""
    size = np.sqrt(np.diag(information))
    values, vectors = np.linalg.eigh(information / np.outer(size, size))
    kept = values > 1e-15 * values.max()
    return vectors[:, kept] / np.sqrt(values[kept]) / size[:, None]


def _has_proportions(design: Design) -> bool:
    return has_proportions(design.data, design.labels.kind)


def _copies(design: Design) -> Float[np.ndarray, " m"]:
    """How many independent observations each row stands for. A proportion's trials are one."""
    return np.ones(len(design.y)) if _has_proportions(design) else design.data.cases


def _to_input_units(train_set: TrainingSet) -> Float[np.ndarray, "d d"]:
    """The matrix that turns a row of the fold's θ into the model's coefficients and intercept."""
    features, d = train_set.design.features, train_set.width
    scales = np.broadcast_to(train_set.coordinates.scale * features.divisor, features.count)
    T = np.diag(np.append(scales, 1))
    if train_set.coordinates.shift is not None:
        T[:-1, -1] = -train_set.coordinates.shift * train_set.coordinates.scale
    if features.centring:
        T = T @ features.restating(None)
    return T[:d, :d]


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
