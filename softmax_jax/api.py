"""`fit`, `sweep`, `cross_validate`, `few_shot` and `gradcheck`. options.py says what each takes.

The first three read and check their input, and say how to train. `_run` does the rest for all.
"""

from collections.abc import Callable
from typing import Any

from softmax_jax.core.conversions import allowing_float64
from softmax_jax.data.dataset import Dataset
from softmax_jax.declaration import takes
from softmax_jax.design.held_out import load_data
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.trainer import Trainer, training
from softmax_jax.fitting.fitting import fit_model
from softmax_jax.fitting.gradcheck.check import GradientCheck, check_gradient
from softmax_jax.fitting.methods import design_for_fit, fit_settings
from softmax_jax.options import (
    CrossValidationOptions,
    FewShotOptions,
    FitOptions,
    GradcheckOptions,
    SweepOptions,
    TrainingOptions,
)
from softmax_jax.runs.folder import open_folder
from softmax_jax.runs.release import release_of, this_release
from softmax_jax.runs.result import Result
from softmax_jax.scoring.scoring import score
from softmax_jax.search.cv.cross_validation import CrossValidation
from softmax_jax.search.decisions import require_held_out_rows, with_decision_rule
from softmax_jax.search.episodes import Episodes, FewShot
from softmax_jax.search.sweeps.growing import grown
from softmax_jax.search.sweeps.sweep import Sweep


@takes(FitOptions)
@allowing_float64()
def fit(options: FitOptions) -> Result:
    """Train one model. With no options that is the optimum, with a duality gap to prove it."""
    data = load_data(options)
    design, strengths, solver = design_for_fit(data, options)
    require_held_out_rows(design, solver)

    def train_model(trainer: Trainer) -> tuple[Result, TrainingSet]:
        train_set = TrainingSet(design, solver)
        result = fit_model(train_set, strengths, solver, trainer, infer=True)
        return with_decision_rule(result, train_set, solver, trainer), train_set

    return _run("fit", train_model, data, fit_settings(design, strengths, solver, options), options)


@takes(SweepOptions)
@allowing_float64()
def sweep(options: SweepOptions) -> Result:
    """Train every combination of SGD settings, choose one on validation rows, and test that one.

    Without validation data, a stratified tenth of the rows is held out. The result's model is the
    winner's first seed. `log_range` makes an axis, `sample` makes a list of `trials`, and `seeds`
    may also be a list.
    """
    options, earlier = grown(options)
    search = Sweep(options, earlier)

    def train_grid(trainer: Trainer) -> tuple[Result, TrainingSet]:
        result, train_set = search.run(trainer)
        return with_decision_rule(result, train_set, None, trainer), train_set

    settings = search.identity.settings()
    return _run("sweep", train_grid, search.design.data, settings, options, earlier)


@takes(CrossValidationOptions)
@allowing_float64()
def cross_validate(options: CrossValidationOptions) -> Result:
    """Choose the penalty and the degree on held-out rows, refit, and score the test data once.

    Each fold has its own imputation, scaling and vocabulary. Lists of strengths are crossed, and
    without any the grid is automatic. `folds` may also be pairs of training and scored rows, each
    as row numbers or as a mask.
    """
    data = load_data(options)
    search = CrossValidation(data, options)
    return _run("cv", search.run, data, search.settings(), options)


@takes(FewShotOptions)
@allowing_float64()
def few_shot(options: FewShotOptions) -> FewShot:
    """Train on a few rows of each class, in many episodes, and average the test scores.

    Without test data, an episode is scored on the rows of its classes that it did not draw.
    """
    episodes = Episodes(load_data(options), options)
    with training("few-shot", options) as trainer:
        return episodes.run(trainer)


@takes(GradcheckOptions)
@allowing_float64()
def gradcheck(options: GradcheckOptions) -> GradientCheck:
    """Compare a loss's gradient with autodiff and finite differences, per example and per batch.

    The batch's closed form is the very function that training calls.
    """
    return check_gradient(options)


def _run(
    kind: str,
    train_with: Callable[[Trainer], tuple[Result, TrainingSet]],
    data: Dataset,
    settings: dict[str, Any],
    options: TrainingOptions,
    earlier: Result | None = None,
) -> Result:
    """Train, score, save and draw. A run that its folder holds already is not trained again.

    Args:
        train_with: Returns the final model's result, and the rows that it was trained on.
        settings: With the data, they decide whether a folder holds this run.
        earlier: The finished sweep that this one extends.
    """
    with open_folder(kind, data, settings, options, earlier) as folder:
        if (result := folder.finished()) is None:
            with training(kind, options, folder.checkpoints()) as trainer:
                result, train_set = train_with(trainer)
            result = score(result, train_set)
            result = folder.save(result, train_set.unpenalised.platform)
    return _with_report(result) if options.report else result


def _with_report(result: Result) -> Result:
    """Draw the report of a run that this release saved, which also restores any lost figure."""
    if result.folder is not None and release_of(result.run) == this_release():
        from softmax_jax.reports.page import redraw  # Matplotlib is slow to import.

        redraw(result, result.folder)
    return result
