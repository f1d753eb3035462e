"""One set of rows with their labels. Features and labels are learned from it."""

import dataclasses
from typing import Any, Self, TypeVar

import numpy as np
from jaxtyping import Float, Int, Shaped

from softmax_jax.data.reading import Conventions
from softmax_jax.data.schema import Schema, schema_of

PER_ROW = ("y", "weights", "groups", "offset", "order")


@dataclasses.dataclass(frozen=True)
class Examples:
    """Rows as they were read. A `Dataset` adds the test and validation rows.

    Attributes:
        X: A row per example: an array of numbers, a SciPy sparse matrix or a pandas DataFrame.
        y: Labels or targets as the user wrote them; None for data that is only to be predicted.
        weights: Sample weights.
        groups: Rows of one group stay on one side of every split.
        offset: Added to a model's outputs: a number per row, or per row and output.
        order: Each row's time, as a number or a `datetime64`. Splits then score the future.
        counted: Whether each weight is a count of identical, independent cases.
        kept: Columns to copy to the output of a prediction, as they were written.

        names: The names of an array's columns, if it came from a table.
        divisor: What X is divided by: 255 for images.
        brightest: The largest pixel that its images can have, if that is not `divisor`.
        image_shape: How to lay a row out as a picture.
        index_base: The number of the first feature in an svmlight file.

        targets: The names of y's columns.
        classes: If the target was declared as categorical, its categories in their order.
        ordered: Whether the order of `classes` was declared to be their rank.
        spellings: For labels that were text and became numbers, how each number was written.
        lost_classes: The labels that occurred only in rows that were dropped for their gaps.

        name: Where the rows came from, for messages.
        notes: Remarks for the user, such as which columns were left out.
        conventions: How the rows were read, so that later data can be read the same way.
        positions: After rows were dropped or selected, each row's position in the source.
        given_rows: After rows were dropped or selected, how many the source had.
    """

    X: Any
    y: Shaped[np.ndarray, "m ..."] | None = None
    weights: Shaped[np.ndarray, " m"] | None = None
    groups: Shaped[np.ndarray, " m"] | None = None
    _: dataclasses.KW_ONLY
    offset: Shaped[np.ndarray, "m ..."] | None = None
    order: Shaped[np.ndarray, " m"] | None = None
    counted: bool = False
    kept: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    names: tuple[str, ...] | None = None
    divisor: float = 1
    brightest: float | None = None
    image_shape: tuple[int, ...] | None = None
    index_base: int | None = None

    targets: tuple[str, ...] = ()
    classes: tuple[Any, ...] = ()
    ordered: bool = False
    spellings: dict[float, str] = dataclasses.field(default_factory=dict)
    lost_classes: tuple[Any, ...] = ()

    name: str = "data"
    notes: tuple[str, ...] = ()
    conventions: Conventions = dataclasses.field(default_factory=Conventions)
    positions: Int[np.ndarray, " m"] | None = None
    given_rows: int | None = None

    def __len__(self) -> int:
        return self.X.shape[0]

    @property
    def schema(self) -> Schema:
        """How the columns of a table were read. An array's schema is empty."""
        return schema_of(self.X)

    @property
    def row_positions(self) -> Int[np.ndarray, " m"]:
        """Each row's position in the source. Unlike `positions`, it is never None."""
        return np.arange(len(self)) if self.positions is None else self.positions

    @property
    def row_weights(self) -> Float[np.ndarray, " m"]:
        """`weights`, or ones."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def cases(self) -> Float[np.ndarray, " m"]:
        """How many cases each row stands for: its count, or else one."""
        return self.row_weights if self.counted else np.ones(len(self))

    @property
    def may_be_counts(self) -> bool:
        """Whether it has weights that are whole numbers, and not all 1."""
        weights = self.weights
        return weights is not None and not (weights % 1).any() and bool((weights > 1).any())

    def with_note(self, note: str) -> Self:
        """A copy with one more note."""
        return self.replace(notes=(*self.notes, note))

    def per_row(self) -> dict[str, Any]:
        """The labels, weights, groups, offset and order that it has, by field name."""
        return {name: values for name in PER_ROW if (values := getattr(self, name)) is not None}

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)


AnyExamples = TypeVar("AnyExamples", bound=Examples)  # For a function that returns a changed copy.
