"""report.html: one self-contained page, with its figures embedded."""

import base64
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2

from softmax_jax.errors import InputError, one_of, spelled
from softmax_jax.models.storage import atomic
from softmax_jax.reports import gallery
from softmax_jax.reports.style import WIDTH, Chart
from softmax_jax.runs import wording
from softmax_jax.runs.answer import answer, evaluated_rows, selects, telling_gap
from softmax_jax.runs.comparison import compare
from softmax_jax.runs.files import load_run
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.runs.tables import best_of_each, coefficient_title, columns_read
from softmax_jax.text import printable

MOST_ROWS = 5000
KINDS = {"fit": "Fit", "sweep": "Sweep", "cv": "Cross-validation"}
GENERATOR_TAG = b'name="generator" content="softmax-jax"'  # Marks a page as one of our reports.
# The columns of the table that compares runs.
COMPARED = ["status", "solver", "lr", "batch_size", "l1", "l2", "strength", "objective", "gap"]
COMPARED += ["train_loss", "train_error", "validation_error", "test_loss", "test_error"]
COMPARED += ["test_auc", "train_mse", "test_mse"]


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
    several = len(results) > 1
    own_folder = results[0].folder if not several and out is None else None
    if own_folder:
        page = own_folder / "report.html"
    else:
        page = Path(out or ("comparison.html" if several else "report.html"))
    if page.exists() and (page.is_dir() or GENERATOR_TAG not in page.read_bytes()[:1000]):
        raise InputError(f"{page} exists and is not a report. Choose another {spelled('out')}.")
    pictures = page.with_name("figures" if own_folder else f"{page.stem}-figures")
    names = _names(results)
    sections = [
        _section(result, name, pictures, f"{i + 1}-" if several else "", formats)
        for i, (result, name) in enumerate(zip(results, names, strict=True))
    ]
    comparison = None
    if several:
        rows = [{"run": name} | _compared(r) for name, r in zip(names, results, strict=True)]
        comparison = {
            "charts": _rendered(gallery.comparisons(results, names), pictures, "", formats),
            "table": _table("Runs", rows, opened=True),
            "differences": [printable(sentence) for sentence in differences(results)[1]],
        }
    loader = jinja2.PackageLoader(__package__, ".")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    html = templates.get_template("page.html").render(sections=sections, comparison=comparison)
    page.parent.mkdir(parents=True, exist_ok=True)
    with atomic(page) as file:
        file.write(html)
    return page


def redraw(result: Result, folder: Path) -> None:
    """Write a run folder's report again, with SVG figures too if it had them."""
    gallery.discard_damaged_page(folder)
    if any(folder.glob("figures/*.svg")):
        report(result, formats=("png", "svg"))
    else:
        report(result)


def differences(results: Sequence[Result]) -> tuple[Table, list[str]]:
    """Each later run's test scores against the first's, as rows and as sentences."""
    (first, *names), table, sentences = _names(results), [], []
    for name, result in zip(names, results[1:], strict=True):
        try:
            rows = compare(results[0], result)
        except InputError as reason:
            sentences.append(f"No test can compare {first} with {name}. {reason}")
            continue
        table += [{"first_run": first, "second_run": name} | row for row in rows]
        sentences += [wording.comparison_sentence(row, first, name) for row in rows]
    return table, sentences


def _compared(result: Result) -> Row:
    """A run's row in the table that compares runs."""
    entries = result.summary | {"gap": telling_gap(result)}
    return {key: entries[key] for key in COMPARED if entries.get(key) is not None}


def _names(results: Sequence[Result]) -> list[str]:
    """Each run's folder name or kind, numbered where several runs have the same."""
    names = [run.folder.resolve().name if run.folder else run.run["kind"] for run in results]
    return [
        printable(f"{name} ({i + 1})" if names.count(name) > 1 else name)
        for i, name in enumerate(names)
    ]


