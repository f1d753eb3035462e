"""The run folder: claimed by one run and one process, and resumable at any moment."""

import contextlib
import contextvars
import dataclasses
import io
import json
import platform
import shutil
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from softmax_jax.runtime import hosts
from softmax_jax.data.dataset import Dataset
from softmax_jax.runs.claim import CHECKPOINTS, claimed, folder_for, without_rows
from softmax_jax.runs.identity import described
from softmax_jax.runs.release import other_release_note, release_of, this_release
from softmax_jax.runs.result import RUN_FILE, Result, load_run, restored_run, save_result
from softmax_jax.models.storage import (
    plain,
    read_arrays,
    read_json,
    unless_damaged,
    write_arrays,
)

# Checkpoints are at least this far apart, and take at most a twentieth of the time.
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 1.0, 0.05

# The command line that started the run, if one did.
command_line: contextvars.ContextVar[str | None] = contextvars.ContextVar("command", default=None)


class Checkpoints:
    """Named snapshots of unfinished work. Without a folder, none are kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self._next = time.monotonic() + CHECKPOINT_SECONDS

    @property
    def due(self) -> bool:
        """Whether enough work has been done since the last one."""
        return self.folder is not None and hosts.is_first() and time.monotonic() >= self._next

    def save(self, name: str, header: dict[str, Any], arrays: dict[str, Any]) -> None:
        """Replace the snapshot of this name."""
        if self.folder is not None and hosts.is_first():
            began = time.monotonic()
            self.folder.mkdir(exist_ok=True)
            checksum = {"checksum": _checksum(header, arrays)}
            write_arrays(self.folder / f"{name}.npz", header | checksum, arrays)
            now = time.monotonic()
            self._next = now + max(CHECKPOINT_SECONDS, (now - began) / CHECKPOINT_SHARE)

    def load(self, name: str) -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
        """The snapshot of this name, if there is a whole one. Otherwise its work is done again."""
        saved = self.folder and unless_damaged(read_arrays, self.folder / f"{name}.npz")
        if not saved:
            return None
        header, arrays = saved
        return saved if header.pop("checksum", None) == _checksum(header, arrays) else None


def _checksum(header: dict[str, Any], arrays: dict[str, Any]) -> int:
    """The archive's own checksums would miss an array that is absent or cut short."""
    checksum = zlib.crc32(json.dumps(plain(header)).encode())
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.ravel().data, checksum)
    return checksum


def recorded(
    kind: str,
    data: Dataset,
    settings: dict[str, Any],
    out: str | Path | None,
    work: Callable[[Checkpoints], Result],
) -> Result:
    """Do the work, or what is left of it, and save its result in the folder `out`.

    "{id}" in `out` stands for a name made from the command, the data, the settings and the
    release.
    """
    device = jax.devices()[0]
    run: dict[str, Any] = {
        "kind": kind,
        "command": command_line.get(),
        "settings": without_rows(described(settings)),
        "data": {"name": data.name, "rows": len(data)},
        "device": f"{device.device_kind} × {jax.device_count()}",
    }
    hosts.require_same(
        lambda: run["settings"] | {"command": kind, "--out": out is None, "release": this_release()}
    )
    if out is None:
        return _finished(work(Checkpoints()), run, None)
    run["data"] = {"name": data.name, "rows": len(data), "fingerprint": data.fingerprint()}
    versions = {name: metadata.version(name) for name in ("jax", "jaxlib", "optax", "numpy")}
    version, run["source"] = this_release()
    run["versions"] = {"softmax_jax": version, "python": platform.python_version(), **versions}
    folder = folder_for(out, run)
    with contextlib.ExitStack() as stack:
        hosts.agreed(lambda: hosts.is_first() and stack.enter_context(claimed(folder, run)))
        if hosts.several():
            folder = stack.enter_context(_mirrored(folder))
        result = _completed(folder, work)
        return result if hosts.is_first() else dataclasses.replace(result, folder=None)


def _completed(folder: Path, work: Callable[[Checkpoints], Result]) -> Result:
    """The result in a claimed folder, computed now if it is not all there."""
    run = read_json(folder / RUN_FILE)
    if release_of(run) != this_release():
        theirs = load_run(folder)
        return dataclasses.replace(theirs, notes=[*theirs.notes, other_release_note(run)])
    if (result := restored_run(folder)) is None:
        result = _finished(work(Checkpoints(folder / CHECKPOINTS)), run, folder)
        save_result(result, folder)
    shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
    return result


@contextlib.contextmanager
def _mirrored(folder: Path) -> Iterator[Path]:
    """The first process's folder; for the others a passing copy, so they need share no disk with
    it.
    """
    packed = io.BytesIO()
    if hosts.is_first():
        with zipfile.ZipFile(packed, "w") as archive:
            for file in (*folder.glob("*.json"), *folder.glob("**/*.npz")):
                archive.write(file, file.relative_to(folder))
    received = hosts.from_all(packed.getvalue())[0]
    with tempfile.TemporaryDirectory() as copy, zipfile.ZipFile(io.BytesIO(received)) as archive:
        if not hosts.is_first():
            archive.extractall(copy)
        yield folder if hosts.is_first() else Path(copy)


def _finished(result: Result, run: dict[str, Any], folder: Path | None) -> Result:
    """The result exactly as it would come back from a folder."""
    fields = {name: plain(getattr(result, name)) for name in ("summary", "tables", "details")}
    return dataclasses.replace(
        result, run=run, folder=folder, notes=list(dict.fromkeys(result.notes)), **fields
    )
