"""Where the data lives while it is fitted: on one device, across several, or in its file."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from softmax_jax.core.matrix.rows import Matrix, Stream
from softmax_jax.core.matrix.sparse import SparseValues
from softmax_jax.core.model_on_data import default_platform
from softmax_jax.core.problem import Problem
from softmax_jax.errors import InputError, spelled
from softmax_jax.runtime import hosts
from softmax_jax.runtime.buffers import in_buffers
from softmax_jax.runtime.devices import has_processor, named_device, run_devices, running_on
from softmax_jax.runtime.limits import machine_memory
from softmax_jax.runtime.streaming import RowSource, read_rows

CPU_BATCH_BYTES = 128e6  # Larger batches of trials are no faster on a CPU.
CHUNK_BYTES = 256e6
SPARSE_BLOCK_ROWS, SPARSE_BLOCK_CELLS = 32_768, 4_000_000
SMALL_CELLS = 1 << 20  # A sparse matrix this small, or a quarter full, is faster dense.


def memory_budget(max_memory: float | None) -> float:
    """The bytes that a run may take on each device: as asked, a card's, or half the machine's."""
    device = named_device() or jax.local_devices()[0]
    of_card = (device.memory_stats() or {}).get("bytes_limit")
    own = of_card or machine_memory()
    usual = of_card or own / 2  # JAX's limit for a card has left a quarter to others already.
    return _least_of_all_hosts(min(max_memory or usual, own))


def host_memory() -> float:
    """The bytes for work on the host that is left out if it does not fit: half the machine's.

    The user's budget has no say in that, because it must never change a result.
    """
    return _least_of_all_hosts(machine_memory() / 2)


def _least_of_all_hosts(size: float) -> float:
    """The least size on any host, as all hosts must make the same choices."""
    return float(hosts.joined(np.array([size], float)).min())


def batch_budget(max_memory: float | None) -> float:
    """The bytes for the weights and optimizer states of the trials that train at once."""
    budget = memory_budget(max_memory) / 4
    if default_platform() == "cpu":
        return min(budget, CPU_BATCH_BYTES)
    return budget * trial_devices()


def trial_devices() -> int:
    """How many devices share a batch's trials. It is 1 on several hosts, which split the rows."""
    return 1 if hosts.several() else len(run_devices())


def across_trials(tree: Any) -> Any:
    """Spread arrays over the devices along their leading axis, which is that of the trials."""
    return jax.device_put(tree, _sharding("devices") if trial_devices() > 1 else None)


def on_device(tree: Any) -> Any:
    """Send host arrays to the device once, instead of at every call. Device arrays stay put."""
    return jax.tree.map(lambda a: a if isinstance(a, jax.Array) else jax.device_put(a), tree)


def placed(
    problem: Problem,
    max_memory: float | None,
    *,
    for_trials: bool = False,
    buffered: bool = False,
) -> Problem:
    """Move a problem's X and y from the host to the devices of its platform.

    Args:
        for_trials: Whether each device is to run trials of its own on all rows. Otherwise the rows
            are spread over the devices.
        buffered: Whether dense rows on one device may lie in a larger buffer. That suits work
            which only makes passes, and does not depend on the number of rows.
    """
    X: Any = problem.X
    sparse = hasattr(X, "nnz")  # A SciPy matrix, recognised without importing SciPy.
    if sparse and math.prod(X.shape) <= max(SMALL_CELLS, 4 * X.nnz):
        problem, sparse = problem.replace(X=X.toarray()), False
    with running_on(problem.platform):
        parts = len(run_devices()) if hosts.several() or not for_trials else 1
        if sparse:
            matrix = _sparse(X, parts, problem.outputs)
        else:
            budget = memory_budget(max_memory)
            if buffered and parts == 1:
                problem = in_buffers(problem, budget / 4)
            matrix = _dense(problem.X, parts, budget)
        mesh = _sharding().mesh if parts > 1 else None
        return problem.replace(X=matrix, y=_everywhere(problem.y), mesh=mesh)


def _sparse(X: Any, parts: int, outputs: int) -> Matrix:
    rows = int(np.clip(SPARSE_BLOCK_CELLS // outputs, 256, SPARSE_BLOCK_ROWS))
    blocks = SparseValues.of(X, rows, parts)
    if parts == 1:
        return Matrix(_everywhere(blocks))
    return Matrix(jax.tree.map(lambda leaf: _spread(leaf.shape, leaf.__getitem__), blocks))


def _dense(X: Any, parts: int, budget: float) -> Matrix:
    """Dense rows on the devices, or streamed if they would take over half of the budget."""
    rows_each = math.ceil(len(X) / parts)
    readers = jax.local_device_count() if hosts.several() else len(run_devices())
    # CPU devices share one memory.
    copies = readers if default_platform() == "cpu" else 1
    values: Any
    if copies * rows_each * X.shape[1] * X.dtype.itemsize > budget / 2:
        _require_processor()
        values = Stream(RowSource(X, min(CHUNK_BYTES, budget / 8 / copies), readers))
    elif parts > 1:
        rows = np.arange(rows_each * parts)
        values = _spread((len(rows), X.shape[1]), lambda at: read_rows(X, rows[at[0]]))
    else:
        # A view, because JAX remembers the float32 form of an array that a user's jit has seen.
        values = _everywhere(np.asarray(X).view())
    return Matrix(values, dtype=np.result_type(X.dtype, np.float32))  # Wide integers need float64.


def _require_processor() -> None:
    if not has_processor():
        raise InputError(
            "The data must be streamed, which needs the processor among JAX's platforms. Import "
            "softmax_jax before JAX is first used, or add cpu to JAX_PLATFORMS, as in "
            f"JAX_PLATFORMS=cuda,cpu. A larger {spelled('max_memory')} may also hold the data."
        )


def _everywhere(tree: Any) -> Any:
    return jax.device_put(tree, _sharding() if trial_devices() > 1 else named_device())


def _spread(shape: tuple[int, ...], part: Callable[[Any], np.ndarray]) -> jax.Array:
    """An array cut along its first axis. A process makes only the parts for its own devices."""
    return jax.make_array_from_callback(shape, _sharding("devices"), part)


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(run_devices()), ("devices",)), PartitionSpec(*axes))
