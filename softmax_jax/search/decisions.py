"""Outputs for held-out rows, and the calibration and the threshold that are chosen on them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from softmax_jax.data.dataset import Dataset
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Design, Strengths
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.trainer import Trainer
from softmax_jax.errors import InputError, spelled
from softmax_jax.fitting.path import solve_path
from softmax_jax.models import decisions
from softmax_jax.models.evaluation import Evaluation, all_outputs
from softmax_jax.models.intervals import Sample
from softmax_jax.models.link import Outputs
from softmax_jax.models.model import Model
from softmax_jax.options import TrainingOptions
from softmax_jax.runs.out_of_fold import OutOfFold
from softmax_jax.runs.result import Result
from softmax_jax.runtime.limits import require_memory
from softmax_jax.search.folds import DEFAULT_FOLDS, FoldGroups, Split, fold_groups, made_splits
from softmax_jax.solvers import Solver, StochasticSolver

MOST_KEPT_OUTPUTS = 25_000_000  # Unless a calibration needs them.
BYTES_PER_OUTPUT = 64  # While a calibration is fitted.
LEVEL_ROWS = 2000


class HeldOut(NamedTuple):
    """One fold's outputs for the rows that it scores.

    Attributes:
        portions: How much of each row's weight it scores.
        level: The log of its mean probabilities, over rows that are the same for all folds.
    """

    rows: Int[np.ndarray, " r"]
    portions: Float[np.ndarray, " r"]
    outputs: Outputs
    level: Float[np.ndarray, " k"]

    @classmethod
    def of(cls, fold: TrainingSet, theta: Theta, split: Split) -> "HeldOut":
        """Those of a fold's θ."""
        model, scored = fold.model(theta), split.scored > 0
        H = fold.outputs(model, scored)
        return cls(np.flatnonzero(scored), split.scored[scored], H, _level(fold, model))


class Pooled(NamedTuple):
    """The outputs of all folds together, in the order of the rows.

    Attributes:
        levels: The `level` of each row's fold.
    """

    rows: Int[np.ndarray, " r"]
    folds: Int[np.ndarray, " r"]
    portions: Float[np.ndarray, " r"]
    outputs: Outputs
    levels: Outputs

    @classmethod
    def of(cls, held: list[HeldOut]) -> "Pooled":
        """From those of each fold."""
        rows, portions, H = (
            np.concatenate(part) for part in zip(*(own[:3] for own in held), strict=True)
        )
        order = np.argsort(rows, kind="stable")
        folds = np.repeat(np.arange(len(held)), [len(own.rows) for own in held])[order]
        levels = np.array([own.level for own in held])[folds]
        return cls(rows[order], folds, portions[order], H[order], levels)

    def levelled(self, level: Float[np.ndarray, " k"]) -> Outputs:
        """The outputs with every fold shifted to one mean probability.

        Under a strong penalty, the chance differences of their intercepts would outweigh the
        features.
        """
        return self.outputs + level - self.levels


def are_kept(design: Design) -> bool:
    """Whether a cross-validation keeps its out-of-fold outputs."""
    size = len(design.y) * design.labels.outputs
    return design.options.tunes_decisions or size <= MOST_KEPT_OUTPUTS


def require_held_out_rows(design: Design, solver: Solver | None) -> None:
    """Refuse, before any training, decisions that will lack the rows or the memory."""
    if not design.options.tunes_decisions or design.data.validation is not None:
        return
    require_memory(BYTES_PER_OUTPUT * len(design.y) * design.labels.outputs, "Out-of-fold outputs")
    if isinstance(solver, StochasticSolver):
        raise InputError(
            "With SGD, a threshold or a calibration is chosen on validation rows. Give "
            f"{spelled('validation')} or {spelled('validation_fraction')}."
        )


