"""How many trials each core takes through an epoch. Every new size compiles its own programs."""

import math

from softmax_jax.core.matrix.rows import Stream
from softmax_jax.core.problem import Problem
from softmax_jax.runtime import threads
from softmax_jax.runtime.devices import run_devices

LEAST_WORKER_OUTPUTS = 64  # Narrower products lose more than another thread gains.
# The multiplications that take as long as compiling for a new size, which is a second.
COMPILING_WORK, ACCELERATED_COMPILING_WORK = 6e10, 3e13


def suits_threads(problem: Problem) -> bool:
    """One read of a stream serves all trials, and devices that talk must do so in one order."""
    is_local = len(run_devices()) == 1 and not problem.on_accelerator
    return is_local and not isinstance(problem.matrix.values, Stream)


def first_size(problem: Problem, trials: int, survivors: int) -> int:
    """The size for so many trials. If some are to be pruned, it also suits the survivors."""
    size = _equal_size(problem, trials)
    if not (survivors and suits_threads(problem)):
        return size
    least = math.ceil(LEAST_WORKER_OUTPUTS / problem.outputs)
    return min(size, max(least, _equal_size(problem, survivors)))


def size_after_pruning(problem: Problem, size: int, trials: int, epochs_left: int) -> int:
    """The same size as before, unless its empty places would cost more than new programs."""
    wasted = -trials % size * epochs_left * 2 * problem.pass_size
    compiling = ACCELERATED_COMPILING_WORK if problem.on_accelerator else COMPILING_WORK
    return size if wasted < compiling else _equal_size(problem, trials)


def _equal_size(problem: Problem, trials: int) -> int:
    most = min(trials, trials * problem.outputs // LEAST_WORKER_OUTPUTS)
    workers = max(1, min(most, threads.cores())) if suits_threads(problem) else 1
    return math.ceil(trials / workers)
