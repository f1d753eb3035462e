"""A trained model that reads new data, predicts, explains, and is saved or exported."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.blocks import row_blocks
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.typed_columns import TypedColumns
from softmax_jax.data.plain_rows import plain_rows, wrap_single_row
from softmax_jax.data.sources import load
from softmax_jax.errors import InputError, opened, spelled
from softmax_jax.models.explanation import largest_effects
from softmax_jax.models.export import files
from softmax_jax.models.file_format import read_model, write_model
from softmax_jax.models.formula import evaluated
from softmax_jax.models.linear import LinearModel
from softmax_jax.models.link import Outputs

MODEL_FILE = "model.npz"
# The reading options that a model keeps. The others describe one file, and not its columns.
KEPT_READING = ("missing",)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Model(LinearModel):
    """A trained linear model, with all that it needs to read new data.

    Get one from `sj.fit(...).model` or `sj.load_model(path)`. `predict` and the other methods that
    take `data` accept whatever `load` does, and the same options:

        model.predict("new.csv")
        model.predict_proba({"age": 41, "plan": "basic"})

    `LinearModel` describes the fields, such as `coef`, `intercept` and `classes`.
    """

    def read(self, data: Any, y: Any = None, **reading: Any) -> Dataset:
        """Data as this model needs it: columns matched by name and read as in training."""
        return load(data, y, like=self.features, **self.reading | reading)

    def features_of(self, data: Dataset, notes: list[str]) -> Any:
        """The matrix of data from `read`, with notes on what is unlike the training rows."""
        features = (self.centred or self).features
        if (table := TypedColumns.of(data.X, features.columns)) is not None:
            data = data.replace(X=table)  # The matrix and the notes then share one count of words.
        X = features.matrix(data, notes)
        if self.profile is not None:
            notes += self.profile.notes(data, features)
        return X

    def output_blocks(
        self, data: Dataset, notes: list[str], own: bool = False, X: Any = None
    ) -> Iterator[tuple[slice, Outputs]]:
        """The outputs for data from `read`, some rows at a time, as in `row_blocks`.

        X is what `features_of` has made of the data, if the caller has that already.
        """
        model = self.centred or self
        X = self.features_of(data, notes) if X is None else X
        offset = self.checked_offset(data.offset, len(data), data.name)

        def outputs(rows: slice) -> Outputs:
            product = times_weights(X, rows, model.coef) / model.features.divisor
            return product + model.intercept + offset[rows]

        return ((rows, outputs(rows)) for rows in row_blocks(X, self.labels.outputs, own))

    def checked_offset(self, offset: Outputs | None, rows: int, source: str) -> Outputs:
        """The offset of some rows, which is zeros if they need none."""
        if offset is None and self.has_offset:
            raise InputError(
                f"The model was trained with an offset, but {source} has none. Give one with "
                f"{spelled('offset')}."
            )
        if offset is None:
            return np.zeros((rows, 1))
        self.labels.check_offset(
            offset, source, shift_invariant=self.link.probabilities == "softmax"
        )
        return offset

    def outputs(self, data: Any, **reading: Any) -> Outputs:
        """XW + b, before any link: the logits of a classifier."""
        return self._map_outputs(np.asarray, data, reading)

    def predict(self, data: Any, **reading: Any) -> np.ndarray:
        """Predictions in the user's own labels."""
        return self._map_outputs(self.predictions, data, reading)

    def predict_proba(self, data: Any, **reading: Any) -> Float[np.ndarray, "m c"]:
        """A probability per class or, for multi-label data, per label."""
        return self._map_outputs(self.probabilities, data, reading)

    def explain(self, data: Any, terms: int = 3, **reading: Any) -> list[list[dict[str, Any]]]:
        """For each row, the terms that moved its output most, each as a `term` and an `effect`."""
        rows, notes = self._rows_to_predict(data, reading), list[str]()
        found = self.explanations(rows, self.features_of(rows, notes), terms)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return found

    def explanations(self, data: Dataset, X: Any, terms: int) -> list[list[dict[str, Any]]]:
        """As `explain`, for data from `read` and its matrix from `features_of`."""
        blocks = self.output_blocks(data, [], X=X)
        return largest_effects(self, data, X, (H for _, H in blocks), terms)

    def matrix(self, data: Any, **reading: Any) -> Any:
        """The features that `to_sklearn` takes. For a table they are a DataFrame, unless sparse."""
        features = (self.centred or self).features
        X = features.matrix(self._rows_to_predict(data, reading), [])
        if features.columns is None or features.sparse:
            return X
        import pandas as pd

        return pd.DataFrame(np.asarray(X), columns=features.names)

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn estimator that predicts from `matrix` as this model does."""
        from softmax_jax.models.export.scikit_learn import estimator_of

        return estimator_of(self)

    def export(self, path: str | Path, format: str | None = None) -> None:
        """Write the whole model as "onnx" or "json". By default the file's suffix decides."""
        files.export(self, Path(path), format)

    def save(self, path: str | Path) -> None:
        """Write the .npz file that `load_model` reads."""
        write_model(Path(path), self)

    def _rows_to_predict(self, data: Any, reading: dict[str, Any]) -> Dataset:
        """Read the data without losing a row, so that the predictions line up with it."""
        if reading.get("gaps") == "drop":
            raise InputError("Every row gets a prediction, so gaps='drop' does not apply.")
        data = wrap_single_row(data, self.features, has_format=bool(reading.get("format")))
        missing = self.reading.get("missing", ())
        if not reading and (rows := plain_rows(data, self.features, missing)) is not None:
            return rows
        rows = self.read(data, **reading)
        # Data that comes with labels loses its totals, as it does in training.
        lost_rows = rows.given_rows is not None and not isinstance(data, Dataset)
        if lost_rows and not reading.keys() & {"split", "stray_rows"}:
            raise InputError(f"The predictions would not line up with the rows. {rows.notes[0]}")
        return rows

    def _map_outputs(
        self, convert: Callable[[Outputs], np.ndarray], data: Any, reading: dict[str, Any]
    ) -> np.ndarray:
        """Convert the outputs block by block, so that they are never all in memory."""
        rows, notes = self._rows_to_predict(data, reading), list[str]()
        blocks = [convert(H) for _, H in self.output_blocks(rows, notes)]
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return np.concatenate(blocks)


