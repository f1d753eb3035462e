"""Decides which kind of standard error is valid for an unpenalised fit, or why none is."""

import numpy as np

from softmax_jax.data.labels.labels import has_proportions
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Design
from softmax_jax.engine.outcome import Outcome
from softmax_jax.errors import spelled
from softmax_jax.fitting.inference.coefficient_table import (
    MOST_NAMED,
    Kind,
    coefficient_table,
    copies_of,
    row_derivatives,
)
from softmax_jax.fitting.inference.goodness import goodness_of_fit
from softmax_jax.fitting.unpenalised.basis import EPSILON, Basis
from softmax_jax.runs.result import Result

# Residuals are no noise if they are this small beside the targets' spread, or beside their size.
EXACT_FIT, TARGET_ROUNDING = 1e-9, 1000 * EPSILON
OVERDISPERSED = 2  # Standard deviations of a score test.
NO_ERRORS = "There are no standard errors or p-values, because"


def with_inference(result: Result, basis: Basis, outcome: Outcome) -> Result:
    """A converged fit with its coefficient table and goodness of fit, as far as they are valid.

    A note gives the reason for whatever is left out.
    """
    design, theta = basis.train_set.design, outcome.theta
    if reason := why_no_errors(design):
        return result.noting(reason)
    kind = _kind_of_errors(design)
    has_counts = design.loss.counts or has_proportions(design.data, design.labels.kind)
    if kind == "classical" and has_counts and (dispersion := _overdispersion(basis, theta)):
        kind = "sandwich"
        result = result.noting(
            "The counts seem to vary more than the model's distribution allows (Pearson's "
            f"dispersion is {dispersion:.3g}), so they get sandwich errors, which allow for that."
        )
    rests_on_residuals = design.loss.quadratic or kind != "classical"
    if rests_on_residuals and (reason := _why_no_noise(basis, theta)):
        if design.loss.quadratic and np.ptp(design.y, axis=0).all():
            result = result.adding(**goodness_of_fit(basis, outcome.objective, independent=False))
        return result.noting(f"{NO_ERRORS} {reason}.")
    figures = goodness_of_fit(basis, outcome.objective, independent=kind == "classical")
    table, notes = coefficient_table(basis, theta, kind)
    return result.adding(inference=table, standard_errors=kind, **figures).noting(*notes)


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
            f"Use {spelled('weight_kind', 'counts')} if each stands for that many identical "
            f"rows, or {spelled('weight_kind', 'sampling')} for survey or importance weights."
        )
    if design.data.groups is not None and len(np.unique(design.data.groups)) == 1:
        return f"{NO_ERRORS} all rows are in one group."
    return None


def _why_no_noise(basis: Basis, theta: Theta) -> str | None:
    """Why the residuals cannot show the size of the noise, or None if they can."""
    y = basis.train_set.design.y
    if y.ndim == 1:  # A class is never fitted exactly.
        return None
    if not np.ptp(y, axis=0).all():
        return "the target is constant"
    residuals, _ = row_derivatives(basis, theta)
    squares = np.average(residuals**2, 0, basis.train_set.row_weights)
    least = EXACT_FIT * y.std(axis=0) + TARGET_ROUNDING * abs(y).max(axis=0)
    if (np.sqrt(squares) <= least[basis.free_outputs]).any():
        return "the model fits every row exactly, which leaves no noise to measure"
    return None


def _kind_of_errors(design: Design) -> Kind:
    """Classical errors need independent rows that have not been reweighted, and a known scale."""
    data, options, loss = design.data, design.options, design.loss
    if data.groups is not None:
        return "clustered"
    if loss.target == "real" and not (loss.quadratic or loss.counts):
        return "sandwich"  # A user's loss may leave out a scale, as gamma regression's does.
    if options.class_weight is not None or options.weight_kind == "sampling":
        return "sandwich"
    weighted = data.weights is not None and (data.weights != 1).any()
    if not data.counted and (weighted or has_proportions(data, design.labels.kind)):
        return "sandwich"
    return "classical"


def _overdispersion(basis: Basis, theta: Theta) -> float | None:
    """Pearson's statistic over its degrees of freedom, if counts vary more than the model says.

    Two score tests decide, after Dean (1992). One looks for a variance that is a multiple of the
    model's, and the other for an excess that grows with its square.
    """
    copies = copies_of(basis.train_set.design)
    if (freedom := copies.sum() - len(basis.kept)) <= 0:
        return None
    residuals, curvatures = row_derivatives(basis, theta)
    trials = (basis.train_set.row_weights / copies)[:, None]
    squares = (trials * residuals) ** 2 * copies.sum() / freedom
    variances = np.maximum(trials * curvatures, EPSILON)
    for shape in (variances, variances**2):
        weights = copies[:, None] * shape / (variances * (1 + 2 * variances))
        excess, information = np.sum(weights * (squares - variances)), np.sum(weights * shape)
        if excess > OVERDISPERSED * np.sqrt(information):
            return float(np.average(np.mean(squares / variances, axis=1), weights=copies))
    return None
