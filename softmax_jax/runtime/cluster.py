"""Joining several machines into one run."""

import os
import re
import warnings

import jax

from softmax_jax.errors import InputError, spelled, within
from softmax_jax.runtime import addresses

# A process that is silent for this long is taken for dead, and the others stop.
HEARTBEAT_SECONDS = 20
SLURM_PORTS = range(61_000, 65_535)  # Above those that Linux hands out by itself.
PORTS_PER_JOB = 64  # So that the steps of neighbouring jobs get different ports.
MOST_PROCESSES = 1_000_000
UNREACHABLE_NAME = (
    "This machine's host name does not resolve to an address that other machines can reach. On "
    "processors JAX exchanges arrays at that address, so a run on several machines may fail to "
    "connect. Map the name to the machine's network address in /etc/hosts."
)


def connect(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Join a run that is spread over several machines.

    Call it in every process, before any other use of JAX. JAX neither authenticates nor encrypts
    this traffic, so use a network that you trust.

    Args:
        coordinator: "HOST:PORT" of process 0, which listens on that address only. Leave out all
            three arguments under Slurm.
        processes: How many there are.
        process_id: This one's number, from 0.
    """
    other_machines = None
    if coordinator is None and processes is None and process_id is None:
        coordinator, processes, process_id = _slurm_step()
        other_machines = _slurm_hosts()[1:]
    if coordinator is None or processes is None or process_id is None:
        raise InputError(
            f"A distributed run needs {spelled('coordinator', 'HOST:PORT')}, "
            f"{spelled('processes')} and {spelled('process_id')}."
        )
    within("processes", processes, 1, MOST_PROCESSES, whole=True)
    within("process_id", process_id, 0, processes, whole=True)
    coordinator = addresses.reachable(coordinator, other_machines if processes > 1 else [])
    if process_id == 0:
        addresses.require_free(coordinator)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    if processes > 1:
        # Only process 0 writes this cache. With no shared disk it alone would find a program
        # there, and the others would wait for ever for it to join their compilation.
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
            f"This is not a Slurm job step. Start it with srun, or give {spelled('coordinator')}."
        ) from error
    port = SLURM_PORTS[(PORTS_PER_JOB * job + step) % len(SLURM_PORTS)]
    return f"{first}:{port}", processes, own


def _slurm_hosts() -> list[str]:
    """The step's first host and, if there are others, its last.

    The list is compressed, as in rack[1-2]-node[07,09-12],other.
    """
    nodes = os.environ["SLURM_STEP_NODELIST"]
    first = re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).split(",")[0]
    last = re.sub(r"\[[^]]*?(\d+)]", r"\1", nodes).split(",")[-1]
    return list(dict.fromkeys([first, last]))
