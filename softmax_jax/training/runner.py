"""The one runner. It takes a batch of runs to their end in rounds, whatever their solver."""

import dataclasses
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from softmax_jax.core.problem import Problem
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.runtime import hosts
from softmax_jax.runtime.compilation import compile_ahead, compiled
from softmax_jax.runtime.placement import across_trials, on_device, trial_devices
from softmax_jax.solvers.loop import Batch, Job, Run, measure_start, members_of
from softmax_jax.solvers.stopping import Status, highest_sane
from softmax_jax.training import moves, outcome
from softmax_jax.training.extrapolation import next_on_path
from softmax_jax.training.outcome import Outcome

# Every round allocates the solver's state anew, so with many unknowns rounds are longer.
ROUND_SECONDS, LONGEST_ROUND_SECONDS, UNKNOWNS_PER_SECOND = 0.5, 4, 500_000
# The length of a first round, which has no timing to go by, and of every round on several
# machines, whose clocks differ.
SMALL_PASS, FIRST_SMALL_ROUND, FIRST_LARGE_ROUND, DISTRIBUTED_ROUND = 1e6, 64, 2, 4
LOOSE_GAP = 1e-4
FLOAT32_REVIEWS = 3  # After so many have failed, the products change to float64.
COMPILING_SECONDS = 0.03  # A start that takes longer has met a new shape.
_measure_start = compiled(measure_start, brief=True)


@dataclasses.dataclass
class Position:
    """Where a runner stands, apart from its arrays.

    Attributes:
        live: The members that have not been dropped.
        float32: Whether steps multiply in float32. Reviews never do.
        stage: The stage in progress.
        enlargements: How often the solver has outgrown its room.
        reviews: Those of this stage so far.
        restarted_at: The steps of this stage before the solver last started afresh.
    """

    live: list[int]
    float32: bool
    stage: int = 0
    enlargements: int = 0
    reviews: int = 0
    restarted_at: int = 0


