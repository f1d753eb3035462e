"""The runner of solvers with a tolerance: it takes a path's stages in turn, and saves its place."""

from collections.abc import Sequence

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


def run_stages(
    stages: Sequence[Sequence[Job]],
    starts: Sequence[Float[np.ndarray, "k d"]],
    name: str,
    checkpoints: Checkpoints,
    bar: tqdm,
    float32: bool = False,
    checked: bool = True,
) -> list[list[Outcome]]:
    """Each member's outcome in each stage. A checkpoint of this name is taken up, if there is one.

    A path has a stage per penalty, and each stage starts from the one before it. Its members step
    together, as the folds of a cross-validation do. A single fit has one stage and one member.

    Args:
        stages: For each stage, a job per member.
        starts: Each member's first θ.
        float32: Whether to try float32 products first.
        checked: As for `Stage`.
    """
    members = len(starts)
    header, saved = checkpoints.load(name) or ({}, {})
    outcomes = snapshots.unpacked_outcomes(saved)
    ended = [outcomes[first : first + members] for first in range(0, len(outcomes), members)]
    bar.update(len(outcomes))
    rounds, stage = Rounds(stages[0][0].problem.pass_size * members), None
    for jobs in stages[len(ended) :]:
        if stage is None:
            position = Position(**header["position"]) if saved else Position(float32)
            stage = Stage(jobs, position, checked, np.stack(starts), saved=saved)
        else:
            thetas = next_starts(ended, [own[0].problem for own in stages[: len(ended) + 1]])
            position = Position(stage.position.float32, stage.position.enlargements)
            stage = Stage(jobs, position, checked, thetas, earlier=stage.run)
            _save_if_due(checkpoints, name, ended, stage)
        while not stage.take_round(rounds):
            _show(bar, stage, ended_fits=0)
            _save_if_due(checkpoints, name, ended, stage)
        _show(bar, stage, ended_fits=members)
        ended.append(stage.outcomes())
    has_many_fits = len(stages) * members > 1
    if stage and checkpoints.folder and (checkpoints.due or has_many_fits):
        checkpoints.save(name, {}, _packed(ended))
    return [list(own) for own in zip(*ended, strict=True)]


def _save_if_due(
    checkpoints: Checkpoints, name: str, ended: list[list[Outcome]], stage: Stage
) -> None:
    if checkpoints.folder and checkpoints.due:
        header = {"position": vars(stage.position)}
        checkpoints.save(name, header, _packed(ended) | stage.snapshot())


def _packed(ended: list[list[Outcome]]) -> snapshots.Arrays:
    return snapshots.packed_outcomes([outcome for stage in ended for outcome in stage])


def _show(bar: tqdm, stage: Stage, ended_fits: int) -> None:
    if bar.disable:
        return
    if stage.history:
        steps, objective = len(stage.history), stage.history[-1][:, 1].max()
        hint = np.max(np.asarray(stage.run.progress.hint))
        text = f"step {steps}, objective {objective:.8g}, gap about {hint:.0e}"
        bar.set_postfix_str(text, refresh=False)
    bar.update(ended_fits)
