"""OpenBLAS beside XLA, which calls it for factorisations."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

_counting = threading.Lock()
_holders: list[object] = []
_limit = contextlib.ExitStack()


@functools.cache
def prepare_lapack() -> None:
    """Make JAX find its LAPACK routines, without which a program from the disk would crash."""
    factor = jax.jit(functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False))
    factor.trace(np.eye(1, dtype=np.float32)).lower(lowering_platforms=("cpu",))


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    """Hold OpenBLAS to one thread.

    After a call its other threads spin for a while and keep XLA's from their cores, which makes a
    fit half as long again. The limit holds for the whole process, until its last holder is done.
    """
    with _counting:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1))
        _holders.append(None)
    try:
        yield
    finally:
        with _counting:
            _holders.pop()
            if not _holders:
                _limit.close()


@functools.cache
def _libraries() -> ThreadpoolController:
    prepare_lapack()
    return ThreadpoolController().select(internal_api="openblas")
