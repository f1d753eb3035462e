"""Several machines in one run. JAX does the talking; without `connect`, there is only one."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from softmax_jax.errors import InputError, within

# A process that is silent for this long is taken for dead, and the others stop.
HEARTBEAT_SECONDS = 20
SLURM_PORTS = range(61_000, 65_535)  # Above those that Linux hands out by itself.


def connect(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Join a distributed run. Call it in every process, before any other use of JAX.

    JAX neither authenticates nor encrypts this traffic, so use a network that you trust.

    Args:
        coordinator: "HOST:PORT" of process 0, which listens on that address only. Leave out all
            three arguments under Slurm.
        processes: How many there are.
        process_id: This one's number, from 0.
    """
    if coordinator is None and processes is None and process_id is None:
        coordinator, processes, process_id = _slurm_step()
    if (
        coordinator is None
        or processes is None
        or process_id is None
        or not coordinator.rpartition(":")[2].isdigit()
    ):
        raise InputError(
            "A distributed run needs --coordinator HOST:PORT, --processes N and --process-id I."
        )
    within("process_id", process_id, 0, processes, whole=True)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
    )


def _slurm_step() -> tuple[str, int, int]:
    """The coordinator's address, the number of processes, and this one's number.

    JAX's own detection would listen on every interface, and use one GPU of each host.
    """
    if "SLURM_STEP_NODELIST" not in os.environ:
        raise InputError("This is not a Slurm job step. Start it with srun, or give --coordinator.")
    # The list is compressed, as in rack[1-2]-node[07,09-12],other.
    first = re.sub(r"\[(\d+)[^]]*]", r"\1", os.environ["SLURM_STEP_NODELIST"]).split(",")[0]
    names = "JOB_ID", "STEP_ID", "STEP_NUM_TASKS", "PROCID"
    job, step, processes, own = (int(os.environ[f"SLURM_{name}"]) for name in names)
    return f"{first}:{SLURM_PORTS[(64 * job + step) % len(SLURM_PORTS)]}", processes, own


def several() -> bool:
    """Whether there are other processes."""
    return jax.distributed.is_initialized() and jax.process_count() > 1


def is_first() -> bool:
    """Whether this is the process that writes and prints."""
    return not several() or jax.process_index() == 0


def own_rows(rows: int) -> range:
    """The rows that this process's devices hold."""
    if not several():
        return range(rows)
    each = -(-rows // jax.device_count())
    places = [
        i for i, device in enumerate(jax.devices()) if device.process_index == jax.process_index()
    ]
    return range(min(places[0] * each, rows), min((places[-1] + 1) * each, rows))


def from_all(message: bytes) -> list[bytes]:
    """Every process's message, in order."""
    if not several():
        return [message]
    from jax.experimental.multihost_utils import process_allgather

    sizes = process_allgather(np.uint32(len(message)))
    padded = np.frombuffer(message.ljust(max(sizes.max(), 1)), np.uint8)
    return [
        row[:size].tobytes() for row, size in zip(process_allgather(padded), sizes, strict=True)
    ]


def joined(part: np.ndarray) -> np.ndarray:
    """Every process's rows, in order."""
    if not several():
        return part
    whole = bytearray().join(from_all(part.tobytes()))
    return np.frombuffer(whole, part.dtype).reshape(-1, *part.shape[1:])


def summed(part: np.ndarray) -> np.ndarray:
    """The sum of every process's array."""
    return joined(part[None]).sum(axis=0)


def require_same(values: Callable[[], dict[str, Any]]) -> None:
    """Refuse a run whose processes were given different things. Its result would mean nothing."""
    if not several():
        return
    own = {name: hashlib.sha256(repr(v).encode()).hexdigest() for name, v in values().items()}
    first, *others = map(json.loads, from_all(json.dumps(own).encode()))
    if names := {n for other in others for n in first | other if first.get(n) != other.get(n)}:
        raise InputError(
            f"The processes differ in {', '.join(sorted(names))}. Give each the same options and "
            "the whole data; it picks out its own rows."
        )


def agreed(check: Callable[[], object]) -> None:
    """Run a check in every process. If it refuses the input in one, it does so in all."""
    if not several():
        check()
        return
    complaint = ""
    try:
        check()
    except InputError as error:
        complaint = str(error)
    if complaints := [message.decode() for message in from_all(complaint.encode()) if message]:
        raise InputError(complaints[0])
