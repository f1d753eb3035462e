"""Turns problems into jobs, decides which of them share a batch, and hands them to the runner."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from softmax_jax import progress
from softmax_jax.core.certificate import certifiable
from softmax_jax.core.problem import Problem
from softmax_jax.design.coordinates import Theta
from softmax_jax.engine import programs
from softmax_jax.engine.outcome import Outcome, outcomes_of
from softmax_jax.engine.runner import run_stages
from softmax_jax.engine.span import Span
from softmax_jax.engine.stage import after_steps
from softmax_jax.options import DEFAULT_TOL, ToleranceOptions, TrainingOptions
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.runtime import blas
from softmax_jax.solvers import Solver
from softmax_jax.solvers.loop import Batch, Job
from softmax_jax.solvers.stopping import Status

# Multiplications per pass. Below the first, float32 saves less than it costs to compile. From the
# second on, proving many points of a path in one product pays.
FLOAT32_PASS, JOINT_PROOF_PASS = 5e6, 1e6
THREADED_PASS, THREADED_FACTOR_SIDE = 2e5, 2048  # From these sizes on, more threads pay.
WIDE_OUTPUTS = 128  # A product with this many outputs gains no speed from more.


@contextlib.contextmanager
def training(
    description: str, options: TrainingOptions, checkpoints: Checkpoints | None = None
) -> Iterator["Trainer"]:
    """A trainer for these options, with a bar on stderr that appears after a second."""
    with (
        progress.showing_progress(options.progress),
        progress.bar(description, bar_format="{desc} {elapsed}{postfix}") as bar,
    ):
        trainer = Trainer(bar, checkpoints or Checkpoints())
        if isinstance(options, ToleranceOptions):
            trainer = trainer.replace(tol=options.tol, max_iterations=options.max_iterations)
        yield trainer


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Where progress and checkpoints go, and when a solver with a tolerance stops."""

    bar: tqdm
    checkpoints: Checkpoints
    tol: float = DEFAULT_TOL
    max_iterations: int | None = None

    def replace(self, **changes: Any) -> "Trainer":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def expect(self, work: int) -> None:
        """Lengthen the progress bar by some epochs, or by some fits to a tolerance."""
        self.bar.total = (self.bar.total or 0) + work
        self.bar.bar_format = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"

    def shared_by(self, runners: int) -> "Trainer":
        """A trainer for one of several runners that take turns, and share the time for saving."""
        return self.replace(checkpoints=Checkpoints(self.checkpoints.folder, runners))

    def solve(self, problem: Problem, solver: Solver, name: str, start: Theta | None) -> Outcome:
        """One fit to the tolerance."""
        return self.paths([[problem]], solver, name, [start])[0][0]

    def paths(
        self,
        problems: Sequence[Sequence[Problem]],
        solver: Solver,
        name: str,
        guesses: Sequence[Theta | None],
    ) -> list[list[Outcome]]:
        """An outcome for each problem on some paths. Each path has its strongest penalty first.

        A cross-validation has a path for each fold. Paths on the same matrix step together, if that
        makes their products one wide product.
        """
        first = problems[0][0]
        solver.check(first)
        solver = solver.as_of_now(first.in_precision(np.float64))
        paths = self._jobs(problems, solver)
        starts = [np.zeros(first.shape) if guess is None else guess for guess in guesses]
        names = [f"{name}-{number}" for number in range(len(paths))]
        is_wide = solver.wide and solver.second_order and 2 * first.outputs <= WIDE_OUTPUTS
        with _sharing_cores(first, solver):
            if solver.uses_row_span and (span := Span.of(problems[0])):
                spans = itertools.chain([span], map(Span.of, problems[1:]))
                solvers = itertools.repeat(solver)
                return list(map(self._path_within, paths, starts, spans, solvers, names))
            if len(paths) > 1 and is_wide and all(_same_matrix(own[0], first) for own in problems):
                together = self._run(list(zip(*paths, strict=True)), starts, name)
                return list(map(self._completed, paths, together, names))
            return list(map(self._path, paths, starts, names))

    def resume(self, problem: Problem, solver: Solver, outcome: Outcome, name: str) -> Outcome:
        """A fit continued from an outcome's θ, with the iterations that it has left."""
        solver = solver.as_of_now(problem.in_precision(np.float64))
        with _sharing_cores(problem, solver):
            return self._resumed(self._jobs([[problem]], solver)[0][0], outcome, name)

    def _jobs(self, paths: Sequence[Sequence[Problem]], solver: Solver) -> list[list[Job]]:
        stop = solver.stopping_rule(paths[0][0], np.float64(self.tol), self.max_iterations)
        solver = solver.planned(paths[0][0])
        return [[Job(p.in_precision(np.float64), stop, solver) for p in path] for path in paths]

    def _run(
        self, stages: Sequence[Sequence[Job]], starts: list[Theta], name: str, checked: bool = True
    ) -> list[list[Outcome]]:
        problem, solver = stages[0][0].problem, stages[0][0].solver
        float32 = problem.pass_size >= FLOAT32_PASS and self.tol >= solver.float32_tol
        return run_stages(stages, starts, name, self.checkpoints, self.bar, float32, checked)

    def _path(self, jobs: list[Job], start: Theta, name: str) -> list[Outcome]:
        """One path. If a proof costs as much as a fit's steps, all proofs are made at the end."""
        problem, solver = jobs[0].problem, jobs[0].solver
        worth_it = len(jobs) > 2 and not solver.wide and problem.pass_size >= JOINT_PROOF_PASS
        later = worth_it and certifiable(problem)
        (outcomes,) = self._run([[job] for job in jobs], [start], name, checked=not later)
        return self._completed(jobs, _proved_together(jobs, outcomes), name) if later else outcomes

    def _path_within(
        self, jobs: list[Job], start: Theta, span: Span | None, solver: Solver, name: str
    ) -> list[Outcome]:
        """A path solved in the span of its rows, and then proved on the whole problem."""
        if span is None:
            return self._path(jobs, start, name)
        (reduced,) = self._jobs([[span.problem(job.problem) for job in jobs]], solver)
        outcomes = self._path(reduced, span.projected(start), f"{name}-span")
        outcomes = [one.replace(theta=span.expanded(one.theta)) for one in outcomes]
        return self._completed(jobs, _proved_together(jobs, outcomes), name)

    def _completed(self, jobs: list[Job], outcomes: list[Outcome], name: str) -> list[Outcome]:
        """Continue on its own each fit that did not converge in its batch."""
        completed = []
        for place, (job, outcome) in enumerate(zip(jobs, outcomes, strict=True)):
            if outcome.status in (Status.CONVERGED, Status.SEPARABLE):
                completed.append(outcome)
            elif len(outcome.history) >= job.stop.limit:
                completed.append(outcome.replace(status=Status.MAX_ITERATIONS))
            else:
                completed.append(self._resumed(job, outcome, f"{name}-{place}"))
        return completed

    def _resumed(self, job: Job, outcome: Outcome, name: str) -> Outcome:
        theta = np.nan_to_num(outcome.theta)
        start = np.zeros_like(theta) if outcome.status == Status.DIVERGED else theta
        rest = after_steps(job, len(outcome.history))
        ((later,),) = run_stages([[rest]], [start], name, self.checkpoints, self.bar)
        return later.after(outcome.history)


