"""A problem's rows in buffers of a few capacities, so that all numbers of rows share programs.

A pass takes only the blocks that hold real rows. The rest of a buffer is zeros that are never
written or read, and so take none of the host's memory.
"""

import math
from typing import Any

import jax
import numpy as np

from softmax_jax.core.problem import Problem

# A pass costs a little for each row of the capacity, and a preconditioner is sized by it. That
# tells only beside a small problem, which has fewer rows if the model has many weights.
SMALL_CAPACITY, SMALL_CAPACITY_IF_WIDE, WIDE_WEIGHTS = 2048, 768, 8192
USUAL_CAPACITY, GROWTH = 32_768, 4
MOST_BYTES = 1e9  # Larger data is not copied. Its fit takes far longer than compiling does.
ALIGNMENT = 64  # On a processor, JAX shares an array that is so aligned, and copies any other.


def in_buffers(problem: Problem, most_bytes: float) -> Problem:
    """A problem with dense features on the host, in buffers if those fit into so many bytes."""
    arrays: list[Any] = [problem.X, problem.y, problem.offset]
    row_bytes = sum(map(_row_bytes, jax.tree.leaves(arrays)))
    rows = _capacity(problem.rows, math.prod(problem.shape))
    if rows * row_bytes > min(most_bytes, MOST_BYTES):
        return problem
    X, y, offset = jax.tree.map(lambda array: padded(array, rows), arrays)
    return problem.replace(X=X, y=y, offset=offset, filled=np.int32(problem.rows))


def with_weights(problem: Problem, weights: np.ndarray | None) -> Problem:
    """The problem with a weight for each real row.

    By default they are ones and not None, so that a refit shares the programs of its folds.
    """
    weights = np.ones(problem.real_rows) if weights is None else weights
    return problem.replace(weights=padded(np.asarray(weights, float), problem.rows))


def padded(array: np.ndarray, rows: int) -> np.ndarray:
    """An array with zeros after it, up to so many rows."""
    if len(array) == rows:
        return array
    size = rows * _row_bytes(array)
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % ALIGNMENT
    buffer = memory[first : first + size].view(array.dtype).reshape(rows, *array.shape[1:])
    buffer[: len(array)] = array
    return buffer


def trimmed(problem: Problem) -> Problem:
    """The problem with a capacity of at most twice its rows, for work with a value per row."""
    rows = max(SMALL_CAPACITY, 2 ** (int(problem.real_rows) - 1).bit_length())
    if problem.filled is None or rows >= problem.rows:
        return problem
    per_row = problem.y, problem.weights, problem.offset
    y, weights, offset = jax.tree.map(lambda array: np.asarray(array)[:rows], per_row)
    return problem.replace(y=y, weights=weights, offset=offset)


def _row_bytes(array: np.ndarray) -> int:
    return array.dtype.itemsize * math.prod(array.shape[1:])


def _capacity(rows: int, weights: int) -> int:
    small = SMALL_CAPACITY_IF_WIDE if weights >= WIDE_WEIGHTS else SMALL_CAPACITY
    capacity = small if rows <= small else USUAL_CAPACITY
    while capacity < rows:
        capacity *= GROWTH
    return capacity
