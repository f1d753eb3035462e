"""Successive halving (Jamieson and Talwalkar, 2016): when to stop trials, and which."""

import math
from collections.abc import Sequence

from softmax_jax.search.ranking import Ranking
from softmax_jax.training.epochs import Watcher
from softmax_jax.training.runner import Runner

RUNGS = (0.1, 0.3)  # Trials are compared after these shares of their epochs.
# A quarter of the settings go on. Among this many or fewer, half do.
FEW_SETTINGS = 8


def rungs(epochs: int) -> list[int]:
    """The epochs after which trials are stopped."""
    return sorted({math.ceil(round(share * epochs, 9)) for share in RUNGS} - {epochs})


def prune(runners: Sequence[Runner], epoch: int, watcher: Watcher, ranking: Ranking) -> None:
    """Stop the settings that would rank worst if they ended now. There is a runner for each seed.

    The choice depends on the histories alone, so a resumed sweep makes it again in the same way.
    """
    keys = {}
    for member in range(len(runners[0].starts)):
        histories = [runner.history_of(member)[:epoch] for runner in runners]
        if all(len(history) == epoch for history in histories):
            scores = [watcher.scores(history) for history in histories]
            means = {name: sum(one[name] for one in scores) / len(scores) for name in scores[0]}
            keys[member] = ranking.key(means | {"status": "running"})
    kept = math.ceil(len(keys) / (2 if len(keys) <= FEW_SETTINGS else 4))
    worst = set(sorted(keys, key=keys.__getitem__)[kept:])
    for runner in runners:
        if worst & set(runner.position.live):
            runner.drop(worst)
