"""The solver loop's moves, compiled, and taken in rounds short enough to watch and interrupt."""

import sys
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from softmax_jax.core import metrics
from softmax_jax.core.problem import Problem
from softmax_jax.runtime import hosts
from softmax_jax.runtime.compilation import compiled
from softmax_jax.solvers import loop
from softmax_jax.solvers.loop import Job, Run

ROUND_SECONDS, ROUND_STEPS = 0.5, 1024


def progress_bar(shown: bool | None, description: str, total: float | None = None) -> tqdm:
    """A bar on stderr that appears after a second. With None, only on a terminal."""
    return tqdm(
        desc=description,
        total=total,
        disable=not hosts.is_first() or (None if shown is None else not shown),
        delay=1,
        leave=not sys.stderr.isatty(),
        mininterval=0.2 if sys.stderr.isatty() else 10,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        if total
        else "{desc} {elapsed}{postfix}",
    )


def _with_curvature(run: Run, curvature: Any) -> Run:
    return run.replace(state=run.state.replace(curvature=curvature))


@compiled
def _advance(job: Job, run: Run, until: Any) -> tuple[Run, jax.Array, jax.Array]:
    """Without the curvature, which steps leave as it is and would be copied on its way out."""
    rows = jax.numpy.zeros((ROUND_STEPS, *run.watch.gap.shape, 2), run.watch.gap.dtype)
    run, rows, due = loop.advance(job, run, until, rows)
    return _with_curvature(run, None), rows, due


@compiled
def _warm(job: Job, theta: Any, earlier: Run) -> Run:
    return _with_curvature(loop.start(job, theta, earlier), None)


def warm(job: Job, theta: Any, earlier: Run) -> Run:
    """A run at θ, with the curvature of an earlier one."""
    return _with_curvature(_warm(job, theta, earlier), earlier.state.curvature)


start, refresh = compiled(loop.start), compiled(loop.refresh)
verdict = compiled(lambda job, run: loop.review(job, run).watch)


@compiled
def scores(
    problem: Problem, thetas: Float[jax.Array, "trials k d"]
) -> Float[jax.Array, "trials 2"]:
    """The loss and the error of many models, in one product."""
    return jax.vmap(metrics.scores, (None, 0))(problem, thetas)


def rounds(
    job: Job, run: Run, steps: int | None = None
) -> Iterator[tuple[Run, Float[np.ndarray, "steps *team 2"], bool]]:
    """The run after each round, the round's history, and whether a review is due; which ends it.

    A round is `steps` steps, or about half a second. Where rounds end never changes a result.
    """
    steps = steps or (4 if hosts.several() else None)  # Clocks differ, and all must launch alike.
    size, due = steps or (64 if job.problem.rows * run.state.theta.size < 1e6 else 2), False
    while not due:
        if np.asarray(run.state.stale).any():
            run = jax.block_until_ready(refresh(job, run))
        began, first = time.monotonic(), int(run.state.iteration)
        moved, rows, due = _advance(job, run, np.int32(first + size))
        run, last, due = (
            _with_curvature(moved, run.state.curvature),
            int(moved.state.iteration),
            bool(due),
        )
        pace = (time.monotonic() - began) / max(last - first, 1)
        size = steps or int(np.clip(ROUND_SECONDS / (pace + 1e-9), 1, ROUND_STEPS))
        yield run, np.asarray(rows)[np.arange(first, last) % ROUND_STEPS], due


def packed(run: Run) -> dict[str, np.ndarray]:
    """A run as the arrays of a checkpoint."""
    return {f"run{i}": _storable(leaf) for i, leaf in enumerate(jax.tree.leaves(run))}


def unpacked(like: Run, arrays: dict[str, np.ndarray]) -> Run:
    """The inverse of `packed`, given any run of the same job."""
    leaves, structure = jax.tree.flatten(like)
    restored = [_in_type(arrays[f"run{i}"], leaf.dtype) for i, leaf in enumerate(leaves)]
    return jax.device_put(jax.tree.unflatten(structure, restored))


def _storable(leaf: jax.Array) -> np.ndarray:
    """An .npy file knows neither random keys nor types such as bfloat16, so they go as bits."""
    if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(leaf))
    array = np.asarray(leaf)
    return array if array.dtype.isbuiltin == 1 else array.view(f"u{array.itemsize}")


def _in_type(stored: np.ndarray, dtype: Any) -> Any:
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(jax.numpy.asarray(stored), dtype=dtype)
    return stored if np.dtype(dtype).isbuiltin == 1 else stored.view(dtype)
