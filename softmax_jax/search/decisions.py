"""Choosing a model's calibration and its threshold, on rows that it did not train on."""

import numpy as np

from softmax_jax.data.dataset import Dataset
from softmax_jax.design.design import Design, Strengths
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.trainer import Trainer
from softmax_jax.errors import InputError, spelled
from softmax_jax.models import decisions
from softmax_jax.models.evaluation import Evaluation, all_outputs
from softmax_jax.models.intervals import Sample
from softmax_jax.models.link import Outputs
from softmax_jax.models.model import Model
from softmax_jax.options import TrainingOptions
from softmax_jax.runs.out_of_fold import OutOfFold
from softmax_jax.runs.result import Result
from softmax_jax.runtime.limits import require_memory
from softmax_jax.search.fold_fits import Folds, HeldOut, level
from softmax_jax.search.folds import DEFAULT_FOLDS, make_splits
from softmax_jax.solvers import Solver, StochasticSolver

BYTES_PER_OUTPUT = 64  # The memory that fitting a calibration takes.


def require_held_out_rows(design: Design, solver: Solver | None) -> None:
    """Refuse, before any training, a threshold or a calibration that lacks rows or memory."""
    if not design.options.tunes_decisions or design.data.validation is not None:
        return
    require_memory(BYTES_PER_OUTPUT * len(design.y) * design.labels.outputs, "Out-of-fold outputs")
    if isinstance(solver, StochasticSolver):
        raise InputError(
            "With SGD, a threshold or a calibration is chosen on validation rows. Give "
            f"{spelled('validation')} or {spelled('validation_fraction')}."
        )


def with_decision_rule(
    result: Result, train_set: TrainingSet, solver: Solver | None, trainer: Trainer
) -> Result:
    """The fit with a calibration and a threshold, chosen on validation rows or on five folds."""
    design, model, options = train_set.design, result.model, train_set.design.options
    if not options.tunes_decisions or model is None or result.status == "diverged":
        return result
    if (rows := design.data.validation) is not None:
        H = all_outputs(model, rows)
        model = _tuned(model, options, H, *design.known_rows(rows))
        return result.adding(model=model, decided_on="validation")
    notes: list[str] = []
    folds = Folds(design, solver, make_splits(design.data, options, DEFAULT_FOLDS, 0, notes))
    path = [Strengths.of(result.summary)]
    fits = folds.solve(path, lambda fold: fold.train_set.theta(model), trainer, "out-of-fold")
    held = HeldOut.pooled([fold.held_out(outcome.theta) for fold, (outcome,) in fits])
    return with_out_of_fold(result.noting(*notes), train_set, design.data, held)


def with_out_of_fold(result: Result, final: TrainingSet, data: Dataset, held: HeldOut) -> Result:
    """The result with the held-out predictions for `data`, and with what is chosen on them."""
    model, options, rows, H = result.model, final.design.options, held.rows, held.outputs
    assert model is not None
    y = model.labels.encode(data)[rows]
    sample = Sample.of(data, model.labels).take(rows, held.portions)
    is_refitted = len(final.design.data) == len(data)  # Otherwise the final model gave the outputs.
    levelled = held.levelled(level(final, model)) if is_refitted else H
    if options.tunes_decisions:
        H, model = levelled, _tuned(model, options, levelled, y, sample)
        result = result.adding(model=model, decided_on="out_of_fold")
    evaluation = Evaluation.of(model, levelled, y, sample)
    summary = evaluation.summary()
    if "roc_auc" in summary:
        result = result.adding(out_of_fold_auc=summary["roc_auc"])
    details = {"evaluation": summary | evaluation.plotted(), "evaluated": "out_of_fold"}
    counts = np.round(sample.weights).astype(int) if data.counted else None
    predictions = OutOfFold(data.row_positions[rows] + 1, held.folds, y, H, counts)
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
