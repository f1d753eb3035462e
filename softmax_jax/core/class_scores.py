"""Scores of classifiers that are not means over rows. Each works on NumPy and JAX arrays alike.

`shares` are the rows' weights, and sum to 1. `truth` is 1 for a row of the positive class, 0 for
another, or a proportion.
"""

from typing import Any, NamedTuple

from jaxtyping import Float

RowValues = Float[Any, " m"]
# For each class, the shares of rows that are rightly given it, that are given it, and that have
# it. Of two classes, only the positive one is counted.
Counts = Float[Any, "3 *cuts c"]


class Estimate(NamedTuple):
    """A score, and its derivative in each row's share. Its standard error follows from those."""

    value: Any
    influence: RowValues


class Ranks:
    """Sums over the rows that score higher than each row."""

    def __init__(self, scores: RowValues) -> None:
        self.xp = xp = scores.__array_namespace__()
        self._order = xp.argsort(-scores)
        falling = -scores[self._order]
        self._higher = xp.searchsorted(falling, -scores, side="left")
        self._no_lower = xp.searchsorted(falling, -scores, side="right")

    def above(self, weights: RowValues) -> RowValues:
        """The weight of the rows with a higher score."""
        return self._running(weights)[self._higher]

    def at_least(self, weights: RowValues) -> RowValues:
        """The weight of the rows with a higher or an equal score."""
        return self._running(weights)[self._no_lower]

    def _running(self, weights: RowValues) -> Float[Any, " ends"]:
        return self.xp.cumulative_sum(weights[self._order], include_initial=True)


def auc(ranks: Ranks, truth: RowValues, shares: RowValues) -> Estimate:
    """The chance that a positive row outscores a negative one, with ties counting half."""
    positive, negative = shares * truth, shares * (1 - truth)

    def share_above(weights: RowValues) -> RowValues:
        return (ranks.above(weights) + ranks.at_least(weights)) / (2 * weights.sum())

    beats, is_beaten_by = 1 - share_above(negative), share_above(positive)
    value = (positive * beats).sum() / positive.sum()
    as_positive = truth * (beats - value) / positive.sum()
    return Estimate(value, as_positive + (1 - truth) * (is_beaten_by - value) / negative.sum())


def average_precision(ranks: Ranks, truth: RowValues, shares: RowValues) -> Estimate:
    """The mean over the positive rows of the precision at each one's own score."""
    positive, flagged = shares * truth, ranks.at_least(shares)
    flagged = ranks.xp.where(flagged > 0, flagged, 1)
    precision = ranks.at_least(positive) / flagged
    value = (positive * precision).sum() / positive.sum()

    def at_most(weights: RowValues) -> RowValues:
        return weights.sum() - ranks.above(weights)

    # A row also changes the precision of every positive row that scores no higher.
    on_others = truth * at_most(positive / flagged) - at_most(positive * precision / flagged)
    return Estimate(value, (truth * (precision - value) + on_others) / positive.sum())


def f1(counts: Counts) -> Any:
    """The mean F1 of the classes that occur or are predicted."""
    hits, guessed, present = counts
    either = guessed + present
    each = 2 * hits / counts.__array_namespace__().where(either > 0, either, 1)
    return each.sum(axis=-1) / (either > 0).sum(axis=-1)


def balanced_error(counts: Counts) -> Any:
    """The mean error of the classes that occur."""
    hits, guessed, present = counts
    if counts.shape[-1] == 1:
        return (1 - hits / present + (guessed - hits) / (1 - present))[..., 0] / 2
    recall = hits / counts.__array_namespace__().where(present > 0, present, 1)
    return 1 - recall.sum(axis=-1) / (present > 0).sum(axis=-1)


def error(counts: Counts) -> Any:
    """The share of wrong predictions, for two classes."""
    hits, guessed, present = counts
    return (guessed + present - 2 * hits)[..., 0]


OF_COUNTS = {"f1": f1, "balanced_error": balanced_error, "error": error}


def best_cut(scores: RowValues, truth: RowValues, shares: RowValues, metric: str) -> Any:
    """The lowest score to call positive, for the best value of a metric. Infinity means none."""
    xp = scores.__array_namespace__()
    ranks, positive = Ranks(scores), shares * truth
    hits, guessed = (xp.append(ranks.at_least(weights), 0) for weights in (positive, shares))
    found = OF_COUNTS[metric](xp.stack([hits, guessed, 0 * hits + positive.sum()])[..., None])
    cuts = xp.append(scores, xp.inf)
    costs = -found if metric == "f1" else found
    tied = costs <= costs.min() + 4 * xp.finfo(costs.dtype).eps
    return xp.where(tied, cuts, -xp.inf).max()
