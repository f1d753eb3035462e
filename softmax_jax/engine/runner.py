"""The runner of solvers with a tolerance. It takes a batch of runs to their end in rounds."""

import dataclasses
import time
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from softmax_jax.engine import moves, outcome
from softmax_jax.engine.extrapolation import next_on_path
from softmax_jax.engine.outcome import Outcome
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.runtime import hosts
from softmax_jax.solvers.loop import Batch, Job, Run
from softmax_jax.solvers.stopping import Status

# Every round allocates the solver's state anew, so with many unknowns rounds are longer.
ROUND_SECONDS, LONGEST_ROUND_SECONDS, UNKNOWNS_PER_SECOND = 0.5, 4, 500_000
# The length of a first round, which has no timing to go by, and of every round on several
# machines, whose clocks differ.
SMALL_PASS, FIRST_SMALL_ROUND, FIRST_LARGE_ROUND, DISTRIBUTED_ROUND = 1e6, 64, 2, 4
LOOSE_GAP = 1e-4
FLOAT32_REVIEWS = 3  # After so many have failed, the products change to float64.
COMPILING_SECONDS = 0.03  # A start that takes longer has met a new shape.


@dataclasses.dataclass
class Position:
    """Where a runner stands, apart from its arrays.

    Attributes:
        float32: Whether steps multiply in float32. Reviews never do.
        stage: The stage in progress.
        enlargements: How often the solver has outgrown its room.
        reviews: Those of this stage so far.
        restarted_at: The steps of this stage before the solver last started afresh.
    """

    float32: bool
    stage: int = 0
    enlargements: int = 0
    reviews: int = 0
    restarted_at: int = 0


