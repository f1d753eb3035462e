"""Names and number formats of a result's fields, for the terminal, the page and notebooks."""

import re
from typing import Any

from softmax_jax.runs.fields import Fields

RATE = re.compile(
    r"precision|recall|((mean_)?(train|validation|test|baseline|counting)_)?"
    r"(top5_|balanced_)?error(_low|_high)?"
)
OF_FOUR_DIGITS = re.compile(r"lr|l1|l2|strength|threshold|.*(auc|f1|average_precision|r2|_ratio.*)")
ROWS = {
    "train": "training",
    "validation": "validation",
    "test": "test",
    "out_of_fold": "out-of-fold",
}
COMPARISONS = {
    "best_by_optimizer": "The best setting of each optimizer",
    "best_by_batch_size": "The best setting of each batch size",
}
NAMES = {
    "adjusted_r2": "adjusted R²",
    "mcfadden_r2": "McFadden's R²",
    "log_likelihood": "log-likelihood",
    "out_of_fold_auc": "out-of-fold AUC",
    "roc_auc": "ROC AUC",
    "mae": "classes off",
    "p_value": "p",
    "ci_low": "95% from",
    "ci_high": "to",
}
NAMES |= {f"{ratio}_ratio_low": "95% from" for ratio in ("odds", "rate")}
NAMES |= {f"{ratio}_ratio_high": "to" for ratio in ("odds", "rate")}
WORDS = {"mse": "MSE", "r2": "R²", "auc": "AUC", "aic": "AIC", "f1": "F1", "top5": "top-5"}
NAMES |= {
    "closed_form_seconds": "closed form",
    "autodiff_seconds": "autodiff",
    "differences_seconds": "differences",
}


def heading(key: str) -> str:
    """A field's name as people read it."""
    return NAMES.get(key) or " ".join(WORDS.get(word, word) for word in key.split("_"))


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
        "t": 3,
        "df": 4,
        "log_likelihood": 7,
        "aic": 7,
        "spread": 2,
        "rows": 12,
    }
    return f"{value:.{digits.get(key, 4 if OF_FOUR_DIGITS.fullmatch(key) else 5)}g}"


def settings_text(settings: dict[str, Any]) -> str:
    """As in "lr 0.1, batch size 100"."""
    return ", ".join(f"{heading(key)} {shown(key, value)}" for key, value in settings.items())


def described(row: dict[str, Any], *keys: str) -> str:
    """Some of a row's columns as in `settings_text`, without those that do not apply."""
    return settings_text({key: row[key] for key in keys if row[key] is not None})


def coefficient_title(result: Fields, about: str = "") -> str:
    """The heading of the coefficient table, which names its kind of standard error."""
    text = f"Coefficients{about}, in the input's units"
    return f"{text}, with {kind} standard errors" if (kind := result.standard_errors) else text


def error_key(result: Fields) -> str:
    """What the errors of this run are called."""
    return "mse" if result.summary.get("train_mse") is not None else "error"


def evaluated_rows(result: Fields) -> str:
    """Which rows its charts and its table of classes describe."""
    return ROWS[result.details.get("evaluated") or result.summary["scored_on"]]


def verdict(row: dict[str, Any], first: str, second: str) -> str:
    """A row of `compare` as a sentence, given the names of the two runs."""
    key = row["score"]
    ends = " to ".join(shown(key, row[end]) for end in ("ci_low", "ci_high"))
    return (
        f"{title(key)}: {shown(key, row['first'])} for {first}, {shown(key, row['second'])} for "
        f"{second}. The difference is {'more than' if row['beyond_noise'] else 'within'} noise "
        f"(95% interval {ends}, p {shown('p_value', row['p_value'])})."
    )
