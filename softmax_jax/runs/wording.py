"""Names and number formats of a result's fields, for the terminal, the page and notebooks."""

import math
import re
from typing import Any

RATE = re.compile(
    r"precision|recall|share_of_class|((mean_)?(train|validation|test|baseline|counting)_)?"
    r"(top5_|balanced_)?error(_low|_high)?"
)
SPREADS = ("spread", "standard_error")
DIGITS = {"objective": 10, "rows": 12, "coefficient": 7, "log_likelihood": 7, "aic": 7}
DIGITS |= {"df": 4, "p_value": 3, "z": 3, "t": 3, "spread": 2}
OF_FOUR_DIGITS = re.compile(r"lr|l1|l2|strength|threshold|.*(auc|f1|average_precision|r2|_ratio.*)")
ROWS = {
    "train": "training",
    "validation": "validation",
    "test": "test",
    "out_of_fold": "out-of-fold",
}
NAMES = {
    "adjusted_r2": "adjusted R²",
    "mcfadden_r2": "McFadden's R²",
    "log_likelihood": "log-likelihood",
    "out_of_fold_auc": "out-of-fold AUC",
    "roc_auc": "ROC AUC",
    "mae": "classes off",
    "spread": "SD over seeds",
    "p_value": "p",
    **dict.fromkeys(["ci_low", "odds_ratio_low", "rate_ratio_low"], "95% from"),
    **dict.fromkeys(["ci_high", "odds_ratio_high", "rate_ratio_high"], "to"),
    "closed_form_seconds": "closed form",
    "autodiff_seconds": "autodiff",
    "differences_seconds": "differences",
}
WORDS = {"mse": "MSE", "r2": "R²", "auc": "AUC", "aic": "AIC", "f1": "F1", "top5": "top-5"}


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


def shown(key: str, value: Any, score: str | None = None) -> str:
    """A field's value, with as many digits as mean something.

    In a table of settings, `score` names what they are ranked by. Its spreads get its unit.
    """
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if key == "within_noise" and isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(value)
    if is_rate(score if score and key in SPREADS else key):
        return f"{value:.2%}"
    if key.endswith("seconds"):
        return f"{value * 1e6:,.0f} µs"
    if key.endswith("gap") or key.startswith("vs_"):
        return f"{value:.1e}"
    return f"{value:.{DIGITS.get(key, 4 if OF_FOUR_DIGITS.fullmatch(key) else 5)}g}"


def settings_text(settings: dict[str, Any]) -> str:
    """As in "lr 0.1, batch size 100"."""
    return ", ".join(f"{heading(key)} {shown(key, value)}" for key, value in settings.items())


def row_text(row: dict[str, Any], *keys: str) -> str:
    """Some of a row's columns as in `settings_text`, without those that do not apply."""
    return settings_text({key: row[key] for key in keys if row[key] is not None})


def comparison_sentence(row: dict[str, Any], first: str, second: str) -> str:
    """A row of `compare` as a sentence, given the names of the two runs."""
    key = row["score"]
    ends = " to ".join(shown(key, row[end]) for end in ("ci_low", "ci_high"))
    return (
        f"{title(key)}: {shown(key, row['first'])} for {first}, {shown(key, row['second'])} for "
        f"{second}. The difference is {'more than' if row['beyond_noise'] else 'within'} noise "
        f"({second} less {first}: 95% interval {ends}, p {shown('p_value', row['p_value'])})."
    )
