"""A grid: named axes, and every combination of their values."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import optax

from softmax_jax.errors import ANY, POSITIVE, InputError, spelled, within
from softmax_jax.runs.result import Row
from softmax_jax.runs.wording import shown
from softmax_jax.runtime.limits import MOST_TRIALS, require_at_most

Grid = dict[str, list[Any]]


def log_range(first: float, last: float, count: int) -> list[float]:
    """Make `count` numbers from `first` to `last`, evenly spaced on a logarithmic scale.

    Both ends are included. The numbers between them are rounded to four digits, so that they are
    easy to type again. `log_range(0.001, 1, 4)` is `[0.001, 0.01, 0.1, 1.0]`.
    """
    for end in (first, last):
        within("Each end of a log range", end, POSITIVE)
    within("The count of a log range", count, 1, MOST_TRIALS + 1, whole=True)
    inner = [float(f"{value:.4g}") for value in np.geomspace(first, last, count)[1:-1]]
    return [float(first), *inner, float(last)][:count]


def axis(name: str, values: Any, least: float | None = None, whole: bool = False) -> list[Any]:
    """One value or several as a list without repeats. With `least`, they must be such numbers."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str | optax.GradientTransformation) or not isinstance(values, Sequence):
        values = [values]
    if not len(values):
        raise InputError(f"{spelled(name)} needs at least one value.")
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if least is not None:
        for value in values:
            within(name, value, least, whole=whole)
        values = map(int if whole else float, values)
    values = list(values)
    if nested := [value for value in values if not isinstance(value, Hashable)]:
        raise InputError(f"{spelled(name)} takes one value or a list of them, not {nested[0]!r}.")
    return list(dict.fromkeys(values))


def param_axes(params: Mapping[str, Any] | None) -> Grid:
    """An axis for each hyperparameter. Whole numbers stay whole, as a solver may count by them."""
    axes = {name: axis(name, values) for name, values in (params or {}).items()}
    for name, values in axes.items():
        for value in (value for value in values if not isinstance(value, str | bool)):
            within(f"The hyperparameter {name}", value, ANY)
    return axes


def size_of(*grids: Grid) -> int:
    """How many combinations some grids have in all. Too many are refused."""
    size = sum(math.prod(map(len, grid.values())) for grid in grids)
    require_at_most(size, MOST_TRIALS, "trials", "Use a coarser grid.")
    return size


def combinations(grid: Grid) -> list[Row]:
    """Each setting of a grid. The last axis changes fastest."""
    size_of(grid)
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def edges(best: Row, grid: Grid, rows: int = 0) -> dict[str, str]:
    """The axes on which a value beyond the grid might beat the best, as "smallest" or "largest"."""
    sides = {}
    for name, values in grid.items():
        sizes = [rows if (name, value) == ("batch_size", "full") else value for value in values]
        if len(values) == 1 or any(isinstance(size, str | bool) for size in sizes):
            continue
        chosen = sizes[values.index(best[name])]
        floor = 1 if name in ("batch_size", "degree") else 0
        if chosen == min(sizes) and chosen != floor:
            sides[name] = "smallest"
        elif chosen == max(sizes) and not (name == "batch_size" and chosen >= rows):
            sides[name] = "largest"
    return sides


def edge_notes(best: Row, sides: Mapping[str, str]) -> list[str]:
    """A note for each of the `edges`."""
    return [
        f"The best {name}, {shown(name, best[name])}, is on the edge of the grid: it is the "
        f"{side} tried."
        for name, side in sides.items()
    ]