class Runner:
    """Takes members through stages together. Where a round ends never changes a result.

    A path has a stage per penalty, and each starts from the one before it. A batch of a sweep has
    one stage with many members, and a single fit has one of each.

    Args:
        stages: For each stage, a job per member. All have the same structure.
        starts: Each member's first θ.
        name: That of its checkpoint.
        watched: Rows to score after every step, for a stopping rule with metrics.
        width: Pad the batch to so many members, to share the program of a larger one.
        float32: Whether to try float32 products first.
        reviewed: If not, a stage ends when its review is due, and the caller must make it.
        history: That of a single run which this one continues.
        keep_best: From a step's rows of history to their costs. Each member then ends at the step
            where its cost was lowest.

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
        watched: Sequence[Problem] = (),
        width: int = 0,
        float32: bool = False,
        reviewed: bool = True,
        history: Sequence[np.ndarray] = (),
        keep_best: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.stages, self.starts, self.name = stages, starts, name
        self.checkpoints, self.bar = checkpoints, bar
        self.watched, self.width, self.reviewed = on_device(list(watched)), width, reviewed
        self.outcomes: list[list[Outcome]] = [[] for _ in starts]
        self.history = [row[None] for row in history]
        self.position = Position(list(range(len(starts))), float32, restarted_at=len(history))
        self._single = max(len(starts), width) == 1
        self._fixed_length = stages[0][0].stop.fixed_length
        small = stages[0][0].problem.rows * starts[0].size * len(starts) < SMALL_PASS
        self._round_steps = FIRST_SMALL_ROUND if small else FIRST_LARGE_ROUND
        self._compiling: dict[str, Future[Any]] = {}
        self._work_shown = 0
        self._keep_best = keep_best
        # For each member, its lowest cost so far and the θ that had it.
        self._best = (
            {"costs": np.full(len(starts), np.inf), "thetas": np.array(starts)} if keep_best else {}
        )
        if not self._restore():
            self._start(np.stack([self.starts[member] for member in self._lanes]))

    def finish(self) -> list[list[Outcome]]:
        """Take all the rounds that are left, and return `outcomes`."""
        for _ in self.rounds():
            pass
        return self.outcomes

    def rounds(self) -> Iterator[None]:
        """Pauses after each round, when the caller may read `history` and `drop` members.

        A round is one step if rows are watched, and otherwise about half a second.
        """
        if self.finished:
            return
        while not self.finished:
            due = self._advance()
            yield
            if self.finished:
                break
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

    def drop(self, members: Collection[int]) -> None:
        """End some members' runs as `pruned`. The others are repacked, and end as they would.

        If rows are watched, the history has scores already, and the dropped get no review.
        """
        live, before = self.position.live, self._lanes
        if not self.watched:
            self._review()
        ceilings = np.ravel(highest_sane(jax.device_get(self._run.progress)))
        for member, ended, ceiling in zip(live, self._outcomes(), ceilings, strict=False):
            if member in members:
                ended = self._judged_by_history(ended, ceiling) if self.watched else ended
                status = Status.PRUNED if ended.status == Status.RUNNING else ended.status
                self.outcomes[member].append(ended.replace(status=status))
        self.position.live = [member for member in live if member not in members]
        if not self.finished:
            kept = np.array([before.index(member) for member in self._lanes])
            self.history = [step[kept] for step in self.history]
            if not self._single:  # On the host, where picking needs no program.
                self._run = jax.device_put(members_of(outcome.on_host(self._run), kept))
            self._make_batches()

    def history_of(self, member: int) -> Float[np.ndarray, "steps columns"]:
        """That of a member's latest stage, whether or not it has ended."""
        if self.finished or member not in self.position.live:
            return self.outcomes[member][-1].history
        place = self.position.live.index(member)
        return np.array([step[place] for step in self.history], float)

    @property
    def limit(self) -> int:
        """The most steps of a stage."""
        return int(self.stages[0][0].stop.limit)

    @property
    def finished(self) -> bool:
        """Whether every member has ended."""
        return self.position.stage == len(self.stages) or not self.position.live

    @property
    def _lanes(self) -> list[int]:
        """The member in each place of the batch. Copies of the last one are padding."""
        live = self.position.live
        width = max(len(live), self.width if len(live) == len(self.starts) else 0)
        if self._fixed_length and not self._single:
            width += -width % trial_devices()
        return live + live[-1:] * (width - len(live))

    def _make_batches(self) -> None:
        """The stage's jobs as the steps take them, and as reviews do."""
        position, jobs = self.position, self.stages[self.position.stage]
        batch = Batch(jobs[0]) if self._single else Batch.of([jobs[i] for i in self._lanes])
        job = on_device(batch.with_varying(across_trials)) if self._fixed_length else batch.job
        if position.restarted_at:
            left = max(int(job.stop.limit) - position.restarted_at, 1)
            job = job.replace(stop=job.stop.replace(limit=np.int32(left)))
        self._reviewing = batch.replace(job=job).for_review()
        for _ in range(position.enlargements):
            job = job.replace(solver=job.solver.enlarged())
        if position.float32:
            job = job.replace(problem=job.problem.with_products(np.float32))
        self._stepping = batch.replace(job=job)

    def _start(self, thetas: Float[np.ndarray, "lanes k d"], earlier: Run | None = None) -> None:
        began = time.monotonic()
        self._make_batches()
        theta = thetas[0] if self._single else thetas
        if earlier is None:
            spread = self._fixed_length and not self._single
            self._run = moves.start(self._stepping, across_trials(theta) if spread else theta)
        else:
            self._run = moves.warm_start(self._stepping, theta, earlier)
        if thetas.any() and not self._stepping.job.solver.descends:
            measured = _measure_start(self._reviewing, self._bare_run())
            self._run = self._run.replace(progress=measured)
        if earlier is None and self.reviewed and time.monotonic() - began > COMPILING_SECONDS:
            if np.asarray(self._run.state.stale).any():  # A refresh will be compiled first.
                self._compiling["advance"] = moves.compile_advance(self._stepping, self._run)
            bare = self._bare_run()
            self._compiling["review"] = compile_ahead(moves.review, self._reviewing, bare)

    def _restart(self, thetas: Float[np.ndarray, "lanes k d"]) -> None:
        self.position.restarted_at = len(self.history)
        self._start(thetas)

    def _advance(self) -> bool:
        """Take one round, and say whether a review is due."""
        if np.asarray(self._run.state.stale).any():
            self._run = jax.block_until_ready(moves.refresh(self._stepping, self._run))
        self._wait_for("advance")
        steps = 1 if self.watched else DISTRIBUTED_ROUND if hosts.several() else self._round_steps
        began, first = time.monotonic(), int(self._run.state.iteration)
        self._run, ring, due = moves.advance(self._stepping, self._run, np.int32(first + steps))
        taken = np.arange(first, int(self._run.state.iteration))
        pace = (time.monotonic() - began) / max(len(taken), 1)
        seconds = self._run.state.theta.size / UNKNOWNS_PER_SECOND
        seconds = min(max(seconds, ROUND_SECONDS), LONGEST_ROUND_SECONDS)
        self._round_steps = int(np.clip(seconds / (pace + 1e-9), 1, moves.MOST_ROUND_STEPS))
        rows = np.asarray(ring)[taken % len(ring)].reshape(len(taken), len(self._lanes), 2)
        if self.position.restarted_at:
            rows[..., 0] += self.history[self.position.restarted_at - 1][:, 0]
        if self.watched and len(taken):
            scores = moves.watch(self._reviewing, self.watched, self._run.state.theta)
            rows = np.concatenate([rows, np.reshape(np.asarray(scores), (*rows.shape[:2], -1))], 2)
        if self._keep_best is not None:
            self._remember_best(self._keep_best(rows[-1]))
        self.history.extend(rows)
        self._show()
        return due

    def _wait_for(self, move: str) -> None:
        if move in self._compiling:
            self._compiling.pop(move).result()

    def _judged_by_history(self, ended: Outcome, ceiling: float) -> Outcome:
        """An outcome without a review: it has no objective, and its loss says if it diverged."""
        kept = self._keep_best(ended.history).argmin() if self._keep_best else -1
        sane = ended.history[kept, outcome.FIRST_SCORE] <= ceiling
        return ended.replace(objective=np.nan, status=Status.RUNNING if sane else Status.DIVERGED)

    def _remember_best(self, costs: Float[np.ndarray, " lanes"]) -> None:
        lanes = np.array(self._lanes)
        better = (costs < self._best["costs"][lanes]) | (not self.history)
        self._best["costs"][lanes[better]] = costs[better]
        self._best["thetas"][lanes[better]] = self._latest_thetas()[better]

    def _review(self) -> None:
        self._wait_for("review")
        run = self._bare_run()
        if self._best:
            theta = self._thetas().reshape(run.state.theta.shape)
            run = run.replace(state=run.state.replace(theta=theta))
        self._run = self._run.replace(progress=moves.review(self._reviewing, run))

    def _review_ends_stage(self) -> bool:
        """Review the runs. If float32 has held them back, they go on in float64."""
        self._review()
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
        for member, ended in zip(position.live, self._outcomes(), strict=True):
            self.outcomes[member].append(ended)
        position.stage += 1
        position.reviews = position.restarted_at = 0
        self.history = []
        self._show()
        if not self.finished:
            self._start(self._guess(), earlier=self._run)

    def _guess(self) -> Float[np.ndarray, "lanes k d"]:
        """Where the next stage's optima may be, from the last few. A lost run starts at 0."""
        recent = [self.outcomes[member][-3:] for member in self._lanes]
        if self.stages[0][0].problem.shared_weights:  # Extrapolated thresholds could cross.
            recent = [own[-1:] for own in recent]
        stage, known = self.position.stage, len(recent[0])
        penalties = [jobs[0].problem.penalty for jobs in self.stages[stage - known : stage + 1]]
        thetas = [np.stack([own[i].theta for own in recent]) for i in range(known)]
        lost = np.array([any(one.status == Status.DIVERGED for one in own) for own in recent])
        loose = any(own[-1].gap > LOOSE_GAP * abs(own[-1].objective) for own in recent)
        return np.where(lost[:, None, None], 0, next_on_path(thetas, penalties, loose))

    def _thetas(self) -> Float[np.ndarray, "lanes k d"]:
        """Where the runs would end now."""
        return self._best["thetas"][self._lanes] if self._best else self._latest_thetas()

    def _latest_thetas(self) -> Float[np.ndarray, "lanes k d"]:
        return np.asarray(self._run.state.theta).reshape(-1, *self.starts[0].shape)

    def _outcomes(self) -> list[Outcome]:
        """Those of the live members, as they stand."""
        steps = np.array(self.history, float)
        histories = [steps[:, place] for place in range(len(self.position.live))]
        curves = [np.asarray(c)[None] if self._single else np.asarray(c) for c in self._run.curves]
        return outcome.outcomes_of(self._thetas(), self._run.progress, histories, curves)

    def _bare_run(self) -> Run:
        """Without the solver's own memory, whose type would tie a review to one precision."""
        state = self._run.state.replace(memory=None, curvature=None)
        return self._run.replace(state=state, curves=())

    def _show(self) -> None:
        """The bar counts epochs if their number is fixed, and otherwise ended runs."""
        if self.bar.disable:
            return
        work = sum(map(len, self.outcomes))
        if self._fixed_length:
            work *= self.limit
            work += len(self.position.live) * len(self.history)
        elif self.history:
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
        header = {"position": vars(self.position), "outcomes": counts, "lanes": self._lanes}
        arrays = outcome.packed_outcomes([one for own in self.outcomes for one in own])
        if not self.finished:
            arrays |= {"history": np.array(self.history)} | outcome.packed_run(self._run)
            arrays |= {f"best_{name}": array for name, array in self._best.items()}
        self.checkpoints.save(self.name, header, arrays)

    def _restore(self) -> bool:
        """Take up the checkpoint, if there is one that these devices can continue."""
        if (saved := self.checkpoints.load(self.name)) is None:
            return False
        (header, arrays), fresh = saved, self.position
        self.position = Position(**header["position"])
        if not self.finished and header["lanes"] != self._lanes:
            self.position = fresh
            return False
        ended = iter(outcome.unpacked_outcomes(arrays))
        self.outcomes = [[next(ended) for _ in range(count)] for count in header["outcomes"]]
        self.history = list(arrays.get("history", ()))
        if not self.finished:
            self._best = {name: np.array(arrays[f"best_{name}"]) for name in self._best}
            self._make_batches()
            theta = (
                self.starts[0] if self._single else np.stack([self.starts[0]] * len(self._lanes))
            )
            like = jax.eval_shape(moves.start, self._stepping, theta)
            self._run = outcome.unpacked_run(like, arrays)
        self._show()
        return True
