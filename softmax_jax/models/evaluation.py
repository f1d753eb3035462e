"""How good a model is on labelled data."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.core.class_scores import Estimate
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.label_lists import with_label_set
from softmax_jax.data.readers.files import has_columns
from softmax_jax.data.reading import Reading
from softmax_jax.models import class_tables
from softmax_jax.models.class_tables import Verdicts
from softmax_jax.models.intervals import Rows, Sample, interval
from softmax_jax.models.link import Outputs
from softmax_jax.models.model import Model
from softmax_jax.models.storage import plain
from softmax_jax.runtime import hosts

MEANS = ("error", "log_loss", "top5_error", "mse", "deviance", "mae")
PLOTTED_RESIDUALS, FEW_EVENTS = 1000, 20


def evaluate(model: Model, data: Any, y: Any = None, **reading: Any) -> dict[str, Any]:
    """A model's scores on data that `load` can read. Sample weights count as repeated rows.

    Classes give `error`, `log_loss`, `balanced_error`, `f1`, `per_class`, `confusion` (a row per
    true class) and `calibration`. Over five classes add `top5_error`, and two add `roc_auc` and
    `average_precision`. Multi-label data gives `error` per label and `per_class`. Regression gives
    `mse` and `r2`, and counts also `deviance`. Ordered classes add `mae`: by how many classes a
    prediction is off on average. Each score has a 95% interval, such as `error_low` to
    `error_high`. If the data has a test part, only that part is scored.
    """
    of_files = {name: value for name, value in reading.items() if name not in ("weights", "groups")}
    named = model.features.columns or has_columns(data, Reading(**of_files))
    if y is None and named and not isinstance(data, Dataset | tuple):
        reading.setdefault("target", model.labels.targets)
    if model.features.conventions.gaps == "drop":
        reading.setdefault("gaps", "drop")
    data = model.read(data, y, **reading)
    data = with_label_set((data.test or data).replace(notes=data.notes), model.labels.targets)
    notes = list(data.notes)
    evaluation = Evaluation.on(model, data, notes)
    return {"data": data.name, **evaluation.summary(), "notes": notes + evaluation.notes()}


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """A model's predictions for some rows, beside their targets.

    Attributes:
        each: Every row's prediction and scores, by name.
    """

    model: Model
    each: dict[str, np.ndarray]
    targets: np.ndarray
    sample: Sample

    @classmethod
    def on(cls, model: Model, data: Dataset, notes: list[str]) -> "Evaluation":
        """For data that has been read for this model."""
        targets = model.labels.encode(data)
        outputs = model.output_blocks(data, notes, own=True)
        blocks = [_per_row(model, H, targets[rows]) for rows, H in outputs]
        each = {key: hosts.joined(np.concatenate([b[key] for b in blocks])) for key in blocks[0]}
        return cls(model, each, targets, Sample.of(len(data), data.weights, data.groups))

    @classmethod
    def of(cls, model: Model, H: Outputs, targets: np.ndarray, sample: Sample) -> "Evaluation":
        """For outputs that are known already."""
        return cls(model, _per_row(model, H, targets), targets, sample)

    @functools.cached_property
    def verdicts(self) -> Verdicts | None:
        """For one class per row, what was predicted and what was true."""
        if not self.model.classes:
            return None
        return Verdicts.of(self.each, self.targets, self.model.classes, self.sample)

    @functools.cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Every score, by name."""
        found = {name: self._mean(self.each[name]) for name in MEANS if name in self.each}
        if self.model.labels.kind == "real":
            found["r2"] = self._r2()
        return found if self.verdicts is None else found | self.verdicts.estimates()

    def with_interval(self, name: str, estimate: Estimate) -> dict[str, float]:
        """A score on these rows, and the two ends of its interval."""
        rarest = self.sample.effective_units() if self.verdicts is None else self.verdicts.rarest
        low, high = interval(name, estimate, self.sample, rarest)
        return {name: float(estimate.value), f"{name}_low": low, f"{name}_high": high}

    def summary(self) -> dict[str, Any]:
        """The scores with their intervals, and the tables."""
        found: dict[str, Any] = {"rows": len(self.targets)}
        for name, estimate in self.estimates.items():
            found |= self.with_interval(name, estimate)
        if self.verdicts is not None:
            found |= self.verdicts.tables()
        elif self.model.labels.kind == "multilabel":
            guess, truth = self.each["guess"], self.targets
            counts = (self.sample.weights @ part for part in (guess * truth, guess, truth))
            found["per_class"] = class_tables.per_class(self.model.labels.targets, *counts)
        return plain(found)

    def notes(self) -> list[str]:
        """A warning if one of two classes has too few rows for the intervals to hold."""
        if self.verdicts is None or len(self.model.classes) != 2:
            return []
        present, rows = self.verdicts.counts[2], round(self.verdicts.rarest)
        name = self.model.classes[present.argmin()]
        if not present.all():
            return [f"No scored row has the class {name!r}, so there is no AUC."]
        if rows >= FEW_EVENTS:
            return []
        return [
            f"Only {rows} of the scored rows have the class {name!r}. With so few, the interval of "
            "AUC tends to be too narrow."
        ]

    def plotted(self) -> dict[str, Any]:
        """What a report draws besides: the curves of two classes, or some residuals."""
        if self.verdicts is not None:
            return self.verdicts.curves()
        if self.model.labels.kind != "real":
            return {}
        guess, truth = self.each["guess"].ravel(), self.targets.ravel()
        some = np.random.default_rng(0).choice(
            len(guess), min(len(guess), PLOTTED_RESIDUALS), False
        )
        return {"residuals": {"predicted": guess[some], "residual": (truth - guess)[some]}}

    def _mean(self, values: np.ndarray) -> Estimate:
        mean = np.average(values, 0, self.sample.weights)
        with np.errstate(invalid="ignore"):
            return Estimate(mean, values - mean)

    def _r2(self) -> Estimate:
        shares, squares = self.sample.shares, (self.each["guess"] - self.targets) ** 2
        deviations = (self.targets - np.average(self.targets, 0, self.sample.weights)) ** 2
        with np.errstate(all="ignore"):
            unexplained = (shares @ squares) / (shares @ deviations)
            influence = (unexplained * deviations - squares) / (shares @ deviations)
        return Estimate(np.mean(1 - unexplained), influence.mean(axis=1))


