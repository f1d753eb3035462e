"""Solving to a tolerance on the host: along a path of penalties, for one fold or for several.

To the loop's moves this adds warm starts, the choice of precision, room for working sets,
progress and checkpoints.
"""

import dataclasses
import math
import operator
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from softmax_jax.core.certificate import certifiable
from softmax_jax.core.problem import Problem
from softmax_jax.errors import POSITIVE, within
from softmax_jax.runs.folder import Checkpoints
from softmax_jax.runtime.compilation import compile_ahead, compiled
from softmax_jax.solvers import ProximalNewton, Solver, State, loop
from softmax_jax.solvers.loop import Job, Run, Status, Watch
from softmax_jax.solvers.proximal_newton import CROWDED
from softmax_jax.training import driver
from softmax_jax.training.extrapolation import next_on_path

LARGE_PASS = 2e7  # Multiplications. Below this, float32 saves less than it costs to compile.
MOST_CAPACITY = 8192
WIDE_OUTPUTS = 128  # A product with this many outputs gains nothing from more.
FLOAT32_REVIEWS = 3


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How a fit ended. For a team, each field has a leading axis, and `history` a middle one."""

    theta: Float[np.ndarray, "*team k d"]
    status: np.ndarray
    objective: np.ndarray
    gap: np.ndarray
    history: Float[np.ndarray, "steps *team 2"]

    def member(self, i: int) -> "Outcome":
        """One run of a team."""
        return Outcome(
            self.theta[i], self.status[i], self.objective[i], self.gap[i], self.history[:, i]
        )


@dataclasses.dataclass(frozen=True)
class Optimiser:
    """When to stop, and where progress goes."""

    tol: float
    max_iterations: int | None
    bar: tqdm
    checkpoints: Checkpoints = dataclasses.field(default_factory=Checkpoints)

    def __post_init__(self) -> None:
        within("tol", self.tol, POSITIVE, 1)
        if self.max_iterations is not None:
            within("max_iterations", self.max_iterations, 1, 2**31, whole=True)

    def saving_to(self, checkpoints: Checkpoints) -> "Optimiser":
        """The same, in a run folder."""
        return dataclasses.replace(self, checkpoints=checkpoints)

    def paths(
        self,
        grid: Sequence[Sequence[Problem]],
        solver: Solver,
        name: str,
        guesses: Sequence[np.ndarray | None] | None = None,
    ) -> list[list[Outcome]]:
        """An outcome for each fold's problem under each penalty, strongest penalty first.

        Folds on the same matrix step together where that makes their products one wide product.
        """
        first = grid[0][0]
        solver.check(first)
        solver = solver.as_of_now(first.in_precision(np.float64))
        starts = [
            np.zeros(path[0].shape) if guess is None else guess
            for path, guess in zip(grid, guesses or [None] * len(grid), strict=True)
        ]
        same_matrix = all(path[0].matrix.values is first.matrix.values for path in grid)
        wide = solver.wide and solver.second_order and 2 * first.outputs <= WIDE_OUTPUTS
        if len(grid) == 1 or not (same_matrix and wide):
            return [
                self._path(path, solver, f"{name}-{i}", start)
                for i, (path, start) in enumerate(zip(grid, starts, strict=True))
            ]
        jobs = [
            self._job(team[0], solver).replace(variants=_variants(team))
            for team in zip(*grid, strict=True)
        ]
        together = _Walk(self, jobs, name, reviewed=True).outcomes(np.stack(starts))
        return [
            [
                self._mended(p, solver, o.member(i), f"{name}-{i}-{j}")
                for j, (p, o) in enumerate(zip(path, together, strict=True))
            ]
            for i, path in enumerate(grid)
        ]

    def carried_on(self, problem: Problem, solver: Solver, outcome: Outcome, name: str) -> Outcome:
        """A fit continued from an outcome's θ, with the iterations that it has left."""
        job = self._job(problem, solver.as_of_now(problem.in_precision(np.float64)))
        walk = _Walk(self, [job], name, reviewed=True, history=outcome.history)
        return walk.outcomes(np.nan_to_num(outcome.theta) * (outcome.status != Status.DIVERGED))[0]

    def _job(self, problem: Problem, solver: Solver) -> Job:
        limit = np.int32(self.max_iterations or solver.max_iterations)
        return Job(
            problem.replace(precision=np.dtype(np.float64)), solver, np.float64(self.tol), limit
        )

    def _path(
        self, path: Sequence[Problem], solver: Solver, name: str, start: np.ndarray
    ) -> list[Outcome]:
        jobs = [self._job(problem, solver) for problem in path]
        # Where a proof costs as much as the steps before it, prove many points in one product.
        later = len(path) > 2 and certifiable(path[0]) and not solver.wide and _large(path[0], 1e6)
        outcomes = _Walk(self, jobs, name, reviewed=not later).outcomes(start)
        if not later:
            return outcomes
        proved = zip(path, _proved_together(jobs, outcomes), strict=True)
        return [self._mended(p, solver, o, f"{name}-{j}") for j, (p, o) in enumerate(proved)]

    def _mended(self, problem: Problem, solver: Solver, outcome: Outcome, name: str) -> Outcome:
        """The outcome of a fit in company, carried on alone if it fell short."""
        job = self._job(problem, solver)
        if outcome.status in (Status.CONVERGED, Status.SEPARABLE):
            return outcome
        if len(outcome.history) >= job.limit:
            return dataclasses.replace(outcome, status=np.asarray(Status.MAX_ITERATIONS))
        return self.carried_on(problem, solver, outcome, name)


