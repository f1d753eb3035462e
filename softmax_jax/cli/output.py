"""Results on the terminal."""

import json
import math
from collections.abc import Iterable
from typing import Any

import click
from tabulate import tabulate

from softmax_jax.models.storage import plain
from softmax_jax.runs.result import Result, Table
from softmax_jax.runs.wording import COMPARISONS, answer, coefficient_title, heading, shown
from softmax_jax.text import printable

MOST_ROWS = 40
MOST_RANKED_ROWS = 10
MOST_COLUMNS = 200
MOST_COEFFICIENTS = 5000
FEW_FEATURES = 20  # With more, the coefficients of unnamed features are not listed.


def show_json(fields: dict[str, Any]) -> None:
    """Print one JSON object, with numbers in full precision."""
    click.echo(json.dumps(plain(fields)))


def show_notes(notes: Iterable[str]) -> None:
    """Print notes on stderr, so that they are still seen when stdout is piped."""
    for note in notes:
        click.echo(f"Note: {printable(note)}", err=True)


def show_table(title: str, rows: Table, most: int = MOST_ROWS, rest: str = "") -> None:
    """Print the first `most` rows, with numbers aligned right. `rest` says where the others are."""
    keys = list(rows[0])
    cells = [[printable(shown(key, row[key])) for key in keys] for row in rows[:most]]
    sides = ["left" if isinstance(rows[0][key], str) else "right" for key in keys]
    click.secho(title, bold=True)
    click.echo(tabulate(cells, list(map(heading, keys)), disable_numparse=True, colalign=sides))
    click.echo(f"… and {len(rows) - most:,} more{rest}\n" if len(rows) > most else "")


def show_matrix(title: str, names: Iterable[Any], rows: list[list[float]]) -> None:
    """Print a square table with the same names along both sides."""
    names = [printable(name) for name in names]
    cells = [[name, *(f"{v:.12g}" for v in row)] for name, row in zip(names, rows, strict=True)]
    click.secho(title, bold=True)
    click.echo(tabulate(cells, ["", *names], disable_numparse=True, stralign="right") + "\n")


def show_result(result: Result, as_json: bool) -> None:
    """Print the details first and the answer last, where it ends up next to the prompt."""
    is_fit = result.run["kind"] == "fit"
    read = result.model.features.columns if result.model else None
    columns = [{"column": column.name, "read_as": str(column)} for column in read or ()]
    coefficients = _listed_coefficients(result)
    if as_json:
        progress = {"history": result.history} if is_fit else {"ranking": result.ranking}
        progress |= {name: getattr(result, name) for name in COMPARISONS}
        tables = {"columns": columns, "coefficients": coefficients, **progress}
        tables = {name: rows for name, rows in tables.items() if rows}
        show_json(result.summary | {"notes": result.notes, "folder": result.folder} | tables)
        show_notes(result.notes)
        return
    if columns:
        show_table("How each column was read", columns, MOST_COLUMNS, " in the report")
    if not is_fit:
        rest = " in the report and trials.csv"
        show_table("Settings, best first", _ranked(result.ranking), MOST_RANKED_ROWS, rest)
        for name, title in COMPARISONS.items():
            if table := getattr(result, name):
                show_table(title, _compared(table, result))
    elif "epoch" in result.history[0]:
        step = math.ceil(len(result.history) / MOST_ROWS)
        show_table("After each epoch", result.history[::-step][::-1])  # Always with the last.
    if coefficients:
        one_output = len({row["output"] for row in coefficients}) == 1
        in_title = {"errors", "output"} if one_output else {"errors"}
        rows = [{k: v for k, v in row.items() if k not in in_title} for row in coefficients]
        about = f" for {printable(coefficients[0]['output'])}" if one_output else ""
        show_table(coefficient_title(result, about), rows, rest=" in coefficients.csv")
    for label, value, remark in answer(result):
        click.echo(f"{label + ':':<17} {click.style(printable(value), bold=True)}  ({remark})")
    click.echo(f"{'Saved:':<18}{printable(result.folder)}  (open report.html there)")
    show_notes(result.notes)


def _listed_coefficients(result: Result) -> Table:
    """The coefficients, if they are named, have standard errors or are few. Otherwise none."""
    model = result.model
    if model is None or model.coef.size > MOST_COEFFICIENTS:
        return []
    few = model.features.width <= FEW_FEATURES
    listed = few or model.features.columns or "inference" in result.tables
    return result.coefficients() if listed else []


def _ranked(ranking: Table) -> Table:
    """The ranking, numbered, and without the settings that are the same in every row."""
    hidden = {"path"}
    for key in ("optimizer", "schedule", "degree", "l1", "l2", "strength", "status"):
        if len(ranking) > 1 and len({row.get(key) for row in ranking}) == 1:
            hidden.add(key)
    return [
        {"rank": i + 1} | {k: v for k, v in row.items() if k not in hidden}
        for i, row in enumerate(ranking)
    ]


def _compared(table: Table, result: Result) -> Table:
    """The settings that varied, the score that they were ranked by, and the edge note."""
    varied = [key for key in result.best or () if len({row[key] for row in result.ranking}) > 1]
    keys = dict.fromkeys([next(iter(table[0])), *varied, result.metric, "within_noise", "note"])
    return [{key: row[key] for key in keys if key and key in row} for row in table]
