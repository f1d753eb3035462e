"""A trained model: all that prediction needs, in the units of the user's own data."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from softmax_jax.core.losses import LOSSES
from softmax_jax.core.softmax import softmax
from softmax_jax.data.dataset import Dataset, row_blocks
from softmax_jax.data.features import Features
from softmax_jax.data.labels import Labels
from softmax_jax.data.sources import load
from softmax_jax.errors import InputError, opened
from softmax_jax.search.storage import read_arrays, write_arrays

MODEL_FILE = "model.npz"
KEPT_READING = ("missing",)  # The rest describes one file, not the meaning of its columns.
Outputs = Float[np.ndarray, "m k"]
_softmax, _sigmoid = jax.jit(softmax), jax.jit(jax.nn.sigmoid)


@dataclasses.dataclass(frozen=True)
class Model:
    """Outputs are  (features.matrix(data) / features.divisor) @ coef.T + intercept.

    Its methods take whatever `load` takes, and the same options.

    Attributes:
        coef: A row per output, a column per entry of `features.names`.
        intercept: One per output.
        features: How columns become the matrix.
        labels: What the outputs mean.
        loss: The name of the loss that it was trained with.
        reading: Options that its table was read with, and that new tables are read with too.
    """

    coef: Float[np.ndarray, "k n"]
    intercept: Float[np.ndarray, " k"]
    features: Features
    labels: Labels
    loss: str
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def classes(self) -> tuple[Any, ...]:
        """The user's labels, in the order of `predict_proba`'s columns."""
        return self.labels.classes

    @property
    def has_probabilities(self) -> bool:
        """Whether the loss makes the outputs log-odds."""
        return self.loss in LOSSES and self.labels.kind != "real"

    def read(self, data: Any, y: Any = None, **reading: Any) -> Dataset:
        """Data as this model needs it: columns matched by name and read as in training."""
        return load(data, y, like=self.features, **self.reading | reading)

    def output_blocks(
        self, data: Dataset, notes: list[str], own: bool = False
    ) -> Iterator[tuple[slice, Outputs]]:
        """The outputs for data from `read`, some rows at a time, as in `row_blocks`."""
        X, W = self.features.matrix(data, notes), self.coef.T / self.features.divisor
        return ((rows, X[rows] @ W + self.intercept) for rows in row_blocks(X, len(self.coef), own))

    def outputs(self, data: Any, **reading: Any) -> Outputs:
        """The logits, or for regression the predictions as a matrix."""
        return self._by_blocks(np.asarray, data, reading)

    def predict(self, data: Any, **reading: Any) -> np.ndarray:
        """Predictions in the user's own labels."""
        return self._by_blocks(self.labels.decode, data, reading)

    def predict_proba(self, data: Any, **reading: Any) -> Float[np.ndarray, "m c"]:
        """A probability per class or, for multi-label data, per label."""
        return self._by_blocks(self.probabilities, data, reading)

    def probabilities(self, H: Outputs) -> Float[np.ndarray, "m c"]:
        """The probabilities that some outputs stand for."""
        if not self.has_probabilities:
            raise InputError(f"A model trained with the {self.loss} loss gives no probabilities.")
        H = np.hstack([-H, H]) if self.labels.kind == "binary" else H
        with jax.enable_x64(True):
            return np.array((_softmax if self.labels.kind == "classes" else _sigmoid)(H))

    def save(self, path: str | Path) -> None:
        """Write the .npz file that `load_model` reads."""
        header: dict[str, Any] = {
            "features": dataclasses.asdict(self.features),
            "labels": dataclasses.asdict(self.labels),
        }
        header |= {"loss": self.loss, "reading": self.reading}
        write_arrays(Path(path), header, {"coef": self.coef, "intercept": self.intercept})

    def _by_blocks(
        self, convert: Callable[[Outputs], np.ndarray], data: Any, reading: dict[str, Any]
    ) -> np.ndarray:
        notes: list[str] = []
        blocks = [convert(H) for _, H in self.output_blocks(self.read(data, **reading), notes)]
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return np.concatenate(blocks)


def load_model(path: str | Path) -> Model:
    """A saved model, from its file or its run folder. Nothing in the file is ever run."""
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    with opened(file, also=(TypeError, AttributeError)):
        header, arrays = read_arrays(file)
        labels = header["labels"]
        model = Model(
            arrays["coef"],
            arrays["intercept"],
            Features.from_json(header["features"]),
            Labels(labels["kind"], tuple(labels["classes"]), tuple(labels["targets"])),
            header["loss"],
            {name: header["reading"][name] for name in KEPT_READING if name in header["reading"]},
        )
        if model.coef.shape != (model.labels.outputs, model.features.count):
            raise ValueError("its coefficients do not match its features")
    return model
