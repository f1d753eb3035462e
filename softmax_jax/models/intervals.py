"""95% intervals for scores, and for the difference between two models' scores on the same rows.

docs/evaluation.md names the method for each score.
"""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from softmax_jax.core.class_scores import Estimate
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels.labels import Labels, has_proportions

RowValues = Float[np.ndarray, " m"]

UPPER_QUANTILE = 0.975
NORMAL_FREEDOM = 1e15  # At this many degrees of freedom, Student's t is the normal distribution.
NO_SPREAD = 1e-7  # A rate's standard error below this is rounding.
ROUNDING = 1e-12  # Of a share or a score in float64.
SAME_SCORE = 1e-6  # Scores that differ by a smaller share may differ only by float32's rounding.
LEAST_MISRANKED = 5  # DeLong's interval needs (rows of the rarer class)·(1 − AUC) to reach this.
MANY_UNITS = 50
EVEN = 0.9  # Weights are about even if the effective rows are this share of all.
AREAS = ("auc", "roc_auc")
RATES = ("error", "top5_error")
CLASS_RATES = ("balanced_error", "f1", "average_precision", *AREAS)


@dataclasses.dataclass(frozen=True)
class Sample:
    """Which of some scored rows are independent. An independent observation is called a unit.

    Attributes:
        weights: Sampling weights, unless they are `counted`.
        groups: Numbered from 0. The rows of a group are one unit.
        counted: Whether each weight is a number of cases. Without groups, each case is a unit.
    """

    weights: RowValues
    groups: Int[np.ndarray, " m"] | None = None
    counted: bool = False

    @classmethod
    def of(cls, data: Dataset, labels: Labels, grouped: bool = False) -> "Sample":
        """The sample that a data set's weights and groups describe.

        If the rows are known to be `grouped` but the data has no groups, they are all one unit.
        The trials behind a proportion are not all alike, so its row is one unit.
        """
        groups = np.zeros(len(data), int) if grouped else None
        if data.groups is not None:
            groups = np.unique(data.groups, return_inverse=True)[1]
        return cls(
            data.row_weights, groups, data.counted and not has_proportions(data, labels.kind)
        )

    def take(self, rows: Int[np.ndarray, " r"], portions: Float[np.ndarray, " r"]) -> "Sample":
        """Some of the rows, each with a portion of its weight."""
        groups = None if self.groups is None else self.groups[rows]
        return Sample(self.weights[rows] * portions, groups, self.counted)

    @property
    def shares(self) -> RowValues:
        """Each row's share of the weight."""
        return self.weights / self.weights.sum()

    @property
    def cases(self) -> RowValues:
        """How many cases each row stands for."""
        return self.weights if self.counted else 1.0 * (self.weights > 0)

    def effective_units(self, among: RowValues | float = 1.0) -> float:
        """Kish's number of equal units that hold some quantity of each row, such as its events."""
        shares = self._by_unit(self.shares * among)
        return float(shares.sum() ** 2 / np.sum(shares**2 / self._copies)) if shares.any() else 0.0

    def standard_error(self, influence: RowValues) -> float:
        """The standard error of a score, from each row's influence. A single unit gives NaN."""
        parts, shares = self._by_unit(self.shares * influence), self._by_unit(self.shares)
        return float(_standard_error(parts, shares, self._copies))

    def freedom(self, score: str) -> float:
        """The degrees of freedom for a score's standard error."""
        by_normal = self.groups is None and score in RATES + CLASS_RATES
        return math.inf if by_normal else max(self.effective_units() - 1, 1)

    @property
    def _copies(self) -> RowValues | int:
        """How many units each entry of `_by_unit` stands for."""
        return np.maximum(self.cases, 1) if self.groups is None else 1

    def _by_unit(self, values: RowValues) -> Float[np.ndarray, " units"]:
        return values if self.groups is None else np.bincount(self.groups, values)


def standard_error_of_mean(values: ArrayLike, counted: ArrayLike = True) -> Any:
    """The standard error of the mean along the first axis, as over folds, seeds or episodes.

    Args:
        values: Each is a unit, and all have the same weight.
        counted: Which of them belong to the mean.
    """
    values, counted = np.broadcast_arrays(values, counted)
    with np.errstate(all="ignore"):
        units = counted.sum(axis=0)
        deviations = values - values.sum(axis=0, where=counted) / units
        return _standard_error(np.where(counted, deviations, 0) / units, counted / units, 1)


@np.errstate(over="ignore")
def _standard_error(
    parts: Float[np.ndarray, "units ..."], shares: Float[np.ndarray, "units ..."], copies: Any
) -> Any:
    """The root of the sum of the squared influences of all units.

    A unit pulls the score towards itself by its share of the weight, which is undone here. With
    equal shares, that is the usual factor n/(n − 1).
    """
    left = 1 - shares / copies
    return np.sqrt(np.sum(parts**2 / copies / np.where(left > ROUNDING, left, np.nan), axis=0))


