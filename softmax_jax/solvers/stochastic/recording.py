"""Curves: functions of the weights, computed on the device at chosen steps of training."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from softmax_jax.core.fingerprint import Closure
from softmax_jax.core.hyperparameters import only_in
from softmax_jax.core.layout import Theta
from softmax_jax.core.metrics import Metric, scores
from softmax_jax.core.problem import Problem
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.errors import InputError, blamed_on, spelled, within
from softmax_jax.solvers.repeat import repeat
from softmax_jax.solvers.state import State
from softmax_jax.solvers.stochastic.solver import StochasticSolver

Functions = Mapping[str, Callable[..., Any]]
# The scores, and then the values of each function. All have a row per recorded step.
Curves = tuple[Shaped[Array, "..."], ...]
Pair = tuple[Float[Array, "n r"], Float[Array, " k"]]
MOST_RECORDS = 10_000_000


class Recorder(Pytree):
    """What to measure during a run, and when.

    Attributes:
        steps: After how many updates, in ascending order.
        most_per_epoch: How many of those any one epoch has.
        within_epochs: Whether any of them is not at an epoch's end.
        functions: Those of the pair (W, b), from `traced`.
        monitored: Rows on which to take the run's metrics too.
    """

    steps: Int[ArrayLike, " records"]
    most_per_epoch: int = static()
    within_epochs: bool = static()
    functions: tuple[Closure, ...]
    monitored: tuple[Problem, ...] = ()

    @classmethod
    def of(
        cls,
        problem: Problem,
        solver: StochasticSolver,
        steps: Int[np.ndarray, " records"],
        functions: Mapping[str, Closure],
        monitored: tuple[Problem, ...] = (),
    ) -> "Recorder | None":
        """None if there is nothing to measure."""
        if not len(steps) or not (functions or monitored):
            return None
        per_epoch = solver.updates_per_epoch(problem)
        if within_epochs := bool((steps[steps < solver.updates(problem)] % per_epoch).any()):
            _require_minibatches(problem, solver)
        most = np.unique(np.maximum(steps - 1, 0) // per_epoch, return_counts=True)[1].max()
        closures = tuple(functions.values())
        return cls(steps.astype(np.int32), int(most), within_epochs, closures, monitored)

    def blank(self, problem: Problem, metrics: tuple[Metric, ...]) -> Curves:
        """The curves before any step."""
        scored = jax.ShapeDtypeStruct((len(self.monitored), len(metrics)), problem.dtype)
        kinds = scored, *(function.result for function in self.functions)
        return tuple(jnp.zeros((np.size(self.steps), *one.shape), one.dtype) for one in kinds)

    def epoch(
        self,
        problem: Problem,
        solver: StochasticSolver,
        metrics: tuple[Metric, ...],
        before: State,
        curves: Curves,
    ) -> tuple[State, Curves]:
        """The state after `solver.step`, and the curves with the steps of that epoch.

        The epoch is taken in stretches, each up to the next recorded step. A solver that cannot
        pause begins each stretch at the start of the epoch, and the last one is the whole epoch.
        One that takes several minibatches at once pauses before those, and the weights for the
        record come from a copy, so that it rounds as it does without records.
        """
        batches = solver.batches(problem, before.iteration)
        count = np.size(self.steps)
        earlier = before.iteration * solver.updates_per_epoch(problem)
        steps = jnp.asarray(self.steps)
        first = jnp.where(earlier == 0, 0, jnp.sum(steps <= earlier))
        last = jnp.sum(steps < earlier + batches.last) + 1

        at_once = solver.batches_at_once if self.within_epochs else 1

        def advanced(state: State, first: Array, last: Array) -> State:
            part = batches._replace(first=first, last=last)
            with solver.tracing(problem) as own:
                return own.step(problem, state.replace(batches=part, passes=before.passes))

        def stretch(place: Array, carry: tuple[State, Curves, Array]) -> Any:
            state, curves, done = carry
            wanted = steps[jnp.minimum(place, count - 1)] - earlier
            is_recorded = (place < count) & (wanted <= batches.last)
            until = jnp.where(is_recorded, wanted, batches.last)
            pause = jnp.where(until == batches.last, until, until - until % at_once)
            state, done = (state, done) if solver.can_pause else (before, batches.first)
            state = advanced(state, done, pause)
            theta = (advanced(state, pause, until) if at_once > 1 else state).theta
            values = jax.lax.cond(
                is_recorded,
                lambda theta: self._measured(problem, metrics, theta),
                lambda _: tuple(jnp.zeros_like(curve[0]) for curve in curves),
                jnp.where(until == 0, before.theta, theta),
            )
            row = jnp.where(is_recorded, place, count)
            curves = jax.tree.map(lambda c, v: c.at[row].set(v, mode="drop"), curves, values)
            return state.replace(batches=None), curves, pause

        start = before, curves, batches.first
        return repeat(stretch, start, first, last, self.most_per_epoch + 1)[:2]

    def _measured(self, problem: Problem, metrics: tuple[Metric, ...], theta: Theta) -> Curves:
        found = [scores(rows.replace(loss=problem.loss), theta, metrics) for rows in self.monitored]
        scored = jnp.array(found, problem.dtype).reshape(-1, len(metrics))
        pair = _as_pair(problem, theta)
        return scored, *(function(pair) for function in self.functions)


def planned(
    problem: Problem, solver: StochasticSolver, record: Any, record_at: Any, pair: bool = True
) -> tuple[Recorder | None, Callable[[Curves], dict[str, Array]]]:
    """The recorder of a single run, and a function that names its curves as `train` does."""
    steps = recorded_steps(record_at, solver.updates_per_epoch(problem), solver.updates(problem))
    functions = traced(named(record), problem, pair=pair)

    def by_name(curves: Curves) -> dict[str, Array]:
        recorded = dict(zip(functions, curves[1:], strict=True))
        return {"step": jnp.asarray(steps, jnp.int32), **recorded}

    return Recorder.of(problem, solver, steps, functions), by_name


def recorded_steps(given: Any, per_epoch: int, updates: int, longest: int = 0) -> np.ndarray:
    """The steps of a run that `record_at` stands for.

    Args:
        longest: The updates of the longest run of a sweep. A shorter one leaves out what it lacks.
    """
    longest = max(longest, updates)
    if given is None or isinstance(given, numbers.Number) or getattr(given, "ndim", 1) == 0:
        every = per_epoch if given is None else _concrete(given).item()
        if given is not None:
            within("record_at", every, 1, whole=True)
            _require_within_run(every, longest)
        if updates // every > MOST_RECORDS:
            raise InputError(
                f"That makes over {MOST_RECORDS:,} records. Give a larger {spelled('record_at')}."
            )
        return np.append(np.arange(every, updates, every), updates)
    steps = _concrete(given)
    if steps.ndim != 1 or not len(steps) or steps.dtype.kind not in "iuf" or (steps % 1).any():
        raise InputError(
            f"{spelled('record_at')} takes a list of whole steps, or the number of steps between "
            "records."
        )
    for step in (steps.min(), steps.max()):
        _require_within_run(int(step), longest)
    return np.unique(steps[steps <= updates]).astype(int)


def named(record: Any) -> dict[str, Callable[..., Any]]:
    """The value of `record` as functions by name. One that was given without a name has its own."""
    if record is None:
        return {}
    pairs: list[tuple[Any, Any]] = []
    for given in record if isinstance(record, list | tuple) else [record]:
        pairs += given.items() if isinstance(given, Mapping) else [(_name_of(given), given)]
    if not pairs or not all(isinstance(name, str) and name and callable(f) for name, f in pairs):
        raise InputError(
            f"{spelled('record')} takes functions of the weights by name, such as "
            '{"norm": lambda theta: ...}.'
        )
    if len(functions := dict(pairs)) < len(pairs):
        raise InputError(f"Each function in {spelled('record')} needs a name of its own.")
    return functions


def traced(
    functions: Functions, problem: Problem, taken: Any = ("step",), pair: bool = True
) -> dict[str, Closure]:
    """The functions as JAX sees them now, or a refusal that names the one at fault.

    Args:
        taken: The other names in the curves.
        pair: Whether they take (W, b), and not W alone.
    """
    if clash := [name for name in functions if name in taken]:
        raise InputError(
            f"Curves have {clash[0]!r} anyway. Give that function in {spelled('record')} another "
            "name."
        )
    shapes = problem.weight_shape, (problem.outputs,)
    example = tuple(jax.ShapeDtypeStruct(shape, problem.dtype) for shape in shapes)
    weights = "the pair (W, b), with W" if pair else "the weights,"
    advice = (
        f"It gets {weights} of shape {shapes[0]}, must be written with jax.numpy, and returns a "
        "number or an array."
    )

    def closure(name: str, function: Callable[..., Any]) -> Closure:
        with blamed_on("recorded function", repr(name), advice), only_in(problem.dtype):
            return Closure.of(
                lambda both: jnp.asarray(function(both if pair else both[0])), example
            )

    return {name: closure(name, function) for name, function in functions.items()}


def _as_pair(problem: Problem, theta: Theta) -> Pair:
    if problem.origin is not None:
        theta = theta + jnp.asarray(problem.origin, theta.dtype)
    W, b = problem.split(theta)
    return W.T, jnp.zeros(problem.outputs, theta.dtype) if b is None else b


def _name_of(function: Any) -> str | None:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else None


def _concrete(steps: Any) -> np.ndarray:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(steps)):
        raise InputError(
            f"{spelled('record_at')} decides the shape of the curves, so it cannot be traced. "
            "Give it as a list or a NumPy array."
        )
    return np.asarray(steps)


def _require_within_run(step: int, updates: int) -> None:
    if not 0 <= step <= updates:
        raise InputError(
            f"{spelled('record_at')} has the step {step:,}, which is outside the run: that goes "
            f"from step 0 to step {updates:,}."
        )


def _require_minibatches(problem: Problem, solver: StochasticSolver) -> None:
    """Refuse a user's solver that has its own loop, as it would not stop within an epoch."""
    if solver.can_pause:
        return

    def step_until(last: Array, problem: Problem, solver: StochasticSolver) -> Theta:
        theta = jnp.zeros(problem.shape, problem.dtype)
        state = solver.refresh(problem, solver.init(problem, theta))
        part = solver.batches(problem, state.iteration)._replace(last=last)
        return solver.step(problem, state.replace(batches=part)).theta

    with solver.tracing(problem) as solver:
        program = jax.make_jaxpr(step_until)(np.int32(1), problem, solver).jaxpr
    if not any(read is program.invars[0] for step in program.eqns for read in step.invars):
        raise InputError(
            f"The solver {solver.name} does not take its minibatches from self.epoch(problem, "
            "state, ...), so it can be recorded only at the end of an epoch."
        )
