"""Results on the terminal."""

import json
from collections.abc import Iterable
from typing import Any

import click
from tabulate import tabulate

from softmax_jax.models.storage import plain
from softmax_jax.runs.result import Result, Table
from softmax_jax.runs.wording import answer, coefficient_title, heading, shown
from softmax_jax.text import printable

MOST_ROWS, RANKED_ROWS, JSON_COEFFICIENTS = 40, 10, 5000


def show_json(fields: dict[str, Any]) -> None:
    """One object, exact."""
    click.echo(json.dumps(plain(fields)))


def show_notes(notes: Iterable[str]) -> None:
    """On stderr, which a pipe leaves to the reader."""
    for note in notes:
        click.echo(f"Note: {printable(note)}", err=True)


def show_table(title: str, rows: Table, most: int = MOST_ROWS, rest: str = "") -> None:
    """The first rows, with numbers to the right."""
    keys = list(rows[0])
    cells = [[printable(shown(key, row[key])) for key in keys] for row in rows[:most]]
    sides = ["left" if isinstance(rows[0][key], str) else "right" for key in keys]
    click.secho(title, bold=True)
    click.echo(
        tabulate(cells, [heading(key) for key in keys], disable_numparse=True, colalign=sides)
    )
    click.echo(f"… and {len(rows) - most:,} more{rest}\n" if len(rows) > most else "")


def show_matrix(title: str, names: Iterable[Any], rows: list[list[float]]) -> None:
    """A square table with the same names along both sides."""
    names = [printable(name) for name in names]
    cells = [[name, *(f"{v:.12g}" for v in row)] for name, row in zip(names, rows, strict=True)]
    click.secho(title, bold=True)
    click.echo(tabulate(cells, ["", *names], disable_numparse=True, stralign="right") + "\n")


def show_result(result: Result, as_json: bool) -> None:
    """From the details to the answer, which so ends up next to the prompt."""
    model, kind = result.model, result.run["kind"]
    columns = [
        {"column": c.name, "read_as": str(c)} for c in (model and model.features.columns) or ()
    ]
    listed = model is not None and (
        bool(columns) or "inference" in result.tables or model.features.width <= 20
    )
    coefficients = (
        result.coefficients() if listed and model and model.coef.size <= JSON_COEFFICIENTS else []
    )
    if as_json:
        tables = {"history": result.history} if kind == "fit" else {"ranking": result.ranking}
        extras = {"columns": columns, "coefficients": coefficients, **tables}
        show_json(
            result.summary
            | {"notes": result.notes, "folder": result.folder}
            | {k: v for k, v in extras.items() if v}
        )
        show_notes(result.notes)
        return
    if columns:
        show_table("How each column was read", columns, 200, " in the report")
    if kind != "fit":
        show_table(
            "Settings, best first",
            _ranked(result.ranking),
            RANKED_ROWS,
            " in the report and trials.csv",
        )
    elif "epoch" in result.history[0]:
        show_table(
            "After each epoch", result.history[:: -1 - (len(result.history) - 1) // MOST_ROWS][::-1]
        )
    if coefficients:
        one_output = len({row["output"] for row in coefficients}) == 1
        in_title = {"errors", "output"} if one_output else {"errors"}
        rows = [{k: v for k, v in row.items() if k not in in_title} for row in coefficients]
        about = f" for {printable(coefficients[0]['output'])}" * one_output
        show_table(coefficient_title(result, about), rows, rest=" in coefficients.csv")
    for label, value, remark in answer(result):
        click.echo(f"{label + ':':<18}{click.style(printable(value), bold=True)}  ({remark})")
    click.echo(f"{'Saved:':<18}{printable(result.folder)}  (open report.html there)")
    show_notes(result.notes)


def _ranked(ranking: Table) -> Table:
    """Without the columns that say the same in every row."""
    dull = {
        key
        for key in ("optimizer", "degree", "l1", "l2", "strength", "status")
        if len({row.get(key) for row in ranking}) == 1
    }
    dull = dull if len(ranking) > 1 else set()
    return [
        {"rank": i + 1} | {k: v for k, v in row.items() if k not in {*dull, "path"}}
        for i, row in enumerate(ranking)
    ]
