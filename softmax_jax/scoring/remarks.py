"""Notes on a finished model: what in its data may mislead, and what its predictions hide."""

import numpy as np

from softmax_jax.data.checks import leaks, missing_codes, named, repeats
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels.labels import Labels
from softmax_jax.design.design import Design
from softmax_jax.errors import spelled
from softmax_jax.models.evaluation import Evaluation
from softmax_jax.runs.wording import title

RARE_SHARE = 0.2  # A class with a smaller share of the rows is rare.
SELDOM = 0.2  # A rare class gets a note if its predictions are under this share of its rows.
UNEQUAL_WEIGHTS, NEARLY_ALL = 1.05, 0.9


def on_data(data: Dataset, labels: Labels, y: np.ndarray) -> list[str]:
    """Leaks, codes among measurements, and held-out rows that are training rows too."""
    notes = []
    if (table := named.with_named_columns(data)) is not None:
        y = y if len(table) == len(data) else labels.encode(table)
        notes += leaks.leak_notes(table, labels, y) + missing_codes.code_notes(table, labels, y)
    for name, part in data.held_out.items():
        notes += repeats.copies_in_part(data, part, name)
    return notes


def on_predictions(evaluation: Evaluation) -> list[str]:
    """Probabilities that class weights have shifted, or a rare class that is seldom predicted."""
    model, predictions = evaluation.model, evaluation.predictions
    if predictions is None or predictions.claim is None:
        return []
    counts = predictions.counts[:, : len(model.classes)]
    _, predicted, present = counts / evaluation.sample.weights.sum()
    if model.class_weighted:
        example = ""
        if len(model.classes) == 2:
            mean = evaluation.sample.shares @ predictions.claim
            example = (
                f" That of {model.classes[1]!r} is {mean:.1%} on average, but {present[1]:.1%} of "
                "the rows have it."
            )
        note = f"Class weights have shifted the probabilities, so they are not risks.{example}"
        can_mend = model.link.can_calibrate
        return [f"{note} {spelled('calibrate', True)} corrects them." if can_mend else note]
    rare = int(np.argmin(present))
    if model.threshold is not None and predicted[rare] > NEARLY_ALL:
        return [
            f"At this threshold the model predicts {model.classes[rare]!r} for "
            f"{predicted[rare]:.0%} of the rows, though {present[rare]:.1%} have it."
        ]
    ignored = present[rare] < RARE_SHARE and predicted[rare] < SELDOM * present[rare]
    if len(model.classes) > 2 or model.threshold is not None or not ignored:
        return []
    name = model.classes[rare]
    advice = spelled("threshold", "f1") + ("" if rare else f" with {spelled('positive', name)}")
    return [
        f"The model predicts {name!r} for {predicted[rare]:.1%} of the rows, though "
        f"{present[rare]:.1%} have it, because its probability seldom reaches one half. To flag "
        f"the likeliest rows, use {advice}."
    ]


def on_positive_class(design: Design) -> list[str]:
    """F1 and the average precision say little about a class that nearly all rows have."""
    options, classes = design.options, design.labels.classes
    names = {design.metrics[-1].name, options.threshold} & {"f1", "average_precision"}
    if not names or len(classes) != 2 or options.positive is not None or design.y.ndim > 1:
        return []
    if (share := np.average(design.y, weights=design.data.weights)) < 1 - RARE_SHARE:
        return []
    return [
        f"{title(min(map(str, names)))} refers to the class {classes[1]!r}, which {share:.0%} of "
        f"the rows have. For the rare one, use {spelled('positive', classes[0])}."
    ]


def are_shifted(design: Design) -> bool:
    """Whether class weights make some classes count notably more than others."""
    options, weighted = design.options, np.asarray(design.weights())
    if options.class_weight is None or options.calibrate or design.link.probabilities is None:
        return False
    factors = weighted / (1 if design.data.weights is None else design.data.weights)
    return bool(np.nanmax(factors) > UNEQUAL_WEIGHTS * np.nanmin(factors))