class _Walk:
    """One run, or one team, taken along its jobs. All that it knows goes into a checkpoint."""

    def __init__(
        self,
        optimiser: Optimiser,
        jobs: list[Job],
        name: str,
        reviewed: bool,
        history: np.ndarray | None = None,
    ) -> None:
        self.optimiser, self.jobs, self.name, self.reviewed = optimiser, jobs, name, reviewed
        problem, solver = jobs[0].problem, jobs[0].solver
        self.done: list[Outcome] = []
        self._compiling: Future[Any] | None = None
        self.history = [] if history is None else list(history)
        self.mode: dict[str, Any] = {
            "float32": history is None
            and _large(problem, LARGE_PASS)
            and optimiser.tol >= solver.float32_tol,
            "capacity": getattr(solver, "capacity", None),
            "reviews": 0,
            "earlier_steps": len(self.history),
        }

    def outcomes(self, theta: np.ndarray) -> list[Outcome]:
        run = self._restored(theta)
        earlier, already = None, len(self.done)
        while len(self.done) < len(self.jobs):
            if run is None:
                run = self._started(self._guess() if self.done else theta, earlier)
            earlier, run = self._converge(run), None
            watch, steps = earlier.watch, np.array(self.history)
            self.done.append(_outcome(earlier.state.theta, watch, steps))
            self.history, self.mode = [], self.mode | {"reviews": 0, "earlier_steps": 0}
            self.optimiser.bar.update(watch.status.size)
        if len(self.done) > already and (self.optimiser.checkpoints.due or len(self.jobs) > 1):
            self._save(None)
        return self.done

    def _job(self, float64: bool = False) -> Job:
        job, mode = self.jobs[len(self.done)], self.mode
        problem = job.problem.with_products(
            np.float32 if mode["float32"] and not float64 else np.float64
        )
        solver = job.solver.replace(capacity=mode["capacity"]) if mode["capacity"] else job.solver
        return job.replace(
            problem=problem,
            solver=solver,
            limit=np.int32(max(job.limit - mode["earlier_steps"], 1)),
        )

    def _converge(self, run: Run) -> Run:
        while True:
            run, crowded = self._steps(run)
            if crowded:
                run = self._restarted(run.state.theta, capacity=2 * self.mode["capacity"])
                continue
            if not self.reviewed:
                return run
            if self._compiling is not None:
                self._compiling.result()
            run = run.replace(watch=driver.verdict(self._job(float64=True), _bare(run)))
            status = np.asarray(run.watch.status)
            self.mode["reviews"] += 1
            running, diverged = (status == Status.RUNNING).any(), (status == Status.DIVERGED).any()
            coarse = (
                diverged
                or (status == Status.STALLED).any()
                or (running and self.mode["reviews"] >= FLOAT32_REVIEWS)
            )
            if self.mode["float32"] and coarse:
                run = self._restarted(
                    np.nan_to_num(run.state.theta) * (not diverged), float32=False
                )
            elif not running:
                return run

    def _steps(self, run: Run) -> tuple[Run, bool]:
        """The run when a review is due, or when it has outgrown its working set."""
        job = self._job()
        for run, rows, due in driver.rounds(job, run):  # noqa: B020
            before = self.mode["earlier_steps"]
            passes = self.history[before - 1] * [1, 0] if before else 0
            self.history.extend(rows + passes)
            self._show(run)
            if isinstance(job.solver, ProximalNewton) and _crowded(job.solver.capacity, run.state):
                return run, True
            if not due and self.optimiser.checkpoints.due:
                self._save(run)
        return run, False

    def _restarted(self, theta: Any, **changes: Any) -> Run:
        self.mode |= changes | {"earlier_steps": len(self.history)}
        return self._started(np.asarray(theta), None)

    def _started(self, theta: np.ndarray, earlier: Run | None) -> Run:
        began = time.monotonic()
        job = self._job()
        run = driver.warm(job, theta, earlier) if earlier else driver.start(job, theta)
        if self.reviewed and not self.done and time.monotonic() - began > 0.03:  # A new shape.
            self._compiling = compile_ahead(driver.verdict, self._job(float64=True), _bare(run))
        return run

    def _guess(self) -> np.ndarray:
        recent = self.done[-3:]
        jobs = self.jobs[len(self.done) - len(recent) : len(self.done) + 1]
        guess = next_on_path([o.theta for o in recent], [job.problem.penalty for job in jobs])
        lost = np.any([outcome.status == Status.DIVERGED for outcome in recent], axis=0)
        return np.where(lost[..., None, None], 0, guess)

    def _show(self, run: Run) -> None:
        if not (bar := self.optimiser.bar).disable:
            objective, hint = (
                np.max(np.asarray(run.state.objective)),
                np.max(np.asarray(run.watch.hint)),
            )
            bar.set_postfix_str(
                f"step {len(self.history)}, objective {objective:.8g}, gap about {hint:.0e}", False
            )
            bar.update(0)

    def _save(self, run: Run | None) -> None:
        if self.optimiser.checkpoints.folder is None:
            return
        arrays = {f"{field}{i}": v for i, o in enumerate(self.done) for field, v in vars(o).items()}
        arrays |= {"history": np.array(self.history)} | ({} if run is None else driver.packed(run))
        self.optimiser.checkpoints.save(
            self.name, {"done": len(self.done), "mode": self.mode}, arrays
        )

    def _restored(self, theta: np.ndarray) -> Run | None:
        if (saved := self.optimiser.checkpoints.load(self.name)) is None:
            return None
        header, arrays = saved
        fields = [field.name for field in dataclasses.fields(Outcome)]
        self.done = [
            Outcome(*(arrays[f"{field}{i}"] for field in fields)) for i in range(header["done"])
        ]
        self.history, self.mode = list(arrays["history"]), header["mode"]
        self.optimiser.bar.update(sum(outcome.status.size for outcome in self.done))
        if len(self.done) == len(self.jobs):
            return None
        return driver.unpacked(jax.eval_shape(driver.start, self._job(), theta), arrays)


