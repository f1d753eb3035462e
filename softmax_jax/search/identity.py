"""What makes two runs the same run: their settings, written so that they can be compared."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from softmax_jax.core.losses import LOSSES, Loss
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels import Labels
from softmax_jax.search.storage import plain
from softmax_jax.solvers import SGD, Solver

LONG_ARRAY = 1000
BUILT_IN = [*LOSSES.values(), *(loss.by_autodiff() for loss in LOSSES.values())]


def described(value: Any) -> Any:
    """A setting as JSON: functions by name, long arrays by a hash."""
    if isinstance(value, Solver):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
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


def code_hash(
    data: Dataset, loss: Loss, labels: Labels, solvers: Sequence[Solver | None]
) -> str | None:
    """A hash of what a user's own loss, optimizers and schedules compute; None if there are none.

    Names would not do: an edited function keeps its name, and every lambda has the same one.
    """
    programs = []
    if loss not in BUILT_IN:
        example = jnp.zeros(labels.outputs), labels.encode(data)[0]
        programs.append(_program(lambda h, y: (loss.value(h, y), loss.gradient(h, y)), *example))
    small = Problem(jnp.zeros((2, 1)), jnp.zeros(2, int), 2)
    for solver in solvers:
        if isinstance(solver, SGD) and not (
            isinstance(solver.optimizer, str) and isinstance(solver.schedule, str)
        ):
            state = solver.init(small, jnp.zeros(small.shape))
            programs.append(_program(type(solver).step, solver, small, state))
    return hashlib.sha256("".join(programs).encode()).hexdigest() if programs else None


def _program(function: Callable[..., Any], *inputs: Any) -> str:
    return jax.jit(function).lower(*inputs).as_text()
