"""What a reader wants first from a result, for the terminal, the page and notebooks."""

import html
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from softmax_jax.data.spelling import abridged
from softmax_jax.runs.fields import Fields
from softmax_jax.runs.wording import ROWS, heading, settings_text, shown, title
from softmax_jax.text import printable

BASELINES = {
    "baseline_error": "error of the majority class",
    "counting_error": "error of predicting the commonest class among identical rows",
    "baseline_mse": "MSE of the mean",
}
NAMED_VARIABLES = 12


class Point(NamedTuple):
    """One line of the answer."""

    label: str
    value: str
    remark: str


def answer(result: Fields, brief: bool = False) -> list[Point]:
    """The answer first: a search's choice, or a fit's scores. How training ended comes last.

    `brief` leaves out what else was found, such as the variables that a lasso kept.
    """
    if result.model is None:
        return [Point("Status", result.status, "no model was saved")]
    if result.status == "diverged":
        return [Point("Status", result.status, "the model is kept as training left it")]
    found = () if brief else (_kept, _goodness, _decisions, _periods)
    if result.best is None:
        parts = _scores, *found, _settings
    else:
        parts = _settings, _search, _scores, _within_noise, *found
    points = [point for part in parts for point in part(result)]
    return [*points, Point("Status", result.status, _distance_to_optimum(result))]


def one_line(result: Fields) -> str:
    """The main points, without their remarks."""
    points = answer(result, brief=True)
    return printable("; ".join(f"{name[0].lower()}{name[1:]} {value}" for name, value, _ in points))


def as_html(result: Fields) -> str:
    """The points of `answer` and the notes, as a table for a notebook."""
    rows = [*answer(result), *(Point("Note", "", note) for note in result.notes)]
    cell = '<td style="text-align: left">{}</td>'
    lines = ("".join(cell.format(html.escape(text)) for text in row) for row in rows)
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def selects(result: Fields) -> bool:
    """Whether its penalty is one that leaves variables out."""
    return bool(result.l1) or (result.regulariser == "group" and bool(result.strength))


def error_key(result: Fields) -> str:
    """What the errors of this run are called."""
    return "error" if result.train_mse is None else "mse"


def rows_called(result: Fields, part: str) -> str:
    """What some of a run's rows are called. A single split has validation rows, and no folds."""
    return ROWS["validation" if part == "out_of_fold" and result.folds == 1 else part]


def evaluated_rows(result: Fields) -> str:
    """Which rows its charts and its table of classes describe."""
    return rows_called(result, result.details.get("evaluated") or result.summary["scored_on"])


def telling_gap(result: Fields) -> float | None:
    """The gap, unless it is the whole objective and so proves only that the loss is positive."""
    if result.gap is None or result.objective is None:
        return None
    return None if math.isclose(result.gap, result.objective, rel_tol=0.01) else result.gap


def _settings(result: Fields) -> Iterator[Point]:
    summary = result.summary
    best = summary.get("best") or {
        key: summary[key] for key in ("solver", "l1", "l2", "strength") if key in summary
    }
    usual = {"optimizer": "sgd", "degree": 1, "l1": 0}
    usual = {key: usual[key] for key in usual if len({row.get(key) for row in result.ranking}) < 2}
    best = {key: value for key, value in best.items() if value not in (None, usual.get(key))}
    for key in best.keys() & {"l1", "l2"} if result.penalties else ():
        own = [row[key] for row in result.penalties]
        ends = " to ".join(dict.fromkeys(shown(key, end(own)) for end in (min, max)))
        best[key] = f"{ends} by label" if len(set(own)) > 1 else ends
    if result.best_epoch is not None:
        best["epoch"] = result.best_epoch
    how = f"{summary['loss']} loss, {summary['rows']:,} rows × {summary['features']:,} features"
    if result.regulariser:
        how = f"{result.regulariser} regulariser, {how}"
    if summary["standardized"] and result.model and result.model.features.numeric.any():
        how += ", standardised"
    yield Point("Chosen settings" if "best" in summary else "Settings", settings_text(best), how)


def _search(result: Fields) -> Iterator[Point]:
    if "cv_score" in result.summary:
        key, ends = str(result.metric), (result.cv_score, result.cv_standard_error)
        score = " ± ".join(shown(key, end) for end in ends if end is not None)
        remark = "on one split" if result.folds == 1 else f"over {result.folds} folds"
        remark += ", before calibration" if result.calibrated else ""
        yield Point(title(key), score, f"{remark}; rule: {result.rule}")


def _periods(result: Fields) -> Iterator[Point]:
    if result.periods:
        spans = {ROWS[name]: " to ".join(ends) for name, ends in result.periods.items()}
        trained = spans.pop("training")
        later = "; ".join(f"{name} rows: {span}" for name, span in spans.items())
        yield Point("Trained on", trained, later or "each split is scored on its future")


def _kept(result: Fields) -> Iterator[Point]:
    if (model := result.model) is None or not selects(result):
        return
    kept, names = np.flatnonzero(model.coef.any(axis=0)), model.features.names
    terms = [names[j] for j in kept]
    if len(terms) > NAMED_VARIABLES:  # Name those with the largest effects.
        terms = [*dict.fromkeys([*(row["term"] for row in result.details["largest"]), *terms])]
    listed = abridged(terms, NAMED_VARIABLES) or "only the intercept is left"
    yield Point("Kept", f"{len(kept):,} of {len(names):,} variables", listed)


