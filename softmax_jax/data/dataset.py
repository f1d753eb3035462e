"""The `Dataset` type, which every reader returns."""

import dataclasses
import hashlib
import sys
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from softmax_jax.data.array_kinds import is_sparse, is_table
from softmax_jax.data.blocks import row_blocks
from softmax_jax.data.digests import bytes_to_hash, digest_of
from softmax_jax.data.reading import Conventions
from softmax_jax.data.schema import Schema, schema_of, with_schema
from softmax_jax.data.spelling import PADDED
from softmax_jax.runtime import hosts
from softmax_jax.runtime.streaming import ChosenRows, in_file, spilled

PER_ROW = ("y", "weights", "groups", "offset", "order")
HELD_OUT = ("test", "validation")


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Examples as they were read: features, labels, and any held-out parts.

    Attributes:
        X: A row per example: an array of numbers, a SciPy sparse matrix or a pandas DataFrame.
        y: Labels or targets as the user wrote them; None for data that is only to be predicted.
        weights: Sample weights.
        groups: Rows of one group stay on one side of every split.
        test: Rows to score once, at the end.
        validation: Rows to choose settings on.
        name: Where it came from, for messages.
        names: The names of an array's columns, if it came from a table.
        targets: The names of y's columns.
        divisor: What X is divided by: 255 for images.
        image_shape: How to lay a row out as a picture.
        index_base: The number of the first feature in an svmlight file.
        kept: Columns to copy to the output of a prediction, as they were written.
        notes: Remarks for the user, such as which columns were left out.
        positions: Once rows were dropped or taken, each row's position among those first given.
        given_rows: Once rows were dropped or taken, how many there were at first.
        classes: If the target was declared as categorical, its categories in their order.
        spellings: For labels that were text and became numbers, how each number was written.
        conventions: How it was read, so that later data can be read the same way.
        offset: Added to a model's outputs: a number per row, or per row and output.
        ordered: Whether the order of `classes` was declared to be their rank.
        order: Each row's time, as a number or a `datetime64`. Splits then score the future.
        counted: Whether each weight counts so many independent cases, all alike.
        lost_classes: The labels that only rows had which were left out for their gaps.
        brightest: The largest pixel that its images can have, if that is not `divisor`.
        training: For a held-out part from `load`, the rows that it was held out from.
    """

    X: Any
    y: Shaped[np.ndarray, "m ..."] | None = None
    weights: Shaped[np.ndarray, " m"] | None = None
    groups: Shaped[np.ndarray, " m"] | None = None
    test: "Dataset | None" = None
    validation: "Dataset | None" = None
    name: str = "data"
    names: tuple[str, ...] | None = None
    targets: tuple[str, ...] = ()
    divisor: float = 1
    image_shape: tuple[int, ...] | None = None
    index_base: int | None = None
    kept: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    positions: Int[np.ndarray, " m"] | None = None
    given_rows: int | None = None
    classes: tuple[Any, ...] = ()
    spellings: dict[float, str] = dataclasses.field(default_factory=dict)
    conventions: Conventions = dataclasses.field(default_factory=Conventions)
    offset: Shaped[np.ndarray, "m ..."] | None = None
    ordered: bool = False
    order: Shaped[np.ndarray, " m"] | None = None
    counted: bool = False
    lost_classes: tuple[Any, ...] = ()
    brightest: float | None = None
    training: "Dataset | None" = dataclasses.field(default=None, repr=False, compare=False)

    def __len__(self) -> int:
        return self.X.shape[0]

    @property
    def schema(self) -> Schema:
        """How the columns of a table were read. An array's schema is empty."""
        return schema_of(self.X)

    @property
    def row_positions(self) -> Int[np.ndarray, " m"]:
        """Each row's position among those first given. Unlike `positions`, it is never None."""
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

    @property
    def held_out(self) -> dict[str, "Dataset"]:
        """The validation and the test rows by name, in that order, as far as there are any."""
        return {name: part for name in HELD_OUT[::-1] if (part := getattr(self, name)) is not None}

    def arrays(self, loss: Any = None, like: "Dataset | None" = None) -> tuple[Any, Any]:
        """X and y for `train`: pixels from 0 to 1, a table standardised, and classes from 0.

        Args:
            loss: Such as "squared", for targets that are numbers and not classes.
            like: The training rows, which decide the columns, their scale and the order of the
                classes. Its own `test` and `validation` parts know them already.
        """
        from softmax_jax.data.as_arrays import as_arrays  # It builds on this file.

        training = next(rows for rows in (like, self.training, self) if rows is not None)
        return as_arrays(self, training, loss)

    def with_held_out(self, name: str, part: "Dataset") -> "Dataset":
        """A copy with this "test" or "validation" part, and with the part's notes added."""
        notes = tuple(dict.fromkeys([*self.notes, *part.notes]))
        return self.replace(**{name: part}, notes=notes)

    def with_note(self, note: str) -> "Dataset":
        """A copy with one more note."""
        return self.replace(notes=(*self.notes, note))

    def per_row(self) -> dict[str, Any]:
        """The labels, weights, groups, offset and order that it has, by field name."""
        return {name: values for name in PER_ROW if (values := getattr(self, name)) is not None}

    def replace(self, **changes: Any) -> "Dataset":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def take(self, rows: Int[np.ndarray, " r"]) -> "Dataset":
        """Some of the rows, without the held-out parts."""
        source = self.X.iloc if is_table(self.X) else self.X
        return self.replace(
            X=ChosenRows(source, rows) if in_file(source) else source[rows],
            **{name: values[rows] for name, values in self.per_row().items()},
            test=None,
            validation=None,
            kept={name: column[rows] for name, column in self.kept.items()},
            positions=self.row_positions[rows],
            given_rows=self.given_rows or len(self),
        )

    def joined(self, other: "Dataset") -> "Dataset":
        """These rows, then those of a data set with the same columns.

        Each row keeps its position among the rows of its own source.
        """
        if is_table(self.X):
            X = _stacked_tables(self.X, other.X)
        elif is_sparse(self.X):
            X = sys.modules["scipy.sparse"].vstack([self.X, other.X], format="csr")
        elif isinstance(self.X, ChosenRows) and self.X.file is getattr(other.X, "file", None):
            X = ChosenRows(self.X.file, np.concatenate([self.X.rows, other.X.rows]), self.X.fetch)
        elif in_file(self.X):
            X = spilled(
                part[rows].astype(np.result_type(self.X.dtype, other.X.dtype))
                for part in (self.X, other.X)
                for rows in row_blocks(part)
            )
        else:
            X = np.concatenate([self.X, other.X])
        weights = positions = None
        if self.weights is not None or other.weights is not None:
            each = [np.ones(len(p)) if p.weights is None else p.weights for p in (self, other)]
            weights = np.concatenate(each)
        if self.positions is not None or other.positions is not None:
            positions = np.concatenate([self.row_positions, other.row_positions])
        theirs = other.per_row()
        per_row: dict[str, Any] = {
            name: np.concatenate([ours, theirs[name]]) if name in theirs else None
            for name, ours in self.per_row().items()
        }
        return self.replace(X=X, positions=positions, **per_row | {"weights": weights})

    def fingerprint(self) -> str:
        """A hash of everything that a fit could depend on."""
        layout = (self.X.shape, self.names, self.targets, self.divisor)
        digest = hashlib.sha256(repr(layout).encode())
        for part in (self.X, self.y, self.weights, self.groups):
            for piece in bytes_to_hash(part):
                digest.update(piece)
        # These are saved in the model, and decide its columns, its classes or how it reads.
        settled = (
            self.classes,
            [text for text in self.spellings.values() if PADDED.fullmatch(text)],
            self.conventions.categorical,
            self.conventions.case,
            self.conventions.gaps in ("flag", "drop") and self.conventions.gaps,
            self.conventions.target_unit,
        )
        if any(settled):
            digest.update(repr(settled).encode())
        if self.offset is not None:
            digest.update(digest_of(self.offset) + repr(self.conventions.offset).encode())
        if self.order is not None:
            digest.update(self.order.tobytes())
        if self.conventions.referenced:
            digest.update(repr(self.conventions.referenced).encode())
        for held_out in (self.test, self.validation):
            digest.update(b"-" if held_out is None else held_out.fingerprint().encode())
        return hashlib.sha256(b"".join(hosts.from_all(digest.digest()))).hexdigest()


def _stacked_tables(first: Any, second: Any) -> Any:
    """Stack two tables. Categories keep their order, and those new in `second` come last."""
    import pandas as pd

    schema = schema_of(first)
    types = {}
    for name, kind in schema.kinds.items():
        if kind == "category":
            own = first[name].dtype
            levels = own.categories.union(second[name].dtype.categories, sort=False)
            types[name] = pd.CategoricalDtype(levels, own.ordered)
    stacked = pd.concat([first, second]).astype(dict.fromkeys(types, object)).astype(types)
    return with_schema(stacked, Schema(schema.kinds, schema.percentages))
