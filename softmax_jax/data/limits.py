"""Sizes that get a quick refusal, before the memory is taken."""

import psutil

from softmax_jax.errors import InputError

MOST_CLASSES = 100_000
MOST_LEVELS = 1_000_000  # One-hot columns, over all categories.
MOST_TERMS = 100_000  # Of a polynomial expansion.
MOST_TRIALS = 1_000_000


def require_at_most(count: int, limit: int, what: str, way_out: str) -> None:
    """Refuse a count above its limit."""
    if count > limit:
        raise InputError(f"That would be {count:,} {what}; the limit is {limit:,}. {way_out}")


def machine_memory() -> int:
    """In bytes."""
    return psutil.virtual_memory().total


def require_memory(size: float, what: str, way_out: str = "") -> None:
    """Refuse something of `size` bytes that would take over half of this machine's memory."""
    total = machine_memory()
    if size > total / 2:
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB, which is over half of this machine's "
            f"{total / 1e9:,.1f} GB of memory. {way_out}".rstrip()
        )
