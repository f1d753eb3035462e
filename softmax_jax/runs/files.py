"""The files of a finished run: writing them, checking them, and reading them back."""

import hashlib
import json
from pathlib import Path
from typing import Any

from softmax_jax.errors import InputError, opened
from softmax_jax.models.model import MODEL_FILE, load_model
from softmax_jax.models.storage import (
    atomic,
    read_arrays,
    read_json,
    unless_damaged,
    write_arrays,
    write_json,
)
from softmax_jax.runs.out_of_fold import OutOfFold
from softmax_jax.runs.result import TRIAL_MODEL_FILE, Result
from softmax_jax.text import write_csv

RUN_FILE, RESULTS_FILE, PER_ROW_FILE = "run.json", "results.json", "rows.npz"
OUT_OF_FOLD_FILE = "out_of_fold.csv"
CSV_TABLES: tuple[str, ...] = ("trials", "history", "curves")
MOST_SAVED_COEFFICIENTS = 1_000_000  # About what a spreadsheet opens.


def save_result(result: Result, folder: Path) -> None:
    """Write the model and the tables, and last the file that marks the run as finished.

    That file holds checksums of the others and of itself, and a copy of run.json.
    """
    written = _save_tables(result, folder)
    if result.model is None:
        (folder / MODEL_FILE).unlink(missing_ok=True)  # Another release may have left one.
    else:
        result.model.save(folder / MODEL_FILE)
        written.append(MODEL_FILE)
    if result.per_row:
        write_arrays(folder / PER_ROW_FILE, {}, result.per_row)
        written.append(PER_ROW_FILE)
    for number, model in result.trial_models.items():
        written.append(TRIAL_MODEL_FILE.format(number))
        (folder / written[-1]).parent.mkdir(exist_ok=True)
        model.save(folder / written[-1])
    saved = {name: getattr(result, name) for name in ("summary", "notes", "tables", "details")}
    saved |= {"has_model": result.model is not None, "run": result.run}
    saved["files"] = {name: _file_checksum(folder / name) for name in written}
    write_json(folder / RESULTS_FILE, saved | {"checksum": _checksum(saved)})


def verified_results(folder: Path) -> dict[str, Any] | None:
    """The contents of results.json, or None unless they have a checksum and match it."""
    saved = unless_damaged(read_json, folder / RESULTS_FILE)
    return saved if saved and saved.pop("checksum", None) == _checksum(saved) else None


def restored_run(folder: Path) -> Result | None:
    """A finished run, with its CSV files restored. None if it must be computed (again)."""
    saved = verified_results(folder)
    files = saved["files"] if saved else {}
    damaged = [name for name in files if _file_checksum(folder / name) != files[name]]
    if saved is None or any(name.endswith(".npz") for name in damaged):
        unless_damaged(read_arrays, folder / MODEL_FILE)  # Refuses a model of a newer format.
        return None
    result = _result_from(saved, folder)
    if damaged:
        _save_tables(result, folder)
    return result


def run_to_grow(folder: Path) -> Result | None:
    """A finished run as results.json has it. It lacks its model if that file has changed since."""
    if (saved := verified_results(folder)) is None:
        return None
    whole = saved["has_model"] and _file_checksum(folder / MODEL_FILE) == saved["files"][MODEL_FILE]
    return _result_from(saved | {"has_model": whole}, folder).adding(run=saved["run"])


def load_run(folder: str | Path) -> Result:
    """The result in a finished run folder."""
    folder = Path(folder)
    if not (folder / RUN_FILE).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {RUN_FILE}.")
    if not (folder / RESULTS_FILE).is_file():
        raise InputError(f"The run in {folder} has not finished. Repeat its command to resume it.")
    with opened(folder, also=(KeyError, TypeError, AttributeError)):
        return _result_from(read_json(folder / RESULTS_FILE), folder)


def _result_from(saved: dict[str, Any], folder: Path) -> Result:
    run = read_json(folder / RUN_FILE)
    model = load_model(folder) if saved["has_model"] else None
    context = {"run": run, "folder": folder, "notes": saved["notes"], "details": saved["details"]}
    if model is not None and PER_ROW_FILE in saved.get("files", ()):
        intact = _file_checksum(folder / PER_ROW_FILE) == saved["files"][PER_ROW_FILE]
        context["per_row"] = read_arrays(folder / PER_ROW_FILE)[1] if intact else {}
    return Result(model=model, summary=saved["summary"], tables=saved["tables"], **context)


def _save_tables(result: Result, folder: Path) -> list[str]:
    """Write the CSV files, and return their names."""
    tables = {name: result.tables[name] for name in CSV_TABLES if name in result.tables}
    if result.model is not None and result.model.coef.size <= MOST_SAVED_COEFFICIENTS:
        tables["coefficients"] = result.coefficients()
    for name in result.details.get("recorded", ()):
        if isinstance(result.curves[0][name], list):  # An array is JSON in its cell.
            tables["curves"] = [row | {name: json.dumps(row[name])} for row in tables["curves"]]
    for name, rows in tables.items():
        header = list(dict.fromkeys(key for row in rows for key in row))
        with atomic(folder / f"{name}.csv") as file:
            write_csv(file, [header, *([row.get(key) for key in header] for row in rows)])
    written = [f"{name}.csv" for name in tables]
    if result.model is not None and (predictions := OutOfFold.among(result.per_row)):
        with atomic(folder / OUT_OF_FOLD_FILE) as file:
            write_csv(file, predictions.lines(result.model))
        written.append(OUT_OF_FOLD_FILE)
    return written


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()


def _file_checksum(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