def interval(
    score: str,
    estimate: Estimate,
    sample: Sample,
    class_sizes: Float[np.ndarray, " k"] | None = None,
    labels: int = 1,
) -> tuple[float, float]:
    """The interval of a score with this name.

    Args:
        class_sizes: The units of each class.
        labels: How many each row has. Every one of them is a trial.
    """
    value = float(estimate.value)
    error = sample.standard_error(estimate.influence)
    z = float(critical_value(sample.freedom(score)))
    if not math.isfinite(value + error):
        return math.nan, math.nan
    if score not in RATES + CLASS_RATES:
        return _of_mean(score, estimate, sample, z * error)
    sizes = np.array([sample.effective_units()]) if class_sizes is None else class_sizes
    if error < NO_SPREAD:  # A perfect score is no certainty.
        return wilson(value, sample.effective_units() if score in RATES else sizes.min(), z)
    if score in AREAS and sizes.min() * min(value, 1 - value) >= LEAST_MISRANKED:
        return max(value - z * error, 0.0), min(value + z * error, 1.0)
    trials = 1 + value * (1 - value) / error**2  # A rate in these has the same standard error.
    return wilson(value, min(trials, labels * _most_trials(score, sample, sizes)), z)


def _of_mean(score: str, estimate: Estimate, sample: Sample, margin: float) -> tuple[float, float]:
    """Student's interval, on a log scale if few or unequal units may miss the large losses."""
    value, units = float(estimate.value), sample.effective_units()
    if score == "r2":
        return value - margin, min(value + margin, 1.0)
    is_positive = value > 0 and estimate.influence.min() + value >= -ROUNDING * value
    is_uneven = sample.groups is None and units < EVEN * sample.cases.sum()
    if is_positive and (units < MANY_UNITS or is_uneven):
        with np.errstate(over="ignore"):
            return value * math.exp(-margin / value), value * float(np.exp(margin / value))
    return max(value - margin, 0.0) if is_positive else value - margin, value + margin


def _most_trials(score: str, sample: Sample, class_sizes: Float[np.ndarray, " k"]) -> float:
    """A cap on the trials, since a model may be right by luck on the rows that count most."""
    rows = dataclasses.replace(sample, groups=None).effective_units()
    if score == "average_precision":
        return class_sizes.min()
    if score in ("balanced_error", *AREAS) and len(class_sizes) > 1:
        of_a_group = math.sqrt(rows / sample.effective_units())  # Between one row and all of them.
        return len(class_sizes) ** 2 / np.sum(1 / class_sizes) * of_a_group
    return rows if score in RATES else math.inf


def wilson(rate: float, trials: float, z: float) -> tuple[float, float]:
    """Wilson's interval for a rate that was seen in a number of trials."""
    rate, total = min(max(rate, 0), 1), trials + z**2
    middle = (rate * trials + z**2 / 2) / total
    margin = z * math.sqrt(rate * (1 - rate) * trials + z**2 / 4) / total
    return min(max(middle - margin, 0.0), rate), max(min(middle + margin, 1.0), rate)


def difference(score: str, first: Estimate, second: Estimate, sample: Sample) -> dict[str, float]:
    """The second score less the first, with its interval and the p-value of no difference."""
    change, influence = second.value - first.value, second.influence - first.influence
    error = sample.standard_error(influence)
    freedom = sample.freedom(score)
    correction = 0.0
    if max(abs(change), error) <= SAME_SCORE * abs(first.value):
        change = error = 0.0
    each = influence + change
    plain = sample.groups is None and (sample.counted or np.ptp(sample.weights) == 0)
    if score in RATES and plain and np.allclose(each, np.round(each), atol=1e-4):  # McNemar.
        discordant = sample.cases @ np.abs(np.round(each))
        cases = sample.cases.sum()
        error, correction = math.sqrt(discordant) / cases, 1 / cases
    excess = max(abs(change) - correction, 0)
    statistic = excess / error if error else math.inf if excess else 0.0
    margin = float(critical_value(freedom)) * error + correction
    ends = {"ci_low": change - margin, "ci_high": change + margin}
    return {"difference": change, **ends, "p_value": float(p_value(statistic, freedom))}


def p_value(statistic: Any, freedom: Any) -> Any:
    """The two-sided p-value of Student's t, which with infinite degrees of freedom is normal."""
    return 2 * scipy.special.stdtr(np.minimum(freedom, NORMAL_FREEDOM), -np.abs(statistic))


def critical_value(freedom: Any) -> Any:
    """How many standard errors a 95% interval extends to each side."""
    return scipy.special.stdtrit(np.minimum(freedom, NORMAL_FREEDOM), UPPER_QUANTILE)
