"""The loop's moves, compiled for the host to call."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from softmax_jax.runtime.compilation import compiled
from softmax_jax.solvers import loop
from softmax_jax.solvers.loop import Batch, Job, Run, members_of, with_curvature
from softmax_jax.solvers.stopping import Progress

MOST_ROUND_STEPS = 1024
# A member holds OUTPUT_COPIES of a block's outputs while it trains, and RANKED_COPIES of all rows'
# outputs while a metric ranks them. The second number is from XLA's buffer plans.
OUTPUT_COPIES, RANKED_COPIES = 3, 16

start = compiled(loop.start, work="brief")
_measure_start = compiled(loop.measure_start, work="brief")
refresh = compiled(loop.refresh)


# Steps leave the curvature as it is. So these two programs do not return it, which would copy it.
@functools.partial(compiled, work="steps")
def _advance(batch: Batch, run: Run, until: Any) -> tuple[Run, Array, Array]:
    gap = run.progress.gap
    history = jnp.zeros((MOST_ROUND_STEPS, *gap.shape, 2), gap.dtype)
    run, history, due = loop.advance(batch, run, until, history)
    return with_curvature(run, None), history, due


@compiled
def _warm_start(batch: Batch, theta: Any, earlier: Run) -> Run:
    return with_curvature(loop.start(batch, theta, earlier), None)


def advance(batch: Batch, run: Run, until: Any) -> tuple[Run, Array, bool]:
    """As `loop.advance`, with a history of `MOST_ROUND_STEPS` rows."""
    moved, history, due = _advance(batch, run, until)
    return with_curvature(moved, run.state.curvature), history, bool(due)


def compile_ahead(stepping: Batch, checking: Batch, run: Run) -> None:
    """While this core compiles the next program of a run, let another begin those after it."""
    if is_stale(run):
        _advance.compile_ahead(stepping, run, np.int32(0))
    checked_progress.compile_ahead(checking, _without_memory(run))


def is_stale(run: Run) -> bool:
    """Whether the solver asks for a refresh before its next step."""
    return bool(np.asarray(run.state.stale).any())


def warm_start(batch: Batch, theta: Any, earlier: Run) -> Run:
    """A run at θ, with the curvature of an earlier one."""
    return with_curvature(_warm_start(batch, theta, earlier), earlier.state.curvature)


def measured_at_start(batch: Batch, run: Run) -> Run:
    """The run after `loop.measure_start`."""
    return run.replace(progress=_measure_start(batch, _without_memory(run)))


def after_check(batch: Batch, run: Run) -> Run:
    """The run with its objective, gap and status measured."""
    progress = checked_progress(batch, _without_memory(run))
    return run.replace(progress=jax.block_until_ready(progress))


def _without_memory(run: Run) -> Run:
    """What a check reads. The solver's own memory would tie it to one solver and one precision."""
    return run.replace(state=run.state.replace(memory=None, curvature=None), curves=())


@functools.partial(compiled, work="brief")
def checked_progress(batch: Batch, run: Run) -> Progress:
    """The progress after a check."""
    if not ranks_rows(batch):
        return loop.check(batch, run).progress

    def one(job: Job, member: Array) -> Progress:
        return loop.check(Batch(job), members_of(run, member)).progress

    return in_turns(batch, one, len(run.state.theta), batch.job.problem.rows)


@compiled
def progress_at(batch: Batch, thetas: Float[Array, "members k d"]) -> Progress:
    """The progress after a check of these points, without any step."""
    return loop.check(batch, loop.start(batch, thetas)).progress


def ranks_rows(batch: Batch) -> bool:
    """Whether several members are scored by a metric such as AUC, which holds all rows at once."""
    return batch.varying is not None and any(metric.over_rows for metric in batch.job.metrics)


def in_turns(batch: Batch, score: Callable[[Job, Array], Any], members: int, rows: int) -> Any:
    """`score(job, member)` for all members, as many at a time as have room to rank so many rows.

    That room is what the whole batch takes for its outputs while it trains.
    """
    room = members * OUTPUT_COPIES * batch.job.problem.replace(models=1).block_rows()
    turns = math.ceil(members / max(1, room // (RANKED_COPIES * rows)))
    at_once = math.ceil(members / turns)

    def one(member: Array) -> Any:
        return score(batch.with_varying(lambda leaf: jnp.asarray(leaf)[member]), member)

    padded = jnp.minimum(jnp.arange(turns * at_once), members - 1)
    scored = jax.lax.map(one, padded, batch_size=at_once)
    return jax.tree.map(lambda leaf: leaf[:members], scored)
