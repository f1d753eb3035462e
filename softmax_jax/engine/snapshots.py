"""Outcomes and runs in progress as plain arrays, which a checkpoint can hold."""

import types
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from softmax_jax.engine.outcome import Outcome, outcomes_of
from softmax_jax.solvers.loop import Run

Arrays = dict[str, np.ndarray]


def packed_outcomes(outcomes: Sequence[Outcome]) -> Arrays:
    """A few arrays for any number of outcomes."""
    if not outcomes:
        return {}
    stacked = ("theta", "status", "objective", "gap", "scores")
    arrays = {name: np.array([getattr(one, name) for one in outcomes]) for name in stacked}
    arrays["steps"] = np.array([len(one.history) for one in outcomes])
    for place, curve in enumerate(zip(*(one.curves for one in outcomes), strict=True)):
        arrays[f"curve{place}"] = np.array(curve)
    return arrays | {"histories": np.concatenate([one.history for one in outcomes])}


def unpacked_outcomes(arrays: Arrays) -> list[Outcome]:
    """The inverse of `packed_outcomes`."""
    if "theta" not in arrays:
        return []
    progress: Any = types.SimpleNamespace(**arrays)
    histories = np.split(arrays["histories"], np.cumsum(arrays["steps"])[:-1])
    curves = [arrays[f"curve{i}"] for i in range(sum(name.startswith("curve") for name in arrays))]
    return outcomes_of(arrays["theta"], progress, histories, curves)


def on_host(run: Run) -> Run:
    """A run with NumPy's arrays, but for random keys, which NumPy does not know."""
    return jax.tree.map(lambda leaf: leaf if _is_key(leaf.dtype) else np.asarray(leaf), run)


def _is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def packed_run(run: Run) -> Arrays:
    """An .npy file knows neither random keys nor types such as bfloat16, so they go as bits."""

    def storable(leaf: jax.Array) -> np.ndarray:
        if _is_key(leaf.dtype):
            return np.asarray(jax.random.key_data(leaf))
        array = np.asarray(leaf)
        return array if array.dtype.isbuiltin == 1 else array.view(f"u{array.itemsize}")

    return {f"run{i}": storable(leaf) for i, leaf in enumerate(jax.tree.leaves(run))}


def unpacked_run(like: Run, arrays: Arrays) -> Run:
    """The inverse of `packed_run`, given the shapes of any run of the same batch."""

    def in_type(stored: np.ndarray, dtype: Any) -> Any:
        if _is_key(dtype):
            return jax.random.wrap_key_data(jax.numpy.asarray(stored), dtype=dtype)
        return stored if np.dtype(dtype).isbuiltin == 1 else stored.view(dtype)

    leaves, structure = jax.tree.flatten(like)
    restored = [in_type(arrays[f"run{i}"], leaf.dtype) for i, leaf in enumerate(leaves)]
    return jax.device_put(jax.tree.unflatten(structure, restored))
