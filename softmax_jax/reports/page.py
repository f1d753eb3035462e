"""report.html: one page that needs nothing else."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from softmax_jax.errors import InputError, one_of, spelled
from softmax_jax.models.storage import atomic
from softmax_jax.reports import gallery
from softmax_jax.reports.style import Chart
from softmax_jax.runs import wording
from softmax_jax.runs.files import load_run
from softmax_jax.runs.result import Result, Table
from softmax_jax.text import printable

MOST_ROWS = 5000
KINDS = {"fit": "Fit", "sweep": "Sweep", "cv": "Cross-validation"}
COMPARED = (
    "status",
    "solver",
    "lr",
    "batch_size",
    "l1",
    "l2",
    "strength",
    "objective",
    "gap",
    "train_loss",
    "train_error",
    "validation_error",
    "test_loss",
    "test_error",
    "train_mse",
    "test_mse",
)


def report(
    *runs: Result | str | Path, out: str | Path | None = None, formats: Sequence[str] = ("png",)
) -> Path:
    """Write the page of one run, or a page that compares several, and return its path.

    Args:
        runs: Results, or their run folders.
        out: The page. By default report.html in a single run's folder, else comparison.html.
        formats: Which of "png" and "svg" to save each figure as, in a folder beside the page.
    """
    for kind in formats:
        one_of("figure format", kind, ("png", "svg"))
    if not (results := [run if isinstance(run, Result) else load_run(run) for run in runs]):
        raise InputError("A report needs at least one run.")
    own_folder = results[0].folder if len(results) == 1 and out is None else None
    page = Path(
        out
        or (
            own_folder / "report.html"
            if own_folder
            else "report.html"
            if len(results) == 1
            else "comparison.html"
        )
    )
    if page.exists() and (
        page.is_dir() or b'name="generator" content="softmax-jax"' not in page.read_bytes()[:1000]
    ):
        raise InputError(f"{page} exists and is not a report. Choose another {spelled('out')}.")
    pictures = page.with_name("figures" if own_folder else f"{page.stem}-figures")
    names = _names(results)
    sections = [
        _section(result, name, pictures, f"{i + 1}-" * (len(results) > 1), formats)
        for i, (result, name) in enumerate(zip(results, names, strict=True))
    ]
    comparison = None
    if len(results) > 1:
        rows = [
            {"run": name} | {key: r.summary[key] for key in COMPARED if key in r.summary}
            for name, r in zip(names, results, strict=True)
        ]
        comparison = {
            "charts": _rendered(gallery.comparisons(results, names), pictures, "", formats),
            "table": _table("Runs", rows),
        }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page.parent.mkdir(parents=True, exist_ok=True)
    with atomic(page) as file:
        file.write(
            environment.get_template("page.html").render(sections=sections, comparison=comparison)
        )
    return page


def redraw(result: Result, folder: Path) -> None:
    """Write a run folder's own report, with its figures in the formats that it has."""
    gallery.discard_damaged_page(folder)
    if any(folder.glob("figures/*.svg")):
        report(result, formats=("png", "svg"))
    else:
        report(result)


def _names(results: Sequence[Result]) -> list[str]:
    names = [
        result.folder.resolve().name if result.folder else result.run["kind"] for result in results
    ]
    return [
        printable(name) + f" ({i + 1})" * (names.count(name) > 1) for i, name in enumerate(names)
    ]


def _section(
    result: Result, name: str, pictures: Path, prefix: str, formats: Sequence[str]
) -> dict[str, Any]:
    model, tables = result.model, []
    if "trials" in result.tables:
        ranking = [
            {key: value for key, value in row.items() if key != "path"} for row in result.ranking
        ]
        tables += [
            _table("Settings, best first", ranking, opened=True),
            _table("Trials", result.trials),
        ]
    if model is not None:
        if model.coef.size <= MOST_ROWS and not model.features.image_shape:
            tables.append(
                _table(
                    wording.coefficient_title(result),
                    [
                        {k: v for k, v in row.items() if k != "errors"}
                        for row in result.coefficients()
                    ],
                    opened="inference" in result.tables,
                )
            )
        if per_class := result.details["evaluation"].get("per_class"):
            tables.append(_table(f"Classes, on the {result.scored_on} rows", per_class))
        if model.features.columns:
            tables.append(
                _table(
                    "How each column was read",
                    [{"column": c.name, "read_as": str(c)} for c in model.features.columns],
                )
            )
    return {
        "name": name,
        "title": (
            f"{KINDS[result.run['kind']]} on "
            f"{printable(os.path.basename(result.run['data']['name']))}"
        ),
        "answer": wording.answer(result),
        "notes": [printable(note) for note in result.notes],
        "charts": _rendered(gallery.charts(result), pictures, prefix, formats),
        "tables": tables,
        "run": result.run,
    }


def _rendered(
    charts: dict[str, Chart], folder: Path, prefix: str, formats: Sequence[str]
) -> list[dict[str, Any]]:
    shown = []
    for name, chart in charts.items():
        images = {kind: chart.render(kind) for kind in {"png", *formats}}
        for kind in formats:
            folder.mkdir(parents=True, exist_ok=True)
            with atomic(folder / f"{prefix}{name}.{kind}", binary=True) as file:
                file.write(images[kind])
        shown.append(
            {
                "name": name,
                "png": base64.b64encode(images["png"]).decode(),
                "caption": printable(chart.caption),
                "spots": chart.spots,
            }
        )
    return shown


def _table(title: str, rows: Table, opened: bool = False) -> dict[str, Any]:
    keys = list(dict.fromkeys(key for row in rows[:MOST_ROWS] for key in row))

    def cell(key: str, value: Any) -> tuple[str, Any]:
        """The text, and the number to sort by if there is one."""
        return printable(wording.shown(key, value)), value if isinstance(
            value, int | float
        ) else None

    return {
        "title": title + f" (the first {MOST_ROWS:,} of {len(rows):,})" * (len(rows) > MOST_ROWS),
        "opened": opened,
        "header": [wording.heading(key) for key in keys],
        "rows": [[cell(key, row.get(key)) for key in keys] for row in rows[:MOST_ROWS]],
    }
