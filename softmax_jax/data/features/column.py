"""What training learns about one column of a table."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from softmax_jax.data.features.words import Vocabulary
from softmax_jax.data.moments import moments
from softmax_jax.data.schema import DURATION_UNIT
from softmax_jax.data.spelling import abridged, label_key, truth_value

NO_VALUE = "(missing)"
# What `Column.level_indices` returns for the categories that have no one-hot column.
REFERENCE, UNSEEN = -1, -2


class Levels(NamedTuple):
    """The values of a category: for each row, the index of its level in `names`."""

    codes: Int[np.ndarray, " m"]
    names: list[str]

    @classmethod
    def of(cls, values: Any) -> "Levels":
        """From a categorical Series."""
        return cls(values.array.codes, values.array.categories.tolist())

    @property
    def gaps(self) -> Bool[np.ndarray, " m"]:
        """Which rows have no value."""
        return np.array([name == "" for name in self.names])[self.codes]


@dataclasses.dataclass(frozen=True)
class Column:
    """A column of a table.

    Attributes:
        name: Its header.
        kind: "number", "date" (days since 1970-01-01), "duration", "category", "text", or "binary"
            for a category of two levels that is one number: 0 for its reference, 1 for the other.
        fill: The training mean, which replaces missing values. A category does not use it.
        missing: How many training rows had no value.
        levels: The categories that get a one-hot column. "" is a missing value.
        reference: The category that gets no column, if there is one.
        unit: The unit of a duration, or "%" for numbers that were written with that sign.
        flagged: Whether another column marks its gaps.
        words: The vocabulary of a text.
    """

    name: str
    kind: str
    fill: float = 0.0
    missing: int = 0
    levels: tuple[str, ...] = ()
    reference: str | None = None
    unit: str | None = None
    flagged: bool = False
    words: Vocabulary | None = None

    @property
    def is_number(self) -> bool:
        """Whether it becomes one number, and not a column per level or word."""
        return self.kind not in ("category", "text")

    @property
    def is_quantity(self) -> bool:
        """Whether it is a number, a date or a duration."""
        return self.kind in ("number", "date", "duration")

    @property
    def has_levels(self) -> bool:
        """Whether it is a category, of two levels or more."""
        return self.kind in ("category", "binary")

    @property
    def known(self) -> tuple[str, ...]:
        """All categories that training saw."""
        return self.levels if self.reference is None else (self.reference, *self.levels)

    @property
    def term(self) -> str:
        """Its name in the feature matrix, such as `age` or `smoker=yes`. Not for a category."""
        return f"{self.name}={self.levels[0]}" if self.kind == "binary" else self.name

    def __str__(self) -> str:
        if self.words is not None:
            return f"text, as {len(self.words.terms):,} words and word pairs"
        if self.kind == "category":
            shown = abridged((level or NO_VALUE for level in self.known), 5)
            against = "" if self.reference is None else f"; reference {self.reference or NO_VALUE}"
            return f"{len(self.known):,} categories ({shown}){against}"
        if self.kind == "binary":
            text = f"2 categories ({', '.join(self.known)}), as 0 and 1"
        elif self.kind == "duration":
            text = f"duration, in {self.unit}"
        elif self.unit == "%":
            text = "percentage, with 12% as 12"
        else:
            text = "date, as days since 1970-01-01" if self.kind == "date" else "number"
        if self.missing:
            text += f"; {self.missing:,} missing, set to the mean {self.fill:.6g}"
        return text + " and flagged" if self.flagged else text

    def shown(self, value: float) -> str:
        """A value of this column as a message shows it."""
        return str(np.datetime64(int(value // 1), "D")) if self.kind == "date" else f"{value:.7g}"

    def zeros_and_ones(
        self, values: Levels, source: str, notes: list[str]
    ) -> Float[np.ndarray, " m"]:
        """The values of a binary column as numbers, with NaN where missing."""
        return np.where(values.gaps, np.nan, self.level_indices(values, source, notes) == 0)

    def level_indices(self, values: Levels, source: str, notes: list[str]) -> Int[np.ndarray, " m"]:
        """Each row's index in `levels`, or `REFERENCE`, or `UNSEEN` with a remark in `notes`."""
        known = {self.reference: REFERENCE} | {level: i for i, level in enumerate(self.levels)}
        if self.kind == "binary":
            known[""] = REFERENCE
        by_code = np.array([known.get(level, UNSEEN) for level in values.names])
        indices = by_code[values.codes]
        if (unseen := indices == UNSEEN).any():
            codes = list(dict.fromkeys(values.codes[unseen].tolist()))[:3]
            examples = ", ".join(repr(values.names[code] or NO_VALUE) for code in codes)
            effect = "add nothing to the outputs"
            if self.reference is not None:
                effect = f"count as {self.reference!r}"
            rows = "1 row" if unseen.sum() == 1 else f"{unseen.sum():,} rows"
            notes.append(
                f"Column {self.name!r} of {source} has {rows} with a category that "
                f"training never saw ({examples}). They {effect}."
            )
        return indices


