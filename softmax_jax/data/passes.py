"""Passes over a matrix on the host. In a distributed run, each process takes only its own rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from softmax_jax.data.blocks import row_blocks
from softmax_jax.runtime import hosts


def summed(function: Callable[[slice], Any], X: Any, width: int = 0) -> np.ndarray:
    """The sum of `function(rows)` over all blocks of rows. `width` is as in `row_blocks`."""
    return hosts.summed(np.asarray(sum(map(function, row_blocks(X, width, own=True)))))


def stacked(function: Callable[[slice], np.ndarray], X: Any, width: int = 0) -> np.ndarray:
    """The results for all blocks of rows, one after another."""
    return hosts.joined(np.concatenate([*map(function, row_blocks(X, width, own=True))]))
