"""The loop that drives every solver, in four moves: start, refresh, advance and check.

`advance` repeats `step`, which is one iteration or epoch, until another move is due.

`solve` strings them together inside JAX. The runner strings the same moves together in Python, to
show progress and save checkpoints between them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from softmax_jax.core.layout import Theta
from softmax_jax.core.metrics import Metric
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.repeat import repeat
from softmax_jax.solvers.state import State
from softmax_jax.solvers.stochastic.block_sizes import fastest, may_block
from softmax_jax.solvers.stochastic.recording import Curves, Recorder
from softmax_jax.solvers.stochastic.solver import StochasticSolver
from softmax_jax.solvers.stopping import Budget, Progress, StoppingRule
from softmax_jax.solvers.width import Axis, knowing_vmaps


class Job(Pytree):
    """What one run is to do: a problem, when to stop, the solver, and what to record."""

    problem: Problem
    stop: StoppingRule
    solver: Solver
    recorder: Recorder | None = None

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """What a run of fixed length is scored by."""
        return self.stop.metrics if isinstance(self.stop, Budget) else ()


class Run(Pytree):
    """A solver's state, the stopping rule's notes on it, and what has been recorded."""

    state: State
    progress: Progress
    curves: Curves = ()


# In a batch of runs, everything has a leading axis but the step count and the curvature.
_OWN: Any = 0
_SHARED: Any = None
RUN_AXES = Run(State(_OWN, _OWN, _OWN, _OWN, _SHARED, _OWN, _SHARED, _OWN), _OWN, _OWN)


class Batch(Pytree):
    """Jobs that step together under one `vmap`, so that their products become one wide product.

    Attributes:
        job: Any of its array leaves may have a leading axis of members.
        varying: For each leaf, whether it does. None for a single job, which needs no `vmap`.
    """

    job: Job
    varying: tuple[bool, ...] | None = static(default=None)

    @classmethod
    def of(cls, jobs: Sequence[Job]) -> "Batch":
        """From jobs of one structure. A leaf is shared if it is the same object in all of them.

        So the compiled program depends on which settings vary, and never on their values.
        """
        first, structure = jax.tree.flatten(jobs[0])
        assert len(set(map(jax.tree.structure, jobs))) == 1
        columns = list(zip(*map(jax.tree.leaves, jobs), strict=True))
        varying = tuple(any(leaf is not column[0] for leaf in column) for column in columns)
        leaves = [
            _stacked(column, jobs[0].problem.dtype) if varies else shared
            for shared, column, varies in zip(first, columns, varying, strict=True)
        ]
        return cls(jax.tree.unflatten(structure, leaves), varying)

    def with_varying(self, change: Callable[[Any], Any]) -> Job:
        """The job with a function applied to each leaf that varies."""
        leaves, structure = jax.tree.flatten(self.job)
        flagged = zip(leaves, self.varying or [False] * len(leaves), strict=True)
        return jax.tree.unflatten(structure, [change(a) if varies else a for a, varies in flagged])

    def for_check(self) -> "Batch":
        """The batch without its solver, so that one program can check the runs of any solver."""
        job = self.job.replace(solver=None, recorder=None)
        # Those are a job's last two fields, so the other leaves keep their places in `varying`.
        return Batch(job, self.varying and self.varying[: len(jax.tree.leaves(job))])

    def each(
        self, move: Callable[..., Any], *inputs: Any, axes: Any = (RUN_AXES,), out: Any = RUN_AXES
    ) -> Any:
        """`move(job, *inputs)` for the one job, or as one `vmap` over the members."""
        if self.varying is None:
            return move(self.job, *inputs)
        leaves, structure = jax.tree.flatten(self.job)
        leaf_axes = [0 if varies else None for varies in self.varying]

        def one(leaves: list[Any], *inputs: Any) -> Any:
            return move(jax.tree.unflatten(structure, leaves), *inputs)

        return jax.vmap(one, (leaf_axes, *axes), out)(leaves, *inputs)


Move = Callable[[Batch, Run], Run]


def members_of(run: Run, index: Any) -> Run:
    """Some members of a batch's run, or with a single number one of them."""
    return jax.tree.map(
        lambda axis, part: part if axis is None else jax.tree.map(lambda a: a[index], part),
        RUN_AXES,
        run,
        is_leaf=lambda axis: axis is None,
    )


def concatenated(runs: Sequence[Run]) -> Run:
    """The runs of several batches at the same step as one, on the host."""

    def stacked(*leaves: Any) -> Any:
        return (np if isinstance(leaves[0], np.ndarray) else jnp).concatenate(leaves)

    return jax.tree.map(
        lambda axis, *parts: parts[0] if axis is None else jax.tree.map(stacked, *parts),
        RUN_AXES,
        *runs,
        is_leaf=lambda axis: axis is None,
    )


def start(batch: Batch, theta: Float[ArrayLike, "*members k d"], earlier: Run | None = None) -> Run:
    """A run at θ. It reuses the curvature of an earlier run on the same data."""

    def one(job: Job, theta: Theta, earlier: Run | None) -> Run:
        problem, solver = job.problem, job.solver
        theta = problem.theta_penalty.bounded(theta)
        if earlier is not None:
            return Run(solver.warm(problem, theta, earlier.state), job.stop.start(problem))
        curves = job.recorder.blank(problem, job.metrics) if job.recorder else ()
        with solver.tracing(problem) as solver:
            state = solver.init(problem, theta)
        return Run(state, job.stop.start(problem), curves)

    return batch.each(one, theta, earlier, axes=(0, earlier and RUN_AXES))


