"""Where the data lives while it is fitted: on one device, across several, or in its file."""

import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from softmax_jax.core.matrix import Matrix, Stream
from softmax_jax.core.problem import Problem
from softmax_jax.core.sparse import SparseValues
from softmax_jax.data import hosts
from softmax_jax.data.dataset import is_sparse
from softmax_jax.data.limits import machine_memory
from softmax_jax.data.streaming import RowSource

CPU_TEAM_BYTES = 128e6  # Larger teams are no faster on a processor.
CHUNK_BYTES = 256e6
SPARSE_BLOCK_ROWS, SPARSE_BLOCK_CELLS = 32_768, 4_000_000
SMALL_CELLS = 1 << 20  # A sparse matrix this small, or a quarter full, is faster dense.


def memory_budget(max_memory: float | None) -> float:
    """The bytes that a run may take on each device: as asked, or half of what it has."""
    own = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or machine_memory()
    return min(max_memory or own / 2, own)


def team_budget(max_memory: float | None) -> float:
    """The bytes for the weights and optimizer states of the trials that train at once."""
    budget = memory_budget(max_memory) / 4
    return (
        min(budget, CPU_TEAM_BYTES) if jax.default_backend() == "cpu" else budget * trial_devices()
    )


def trial_devices() -> int:
    """Over how many devices a team's trials are spread. Several machines split the rows instead."""
    return 1 if hosts.several() else jax.device_count()


def across_trials(tree: Any) -> Any:
    """Arrays with a leading axis of trials, spread along it."""
    return jax.device_put(tree, _sharding("devices") if trial_devices() > 1 else None)


def placed(problem: Problem, for_trials: bool, max_memory: float | None) -> Problem:
    """A problem whose X and y are on the host, made ready for the solvers.

    Its rows are spread over all devices, unless each device is to run trials of its own on all
    of them. A matrix that would take over half of the budget is streamed.
    """
    X: Any = problem.X
    by_rows = jax.device_count() > 1 and (hosts.several() or not for_trials)
    if is_sparse(X) and math.prod(X.shape) <= max(SMALL_CELLS, 4 * X.nnz):
        X = X.toarray()
    everywhere = _sharding() if trial_devices() > 1 else None
    y, budget = jax.device_put(problem.y, everywhere), memory_budget(max_memory)
    if is_sparse(X):
        rows = int(np.clip(SPARSE_BLOCK_CELLS // problem.outputs, 256, SPARSE_BLOCK_ROWS))
        return problem.replace(X=Matrix(jax.device_put(SparseValues.of(X, rows), everywhere)), y=y)
    parts = jax.device_count() if by_rows else 1
    # Devices of a processor share its memory.
    copies = jax.local_device_count() if jax.default_backend() == "cpu" else 1
    source = RowSource(X, min(CHUNK_BYTES, budget / 8))
    if math.prod(X.shape) * X.dtype.itemsize * copies / parts > budget / 2:
        values: Any = Stream(source)
    elif by_rows:
        each = math.ceil(len(X) / parts)
        shape = each * parts, X.shape[1]
        values = jax.make_array_from_callback(
            shape,
            _sharding("devices"),
            lambda part: source.rows(part[0].start or 0 if part else 0, each),
        )
    else:
        # A view, because JAX remembers the float32 form of an array that a user's jit has seen.
        values = jax.device_put(np.asarray(X).view(), everywhere)
    exact = np.result_type(X.dtype, np.float32)  # Wide integers need float64.
    return problem.replace(
        X=Matrix(values, dtype=exact), y=y, mesh=_sharding().mesh if by_rows else None
    )


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), ("devices",)), PartitionSpec(*axes))