def _outcome(theta: Any, watch: Watch, history: np.ndarray) -> Outcome:
    status, objective, gap = map(np.asarray, (watch.status, watch.objective, watch.gap))
    return Outcome(np.asarray(theta), status, objective, gap, history)


def _bare(run: Run) -> Run:
    """Without the solver's own memory, whose type would tie a review to one precision."""
    return run.replace(state=run.state.replace(memory=None, curvature=None))


def _large(problem: Problem, multiplications: float) -> bool:
    return problem.rows * math.prod(problem.shape) >= multiplications


def _crowded(capacity: int, state: State) -> bool:
    roomier = capacity < min(state.theta.size, MOST_CAPACITY)
    return roomier and int(np.count_nonzero(state.theta)) >= CROWDED * capacity


def _variants(team: Sequence[Problem]) -> dict[str, np.ndarray]:
    """What some problems on one matrix differ in."""
    own: list[dict[str, Any]] = [
        {"l1": p.penalty.l1, "l2": p.penalty.l2, "weights": p.weights, "fill": p.matrix.fill}
        for p in team
    ]
    shared = {key for key in own[0] if all(member[key] is own[0][key] for member in own)}
    return {key: np.stack([member[key] for member in own]) for key in own[0] if key not in shared}


def _proved_together(jobs: list[Job], outcomes: list[Outcome]) -> list[Outcome]:
    """The outcomes of a path with their objectives and gaps, a team of them per pass."""
    problem = jobs[0].problem.with_products(np.float64)
    teams = math.ceil(len(jobs) / max(1, WIDE_OUTPUTS // problem.outputs))
    size, proved = math.ceil(len(jobs) / teams), []
    for first in range(0, len(jobs), size):
        members = [min(first + i, len(jobs) - 1) for i in range(size)]
        job = jobs[0].replace(
            problem=problem, variants=_variants([jobs[i].problem for i in members])
        )
        watch = jax.device_get(_verdict_at(job, np.stack([outcomes[i].theta for i in members])))
        for place, outcome in enumerate(outcomes[first : first + size]):
            own = jax.tree.map(operator.itemgetter(place), watch)
            proved.append(_outcome(outcome.theta, own, outcome.history))
    return proved


@compiled
def _verdict_at(job: Job, thetas: Any) -> Watch:
    return loop.review(job, loop.start(job, thetas)).watch
