"""What `fit`, `sweep` and `cross_validate` return."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.errors import InputError, spelled, within
from softmax_jax.models.model import Model, load_model
from softmax_jax.runs import answer
from softmax_jax.runs.out_of_fold import OutOfFold

Row = dict[str, Any]
Table = list[Row]
TABLES = (
    "history",
    "curves",
    "trials",
    "ranking",
    "refit",
    "inference",
    "words",
    "penalties",
    "best_by_optimizer",
    "best_by_batch_size",
)
CONTEXT = ("model", "notes", "details", "run", "folder", "trial_models", "per_row")
TRIAL_MODEL_FILE = "models/trial-{}.npz"


def _empty(kind: type) -> Any:
    return dataclasses.field(default_factory=kind)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """A model, how its training ended, and its scores. A field that does not apply is None.

    So is a number that is not finite. `summary` gathers the fields that `--json` prints, with the
    entries that are named after a metric or a hyperparameter of your own.
    """

    model: Model | None = None  # None if training left weights that are not finite.
    notes: list[str] = _empty(list)  # What the command prints on stderr.

    # How training ended.
    status: str = "running"
    objective: float | None = None
    gap: float | None = None  # How far the objective may be above the optimum.
    relative_gap: float | None = None
    gap_kind: str | None = None  # "duality gap", which is a proof, or "estimate".
    iterations: int | None = None
    passes: int | None = None
    epochs_run: int | None = None
    best_epoch: int | None = None

    # The model's settings and size.
    loss: str | None = None
    regulariser: str | None = None
    solver: str | None = None
    l1: float | list[float] | None = None  # A list if each label has its own.
    l2: float | list[float] | None = None
    strength: float | None = None
    label_smoothing: float | None = None
    rows: int | None = None
    features: int | None = None
    non_zero: int | None = None
    standardized: bool | None = None
    standard_errors: str | None = None  # Their kind.

    periods: dict[str, list[str]] | None = None  # Under `order`, each part's first and last time.
    positive: Any = None  # Of two classes, the one that is modelled.
    events: int | None = None  # How many training rows have it.
    observations: int | None = None  # The sum of the weights, if they are counts.
    threshold: float | None = None
    calibrated: bool | None = None
    decided_on: str | None = None  # Which rows those two were chosen on.
    # Of an unpenalised fit, against the model with no features.
    log_likelihood: float | None = None
    null_log_likelihood: float | None = None
    aic: float | None = None
    likelihood_ratio: float | None = None
    likelihood_ratio_df: int | None = None
    likelihood_ratio_p: float | None = None
    mcfadden_r2: float | None = None
    r2: float | None = None
    adjusted_r2: float | None = None
    f_statistic: float | None = None
    # Scores. Losses leave out the penalty and label smoothing, and errors are fractions.
    train_loss: float | None = None
    train_error: float | None = None
    train_mse: float | None = None
    train_deviance: float | None = None
    train_log_loss: float | None = None
    train_auc: float | None = None
    train_average_precision: float | None = None
    train_balanced_error: float | None = None
    train_f1: float | None = None
    train_top5_error: float | None = None
    validation_loss: float | None = None
    validation_error: float | None = None
    validation_mse: float | None = None
    validation_deviance: float | None = None
    validation_log_loss: float | None = None
    validation_auc: float | None = None
    validation_average_precision: float | None = None
    validation_balanced_error: float | None = None
    validation_f1: float | None = None
    validation_top5_error: float | None = None
    test_loss: float | None = None
    test_error: float | None = None
    test_mse: float | None = None
    test_deviance: float | None = None
    test_log_loss: float | None = None
    test_auc: float | None = None
    test_average_precision: float | None = None
    test_balanced_error: float | None = None
    test_f1: float | None = None
    test_top5_error: float | None = None
    # The ends of the test scores' 95% intervals.
    test_loss_low: float | None = None
    test_loss_high: float | None = None
    test_error_low: float | None = None
    test_error_high: float | None = None
    test_mse_low: float | None = None
    test_mse_high: float | None = None
    test_deviance_low: float | None = None
    test_deviance_high: float | None = None
    test_log_loss_low: float | None = None
    test_log_loss_high: float | None = None
    test_auc_low: float | None = None
    test_auc_high: float | None = None
    test_average_precision_low: float | None = None
    test_average_precision_high: float | None = None
    test_balanced_error_low: float | None = None
    test_balanced_error_high: float | None = None
    test_f1_low: float | None = None
    test_f1_high: float | None = None
    test_top5_error_low: float | None = None
    test_top5_error_high: float | None = None
    out_of_fold_auc: float | None = None  # Of the folds' predictions, pooled.
    # What the scores are set against.
    scored_on: str | None = None  # Which rows the headline score and the baselines refer to.
    weighted: bool | None = None
    baseline_error: float | None = None
    baseline_mse: float | None = None
    baseline_deviance: float | None = None
    counting_error: float | None = None

    # Of either search.
    best: Row | None = None  # The chosen settings.
    metric: str | None = None
    higher_is_better: bool = False
    on_edge: list[str] | None = None  # The axes on which the best value is the first or the last.
    within_noise: int | None = None  # The settings within a standard error of the best, and it.

    # Of a sweep: its size, the winner's settings, and its scores averaged over the seeds.
    trial_count: int | None = None
    diverged: int | None = None
    optimizer: str | None = None
    batch_size: int | str | None = None
    lr: float | None = None
    momentum: float | None = None
    weight_decay: float | None = None
    schedule: str | None = None
    seed: int | None = None
    best_trial: int | None = None  # The number of the trial whose model this is.
    standard_error: float | None = None  # Of the score that it was chosen by.
    mean_validation_loss: float | None = None
    mean_validation_error: float | None = None
    mean_validation_mse: float | None = None
    mean_validation_deviance: float | None = None
    mean_validation_log_loss: float | None = None

    # Of cross-validation.
    folds: int | None = None
    rule: str | None = None
    degree: int | None = None
    cv_score: float | None = None
    cv_standard_error: float | None = None
    choices: dict[str, Row] | None = None  # What each rule would choose.

    # Tables, as lists of rows that `pandas.DataFrame` takes.
    history: Table = _empty(list)  # A row per step or epoch; in a search, of every trial.
    curves: Table = _empty(list)  # For a stochastic solver, a row per trial and recorded step.
    trials: Table = _empty(list)  # A row per setting and seed, or per setting and fold.
    ranking: Table = _empty(list)  # A row per setting, best first.
    refit: Table = _empty(list)  # The history of cross-validation's final fit.
    inference: Table = _empty(list)  # Coefficients with standard errors.
    penalties: Table = _empty(list)  # Each label's own penalty, with its score.
    words: Table = _empty(list)  # Each class's most telling words.
    best_by_optimizer: Table = _empty(list)  # The best setting of each, with its own edge note.
    best_by_batch_size: Table = _empty(list)

    details: dict[str, Any] = _empty(dict)  # What the report draws beyond the tables.
    run: dict[str, Any] = _empty(dict)  # The contents of run.json.
    folder: Path | None = None
    trial_models: dict[int, Model] = _empty(dict)  # Those in memory; see `trial_model`.
    per_row: dict[str, np.ndarray] = _empty(dict)  # What `out_of_fold` and `compare` read.
    summary: dict[str, Any] = _empty(dict)

    @classmethod
    def of(cls, summary: dict[str, Any], tables: dict[str, Table], **context: Any) -> "Result":
        """From the two dictionaries that a run folder saves."""
        return cls().adding(**summary, **tables, **context)

    def adding(self, **entries: Any) -> "Result":
        """A copy with these fields set. Those that are not tables or context join `summary`."""
        summary = {key: value for key, value in entries.items() if key not in TABLES + CONTEXT}
        fields = {key: value for key, value in entries.items() if key in self.__dataclass_fields__}
        return dataclasses.replace(self, **fields, summary=self.summary | summary)

    def noting(self, *notes: str) -> "Result":
        """A copy with these notes after its own."""
        return self.adding(notes=[*self.notes, *notes])

    @property
    def tables(self) -> dict[str, Table]:
        """The tables that have rows, by name."""
        return {name: rows for name in TABLES if (rows := getattr(self, name))}

    def coefficients(self, zeros: bool = True) -> Table:
        """A row per output and term, in the input's units; with standard errors if unpenalised.

        Without `zeros`, the terms that a lasso has left out get no row.
        """
        if self.inference or self.model is None:
            return self.inference
        model, constants, terms = self.model, self.model.intercept[:, None], ["intercept"]
        if model.thresholds is not None:
            constants, terms = model.thresholds[None], model.labels.thresholds
        terms, values = terms + model.features.names, np.hstack([constants, model.coef])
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
        """Whether a sweep with `keep_models` has this trial's: all do whose weights are finite."""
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
            raise InputError(f"Trial {number} diverged to weights that are not finite.")
        if number in self.trial_models or self.folder is None:
            return self.trial_models[number]
        return load_model(self.folder / TRIAL_MODEL_FILE.format(number))

    def __repr__(self) -> str:
        return f"<Result: {answer.one_line(self)}>"

    def _repr_html_(self) -> str:
        return answer.as_html(self)
