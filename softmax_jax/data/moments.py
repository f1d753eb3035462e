"""Weighted means and standard deviations of columns, in float64 whatever the data's type."""

from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.data.dataset import is_sparse, row_blocks, spaced_rows
from softmax_jax.runtime import hosts

Columns = Float[np.ndarray, " n"]
TYPICAL_ROWS = 500
MOST_LOST = 1e6  # How many times a column's finest detail its mean may lie from the median.


def moments(X: Any, weights: Float[np.ndarray, " m"] | None) -> tuple[Columns, Columns]:
    """The mean and the standard deviation (ddof 0) that each column has once NaN is set to its
    mean.

    Rows of weight 0 are never read. A constant column gets a deviation of exactly 0.
    """
    weights = np.ones(X.shape[0]) if weights is None else weights
    if is_sparse(X):
        kept, share = X[weights > 0].astype(np.float64), weights[weights > 0] / weights.sum()
        mean, square = share @ kept, share @ kept.power(2)
        return mean, np.sqrt(np.where(square - mean**2 > 1e-14 * square, square - mean**2, 0))

    def total(centre: Columns, power: int) -> tuple[Columns, Columns]:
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
        sums, counts = total(mean, 1)
        mean += sums / np.where(counts > 0, counts, 1)
    deviation = np.sqrt(total(mean, 2)[0] / weights.sum())
    return mean, np.where(deviation > 4 * np.finfo(float).eps * np.abs(mean), deviation, 0)


def typical_values(X: Any, centred: bool) -> tuple[Columns | None, Columns]:
    """A rough centre (if wanted) and a positive size about it for each column, from some rows.

    No outlier may cost the other rows their digits. So the extreme rows are left out, and where
    many rows hold a code such as 99999999, the centre is the median and not the mean.
    """
    if is_sparse(X):
        largest = abs(X).max(axis=0).toarray().ravel().astype(np.float64)
        return _sparse_centre(X) if centred else None, np.where(largest > 1e-150, largest, 1)
    sample = np.sort(np.asarray(spaced_rows(X, TYPICAL_ROWS), np.float64), axis=0)
    present = np.count_nonzero(~np.isnan(sample), axis=0)

    def quantile(rank: np.ndarray) -> Columns:
        return np.nan_to_num(np.take_along_axis(sample, rank[None], axis=0)[0])

    skipped = np.where(present > 4, 1 + present // 50, 0)
    centre = quantile(present // 2) * centred
    usual = np.nan_to_num(
        np.clip(sample, quantile(skipped), quantile(present - 1 - skipped)) - centre
    )
    size = np.abs(usual).max(axis=0)
    size = np.where(size > 0, size, np.nan_to_num(np.abs(sample - centre)).max(axis=0))
    finest, to_mean = np.where(usual == 0, np.inf, abs(usual)).min(axis=0), usual.mean(axis=0)
    centre += np.where(abs(to_mean) <= MOST_LOST * finest, to_mean, 0)
    return centre if centred else None, np.where(size > 1e-150, size, 1)


def _sparse_centre(X: Any) -> Columns:
    mean, finest = moments(X, None)[0], np.full(X.shape[1], np.inf)
    np.minimum.at(finest, X.indices, np.where(X.data == 0, np.inf, abs(X.data)))
    return np.where(abs(mean) <= MOST_LOST * finest, mean, 0)
