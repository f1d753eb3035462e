"""Keeps a user's NumPy arrays usable both with and without JAX's `x64` flag.

JAX 0.10 remembers how it converted an array for as long as some trace holds the result, and reuses
that under either flag. `fit` sets the flag. So an array that a user's function reads, in their own
code and in ours, would have the wrong type in whichever came second, and raise an obscure error.
"""

import contextlib
import contextvars
import gc
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

_watched = contextvars.ContextVar[dict[int, np.ndarray] | None]("watched", default=None)


@contextlib.contextmanager
def allowing_float64() -> Iterator[None]:
    """Set the flag for a while, and then make JAX forget the conversions that were watched."""
    if jax.config.values["jax_enable_x64"]:
        yield
        return
    held: dict[int, np.ndarray] = {}  # While one is held, all traces share it.
    token = _watched.set(held)
    try:
        with jax.enable_x64(True):
            yield
    finally:
        _watched.reset(token)
        left = weakref.WeakValueDictionary(held)
        held.clear()
        if left:
            gc.collect()
        if left:  # It was not mere garbage, so one of JAX's caches holds it.
            forget_all()


def watch(constants: Iterable[Any]) -> None:
    """Note those constants of a user's function that are NumPy arrays, converted in 64 bits."""
    if (held := _watched.get()) is not None:
        arrays = (one for one in constants if isinstance(one, np.ndarray))
        held |= {id(one): one for one in arrays if one.ndim and one.itemsize == 8}


def forget_all() -> None:
    """Make JAX forget every conversion. The user's own jitted functions then compile again."""
    jax.clear_caches()
    gc.collect()
