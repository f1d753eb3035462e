"""From a user's columns to a matrix: learned on training rows, saved with the model."""

import collections
import dataclasses
import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from softmax_jax.data import limits, polynomial
from softmax_jax.data.dataset import Dataset, is_sparse, is_table
from softmax_jax.data.labels import label_key
from softmax_jax.data.moments import moments, typical_values
from softmax_jax.data.polynomial import Centring
from softmax_jax.errors import InputError

NO_VALUE = "(missing)"
DENSE_LEVELS = 256  # With more one-hot columns than this, the matrix is sparse.


@dataclasses.dataclass(frozen=True)
class Column:
    """A column of a table.

    Attributes:
        name: Its header.
        kind: "number", "date" (days since 1970-01-01) or "category".
        fill: What a missing number or date becomes: the training mean.
        missing: How many training rows had no value.
        levels: The categories that get a one-hot column. "" is a missing value.
        reference: The category that gets none, in an unpenalised model.
    """

    name: str
    kind: str
    fill: float = 0.0
    missing: int = 0
    levels: tuple[str, ...] = ()
    reference: str | None = None

    @property
    def known(self) -> tuple[str, ...]:
        """All categories that training saw."""
        return self.levels if self.reference is None else (self.reference, *self.levels)

    def __str__(self) -> str:
        if self.kind == "category":
            known = self.known
            shown = ", ".join(level or NO_VALUE for level in known[:5]) + ", …" * (len(known) > 5)
            against = "" if self.reference is None else f"; reference {self.reference or NO_VALUE}"
            return f"{len(known):,} categories ({shown}){against}"
        kind = "date, as days since 1970-01-01" if self.kind == "date" else "number"
        return kind + f"; {self.missing:,} missing, set to the mean {self.fill:.6g}" * bool(
            self.missing
        )


