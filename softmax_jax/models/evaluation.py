"""How good a model is on labelled data."""

import dataclasses
import functools
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from softmax_jax.core import row_scores
from softmax_jax.core.class_scores import Estimate
from softmax_jax.data.blocks import in_proportion
from softmax_jax.data.counts import with_weight_kind
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels import unseen
from softmax_jax.data.labels.label_lists import with_label_set
from softmax_jax.data.readers.files import has_columns
from softmax_jax.data.reading import Reading
from softmax_jax.errors import InputError, spelled
from softmax_jax.models import class_tables
from softmax_jax.models.class_tables import ClassPredictions
from softmax_jax.models.intervals import RATES, Sample, interval
from softmax_jax.models.link import Outputs
from softmax_jax.models.model import Model
from softmax_jax.models.storage import plain
from softmax_jax.runtime import hosts

MEANS = ("error", "log_loss", "top5_error", "mse", "deviance", "mae")
PLOTTED_RESIDUALS = 1000


def evaluate(
    model: Model,
    data: Any,
    y: Any = None,
    weight_kind: Literal["counts", "sampling"] | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Score a model on labelled data, with a 95% interval for each score.

    Args:
        model: A trained model, such as `result.model`.
        data: Anything that `load` can read. If it has a test part, only that part is scored.
        y: The targets, unless `data` holds them.
        weight_kind: With "counts", a row of weight n is n observations for the intervals.
        **reading: Options of `load`. With `group`, each group is one observation.

    Returns:
        The scores by name. The interval of `error` is `error_low` to `error_high`, and so on.

        - Classes: `error`, `log_loss`, `balanced_error`, `f1`, `per_class`, `calibration`, and
          `confusion`, which has a row per true class.
        - Two classes add `roc_auc` and `average_precision`, and over five add `top5_error`.
        - Ordered classes add `mae`, the mean number of classes by which a prediction is off.
        - Several labels: `error` per label, `log_loss` and `per_class`.
        - Regression: `mse` and `r2`, and for counts also `deviance`.
    """
    of_files = {name: value for name, value in reading.items() if name not in ("weights", "groups")}
    named = model.features.columns or has_columns(data, Reading(**of_files))
    if y is None and named and not isinstance(data, Dataset | tuple):
        reading.setdefault("target", model.labels.targets)
    if model.features.conventions.gaps == "drop":
        reading.setdefault("gaps", "drop")
    data = model.read(data, y, **reading)
    data = with_label_set((data.test or data).replace(notes=data.notes), model.labels.targets)
    if weight_kind is not None and data.weights is None:
        raise InputError(f"{spelled('weight_kind')} describes sample weights, but there are none.")
    data, notes = with_weight_kind(data, weight_kind), list(data.notes)
    evaluation = Evaluation.on(model, data, notes)
    notes += unseen.notes(data.name, np.asarray(data.y), evaluation.targets)
    if data.groups is not None and len(np.unique(data.groups)) == 1:
        notes.append("All rows are of one group, so the scores have no intervals.")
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
    def on(
        cls, model: Model, data: Dataset, notes: list[str], grouped: bool = False
    ) -> "Evaluation":
        """Evaluate data that `model.read` has read. `grouped` is as in `Sample.of`."""
        targets = model.labels.encode(data, held_out=True)
        outputs = model.output_blocks(data, notes, own=True)
        blocks = [_per_row(model, H, targets[rows]) for rows, H in outputs]
        each = {key: hosts.joined(np.concatenate([b[key] for b in blocks])) for key in blocks[0]}
        return cls(model, each, targets, Sample.of(data, model.labels, grouped))

    @classmethod
    def of(cls, model: Model, H: Outputs, targets: np.ndarray, sample: Sample) -> "Evaluation":
        """Evaluate outputs that are known already."""
        return cls(model, _per_row(model, H, targets), targets, sample)

    @functools.cached_property
    def predictions(self) -> ClassPredictions | None:
        """For one class per row, what was predicted and what was true."""
        if not self.model.classes:
            return None
        return ClassPredictions.of(self.each, self.targets, self.model.classes, self.sample)

    @functools.cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Every score, by name."""
        found = {name: self._mean(name) for name in MEANS if name in self.each}
        if self.model.labels.kind == "real":
            found["r2"] = self._r2()
        return found if self.predictions is None else found | self.predictions.estimates()

    def with_interval(self, name: str, estimate: Estimate) -> dict[str, float]:
        """A score on these rows, and the two ends of its interval."""
        sizes = None if self.predictions is None else self.predictions.class_sizes
        labels = self.model.labels.outputs if self.model.labels.kind == "multilabel" else 1
        low, high = interval(name, estimate, self.sample, sizes, labels)
        return {name: float(estimate.value), f"{name}_low": low, f"{name}_high": high}

    def summary(self) -> dict[str, Any]:
        """The scores with their intervals, and the tables."""
        found: dict[str, Any] = {"rows": len(self.targets)}
        if self.sample.counted:
            found["observations"] = round(self.sample.cases.sum())
        for name, estimate in self.estimates.items():
            found |= self.with_interval(name, estimate)
        if self.predictions is not None:
            found |= self.predictions.tables()
        elif self.model.labels.kind == "multilabel":
            guess, truth = self.each["guess"], self.targets
            counts = (self.sample.weights @ part for part in (guess * truth, guess, truth))
            found["per_class"] = class_tables.per_class(self.model.labels.targets, *counts)
        return plain(found)

    def notes(self) -> list[str]:
        """Why two classes have no AUC, if they have none."""
        if self.predictions is None or len(self.model.classes) != 2:
            return []
        present = self.predictions.counts[2, :2]
        absent = [name for name, rows in zip(self.model.classes, present, strict=True) if not rows]
        return [f"No scored row has the class {name!r}, so there is no AUC." for name in absent[:1]]

    def plotted(self) -> dict[str, Any]:
        """What a report draws besides: the curves of two classes, or some residuals."""
        if self.predictions is not None:
            return self.predictions.curves()
        if self.model.labels.kind != "real":
            return {}
        guess, truth = self.each["guess"].ravel(), self.targets.ravel()
        weights = np.repeat(self.sample.weights, self.targets.shape[1])
        some = in_proportion(weights, PLOTTED_RESIDUALS)
        return {"residuals": {"predicted": guess[some], "residual": (truth - guess)[some]}}

    def _mean(self, name: str) -> Estimate:
        """The mean of a score. Rows of a class that training never saw count only as errors."""
        values, shares = self.each[name], self.sample.shares
        scored = shares > 0
        if name not in RATES and self.targets.ndim == 1:
            scored &= self.targets != unseen.UNSEEN
        with np.errstate(invalid="ignore"):
            mean = np.average(values[scored], weights=shares[scored])
            return Estimate(mean, np.where(scored, values - mean, 0) / shares[scored].sum())

    def _r2(self) -> Estimate:
        shares = self.sample.shares
        deviations = (self.targets - np.average(self.targets, 0, self.sample.weights)) ** 2
        deviations[:, np.ptp(self.targets, axis=0) == 0] = np.nan  # A constant has no R².
        with np.errstate(all="ignore"):
            squares = (self.each["guess"] - self.targets) ** 2
            unexplained = (shares @ squares) / (shares @ deviations)
            influence = (unexplained * deviations - squares) / (shares @ deviations)
        return Estimate(np.mean(1 - unexplained), influence.mean(axis=1))


def all_outputs(model: Model, data: Dataset) -> Outputs:
    """A model's outputs for data that has been read for it."""
    return hosts.joined(np.concatenate([H for _, H in model.output_blocks(data, [], own=True)]))


@np.errstate(over="ignore")  # A score that overflows is shown as missing.
def _per_row(model: Model, H: Float[np.ndarray, "m k"], y: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's prediction and scores, from which the metrics are summed."""
    kind, link = model.labels.kind, model.link
    guess = link.predictions_of(H)
    if kind == "real":
        each = {"guess": guess, "mse": row_scores.squared_error(guess, y)}
        return each | {"deviance": row_scores.deviance(guess, y)} if link.counts else each
    y = class_tables.with_both_classes(y, model.classes)
    each = {"log_loss": link.log_losses(H, y)} if model.has_probabilities else {}
    if kind == "multilabel":
        return each | {"guess": guess, "error": row_scores.wrong_labels(guess, y)}

    scores = link.class_scores(H)
    rows = np.arange(len(H))
    guess = guess.ravel().astype(int)
    truth = y if y.ndim == 1 else y.argmax(axis=1)
    each |= {"guess": guess, "error": row_scores.wrong_class(guess, y)}
    if kind == "ordinal":
        each["mae"] = abs(guess - truth)
    if scores.shape[1] == 2:
        each["score"] = scores[:, 1] - scores[:, 0]
    if scores.shape[1] > 5:
        each["top5_error"] = row_scores.outside_top5(scores, truth) | (truth == unseen.UNSEEN)
    if model.has_probabilities:  # Calibration is of class 1 of two, else of the predicted class.
        claimed = np.ones_like(guess) if scores.shape[1] == 2 else guess
        each["claim"] = model.probabilities(H)[rows, claimed]
    return each
