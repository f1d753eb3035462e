"""95% intervals for scores, and for the difference between two models' scores on the same rows.

docs/evaluation.md names the method for each score.
"""

import dataclasses
import math

import numpy as np
from jaxtyping import Float, Int

from softmax_jax.core.class_scores import Estimate

Rows = Float[np.ndarray, " m"]

UPPER_QUANTILE, NORMAL_REACH = 0.975, 1.959963984540054
NO_SPREAD = 1e-7  # A rate's standard error below this is rounding.
ROUNDING = 1e-12  # Of a score. Two models that differ by less are the same.
AREAS = ("auc", "roc_auc")
RATES = ("error", "top5_error")
CLASS_RATES = ("balanced_error", "f1", "average_precision", *AREAS)
NOT_NEGATIVE = ("log_loss", "mse", "mae", "deviance")


@dataclasses.dataclass(frozen=True)
class Sample:
    """How some scored rows count as evidence.

    Attributes:
        weights: They are taken as sampling weights, which never overstates the evidence.
        groups: Numbered from 0. The rows of a group count as one observation.
    """

    weights: Rows
    groups: Int[np.ndarray, " m"] | None = None

    @classmethod
    def of(cls, rows: int, weights: np.ndarray | None, groups: np.ndarray | None) -> "Sample":
        """From a data set's own weights and groups."""
        numbered = None if groups is None else np.unique(groups, return_inverse=True)[1]
        return cls(np.ones(rows) if weights is None else weights, numbered)

    @property
    def shares(self) -> Rows:
        """Each row's share of the weight."""
        return self.weights / self.weights.sum()

    @property
    def units(self) -> int:
        """The number of independent observations."""
        return int(np.count_nonzero(self._by_unit(self.shares)))

    def effective_units(self, among: Rows | float = 1.0) -> float:
        """Kish's number of equally weighted observations, among some of the rows."""
        shares = self._by_unit(self.shares * among)
        return float(shares.sum() ** 2 / np.sum(shares**2)) if shares.any() else 0.0

    def standard_error(self, influence: Rows) -> float:
        """That of a score on which the rows have this influence."""
        parts, units = self._by_unit(self.shares * influence), self.units
        return math.sqrt(np.sum(parts**2) * units / (units - 1)) if units > 1 else math.nan

    def freedom(self, score: str) -> float:
        """The degrees of freedom for a score's standard error."""
        by_normal = self.groups is None and score in RATES + CLASS_RATES
        return math.inf if by_normal else self.units - 1

    def _by_unit(self, values: Rows) -> Float[np.ndarray, " units"]:
        return values if self.groups is None else np.bincount(self.groups, values)


def interval(score: str, estimate: Estimate, sample: Sample, rarest: float) -> tuple[float, float]:
    """The interval of a score with this name. `rarest` counts the rows of the smallest class."""
    value, error = float(estimate.value), sample.standard_error(estimate.influence)
    reach = reach_of(sample.freedom(score))
    if not math.isfinite(value + error):
        return math.nan, math.nan
    if score in RATES + CLASS_RATES and error < NO_SPREAD:  # A perfect score is no certainty.
        return wilson(value, sample.effective_units() if score in RATES else rarest, reach)
    if score in RATES + CLASS_RATES and score not in AREAS:
        trials = 1 + value * (1 - value) / error**2
        # A few positive rows hide most of the spread of their own precisions.
        return wilson(value, min(trials, rarest) if score == "average_precision" else trials, reach)
    lowest = 0.0 if score in NOT_NEGATIVE + AREAS else -math.inf
    highest = 1.0 if score in ("r2", *AREAS) else math.inf
    return max(value - reach * error, lowest), min(value + reach * error, highest)


def wilson(rate: float, trials: float, reach: float = NORMAL_REACH) -> tuple[float, float]:
    """Wilson's interval for a rate that was seen in so many trials."""
    rate, total = min(max(rate, 0), 1), trials + reach**2
    middle = (rate * trials + reach**2 / 2) / total
    margin = reach * math.sqrt(rate * (1 - rate) * trials + reach**2 / 4) / total
    return min(max(middle - margin, 0.0), rate), max(min(middle + margin, 1.0), rate)


def difference(score: str, first: Estimate, second: Estimate, sample: Sample) -> dict[str, float]:
    """The second score less the first, with its interval and the p-value of no difference."""
    from scipy.special import ndtr, stdtr

    change, influence = second.value - first.value, second.influence - first.influence
    error, freedom, correction = sample.standard_error(influence), sample.freedom(score), 0.0
    if max(abs(change), error) <= ROUNDING * abs(first.value):
        change = error = 0.0
    each = influence + change
    plain = sample.groups is None and np.ptp(sample.weights) == 0
    if score in RATES and plain and np.allclose(each, np.round(each), atol=1e-4):  # McNemar.
        error, correction = math.sqrt(np.abs(np.round(each)).sum()) / len(each), 1 / len(each)
    excess = max(abs(change) - correction, 0)
    statistic = excess / error if error else math.inf if excess else 0.0
    tail = ndtr(-statistic) if math.isinf(freedom) else stdtr(freedom, -statistic)
    margin = reach_of(freedom) * error + correction
    ends = {"ci_low": change - margin, "ci_high": change + margin}
    return {"difference": change, **ends, "p_value": float(2 * tail)}


def reach_of(freedom: float) -> float:
    """How many standard errors an interval reaches to each side."""
    if math.isinf(freedom):
        return NORMAL_REACH
    from scipy.special import stdtrit

    return float(stdtrit(freedom, UPPER_QUANTILE))
