"""A worker: trials of a stochastic solver that one program takes through an epoch on one thread."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from softmax_jax.core.gap_estimates import gradient_mapping
from softmax_jax.core.layout import Theta
from softmax_jax.core.metrics import scores, scores_and_gradient
from softmax_jax.core.problem import Problem
from softmax_jax.engine import programs
from softmax_jax.engine.snapshots import on_host
from softmax_jax.runtime.compilation import compiled
from softmax_jax.runtime.placement import across_trials, on_device, trial_devices
from softmax_jax.solvers import loop
from softmax_jax.solvers.loop import RUN_AXES, Batch, Job, Run
from softmax_jax.solvers.stochastic.block_sizes import fastest


class Worker:
    """Jobs that share their minibatches and step under one `vmap`, or a single job without one.

    Call `start` or `resume` first.

    Args:
        everyone: The jobs of all workers, so that the same settings vary in each.
        places: The places of its own jobs among those. The last may be repeated as padding.
        example: Any one of the jobs.
        monitored: The rows to score after each epoch.
    """

    run: Run

    def __init__(
        self,
        everyone: Batch,
        places: Int[np.ndarray, " size"],
        example: Job,
        monitored: Sequence[Problem],
    ) -> None:
        self.places = places
        self.size = len(places)
        self.alone = everyone.varying is None
        job = on_device(everyone.with_varying(lambda leaf: across_trials(leaf[places])))
        job = job.replace(problem=job.problem.replace(models=self.size))
        self._monitored = [rows.replace(models=self.size) for rows in monitored]
        self._scoring = everyone.replace(job=job).for_check()
        # A named optimizer starts alike at every batch size, so those share that program.
        starter = job.solver if job.solver.has_users_code else job.solver.replace(batch_size=None)
        self._starting = everyone.replace(job=job.replace(solver=starter))
        kind = fastest(example.solver, example.problem, math.ceil(self.size / trial_devices()))
        solver = jax.tree.unflatten(jax.tree.structure(kind), jax.tree.leaves(job.solver))
        self._stepping = everyone.replace(job=job.replace(solver=solver))

    def start(self, thetas: Float[np.ndarray, "size k d"]) -> None:
        """Begin the runs at these points."""
        self.run = programs.start(self._starting, self._placed(thetas))
        if thetas.any():
            self.run = programs.measured_at_start(self._scoring, self.run)

    def resume(self, run: Run) -> None:
        """Go on from runs like those of `saved`."""
        run = loop.members_of(run, 0) if self.alone else run
        self.run = jax.device_put(run)

    def saved(self) -> Run:
        """The runs on the host, with an axis of trials."""
        return loop.members_of(on_host(self.run), None) if self.alone else on_host(self.run)

    def layout(self, thetas: Float[np.ndarray, "size k d"]) -> Run:
        """The shapes and types of the runs."""
        return jax.eval_shape(programs.start, self._starting, thetas[0] if self.alone else thetas)

    def take_epoch(self) -> Float[np.ndarray, "size columns"]:
        """Train for an epoch, and return each trial's row of `Outcome.history`."""
        if programs.is_stale(self.run):
            self.run = programs.refresh(self._stepping, self.run)
        self.run, rows = epoch(self._stepping, self.run)
        measured = epoch_scores(self._scoring, self._monitored, self.run.state.theta)
        return np.hstack([np.asarray(part).reshape(self.size, -1) for part in (rows, measured)])

    def check(self, thetas: Float[np.ndarray, "size k d"] | None) -> None:
        """Score all training rows, with the latest weights or with these, and find the status."""
        run = self.run
        if thetas is not None:
            run = run.replace(state=run.state.replace(theta=self._placed(thetas)))
        self.run = self.run.replace(progress=programs.after_check(self._scoring, run).progress)

    def thetas(self) -> Float[np.ndarray, "size k d"]:
        """The latest weights."""
        theta = np.asarray(self.run.state.theta)
        return theta[None] if self.alone else theta

    def _placed(self, thetas: Float[np.ndarray, "size k d"]) -> Any:
        return thetas[0] if self.alone else across_trials(thetas)


@functools.partial(compiled, work="epochs")
def epoch(batch: Batch, run: Run) -> tuple[Run, Float[Array, "*members 2"]]:
    """The runs after one step of the loop, with their passes and objectives."""
    return batch.each(loop.step, run, out=(RUN_AXES, 0))


@compiled
def epoch_scores(
    batch: Batch, monitored: Sequence[Problem], theta: Array
) -> Float[Array, "*members scores"]:
    """Each member's metrics on each of some sets of rows, and then two norms.

    Those are of the objective's gradient on the first set, and of the weights as the penalty sees
    them.
    """

    def one(job: Job, theta: Theta) -> Float[Array, " scores"]:
        problem, metrics = job.problem, job.metrics
        first, *others = (rows.replace(loss=problem.loss) for rows in monitored)
        on_first, gradient = scores_and_gradient(first, theta, metrics)
        slope = gradient_mapping(problem, theta, gradient, jnp.ones((), theta.dtype))
        W = problem.split(theta if problem.origin is None else theta + problem.origin)[0]
        norms = jnp.stack([jnp.linalg.norm(slope), jnp.linalg.norm(W)]).astype(theta.dtype)
        return jnp.concatenate(
            [on_first, *(scores(rows, theta, metrics) for rows in others), norms]
        )

    if not programs.ranks_rows(batch):
        return batch.each(one, theta, axes=(0,), out=0)
    most_rows = max(rows.rows for rows in monitored)
    return programs.in_turns(
        batch, lambda job, member: one(job, theta[member]), len(theta), most_rows
    )
