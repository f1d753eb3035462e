"""The curves of a fit or a sweep: when they are recorded, and their rows in the result."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from softmax_jax.core.problem import Problem
from softmax_jax.design.design import Design, Strengths
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.programs import RANKED_COPIES
from softmax_jax.options import EpochOptions
from softmax_jax.runs.result import Table
from softmax_jax.runtime.limits import require_memory
from softmax_jax.solvers import StochasticSolver
from softmax_jax.solvers.stochastic import recording

PLACES = ("trial", "step", "epoch", "examples")
BYTES_PER_CELL = 200  # As a Python object, in the result and in its copy for the run folder.


class CurvePlan:
    """What is recorded during training, and at which steps.

    Making one refuses a step outside the longest run, and a function that cannot be traced. At
    each epoch's end the history has the usual scores already. At steps that the user chose, they
    are recorded like the user's own functions.

    Args:
        monitored: The rows that get the usual scores, by name. The first are training rows.
        problem: The training problem.
        solvers: The solver of each trial.
    """

    def __init__(
        self,
        design: Design,
        monitored: dict[str, Problem],
        problem: Problem,
        solvers: Sequence[StochasticSolver],
    ) -> None:
        assert isinstance(design.options, EpochOptions)
        self.design, self.monitored, self.problem = design, monitored, problem
        self._given = design.options.record_at
        self._scores = [f"{rows}_{metric.name}" for rows in monitored for metric in design.metrics]
        taken = *PLACES, *self._scores
        self.functions = recording.traced(recording.named(design.options.record), problem, taken)
        self._longest = max(solver.updates(problem) for solver in solvers)
        self._steps = functools.cache(self._steps_of)
        self._width = len(taken) + sum(one.result.size for one in self.functions.values())
        rows = sum(len(self.steps(solver)) for solver in solvers)
        require_memory(BYTES_PER_CELL * rows * self._width, "The curves", "Record fewer steps.")

    def steps(self, solver: StochasticSolver) -> np.ndarray:
        """The steps at which a solver's run is recorded."""
        return self._steps(solver.updates_per_epoch(self.problem), solver.updates(self.problem))

    def recorder(self, solver: StochasticSolver) -> recording.Recorder | None:
        """What records the curves on the device."""
        monitored = () if self._given is None else tuple(self.monitored.values())
        steps = self.steps(solver)
        return recording.Recorder.of(self.problem, solver, steps, self.functions, monitored)

    def bytes_per_trial(self, solver: StochasticSolver) -> int:
        """The curves' memory on the device. A metric such as AUC holds the outputs of all rows."""
        if self._given is None and not self.functions:
            return 0
        ranks = self._given is not None and any(metric.over_rows for metric in self.design.metrics)
        outputs = max(rows.rows for rows in self.monitored.values()) * self.problem.outputs
        cells = len(self.steps(solver)) * self._width + ranks * RANKED_COPIES * outputs
        return cells * self.problem.dtype.itemsize

    def rows(self, trial: int, solver: StochasticSolver, outcome: Outcome, history: Table) -> Table:
        """A row for each recorded step that a trial has reached."""
        per_epoch = solver.updates_per_epoch(self.problem)
        size = solver.rows_per_update(self.problem)
        steps = self.steps(solver)
        values = [curve.tolist() for curve in outcome.curves]
        table = []
        for place, step in enumerate(steps[steps <= len(history) * per_epoch].tolist()):
            epochs, rest = divmod(step, per_epoch)
            row = {"trial": trial, "step": step, "epoch": step / per_epoch}
            row["examples"] = epochs * self.problem.rows + rest * size
            if self._given is None:
                row |= {name: history[place][name] for name in self._scores}
            else:
                for name, scores in zip(self.monitored, values[0][place], strict=True):
                    row |= self.design.named_scores(name, scores)
            recorded = zip(self.functions, values[1:], strict=True)
            table.append(row | {name: own[place] for name, own in recorded})
        return table

    def details(self) -> dict[str, Any]:
        """What the report needs to know about the curves."""
        found = {"recorded": list(self.functions), "record_at": self._given is not None}
        return {name: value for name, value in found.items() if value}

    def _steps_of(self, per_epoch: int, updates: int) -> np.ndarray:
        return recording.recorded_steps(self._given, per_epoch, updates, self._longest)


def curve_settings(design: Design) -> dict[str, Any]:
    """What run.json records of the curves, so that a run with others is another run."""
    options, problem = design.options, design.problem(Strengths())
    assert isinstance(options, EpochOptions)
    functions = recording.traced(recording.named(options.record), problem)
    record = {name: function.fingerprint for name, function in functions.items()}
    steps = np.asarray(options.record_at).tolist()
    return {name: value for name, value in {"record": record, "record_at": steps}.items() if value}
