"""Turn a user's columns into a matrix, by a recipe that is learned in training and saved."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Bool

from softmax_jax.data.array_kinds import is_sparse, is_table
from softmax_jax.data.examples import Examples
from softmax_jax.data.features import polynomial
from softmax_jax.data.features.column import NO_VALUE, Column, learn_column, learn_numbers
from softmax_jax.data.features.polynomial import Centring
from softmax_jax.data.features.typed_columns import TypedColumns
from softmax_jax.data.features.words import Vocabulary
from softmax_jax.data.moments import moments, typical_values
from softmax_jax.data.reading import Conventions
from softmax_jax.data.schema import WIDE
from softmax_jax.data.spelling import abridged
from softmax_jax.errors import InputError, spelled
from softmax_jax.runtime import limits

DENSE_LEVELS = 256  # With more one-hot columns and words than this, the matrix is sparse.
FEWER_LEVELS = "Drop the widest category."
PIXEL_SAMPLE_ROWS = 1000  # How many rows are checked for pixels that were scaled already.


@dataclasses.dataclass(frozen=True)
class Features:
    """How a data set becomes a matrix.

    Its columns are the numbers, their products up to `degree`, flags of gaps, one-hot levels
    and words.

    Attributes:
        width: How many input columns there are.
        columns: For a table, a description of each input column.
        degree: The degree of the polynomial expansion.
        divisor: The model's coefficients apply to the matrix divided by this.
        image_shape: How to lay a row out as a picture.
        index_base: The number of the first feature in an svmlight file.
        centring: If there is one, the products are taken about the columns' centres.
        two_valued: The indices of the number columns that get no powers.
        conventions: How the training data was read.
    """

    width: int
    columns: tuple[Column, ...] | None = None
    degree: int = 1
    divisor: float = 1
    image_shape: tuple[int, ...] | None = None
    index_base: int | None = None
    centring: Centring | None = None
    two_valued: tuple[int, ...] = ()
    conventions: Conventions = dataclasses.field(default_factory=Conventions)

    @classmethod
    def learn(
        cls, data: Examples, degree: int = 1, reference: bool = False, intercept: bool = True
    ) -> "Features":
        """Learn the recipe from training rows.

        Args:
            data: The training rows.
            degree: The degree of the polynomial expansion.
            reference: Whether a category's first level gets no column. A category of two levels
                is one number either way, as if it were spelled 0 and 1.
            intercept: Whether the model has one. If not, the first category keeps all its levels,
                which stand in for it.
        """
        if degree < 1:
            raise InputError(f"{spelled('degree')} must be at least 1, not {degree}.")
        columns = None
        if is_table(data.X):
            columns = _learn_columns(data, reference, intercept)
        elif data.names is not None:
            means = moments(data.X, data.weights)[0].tolist()
            columns = tuple(
                Column(name, "number", mean) for name, mean in zip(data.names, means, strict=True)
            )
        features = cls(
            data.X.shape[1],
            columns,
            degree,
            data.divisor,
            data.image_shape,
            data.index_base,
            conventions=data.conventions,
        )
        levels = features._level_count
        limits.require_at_most(levels, limits.MOST_LEVELS, "one-hot columns", FEWER_LEVELS)
        if degree == 1 or not features._base_count:
            return features
        numbers = features._factors(data, keep_gaps=True)
        features = dataclasses.replace(
            features, two_valued=polynomial.two_valued_columns(numbers, intercept)
        )
        terms = features._term_count
        limits.require_at_most(terms, limits.MOST_TERMS, "polynomial terms", _fewer_terms())
        return features

    def centred(self, data: Examples, intercept: bool, at_means: bool) -> "Features":
        """A copy that takes products about the columns' means, or else about typical values.

        Typical values cause the least rounding. But they depend on the order of the rows, so they
        suit only fits without a penalty.
        """
        if self.degree == 1 or not self._base_count:
            return self
        numbers = self._factors(data)
        centres = (
            moments(numbers, data.weights)[0] if at_means else typical_values(numbers, True)[0]
        )
        assert centres is not None
        return dataclasses.replace(self, centring=Centring(tuple(centres.tolist()), not intercept))

    def restating(self, centring: Centring | None) -> Any:
        """The matrix that restates coefficients and an intercept about other centres."""
        return polynomial.restating(
            self.products, self.divisor, self.centring, centring, self.count
        )

    @property
    def products(self) -> list[polynomial.Term]:
        """The first columns of the matrix, each as the number columns that it multiplies."""
        return polynomial.terms(self._base_count, self.degree, self.two_valued)

    @property
    def count(self) -> int:
        """The number of columns of the matrix."""
        return self._term_count + len(self.flagged_columns) + self._level_count + self.word_count

    @property
    def numeric(self) -> Bool[np.ndarray, " n"]:
        """Which columns of the matrix hold numbers rather than one-hot levels or words."""
        return np.arange(self.count) < self._term_count + len(self.flagged_columns)

    @property
    def names(self) -> list[str]:
        """A name for each column of the matrix: `age`, `age^2`, `age*bmi`, `sex=female`.

        A word has the name of its column before it, as in `message:lost card`.
        """
        if self.columns:
            base = [column.term for column in self.number_columns]
        else:
            base = [f"x{i + (self.index_base or 0)}" for i in range(self.width)]
        terms = [polynomial.name(term, base) for term in self.products]
        flags = [f"{c.name}={NO_VALUE}" for c in self.flagged_columns]
        levels = [f"{c.name}={level or NO_VALUE}" for c in self.categories for level in c.levels]
        words = [f"{name}:{term}" for name, own in self.vocabularies.items() for term in own.terms]
        return terms + flags + levels + words

    def brief(self, name: str) -> str:
        """A feature's name for a chart: a word of the only text column is just quoted."""
        prefixes = [f"{column}:" for column in self.vocabularies]
        is_word = len(prefixes) == 1 and name.startswith(prefixes[0])
        return f"“{name.removeprefix(prefixes[0])}”" if is_word else name

    def matrix(self, data: Examples, notes: list[str], keep_gaps: bool = False) -> Any:
        """The data's matrix, not yet divided. Unseen categories are counted in `notes`.

        With `keep_gaps`, missing numbers stay NaN for the caller to fill; that needs degree 1.
        """
        X = data.X
        if self.columns is None or data.names == tuple(column_names_of(self)):
            self._require_same_width_and_unit(data)
            return self.expanded(X.to_numpy(float) if is_table(X) else X)
        if (table := TypedColumns.of(X, self.columns)) is None:
            names = abridged(column_names_of(self), 10)
            raise InputError(
                f"The model takes a table with named columns ({names}), but {data.name} is not one."
            )
        numbers, flags = table.numbers_and_flags(data.name, notes, keep_gaps)
        numbers = self.expanded(numbers)
        if flags:
            numbers[:, self._term_count :] = np.transpose(flags)
        if numbers.shape[1] == self.count:
            return numbers
        if not self.sparse:
            two_copies = 2 * 8 * table.rows * self.count
            limits.require_memory(two_copies, "The one-hot matrix", FEWER_LEVELS)
        return table.with_levels_and_words(numbers, self.sparse, data.name, notes)

    def expanded(self, X: Any) -> Any:
        """Append the polynomial terms to complete number columns, and a zero for each gap flag."""
        if self.degree > 1:
            size = 8 * X.shape[0] * self._term_count
            limits.require_memory(size, f"Degree {self.degree}", _fewer_terms())
            X = X.toarray() if is_sparse(X) else np.asarray(X)
            X = polynomial.expanded(X, self.products, self.divisor, self.centring)
        return np.pad(X, ((0, 0), (0, len(self.flagged_columns)))) if self.flagged_columns else X

    @property
    def sparse(self) -> bool:
        """Whether a table has so many one-hot columns or words that its matrix is sparse."""
        return self._level_count + self.word_count > DENSE_LEVELS

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        """The vocabulary of each text column, by the column's name."""
        return {column.name: column.words for column in self.columns or () if column.words}

    @functools.cached_property
    def word_count(self) -> int:
        """How many columns at the end of the matrix are words."""
        return sum(len(own.terms) for own in self.vocabularies.values())

    @functools.cached_property
    def number_columns(self) -> list[Column]:
        """The table columns that become one number each."""
        return [column for column in self.columns or () if column.is_number]

    @functools.cached_property
    def flagged_columns(self) -> list[Column]:
        """The number columns whose gaps are marked by a column of flags."""
        return [column for column in self.number_columns if column.flagged]

    @functools.cached_property
    def categories(self) -> list[Column]:
        """The table columns that become one-hot columns."""
        return [column for column in self.columns or () if column.kind == "category"]

    @property
    def _base_count(self) -> int:
        return self.width if self.columns is None else len(self.number_columns)

    @functools.cached_property
    def _term_count(self) -> int:
        return polynomial.count(self._base_count, self.degree, len(self.two_valued))

    @functools.cached_property
    def _level_count(self) -> int:
        return sum(len(column.levels) for column in self.categories)

    def _factors(self, data: Examples, keep_gaps: bool = False) -> Any:
        """The columns that products are made of."""
        if not is_table(data.X):
            return data.X
        plain = dataclasses.replace(
            self, columns=tuple(self.number_columns), degree=1, centring=None
        )
        return plain.matrix(data, [], keep_gaps)[:, : self._base_count]

    def _require_same_width_and_unit(self, data: Examples) -> None:
        if (width := data.X.shape[1]) != self.width:
            raise InputError(
                f"{data.name} has {width:,} features, but the model takes {self.width:,}."
            )
        if data.divisor not in (1, self.divisor):
            raise InputError(
                f"{data.name} holds images, which are divided by {data.divisor:g}, but the model "
                "was trained on plain numbers. Give it an array in the training unit."
            )
        may_be_scaled = data.divisor != self.divisor and data.X.dtype.kind == "f"
        if may_be_scaled and 0 < data.X[:PIXEL_SAMPLE_ROWS].max() <= 1:
            raise InputError(
                f"The model divides pixels by {self.divisor:g} itself, but those of "
                f"{data.name} are at most 1. Give it raw pixels."
            )


