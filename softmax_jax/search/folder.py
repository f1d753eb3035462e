"""The run folder: claimed by one run and one process, and resumable at any moment."""

import contextlib
import contextvars
import dataclasses
import hashlib
import io
import json
import platform
import re
import shutil
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from softmax_jax.data import hosts
from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import InputError, opened
from softmax_jax.search.identity import described
from softmax_jax.search.result import RESULTS_FILE, RUN_FILE, Result, load_run, save_result
from softmax_jax.search.storage import (
    UNFINISHED,
    plain,
    read_arrays,
    read_json,
    write_arrays,
    write_json,
)
from softmax_jax.version import VERSION

LOCK_FILE, CHECKPOINTS = ".lock", "checkpoints"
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
            write_arrays(self.folder / f"{name}.npz", header, arrays)
            now = time.monotonic()
            self._next = now + max(CHECKPOINT_SECONDS, (now - began) / CHECKPOINT_SHARE)

    def load(self, name: str) -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
        """The snapshot of this name, if there is one."""
        if self.folder is None or not (path := self.folder / f"{name}.npz").exists():
            return None
        with opened(path):
            return read_arrays(path)


def recorded(
    kind: str,
    data: Dataset,
    settings: dict[str, Any],
    out: str | Path | None,
    work: Callable[[Checkpoints], Result],
) -> Result:
    """Do the work, or what is left of it, and save its result in the folder `out`.

    "{id}" in `out` stands for a name made from the command, the data and the settings.
    """
    device = jax.devices()[0]
    run = {
        "kind": kind,
        "command": command_line.get(),
        "settings": described(settings),
        "data": {"name": data.name, "rows": len(data)},
        "device": f"{device.device_kind} × {jax.device_count()}",
    }
    hosts.require_same(lambda: described(settings) | {"command": kind, "--out": out is None})
    if out is None:
        return _finished(work(Checkpoints()), run, None)
    run["data"] = {"name": data.name, "rows": len(data), "fingerprint": data.fingerprint()}
    versions = {name: metadata.version(name) for name in ("jax", "jaxlib", "optax", "numpy")}
    run["versions"] = {"softmax_jax": VERSION, "python": platform.python_version(), **versions}
    digest = hashlib.sha256(json.dumps(_identity(run), sort_keys=True).encode()).hexdigest()
    stem = re.sub(r"\W+", "-", Path(data.name).name.split(".")[0])[:40]
    folder = Path(str(out).replace("{id}", f"{kind}-{stem}-{digest[:8]}")).expanduser()
    with contextlib.ExitStack() as stack:
        hosts.agreed(lambda: hosts.is_first() and stack.enter_context(_claimed(folder, run)))
        if hosts.several():
            folder = stack.enter_context(_mirrored(folder))
        if (folder / RESULTS_FILE).exists():
            result = load_run(folder)
        else:
            result = _finished(
                work(Checkpoints(folder / CHECKPOINTS)), read_json(folder / RUN_FILE), folder
            )
            save_result(result, folder)
        shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
        return result if hosts.is_first() else dataclasses.replace(result, folder=None)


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


def _identity(run: dict[str, Any]) -> dict[str, Any]:
    return {"command": run["kind"], "data": run["data"]["fingerprint"], **run["settings"]}


@contextlib.contextmanager
def _claimed(folder: Path, run: dict[str, Any]) -> Iterator[None]:
    _refuse_others_work(folder, run)  # Before the lock file lands among a stranger's files.
    lock = filelock.FileLock(folder / LOCK_FILE, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(
            f"Another process is working in {folder}. Wait for it, or choose another --out."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from error
    fresh = not (folder / RUN_FILE).exists()
    try:
        _refuse_others_work(folder, run)
        for draft in folder.glob(f".*{UNFINISHED}"):
            draft.unlink()
        if fresh:
            write_json(folder / RUN_FILE, run)
        yield
    except InputError:
        if fresh and not (folder / CHECKPOINTS).exists():  # Or the mended command would be refused.
            (folder / RUN_FILE).unlink(missing_ok=True)
        raise
    finally:
        lock.release()


def _refuse_others_work(folder: Path, run: dict[str, Any]) -> None:
    if (folder / RUN_FILE).exists():
        with opened(folder / RUN_FILE):
            theirs, ours = _identity(read_json(folder / RUN_FILE)), _identity(run)
        # A setting that only one release knows is no difference while it is unset.
        if changed := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            raise InputError(
                f"{folder} holds another run, which differs in {', '.join(changed)}. Choose "
                "another --out."
            )
    elif folder.is_dir() and any(
        p.name != LOCK_FILE and p.suffix != UNFINISHED for p in folder.iterdir()
    ):
        raise InputError(f"{folder} is not empty and is not a run folder. Choose another --out.")
