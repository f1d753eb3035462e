"""The values of a table's columns, and their encoding as the parts of a matrix.

They are held outside pandas, because one call of pandas takes longer than predicting a row.
"""

import dataclasses
import functools
from typing import Any

import numpy as np
import scipy
from jaxtyping import Bool, Float

from softmax_jax.data.array_kinds import is_table
from softmax_jax.data.features.column import Column, Levels
from softmax_jax.data.schema import WIDE
from softmax_jax.data.spelling import capped


@dataclasses.dataclass(frozen=True)
class TypedColumns:
    """The values of a model's columns in some rows. Its features and its notes are made from these.

    Attributes:
        columns: What training has learned about each column.
        rows: How many rows there are.
        numbers: The numbers, dates and durations by column name, with NaN for gaps.
        levels: The categories by column name.
        texts: The texts by column name, with "" for gaps.
    """

    columns: tuple[Column, ...]
    rows: int
    numbers: dict[str, Float[np.ndarray, " m"]]
    levels: dict[str, Levels]
    texts: dict[str, list[str]]

    @classmethod
    def of(cls, X: Any, columns: tuple[Column, ...] | None) -> "TypedColumns | None":
        """From a table that `load` has interpreted. An array, or an array's model, gives None."""
        if isinstance(X, cls):
            return X
        if columns is None or not is_table(X):
            return None
        names = [column.name for column in columns if column.is_quantity]
        if len(names) >= WIDE:
            numbers = dict(zip(names, X[names].to_numpy(float).T, strict=True))
        else:
            numbers = {name: X[name].to_numpy(float) for name in names}
        levels = {column.name: Levels.of(X[column.name]) for column in columns if column.has_levels}
        texts = {column.name: X[column.name].tolist() for column in columns if column.words}
        return cls(columns, len(X), numbers, levels, texts)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.rows, len(self.columns)

    @functools.cached_property
    def words(self) -> dict[str, Any]:
        """The sparse matrix of each text."""
        return {c.name: c.words.matrix(self.texts[c.name]) for c in self.columns if c.words}

    def numbers_and_flags(
        self, source: str, notes: list[str], keep_gaps: bool
    ) -> tuple[Float[np.ndarray, "m c"], list[Bool[np.ndarray, " m"]]]:
        """The number columns, with their training means in the gaps, and the flagged ones' gaps."""
        columns = [column for column in self.columns if column.is_number]
        numbers, flags = np.empty((self.rows, len(columns))), []
        for index, column in enumerate(columns):
            if column.has_levels:
                values = column.zeros_and_ones(self.levels[column.name], source, notes)
            else:
                values = self.numbers[column.name]
            gaps = np.isnan(values)
            numbers[:, index] = values if keep_gaps else np.where(gaps, column.fill, values)
            if column.flagged:
                flags.append(gaps)
        return numbers, flags

    def with_levels_and_words(
        self, numbers: Float[np.ndarray, "m t"], sparse: bool, source: str, notes: list[str]
    ) -> Any:
        """A matrix of these numbers, then the one-hot columns, then the words."""
        unseen, words = list[str](), list(self.words.values())
        categories = [
            (column.level_indices(self.levels[column.name], source, unseen), len(column.levels))
            for column in self.columns
            if column.kind == "category"
        ]
        notes += capped(unseen, f"columns of {source} have categories that training never saw")
        if not sparse:
            one_hot = [indices[:, None] == np.arange(width) for indices, width in categories]
            return np.hstack([numbers, *one_hot, *(part.toarray() for part in words)])
        parts = [scipy.sparse.csr_array(numbers)] if numbers.size else []
        for indices, width in categories:
            is_set = indices >= 0
            cells = np.ones(is_set.sum()), indices[is_set], np.append(0, is_set.cumsum())
            parts.append(scipy.sparse.csr_array(cells, (self.rows, width)))
        parts += words
        return parts[0] if len(parts) == 1 else scipy.sparse.hstack(parts, format="csr")