def _section(
    result: Result, name: str, pictures: Path, prefix: str, formats: Sequence[str]
) -> dict[str, Any]:
    """What the template shows of one run."""
    data_name = printable(os.path.basename(result.run["data"]["name"]))
    kind = "Hold-out validation" if result.folds == 1 else KINDS[result.run["kind"]]
    of_model = list(_model_tables(result))
    return {
        "name": name,
        "title": f"{kind} on {data_name}",
        "answer": answer(result),
        "notes": [printable(note) for note in result.notes],
        "findings": [table for table in of_model if table["opened"]],
        "charts": _rendered(gallery.charts(result), pictures, prefix, formats),
        "tables": [*_search_tables(result), *(table for table in of_model if not table["opened"])],
        "run": result.run,
    }


def _search_tables(result: Result) -> Iterator[dict[str, Any]]:
    score = result.metric
    if result.penalties:
        yield _table("Each label's own penalty", result.penalties, score=score)
    if result.trials:
        yield _table(
            "Settings, best first", result.ranking, opened=True, hidden="path", score=score
        )
        for title, rows in best_of_each(result):
            yield _table(title, rows, opened=True)
        yield _table("Trials", result.trials, hidden="fold" if result.folds == 1 else "")


def _model_tables(result: Result) -> Iterator[dict[str, Any]]:
    """Those that are opened say what the model found, and so come before the charts."""
    if (model := result.model) is None or not result.has_scores:
        return
    if result.words:
        yield _table("The most telling words", result.words, opened=True)
    if selects(result) and not model.features.image_shape:
        title = coefficient_title(result, " that are not 0")
        yield _table(title, result.coefficients(zeros=False), opened=True)
    elif model.coef.size <= MOST_ROWS and not model.features.image_shape:
        title = coefficient_title(result)
        yield _table(title, result.coefficients(), bool(result.inference), hidden="errors")
    if per_class := result.details["evaluation"].get("per_class"):
        yield _table(f"Classes, on the {evaluated_rows(result)} rows", per_class)
    if model.features.columns:
        yield _table("How each column was read", columns_read(model.features.columns))


def _rendered(
    charts: dict[str, Chart], folder: Path, prefix: str, formats: Sequence[str]
) -> list[dict[str, Any]]:
    """Save each chart in the formats asked for, and return what the template shows of it."""
    shown = []
    for name, chart in charts.items():
        images = {kind: chart.render(kind) for kind in {"png", *formats}}
        for kind in formats:
            folder.mkdir(parents=True, exist_ok=True)
            with atomic(folder / f"{prefix}{name}.{kind}", binary=True) as file:
                file.write(images[kind])
        png = base64.b64encode(images["png"]).decode()
        caption = printable(chart.caption)
        wide = chart.figure.get_figwidth() > 1.1 * WIDTH
        inches = chart.figure.get_figwidth() if wide else None
        shown.append(
            {"name": name, "png": png, "caption": caption, "spots": chart.spots, "inches": inches}
        )
    return shown


def _table(
    title: str, rows: Table, opened: bool = False, hidden: str = "", score: str | None = None
) -> dict[str, Any]:
    """What the template shows of a table, without the column `hidden`. `score` is as in `shown`."""
    if len(rows) > MOST_ROWS:
        title += f" (the first {MOST_ROWS:,} of {len(rows):,})"
        rows = rows[:MOST_ROWS]
    keys = list(dict.fromkeys(key for row in rows for key in row if key != hidden))
    header = [wording.heading(key) for key in keys]
    cells = [[_cell(key, row.get(key), score) for key in keys] for row in rows]
    return {"title": title, "opened": opened, "header": header, "rows": cells}


def _cell(key: str, value: Any, score: str | None) -> tuple[str, float | None]:
    """A cell's text, and the number to sort it by if there is one."""
    number = value if isinstance(value, int | float) else None
    return printable(wording.shown(key, value, score)), number
