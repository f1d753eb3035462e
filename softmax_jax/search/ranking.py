"""How a search compares its settings, and the rows of its tables.

A trial is one setting under one seed, or on one fold. A setting's row holds its trials' means.
"""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.metrics import Metric
from softmax_jax.data.labels.labels import Labels
from softmax_jax.engine.outcome import Outcome
from softmax_jax.errors import InputError, spelled
from softmax_jax.models.intervals import standard_error_of_mean
from softmax_jax.runs.result import Row, Table

# Equal counts of errors can differ in their last digits, and must still tie.
DIGITS = {np.dtype(np.float32): 6, np.dtype(np.float64): 12}
# A setting has the status of its worst trial.
WORST_FIRST = (
    "diverged",
    "pruned",
    "separable",
    "stalled",
    "max_iterations",
    "finished",
    "screened",
    "converged",
)


@dataclasses.dataclass(frozen=True)
class Ranking:
    """The order of a search's settings.

    Attributes:
        metric: What settings are ranked by.
        precision: The type that scores were computed in.
        tie_break: Among settings with equal scores the lowest key wins, and then the first setting.
        split: The name of the rows that the metric is taken on.
    """

    metric: Metric
    precision: np.dtype
    tie_break: Callable[[Row], tuple[float, ...]]
    split: str = "validation"

    @property
    def column(self) -> str:
        """The name of the score that settings are ranked by."""
        return f"{self.split}_{self.metric.name}"

    def averaged(self, settings: Row, trials: Table, **about: Any) -> Row:
        """A setting's row, with the mean scores of its trials."""
        status = min((trial["status"] for trial in trials), key=WORST_FIRST.index)
        names = [
            key for start in ("validation_", "train_") for key in trials[0] if key.startswith(start)
        ]
        with np.errstate(all="ignore"):
            means = {name: float(np.mean([trial[name] for trial in trials])) for name in names}
        return settings | {"status": status, self.column: means[self.column]} | about | means

    def spread(self, trials: Table) -> float:
        """The standard deviation of some trials' scores."""
        with np.errstate(all="ignore"):
            return float(np.std([trial[self.column] for trial in trials], ddof=1))

    def standard_error(self, trials: Table) -> float:
        """The standard error of some trials' mean score."""
        return float(standard_error_of_mean([trial[self.column] for trial in trials]))

    def cost(self, row: Row) -> float:
        """A setting's score, turned so that lower is better. NaN is the worst."""
        score = row[self.column]
        if math.isnan(score):
            return math.inf
        return -score if self.metric.higher_is_better else score

    def key(self, row: Row) -> tuple[float, ...]:
        """The best setting has the lowest key. Pruned and then diverged ones come last."""
        rounded = float(f"{self.cost(row):.{DIGITS[self.precision]}g}")
        ties = (math.inf if math.isnan(value) else value for value in self.tie_break(row))
        return row["status"] == "diverged", row["status"] == "pruned", rounded, *ties

    def require_scores(self, rows: Table) -> None:
        """Refuse to choose among settings of which none has a score."""
        sane = [row for row in rows if row["status"] != "diverged"]
        if sane and all(math.isnan(row[self.column]) for row in sane):
            raise InputError(
                f"The metric {self.metric.name} is not a number for any setting, so none can be "
                "chosen. A held-out row with an extreme value may make its prediction overflow: "
                f"look for one. Or the metric divides 0 by 0: use another {spelled('metric')}."
            )

    def within_noise(self, rows: Table, standard_error: float) -> tuple[Table, int | None]:
        """The rows with the column `within_noise`, and the number of rows for which it is true.

        A setting is within noise if its score is at most a standard error from the best one.
        """
        if math.isnan(standard_error):
            return [row | {"within_noise": None} for row in rows], None
        best, marked = min(rows, key=self.key), []
        for row in rows:
            has_finished = row["status"] not in ("diverged", "pruned")
            is_close = has_finished and self.cost(row) <= self.cost(best) + standard_error
            marked.append(row | {"within_noise": bool(row is best or is_close)})
        return marked, sum(row["within_noise"] for row in marked)

    def entries(self, rows: Table, trials: Table, history: Table) -> dict[str, Any]:
        """What every search adds to its result. The tables may come in any order of trials."""
        by_number = operator.itemgetter("trial")
        return {
            "metric": self.column,
            **({"higher_is_better": True} if self.metric.higher_is_better else {}),
            "trials": sorted(trials, key=by_number),
            "history": sorted(history, key=by_number),
            "ranking": sorted(rows, key=self.key),
        }


def trial_row(trial: Row, outcome: Outcome, scores: Row) -> Row:
    """A row of the table of trials: its number and settings, how it ended, and its scores."""
    return trial | {"status": str(outcome.status), "objective": outcome.objective} | scores


def is_defined(metric: Metric, labels: Labels, y: np.ndarray) -> bool:
    """Whether rows with these targets can compare models. AUC and its kin need two classes."""
    return metric.is_mean or labels.kind == "real" or bool(np.ptp(y, axis=0).any() or (y % 1).any())


def require_defined(metric: Metric, labels: Labels, y: np.ndarray) -> None:
    """Refuse to choose on rows that cannot compare models."""
    if not is_defined(metric, labels, y):
        raise InputError(
            f"The validation rows are all of one class, so the metric {metric.name} cannot compare "
            f"settings on them. Hold out more rows, or use another {spelled('metric')}."
        )


def require_comparable(metric: Metric, loss: Loss, grid: dict[str, list[Any]]) -> None:
    """Refuse to rank by a score whose meaning the settings themselves change."""
    varied = {name for name, values in grid.items() if len(values) > 1}
    if changing := varied & metric.param_names:
        raise InputError(
            f"Each value of {min(changing)} makes another metric, so their scores cannot be "
            "compared. Give it one value."
        )
    if metric.reads == "loss" and (changing := varied & {"loss", *loss.param_names}):
        other = spelled("metric", "mse" if loss.target == "real" else "error")
        raise InputError(
            f"Each value of {min(changing)} makes another loss, so their losses cannot be "
            f"compared. Choose by another metric, such as {other}."
        )
