"""What `fit`, `sweep` and `cross_validate` return, and what a finished run folder holds."""

import dataclasses
from pathlib import Path
from typing import Any

from softmax_jax.errors import InputError, opened
from softmax_jax.search.model import MODEL_FILE, Model, load_model
from softmax_jax.search.storage import atomic, read_json, write_json
from softmax_jax.text import write_csv

RUN_FILE, RESULTS_FILE = "run.json", "results.json"
Table = list[dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Result:
    """The entries of `summary` and `tables` are attributes too: `result.status`, `result.trials`.

    Attributes:
        model: The trained model; None if training diverged.
        summary: The numbers that `--json` prints.
        tables: Lists of rows: `history`, and for a search `trials` and `ranking`.
        notes: What the user should know.
        details: What the report draws beyond the tables.
        run: The contents of run.json: command, settings, data fingerprint, versions and device.
        folder: Where all this is saved, if anywhere.
    """

    model: Model | None
    summary: dict[str, Any]
    tables: dict[str, Table] = dataclasses.field(repr=False)
    notes: list[str]
    details: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    run: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    folder: Path | None = None

    def __getattr__(self, name: str) -> Any:
        for entries in (self.__dict__.get("summary", {}), self.__dict__.get("tables", {})):
            if name in entries:
                return entries[name]
        raise AttributeError(f"This result has no {name!r}.")

    def coefficients(self) -> Table:
        """A row per output and term, in the input's units; with standard errors if unpenalised."""
        if "inference" in self.tables or self.model is None:
            return self.tables.get("inference", [])
        model, terms = self.model, ["intercept", *self.model.features.names]
        return [
            {"output": output, "term": term, "coefficient": value}
            for output, b, w in zip(
                model.labels.names, model.intercept.tolist(), model.coef, strict=True
            )
            for term, value in zip(terms, [b, *w.tolist()], strict=True)
        ]


def save_result(result: Result, folder: Path) -> None:
    """Write the model and the tables, and last the file that marks the run as finished."""
    tables: dict[str, Table] = {
        name: result.tables[name] for name in ("trials", "history") if name in result.tables
    }
    if result.model is not None:
        result.model.save(folder / MODEL_FILE)
        if result.model.coef.size <= 1_000_000:  # About what a spreadsheet opens.
            tables["coefficients"] = result.coefficients()
    for name, rows in tables.items():
        header = list(dict.fromkeys(key for row in rows for key in row))
        with atomic(folder / f"{name}.csv") as file:
            write_csv(file, [header, *([row.get(key) for key in header] for row in rows)])
    saved = {name: getattr(result, name) for name in ("summary", "notes", "tables", "details")}
    write_json(folder / RESULTS_FILE, {"has_model": result.model is not None, **saved})


def load_run(folder: str | Path) -> Result:
    """The result in a finished run folder."""
    folder = Path(folder)
    if not (folder / RUN_FILE).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {RUN_FILE}.")
    if not (folder / RESULTS_FILE).is_file():
        raise InputError(f"The run in {folder} has not finished. Repeat its command to resume it.")
    with opened(folder, also=(TypeError, AttributeError)):
        saved, run = read_json(folder / RESULTS_FILE), read_json(folder / RUN_FILE)
        model = load_model(folder) if saved["has_model"] else None
        return Result(
            model, saved["summary"], saved["tables"], saved["notes"], saved["details"], run, folder
        )
