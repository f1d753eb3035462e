"""Passes over a matrix on the host, and samples of its rows. It may not fit in memory.

In a distributed run, each process reads only its own rows, and all get the whole result.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from softmax_jax.data.array_kinds import is_sparse, is_table
from softmax_jax.runtime import hosts
from softmax_jax.runtime.streaming import in_file

BLOCK_CELLS = 1 << 21  # About how many values `row_blocks` puts in a block.


def row_blocks(X: Any, width: int = 0, own: bool = False) -> Iterator[slice]:
    """Slices of rows small enough to convert, or to multiply into `width` outputs, at once.

    With `own`, they cover only this process's rows. There is always at least one slice.
    """
    rows = X.shape[0]
    cells = X.nnz // max(rows, 1) if is_sparse(X) else int(np.prod(X.shape[1:]))
    step = max(1, BLOCK_CELLS // max(1, cells + width))
    span = hosts.own_rows(rows) if own else range(rows)
    return (slice(start, min(start + step, span.stop)) for start in span[::step] or [span.stop])


def sum_over_blocks(function: Callable[[slice], Any], X: Any, width: int = 0) -> np.ndarray:
    """The sum of `function(rows)` over all blocks of rows. `width` is as in `row_blocks`."""
    return hosts.summed(np.asarray(sum(map(function, row_blocks(X, width, own=True)))))


def map_blocks(function: Callable[[slice], np.ndarray], X: Any, width: int = 0) -> np.ndarray:
    """The results for all blocks of rows, one after another."""
    return hosts.joined(np.concatenate([*map(function, row_blocks(X, width, own=True))]))


def spaced_rows(X: Any, count: int) -> Any:
    """At most `count` rows from all over a matrix. Each process reads those that it holds.

    One is drawn from each stretch of rows. Every second row, say, would miss one side of all pairs.
    """
    total = X.shape[0]
    step = math.ceil(total / count)
    if step == 1 and not in_file(X):
        return X
    starts = np.arange(0, total, step)
    rows = starts + np.random.default_rng(0).integers(np.minimum(step, total - starts))
    if not in_file(X):
        return X.iloc[rows] if is_table(X) else X[rows]
    own = hosts.own_rows(total)
    return hosts.joined(np.asarray(X[rows[(own.start <= rows) & (rows < own.stop)]]))


def in_proportion(weights: Float[np.ndarray, " m"], most: int) -> Int[np.ndarray, " r"]:
    """A fixed sample of rows for a chart, drawn in proportion to their weights."""
    random = np.random.default_rng(0)
    if np.ptp(weights) == 0:
        return np.sort(random.choice(len(weights), min(len(weights), most), replace=False))
    order = random.permutation(len(weights))
    marks = (np.arange(most) + 0.5) / most * weights.sum()
    return np.sort(order[np.searchsorted(np.cumsum(weights[order]), marks)])
