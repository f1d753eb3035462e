"""How good a model is on labelled data."""

from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.label_lists import with_label_set
from softmax_jax.data.readers.files import has_columns
from softmax_jax.data.reading import Reading
from softmax_jax.models.link import Outputs
from softmax_jax.models.model import Model
from softmax_jax.models.storage import plain
from softmax_jax.runtime import hosts

MOST_CONFUSION_CLASSES = 1000
CALIBRATION_BINS = 10
MEANS = ("error", "log_loss", "top5_error", "mse", "deviance", "mae")
Rows = Float[np.ndarray, " m"]


def evaluate(model: Model, data: Any, y: Any = None, **reading: Any) -> dict[str, Any]:
    """A model's metrics on data that `load` can read. Sample weights count as repeated rows.

    Classes give `error`, `log_loss`, `per_class`, `confusion` (a row per true class) and
    `calibration`, with `top5_error` for over five classes and `roc_auc` for two. Multi-label data
    gives `error` per label and `per_class`. Regression gives `mse` and `r2`, and counts also
    `deviance`. Ordered classes add `mae`: by how many classes a prediction is off on average. If
    the data has a test part, only that part is scored.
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
    targets = model.labels.encode(data)
    weights = np.ones(len(data)) if data.weights is None else data.weights
    outputs = model.output_blocks(data, notes, own=True)
    blocks = [_per_row(model, H, targets[rows]) for rows, H in outputs]
    each = {key: hosts.joined(np.concatenate([b[key] for b in blocks])) for key in blocks[0]}
    means = {key: np.average(each[key], weights=weights) for key in MEANS if key in each}
    found: dict[str, Any] = {"data": data.name, "rows": len(data), **means}
    if model.labels.kind == "real":
        spread = np.average((targets - np.average(targets, 0, weights)) ** 2, 0, weights)
        with np.errstate(all="ignore"):
            found["r2"] = np.mean(1 - np.average(each["squares"], 0, weights) / spread)
    elif model.labels.kind == "multilabel":
        counts = (weights @ part for part in (each["guess"] * targets, each["guess"], targets))
        found["per_class"] = _per_class(model.labels.targets, *counts)
    elif model.labels.kind == "binary" and targets.ndim > 1:
        found |= _class_metrics(model, *_as_two_rows(each, targets[:, 0], weights))
    else:
        found |= _class_metrics(model, each, weights)
    return plain(found | {"notes": notes})


def deviances(mean: Outputs, y: Outputs) -> Rows:
    """Each row's Poisson deviance, 2·(y·log(y/μ) − y + μ), averaged over the outputs."""
    with np.errstate(all="ignore"):
        return 2 * np.mean(np.where(y == 0, 0, y * np.log(y / mean)) - y + mean, axis=1)


def _per_row(model: Model, H: Outputs, y: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's prediction and scores, from which the metrics are summed."""
    kind, link = model.labels.kind, model.link
    guess = link.predictions_of(H)
    if kind == "real":
        each = {"squares": (guess - y) ** 2, "mse": ((guess - y) ** 2).mean(axis=1)}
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
    each |= {"guess": guess, "truth": truth, "error": error}
    if kind == "ordinal":
        each["mae"] = abs(guess - truth)
    if scores.shape[1] == 2:
        each["score"] = scores[:, 1] - scores[:, 0]
    if scores.shape[1] > 5:  # A tie counts against the true class.
        each["top5_error"] = (scores >= scores[rows, truth, None]).sum(axis=1) > 5
    if model.has_probabilities:  # Calibration is of class 1 of two, else of the predicted class.
        claimed = np.ones_like(guess) if scores.shape[1] == 2 else guess
        each |= {"claim": model.probabilities(H)[rows, claimed], "came_true": truth == claimed}
    return each


def _as_two_rows(
    each: dict[str, np.ndarray], proportions: Rows, weights: Rows
) -> tuple[dict[str, np.ndarray], Rows]:
    """A row with a proportion counts as a row of each class, and they share its weight."""
    doubled = {key: np.tile(values, 2) for key, values in each.items()}
    doubled["truth"] = doubled["came_true"] = np.repeat([0, 1], len(weights))
    return doubled, np.concatenate([weights * (1 - proportions), weights * proportions])


def _class_metrics(model: Model, each: dict[str, np.ndarray], weights: Rows) -> dict[str, Any]:
    k = len(model.classes)
    guess, truth = each["guess"], each["truth"]
    hits = np.bincount(truth, weights * (guess == truth), k)
    guessed, present = np.bincount(guess, weights, k), np.bincount(truth, weights, k)
    found: dict[str, Any] = {"per_class": _per_class(model.classes, hits, guessed, present)}
    if k <= MOST_CONFUSION_CLASSES:
        counts = np.bincount(truth.astype(int) * k + guess, weights, k * k).reshape(k, k)
        whole = (weights == np.round(weights)).all()
        found["confusion"] = counts.astype(int if whole else float)
    if k == 2:
        found["roc_auc"] = _roc_auc(each["score"], truth, weights)
    if "claim" in each:
        bins = np.minimum(each["claim"] * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        sums = (np.bincount(bins, weights * v) for v in (1, each["claim"], each["came_true"]))
        found["calibration"] = [
            {"rows": rows, "predicted": predicted / rows, "observed": observed / rows}
            for rows, predicted, observed in zip(*sums, strict=True)
            if rows
        ]
    return found


def _per_class(
    names: tuple[Any, ...], hits: np.ndarray, guessed: np.ndarray, present: np.ndarray
) -> list[dict[str, Any]]:
    with np.errstate(invalid="ignore"):
        columns = zip(names, hits / guessed, hits / present, present, strict=True)
    keys = ("class", "precision", "recall", "rows")
    return [dict(zip(keys, row, strict=True)) for row in columns]


def _roc_auc(score: Rows, truth: np.ndarray, weights: Rows) -> float:
    """The chance that a positive row outscores a negative one, with ties counting half."""
    rank = np.unique(score, return_inverse=True)[1]
    negative, positive = (np.bincount(rank, weights * (truth == label)) for label in (0, 1))
    pairs = negative.sum() * positive.sum()
    return float(positive @ (np.cumsum(negative) - negative / 2) / pairs) if pairs else np.nan
