"""Limits on sizes, which are checked before the memory is allocated."""

import functools
import re
from pathlib import Path

import psutil

from softmax_jax.errors import InputError, spelled, within

MOST_CLASSES = 100_000
MOST_LEVELS = 1_000_000  # One-hot columns, over all categories.
MOST_TERMS = 100_000  # Of a polynomial expansion.
MOST_TRIALS = 1_000_000
LEAST_BYTES = 1e5  # The smallest memory budget that is accepted.
OWN_GROUPS = Path("/proc/self/cgroup")
CONTROL_GROUPS = Path("/sys/fs/cgroup")


def require_at_most(count: int, limit: int, what: str, way_out: str) -> None:
    """Refuse a count above its limit."""
    if count > limit:
        raise InputError(f"That would be {count:,} {what}; the limit is {limit:,}. {way_out}")


def in_bytes(name: str, size: float | str) -> float:
    """Parse the option `name`, which is a number of bytes or text such as 500MB or 8GiB."""
    if isinstance(size, str):
        if not (parts := re.fullmatch(r"(\d+\.?\d*) ?(?:([kmgt])(i?))?b?", size.strip().lower())):
            raise InputError(f"{spelled(name)} must be a size such as 500MB or 8GB, not {size!r}.")
        number, prefix, binary = parts.groups()
        power = 1 + "kmgt".index(prefix) if prefix else 0
        size = float(number) * (1024 if binary else 1000) ** power
    within(f"{spelled(name)}, in bytes,", size, LEAST_BYTES)
    return size


@functools.cache
def machine_memory() -> int:
    """The machine's memory in bytes, or on Linux the limit of a container or a Slurm job."""
    sizes = [psutil.virtual_memory().total]
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # Versions 1 and 2.
        own = Path(group.lstrip("/"))
        files = (CONTROL_GROUPS / controller / folder / name for folder in (own, *own.parents))
        limits = (file.read_text().strip() for file in files if file.exists())
        sizes += [int(limit) for limit in limits if limit.isdigit()]
    return min(sizes)


def require_memory(size: float, what: str, way_out: str = "") -> None:
    """Refuse something of `size` bytes that would take over half of this machine's memory."""
    total = machine_memory()
    if size > total / 2:
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB, which is over half of this machine's "
            f"{total / 1e9:,.1f} GB of memory. {way_out}".rstrip()
        )