def _goodness(result: Fields) -> Iterator[Point]:
    summary = result.summary
    if result.inference and result.events is not None:
        rows = f"{result.observations or result.rows:,} rows"
        yield Point("Events", f"{result.events:,} in {rows}", f"the class {result.positive}")
    if key := next((key for key in ("r2", "mcfadden_r2") if key in summary), None):
        others = [key for key in ("adjusted_r2", "log_likelihood", "aic") if key in summary]
        remark = settings_text({key: summary[key] for key in others})
        yield Point(title(key), shown(key, summary[key]), remark or "on the training rows")
    if "likelihood_ratio" in summary:
        test = "likelihood ratio " + shown("likelihood_ratio", result.likelihood_ratio)
        test += f" on {result.likelihood_ratio_df:,} degrees of freedom"
        test += f", F {shown('f', result.f_statistic)}" if result.f_statistic else ""
        yield Point("Against no features", f"p {shown('p_value', result.likelihood_ratio_p)}", test)


def _decisions(result: Fields) -> Iterator[Point]:
    chosen = f"on {rows_called(result, result.decided_on)} rows" if result.decided_on else ""
    if result.calibrated:
        yield Point("Probabilities", "calibrated", chosen)
    if result.threshold is None:
        return
    metric = result.run.get("settings", {}).get("threshold")
    remark = f"the best for {heading(metric)} {chosen}; " if isinstance(metric, str) else ""
    of_positive = result.details["evaluation"]["per_class"][1]
    scores = settings_text({key: of_positive[key] for key in ("precision", "recall")})
    remark += f"{scores} on the {evaluated_rows(result)} rows"
    rule = f"p({of_positive['class']}) ≥ {shown('threshold', result.threshold)}"
    yield Point("Threshold", rule, remark)


def _scores(result: Fields) -> Iterator[Point]:
    summary, split = result.summary, result.scored_on
    against = ", ".join(
        f"{name}: {shown(key, summary[key])}" for key, name in BASELINES.items() if key in summary
    )
    if result.weighted:
        against += "; all weighted alike"
    remarks = {f"{split}_{error_key(result)}": against}
    for key in summary:
        is_score = key.startswith(f"{split}_") and not _is_end_of_interval(key, summary)
        if is_score and key not in (*remarks, f"{split}_loss"):
            remarks[key] = "0.5 is chance" if key.endswith("_auc") else ""
    if result.baseline_deviance is not None:
        of_mean = shown("deviance", result.baseline_deviance)
        remarks[f"{split}_deviance"] = f"deviance of the mean: {of_mean}"
    if split == "train" and "out_of_fold_auc" in summary:
        remarks["out_of_fold_auc"] = remarks.pop("train_auc", "")
    for key, remark in remarks.items():
        name = "validation_auc" if key == "out_of_fold_auc" and result.folds == 1 else key
        if name != key and name == result.metric:  # The search has shown it already.
            continue
        if summary.get(f"{key}_low") is not None:
            low, high = (shown(key, summary[f"{key}_{end}"]) for end in ("low", "high"))
            remark = f"95% interval {low} to {high}; {remark}".removesuffix("; ")
        yield Point(
            title(name), shown(key, summary[key]), remark or "the metric that you asked for"
        )


def _is_end_of_interval(key: str, summary: dict[str, Any]) -> bool:
    score, _, end = key.rpartition("_")
    return end in ("low", "high") and score in summary


def _within_noise(result: Fields) -> Iterator[Point]:
    """How many settings the data cannot tell from the best, and where on each axis they lie."""
    ranking, metric = result.ranking, str(result.metric)
    if result.within_noise is None or len(ranking) < 2 or result.penalties:
        return
    close = [row for row in ranking if row["within_noise"]]
    error = result.standard_error if result.folds is None else ranking[0]["standard_error"]
    spans = []
    for name in result.best or ():
        values = {row[name] for row in close} - {None}
        if len(close) > 1 and values and len({row[name] for row in ranking}) > 1:
            numbers = sorted(value for value in values if not isinstance(value, str | bool))
            ends = " to ".join(
                shown(name, end) for end in dict.fromkeys(numbers[:1] + numbers[-1:])
            )
            words = sorted(str(value) for value in values.difference(numbers))
            spans.append(f"{heading(name)} {', '.join(filter(None, [ends, *words]))}")
    remark = f"at most one standard error, {shown(metric, error)}, from the best"
    count = f"{len(close):,} of {len(ranking):,} settings"
    yield Point("Within noise", count, f"{remark}: {'; '.join(spans)}" if spans else remark)


def _distance_to_optimum(result: Fields) -> str:
    objective = f"objective {shown('objective', result.objective)}"
    if (gap := telling_gap(result)) is None:
        return objective
    if result.gap_kind == "estimate":
        return f"{objective}, about {shown('gap', gap)} above the optimum (an estimate)"
    return f"{objective}, at most {shown('gap', gap)} above the optimum (duality gap)"