def times_weights(X: Any, rows: slice, coef: Float[np.ndarray, "k n"]) -> Outputs:
    """Some rows of a matrix times a model's weights, in float64."""
    if not is_sparse(X):
        return X[rows] @ coef.T
    X = X if rows == slice(0, X.shape[0]) else X[rows]
    if X.nnz >= X.shape[1]:
        return X @ coef.T
    # SciPy would copy all the weights, so each of these few entries gets a copy of its own.
    entries = X.data, np.arange(X.nnz, dtype=X.indptr.dtype), X.indptr
    return scipy.sparse.csr_array(entries, (X.shape[0], X.nnz)) @ coef.T[X.indices]


def model_file(path: str | Path) -> Path:
    """The file that a path to a model or to its run folder stands for."""
    return Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)


def load_model(path: str | Path) -> Model:
    """Load a saved model, from its model.npz or from the run folder that holds it.

    Models of every earlier release open too. The file holds no code, and JAX is not needed.
    """
    file = model_file(path)
    with opened(file, also=(LookupError, ValueError, TypeError, AttributeError, RuntimeError)):
        fields = read_model(file)
        saved = fields["reading"]
        fields["reading"] = {name: saved[name] for name in KEPT_READING if name in saved}
        model = Model(**fields)
        shapes = (len(model.labels.names), model.features.count), (model.labels.outputs,)
        if (model.coef.shape, model.intercept.shape) != shapes:
            raise ValueError("its coefficients do not match its features")
        for formula in (model.link.predict, model.link.probabilities):
            if isinstance(formula, list):  # A damaged one must fail now, and not when it predicts.
                evaluated(formula, model.intercept[None])
    return model.in_plain_powers()
