"""A result in words and formatted numbers, for the terminal, the page and notebooks."""

import html
import re
from typing import TYPE_CHECKING, Any

from softmax_jax.text import printable

if TYPE_CHECKING:
    from softmax_jax.runs.result import Result

RATE = re.compile(
    r"precision|recall|((mean_)?(train|validation|test|baseline|counting|top5)_)?error"
)
COMPARISONS = {
    "best_by_optimizer": "The best setting of each optimizer",
    "best_by_batch_size": "The best setting of each batch size",
}
NAMES = {
    "mse": "MSE",
    "r2": "R²",
    "roc_auc": "ROC AUC",
    "top5_error": "top-5 error",
    "mae": "classes off",
    "p_value": "p",
    "ci_low": "95% from",
    "ci_high": "to",
}
NAMES |= {
    "closed_form_seconds": "closed form",
    "autodiff_seconds": "autodiff",
    "differences_seconds": "differences",
}


def heading(key: str) -> str:
    """A field's name as people read it."""
    return NAMES.get(key) or key.replace("_mse", "_MSE").replace("_", " ")


def title(key: str) -> str:
    """A field's heading with a capital, to begin a line."""
    text = heading(key)
    return text[0].upper() + text[1:]


def is_rate(key: str) -> bool:
    """Whether a field is a fraction of rows, to be shown as a percentage."""
    return RATE.fullmatch(key) is not None


def shown(key: str, value: Any) -> str:
    """A field's value, with as many digits as mean something."""
    if value is None:
        return "–"
    if key == "within_noise" and isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(value)
    if is_rate(key):
        return f"{value:.2%}"
    if key.endswith("seconds"):
        return f"{value * 1e6:,.0f} µs"
    if key.endswith("gap") or key.startswith("vs_"):
        return f"{value:.1e}"
    digits = {
        "objective": 10,
        "coefficient": 7,
        "standard_error": 5,
        "p_value": 3,
        "z": 3,
        "spread": 2,
        "rows": 12,
    }
    return f"{value:.{digits.get(key, 4 if key in ('lr', 'l1', 'l2', 'strength') else 5)}g}"


def settings_text(settings: dict[str, Any]) -> str:
    """As in "lr 0.1, batch size 100"."""
    return ", ".join(f"{heading(key)} {shown(key, value)}" for key, value in settings.items())


def described(row: dict[str, Any], *keys: str) -> str:
    """Some of a row's columns as in `settings_text`, without those that do not apply."""
    return settings_text({key: row[key] for key in keys if row[key] is not None})


def coefficient_title(result: "Result", about: str = "") -> str:
    """The heading of the coefficient table, which names its kind of standard error."""
    text = f"Coefficients{about}, in the input's units"
    return f"{text}, with {kind} standard errors" if (kind := result.standard_errors) else text


def error_key(result: "Result") -> str:
    """What the errors of this run are called."""
    return "mse" if result.summary.get("train_mse") is not None else "error"


def answer(result: "Result") -> list[tuple[str, str, str]]:
    """What a reader wants first: for each point a label, a value and a remark."""
    summary = result.summary
    if result.model is None:
        return [("Status", summary["status"], "no model was saved")]
    best = summary.get("best") or {
        key: summary[key] for key in ("solver", "l1", "l2", "strength") if key in summary
    }
    usual = {"optimizer": "sgd", "degree": 1, "l1": 0}
    best = {key: value for key, value in best.items() if value not in (None, usual.get(key))}
    if result.best_epoch is not None:
        best["epoch"] = result.best_epoch
    how = f"{summary['loss']} loss, {summary['rows']:,} rows × {summary['features']:,} features"
    if result.regulariser:
        how = f"{result.regulariser} regulariser, {how}"
    if summary["standardized"]:
        how += ", standardised"
    points = [("Chosen settings" if "best" in summary else "Settings", settings_text(best), how)]
    if "cv_score" in summary:
        key = summary["metric"]
        score = f"{shown(key, summary['cv_score'])} ± {shown(key, summary['cv_standard_error'])}"
        folds = f"{summary['folds']} folds" if summary["folds"] > 1 else "a fixed split"
        points.append((title(key), score, f"over {folds}; rule: {summary['rule']}"))
    if result.within_noise is not None and len(result.ranking) > 1:
        points.append(("Within noise", *_noise(result)))
    error, split = error_key(result), summary["scored_on"]
    rivals = {
        "baseline_error": "error of the majority class",
        "counting_error": "error of counting",
        "baseline_mse": "MSE of the mean",
    }
    against = ", ".join(
        f"{name}: {shown(key, summary[key])}" for key, name in rivals.items() if key in summary
    )
    if summary.get("weighted"):
        against += "; all weighted alike"
    key = f"{split}_{error}"
    points.append((title(key), shown(key, summary[key]), against))
    for own, value in summary.items():
        if own.startswith(f"{split}_") and own not in (key, f"{split}_loss"):
            remark = "the metric that you asked for"
            if own == f"{split}_deviance" and result.baseline_deviance is not None:
                remark = f"deviance of the mean: {shown(own, result.baseline_deviance)}"
            points.append((title(own), shown(own, value), remark))
    return [*points, ("Status", summary["status"], _proof(summary))]


def one_line(result: "Result") -> str:
    """The points of `answer`, without their remarks."""
    return printable("; ".join(f"{label.lower()} {value}" for label, value, _ in answer(result)))


def as_html(result: "Result") -> str:
    """The points of `answer` and the notes, as a table for a notebook."""
    rows = [*answer(result), *(("Note", "", note) for note in result.notes)]
    cell = '<td style="text-align: left">{}</td>'
    lines = ("".join(cell.format(html.escape(text)) for text in row) for row in rows)
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _noise(result: "Result") -> tuple[str, str]:
    """How many settings the data cannot tell from the best, and where on each axis they lie."""
    ranking, metric = result.ranking, str(result.metric)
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
    return count, f"{remark}: {'; '.join(spans)}" if spans else remark


def _proof(summary: dict[str, Any]) -> str:
    objective = f"objective {shown('objective', summary['objective'])}"
    gap = shown("gap", summary["gap"])
    if summary["gap_kind"] == "duality gap":
        return f"{objective}, at most {gap} above the optimum (duality gap)"
    if summary["gap_kind"] == "estimate":
        return f"{objective}, about {gap} above the optimum (an estimate)"
    return f"{objective}, with no claim of optimality"
