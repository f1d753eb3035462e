"""Keyword arguments for a user's functions, in a form that a search can vary."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import ArrayLike

from softmax_jax.core.pytree import Pytree, static
from softmax_jax.core.softmax import require_shape
from softmax_jax.errors import spelled, within


class Choice(Pytree):
    """A word or a truth value. Code may branch on it, so each one gets a program of its own."""

    value: str | bool | None = static()


Params = Mapping[str, ArrayLike | Choice]


def is_choice(value: Any) -> bool:
    """Whether a hyperparameter's value is not a number or an array."""
    return isinstance(value, str | bool | None)


def stored(value: Any) -> ArrayLike | Choice:
    """A value as `Params` holds it. Numbers become floats, so that 1 and 0.5 share a program."""
    if is_choice(value):
        return Choice(value)
    return float(value) if isinstance(value, int | float | np.number) else value


def within_unless_traced(
    setting: str, value: Any, least: float, below: float = math.inf, whole: bool = False
) -> None:
    """As `within`. A traced number has no value to check, so only its shape must be right."""
    if isinstance(value, jax.core.Tracer):
        require_shape(spelled(setting) if setting.isidentifier() else setting, value, ())
    else:
        is_scalar_array = getattr(value, "shape", None) == ()
        within(setting, value.item() if is_scalar_array else value, least, below, whole)


def only_in(precision: DTypeLike) -> Any:
    """A context for a user's code, in which a run in float32 has no float64.

    Where that is allowed, as it is in `fit` and `sweep`, new arrays would have the wrong type, and
    the same key would draw other numbers than in `train`.
    """
    return jax.enable_x64(jnp.dtype(precision) == jnp.float64)


def keywords_of(function: Callable[..., Any], inputs: int) -> set[str]:
    """The names by which a function takes further arguments, after its first few."""
    later = list(inspect.signature(function).parameters.values())[inputs:]
    return {one.name for one in later if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)}


def keywords_for(
    function: Callable[..., Any], params: Params | None, precision: DTypeLike
) -> dict[str, Any]:
    """Those hyperparameters that a function takes, with their numbers in a precision."""
    if not params:
        return {}
    named = inspect.signature(function).parameters
    takes_all = any(one.kind == one.VAR_KEYWORD for one in named.values())
    return {
        name: _as_argument(value, precision)
        for name, value in params.items()
        if takes_all or name in named
    }


def _as_argument(value: ArrayLike | Choice, precision: DTypeLike) -> Any:
    """Arrays of whole numbers stay as they are, because they may be indices."""
    if isinstance(value, Choice):
        return value.value
    array = jnp.asarray(value)
    is_index = array.ndim > 0 and jnp.issubdtype(array.dtype, jnp.integer)
    return array if is_index else array.astype(precision)