def with_decision_rule(
    result: Result, fold: TrainingSet, solver: Solver | None, trainer: Trainer
) -> Result:
    """A fit with its calibration and threshold: from validation rows, or else from five folds."""
    design, model, options = fold.design, result.model, fold.design.options
    if not options.tunes_decisions or model is None or result.status == "diverged":
        return result
    if (rows := design.data.validation) is not None:
        H = all_outputs(model, rows)
        model = _tuned(model, options, H, *design.known_rows(rows))
        return result.adding(model=model, decided_on="validation")
    notes: list[str] = []
    splits = made_splits(design.data, options, DEFAULT_FOLDS, 0, notes)
    groups, strengths = fold_groups(design, solver, splits), Strengths.of(result.summary)
    held = refitted(groups, splits, strengths, solver, trainer, model)
    return with_out_of_fold(result.noting(*notes), fold, design.data, held)


def refitted(
    groups: FoldGroups,
    splits: list[Split],
    strengths: Strengths,
    solver: Solver | None,
    trainer: Trainer,
    start: Model,
) -> list[HeldOut]:
    """The held-out outputs of one setting, from a new fit of each fold."""
    held = []
    trainer.expect(len(splits))
    for folds in groups():
        starts = [fold.theta(start) for fold in folds.values()]
        name = f"out-of-fold-{min(folds)}"
        ((_, outcomes),) = solve_path([*folds.values()], [strengths], solver, trainer, name, starts)
        for (number, fold), outcome in zip(folds.items(), outcomes, strict=True):
            held.append(HeldOut.of(fold, outcome.theta, splits[number]))
    return held


def with_out_of_fold(
    result: Result, final: TrainingSet, data: Dataset, held: list[HeldOut]
) -> Result:
    """The result with its folds' predictions for `data`, and with what is chosen on those."""
    model, options, pooled = result.model, final.design.options, Pooled.of(held)
    assert model is not None
    rows, H = pooled.rows, pooled.outputs
    y, sample = (
        model.labels.encode(data)[rows],
        Sample.of(data, model.labels).take(rows, pooled.portions),
    )
    is_refitted = len(final.design.data) == len(data)  # Otherwise the one fold is the final model.
    levelled = pooled.levelled(_level(final, model)) if is_refitted else H
    if options.tunes_decisions:
        H, model = levelled, _tuned(model, options, levelled, y, sample)
        result = result.adding(model=model, decided_on="out_of_fold")
    evaluation = Evaluation.of(model, levelled, y, sample)
    summary = evaluation.summary()
    if "roc_auc" in summary:
        result = result.adding(out_of_fold_auc=summary["roc_auc"])
    details = {"evaluation": summary | evaluation.plotted(), "evaluated": "out_of_fold"}
    predictions = OutOfFold(
        data.row_positions[rows] + 1,
        pooled.folds,
        y,
        H,
        np.round(sample.weights).astype(int) if data.counted else None,
    )
    return result.adding(per_row=predictions.arrays(), details=result.details | details)


def _tuned(
    model: Model, options: TrainingOptions, H: Outputs, y: np.ndarray, sample: Sample
) -> Model:
    link = model.link
    if options.calibrate:
        link = decisions.calibrated(link, H, y, sample)
    if isinstance(options.threshold, str):
        link = decisions.with_best_threshold(link, H, y, sample.weights, options.threshold)
    return model.replace(link=link)


def _level(fold: TrainingSet, model: Model) -> Float[np.ndarray, " k"]:
    """It is 0 unless the outputs are the log-odds of two classes."""
    from scipy.special import logsumexp

    rows, outputs = len(fold.design.y), model.labels.outputs
    if len(model.classes) != 2 or model.link.probabilities not in ("softmax", "sigmoid"):
        return np.zeros(outputs)
    H = fold.outputs(model, np.arange(rows) % -(-rows // LEVEL_ROWS) == 0)
    logs = logsumexp(model.link.log_probabilities_of(H), axis=0)
    return logs if outputs == 2 else logs[1:] - logs[0]
