"""Tables that the terminal and the page both show."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from softmax_jax.data.features.column import Column
from softmax_jax.runs.fields import Fields, Table

LARGEST_CONFUSION_MATRIX = 20  # With more classes, the most confused pairs take its place.
MOST_CONFUSED_PAIRS = 15
BEST_OF_EACH = {
    "best_by_optimizer": "The best setting of each optimizer",
    "best_by_batch_size": "The best setting of each batch size",
}


def best_of_each(result: Fields) -> Iterator[tuple[str, Table]]:
    """A sweep's best setting for each optimizer and for each batch size, under their titles.

    The rows keep the settings that varied, the score, and the note on the edge of the grid.
    """
    varied = [key for key in result.best or () if len({row[key] for row in result.ranking}) > 1]
    for name, title in BEST_OF_EACH.items():
        keys = [name.removeprefix("best_by_"), *varied, str(result.metric), "within_noise", "note"]
        if rows := result.tables.get(name):
            yield title, [{key: row[key] for key in keys if key in row} for row in rows]


def columns_read(columns: Iterable[Column]) -> Table:
    """How each column of a table was read."""
    return [{"column": column.name, "read_as": str(column)} for column in columns]


def coefficient_title(result: Fields, about: str = "") -> str:
    """The heading of the coefficient table, which names its kind of standard error."""
    text = f"Coefficients{about}, in the input's units"
    return f"{text}, with {kind} standard errors" if (kind := result.standard_errors) else text


def confused_pairs(evaluation: dict[str, Any]) -> Table:
    """The commonest mistakes in what `evaluate` returns, each with its share of the true class."""
    counts = np.array(evaluation["confusion"], float)
    names = [row["class"] for row in evaluation["per_class"]]
    mistakes = counts - np.diag(counts.diagonal())
    class_sizes = np.broadcast_to(counts.sum(axis=1, keepdims=True), counts.shape)
    # Of equally common mistakes, that of the smaller class comes first.
    commonest = np.lexsort([class_sizes.ravel(), -mistakes.ravel()])[:MOST_CONFUSED_PAIRS]
    return [
        {
            "true_class": names[i],
            "predicted_as": names[j],
            "rows": float(counts[i, j]),
            "share_of_class": float(counts[i, j] / counts[i].sum()),
        }
        for i, j in zip(*np.unravel_index(commonest, counts.shape), strict=True)
        if mistakes[i, j] > 0
    ]
