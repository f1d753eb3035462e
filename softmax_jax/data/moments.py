"""Weighted means and standard deviations of columns, in float64 whatever the data's type."""

from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.blocks import spaced_rows, sum_over_blocks

PerColumn = Float[np.ndarray, " n"]
TYPICAL_ROWS = 500  # How many rows `typical_values` looks at.
ROWS_PER_OUTLIER = 50  # It ignores one value at each extreme, and one more per this many rows.
# The mean serves as the centre only if its distance from the median is at most this many times the
# column's smallest deviation. Subtracting a more distant mean would round such deviations off.
FURTHEST_MEAN = 1e6
FILL_SIZE = 1e12  # A value this many times as large as the others is a fill value for a gap.
SMALLEST_SIZE = 1e-150  # The square of a smaller size is close to underflow.
VARIANCE_ROUNDING = 1e-14  # A variance below this share of the mean square is rounding error.


def moments(X: Any, weights: Float[np.ndarray, " m"] | None) -> tuple[PerColumn, PerColumn]:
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

    def power_sums(centre: PerColumn, power: int) -> tuple[PerColumn, PerColumn]:
        def of_block(rows: slice) -> Float[np.ndarray, "2 n"]:
            kept = weights[rows] > 0
            block, share = X[rows][kept] - centre, weights[rows][kept]
            gaps = np.isnan(block)
            block[gaps] = 0
            counts = share @ ~gaps if gaps.any() else np.full(X.shape[1], share.sum())
            return np.stack([share @ block**power, counts])

        sums, counts = sum_over_blocks(of_block, X)
        return sums, counts

    mean = np.zeros(X.shape[1])
    for _ in range(2):  # The second round removes the rounding of the first.
        sums, counts = power_sums(mean, 1)
        mean += sums / np.where(counts > 0, counts, 1)
    deviation = np.sqrt(power_sums(mean, 2)[0] / weights.sum())
    return mean, np.where(deviation > 4 * np.finfo(float).eps * np.abs(mean), deviation, 0)


def typical_values(X: Any, centred: bool) -> tuple[PerColumn | None, PerColumn]:
    """Estimate each column's centre (if `centred`) and a positive size from a sample of rows.

    Scaling by an outlier would cost the other rows their precision, so extremes are clipped. Where
    many rows hold a code such as 99999999, the centre is a median and not the mean.
    """
    if is_sparse(X):
        largest = _sparse_largest_without_fills(X)
        return _sparse_centre(X) if centred else None, np.where(largest > SMALLEST_SIZE, largest, 1)
    sample = np.sort(np.asarray(spaced_rows(X, TYPICAL_ROWS), np.float64, order="F"), axis=0)
    present = np.count_nonzero(~np.isnan(sample), axis=0)

    def quantile(rank: np.ndarray) -> PerColumn:
        return np.nan_to_num(np.take_along_axis(sample, rank[None], axis=0)[0])

    skipped = np.where(present > 4, 1 + present // ROWS_PER_OUTLIER, 0)
    centre = median_without_fills(sample) * centred
    clipped = np.clip(sample, quantile(skipped), quantile(present - 1 - skipped))
    deviations = np.nan_to_num(clipped - centre)
    size = np.abs(deviations).max(axis=0)
    size = np.where(size > 0, size, np.nan_to_num(np.abs(sample - centre)).max(axis=0))
    size = np.minimum(size, _largest_without_fills(abs(deviations)))
    finest = np.where(deviations == 0, np.inf, abs(deviations)).min(axis=0)
    to_mean = deviations.mean(axis=0)
    centre += np.where(abs(to_mean) <= FURTHEST_MEAN * finest, to_mean, 0)
    return centre if centred else None, np.where(size > SMALLEST_SIZE, size, 1)


def median_without_fills(sample: Float[np.ndarray, "r n"]) -> PerColumn:
    """The median of each sorted column, which may end in NaN.

    Where most rows hold a huge fill value such as 1e20, it is the median of the other rows.
    Subtracting the fill value would leave them no digits.
    """
    present = np.count_nonzero(~np.isnan(sample), axis=0)
    median = np.nan_to_num(np.take_along_axis(sample, present[None] // 2, axis=0)[0])
    small = abs(sample) < abs(median) / FURTHEST_MEAN
    distinct = (np.diff(sample, axis=0, prepend=np.nan) != 0) & ~np.isnan(sample)
    filled = np.sum(distinct & small, axis=0) > np.sum(distinct & ~small, axis=0)
    for column in np.flatnonzero(filled):
        median[column] = np.quantile(sample[small[:, column], column], 0.5, method="higher")
    return median


def median_of_different(distances: Float[np.ndarray, "r n"]) -> PerColumn:
    """The median of each column's different values above 0, or 0 if it has none.

    A fill value counts once, however many rows hold it.
    """
    distances = np.sort(distances, axis=0)
    ranks = np.cumsum(np.diff(distances, axis=0, prepend=0) > 0, axis=0)
    return np.take_along_axis(distances, np.argmax(2 * ranks >= ranks[-1], axis=0)[None], 0)[0]


def _largest_without_fills(distances: Float[np.ndarray, "r n"]) -> PerColumn:
    """The largest distance in each column, ignoring fill values. It is infinite if all are 0."""
    ordinary = distances / FILL_SIZE <= median_of_different(distances)
    largest = np.where(ordinary, distances, 0).max(axis=0)
    return np.where(largest > 0, largest, np.inf)


def _sparse_largest_without_fills(X: Any) -> PerColumn:
    """Likewise for a sparse matrix, where a fill value is far above the geometric mean size."""
    columns = X.indices[X.data != 0]
    sizes = abs(X.data[X.data != 0].astype(np.float64))
    counts = np.maximum(np.bincount(columns, minlength=X.shape[1]), 1)
    typical = np.exp(np.bincount(columns, np.log(sizes), X.shape[1]) / counts)
    largest = np.zeros(X.shape[1])
    np.maximum.at(largest, columns, np.where(sizes / FILL_SIZE <= typical[columns], sizes, 0))
    return largest


def _sparse_centre(X: Any) -> PerColumn:
    mean, _ = moments(X, None)
    finest = np.full(X.shape[1], np.inf)
    np.minimum.at(finest, X.indices, np.where(X.data == 0, np.inf, abs(X.data)))
    return np.where(abs(mean) <= FURTHEST_MEAN * finest, mean, 0)
