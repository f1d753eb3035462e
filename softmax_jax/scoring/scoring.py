"""The end of every run: score the chosen model once, and gather what the report will show."""

from typing import Any

import numpy as np

from softmax_jax.core.class_scores import Estimate
from softmax_jax.core.metrics import Decision, Metric
from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.checks.profile import Profile
from softmax_jax.data.moments import moments
from softmax_jax.design.design import Design, Vector
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.scores import estimates, scores_of
from softmax_jax.models.evaluation import Evaluation
from softmax_jax.models.intervals import Sample
from softmax_jax.models.model import Model
from softmax_jax.runs.comparison import definitions, evidence
from softmax_jax.runs.result import Result
from softmax_jax.scoring import highlights, remarks
from softmax_jax.scoring.baselines import baselines

EVALUATED_ROWS = 10_000


def score(result: Result, train_set: TrainingSet) -> Result:
    """The result with its scores and baselines. One that diverged gets none."""
    design, data = train_set.design, train_set.design.data
    result = result.adding(**_settings(design, result.model))
    if result.model is None or not result.model.is_valid:
        return result.adding(model=None)
    if result.status == "diverged":
        return result

    means, sizes = highlights.rough_moments(design)
    if design.standardize:  # Then the exact means are at hand, unless class weights moved them.
        is_reweighted = design.options.class_weight is not None
        means, _ = moments(design.X, data.weights) if is_reweighted else train_set.moments
    facts = _training_facts(design, means)
    model = result.model.replace(**facts)
    others = {number: one.replace(**facts) for number, one in result.trial_models.items()}
    result = result.adding(model=model, trial_models=others)

    split, scored = list(({"train": data} | data.held_out).items())[-1]
    notes: list[str] = []
    if split == "train":
        evaluation = _on_training_rows(train_set, model)
    else:
        evaluation = Evaluation.on(model, scored, notes, grouped=data.groups is not None)
    result = _with_scores(result.noting(*notes), train_set, split, evaluation).noting(
        *remarks.on_data(data, design.labels, design.y),
        *remarks.on_predictions(evaluation),
        *remarks.on_positive_class(design),
        *(evaluation.notes() if split == "test" else []),
    )
    details = result.details | highlights.plane(design, model)
    if split != "train" or "evaluation" not in details:  # Out-of-fold rows say more than those.
        details |= {"evaluation": evaluation.summary() | evaluation.plotted(), "evaluated": split}
    sizes = sizes / design.features.divisor
    details["largest"] = highlights.largest_coefficients(model, sizes, result.inference)
    by_class = split == "train" and design.options.class_weight is not None
    return result.adding(
        **baselines(design, scored),
        scored_on=split,
        non_zero=np.count_nonzero(model.coef),
        weighted=scored.weights is not None or by_class,
        words=highlights.telling_words(model),
        details=details,
    )


def _on_training_rows(train_set: TrainingSet, model: Model) -> Evaluation:
    """Evaluate a fixed sample of the rows, or for two classes all rows, as one may be rare."""
    data, y = train_set.design.data, train_set.design.y
    if len(model.classes) == 2:  # The design's matrix saves encoding all rows again.
        H = train_set.outputs(model, np.ones(len(y), bool))
        return Evaluation.of(model, H, y, Sample.of(data, model.labels))
    if len(data) > EVALUATED_ROWS:
        rows = np.random.default_rng(0).choice(len(data), EVALUATED_ROWS, replace=False)
        data = data.take(np.sort(rows))
    return Evaluation.on(model.replace(profile=None), data, [])


