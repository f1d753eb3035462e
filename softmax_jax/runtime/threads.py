"""Independent programs on all the processor's cores.

XLA spreads a large product over the cores, but not a loop of small steps.
"""

import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import jax


def cores() -> int:
    """How many cores this process may use. Only Linux says if that is not all of them."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@functools.cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "softmax-jax")


def run_together(tasks: Sequence[Callable[[], None]], threaded: bool) -> None:
    """Run the tasks in turn or on threads, in the caller's contexts. A failure is raised."""
    # Python closes its pools of threads when the main one ends.
    if not (threaded and min(len(tasks), cores()) > 1 and threading.main_thread().is_alive()):
        for task in tasks:
            task()
        return
    settings = jax.config.values
    futures = [
        _workers().submit(contextvars.copy_context().run, _under, settings, task) for task in tasks
    ]
    try:
        for future in futures:
            future.result()
    finally:
        wait([future for future in futures if not future.cancel()])


def _under(settings: dict[str, Any], task: Callable[[], None]) -> None:
    """Contexts such as `jax.enable_x64` hold for one thread only, so they are entered again."""
    with contextlib.ExitStack() as stack:
        for name, own in jax.config.values.items():
            if own != settings.get(name, own):
                context = getattr(jax, name.removeprefix("jax_"), contextlib.nullcontext)
                stack.enter_context(context(settings[name]))
        task()
