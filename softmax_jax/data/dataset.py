"""The `Dataset` type, which every reader returns."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Int

from softmax_jax.data.array_kinds import is_sparse, is_table
from softmax_jax.data.examples import Examples
from softmax_jax.data.features.features import Features
from softmax_jax.data.fingerprint import fingerprint
from softmax_jax.data.joining import join
from softmax_jax.data.labels.labels import learn_labels
from softmax_jax.data.moments import moments
from softmax_jax.runtime.streaming import ChosenRows, in_file

HELD_OUT = ("test", "validation")


@dataclasses.dataclass(frozen=True)
class Dataset(Examples):
    """Examples as they were read, with any test and validation rows.

    `load` returns one. Make one yourself to give several arrays as one argument:

        sj.fit(X, y, test=sj.Dataset(X_test, y_test, weights=w, offset=log_years))

    Attributes:
        X: A row per example: an array of numbers, a SciPy sparse matrix or a pandas DataFrame.
        y: The labels or targets. `Examples` describes the other fields, such as `weights`.
        test: Rows to score once, at the end.
        validation: Rows to choose settings on.
        training: For a held-out part from `load`, the rows that it was held out from.
    """

    test: "Dataset | None" = None
    validation: "Dataset | None" = None
    training: "Dataset | None" = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def held_out(self) -> dict[str, "Dataset"]:
        """The validation and test rows by name, in that order. Absent parts are omitted."""
        return {name: part for name in HELD_OUT[::-1] if (part := getattr(self, name)) is not None}

    def arrays(self, loss: Any = None, like: "Dataset | None" = None) -> tuple[Any, Any]:
        """X and y for `train`: pixels from 0 to 1, a table standardised, and classes from 0.

        Args:
            loss: Such as "squared", for targets that are numbers and not classes.
            like: The training rows, which decide the columns, their scale and the order of the
                classes. Its own `test` and `validation` parts know them already.
        """
        training = next(rows for rows in (like, self.training, self) if rows is not None)
        X = _scaled_matrix(self, training)
        if self.y is None:
            return X, None
        kind = None
        if loss is not None:
            from softmax_jax.core.losses.loss import Loss  # Only this needs JAX.

            kind = Loss.resolved("loss", loss).target
        y = learn_labels(training, kind).encode(self)
        return X, y.reshape(-1) if self.y.ndim == 1 else y

    def with_held_out(self, name: str, part: "Dataset") -> "Dataset":
        """A copy with this "test" or "validation" part, and with the part's notes added."""
        notes = tuple(dict.fromkeys([*self.notes, *part.notes]))
        return self.replace(**{name: part}, notes=notes)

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
        return join(self, other)

    def fingerprint(self) -> str:
        """A hash of everything that a fit could depend on."""
        parts = (self.test, self.validation)
        return fingerprint(self, [None if part is None else part.fingerprint() for part in parts])


def _scaled_matrix(data: Examples, training: Examples) -> Any:
    """The matrix of some rows, with the columns and the scale of the training rows."""
    features = Features.learn(training)
    X = features.matrix(data, [])
    precision = np.result_type(X.dtype, np.float32)
    if features.columns is None:
        X = X if is_sparse(X) else np.asarray(X)
        return X.astype(precision) / precision.type(training.brightest or features.divisor)
    mean, deviation = moments(features.matrix(training, []), training.weights)
    scale = 1 / np.where(features.numeric & (deviation > 0), deviation, 1)
    if is_sparse(X):  # Centring would make it dense.
        return X.multiply(scale).tocsr()
    return ((X - mean * features.numeric) * scale).astype(precision)
