"""What a result stores, and the names under which it can be read.

Each number is stored once, in `summary`, and each table once, in `tables`. An attribute such as
`result.test_error` or `result.ranking` looks its name up there.
"""

import dataclasses
import inspect
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.models.model import Model

Row = dict[str, Any]
Table = list[Row]

# Losses leave out the penalty and label smoothing, and errors are fractions.
METRICS = (
    *("loss", "error", "mse", "deviance", "log_loss"),
    *("auc", "average_precision", "balanced_error", "f1", "top5_error"),
)
# A sweep's means are over its seeds. Low and high are the ends of a 95% interval.
SCORES = (
    "train_{}",
    "validation_{}",
    "mean_validation_{}",
    "test_{}",
    "test_{}_low",
    "test_{}_high",
)


class SummaryNames:
    """The entries of `summary` other than the `SCORES`, with their types."""

    # How training ended.
    status: str
    objective: float | None
    gap: float | None  # How far the objective may be above the optimum.
    relative_gap: float | None
    gap_kind: str | None  # "duality gap", which is a proof, or "estimate".
    iterations: int | None
    passes: int | None
    epochs_run: int | None
    best_epoch: int | None

    # The model's settings and size.
    loss: str | None
    regulariser: str | None
    solver: str | None
    l1: float | list[float] | None  # A list if each label has its own.
    l2: float | list[float] | None
    strength: float | None
    label_smoothing: float | None
    rows: int | None
    features: int | None
    non_zero: int | None
    standardized: bool | None
    standard_errors: str | None  # Their kind.

    periods: dict[str, list[str]] | None  # Under `order`, each part's first and last time.
    positive: Any  # Of two classes, the one that is modelled.
    events: int | None  # How many training rows have it.
    observations: int | None  # The sum of the weights, if they are counts.
    threshold: float | None
    calibrated: bool | None
    decided_on: str | None  # Which rows those two were chosen on.

    # Of an unpenalised fit, against the model with no features.
    log_likelihood: float | None
    null_log_likelihood: float | None
    aic: float | None
    likelihood_ratio: float | None
    likelihood_ratio_df: int | None
    likelihood_ratio_p: float | None
    mcfadden_r2: float | None
    r2: float | None
    adjusted_r2: float | None
    f_statistic: float | None

    # What the scores are set against.
    scored_on: str | None  # Which rows the headline score and the baselines refer to.
    weighted: bool | None
    baseline_error: float | None
    baseline_mse: float | None
    baseline_deviance: float | None
    counting_error: float | None

    # Of either search.
    best: Row | None  # The chosen settings.
    metric: str | None
    higher_is_better: bool
    on_edge: list[str] | None  # The axes on which the best value is the first or the last.
    within_noise: int | None  # The settings within a standard error of the best, and it.

    # Of a sweep: its size and the winner's settings.
    trial_count: int | None
    diverged: int | None
    optimizer: str | None
    batch_size: int | str | None
    lr: float | None
    momentum: float | None
    weight_decay: float | None
    schedule: str | None
    seed: int | None
    best_trial: int | None  # The number of the trial whose model this is.
    standard_error: float | None  # Of the score that it was chosen by.

    # Of cross-validation.
    folds: int | None
    rule: str | None
    degree: int | None
    cv_score: float | None
    cv_standard_error: float | None
    out_of_fold_auc: float | None  # Of the folds' predictions, pooled.
    choices: dict[str, Row] | None  # What each rule would choose.


class TableNames:
    """The tables, as lists of rows that `pandas.DataFrame` takes."""

    history: Table  # A row per step or epoch; in a search, of every trial.
    curves: Table  # For a stochastic solver, a row per trial and recorded step.
    trials: Table  # A row per setting and seed, or per setting and fold.
    ranking: Table  # A row per setting, best first.
    refit: Table  # The history of cross-validation's final fit.
    inference: Table  # Coefficients with standard errors.
    words: Table  # Each class's most telling words.
    penalties: Table  # Each label's own penalty, with its score.
    best_by_optimizer: Table  # The best setting of each, and whether it is on the grid's edge.
    best_by_batch_size: Table


TABLES = tuple(inspect.get_annotations(TableNames))
# Each name, with its value in a result that it does not apply to.
SUMMARY: dict[str, Any] = {
    **dict.fromkeys(inspect.get_annotations(SummaryNames)),
    **dict.fromkeys(score.format(metric) for score in SCORES for metric in METRICS),
    "status": "running",
    "higher_is_better": False,
}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Fields(SummaryNames, TableNames):
    """The contents of a `Result`.

    Attributes:
        model: None if training left weights that are not finite.
        notes: What the command prints on stderr.
        summary: The numbers and settings that apply, as `--json` prints them.
        tables: The tables that have rows.
        details: What the report draws beyond the tables.
        run: The contents of run.json.
        folder: The run folder, if the run was saved.
        trial_models: Those in memory; see `trial_model`.
        per_row: What `out_of_fold` and `compare` read.
    """

    model: Model | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    summary: dict[str, Any] = dataclasses.field(default_factory=dict)
    tables: dict[str, Table] = dataclasses.field(default_factory=dict)
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    run: dict[str, Any] = dataclasses.field(default_factory=dict)
    folder: Path | None = None
    trial_models: dict[int, Model] = dataclasses.field(default_factory=dict)
    per_row: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def has_scores(self) -> bool:
        """Whether its model was scored. One that diverged is kept if it can be, but not scored."""
        return self.model is not None and self.status != "diverged"

    # Type checkers come here only for names without a type above, and those are the scores.
    def __getattr__(self, name: str) -> float | None:
        if name in TABLES:
            return self.tables.get(name, [])  # type: ignore[return-value]
        if name in SUMMARY:
            return self.summary.get(name, SUMMARY[name])
        raise AttributeError(f"A result has no attribute {name!r}.")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *SUMMARY, *TABLES]


STORED = tuple(field.name for field in dataclasses.fields(Fields))
RESULT_NAMES = (*STORED, *SUMMARY, *TABLES)
