"""Whether two runs' scores on the same test rows differ by more than noise."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.core.class_scores import Estimate
from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.metrics import Metric
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels.unseen import UNSEEN
from softmax_jax.errors import InputError
from softmax_jax.models.evaluation import Evaluation
from softmax_jax.models.intervals import Sample, difference
from softmax_jax.models.storage import plain
from softmax_jax.runs.files import load_run
from softmax_jax.runs.identity import as_json
from softmax_jax.runs.result import Result, Table

LEVEL = 0.05
INFLUENCE, DEFINITION = "test_influence_", "test_definition_"
FOR_ONE_CLASS = ("f1", "average_precision")  # These depend on which class is the positive one.


def evidence(
    test: Dataset, evaluation: Evaluation, estimates: dict[str, Estimate]
) -> dict[str, np.ndarray]:
    """What a run keeps of its test rows: a hash of which they are, and each one's influence."""
    sample, y, classes = evaluation.sample, evaluation.targets, evaluation.model.classes
    if y.ndim == 1:  # Number the classes in a way that does not depend on their order.
        y = np.append(np.argsort(np.argsort([str(name) for name in classes])), UNSEEN)[y]
    elif y.shape[1] == len(targets := evaluation.model.labels.targets):
        y = y[:, np.argsort(targets)]
    parts = (np.asarray(part, float).tobytes() for part in (test.row_positions, y, sample.weights))
    arrays = {"test_rows": np.frombuffer(hashlib.sha256(b"".join(parts)).digest(), np.uint8)}
    arrays["test_weights"] = sample.weights
    if sample.counted:
        arrays["test_counted"] = np.array(True)
    if sample.groups is not None:
        arrays["test_groups"] = sample.groups
    return arrays | {INFLUENCE + name: own.influence for name, own in estimates.items()}


def definitions(loss: Loss, metrics: Sequence[Metric]) -> dict[str, np.ndarray]:
    """A hash of what each test score means, for those whose names do not say it all."""
    meanings: dict[str, Any] = {"loss": (loss.name, loss.fingerprint, as_json(loss.params))}
    for metric in (one for one in metrics if not one.registered):
        # A fingerprint also depends on the loss, so it serves only where there is no name to go by.
        code = metric.fingerprint if metric.name == "custom" else None
        meanings[metric.name] = code, as_json(metric.params)
    return {
        DEFINITION + name: np.frombuffer(hashlib.sha256(repr(meaning).encode()).digest(), np.uint8)
        for name, meaning in meanings.items()
    }


def compare(first: Result | str | Path, second: Result | str | Path) -> Table:
    """A row for each test score of two runs, or their folders, that had the same test rows.

    `difference` is the second's score less the first's. It has a 95% interval and a `p_value`, and
    `beyond_noise` says whether that is under 0.05.
    """
    one, other = (run if isinstance(run, Result) else load_run(run) for run in (first, second))
    if not (one.has_scores and other.has_scores):
        raise InputError("A run that diverged has no scores to compare.")
    for which, run in (("first", one), ("second", other)):
        if "test_rows" not in run.per_row:
            lack = "has no test rows" if run.test_loss is None else "is from before release 0.2"
            raise InputError(f"The {which} run {lack}. Train it again, with test rows.")
    if not np.array_equal(one.per_row["test_rows"], other.per_row["test_rows"]):
        raise InputError("The runs have different test rows, targets or weights.")
    groups = _shared_groups(one, other)
    counted = all("test_counted" in run.per_row for run in (one, other))
    sample, table = Sample(one.per_row["test_weights"], groups, counted), []
    if np.isnan(sample.standard_error(np.zeros(len(sample.weights)))):
        raise InputError(
            "The test rows are not known to hold two groups, so their noise is unknown."
        )
    for name in _shared_scores(one, other):
        before, after = (
            Estimate(run.summary[f"test_{name}"], run.per_row[INFLUENCE + name])
            for run in (one, other)
        )
        row = difference(name, before, after, sample)
        values = {"score": f"test_{name}", "first": before.value, "second": after.value}
        table.append(values | row | {"beyond_noise": row["p_value"] < LEVEL})
    return plain(table)


def _shared_groups(*runs: Result) -> np.ndarray | None:
    """The groups of the test rows, if either run has them. Their names may differ."""
    known = [run.per_row["test_groups"] for run in runs if "test_groups" in run.per_row]
    if not known:
        return None
    pairs = set(zip(*known, strict=True))  # If they agree, each group has just one partner.
    if any(len(set(groups)) != len(pairs) for groups in known):
        raise InputError("The runs group their test rows differently, so their noise is unknown.")
    return known[0]


def _shared_scores(one: Result, other: Result) -> list[str]:
    """Those that both runs have, and that mean the same in both. The loss comes last."""
    shared = (key for key in one.per_row if key.startswith(INFLUENCE) and key in other.per_row)
    names = [key.removeprefix(INFLUENCE) for key in shared]
    unlike = {name for name in names if not _mean_the_same(name, one, other)}
    if one.positive != other.positive:
        unlike.update(FOR_ONE_CLASS)
        if len(one.details["evaluation"]["per_class"]) > 2:  # A new class counts as negative.
            unlike.add("auc")
    if "mse" in names:
        unlike.add("loss")
    finite = [n for n in names if all(r.summary[f"test_{n}"] is not None for r in (one, other))]
    alike = [name for name in finite if name not in unlike]
    return sorted(alike, key=lambda name: name == "loss")


def _mean_the_same(score: str, one: Result, other: Result) -> bool:
    """Whether two runs define a score alike. Of runs from format 2, only the settings can tell."""
    if (key := DEFINITION + score) in one.per_row and key in other.per_row:
        return np.array_equal(one.per_row[key], other.per_row[key])
    losses = [(run.loss, *map(run.run["settings"].get, ("params", "code"))) for run in (one, other)]
    return score != "loss" or losses[0] == losses[1]