def deviances(mean: Outputs, y: Outputs) -> Rows:
    """Each row's Poisson deviance, 2·(y·log(y/μ) − y + μ), averaged over the outputs."""
    with np.errstate(all="ignore"):
        return 2 * np.mean(np.where(y == 0, 0, y * np.log(y / mean)) - y + mean, axis=1)


def _per_row(model: Model, H: Float[np.ndarray, "m k"], y: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's prediction and scores, from which the metrics are summed."""
    kind, link = model.labels.kind, model.link
    guess = link.predictions_of(H)
    if kind == "real":
        each = {"guess": guess, "mse": ((guess - y) ** 2).mean(axis=1)}
        return each | {"deviance": deviances(guess, y)} if link.counts else each
    if kind == "binary" and y.ndim > 1:  # A proportion is a distribution over the two classes.
        y = np.hstack([1 - y, y])
    each = {"log_loss": link.log_losses(H, y)} if model.has_probabilities else {}
    if kind == "multilabel":
        return each | {"guess": guess, "error": (guess != y).mean(axis=1)}

    scores = link.class_scores(H)
    rows = np.arange(len(H))
    guess = guess.ravel().astype(int)
    truth = y if y.ndim == 1 else y.argmax(axis=1)
    error = guess != y if y.ndim == 1 else 1 - y[rows, guess]
    each |= {"guess": guess, "error": error}
    if kind == "ordinal":
        each["mae"] = abs(guess - truth)
    if scores.shape[1] == 2:
        each["score"] = scores[:, 1] - scores[:, 0]
    if scores.shape[1] > 5:  # A tie counts against the true class.
        each["top5_error"] = (scores >= scores[rows, truth, None]).sum(axis=1) > 5
    if model.has_probabilities:  # Calibration is of class 1 of two, else of the predicted class.
        claimed = np.ones_like(guess) if scores.shape[1] == 2 else guess
        each["claim"] = model.probabilities(H)[rows, claimed]
    return each
