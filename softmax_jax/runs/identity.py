"""What makes two runs the same run: their settings, written so that they can be compared."""

import dataclasses
import hashlib
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from softmax_jax.core.hyperparameters import Choice
from softmax_jax.core.part import Part
from softmax_jax.declaration import LISTS, Declared
from softmax_jax.models.storage import plain
from softmax_jax.solvers import Solver
from softmax_jax.solvers.stochastic.sgd import USUAL_WEIGHT_DECAY

LONG_ARRAY, MOST_LISTED = 1000, 100
# Solvers' settings that format 1 lacks. At these values a run is the same as one without them.
LATER_SETTINGS = {
    "steps": None,
    "params": None,
    "augment": None,
    "weight_decay": USUAL_WEIGHT_DECAY,
}


def as_json(value: Any) -> Any:
    """A setting as JSON: functions by name, long arrays by a hash."""
    if isinstance(value, Solver):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
        for name in fields.keys() & LATER_SETTINGS.keys():
            if fields[name] == LATER_SETTINGS[name]:
                del fields[name]
        return {"name": value.name, **as_json(fields)}
    if isinstance(value, Choice):
        return value.value
    if isinstance(value, Part | optax.GradientTransformation) or callable(value):
        return label(value)
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | jax.Array) and value.size > LONG_ARRAY:
        return array_digest(value)
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return plain(np.asarray(value) if hasattr(value, "__array__") else value)


def array_digest(array: Any) -> str:
    """A hash of an array's numbers."""
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def label(value: Any) -> str:
    """A short name for a part, an optimizer or a schedule."""
    if isinstance(value, str):
        return value
    name = getattr(value, "name", None) or getattr(getattr(value, "func", value), "__name__", "")
    return name if name.isidentifier() else "custom"


def code_hash(*parts: Part | Solver | None) -> str | None:
    """A hash of what a user's own code computes; None if there is no such code.

    Names would not do: an edited function keeps its name, and every lambda has the same one.
    """
    own = [part for part in parts if part is not None and part.fingerprint is not None]
    code = [(part.fingerprint, as_json(getattr(part, "params", None))) for part in own]
    return hashlib.sha256(repr(code).encode()).hexdigest() if own else None


def call_text(function: str, options: Declared) -> str:
    """A call from Python as it might have been typed, without anything that could be data."""
    arguments = []
    for name, (_, declaration) in options.declarations().items():
        if options.is_set(name):
            text = _typed(getattr(options, name), may_list=declaration.shell in LISTS)
            arguments.append(f"{name}={text}")
    arguments.sort(key=lambda argument: not argument.startswith(("data=", "y=")))
    return f"sj.{function}({', '.join(arguments)})"


def _typed(value: Any, may_list: bool = False) -> str:
    """A word, number or function as it would be typed. Anything else is named by its type."""
    if may_list and isinstance(value, dict):
        pairs = (f"{_typed(key)}: {_typed(item, may_list)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if may_list and type(value) in (list, tuple) and len(value) <= MOST_LISTED:
        return f"[{', '.join(map(_typed, value))}]"
    if isinstance(value, str | Path):
        return repr(str(value))
    if value is None or isinstance(value, numbers.Number):
        return str(value)
    return label(value) if callable(value) else f"<{type(value).__name__}>"
