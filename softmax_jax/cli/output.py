"""Results on the terminal."""

import collections
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import click
from tabulate import tabulate

from softmax_jax.data.features.column import Column, described_together
from softmax_jax.models.storage import plain
from softmax_jax.runs.answer import answer, selects
from softmax_jax.runs.result import Result, Table
from softmax_jax.runs.tables import BEST_OF_EACH, best_of_each, coefficient_title, columns_read
from softmax_jax.runs.wording import heading, shown
from softmax_jax.text import printable

MOST_ROWS = 40
MOST_RANKED_ROWS = 10
MOST_COLUMNS = 200
MOST_READ_ALIKE = 20
MOST_COEFFICIENTS = 5000
FEW_FEATURES = 20  # With more, the coefficients of unnamed features are not listed.


def show_json(fields: dict[str, Any]) -> None:
    """Print one JSON object, with numbers in full precision."""
    click.echo(json.dumps(plain(fields)))


def show_notes(notes: Iterable[str]) -> None:
    """Print notes on stderr, so that they are still seen when stdout is piped."""
    for note in notes:
        click.echo(f"Note: {printable(note)}", err=True)


def show_table(
    title: str, rows: Table, most: int = MOST_ROWS, rest: str = "", score: str | None = None
) -> None:
    """Print the first `most` rows, with numbers aligned right.

    `rest` says where the others are, and `score` is as in `shown`.
    """
    keys = list(rows[0])
    cells = [[printable(shown(key, row[key], score)) for key in keys] for row in rows[:most]]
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


def show_result(result: Result, as_json: bool, has_report: bool = True) -> None:
    """Print the details first and the answer last, where it ends up next to the prompt."""
    if as_json:
        show_json(_as_json(result))
    else:
        _show_details(result)
        _show_answer(result, has_report)
    show_notes(result.notes)


def _as_json(result: Result) -> dict[str, Any]:
    """The summary, and those tables that are short enough to print."""
    names = ["words", "penalties"]
    if result.details.keys() & {"recorded", "record_at"}:
        names.append("curves")
    names += ["history" if result.run["kind"] == "fit" else "ranking", *BEST_OF_EACH]
    tables = {
        "columns": columns_read(_columns(result)),
        "coefficients": _listed_coefficients(result),
        **{name: getattr(result, name) for name in names},
    }
    filled = {name: rows for name, rows in tables.items() if rows}
    return result.summary | {"notes": result.notes, "folder": result.folder} | filled


def _show_details(result: Result) -> None:
    in_report, score = " in the report", result.metric
    if columns := _columns(result):
        show_table("How each column was read", _read_alike(columns), MOST_COLUMNS, in_report)
    if result.ranking:
        rest = " in the report and trials.csv"
        show_table("Settings, best first", _ranked(result.ranking), MOST_RANKED_ROWS, rest, score)
    elif "epoch" in result.history[0]:
        step = math.ceil(len(result.history) / MOST_ROWS)
        show_table("After each epoch", result.history[::-step][::-1])  # Always with the last.
    if result.penalties:
        show_table("Each label's own penalty", result.penalties, rest=in_report, score=score)
    for title, rows in best_of_each(result):
        show_table(title, rows)
    if result.has_scores:
        _show_coefficients(result)
    if result.words:
        show_table("The most telling words", result.words, MOST_RANKED_ROWS, in_report)


def _show_answer(result: Result, has_report: bool) -> None:
    points = answer(result)
    width = max(17, *(len(point.label) + 1 for point in points))
    for label, value, remark in points:
        value = click.style(printable(value), bold=True)
        click.echo(f"{label + ':':<{width}} {value}  ({printable(remark)})")
    page = "  (open report.html there)" if has_report else ""
    click.echo(f"{'Saved:':<{width}} {printable(result.folder)}{page}")


def _columns(result: Result) -> Sequence[Column]:
    return (result.model and result.model.features.columns) or ()


def _read_alike(columns: Sequence[Column]) -> Table:
    """A row for each column, or one for all columns of a kind if they are many."""
    by_kind = collections.defaultdict(list)
    for column in columns:
        by_kind[column.kind, column.unit].append(column)
    rows = []
    for column in columns:
        if len(alike := by_kind[column.kind, column.unit]) <= MOST_READ_ALIKE:
            rows += columns_read([column])
        elif column is alike[0]:
            names = f"{alike[0].name}, {alike[1].name} … {alike[-1].name} ({len(alike):,} columns)"
            rows.append({"column": names, "read_as": described_together(alike)})
    return rows


def _show_coefficients(result: Result) -> None:
    """Of a lasso those that it kept, and of text none, since its words have their own table."""
    about, model, rows = "", result.model, _listed_coefficients(result)
    if model is not None and selects(result) and not model.features.image_shape:
        about, rows = " that are not 0", result.coefficients(zeros=False)
    if model is not None and (words := model.features.word_count):
        hidden = set(model.features.names[-words:])
        rows = [row for row in rows if row["term"] not in hidden and words < model.features.count]
    most, rest = MOST_ROWS, " in coefficients.csv"
    if len(rows) > MOST_ROWS and not result.inference:  # The largest say more than the first.
        largest = [(row["output"], row["term"]) for row in result.details["largest"]]
        rank = {key: place for place, key in enumerate(largest)}
        rows = sorted(rows, key=lambda row: rank.get((row["output"], row["term"]), len(rank)))
        most = len(rank) or MOST_ROWS
        rest = f" with smaller effects{rest}" if rank else rest
    if not rows:
        return
    left_out = {"errors"}
    if len({row["output"] for row in rows}) == 1:
        about += f" for {printable(rows[0]['output'])}"
        left_out.add("output")
    if rows[0].keys() & {"odds_ratio", "rate_ratio"}:  # One interval is enough.
        left_out |= {"ci_low", "ci_high"}
    rows = [{key: value for key, value in row.items() if key not in left_out} for row in rows]
    show_table(coefficient_title(result, about), rows, most, rest)


def _listed_coefficients(result: Result) -> Table:
    """The coefficients, if they are named, have standard errors or are few. Otherwise none."""
    model = result.model
    if model is None or model.coef.size > MOST_COEFFICIENTS:
        return []
    few = model.features.width <= FEW_FEATURES
    listed = few or model.features.columns or result.inference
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
