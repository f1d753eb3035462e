"""One stage of a path: jobs that step together until each has met its tolerance, or cannot."""

import dataclasses
import time
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from softmax_jax.engine import programs, snapshots
from softmax_jax.engine.outcome import Outcome, outcomes_of
from softmax_jax.engine.rounds import Rounds
from softmax_jax.solvers.loop import Batch, Job, Run
from softmax_jax.solvers.stopping import Status

Thetas = Float[np.ndarray, "members k d"]

FLOAT32_CHECKS = 3  # After so many have failed, the products change to float64.
COMPILING_SECONDS = 0.03  # A start that takes longer has met a new shape.


@dataclasses.dataclass
class Position:
    """Where a stage stands, apart from its arrays.

    The next stage keeps `float32` and `enlargements`, and counts its own checks and steps.

    Attributes:
        float32: Whether steps multiply in float32. Checks never do.
        enlargements: How often the solver has outgrown its room.
        checks: How many checks there have been.
        restarted_at: The steps before the solver last started afresh.
    """

    float32: bool
    enlargements: int = 0
    checks: int = 0
    restarted_at: int = 0


class Stage:
    """Jobs under one penalty. Call `take_round` until it says that the stage has ended.

    Args:
        jobs: One for each member. All have the same structure.
        checked: If not, the stage ends when its check is due, and the caller must make it.
        thetas: Where the members start.
        earlier: The run of the stage before, whose curvature is reused.
        saved: A `snapshot` to go on from, in place of `thetas`.

    Attributes:
        history: The steps so far. Each has a row per member, as in `Outcome.history`.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        position: Position,
        checked: bool,
        thetas: Thetas,
        earlier: Run | None = None,
        saved: snapshots.Arrays | None = None,
    ) -> None:
        self.position, self._checked, self._shape = position, checked, thetas.shape
        self._batch = Batch(jobs[0]) if len(jobs) == 1 else Batch.of(jobs)
        self._stepping, self._checking = self._batches()
        self.history: list[np.ndarray] = list(saved["history"]) if saved else []
        if saved:
            layout = jax.eval_shape(programs.start, self._stepping, self._as_batched(thetas))
            self.run = snapshots.unpacked_run(layout, saved)
        else:
            self.run = self._started(thetas, earlier)

    def take_round(self, rounds: Rounds) -> bool:
        """Take some steps, and say whether the stage has ended."""
        self.run, rows, due = rounds.take(self._stepping, self.run)
        if self.position.restarted_at:
            rows[..., 0] += self.history[self.position.restarted_at - 1][:, 0]
        self.history.extend(rows)
        at_rest = due or programs.is_stale(self.run)
        if at_rest and self._stepping.job.solver.outgrown(self.run.state):
            self.position.enlargements += 1
            self._restart(self._thetas())
            return False
        return due and (not self._checked or self._passes_check())

    def outcomes(self) -> list[Outcome]:
        """One for each member, as the last check found it."""
        histories = np.array(self.history, float).swapaxes(0, 1)
        return outcomes_of(self._thetas(), self.run.progress, list(histories))

    def snapshot(self) -> snapshots.Arrays:
        """What a checkpoint needs beside the `position`."""
        return {"history": np.array(self.history)} | snapshots.packed_run(self.run)

    def _started(self, thetas: Thetas, earlier: Run | None = None) -> Run:
        began = time.monotonic()
        if earlier is None:
            run = programs.start(self._stepping, self._as_batched(thetas))
        else:
            run = programs.warm_start(self._stepping, self._as_batched(thetas), earlier)
        if thetas.any() and not self._stepping.job.solver.descends:
            run = programs.measured_at_start(self._checking, run)
        if earlier is None and self._checked and time.monotonic() - began > COMPILING_SECONDS:
            programs.compile_ahead(self._stepping, self._checking, run)
        return run

    def _batches(self) -> tuple[Batch, Batch]:
        """The batch for the steps, and the batch for the checks."""
        position, job = self.position, after_steps(self._batch.job, self.position.restarted_at)
        checking = self._batch.replace(job=job).for_check()
        for _ in range(position.enlargements):
            job = job.replace(solver=job.solver.enlarged())
        if position.float32:
            job = job.replace(problem=job.problem.with_products(np.float32))
        return self._batch.replace(job=job), checking

    def _restart(self, thetas: Thetas) -> None:
        self.position.restarted_at = len(self.history)
        self._stepping, self._checking = self._batches()
        self.run = self._started(thetas)

    def _passes_check(self) -> bool:
        """Whether all runs have ended. If float32 has held them back, they go on in float64."""
        self.run = programs.after_check(self._checking, self.run)
        self.position.checks += 1
        found = set(np.ravel(np.asarray(self.run.progress.status)).tolist())
        is_slow = Status.RUNNING in found and self.position.checks >= FLOAT32_CHECKS
        if self.position.float32 and (is_slow or found & {Status.STALLED, Status.DIVERGED}):
            self.position.float32 = False
            thetas = np.nan_to_num(self._thetas())
            self._restart(0 * thetas if Status.DIVERGED in found else thetas)
            return False
        return Status.RUNNING not in found

    def _thetas(self) -> Thetas:
        return np.asarray(self.run.state.theta).reshape(self._shape)

    def _as_batched(self, thetas: Thetas) -> Float[np.ndarray, "*members k d"]:
        return thetas[0] if self._batch.varying is None else thetas


def after_steps(job: Job, steps: int) -> Job:
    """The job with the iterations that it has left after so many, and at least one."""
    if not steps:
        return job
    return job.replace(stop=job.stop.replace(limit=np.int32(max(int(job.stop.limit) - steps, 1))))
