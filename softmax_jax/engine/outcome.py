"""How a run ended, and how that and a run in progress are written into a checkpoint."""

import dataclasses
import types
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from softmax_jax.solvers.loop import Run
from softmax_jax.solvers.stopping import Progress, Status

Arrays = dict[str, np.ndarray]
FIRST_SCORE = 2  # Its place in a row of history. It is the loss on the first rows that are watched.


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The end of one run, by any solver.

    Attributes:
        scores: The metrics on the training rows, if the stopping rule takes any.
        history: A row per step: the passes so far, the objective, and then whatever `team.watch`
            measured.
        curves: What its recorder took, with zeros for the steps that it did not reach.
    """

    theta: Float[np.ndarray, "k d"]
    status: Status
    objective: float
    gap: float
    scores: Float[np.ndarray, " metrics"]
    history: Float[np.ndarray, "steps columns"]
    curves: tuple[np.ndarray, ...] = ()

    def replace(self, **changes: Any) -> "Outcome":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)


def outcomes_of(
    thetas: Float[np.ndarray, "members k d"],
    progress: Progress,
    histories: Sequence[np.ndarray],
    curves: Sequence[np.ndarray] = (),
) -> list[Outcome]:
    """One for each history. The progress of a single run may lack the axis of members."""
    fields = progress.status, progress.objective, progress.gap
    statuses, objectives, gaps = (np.ravel(np.asarray(field)).tolist() for field in fields)
    scores = np.atleast_2d(np.asarray(progress.scores, float))
    return [
        Outcome(
            thetas[i],
            Status(statuses[i]),
            objectives[i],
            gaps[i],
            scores[i],
            history,
            tuple(curve[i] for curve in curves),
        )
        for i, history in enumerate(histories)
    ]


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
