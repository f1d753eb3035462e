"""How a run ended."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.solvers.stopping import Progress, Status

FIRST_SCORE = 2  # The column of a history that has the training loss. The other scores follow.


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The end of one run, by any solver.

    Attributes:
        scores: The metrics on the training rows, if the stopping rule takes any.
        history: A row per step: the passes so far, the objective, and then any scores from
            `worker.epoch_scores`.
        curves: What its recorder took, with zeros for the steps that it did not reach.
    """

    theta: Float[np.ndarray, "k d"]
    status: Status
    objective: float
    gap: float
    scores: Float[np.ndarray, " metrics"]
    history: Float[np.ndarray, "steps columns"]
    curves: tuple[np.ndarray, ...] = ()

    def replace(self, **changes: Any) -> "Outcome":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def after(self, earlier: Float[np.ndarray, "steps 2"]) -> "Outcome":
        """This outcome as the end of a longer run, which began with the earlier steps."""
        passes = earlier[-1, 0] if len(earlier) else 0
        return self.replace(history=np.vstack([earlier, self.history + np.array([passes, 0])]))


def outcomes_of(
    thetas: Float[np.ndarray, "members k d"],
    progress: Progress,
    histories: Sequence[np.ndarray],
    curves: Sequence[np.ndarray] = (),
) -> list[Outcome]:
    """An outcome for each history. The progress of a single run may lack the axis of members."""
    fields = progress.status, progress.objective, progress.gap
    statuses, objectives, gaps = (np.ravel(np.asarray(field)).tolist() for field in fields)
    scores = np.atleast_2d(np.asarray(progress.scores, float))
    return [
        Outcome(
            thetas[i],
            Status(statuses[i]),
            objectives[i],
            gaps[i],
            scores[i],
            history,
            tuple(curve[i] for curve in curves),
        )
        for i, history in enumerate(histories)
    ]
