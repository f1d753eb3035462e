"""A table's interpreted columns without pandas, each of whose calls takes longer than one row."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.data.features.column import Column, Levels
from softmax_jax.data.schema import WIDE


@dataclasses.dataclass(frozen=True)
class TypedColumns:
    """The values of a model's columns in some rows. Its features and its notes are made from these.

    Attributes:
        columns: What training has learned about each.
        numbers: Those of the numbers, dates and durations, with NaN for gaps.
        levels: Those of the categories.
        texts: Those of the texts, with "" for gaps.
    """

    columns: tuple[Column, ...]
    rows: int
    numbers: dict[str, Float[np.ndarray, " m"]]
    levels: dict[str, Levels]
    texts: dict[str, list[str]]

    @classmethod
    def of(cls, X: Any, columns: tuple[Column, ...]) -> "TypedColumns":
        """From a table that `load` has interpreted."""
        if isinstance(X, cls):
            return X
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
        """As that of the table."""
        return self.rows, len(self.columns)

    @functools.cached_property
    def words(self) -> dict[str, Any]:
        """The sparse matrix of each text."""
        return {c.name: c.words.matrix(self.texts[c.name]) for c in self.columns if c.words}
