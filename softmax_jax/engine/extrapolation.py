"""A warm start for the next penalty on a path, extrapolated from the last solutions."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.engine.outcome import Outcome
from softmax_jax.solvers.stopping import Status

Theta = Float[np.ndarray, "*batch k d"]
LONGEST_STRIDE = np.log(3.5)  # A parabola overshoots on a coarser grid.
LOOSE_GAP = 1e-4


def next_starts(
    stages: Sequence[Sequence[Outcome]], problems: Sequence[Problem]
) -> Float[np.ndarray, "members k d"]:
    """Where each member's next optimum may be. A member that has diverged starts at 0.

    Args:
        stages: The members' outcomes under each penalty so far.
        problems: Those of the stages, followed by the next one.
    """
    # Extrapolated thresholds between ordered classes could cross.
    recent = stages[-1:] if problems[0].shared_weights else stages[-3:]
    thetas = [np.stack([one.theta for one in stage]) for stage in recent]
    penalties = [problem.penalty for problem in problems[-len(recent) - 1 :]]
    lost = np.any([[one.status == Status.DIVERGED for one in stage] for stage in recent], axis=0)
    loose = any(one.gap > LOOSE_GAP * abs(one.objective) for one in recent[-1])
    return np.where(lost[:, None, None], 0, next_on_path(thetas, penalties, loose))


def next_on_path(
    thetas: Sequence[Theta], penalties: Sequence[Penalty], loose: bool = False
) -> Theta:
    """Extrapolate up to three solutions. `penalties` holds theirs, followed by the next one.

    A parabola would magnify the errors of `loose` solutions, so through them it bends half as much.
    """
    if len(thetas) == 1:
        return thetas[0]
    strengths = np.array([_total_strength(penalty) for penalty in penalties], float)
    smooth = penalties[0].l1 is None and not penalties[0].has_regulariser_prox
    if smooth and strengths.all():
        strides = -np.diff(np.log(strengths))
        if 0 < strides.max() <= min(LONGEST_STRIDE, 2 * strides.min()):
            curve = _polynomial(thetas, np.log(strengths))
            return (
                (curve + _polynomial(thetas[-2:], np.log(strengths[-3:]))) / 2 if loose else curve
            )
    # A lasso path is straight until a weight reaches zero.
    a, b, c = strengths[-3:]
    before, last = thetas[-2:]
    ahead = last + (last - before) * np.clip((c - b) / (b - a) if a != b else 0, 0, 1)
    return np.where(ahead * last > 0, ahead, 0)


def _total_strength(penalty: Penalty) -> float:
    parts = [np.sum(s) for s in (penalty.l1, penalty.l2, penalty.strength) if s is not None]
    return float(np.sum(parts))


def _polynomial(thetas: Sequence[Theta], at: Float[np.ndarray, " points"]) -> Theta:
    """The polynomial through the solutions at `at[:-1]`, evaluated at `at[-1]`."""
    powers = np.vander(at - at[-1], len(thetas))
    return np.tensordot(np.linalg.solve(powers[:-1].T, powers[-1]), thetas, 1)
