"""Predictions as a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from softmax_jax.errors import InputError
from softmax_jax.models.link import Outputs
from softmax_jax.models.model import Model


def prediction_table(
    model: Model, data: Any, notes: list[str], explain: int | None = None, **reading: Any
) -> tuple[list[str], Iterator[list[Any]]]:
    """The header, and a row per example: kept columns, prediction, probabilities and reasons."""
    rows = model.read(data, **reading)
    rows = rows.test or rows
    notes += rows.notes
    if model.class_weighted:
        notes.append("The model was trained with class weights, which shift its probabilities.")
    header = prediction_header(model)
    X = model.features_of(rows, notes)
    reasons = None
    if explain is not None:
        reasons = _as_cells(model.explanations(rows, X, explain), explain)
        header += [f"{part} {i + 1}" for i in range(explain) for part in ("term", "effect")]
    if twice := set(header) & set(rows.kept):
        raise InputError(
            f"The output has a column {twice.pop()!r} of its own, so that one cannot be kept. "
            "Rename it in the data."
        )
    blocks = model.output_blocks(rows, notes, X=X)

    def lines() -> Iterator[list[Any]]:
        for block, H in blocks:
            kept = [column[block] for column in rows.kept.values()]
            after = [] if reasons is None else [reasons[block]]
            yield from as_rows([*kept, *prediction_columns(model, H), *after])

    return [*rows.kept, *header], lines()


def prediction_header(model: Model) -> list[str]:
    """The names of `prediction_columns`."""
    labels = model.labels
    single = bool(labels.classes) or (labels.kind == "real" and labels.outputs == 1)
    header = ["prediction"] if single else list(labels.targets)
    if model.has_probabilities:
        header += [f"p({name})" for name in labels.classes or labels.targets]
    return header


def prediction_columns(model: Model, H: Outputs) -> list[np.ndarray]:
    """The predictions for some outputs, and any probabilities."""
    return [model.predictions(H), *([model.probabilities(H)] if model.has_probabilities else [])]


def as_rows(parts: list[np.ndarray]) -> list[list[Any]]:
    """Columns and blocks of columns side by side, each keeping its own type."""
    return np.column_stack([part.astype(object) for part in parts]).tolist()


def _as_cells(reasons: list[list[dict[str, Any]]], count: int) -> np.ndarray:
    cells = np.full((len(reasons), 2 * count), None)
    for row, row_reasons in zip(cells, reasons, strict=True):
        row[: 2 * len(row_reasons)] = [value for reason in row_reasons for value in reason.values()]
    return cells
