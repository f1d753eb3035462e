"""Communication between the processes of a distributed run. Without `connect` there is one."""

import hashlib
import json
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from softmax_jax.errors import InputError


def several() -> bool:
    """Whether there are other processes."""
    jax = sys.modules.get("jax")  # Never import it here: predicting must work without JAX.
    return jax is not None and jax.distributed.is_initialized() and jax.process_count() > 1


def is_first() -> bool:
    """Whether this is the process that writes and prints."""
    return not several() or sys.modules["jax"].process_index() == 0


def own_rows(rows: int) -> range:
    """The rows that this process's devices hold."""
    if not several():
        return range(rows)
    import jax

    each = math.ceil(rows / jax.device_count())
    process = jax.process_index()
    places = [i for i, device in enumerate(jax.devices()) if device.process_index == process]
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
    """Refuse a run whose processes were given different data or options."""
    if not several():
        return
    own = {name: hashlib.sha256(repr(v).encode()).hexdigest() for name, v in values().items()}
    first, *others = map(json.loads, from_all(json.dumps(own).encode()))
    names = {n for other in others for n in first | other if first.get(n) != other.get(n)}
    if names:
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