def described_together(columns: Sequence[Column]) -> str:
    """One description for many columns of the same kind."""
    first = columns[0]
    if first.is_number and first.kind != "binary":
        text = str(Column("", first.kind, unit=first.unit))
    elif first.kind == "category":
        fewest, most = (end(len(column.known) for column in columns) for end in (min, max))
        return f"{fewest:,} to {most:,} categories" if fewest < most else f"{most:,} categories"
    else:
        text = "2 categories, as 0 and 1" if first.kind == "binary" else "text"
    if with_gaps := [column for column in columns if column.missing]:
        text += f"; gaps in {len(with_gaps):,} of them, set to their means"
        text += " and flagged" if with_gaps[0].flagged else ""
    return text


def learn_column(
    values: Any, kind: str, weights: Float[np.ndarray, " m"] | None, intercept: bool
) -> Column:
    """Describe an interpreted column from its training rows. A category gets no reference yet."""
    if kind == "text":
        return Column(values.name, kind, words=Vocabulary.learn(values.tolist(), weights))
    if kind != "category":
        column = Column(values.name, kind, unit=DURATION_UNIT if kind == "duration" else None)
        numbers = values.to_numpy()
    else:
        levels = _levels_in_order(values)
        pair = _as_zero_and_one(levels, values.cat.ordered, intercept)
        if pair is None:
            return Column(values.name, kind, missing=int((values == "").sum()), levels=levels)
        column = Column(values.name, "binary", levels=pair[1:], reference=pair[0])
        numbers = column.zeros_and_ones(Levels.of(values), "", [])
    mean, _ = moments(numbers[:, None], weights)
    return dataclasses.replace(column, fill=float(mean[0]), missing=int(np.isnan(numbers).sum()))


def learn_numbers(
    names: list[str], X: Float[np.ndarray, "m c"], weights: Float[np.ndarray, " m"] | None
) -> dict[str, Column]:
    """As `learn_column`, for many number columns at once."""
    each = zip(
        names, moments(X, weights)[0].tolist(), np.isnan(X).sum(axis=0).tolist(), strict=True
    )
    return {name: Column(name, "number", mean, missing) for name, mean, missing in each}


def _levels_in_order(values: Any) -> tuple[str, ...]:
    """The levels in their declared order, or else numbers before words. "" comes last."""
    levels = [str(level) for level in values.cat.remove_unused_categories().cat.categories]
    if not values.cat.ordered:
        levels.sort(key=lambda level: (isinstance(label_key(level), str), label_key(level), level))
    return tuple(sorted(levels, key=lambda level: not level))


def _as_zero_and_one(
    levels: tuple[str, ...], declared: bool, intercept: bool
) -> tuple[str, ...] | None:
    """Two levels in the order 0, 1, or None for a column that needs one-hot levels.

    Words other than no and yes stay one-hot if they have gaps, which often mean "neither". They
    also do without an intercept, because the choice of the level that is 0 then changes the model.
    """
    pair = tuple(level for level in levels if level)
    if len(pair) != 2:
        return None
    if {truth_value(level) for level in pair} != {0, 1}:
        return pair if intercept and pair == levels else None
    if declared and intercept:
        return pair
    return tuple(sorted(pair, key=lambda level: truth_value(level) == 1))
