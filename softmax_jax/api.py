"""`fit`, `sweep` and `cross_validate` as users get them: a saved run ends with its report."""

import contextvars
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec

from softmax_jax.search import cross_validation
from softmax_jax.search import fit as fitting
from softmax_jax.search import sweep as sweeping
from softmax_jax.search.folder import command_line
from softmax_jax.search.identity import label
from softmax_jax.search.result import Result

P = ParamSpec("P")


def _reported(run: Callable[P, Result]) -> Callable[P, Result]:
    @functools.wraps(run)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> Result:
        context = contextvars.copy_context()
        if command_line.get() is None:
            shown = [
                *(
                    _spelled(a) if isinstance(a, str | Path) else f"<{type(a).__name__}>"
                    for a in args
                ),
                *(f"{k}={_spelled(v)}" for k, v in kwargs.items()),
            ]
            context.run(command_line.set, f"sj.{run.__name__}({', '.join(shown)})")
        result = context.run(run, *args, **kwargs)
        if result.folder is not None:
            from softmax_jax.reports.page import report

            report(result)
        return result

    return wrapped


def _spelled(value: Any) -> str:
    """An argument as it would be typed. Data is named by its type, and stays out of reports."""
    if value is None or isinstance(value, str | Path | int | float):
        return (
            repr(str(value))
            if isinstance(value, Path)
            else repr(value)
            if isinstance(value, str)
            else str(value)
        )
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_spelled(k)}: {_spelled(v)}" for k, v in value.items()) + "}"
    if (
        isinstance(value, list | tuple)
        and len(value) <= 100
        and not any(isinstance(v, list | tuple) for v in value)
    ):
        return f"[{', '.join(map(_spelled, value))}]"
    return label(value) if callable(value) else f"<{type(value).__name__}>"


fit = _reported(fitting.fit)
sweep = _reported(sweeping.sweep)
cross_validate = _reported(cross_validation.cross_validate)
