"""Axes of a search."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import optax

from softmax_jax.errors import POSITIVE, InputError, within
from softmax_jax.runtime.limits import MOST_TRIALS
from softmax_jax.training.design import Task


def log_range(first: float, last: float, count: int) -> list[float]:
    """`count` numbers from `first` to `last` in equal ratios, to four digits for easy typing."""
    for end in (first, last):
        within("Each end of a log range", end, POSITIVE)
    within("The count of a log range", count, 1, MOST_TRIALS + 1, whole=True)
    inner = [float(f"{value:.4g}") for value in np.geomspace(first, last, count)[1:-1]]
    return [float(first), *inner, float(last)][:count]


def axis(name: str, values: Any, least: float | None = None) -> list[Any]:
    """One value or several as a list without repeats. With `least`, they must be such numbers."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str | optax.GradientTransformation) or not isinstance(values, Sequence):
        values = [values]
    if not len(values):
        raise InputError(f"{name} needs at least one value.")
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if least is not None:
        for value in values:
            within(name, value, least)
        values = map(float, values)
    values = list(values)
    if nested := [value for value in values if not isinstance(value, Hashable)]:
        raise InputError(f"{name} must be one value or a list of them, not {nested[0]!r}.")
    return list(dict.fromkeys(values))


def require_metric(metric: str | None, task: Task) -> None:
    """Refuse a metric that these targets do not have."""
    if metric == "mse" and task.labels.kind != "real":
        raise InputError(
            "The metric mse is for regression, and these targets are classes. Choose error or "
            "loss, or use --loss squared."
        )


def edge_notes(best: dict[str, Any], grid: dict[str, list[Any]], rows: int = 0) -> dict[str, str]:
    """A note for each axis on which a value beyond the grid might beat the best one."""
    notes = {}
    for name, values in grid.items():
        if len(values) == 1:
            continue
        sizes = [rows if value == "full" else value for value in values]
        chosen = sizes[values.index(best[name])]
        counted = name in ("batch_size", "degree")
        at_floor, at_ceiling = chosen == int(counted), name == "batch_size" and chosen >= rows
        side = (
            "smallest"
            if chosen == min(sizes) and not at_floor
            else "largest"
            if chosen == max(sizes) and not at_ceiling
            else None
        )
        if side:
            notes[name] = (
                f"The best {name}, {chosen:g}, is on the edge of the grid: it is the {side} tried."
            )
    return notes
