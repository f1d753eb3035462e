"""Find totals, subtotals and means by arithmetic, so that the table's language does not matter.

Evidence is measured in digits, as −log₁₀ of a probability. A row has three digits of evidence if
one ordinary row in a thousand would come as close to the sum by chance. So the rows 1, 2, 3 give no
evidence. A label such as "Total" lowers the evidence that is needed, but is never enough alone.
"""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

RowMask = Bool[np.ndarray, " m"]
RowIndices = Int[np.ndarray, " _"]

# The digits that a row needs: with a label, without one, and as one of a series of subtotals.
LABELLED_DIGITS, UNLABELLED_DIGITS, SUBTOTAL_DIGITS = 2, 4, 1.5
SERIES_DIGITS = 10  # The digits that a whole series of unlabelled subtotals needs.
MISMATCH_DIGITS = -0.5  # A cell that is not the sum costs little, as it may be a year or a price.
MAX_DECIMALS = 6
ROUNDING = 0.02  # A sum may be off by this share, as the numbers above it may have been rounded.
MIN_ROWS = 5  # An unlabelled total must sum at least this many rows.
MAX_SUMMARY_ROWS = 8  # How many rows of statistics, such as quartiles, may stand at one end.
LEVEL_SHARE = 0.2  # A word in more than this share of the rows is a level and not a label.
MAX_NESTING = 3  # How deeply subtotals may be nested.
SIZE_RATIO = 3  # A labelled row this many times as large as any other is a total, even if outdated.
# A subtotal is sought among the next few rows, then among many, and then among the outliers.
WINDOWS = (128, 4096)
OUTLIER_RATIO = 200  # An outlier has a value of this many times its column's mean.
SAMPLE_ROWS = 200
RUNNING = ("sums", "squares", "terms", "gaps")
LARGEST_SQUARED, SUM_ERROR = 1e100, 1e-9  # Squares must not overflow, and their sums are rounded.


def summary_rows(
    values: Float[np.ndarray, "m c"], labels: Sequence[RowMask], ordinary: RowMask
) -> RowIndices:
    """The rows that hold the sums or the means of others.

    Args:
        values: The table's numbers, with NaN for any other cell.
        labels: For each of some columns, the rows in which it has a word such as "Total".
        ordinary: The rows that have a common level of a category, and so may equal the mean and
            still be data.
    """
    is_data = np.ones(len(values), bool)
    while len(rows := np.flatnonzero(is_data)) > 2:
        own = slice(None) if is_data.all() else rows
        table = _Table.of(values[own], [mask[own] for mask in labels], ordinary[own])
        if not len(found := _innermost_summaries(table)):
            break
        is_data[rows[found]] = False
    return np.flatnonzero(~is_data)


class _Match(NamedTuple):
    """For each of some rows, its digits of evidence, and whether all its numbers agree."""

    digits: Float[np.ndarray, " r"]
    whole: Bool[np.ndarray, " r"]


