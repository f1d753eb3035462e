"""The runner of solvers with a tolerance: it takes a path's stages in turn, and saves its place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from softmax_jax.engine import snapshots
from softmax_jax.engine.extrapolation import next_starts
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.rounds import Rounds
from softmax_jax.engine.stage import Position, Stage
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.solvers.loop import Job


class Runner:
    """A path has a stage per penalty, and each starts from the one before it.

    Its members are folds. A single fit has one stage and one member.

    Args:
        stages: For each stage, a job per member.
        starts: Each member's first θ.
        name: That of its checkpoint.
        float32: Whether to try float32 products first.
        checked: As for `Stage`.

    Attributes:
        outcomes: For each stage that has ended, one per member.
        stage: The one in progress.
    """

    stage: Stage

    def __init__(
        self,
        stages: Sequence[Sequence[Job]],
        starts: Sequence[Float[np.ndarray, "k d"]],
        name: str,
        checkpoints: Checkpoints,
        float32: bool = False,
        checked: bool = True,
    ) -> None:
        self._stages, self._members, self._checked = stages, len(starts), checked
        self._name, self._checkpoints = name, checkpoints
        self.outcomes: list[list[Outcome]] = []
        if saved := checkpoints.load(name):
            self._restore(*saved)
        else:
            self._next_stage(Position(float32)).start(np.stack(starts))

    @property
    def finished(self) -> bool:
        """Whether the last stage has ended."""
        return len(self.outcomes) == len(self._stages)

    def finish(self, bar: tqdm) -> list[list[Outcome]]:
        """Take all the rounds that are left, and return each member's outcomes."""
        rounds = Rounds(self._stages[0][0].problem.pass_size * self._members)
        has_many_fits = len(self._stages) * self._members > 1
        bar.update(len(self.outcomes) * self._members)
        while not self.finished:
            has_ended = self.stage.take_round(rounds)
            _show(bar, self.stage, ended_fits=has_ended * self._members)
            if has_ended:
                self._end_stage()
            if self._checkpoints.due or (self.finished and has_many_fits):
                self._save()
        return [list(own) for own in zip(*self.outcomes, strict=True)]

    def _next_stage(self, position: Position) -> Stage:
        self.stage = Stage(self._stages[len(self.outcomes)], position, self._checked)
        return self.stage

    def _end_stage(self) -> None:
        ended = self.stage
        self.outcomes.append(ended.outcomes())
        if not self.finished:
            problems = [jobs[0].problem for jobs in self._stages[: len(self.outcomes) + 1]]
            position = Position(ended.position.float32, ended.position.enlargements)
            self._next_stage(position).start(next_starts(self.outcomes, problems), ended.run)

    def _save(self) -> None:
        if self._checkpoints.folder is None:
            return
        arrays = snapshots.packed_outcomes([one for stage in self.outcomes for one in stage])
        if self.finished:
            self._checkpoints.save(self._name, {}, arrays)
        else:
            header = {"position": vars(self.stage.position)}
            self._checkpoints.save(self._name, header, arrays | self.stage.snapshot())

    def _restore(self, header: dict[str, Any], arrays: snapshots.Arrays) -> None:
        ended, size = snapshots.unpacked_outcomes(arrays), self._members
        self.outcomes = [ended[first : first + size] for first in range(0, len(ended), size)]
        if not self.finished:
            self._next_stage(Position(**header["position"])).restore(arrays)


def _show(bar: tqdm, stage: Stage, ended_fits: int) -> None:
    if bar.disable:
        return
    if stage.history:
        steps, objective = len(stage.history), stage.history[-1][:, 1].max()
        hint = np.max(np.asarray(stage.run.progress.hint))
        text = f"step {steps}, objective {objective:.8g}, gap about {hint:.0e}"
        bar.set_postfix_str(text, refresh=False)
    bar.update(ended_fits)