def column_names_of(like: Features | None) -> list[str]:
    """The names of a model's input columns. There are none without a model, or for an array's."""
    return [column.name for column in like.columns] if like and like.columns else []


def only_text_column(like: Features | None) -> str | None:
    """The name of a model's text column, if that is all that it takes."""
    columns = like.columns if like else None
    return columns[0].name if columns and len(columns) == 1 and columns[0].words else None


def takes_stored_values(like: Features | None) -> bool:
    """Whether data is being read for a model with the convention `by_value`."""
    return like is not None and like.conventions.by_value


def _fewer_terms() -> str:
    return f"Lower {spelled('degree')} or use fewer {spelled('features')}."


def _learn_columns(data: Examples, reference: bool, intercept: bool) -> tuple[Column, ...]:
    columns = []
    has_constant = intercept  # A full set of one-hot columns sums to a constant too.
    schema, learned = data.schema, {}
    if len(names := [name for name, kind in schema.kinds.items() if kind == "number"]) >= WIDE:
        learned = learn_numbers(names, data.X[names].to_numpy(float), data.weights)
    for name, kind in schema.kinds.items():
        column = learned.get(name) or learn_column(data.X[name], kind, data.weights, intercept)
        if name in schema.percentages:
            column = dataclasses.replace(column, unit="%")
        if column.kind == "category":
            if (reference and has_constant) or name in data.conventions.referenced:
                first, *others = column.levels
                column = dataclasses.replace(column, levels=tuple(others), reference=first)
            has_constant |= column.reference is None
        elif column.missing and data.conventions.gaps == "flag":
            column = dataclasses.replace(column, flagged=True)
        columns.append(column)
    return tuple(columns)
