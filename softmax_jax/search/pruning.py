"""Successive halving (Jamieson and Talwalkar, 2016): when to stop trials, and which."""

import math
from collections.abc import Sequence

import numpy as np

from softmax_jax.training.epochs import Watcher
from softmax_jax.training.runner import Runner

RUNGS = (0.1, 0.3)  # Trials are compared after these shares of their epochs.
# A quarter of the settings go on. Among this many or fewer, half do.
FEW_SETTINGS = 8


def rungs(epochs: int) -> list[int]:
    """The epochs after which trials are stopped."""
    return sorted({math.ceil(round(share * epochs, 9)) for share in RUNGS} - {epochs})


def prune(runners: Sequence[Runner], epoch: int, watcher: Watcher) -> None:
    """Stop the settings that score worst at this epoch, on average over a runner for each seed.

    The choice depends on the histories alone, so a resumed sweep makes it again in the same way.
    """
    costs = {}
    for member in range(len(runners[0].starts)):
        histories = [runner.history_of(member)[:epoch] for runner in runners]
        if all(len(history) == epoch for history in histories):
            costs[member] = np.mean([watcher.cost_so_far(history) for history in histories])
    kept = math.ceil(len(costs) / (2 if len(costs) <= FEW_SETTINGS else 4))
    worst = set(sorted(costs, key=costs.__getitem__)[kept:])
    for runner in runners:
        if worst & set(runner.position.live):
            runner.drop(worst)