def measure_start(batch: Batch, run: Run) -> Progress:
    """The progress with the objective at the start, so that only a rise from there is divergence.

    It takes a pass, which a run from θ = 0 and a solver that `descends` can do without.
    """

    def one(job: Job, run: Run) -> Progress:
        return run.progress.opened_at(job.problem.objective(run.state.theta))

    return batch.each(one, run, out=0)


def refresh(batch: Batch, run: Run) -> Run:
    """Let the solver rebuild its curvature. A batch shares that of its average member."""

    def one(job: Job, run: Run) -> Run:
        state = job.solver.refresh(job.problem, run.state)
        return run.replace(state=state.replace(stale=jnp.bool_(False)))

    if batch.varying is None:
        return one(batch.job, run)
    typical = batch.with_varying(lambda leaf: leaf.mean(axis=0).astype(leaf.dtype))
    state = members_of(run, 0).state.replace(theta=run.state.theta.mean(axis=0))
    curvature = typical.solver.refresh(typical.problem, state).curvature
    run = batch.each(lambda job, run: with_curvature(one(job, run), None), run)
    return with_curvature(run, curvature)


def step(job: Job, run: Run) -> tuple[Run, Float[Array, " 2"]]:
    """One iteration or epoch, and its row of history: the passes so far and the objective."""
    problem, before = job.problem, run.state
    if job.recorder is None:
        with job.solver.tracing(problem) as solver:
            state, curves = solver.step(problem, before), run.curves
    else:
        assert isinstance(job.solver, StochasticSolver)
        state, curves = job.recorder.epoch(problem, job.solver, job.metrics, before, run.curves)
    state = state.replace(iteration=before.iteration + 1, curvature=before.curvature)
    progress = job.stop.after_step(problem, before, state, run.progress)
    if job.solver.descends:
        progress = progress.opened_at(state.objective)
    row = jnp.stack([state.passes.astype(problem.dtype), job.solver.latest_objective(state)])
    return Run(state, progress, curves), row


def advance(
    batch: Batch, run: Run, until: Int[ArrayLike, ""], history: Float[Array, "steps *members 2"]
) -> tuple[Run, Float[Array, "steps *members 2"], Bool[Array, ""]]:
    """Step until iteration `until`, or until a refresh or a check is called for.

    Step i writes its passes and objective to row i of `history`, wrapping around. The last result
    says whether to check.
    """

    def all_due(run: Run) -> Bool[Array, ""]:
        return jnp.all(batch.each(_due, run, out=0))

    def going(carry: tuple[Run, Array]) -> Bool[Array, ""]:
        state = carry[0].state
        return (state.iteration < until) & ~state.stale.any() & ~all_due(carry[0])

    def stepped(carry: tuple[Run, Array]) -> tuple[Run, Array]:
        run, history = carry
        moved, row = batch.each(step, run, out=(RUN_AXES, 0))
        return moved, history.at[run.state.iteration % len(history)].set(row)

    run, history = jax.lax.while_loop(going, stepped, (run, history))
    return run, history, all_due(run)


def take_epochs(
    job: Job, run: Run, history: Float[Array, "steps 2"]
) -> tuple[Run, Float[Array, "steps 2"]]:
    """All of a stochastic solver's steps, in the form that is fastest under the caller's `vmap`."""
    if not may_block(job.solver, job.problem):
        return _each_epoch(job, run, history)

    def under(axes: Sequence[Axis]) -> Callable[..., Any]:
        trials = math.prod(size for size, (mapped, *_) in axes if _shares_rows(mapped))
        return lambda job, *more: _each_epoch(
            job.replace(solver=fastest(job.solver, job.problem, trials)), *more
        )

    return knowing_vmaps(_each_epoch, under, job, run, history)


def check(batch: Batch, run: Run) -> Run:
    """Measure the objective and the gap, and give the run its status."""

    def one(job: Job, run: Run) -> Progress:
        return job.stop.check(job.problem, run.state, run.progress)

    return run.replace(progress=batch.each(one, run, out=0))


def with_curvature(run: Run, curvature: Any) -> Run:
    """The run with another curvature, or with None."""
    return run.replace(state=run.state.replace(curvature=curvature))


def _stacked(column: Sequence[Any], precision: Any) -> np.ndarray:
    """Python's floats take on the problem's precision, as they would outside a batch."""
    return np.array(column, precision if any(type(leaf) is float for leaf in column) else None)


@jax.jit
def _each_epoch(
    job: Job, run: Run, history: Float[Array, "steps 2"]
) -> tuple[Run, Float[Array, "steps 2"]]:
    """As `refresh` and `advance` would take them, but differentiable."""
    assert isinstance(job.solver, StochasticSolver)
    epochs = job.solver.epoch_count(job.problem)

    def stepped(epoch: Int[Array, ""], carry: tuple[Run, Array]) -> tuple[Run, Array]:
        run, history = carry
        run = jax.lax.cond(run.state.stale, lambda: refresh(Batch(job), run), lambda: run)
        run, row = step(job, run)
        return run, history.at[epoch % len(history)].set(row)

    return repeat(stepped, (run, history), 0, epochs, epochs)


def _shares_rows(mapped: Any) -> bool:
    """Whether the runs of a `vmap` have the same minibatches. The job says which leaves it maps."""
    is_drawn = mapped.solver.seed and mapped.solver.sampling != "order"
    return not (is_drawn or any(jax.tree.leaves(mapped.problem.X)))


def _due(job: Job, run: Run) -> Bool[Array, ""]:
    return job.stop.due(job.problem, run.state, run.progress)
