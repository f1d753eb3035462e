"""A second process that draws a run's report, and so can import Matplotlib while the run trains."""

import contextlib
import gc
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

PROGRAM = f"import {__name__} as painter; painter.wait_and_draw()"


@contextlib.contextmanager
def started() -> Iterator[Callable[[Path], bool]]:
    """Gives a function that has the report of a saved run drawn, and says whether that worked."""
    silent = subprocess.DEVNULL
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with subprocess.Popen(
        [sys.executable, "-P", "-c", PROGRAM],
        stdin=subprocess.PIPE,
        stdout=silent,
        stderr=silent,
        env=environment,
    ) as process:

        def draw(folder: Path) -> bool:
            process.communicate(os.fsencode(folder.resolve()))
            return process.returncode == 0

        try:
            yield draw
        finally:
            process.kill()


def wait_and_draw() -> None:
    """Draw for the folder named on stdin. If the command is killed first, none is named."""
    from softmax_jax.reports.page import redraw
    from softmax_jax.runs.files import load_run

    gc.freeze()
    if name := sys.stdin.buffer.read():
        folder = Path(os.fsdecode(name))
        redraw(load_run(folder), folder)
    # Every file is closed, and tidying up the modules would only keep the user waiting.
    os._exit(0)
