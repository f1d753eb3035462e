"""The record of a search: its trials, their means for each setting, and which setting wins."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from softmax_jax.core.losses import Loss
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


@dataclasses.dataclass
class Ranking:
    """A trial is one setting under one seed, or on one fold.

    Attributes:
        metric: What settings are ranked by.
        precision: The type that scores were computed in.
        tie_break: Of settings with equal scores the one with the lowest key wins, then the first.
        split: The rows that the metric is taken on.
        trials: A row per trial.
        history: A row per trial and step.
        rows: A row per setting, in the order tried.
    """

    metric: Metric
    precision: np.dtype
    tie_break: Callable[[Row], tuple[float, ...]]
    split: str = "validation"
    trials: Table = dataclasses.field(default_factory=list)
    history: Table = dataclasses.field(default_factory=list)
    rows: Table = dataclasses.field(default_factory=list)

    @property
    def column(self) -> str:
        """The name of the score that settings are ranked by."""
        return f"{self.split}_{self.metric.name}"

    def record(self, settings: Row, outcome: Outcome, scores: Row, history: Table) -> Row:
        """Add a trial, and return its row."""
        trial = {"trial": len(self.trials), **settings}
        self.history += [trial | step for step in history]
        trial |= {"status": str(outcome.status), "objective": outcome.objective, **scores}
        self.trials.append(trial)
        return trial

    def revise(self, trial: Row, outcome: Outcome, scores: Row, history: Table) -> None:
        """Continue a trial with further steps, and give it their outcome."""
        last = max(i for i, step in enumerate(self.history) if step["trial"] == trial["trial"])
        before = self.history[last]
        self.history[last + 1 : last + 1] = [
            before | step | {"passes": before["passes"] + step["passes"]} for step in history
        ]
        trial |= {"status": str(outcome.status), "objective": outcome.objective, **scores}

    def averaged(self, settings: Row, trials: Table, **about: Any) -> Row:
        """A setting's row, with the means of its trials."""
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
        """That of the mean of some trials' scores."""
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

    def require_scores(self) -> None:
        """Refuse to choose among settings of which none has a score."""
        sane = [row for row in self.rows if row["status"] != "diverged"]
        if sane and all(math.isnan(row[self.column]) for row in sane):
            raise InputError(
                f"The metric {self.metric.name} is not a number for any setting, so none can be "
                f"chosen. Perhaps it divides 0 by 0. Use another {spelled('metric')}."
            )

    def mark_noise(self, standard_error: float) -> int | None:
        """Mark the settings within a standard error of the best one, and say how many there are."""
        if math.isnan(standard_error):
            for row in self.rows:
                row["within_noise"] = None
            return None
        best = min(self.rows, key=self.key)
        limit = self.cost(best) + standard_error
        for row in self.rows:
            comparable = row["status"] not in ("diverged", "pruned")
            row["within_noise"] = bool(row is best or (comparable and self.cost(row) <= limit))
        return sum(row["within_noise"] for row in self.rows)

    def best_first(self) -> Table:
        """The settings in order."""
        return sorted(self.rows, key=self.key)

    def entries(self) -> dict[str, Any]:
        """What every search adds to its result."""
        entries = {"trials": self.trials, "history": self.history, "ranking": self.best_first()}
        direction = {"higher_is_better": True} if self.metric.higher_is_better else {}
        return {"metric": self.column, **direction, **entries}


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
