"""What `fit`, `sweep` and `cross_validate` return."""

import dataclasses
from typing import Any

import numpy as np

from softmax_jax.errors import InputError, spelled, within
from softmax_jax.models.model import Model, load_model
from softmax_jax.runs import answer
from softmax_jax.runs.fields import STORED, TABLES, Fields, Row, Table
from softmax_jax.runs.out_of_fold import OutOfFold

TRIAL_MODEL_FILE = "models/trial-{}.npz"


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Result(Fields):
    """A model, how its training ended, and its scores.

    Attributes such as `status`, `test_error` and `best` read `summary`, and are None if they do
    not apply or are not finite. `summary` also has the entries that are named after a metric or a
    hyperparameter of your own. `dir(result)` lists the attributes, and fields.py explains them.
    """

    def adding(self, **entries: Any) -> "Result":
        """A copy with these entries. Any that is not a field or a table joins `summary`."""
        fields = {name: entries.pop(name) for name in STORED if name in entries}
        tables = {name: entries.pop(name, getattr(self, name)) for name in TABLES}
        fields["tables"] = {name: rows for name, rows in tables.items() if rows}
        return dataclasses.replace(self, **fields, summary=self.summary | entries)

    def noting(self, *notes: str) -> "Result":
        """A copy with these notes after its own."""
        return self.adding(notes=[*self.notes, *notes])

    def coefficients(self, zeros: bool = True) -> Table:
        """A row per output and term, in the input's units; with standard errors if unpenalised.

        Without `zeros`, the terms that a lasso has left out get no row.
        """
        if self.inference or self.model is None:
            return self.inference
        model, constants, terms = self.model, self.model.intercept[:, None], ["intercept"]
        if model.thresholds is not None:
            constants, terms = model.thresholds[None], model.labels.thresholds
        terms = terms + model.features.names
        values = np.hstack([constants, model.coef])
        listed = zeros | (values != 0) | (np.arange(len(terms)) < constants.shape[1])
        outputs = model.labels.names
        return [
            {"output": outputs[i], "term": terms[j], "coefficient": value}
            for (i, j), value in zip(
                np.argwhere(listed).tolist(), values[listed].tolist(), strict=True
            )
        ]

    def interval(self, score: str) -> tuple[float | None, float | None]:
        """The 95% interval of a test score, such as "test_error"."""
        if f"{score}_low" not in self.summary:
            known = ", ".join(key for key in self.summary if f"{key}_low" in self.summary)
            raise InputError(f"{score!r} has no interval. Test scores do: {known or 'here none'}.")
        return self.summary[f"{score}_low"], self.summary[f"{score}_high"]

    def out_of_fold(self) -> Table:
        """A row for each training row that a fold scored, with the prediction of that fold."""
        if self.model is None or (predictions := OutOfFold.among(self.per_row)) is None:
            return []
        header, *lines = predictions.lines(self.model)
        return [dict(zip(header, line, strict=True)) for line in lines]

    def has_trial_model(self, number: int) -> bool:
        """Whether a sweep with `keep_models` has this trial's: all do that can predict."""
        saved = self.folder is not None and (self.folder / TRIAL_MODEL_FILE.format(number)).exists()
        return self.trials[number]["status"] != "diverged" or number in self.trial_models or saved

    def trial_model(self, trial: int | Row) -> Model:
        """The model of a sweep's trial, given its number or its row in `trials`."""
        number = trial.get("trial") if isinstance(trial, dict) else trial
        if not self.run.get("settings", {}).get("keep_models"):
            raise InputError(f"Only a sweep with {spelled('keep_models', True)} keeps every model.")
        within("The number of a trial", number, 0, len(self.trials), whole=True)
        assert number is not None
        if not self.has_trial_model(number):
            raise InputError(
                f"Trial {number} diverged to weights that are not finite, or to crossed thresholds."
            )
        if number in self.trial_models or self.folder is None:
            return self.trial_models[number]
        return load_model(self.folder / TRIAL_MODEL_FILE.format(number))

    def __repr__(self) -> str:
        return f"<Result: {answer.one_line(self)}>"

    def _repr_html_(self) -> str:
        return answer.as_html(self)
