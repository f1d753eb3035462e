"""Rounds of steps, short enough that the host can show progress and obey Ctrl-C between them.

Where a round ends never changes a result.
"""

import time

import jax
import numpy as np
from jaxtyping import Float

from softmax_jax.engine import programs
from softmax_jax.runtime import hosts
from softmax_jax.solvers.loop import Batch, Run

# Every round allocates the solver's state anew, so with many unknowns rounds are longer.
ROUND_SECONDS, LONGEST_ROUND_SECONDS, UNKNOWNS_PER_SECOND = 0.5, 4, 500_000
# The length of a first round, which has no timing to go by, and of every round on several
# machines, whose clocks differ.
SMALL_PASS, FIRST_SMALL_ROUND, FIRST_LARGE_ROUND, DISTRIBUTED_ROUND = 1e6, 64, 2, 4


class Rounds:
    """Gives each round as many steps as the pace of the round before allows.

    Args:
        pass_size: The multiplications in one product of all members with all rows.
    """

    def __init__(self, pass_size: int) -> None:
        self._steps = FIRST_SMALL_ROUND if pass_size < SMALL_PASS else FIRST_LARGE_ROUND

    def take(
        self, batch: Batch, run: Run
    ) -> tuple[Run, Float[np.ndarray, "steps members 2"], bool]:
        """The runs after a round, their rows of history, and whether a check is due."""
        if programs.is_stale(run):
            run = jax.block_until_ready(programs.refresh(batch, run))
        steps = DISTRIBUTED_ROUND if hosts.several() else self._steps
        began, first = time.monotonic(), int(run.state.iteration)
        run, ring, due = programs.advance(batch, run, np.int32(first + steps))
        taken = np.arange(first, int(run.state.iteration))
        pace = (time.monotonic() - began) / max(len(taken), 1)
        seconds = max(run.state.theta.size / UNKNOWNS_PER_SECOND, ROUND_SECONDS)
        affordable = min(seconds, LONGEST_ROUND_SECONDS) / (pace + 1e-9)
        self._steps = int(np.clip(affordable, 1, programs.MOST_ROUND_STEPS))
        return run, np.asarray(ring).reshape(len(ring), -1, 2)[taken % len(ring)], due