@dataclasses.dataclass(frozen=True)
class Features:
    """The matrix holds the numbers, then their products up to `degree`, then the one-hot columns.

    Attributes:
        width: How many input columns there are.
        columns: For a table, what each is.
        degree: Of the polynomial expansion.
        divisor: The model's coefficients apply to the matrix divided by this.
        image_shape: How to lay a row out as a picture.
        index_base: The number of the first feature in an svmlight file.
        centring: If there is one, the products are taken about the columns' centres.
        format_version: By which rules new data is read: those under which the model was trained.
    """

    width: int
    columns: tuple[Column, ...] | None = None
    degree: int = 1
    divisor: float = 1
    image_shape: tuple[int, ...] | None = None
    index_base: int | None = None
    centring: Centring | None = None
    format_version: int = 2

    @classmethod
    def learn(
        cls, data: Dataset, degree: int = 1, reference: bool = False, intercept: bool = True
    ) -> "Features":
        """From training rows. With `reference`, each category's first level gets no column.

        Without an intercept the first category keeps all its levels, to stand in for one.
        """
        if degree < 1:
            raise InputError(f"The degree must be at least 1, not {degree}.")
        columns = None
        if is_table(data.X):
            kinds = data.X.attrs["kinds"]
            whole = None if intercept else next((n for n in kinds if kinds[n] == "category"), None)
            columns = tuple(
                _learn_column(data, n, kinds[n], reference and n != whole) for n in kinds
            )
        elif data.names is not None:
            means = moments(data.X, data.weights)[0].tolist()
            columns = tuple(
                Column(name, "number", mean) for name, mean in zip(data.names, means, strict=True)
            )
        features = cls(
            data.X.shape[1], columns, degree, data.divisor, data.image_shape, data.index_base
        )
        limits.require_at_most(
            features._level_count,
            limits.MOST_LEVELS,
            "one-hot columns",
            "Drop the widest category.",
        )
        if degree > 1:
            limits.require_at_most(
                features._term_count,
                limits.MOST_TERMS,
                "polynomial terms",
                "Lower --degree or use fewer --features.",
            )
        return features

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Features":
        """The inverse of `dataclasses.asdict`."""
        fields = {"format_version": 1} | fields
        columns, shape = fields["columns"], fields["image_shape"]
        if columns is not None:
            columns = tuple(Column(**c | {"levels": tuple(c["levels"])}) for c in columns)
        if centring := fields.get("centring"):
            centring = Centring(tuple(centring["centres"]), centring["through_origin"])
        return dataclasses.replace(
            cls(**fields), columns=columns, image_shape=shape and tuple(shape), centring=centring
        )

    def centred(self, data: Dataset, intercept: bool) -> "Features":
        """The same polynomials, in a basis that keeps its digits on these training rows."""
        if self.degree == 1 or not self._base_count:
            return self
        numbers = dataclasses.replace(self, degree=1).matrix(data, [])
        centres = typical_values(numbers, centred=True)[0]
        assert centres is not None
        centring = Centring(tuple(centres[: self._base_count].tolist()), not intercept)
        return dataclasses.replace(self, centring=centring)

    @property
    def count(self) -> int:
        """The number of columns of the matrix."""
        return self._term_count + self._level_count

    @property
    def numeric(self) -> Bool[np.ndarray, " n"]:
        """Which columns of the matrix hold numbers rather than one-hot levels."""
        return np.arange(self.count) < self._term_count

    @property
    def names(self) -> list[str]:
        """A name for each column of the matrix: `age`, `age^2`, `age*bmi`, `sex=female`."""
        base = (
            [c.name for c in self._numbers]
            if self.columns
            else [f"x{i + (self.index_base or 0)}" for i in range(self.width)]
        )
        terms = [
            "*".join(
                base[i] + f"^{power}" * (power > 1)
                for i, power in collections.Counter(term).items()
            )
            for term in polynomial.terms(self._base_count, self.degree)
        ]
        return terms + [
            f"{c.name}={level or NO_VALUE}" for c in self._categories for level in c.levels
        ]

    def matrix(self, data: Dataset, notes: list[str], keep_gaps: bool = False) -> Any:
        """The data's matrix, not yet divided. Unseen categories are counted in `notes`.

        With `keep_gaps`, missing numbers stay NaN for the caller to fill; that needs degree 1.
        """
        X = data.X
        if self.columns is None or data.names == tuple(column.name for column in self.columns):
            if X.shape[1] != self.width:
                raise InputError(
                    f"{data.name} has {X.shape[1]:,} features, but the model takes {self.width:,}."
                )
            self._require_same_unit(data)
            return self.expanded(X.to_numpy(float) if is_table(X) else X)
        if not is_table(X):
            names = ", ".join(column.name for column in self.columns[:10])
            raise InputError(
                f"The model takes a table with named columns ({names}), but {data.name} is not one."
            )
        numbers = np.empty((len(X), len(self._numbers)))
        for place, column in enumerate(self._numbers):
            values = X[column.name].to_numpy()
            numbers[:, place] = (
                values if keep_gaps else np.where(np.isnan(values), column.fill, values)
            )
        numbers = self.expanded(numbers)
        return self._with_levels(numbers, data, notes) if self._level_count else numbers

    @property
    def sparse(self) -> bool:
        """Whether a table's matrix is."""
        return self._level_count > DENSE_LEVELS

    @property
    def _numbers(self) -> list[Column]:
        return [column for column in self.columns or () if column.kind != "category"]

    @property
    def _categories(self) -> list[Column]:
        return [column for column in self.columns or () if column.kind == "category"]

    @property
    def _base_count(self) -> int:
        return self.width if self.columns is None else len(self._numbers)

    @property
    def _term_count(self) -> int:
        return math.comb(self._base_count + self.degree, self._base_count) - 1

    @property
    def _level_count(self) -> int:
        return sum(len(column.levels) for column in self._categories)

    def _require_same_unit(self, data: Dataset) -> None:
        if data.divisor not in (1, self.divisor):
            raise InputError(
                f"{data.name} holds images, which are divided by {data.divisor:g}, but the "
                "model was trained on plain numbers. Give it an array in the unit of its "
                "training data."
            )
        if (
            data.divisor != self.divisor
            and data.X.dtype.kind == "f"
            and 0 < data.X[:1000].max() <= 1
        ):
            raise InputError(
                f"The model divides pixels by {self.divisor:g} itself, but those of "
                f"{data.name} are at most 1. Give it raw pixels."
            )

    def expanded(self, X: Any) -> Any:
        """The number columns with their products."""
        if self.degree == 1:
            return X
        limits.require_memory(
            8 * X.shape[0] * self._term_count,
            f"Degree {self.degree}",
            "Lower --degree or use fewer --features.",
        )
        X = X.toarray() if is_sparse(X) else np.asarray(X)
        return polynomial.expanded(X, self.degree, self.divisor, self.centring)

    def _with_levels(
        self, numbers: Float[np.ndarray, "m t"], data: Dataset, notes: list[str]
    ) -> Any:
        import scipy.sparse

        parts = []
        for column in self._categories:
            places = _level_places(column, data, notes)
            rows = np.flatnonzero(places >= 0)
            shape = len(places), len(column.levels)
            parts.append(scipy.sparse.coo_array((np.ones(len(rows)), (rows, places[rows])), shape))
        levels = scipy.sparse.hstack(parts)
        if self.sparse:
            return scipy.sparse.hstack([scipy.sparse.coo_array(numbers), levels], format="csr")
        limits.require_memory(
            16 * len(numbers) * self.count, "The one-hot matrix", "Drop the widest category."
        )
        return np.hstack([numbers, levels.toarray()])


def _learn_column(data: Dataset, name: str, kind: str, reference: bool) -> Column:
    values = data.X[name]
    if kind != "category":
        mean, _ = moments(values.to_numpy()[:, None], data.weights)
        return Column(name, kind, float(mean[0]), int(values.isna().sum()))
    levels = sorted(
        map(str, values.unique()),
        key=lambda level: (not level, isinstance(label_key(level), str), label_key(level)),
    )
    return Column(
        name, kind, levels=tuple(levels[reference:]), reference=levels[0] if reference else None
    )


def _level_places(column: Column, data: Dataset, notes: list[str]) -> np.ndarray:
    """Each row's one-hot column, or a negative number for the reference and for unseen levels."""
    known = {column.reference: -1} | {level: place for place, level in enumerate(column.levels)}
    values = data.X[column.name].cat
    places = np.array([known.get(level, -2) for level in values.categories])[values.codes]
    if (unseen := places == -2).any():
        examples = ", ".join(repr(v or NO_VALUE) for v in data.X[column.name][unseen].unique()[:3])
        effect = (
            "add nothing to the outputs"
            if column.reference is None
            else f"count as {column.reference!r}"
        )
        notes.append(
            f"Column {column.name!r} of {data.name} has {unseen.sum():,} rows with a category that "
            f"training never saw ({examples}). They {effect}."
        )
    return places
