"""What a table's columns looked like in training, and notes on new data that is unlike that."""

import dataclasses

import numpy as np
from jaxtyping import Float

from softmax_jax.data.blocks import spaced_rows
from softmax_jax.data.checks.missing_codes import codes_among, looks_like_code
from softmax_jax.data.checks.named import with_named_columns
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features
from softmax_jax.data.features.typed_columns import TypedColumns
from softmax_jax.data.spelling import MOST_NOTES_ALIKE, abridged, capped

PerColumn = Float[np.ndarray, " columns"]

SAMPLED_ROWS = 2000  # Medians are taken over at most this many rows.
# A column is newly empty if its share of gaps has grown by this much, in at least this many rows.
GROWTH_OF_GAPS, LEAST_ROWS = 0.5, 5
# A column is far out if this share of its rows lie a whole training range beyond that range, or
# if any lies this many ranges beyond it, or if most lie this part of a range beyond it.
FAR_SHARE, VERY_FAR, OUTSIDE = 0.1, 50, 0.2
# It is in another unit if it has this many nonzero values, and their size changed by this factor.
LEAST_SIZED, OTHER_UNIT = 20, 20


@dataclasses.dataclass(frozen=True)
class Profile:
    """Statistics of each column of a table. They are NaN where they do not apply.

    Attributes:
        low: The smallest value.
        high: The largest value.
        size: The median of the absolute values that are not 0.
        gaps: The share of rows that have no value.
    """

    low: PerColumn
    high: PerColumn
    size: PerColumn
    gaps: PerColumn

    @classmethod
    def of(cls, data: Dataset, features: Features) -> "Profile | None":
        """The profile of some rows, if they are a table of these features."""
        typed = TypedColumns.of((with_named_columns(data) or data).X, features.columns)
        return None if typed is None else cls._of_columns(typed)

    @classmethod
    def _of_columns(cls, typed: TypedColumns) -> "Profile":
        low, high, size, gaps = np.full((4, len(typed.columns)), np.nan)
        if places := [j for j, column in enumerate(typed.columns) if column.is_quantity]:
            numbers = np.array([typed.numbers[typed.columns[j].name] for j in places]).T
            low[places], high[places] = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
            gaps[places] = np.isnan(numbers).sum(axis=0) / typed.rows
            size[places] = _median_sizes(spaced_rows(numbers, SAMPLED_ROWS))
        for place, column in enumerate(typed.columns):
            if column.has_levels:
                gaps[place] = typed.levels[column.name].gaps.sum() / typed.rows
            elif column.words:
                gaps[place] = typed.texts[column.name].count("") / typed.rows
        return cls(low, high, size, gaps)

    def notes(self, data: Dataset, features: Features) -> list[str]:
        """Notes on columns that are newly empty, or far outside their training range."""
        table = with_named_columns(data) or data
        if (typed := TypedColumns.of(table.X, features.columns)) is None:
            return []
        now = self._of_columns(typed)
        found = _unknown_words(typed) | self._ranges(now, typed) | self._gaps(now, typed)
        notes = [f"Column {name!r} of {table.name} {text}" for name, text in found.items()]
        others = abridged(map(repr, list(found)[MOST_NOTES_ALIKE:]), 10)
        return capped(notes, f"columns are unlike those of training: {others}")

    def _gaps(self, now: "Profile", typed: TypedColumns) -> dict[str, str]:
        counts = np.round(now.gaps * typed.rows)
        enough = (self.gaps == 0) | (counts >= LEAST_ROWS)
        return {
            typed.columns[j].name: f"is empty in {counts[j]:,.0f} of {typed.rows:,} rows, against "
            f"{self.gaps[j]:.0%} in training. The predictions for those rows do without it."
            for j in np.flatnonzero(enough & (now.gaps - self.gaps >= GROWTH_OF_GAPS))
        }

    def _ranges(self, now: "Profile", typed: TypedColumns) -> dict[str, str]:
        if not typed.numbers:
            return {}
        span = np.where(self.high > self.low, self.high - self.low, np.nan)
        ratio = now.size / self.size
        resized = (ratio >= OTHER_UNIT) | (ratio <= 1 / OTHER_UNIT)
        doubtful = resized | (np.fmax(self.low - now.low, now.high - self.high) > OUTSIDE * span)
        for j in np.flatnonzero((now.low < self.low) | (now.high > self.high)):
            doubtful[j] |= looks_like_code(now.low[j]) or looks_like_code(now.high[j])
        found, most_rows = {}, max(typed.rows / 2, LEAST_ROWS)
        for j in np.flatnonzero(doubtful):
            column = typed.columns[j]
            values = typed.numbers[column.name]
            beyond = np.fmax(self.low[j] - values, values - self.high[j]) / span[j]
            known = f"{column.shown(self.low[j])} to {column.shown(self.high[j])}"
            new_codes = [c for c in codes_among(values, 1) if not self.low[j] <= c <= self.high[j]]
            moved = column.kind != "date" and np.sum(beyond > OUTSIDE) > most_rows
            far = (beyond > (OUTSIDE if moved else 1)) | np.isin(values, new_codes)
            if far.mean() >= FAR_SHARE or (beyond > VERY_FAR).any() or new_codes:
                example = column.shown(values[np.nanargmax(np.where(far, np.fmax(beyond, 0), -1))])
                found[column.name] = (
                    f"is far outside its training range of {known} in {far.sum():,} of "
                    f"{typed.rows:,} rows, as far as {example}. Check its unit and its codes."
                )
            elif resized[j] and np.count_nonzero(np.nan_to_num(values)) >= LEAST_SIZED:
                found[column.name] = (
                    f"has values of about {now.size[j]:.3g}, against {self.size[j]:.3g} in "
                    f"training, where they ran from {known}. Check its unit."
                )
        return found


def _median_sizes(values: Float[np.ndarray, "m c"]) -> Float[np.ndarray, " c"]:
    sizes = np.sort(np.where(values == 0, np.nan, abs(values)), axis=0)
    middle = np.count_nonzero(~np.isnan(sizes), axis=0) // 2
    return np.take_along_axis(sizes, middle[None], axis=0)[0]


def _unknown_words(typed: TypedColumns) -> dict[str, str]:
    found = {}
    for name, words in typed.words.items():
        is_written = np.array([text != "" for text in typed.texts[name]])
        unknown = is_written & (np.diff(words.indptr) == 0)
        if unknown.sum() >= GROWTH_OF_GAPS * typed.rows:
            found[name] = f"has no word that training saw in {unknown.mean():.0%} of its rows."
    return found
