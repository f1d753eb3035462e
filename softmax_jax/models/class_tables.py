"""The scores, tables and curves of a model that gives each row one class."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from softmax_jax.core import class_scores
from softmax_jax.core.class_scores import Estimate, Ranks
from softmax_jax.data.labels.unseen import UNSEEN
from softmax_jax.models.intervals import RowValues, Sample, interval

MOST_CONFUSION_CLASSES = 1000
CALIBRATION_BINS = 10
CURVE_POINTS = 400
NEW_CLASS = "(never seen)"


@dataclasses.dataclass(frozen=True)
class ClassPredictions:
    """Each row's predicted class, beside its true one.

    Attributes:
        classes: The model's, and then one for all rows of classes that training never saw.
        truth: A row's true class. Of two classes, a row that is a proportion has both.
        portions: How much of each row belongs to each of its true classes.
        score: For two classes, a number that is higher where the second is likelier.
        claim: The probability of the second of two classes, or else of the predicted one.
    """

    classes: tuple[Any, ...]
    guess: Int[np.ndarray, " m"]
    truth: Int[np.ndarray, "m parts"]
    portions: Float[np.ndarray, "m parts"]
    sample: Sample
    score: RowValues | None
    claim: RowValues | None

    @classmethod
    def of(
        cls, each: dict[str, np.ndarray], y: np.ndarray, classes: tuple[Any, ...], sample: Sample
    ) -> "ClassPredictions":
        """From the values of each row and its targets, as the loss takes them."""
        truth = (y if y.ndim == 1 else y.argmax(axis=1))[:, None]
        portions = np.ones((len(y), 1))
        if y.ndim == 2 and len(classes) == 2:
            truth = np.tile([0, 1], (len(y), 1))
            portions = np.c_[1 - y[:, -1], y[:, -1]]
        if (truth == UNSEEN).any():
            truth, classes = np.where(truth == UNSEEN, len(classes), truth), (*classes, NEW_CLASS)
        optional = each.get("score"), each.get("claim")
        return cls(classes, each["guess"], truth.astype(int), portions, sample, *optional)

    @functools.cached_property
    def counts(self) -> Float[np.ndarray, "3 k"]:
        """For each class, the weight of its true positives, its predictions and its true rows."""
        weights, k = self.sample.weights, len(self.classes)
        hits = np.bincount(self.guess, weights * self._portion_of(self.guess), k)
        present = np.bincount(self.truth.ravel(), (weights[:, None] * self.portions).ravel(), k)
        return np.stack([hits, np.bincount(self.guess, weights, k), present])

    @functools.cached_property
    def class_sizes(self) -> Float[np.ndarray, " present"]:
        """About how many independent units each class has, if it has any."""
        present = self.counts[2, : None if self.score is None else 2]
        smallest = np.where(present > 0, present, np.inf).argmin()
        units = self.sample.effective_units(self._portion_of(smallest))
        return units * present[present > 0] / present[smallest]

    def estimates(self) -> dict[str, Estimate]:
        """The balanced error and F1, and for two classes AUC and the average precision."""
        with np.errstate(all="ignore"):
            found = {"balanced_error": self._balanced_error(), "f1": self._f1()}
            if self.score is not None:
                ranked = self._ranks, self._portion_of(1), self.sample.shares
                found["roc_auc"] = self._as_delong(class_scores.auc(*ranked))
                found["average_precision"] = class_scores.average_precision(*ranked)
        return found

    def tables(self) -> dict[str, Any]:
        """Each class's precision and recall, the confusion matrix, and the calibration."""
        k = len(self.classes)
        weights = self.sample.weights[:, None] * self.portions
        found: dict[str, Any] = {"per_class": per_class(self.classes, *self.counts)}
        if k <= MOST_CONFUSION_CLASSES:
            cells = (self.truth * k + self.guess[:, None]).ravel()
            counts = np.bincount(cells, weights.ravel(), k * k).reshape(k, k)
            found["confusion"] = counts.astype(float if (weights % 1).any() else int)
        return found if self.claim is None else found | {"calibration": self._bins(self.claim)}

    def curves(self) -> dict[str, Any]:
        """For two classes that both occur, some points of the ROC and precision-recall curves."""
        if self.score is None or not self.counts[2].all():
            return {}
        weights, truth = self.sample.weights, self._portion_of(1)
        cuts = np.unique(-self.score, return_index=True)[1]
        hits, flagged = (self._ranks.at_least(own)[cuts] for own in (weights * truth, weights))
        hits, flagged, cuts = (own[flagged > 0] for own in (hits, flagged, cuts))
        recall = hits / hits[-1]
        false_alarms = (flagged - hits) / (flagged[-1] - hits[-1])
        along = recall + false_alarms + np.cumsum(abs(np.diff(hits / flagged, prepend=1)))
        kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], CURVE_POINTS)))
        curves = {"recall": recall, "false_alarms": false_alarms, "precision": hits / flagged}
        if self.claim is not None:
            curves["threshold"] = self.claim[cuts]
        return {"curves": {name: values[kept] for name, values in curves.items()}}

    @functools.cached_property
    def _ranks(self) -> Ranks:
        assert self.score is not None
        return Ranks(self.score)

    def _portion_of(self, classes: Any) -> RowValues:
        """How much of each row belongs to a class. There may be one class per row."""
        return np.sum(self.portions * (self.truth == np.reshape(classes, (-1, 1))), axis=1)

    def _of_counts(self, value: float, slopes: Float[np.ndarray, "3 k"]) -> Estimate:
        """A score that has these derivatives in the counts, as shares of all rows."""
        of_hits, of_guessed, of_present = np.nan_to_num(slopes, posinf=0, neginf=0)
        each = of_hits[self.guess] * self._portion_of(self.guess) + of_guessed[self.guess]
        each += np.sum(self.portions * of_present[self.truth], axis=1)
        return Estimate(value, each - self.sample.shares @ each)

    def _balanced_error(self) -> Estimate:
        hits, _, present = counts = self.counts / self.sample.weights.sum()
        slopes = np.stack([-1 / present, 0 * hits, hits / present**2]) / np.count_nonzero(present)
        return self._of_counts(class_scores.balanced_error(counts), slopes)

    def _f1(self) -> Estimate:
        counts = self.counts / self.sample.weights.sum()
        if self.score is not None:
            counts[:, ::2] = 0  # Of two, only the positive class is scored.
        hits, either = counts[0], counts[1] + counts[2]
        slopes = np.stack([2 / either, *[-2 * hits / either**2] * 2]) / np.count_nonzero(either)
        return self._of_counts(class_scores.f1(counts), slopes)

    def _as_delong(self, estimate: Estimate) -> Estimate:
        """DeLong's variance has a small-sample factor for each class, not one for all rows."""
        if self.sample.groups is not None or self.truth.shape[1] > 1:
            return estimate
        positive = 1 * (self.truth[:, 0] == 1)
        sizes = np.bincount(positive, self.sample.cases)
        factors = np.sqrt(sizes / np.maximum(sizes - 1, 1) * (1 - 1 / sizes.sum()))
        return Estimate(estimate.value, estimate.influence * factors[positive])

    def _bins(self, claim: RowValues) -> list[dict[str, float]]:
        """Bins of about equal weight. Equal probabilities stay together."""
        weights, came_true = self.sample.weights, self._portion_of(1)
        if self.score is None:
            came_true = self._portion_of(self.guess)
        place = np.unique(claim, return_inverse=True)[1]
        each = np.bincount(place, weights)
        middles = (np.cumsum(each) - each / 2) / each.sum()
        bins = np.minimum(middles * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)[place]
        table = []
        for number in np.unique(bins[weights > 0]):
            rows = np.flatnonzero((bins == number) & (weights > 0))
            sample = self.sample.take(rows, np.ones(len(rows)))
            predicted, observed = sample.shares @ claim[rows], sample.shares @ came_true[rows]
            rate = Estimate(observed, came_true[rows] - observed)
            low, high = interval("error", rate, sample)
            means = {"rows": sample.weights.sum(), "predicted": predicted, "observed": observed}
            table.append(means | {"observed_low": low, "observed_high": high})
        return table


def with_both_classes(y: np.ndarray, classes: tuple[Any, ...]) -> np.ndarray:
    """A column of proportions as distributions over two classes. Other targets stay the same."""
    return np.hstack([1 - y, y]) if classes and y.shape[1:] == (1,) else y


def per_class(
    names: tuple[Any, ...], hits: np.ndarray, guessed: np.ndarray, present: np.ndarray
) -> list[dict[str, Any]]:
    """A table of the precision and the recall of each class or label."""
    with np.errstate(invalid="ignore"):
        columns = zip(names, hits / guessed, hits / present, present, strict=True)
    keys = ("class", "precision", "recall", "rows")
    return [dict(zip(keys, row, strict=True)) for row in columns]
