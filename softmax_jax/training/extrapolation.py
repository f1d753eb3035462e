"""Where a path of penalties goes next: a better start than its last point."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from softmax_jax.core.penalty import Penalty

Theta = Float[np.ndarray, "*team k d"]
LONGEST_STRIDE = np.log(3.5)  # A parabola overshoots on a coarser grid.


def next_on_path(thetas: Sequence[Theta], penalties: Sequence[Penalty]) -> Theta:
    """From up to three solutions, and their penalties followed by the next one."""
    if len(thetas) == 1:
        return thetas[0]
    at = np.array(
        [sum(np.sum(s) for s in (p.l1, p.l2, p.strength) if s is not None) for p in penalties],
        float,
    )
    if penalties[0].l1 is None and not penalties[0].has_regulariser_prox and at.all():
        strides = -np.diff(np.log(at))
        if 0 < strides.max() <= min(LONGEST_STRIDE, 2 * strides.min()):
            return _polynomial(thetas, np.log(at))
    # A lasso path is straight until a weight reaches zero.
    (a, b, c), (before, last) = at[-3:], thetas[-2:]
    ahead = last + (last - before) * np.clip((c - b) / (b - a) if a != b else 0, 0, 1)
    return np.where(ahead * last > 0, ahead, 0)


def _polynomial(thetas: Sequence[Theta], at: Float[np.ndarray, " points"]) -> Theta:
    """The polynomial through the solutions, at the last of the places."""
    powers = np.vander(at - at[-1], len(thetas))
    return np.tensordot(np.linalg.solve(powers[:-1].T, powers[-1]), thetas, 1)
