"""Successive halving (Jamieson and Talwalkar, 2016): when to stop trials, and which."""

import math
from collections.abc import Sequence

import numpy as np

from softmax_jax.engine.epoch_runner import EpochRunner
from softmax_jax.engine.monitor import Monitor
from softmax_jax.runs.result import Row
from softmax_jax.search.ranking import Ranking
from softmax_jax.search.sweeps.batches import TrialGroup

# A rung is an epoch after which settings are compared. They lie at these shares of all epochs.
RUNGS = (0.1, 0.3)
# A quarter of the settings go on. Among this many or fewer, half do.
FEW_SETTINGS = 8


def rungs(epochs: int) -> list[int]:
    """The epochs after which trials are stopped."""
    return sorted({math.ceil(round(share * epochs, 9)) for share in RUNGS} - {epochs})


def survivor_count(settings: int) -> int:
    """How many of the settings that reach a rung go on."""
    return math.ceil(settings / (2 if settings <= FEW_SETTINGS else 4))


def standing(
    setting: Row, histories: Sequence[np.ndarray], monitor: Monitor, ranking: Ranking
) -> tuple[float, ...]:
    """The key that a setting would rank by if its seeds ended with these histories."""
    scores = [monitor.scores(history) for history in histories]
    means = {name: sum(one[name] for one in scores) / len(scores) for name in scores[0]}
    status = "running" if math.isfinite(means["train_loss"]) else "diverged"
    return ranking.key(setting | means | {"status": status})


def stop_worst(
    group: TrialGroup, runners: Sequence[EpochRunner], epoch: int, ranking: Ranking
) -> None:
    """Stop the trials that end after this epoch, if any do. There is a runner for each seed.

    The choice depends on the histories alone, so a resumed sweep makes it again in the same way.
    """
    stopped = set(range(group.size)) if epoch == group.last_epoch else set()
    if epoch in group.rungs:
        keys = {}
        for place, setting in enumerate(group.trials[0]):
            histories = [runner.history_of(place)[:epoch] for runner in runners]
            if all(len(history) == epoch for history in histories):
                keys[place] = standing(setting, histories, runners[0].monitor, ranking)
        stopped = set(sorted(keys, key=keys.__getitem__)[survivor_count(len(keys)) :])
    for runner in runners:
        if stopped & set(runner.live):
            runner.drop(stopped)
