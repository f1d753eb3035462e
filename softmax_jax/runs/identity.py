"""What makes two runs the same run: their settings, written so that they can be compared."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax

from softmax_jax.core.losses import Loss
from softmax_jax.models.storage import plain
from softmax_jax.solvers import Solver

LONG_ARRAY = 1000


def described(value: Any) -> Any:
    """A setting as JSON: functions by name, long arrays by a hash."""
    if isinstance(value, Solver):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
        return {"name": value.name, **described(fields)}
    if (
        isinstance(value, optax.GradientTransformation)
        or callable(value)
        or hasattr(value, "value")
    ):
        return label(value)
    if isinstance(value, dict):
        return {str(key): described(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | jax.Array) and value.size > LONG_ARRAY:
        return hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    return plain(np.asarray(value) if hasattr(value, "__array__") else value)


def label(value: Any) -> str:
    """A short name for a loss, an optimizer or a schedule."""
    if isinstance(value, str):
        return value
    name = getattr(value, "name", None) or getattr(getattr(value, "func", value), "__name__", "")
    return name if name.isidentifier() else "custom"


def code_hash(loss: Loss, solvers: Sequence[Solver | None]) -> str | None:
    """A hash of the fingerprints of a user's own loss and solvers; None if there are none.

    Names would not do: an edited function keeps its name, and every lambda has the same one.
    """
    parts = [solver.fingerprint for solver in solvers if solver is not None]
    if not loss.built_in:
        parts.append(repr((loss.fingerprint, loss.target, loss.smoothness, loss.shift_invariant)))
    code = "".join(filter(None, parts))
    return hashlib.sha256(code.encode()).hexdigest() if code else None
