"""Progress bars on stderr, which appear only once a task has taken a second."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator
from typing import Any

from softmax_jax.runtime import hosts

_wanted: contextvars.ContextVar[bool | None] = contextvars.ContextVar("progress", default=None)


@contextlib.contextmanager
def showing_progress(wanted: bool | None) -> Iterator[None]:
    """Decide whether the bars of a block are shown. With None, they are on a terminal.

    Of several processes, only the first shows any.
    """
    token = _wanted.set(hosts.is_first() and wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


def bar(description: str, steps: Any = None, bar_format: str | None = None) -> Any:
    """A tqdm bar, over `steps` if there are any. In a log it is redrawn seldom, and stays."""
    from tqdm import tqdm

    on_terminal = sys.stderr.isatty()
    return tqdm(
        steps,
        desc=description,
        disable=not (on_terminal if _wanted.get() is None else _wanted.get()),
        delay=1,
        leave=not on_terminal,
        mininterval=0.2 if on_terminal else 10,
        bar_format=bar_format,
    )
