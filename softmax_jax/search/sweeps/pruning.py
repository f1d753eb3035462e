"""Successive halving (Jamieson and Talwalkar, 2016): when to stop trials, and which."""

import math
from collections.abc import Sequence

import numpy as np

from softmax_jax.engine.epoch_runner import EpochRunner
from softmax_jax.engine.monitor import Monitor
from softmax_jax.runs.result import Row, Table
from softmax_jax.search.ranking import Ranking

RUNGS = (0.1, 0.3)  # Trials are compared after these shares of their epochs.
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
    return ranking.key(setting | means | {"status": "running"})


def worst(
    settings: Table, runners: Sequence[EpochRunner], epoch: int, monitor: Monitor, ranking: Ranking
) -> set[int]:
    """The places of the settings to stop after an epoch. There is a runner for each seed.

    The choice depends on the histories alone, so a resumed sweep makes it again in the same way.
    """
    keys = {}
    for place, setting in enumerate(settings):
        histories = [runner.history_of(place)[:epoch] for runner in runners]
        if all(len(history) == epoch for history in histories):
            keys[place] = standing(setting, histories, monitor, ranking)
    return set(sorted(keys, key=keys.__getitem__)[survivor_count(len(keys)) :])
