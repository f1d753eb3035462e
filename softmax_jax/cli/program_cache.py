"""JAX's cache of compiled programs on disk: private, bounded, and repaired when an entry breaks.

JAX writes an entry as two files, NAME-KEY-cache and NAME-KEY-atime, and neither atomically. So a
kill or a full disk can break one, and JAX never replaces it.
"""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from softmax_jax.runs.release import source_digest
from softmax_jax.runtime.cache import cache_folder
from softmax_jax.runtime.compilation import saved_traces
from softmax_jax.runtime.traces import Traces

CACHE_BYTES = 1 << 30
UNREADABLE_ENTRY = "Error reading persistent compilation cache entry for '(.+?)'"


def use_program_cache() -> None:
    """Cache in our own folder, unless the user has given JAX another."""
    own = cache_folder() / "compiled"
    if jax.config.values["jax_compilation_cache_dir"] is None and _private(own):
        jax.config.update("jax_compilation_cache_dir", str(own))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
    if folder := jax.config.values["jax_compilation_cache_dir"]:
        _replace_unreadable_entries(Path(folder))
        if jax.config.values["jax_compilation_cache_max_size"] != -1:
            _add_missing_times(Path(folder))


@contextlib.contextmanager
def saving_traces() -> Iterator[None]:
    """Keep traces in our own folder too, where the one device is a processor."""
    folder, traces = cache_folder() / "traces", None
    if jax.default_backend() == "cpu" and jax.device_count() == 1 and _private(folder):
        versions = [metadata.version(name) for name in ("jax", "jaxlib", "optax", "numpy")]
        settings = sorted(item for item in os.environ.items() if item[0].startswith("JAX_"))
        traces = Traces(folder, repr((source_digest(), versions, settings)))
    token = saved_traces.set(traces)
    try:
        yield
    finally:
        saved_traces.reset(token)


def _private(folder: Path) -> bool:
    """Create the folder, and check that only we can write to it: a writer could run code here."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        return False
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _add_missing_times(folder: Path) -> None:
    """Add missing atime files, since one stops all writing. JAX reads an empty one as long ago."""
    with contextlib.suppress(OSError):
        names = set(os.listdir(folder))
        wanted = {name[: -len("cache")] + "atime" for name in names if name.endswith("-cache")}
        for name in wanted - names:
            (folder / name).touch()


def _replace_unreadable_entries(folder: Path) -> None:
    """Delete each entry that JAX warns it cannot read, so that JAX saves a new one.

    The warning names only the function, so that function's other entries are deleted too.
    """
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if (found := re.match(UNREADABLE_ENTRY, str(message))) is None:
            show(message, *details, **more)
            return
        with contextlib.suppress(OSError):
            for entry in list(folder.iterdir()):
                if entry.name.startswith(f"{found[1]}-"):
                    entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", UNREADABLE_ENTRY)
    warnings.showwarning = remove_or_show