def _settings(design: Design, model: Model | None) -> dict[str, Any]:
    """What a result says of the data and the options. Whatever does not apply is left out."""
    data, classes = design.data, design.labels.classes
    parts = ({"train": data} | data.held_out).items()
    periods = {name: _period(part.order) for name, part in parts if part.order is not None}
    found = {
        "loss": design.loss.name,
        "rows": len(data),
        "features": design.features.count,
        "standardized": design.standardize,
        "regulariser": design.regulariser and design.regulariser.name,
        "label_smoothing": design.loss.label_smoothing,
        "calibrated": design.options.calibrate or None,
        "threshold": model and model.threshold,
        "periods": None if data.order is None else periods,
        "observations": round(data.cases.sum()) if data.counted else None,
    }
    if len(classes) == 2 and (data.counted or design.y.ndim == 1):
        events = data.cases @ design.y.reshape(len(data), -1)[:, -1]
        found |= {"positive": classes[1], "events": round(events)}
    return {name: value for name, value in found.items() if value is not None}


def _period(times: np.ndarray) -> list[str]:
    """The first and the last of some times, as text."""
    ends = np.array([times.min(), times.max()])
    if ends.dtype.kind == "M":
        return np.datetime_as_string(ends, "auto").tolist()
    return [f"{end:.15g}" for end in ends]


def _training_facts(design: Design, means: Vector) -> dict[str, Any]:
    """What a model needs to explain a prediction, and to warn of unusual new data."""
    features = design.features
    has_mean = np.arange(features.count) < features.count - features.word_count
    return {
        "means": means * (has_mean & (not is_sparse(design.data.X))),
        "profile": Profile.of(design.data, features),
        "class_weighted": remarks.are_shifted(design),
    }


def _with_scores(
    result: Result, train_set: TrainingSet, last: str, evaluation: Evaluation
) -> Result:
    """Add the scores that training has not taken. `evaluation` is that of the `last` split."""
    design, model = train_set.design, evaluation.model
    precision = train_set.unpenalised.dtype if train_set.for_trials else np.dtype(np.float64)
    theta = np.asarray(train_set.theta(model), precision)
    measured = _metrics_for(design, model)
    auc = {"auc": own} if (own := evaluation.estimates.get("roc_auc")) else {}
    if auc:
        result = result.adding(**{f"{last}_auc": float(auc["auc"].value)})
    for split, rows in {"train": None, "validation": design.data.validation}.items():
        is_known = f"{split}_loss" in result.summary and not design.options.tunes_decisions
        if not is_known and (split == "train" or rows is not None):
            notes: list[str] = []
            problem = train_set.unpenalised if rows is None else train_set.scored_on(rows, notes)
            scores = scores_of(problem.in_precision(precision), theta, measured)
            result = result.adding(**design.named_scores(split, scores)).noting(*notes)
    if (test := design.data.test) is None:
        return result

    # Scores that `evaluate` has are taken from it. The loss and a user's metrics need the device.
    on_host = evaluation.estimates | auc
    rest = [one for one in measured if not one.registered or one.name not in on_host]
    problem = train_set.scored_on(test).in_precision(precision)
    known = design.known_rows(test)[1].weights > 0
    of_all_rows = known / (evaluation.sample.shares @ known)
    on_device = {
        metric.name: Estimate(own.value, own.influence * of_all_rows)
        for metric, own in zip(rest, estimates(problem, theta, rest), strict=True)
    }
    found = auc | {one.name: (on_host | on_device)[one.name] for one in measured}
    for name, estimate in found.items():
        ends = evaluation.with_interval(name, estimate)
        result = result.adding(**{f"test_{key}": value for key, value in ends.items()})
    for_comparing = evidence(test, evaluation, found) | definitions(design.loss, measured)
    return result.adding(per_row=result.per_row | for_comparing)


def _metrics_for(design: Design, model: Model) -> tuple[Metric, ...]:
    """The design's metrics under the calibration and the threshold that the model ended with."""
    if not design.options.tunes_decisions:
        return design.metrics
    link = model.link
    decision = Decision(np.array(link.slope or 1.0), np.array(link.shift or 0.0), link.threshold)
    return tuple(metric.replace(decision=decision) for metric in design.plain_metrics)
