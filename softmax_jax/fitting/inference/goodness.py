"""How well an unpenalised fit explains its rows: its likelihood, against that of no features."""

import numpy as np
import scipy

from softmax_jax.design.design import Design, RowValues
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.fitting.unpenalised.basis import Basis
from softmax_jax.models.class_tables import with_both_classes


def goodness_of_fit(basis: Basis, objective: float, independent: bool) -> dict[str, float]:
    """The figures that a paper quotes beside its coefficients.

    Args:
        basis: The fit's columns.
        objective: Its mean loss at the optimum.
        independent: Whether the rows are independent, and each counts as often as its weight says.
            Otherwise they have no joint likelihood, and only R² is given.
    """
    design, weights = basis.train_set.design, basis.train_set.row_weights
    loss, rows, k = design.loss, weights.sum(), design.labels.outputs
    intercept = _has_constant(basis.train_set)
    known = design.labels.kind != "real" or loss.quadratic or (loss.counts and loss.registered)
    if not known or (loss.quadratic and k > 1):
        return {}
    if (null := _null_loss(design, weights, intercept)) is None:
        return {}
    free = k - loss.shift_invariant
    tested = (len(basis.kept) - intercept) * (1 if design.labels.kind == "ordinal" else free)
    unknowns = tested + intercept * free
    found: dict[str, float]
    with np.errstate(all="ignore"):
        if loss.quadratic:
            own, base = (-rows / 2 * (1 + np.log(4 * np.pi * mean)) for mean in (objective, null))
            unexplained = np.float64(objective) / null
            found = {"r2": 1 - unexplained}
        else:
            own, base = (_constant(design, weights) - rows * mean for mean in (objective, null))
            found = {"mcfadden_r2": 1 - own / base}
        if not independent:
            return found if loss.quadratic or design.options.class_weight is None else {}
        found |= {"log_likelihood": own, "null_log_likelihood": base, "aic": 2 * (unknowns - own)}
        if not tested:
            return found
        ratio = max(2 * (own - base), 0)
        found |= {"likelihood_ratio": ratio, "likelihood_ratio_df": tested}
        if not loss.quadratic:
            return found | {"likelihood_ratio_p": scipy.special.chdtrc(tested, ratio)}
        left = np.float64(rows - unknowns)  # For least squares, that test has an exact form.
        f = (1 / unexplained - 1) * left / tested
        adjusted = 1 - unexplained * (rows - intercept) / left
        exact = {"f_statistic": f, "likelihood_ratio_p": scipy.special.fdtrc(tested, left, f)}
        return found | exact | {"adjusted_r2": adjusted}


def _has_constant(train_set: TrainingSet) -> bool:
    """Whether there is an intercept, a constant column, or a category with all its levels."""
    columns = train_set.design.features.columns or ()
    has_all_levels = any(c.kind == "category" and not c.reference for c in columns)
    if train_set.design.options.intercept or has_all_levels:
        return True
    means, deviations = train_set.moments
    return bool(np.any((deviations == 0) & (means != 0)))


def _constant(design: Design, weights: RowValues) -> float:
    """The part of the log-likelihood that the loss leaves out, as no weight changes it."""
    y = design.y
    if design.loss.counts:
        return -float(np.sum(weights @ scipy.special.gammaln(y + 1)))
    if not design.labels.classes or y.ndim == 1 or not design.data.counted:
        return 0.0
    outcomes = weights[:, None] * with_both_classes(y, design.labels.classes)
    return _sum_of_log_factorials(weights) - _sum_of_log_factorials(outcomes)


def _sum_of_log_factorials(counts: np.ndarray) -> float:
    return float(scipy.special.gammaln(counts + 1).sum())


def _null_loss(design: Design, weights: RowValues, intercept: bool) -> float | None:
    """The least mean loss with the intercepts and the offset alone. None if it was not found."""
    y = design.y
    offset = design.data.offset
    shares = weights / weights.sum()
    k = design.labels.outputs
    fixed = np.zeros((len(y), 1)) if offset is None else offset
    if design.loss.quadratic:
        residuals = y - fixed
        return float(np.sum(shares @ (residuals - intercept * (shares @ residuals)) ** 2) / 2)
    if design.loss.counts:
        H = fixed + intercept * np.log((shares @ y) / (shares @ np.exp(fixed)))
        return float(np.sum(shares @ (np.exp(H) - y * H)))
    usual = np.bincount(y, shares) if y.ndim == 1 else shares @ y
    if y.ndim == 2 and design.labels.kind != "classes":
        usual = np.append(1 - usual, usual)
    if intercept and offset is None:
        return float(scipy.special.entr(usual).sum())
    if design.link.probabilities is None:
        return None
    targets = with_both_classes(y, design.labels.classes)

    def loss_at(intercepts: np.ndarray) -> float:
        mean = shares @ design.link.log_losses(fixed + intercepts, targets)
        return float(np.nan_to_num(mean, nan=np.inf))

    with np.errstate(all="ignore"):
        if not intercept:
            return loss_at(np.zeros(k))
        start = -np.arange(k) * (design.labels.kind == "ordinal") - shares @ fixed
        found = scipy.optimize.minimize(
            loss_at, start, method="BFGS", jac="3-point", options={"gtol": 1e-8}
        )
    return float(found.fun) if np.abs(found.jac).max() < 1e-5 else None
