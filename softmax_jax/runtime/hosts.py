"""Several machines in one run. JAX does the talking; without `connect`, there is only one."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from softmax_jax.errors import InputError, within

# A process that is silent for this long is taken for dead, and the others stop.
HEARTBEAT_SECONDS = 20
SLURM_PORTS = range(61_000, 65_535)  # Above those that Linux hands out by itself.
MOST_PROCESSES = 1_000_000
UNREACHABLE_NAME = (
    "This machine's host name does not resolve to an address that other machines can reach. On "
    "processors JAX exchanges arrays at that address, so a run on several machines may fail to "
    "connect. Map the name to the machine's network address in /etc/hosts."
)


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
    from softmax_jax.runtime import addresses

    other_machines = None
    if coordinator is None and processes is None and process_id is None:
        coordinator, processes, process_id = _slurm_step()
        other_machines = _slurm_hosts()[1:]
    if coordinator is None or processes is None or process_id is None:
        raise InputError(
            "A distributed run needs --coordinator HOST:PORT, --processes N and --process-id I."
        )
    within("processes", processes, 1, MOST_PROCESSES, whole=True)
    within("process_id", process_id, 0, processes, whole=True)
    coordinator = addresses.reachable(coordinator, other_machines if processes > 1 else [])
    if process_id == 0:
        addresses.require_free(coordinator)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    if processes > 1:
        # Only process 0 writes this cache. It would skip a compilation that the others, with no
        # disk in common, wait for it to join.
        jax.config.update("jax_enable_compilation_cache", False)
    jax.distributed.initialize(
        coordinator,
        int(processes),
        int(process_id),
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
    )
    if addresses.own_name_is_unreachable(coordinator) and jax.default_backend() == "cpu":
        warnings.warn(UNREACHABLE_NAME, stacklevel=2)


def _slurm_step() -> tuple[str, int, int]:
    """The coordinator's address, the number of processes, and this one's number.

    JAX's own detection would listen on every interface, and use one GPU of each host.
    """
    names = "JOB_ID", "STEP_ID", "STEP_NUM_TASKS", "PROCID"
    try:
        first = _slurm_hosts()[0]
        job, step, processes, own = (int(os.environ[f"SLURM_{name}"]) for name in names)
    except (LookupError, ValueError) as error:
        raise InputError(
            "This is not a Slurm job step. Start it with srun, or give --coordinator."
        ) from error
    return f"{first}:{SLURM_PORTS[(64 * job + step) % len(SLURM_PORTS)]}", processes, own


def _slurm_hosts() -> list[str]:
    """The step's first host and, if there are others, its last.

    The list is compressed, as in rack[1-2]-node[07,09-12],other.
    """
    nodes = os.environ["SLURM_STEP_NODELIST"]
    first = re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).split(",")[0]
    last = re.sub(r"\[[^]]*?(\d+)]", r"\1", nodes).split(",")[-1]
    return list(dict.fromkeys([first, last]))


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
