"""A run's predictions for rows that their model did not train on, as arrays and as a table."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from softmax_jax.models.model import Model
from softmax_jax.models.prediction import as_rows, prediction_columns, prediction_header

PREFIX = "out_of_fold_"
MOST_LISTED_PROBABILITIES = 2_000_000  # With more, each row lists only its largest.
ROWS_AT_ONCE = 10_000


@dataclasses.dataclass(frozen=True)
class OutOfFold:
    """An entry for each row and each fold that scored it, in the order of the rows.

    Attributes:
        rows: Counted from 1 among those that were given.
        targets: As the loss takes them.
        counts: If weights count cases, how many of the row's cases the fold scored.
    """

    rows: Int[np.ndarray, " r"]
    folds: Int[np.ndarray, " r"]
    targets: np.ndarray
    outputs: Float[np.ndarray, "r k"]
    counts: Int[np.ndarray, " r"] | None = None

    @classmethod
    def among(cls, arrays: dict[str, np.ndarray]) -> "OutOfFold | None":
        """The inverse of `arrays`, if they hold any."""
        names = [PREFIX + field.name for field in dataclasses.fields(cls)]
        return (
            cls(*(arrays[name] for name in names if name in arrays)) if names[0] in arrays else None
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """As `Result.per_row` holds it."""
        return {PREFIX + name: values for name, values in vars(self).items() if values is not None}

    def lines(self, model: Model) -> Iterator[list[Any]]:
        """A header, and then each row's number, fold, target, prediction and probabilities."""
        labels, header = model.labels, prediction_header(model)
        observed = ["observed"] if self.targets[0].size == 1 else labels.targets
        observed = observed if len(observed) == 1 else [f"observed {name}" for name in observed]
        brief = self.outputs.size > MOST_LISTED_PROBABILITIES and len(labels.classes) > 2
        brief = brief and model.has_probabilities
        counted = [] if self.counts is None else ["count"]
        yield [
            "row",
            "fold",
            *counted,
            *observed,
            *(["prediction", "p(prediction)"] if brief else header),
        ]
        for start in range(0, len(self.rows), ROWS_AT_ONCE):
            some = (values[start : start + ROWS_AT_ONCE] for values in self.arrays().values())
            rows, folds, y, H, *counts = some
            y = labels.decode(y) if y.ndim == 1 or labels.kind == "multilabel" else y
            predicted = prediction_columns(model, H)
            if brief:
                predicted[1] = predicted[1].max(axis=1)
            yield from as_rows([rows, folds, *counts, y, *predicted])
