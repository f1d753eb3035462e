"""`fit`, `sweep`, `cross_validate`, `few_shot` and `gradcheck`. options.py says what each takes."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

from softmax_jax.declaration import takes
from softmax_jax.design.held_out import load_data
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.trainer import training
from softmax_jax.fitting.fitting import train
from softmax_jax.fitting.gradcheck.check import GradientCheck, check_gradient
from softmax_jax.fitting.methods import design_for_fit, fit_settings
from softmax_jax.options import (
    CrossValidationOptions,
    FewShotOptions,
    FitOptions,
    GradcheckOptions,
    SweepOptions,
)
from softmax_jax.runs.folder import open_folder
from softmax_jax.runs.release import release_of, this_release
from softmax_jax.runs.result import Result
from softmax_jax.runtime.compilation import in_float64
from softmax_jax.scoring.scoring import score
from softmax_jax.search.cv.cross_validation import CrossValidation
from softmax_jax.search.decisions import require_held_out_rows, with_decision_rule
from softmax_jax.search.episodes import Episodes, FewShot
from softmax_jax.search.sweeps.growing import grown
from softmax_jax.search.sweeps.sweep import Sweep

_painter: ContextVar[Callable[[Path], bool] | None] = ContextVar("painter", default=None)


@takes(FitOptions)
@in_float64
def fit(options: FitOptions) -> Result:
    """Train one model. With no options that is the optimum, with a duality gap to prove it."""
    data = load_data(options)
    design, strengths, solver = design_for_fit(data, options)
    require_held_out_rows(design, solver)
    settings = fit_settings(design, strengths, solver, options)
    with open_folder("fit", data, settings, options) as folder:
        if (result := folder.finished()) is None:
            train_set = TrainingSet(design, solver)
            with training("fit", options, folder.checkpoints()) as trainer:
                result = train(train_set, strengths, solver, trainer, infer=True)
                result = with_decision_rule(result, train_set, solver, trainer)
            result = score(result, train_set)
            result = folder.save(result, train_set.unpenalised.platform)
    return _with_report(result) if options.report else result


@takes(SweepOptions)
@in_float64
def sweep(options: SweepOptions) -> Result:
    """Train every combination of SGD settings, choose one on validation rows, and test that one.

    Without validation data, a stratified tenth of the rows is held out. The result's model is the
    winner's first seed. `log_range` makes an axis, `sample` makes a list of `trials`, and `seeds`
    may also be a list.
    """
    options, earlier = grown(options)
    search = Sweep(options, earlier)
    with open_folder(
        "sweep", search.design.data, search.identity.settings(), options, earlier
    ) as folder:
        if (result := folder.finished()) is None:
            with training("sweep", options, folder.checkpoints()) as trainer:
                result, train_set = search.run(trainer)
                result = with_decision_rule(result, train_set, None, trainer)
            result = score(result, train_set)
            result = folder.save(result, train_set.unpenalised.platform)
    return _with_report(result) if options.report else result


@takes(CrossValidationOptions)
@in_float64
def cross_validate(options: CrossValidationOptions) -> Result:
    """Choose the penalty and the degree on held-out rows, refit, and score the test data once.

    Each fold has its own imputation, scaling and vocabulary. Lists of strengths are crossed, and
    without any the grid is automatic. `folds` may also be pairs of training and scored rows, each
    as row numbers or as a mask.
    """
    data = load_data(options)
    search = CrossValidation(data, options)
    with open_folder("cv", data, search.settings(), options) as folder:
        if (result := folder.finished()) is None:
            with training("cv", options, folder.checkpoints()) as trainer:
                result, train_set = search.run(trainer)
            result = score(result, train_set)
            result = folder.save(result, train_set.unpenalised.platform)
    return _with_report(result) if options.report else result


@takes(FewShotOptions)
@in_float64
def few_shot(options: FewShotOptions) -> FewShot:
    """Train on a few rows of each class, in many episodes, and average the test scores.

    Without test data, an episode is scored on the rows of its classes that it did not draw.
    """
    episodes = Episodes(load_data(options), options)
    with training("few-shot", options) as trainer:
        return episodes.run(trainer)


@takes(GradcheckOptions)
@in_float64
def gradcheck(options: GradcheckOptions) -> GradientCheck:
    """Compare a loss's gradient with autodiff and finite differences, per example and per batch.

    The batch's closed form is the very function that training calls.
    """
    return check_gradient(options)


@contextlib.contextmanager
def drawing_elsewhere(draw: Callable[[Path], bool] | None) -> Iterator[None]:
    """Leave a run's report to a function of its folder, unless that returns False."""
    token = _painter.set(draw)
    try:
        yield
    finally:
        _painter.reset(token)


def _with_report(result: Result) -> Result:
    """Draw the page and the figures of a saved run, which also restores any that were lost."""
    if result.folder is None or release_of(result.run) != this_release():
        return result
    if (draw := _painter.get()) is None or not draw(result.folder):
        from softmax_jax.reports.page import redraw  # Matplotlib is slow to import.

        redraw(result, result.folder)
    return result
