"""`fit`, `sweep` and `cross_validate` as users get them: a saved run ends with its report."""

import contextvars
import dataclasses
import functools
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec

from softmax_jax.data.reading import Reading
from softmax_jax.runs.folder import command_line
from softmax_jax.runs.identity import label
from softmax_jax.runs.release import release_of, this_release
from softmax_jax.runs.result import Result
from softmax_jax.search import cross_validation
from softmax_jax.search import fit as fitting
from softmax_jax.search import sweep as sweeping

P = ParamSpec("P")

# The keywords whose lists and dictionaries are settings. Those of any other may be the user's data.
LISTED_SETTINGS = {
    *("lr", "batch_size", "optimizer", "seeds", "l1", "l2", "l1_ratio", "degree"),
    *("class_weight", "penalty_factors"),
    *(field.name for field in dataclasses.fields(Reading) if field.name != "labels"),
}
MOST_LISTED = 100


def _reported(run: Callable[P, Result]) -> Callable[P, Result]:
    @functools.wraps(run)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> Result:
        context = contextvars.copy_context()
        if command_line.get() is None:
            shown = [*map(_spelled, args), *(_keyword(*item) for item in kwargs.items())]
            context.run(command_line.set, f"sj.{run.__name__}({', '.join(shown)})")
        result = context.run(run, *args, **kwargs)
        if result.folder is not None and release_of(result.run) == this_release():
            _write_report(result, result.folder)
        return result

    return wrapped


def _write_report(result: Result, folder: Path) -> None:
    """Draw the page and the figures, and so restore any that were lost or damaged."""
    from softmax_jax.reports.gallery import discard_damaged_page
    from softmax_jax.reports.page import report

    discard_damaged_page(folder)
    if any(folder.glob("figures/*.svg")):
        report(result, formats=("png", "svg"))
    else:
        report(result)


def _keyword(name: str, value: Any) -> str:
    """A keyword argument as it would be typed, unless it might hold data."""
    listed = name in LISTED_SETTINGS
    if listed and isinstance(value, dict):
        pairs = (f"{_spelled(key)}: {_spelled(item)}" for key, item in value.items())
        return f"{name}={{{', '.join(pairs)}}}"
    if listed and type(value) in (list, tuple) and len(value) <= MOST_LISTED:
        return f"{name}=[{', '.join(map(_spelled, value))}]"
    return f"{name}={_spelled(value)}"


def _spelled(value: Any) -> str:
    """One word, number or function as it would be typed. Anything else is named by its type."""
    if isinstance(value, str | Path):
        return repr(str(value))
    if value is None or isinstance(value, numbers.Number):
        return str(value)
    return label(value) if callable(value) else f"<{type(value).__name__}>"


fit = _reported(fitting.fit)
sweep = _reported(sweeping.sweep)
cross_validate = _reported(cross_validation.cross_validate)