def _sharing_cores(problem: Problem, solver: Solver) -> contextlib.AbstractContextManager[None]:
    """Leave the cores to XLA, unless it has no use for them, or factoring needs them all."""
    is_threaded = problem.pass_size >= THREADED_PASS and not problem.on_accelerator
    if is_threaded and solver.factored_side(problem) < THREADED_FACTOR_SIDE:
        return blas.on_one_thread()
    return contextlib.nullcontext()


def _same_matrix(one: Problem, other: Problem) -> bool:
    """Whether two folds multiply by the same numbers, but for those that fill gaps."""
    return all(vars(one.matrix)[part] is vars(other.matrix)[part] for part in ("values", "scale"))


def _proved_together(jobs: list[Job], outcomes: list[Outcome]) -> list[Outcome]:
    """The outcomes of a path with their objectives and gaps, from a pass for each batch of them."""
    batches = math.ceil(len(jobs) / max(1, WIDE_OUTPUTS // jobs[0].problem.outputs))
    size, proved = math.ceil(len(jobs) / batches), []
    for first in range(0, len(jobs), size):
        places = [min(place, len(jobs) - 1) for place in range(first, first + size)]
        thetas = np.stack([outcomes[place].theta for place in places])
        checked = programs.progress_at(Batch.of([jobs[place] for place in places]), thetas)
        proved += outcomes_of(thetas, checked, [o.history for o in outcomes[first : first + size]])
    return proved
