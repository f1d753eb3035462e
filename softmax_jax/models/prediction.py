"""Predictions as a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from softmax_jax.errors import InputError
from softmax_jax.models.model import Model


def prediction_table(
    model: Model, data: Any, notes: list[str], **reading: Any
) -> tuple[list[str], Iterator[list[Any]]]:
    """The header, and a row per example: the kept columns, the prediction, the probabilities."""
    rows = model.read(data, **reading)
    rows = rows.test or rows
    labels = model.labels
    notes += rows.notes
    single = bool(labels.classes) or (labels.kind == "real" and labels.outputs == 1)
    header = ["prediction"] if single else list(labels.targets)
    if model.has_probabilities:
        header += [f"p({name})" for name in labels.classes or labels.targets]
    if twice := set(header) & set(rows.kept):
        raise InputError(
            f"The output has a column {twice.pop()!r} of its own, so that one cannot be kept."
        )
    blocks = model.output_blocks(rows, notes)

    def lines() -> Iterator[list[Any]]:
        for block, H in blocks:
            parts = [*(column[block] for column in rows.kept.values()), model.predictions(H)]
            if model.has_probabilities:
                parts.append(model.probabilities(H))
            yield from np.column_stack([part.astype(object) for part in parts]).tolist()

    return [*rows.kept, *header], lines()