class Runner:
    """Takes members through stages together. Where a round ends never changes a result.

    A path has a stage per penalty, and each starts from the one before it. Its members are folds.
    A single fit has one stage and one member.

    Args:
        stages: For each stage, a job per member. All have the same structure.
        starts: Each member's first θ.
        name: That of its checkpoint.
        float32: Whether to try float32 products first.
        reviewed: If not, a stage ends when its review is due, and the caller must make it.
        history: That of a single run which this one continues.

    Attributes:
        outcomes: For each member, those of the stages that it has ended.
        history: The stage's steps so far. Each has a row per member, as in `Outcome.history`.
    """

    _run: Run
    _stepping: Batch
    _reviewing: Batch

    def __init__(
        self,
        stages: Sequence[Sequence[Job]],
        starts: Sequence[Float[np.ndarray, "k d"]],
        name: str,
        checkpoints: Checkpoints,
        bar: tqdm,
        *,
        float32: bool = False,
        reviewed: bool = True,
        history: Sequence[np.ndarray] = (),
    ) -> None:
        self.stages, self.starts, self.name = stages, starts, name
        self.checkpoints, self.bar, self.reviewed = checkpoints, bar, reviewed
        self.outcomes: list[list[Outcome]] = [[] for _ in starts]
        self.history = [row[None] for row in history]
        self.position = Position(float32, restarted_at=len(history))
        self._single = len(starts) == 1
        small = stages[0][0].problem.pass_size * len(starts) < SMALL_PASS
        self._round_steps = FIRST_SMALL_ROUND if small else FIRST_LARGE_ROUND
        self._work_shown = 0
        if not self._restore():
            self._start(np.stack(starts))

    def finish(self) -> list[list[Outcome]]:
        """Take all the rounds that are left, and return `outcomes`."""
        if self.finished:
            return self.outcomes
        while not self.finished:
            due = self._advance()
            at_rest = due or np.asarray(self._run.state.stale).any()
            if at_rest and self._stepping.job.solver.outgrown(self._run.state):
                self.position.enlargements += 1
                self._restart(self._thetas())
            elif due and (not self.reviewed or self._review_ends_stage()):
                self._end_stage()
            if self.checkpoints.due and not self.finished:
                self._save()
        if self.checkpoints.due or len(self.stages) * len(self.starts) > 1:
            self._save()
        return self.outcomes

    @property
    def finished(self) -> bool:
        """Whether the last stage has ended."""
        return self.position.stage == len(self.stages)

    def _make_batches(self) -> None:
        """The stage's jobs as the steps take them, and as reviews do."""
        position, jobs = self.position, self.stages[self.position.stage]
        batch = Batch(jobs[0]) if self._single else Batch.of(jobs)
        job = batch.job
        if position.restarted_at:
            left = max(int(job.stop.limit) - position.restarted_at, 1)
            job = job.replace(stop=job.stop.replace(limit=np.int32(left)))
        self._reviewing = batch.replace(job=job).for_review()
        for _ in range(position.enlargements):
            job = job.replace(solver=job.solver.enlarged())
        if position.float32:
            job = job.replace(problem=job.problem.with_products(np.float32))
        self._stepping = batch.replace(job=job)

    def _start(self, thetas: Float[np.ndarray, "members k d"], earlier: Run | None = None) -> None:
        began = time.monotonic()
        self._make_batches()
        theta = thetas[0] if self._single else thetas
        if earlier is None:
            self._run = moves.start(self._stepping, theta)
        else:
            self._run = moves.warm_start(self._stepping, theta, earlier)
        if thetas.any() and not self._stepping.job.solver.descends:
            measured = moves.measure_start(self._reviewing, moves.without_memory(self._run))
            self._run = self._run.replace(progress=measured)
        if earlier is None and self.reviewed and time.monotonic() - began > COMPILING_SECONDS:
            if np.asarray(self._run.state.stale).any():  # A refresh will be compiled first.
                moves.compile_advance(self._stepping, self._run)
            moves.review.compile_ahead(self._reviewing, moves.without_memory(self._run))

    def _restart(self, thetas: Float[np.ndarray, "members k d"]) -> None:
        self.position.restarted_at = len(self.history)
        self._start(thetas)

    def _advance(self) -> bool:
        """Take one round, and say whether a review is due."""
        if np.asarray(self._run.state.stale).any():
            self._run = jax.block_until_ready(moves.refresh(self._stepping, self._run))
        steps = DISTRIBUTED_ROUND if hosts.several() else self._round_steps
        began, first = time.monotonic(), int(self._run.state.iteration)
        self._run, ring, due = moves.advance(self._stepping, self._run, np.int32(first + steps))
        taken = np.arange(first, int(self._run.state.iteration))
        pace = (time.monotonic() - began) / max(len(taken), 1)
        seconds = self._run.state.theta.size / UNKNOWNS_PER_SECOND
        seconds = min(max(seconds, ROUND_SECONDS), LONGEST_ROUND_SECONDS)
        self._round_steps = int(np.clip(seconds / (pace + 1e-9), 1, moves.MOST_ROUND_STEPS))
        rows = np.asarray(ring)[taken % len(ring)].reshape(len(taken), len(self.starts), 2)
        if self.position.restarted_at:
            rows[..., 0] += self.history[self.position.restarted_at - 1][:, 0]
        self.history.extend(rows)
        self._show()
        return due

    def _review_ends_stage(self) -> bool:
        """Review the runs. If float32 has held them back, they go on in float64."""
        progress = moves.review(self._reviewing, moves.without_memory(self._run))
        self._run = self._run.replace(progress=progress)
        self.position.reviews += 1
        found = set(np.ravel(np.asarray(self._run.progress.status)).tolist())
        slow = Status.RUNNING in found and self.position.reviews >= FLOAT32_REVIEWS
        if self.position.float32 and (slow or found & {Status.STALLED, Status.DIVERGED}):
            self.position.float32 = False
            thetas = np.nan_to_num(self._thetas())
            self._restart(0 * thetas if Status.DIVERGED in found else thetas)
            return False
        return Status.RUNNING not in found

    def _end_stage(self) -> None:
        position = self.position
        histories = np.array(self.history, float).swapaxes(0, 1)
        ended = outcome.outcomes_of(self._thetas(), self._run.progress, list(histories))
        for own, latest in zip(self.outcomes, ended, strict=True):
            own.append(latest)
        position.stage += 1
        position.reviews = position.restarted_at = 0
        self.history = []
        self._show()
        if not self.finished:
            self._start(self._guess(), earlier=self._run)

    def _guess(self) -> Float[np.ndarray, "members k d"]:
        """Where the next stage's optima may be, from the last few. A lost run starts at 0."""
        recent = [own[-3:] for own in self.outcomes]
        if self.stages[0][0].problem.shared_weights:  # Extrapolated thresholds could cross.
            recent = [own[-1:] for own in recent]
        stage, known = self.position.stage, len(recent[0])
        penalties = [jobs[0].problem.penalty for jobs in self.stages[stage - known : stage + 1]]
        thetas = [np.stack([own[i].theta for own in recent]) for i in range(known)]
        lost = np.array([any(one.status == Status.DIVERGED for one in own) for own in recent])
        loose = any(own[-1].gap > LOOSE_GAP * abs(own[-1].objective) for own in recent)
        return np.where(lost[:, None, None], 0, next_on_path(thetas, penalties, loose))

    def _thetas(self) -> Float[np.ndarray, "members k d"]:
        return np.asarray(self._run.state.theta).reshape(-1, *self.starts[0].shape)

    def _show(self) -> None:
        """The bar counts ended runs."""
        if self.bar.disable:
            return
        work = sum(map(len, self.outcomes))
        if self.history:
            hint, objective = (
                np.max(np.asarray(self._run.progress.hint)),
                self.history[-1][:, 1].max(),
            )
            text = f"step {len(self.history)}, objective {objective:.8g}, gap about {hint:.0e}"
            self.bar.set_postfix_str(text, refresh=False)
        self.bar.update(work - self._work_shown)
        self._work_shown = work

    def _save(self) -> None:
        if self.checkpoints.folder is None:
            return
        counts = [len(own) for own in self.outcomes]
        header = {"position": vars(self.position), "outcomes": counts}
        arrays = outcome.packed_outcomes([one for own in self.outcomes for one in own])
        if not self.finished:
            arrays |= {"history": np.array(self.history)} | outcome.packed_run(self._run)
        self.checkpoints.save(self.name, header, arrays)

    def _restore(self) -> bool:
        """Take up the checkpoint, if there is one."""
        if (saved := self.checkpoints.load(self.name)) is None:
            return False
        header, arrays = saved
        self.position = Position(**header["position"])
        ended = iter(outcome.unpacked_outcomes(arrays))
        self.outcomes = [[next(ended) for _ in range(count)] for count in header["outcomes"]]
        self.history = list(arrays.get("history", ()))
        if not self.finished:
            self._make_batches()
            theta = self.starts[0] if self._single else np.stack(self.starts)
            like = jax.eval_shape(moves.start, self._stepping, theta)
            self._run = outcome.unpacked_run(like, arrays)
        self._show()
        return True
