"""Weighted means and standard deviations of columns, in float64 whatever the data's type."""

from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.data.dataset import is_sparse, row_blocks, spaced_rows
from softmax_jax.runtime import hosts

Columns = Float[np.ndarray, " n"]
TYPICAL_ROWS = 500  # How many rows `typical_values` looks at.
ROWS_PER_OUTLIER = 50  # It ignores one value at each extreme, and one more per this many rows.
# The mean is the centre only if it is within this many of the column's smallest deviations from
# the median. Subtracting a mean that is further away would round those deviations off.
FURTHEST_MEAN = 1e6
SMALLEST_SIZE = 1e-150  # The square of a smaller size is close to underflow.
VARIANCE_ROUNDING = 1e-14  # A variance below this share of the mean square is rounding error.


def moments(X: Any, weights: Float[np.ndarray, " m"] | None) -> tuple[Columns, Columns]:
    """Each column's mean and standard deviation (ddof 0), with NaN counted as the mean.

    Rows of weight 0 are never read. A constant column gets a deviation of exactly 0.
    """
    weights = np.ones(X.shape[0]) if weights is None else weights
    if is_sparse(X):
        kept = X[weights > 0].astype(np.float64)
        share = weights[weights > 0] / weights.sum()
        mean, square = share @ kept, share @ kept.power(2)
        variance = square - mean**2
        return mean, np.sqrt(np.where(variance > VARIANCE_ROUNDING * square, variance, 0))

    def power_sums(centre: Columns, power: int) -> tuple[Columns, Columns]:
        sums, counts = np.zeros(X.shape[1]), np.zeros(X.shape[1])
        for rows in row_blocks(X, own=True):
            kept = weights[rows] > 0
            block, share = X[rows][kept] - centre, weights[rows][kept]
            gaps = np.isnan(block)
            block[gaps] = 0
            sums += share @ block**power
            counts += share @ ~gaps if gaps.any() else share.sum()
        return hosts.summed(sums), hosts.summed(counts)

    mean = np.zeros(X.shape[1])
    for _ in range(2):  # The second round removes the rounding of the first.
        sums, counts = power_sums(mean, 1)
        mean += sums / np.where(counts > 0, counts, 1)
    deviation = np.sqrt(power_sums(mean, 2)[0] / weights.sum())
    return mean, np.where(deviation > 4 * np.finfo(float).eps * np.abs(mean), deviation, 0)


def typical_values(X: Any, centred: bool) -> tuple[Columns | None, Columns]:
    """Estimate each column's centre (if `centred`) and a positive size from a sample of rows.

    Scaling by an outlier would cost the other rows their precision, so extremes are clipped. Where
    many rows hold a code such as 99999999, the centre is the median and not the mean.
    """
    if is_sparse(X):
        largest = abs(X).max(axis=0).toarray().ravel().astype(np.float64)
        return _sparse_centre(X) if centred else None, np.where(largest > SMALLEST_SIZE, largest, 1)
    sample = np.sort(np.asarray(spaced_rows(X, TYPICAL_ROWS), np.float64), axis=0)
    present = np.count_nonzero(~np.isnan(sample), axis=0)

    def quantile(rank: np.ndarray) -> Columns:
        return np.nan_to_num(np.take_along_axis(sample, rank[None], axis=0)[0])

    skipped = np.where(present > 4, 1 + present // ROWS_PER_OUTLIER, 0)
    centre = quantile(present // 2) * centred
    clipped = np.clip(sample, quantile(skipped), quantile(present - 1 - skipped))
    deviations = np.nan_to_num(clipped - centre)
    size = np.abs(deviations).max(axis=0)
    size = np.where(size > 0, size, np.nan_to_num(np.abs(sample - centre)).max(axis=0))
    finest = np.where(deviations == 0, np.inf, abs(deviations)).min(axis=0)
    to_mean = deviations.mean(axis=0)
    centre += np.where(abs(to_mean) <= FURTHEST_MEAN * finest, to_mean, 0)
    return centre if centred else None, np.where(size > SMALLEST_SIZE, size, 1)


def _sparse_centre(X: Any) -> Columns:
    mean, _ = moments(X, None)
    finest = np.full(X.shape[1], np.inf)
    np.minimum.at(finest, X.indices, np.where(X.data == 0, np.inf, abs(X.data)))
    return np.where(abs(mean) <= FURTHEST_MEAN * finest, mean, 0)