@dataclasses.dataclass(frozen=True)
class _Table:
    """Numbers with their running sums, so that any run of rows is added up in one step.

    Attributes:
        sums: Row i holds the sums of the first i rows.
        squares: Row i holds the sums of their squares.
        terms: Row i counts the values in the first i rows that are not 0.
        gaps: Row i counts the missing values in the first i rows.
        step: What each column's values are multiples of.
        weight: How much each column's evidence counts.
        spread: Each column's mean distance from its median.
        second_largest: Each column's second largest absolute value.
        outliers: The rows that are large enough to be the sum of thousands.
    """

    values: Float[np.ndarray, "m c"]
    labels: Sequence[RowMask]
    ordinary: RowMask
    sums: np.ndarray
    squares: np.ndarray
    terms: np.ndarray
    gaps: np.ndarray
    step: Float[np.ndarray, " c"]
    weight: Float[np.ndarray, " c"]
    spread: Float[np.ndarray, " c"]
    second_largest: Float[np.ndarray, " c"]
    outliers: RowMask

    @classmethod
    def of(
        cls, values: Float[np.ndarray, "m c"], labels: Sequence[RowMask], ordinary: RowMask
    ) -> "_Table":
        gaps = ~np.isfinite(values)
        plain = np.where(gaps, 0, values)
        sizes = abs(plain)
        sample = plain[1 : -1 : 1 + len(plain) // SAMPLE_ROWS]
        return cls(
            values,
            labels,
            ordinary,
            sums=_running(plain, np.float64),
            squares=_running(np.fmin(sizes, LARGEST_SQUARED) ** 2, np.float64),
            terms=_running(plain != 0, np.int32),
            gaps=_running(gaps, np.int32),
            step=_steps(sample),
            weight=_column_weights(sample),
            spread=abs(sample - np.median(sample, axis=0)).mean(axis=0),
            second_largest=np.partition(sizes, -2, axis=0)[-2],
            outliers=(sizes > OUTLIER_RATIO * sizes.mean(axis=0)).any(axis=1),
        )

    def __len__(self) -> int:
        return len(self.values)

    def upside_down(self) -> "_Table":
        """The rows in reverse order, so that a total above its rows now stands below them."""
        by_row = {name: getattr(self, name)[::-1] for name in ("values", "ordinary", "outliers")}
        running = {name: -getattr(self, name)[::-1] for name in RUNNING}
        labels = [mask[::-1] for mask in self.labels]
        return dataclasses.replace(self, **by_row, **running, labels=labels)

    def match(
        self, rows: RowIndices, start: RowIndices | int, stop: RowIndices | int, means: bool
    ) -> _Match:
        """How well each row is the sum, or with `means` also the mean, of those from `start` on."""
        start, stop = np.broadcast_to(start, rows.shape), np.broadcast_to(stop, rows.shape)
        sums, squares, terms, gaps = (
            getattr(self, name)[stop] - getattr(self, name)[start] for name in RUNNING
        )
        values = self.values[rows]
        with np.errstate(all="ignore"):
            error = abs(values - sums)
            agrees = error <= ROUNDING * abs(values)
            # In a series that doubles, such as doses, each value is near the sum of all before it.
            scale = np.fmin(abs(values), abs(values - 2 * self.values[stop - 1]))
            digits = _digits(scale, np.fmax(2 * error, self.step))
            digits += 2 * _digits(abs(values), self.second_largest)  # Few rows exceed all others.
            # A code such as −999 is near the sum of an earlier one and some small numbers.
            excess = squares / values**2 - 1
            repeats_a_term = (excess > -SUM_ERROR) & (excess < ROUNDING)
            digits = np.where((terms >= 2) & ~repeats_a_term, digits, 0)
            digits = np.where(agrees, digits, MISMATCH_DIGITS)
            if means:
                count = (stop - start)[:, None] - gaps
                error, unit = abs(values - sums / count), self._unit(values)
                is_mean = (count >= 2) & (error <= (unit + self.step / count**0.5) / 2) & ~agrees
                digits = np.where(is_mean, _digits(self.spread, np.fmax(2 * error, unit)), digits)
                agrees |= is_mean
        filled = np.isfinite(values)
        whole = (agrees | ~filled).all(axis=1) & (filled & (values != 0)).any(axis=1)
        return _Match(np.where(filled, digits, 0) @ self.weight, whole)

    def are_statistics(self, rows: RowIndices, stop: int) -> Bool[np.ndarray, " r"]:
        """Whether each row is the count, the spread or a quartile of the rows before `stop`."""
        body, values = self.values[:stop], self.values[rows]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Empty columns.
            variances = np.array([np.nanvar(body, axis=0, ddof=lost) for lost in (0, 1)])
            quartiles = np.nanpercentile(body, [0, 25, 50, 75, 100], axis=0)
            known = np.vstack([np.isfinite(body).sum(axis=0), variances, variances**0.5, quartiles])
            differ = abs(values - known[:, None]) > self._unit(values) / 2
        return (~differ).all(axis=2).any(axis=0) & np.isfinite(values).any(axis=1)

    def precision(self, rows: RowIndices) -> Float[np.ndarray, " r"]:
        """The digits of evidence if each row equals a statistic. A 0 is none."""
        values = self.values[rows]
        digits = _digits(self.spread, self._unit(values))
        return np.where(np.isfinite(values) & (values != 0), digits, 0) @ self.weight

    def _unit(self, values: np.ndarray) -> np.ndarray:
        """What each value was rounded to: its column's step, or else its own last decimal."""
        unit = np.full(values.shape, 10.0**-MAX_DECIMALS)
        for coarser in (*10.0 ** np.arange(1 - MAX_DECIMALS, 1), self.step):
            is_multiple = abs(values / coarser - np.round(values / coarser)) < 1e-6
            unit = np.where(is_multiple, coarser, unit)
        return unit


def _running(values: np.ndarray, dtype: type) -> np.ndarray:
    sums: np.ndarray = np.zeros((len(values) + 1, values.shape[1]), dtype, order="F")
    np.cumsum(values, axis=0, dtype=dtype, out=sums[1:])
    return sums


def _steps(sample: Float[np.ndarray, "m c"]) -> Float[np.ndarray, " c"]:
    """The greatest common divisor of each column, or if values recur the least gap between two."""
    millionths = np.round(sample.clip(-1e12, 1e12) * 10**MAX_DECIMALS).astype(np.int64)
    divisors = np.gcd.reduce(millionths, axis=0).clip(1) / 10**MAX_DECIMALS
    ordered = np.sort(sample, axis=0)
    gaps = np.diff(ordered, axis=0)
    least = np.min(gaps, axis=0, where=gaps > 0, initial=np.inf)
    recur = np.isfinite(least) & ((gaps == 0) & (ordered[1:] != 0)).any(axis=0)
    return np.where(recur, np.fmax(divisors, least), divisors)


def _column_weights(sample: Float[np.ndarray, "m c"]) -> Float[np.ndarray, " c"]:
    """1 for a column of its own, and 1/k for each of k that rise and fall together."""
    ranks = sample.argsort(axis=0).argsort(axis=0) - (len(sample) - 1) / 2
    correlations = ranks.T @ ranks / max(ranks[:, 0] @ ranks[:, 0], 1)
    np.fill_diagonal(correlations, 0)
    correlations *= 1 - 1 / len(sample)  # A few rows are often in one order by chance.
    return 1 / (1 + (correlations**8).sum(axis=0))


def _digits(large: np.ndarray, small: np.ndarray) -> np.ndarray:
    return np.log10(np.fmax(large / small, 1)).clip(max=MAX_DECIMALS)


def _innermost_summaries(table: _Table) -> RowIndices:
    """Find summaries of data rows. Once they are removed, the next level of totals adds up."""
    upside_down = table.upside_down()
    for find in (_labelled_subtotals, _series_of_subtotals, _last_rows):
        if len(found := find(table)):
            return found
        if len(found := find(upside_down)):
            return len(table) - 1 - found
    return _scattered_totals(table)


def _scattered_totals(table: _Table) -> RowIndices:
    """Rows that add up to all others wherever they stand, as after sorting or in a block.

    They are the largest row, or all with a label. Subtotals and their total make twice the sum.
    """
    values = np.nan_to_num(table.values, posinf=0, neginf=0)
    large_cells = np.sum(abs(values) > SIZE_RATIO * table.second_largest, axis=1)
    largest = (np.arange(len(table)) == large_cells.argmax()) & large_cells.any()
    candidates = [
        *((mask, LABELLED_DIGITS) for mask in table.labels),
        (largest, UNLABELLED_DIGITS),
    ]
    for mask, needed in candidates:
        if not 0 < SIZE_RATIO * mask.sum() <= np.sum(~mask) or len(table) <= MIN_ROWS:
            continue
        own = values[mask].sum(axis=0)
        rest = table.sums[-1] - own
        for times in range(1, min(mask.sum(), MAX_NESTING) + 1):
            error = abs(own - times * rest)
            digits = _digits(abs(rest), np.fmax(2 * error, table.step))
            digits = np.where(error <= ROUNDING**2 * abs(own), digits, MISMATCH_DIGITS * (own != 0))
            if digits @ table.weight >= needed:
                return np.flatnonzero(mask)
    return np.zeros(0, int)


def _labelled_subtotals(table: _Table) -> RowIndices:
    """Labelled rows that sum up those since the last label, unless most rows so labelled do not."""
    for mask in table.labels:
        rows = np.flatnonzero(mask)
        starts = np.append(0, rows + 1)[:-1]
        rows, starts = rows[starts < rows], starts[starts < rows]
        digits, whole = table.match(rows, starts, rows, means=True)
        holds = whole | (digits >= LABELLED_DIGITS)
        is_last = len(rows) == 1 and rows[0] >= len(table) - MAX_SUMMARY_ROWS
        if (
            2 * holds.sum() >= len(rows)
            and digits[holds].sum() >= UNLABELLED_DIGITS
            and not is_last
        ):
            return rows[holds]
    return np.zeros(0, int)


def _series_of_subtotals(table: _Table) -> RowIndices:
    """Rows that each sum up those since the last, with any label or none."""
    outliers = np.flatnonzero(table.outliers)
    found: list[int] = []
    evidence, after = 0.0, 0
    while subtotal := _next_subtotal(table, after, outliers):
        start, row, digits = subtotal
        first, second = table.values[after : after + 2]
        if start == after + 2 and np.array_equal(first, second, equal_nan=True):
            found.append(after + 1)  # The subtotal of a single row.
        found.append(row)
        evidence, after = evidence + digits, row + 1
    reaches_end = after >= len(table) - MAX_NESTING
    enough = max(SERIES_DIGITS, 0 if reaches_end else UNLABELLED_DIGITS * len(found))
    return np.array(found if len(found) > 1 and evidence >= enough else [], int)


def _next_subtotal(
    table: _Table, after: int, outliers: RowIndices
) -> tuple[int, int, float] | None:
    """Its first row, its own row and its digits. Totals of a higher level may come before it."""
    near = (np.arange(after, min(after + window, len(table))) for window in WINDOWS)
    for candidates in (*near, outliers):
        for start in range(after, after + MAX_NESTING):
            rows = candidates[candidates >= start + 2]
            digits = table.match(rows, start, rows, means=False).digits
            if len(rows) and digits.max() >= SUBTOTAL_DIGITS:
                return start, int(rows[digits.argmax()]), float(digits.max())
    return None


def _last_rows(table: _Table) -> RowIndices:
    """The sum or the mean of all rows, and other statistics that stand beside it."""
    found, best = np.zeros(0, int), -np.inf
    for stop in range(len(table) - 1, max(len(table) - 1 - MAX_SUMMARY_ROWS, 1), -1):
        rows = np.arange(stop, len(table))
        sums, means = (table.match(rows, 0, stop, means) for means in (False, True))
        labelled = np.zeros(len(rows), bool)
        for mask in table.labels:  # A word that many rows have is a level, such as "Average".
            is_level = mask.sum() > MAX_SUMMARY_ROWS or mask[:stop].mean() > LEVEL_SHARE
            labelled |= mask[rows] & ~np.bool_(is_level)
        is_mean = means.whole & ~table.ordinary[rows]
        digits = np.where(labelled | is_mean, means.digits, sums.digits)
        sure = (digits >= UNLABELLED_DIGITS) & (stop >= MIN_ROWS)
        several = np.isfinite(table.values[rows]).sum(axis=1) > 1
        sure |= labelled & (digits >= np.where(means.whole & several, 1, LABELLED_DIGITS))
        sure |= labelled & (stop >= MIN_ROWS) & _are_as_large_as_sums(table, rows)
        if (sure.any() or labelled[0]) and digits.max() > best:
            statistics = table.are_statistics(rows, stop) if not sure.all() else sure
            sure |= labelled & statistics & (table.precision(rows) >= LABELLED_DIGITS)
            if sure.any() and statistics[: sure.argmax()].all():
                found, best = rows[sure | statistics], digits.max()
    return found


def _are_as_large_as_sums(table: _Table, rows: RowIndices) -> Bool[np.ndarray, " r"]:
    """Whether each row is far above all others, but not far above their sum."""
    sizes = abs(table.values[rows])
    sums = abs(table.sums[rows[0]] - table.sums[0])
    is_like_sum = (sizes > SIZE_RATIO * table.second_largest) & (sizes < SIZE_RATIO * sums)
    return 2 * is_like_sum.sum(axis=1) > np.isfinite(sizes).sum(axis=1)
