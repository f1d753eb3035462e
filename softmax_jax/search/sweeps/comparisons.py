"""What a sweep's ranking says beyond its winner: the best of each kind, and the grid's edges."""

from collections.abc import Sequence

from softmax_jax.runs.result import Row, Table
from softmax_jax.search.grid import edges

COMPARED = ("optimizer", "batch_size")


def edges_of(best: Row, ranking: Table, axes: Sequence[str], rows: int) -> dict[str, str]:
    """Those of some axes on which a setting is at an end of its optimizer's grid, and which end."""
    alike = [row for row in ranking if row["optimizer"] == best["optimizer"]]
    grid = {
        name: list({row[name] for row in alike} - {None}) for name in axes if best[name] is not None
    }
    return edges(best, grid, rows)


def best_of_each(ranking: Table, axes: Sequence[str], rows: int) -> dict[str, Table]:
    """The best setting for each optimizer and for each batch size, each with its own edge note.

    `ranking` has the best setting first.
    """
    tables = {}
    for name in COMPARED:
        best: dict[object, Row] = {}
        for row in ranking:
            best.setdefault(row[name], row)
        table = []
        for row in best.values():
            others = [axis for axis in axes if axis != name and row["status"] != "diverged"]
            sides = edges_of(row, ranking, others, rows)
            ends = ", ".join(f"the {side} {axis}" for axis, side in sides.items())
            table.append({name: row[name]} | row | {"note": ends and f"on the edge: {ends}"})
        if len(table) > 1:
            tables[f"best_by_{name}"] = table
    return tables
