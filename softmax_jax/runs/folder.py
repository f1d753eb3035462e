"""The run folder: claimed by one run and one process, and resumable at any moment."""

import contextlib
import contextvars
import dataclasses
import io
import platform
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import InputError, spelled
from softmax_jax.models.storage import plain, read_json, write_json
from softmax_jax.options import HYPERPARAMETER_OPTIONS, TrainingOptions
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.runs.claim import (
    CHECKPOINTS,
    claimed,
    differences,
    digest_of_run,
    folder_for,
    without_rows,
)
from softmax_jax.runs.files import (
    RUN_FILE,
    load_run,
    restored_run,
    run_to_grow,
    save_result,
    verified_results,
)
from softmax_jax.runs.identity import call_text, described
from softmax_jax.runs.release import other_release_note, release_of, this_release
from softmax_jax.runs.result import Result
from softmax_jax.runtime import hosts
from softmax_jax.runtime.devices import device_name

FUNCTIONS = {"fit": "fit", "sweep": "sweep", "cv": "cross_validate"}
# What may change when a sweep grows. The sweep itself compares the code of the earlier trials.
GROWING_SETTINGS = {
    *("optimizer", "batch_size", "lr", "schedule", "l1", "l2", "strength", "params", "seed"),
    *("code", "trials", *HYPERPARAMETER_OPTIONS),
}
# These may change once they have several values.
GROWING_LISTS = ("solver", "sampling", "loss", "start", "augment")
# The command line that started the run, if one did.
command_line: contextvars.ContextVar[str | None] = contextvars.ContextVar("command", default=None)


@dataclasses.dataclass(frozen=True)
class RunFolder:
    """Where a run keeps its checkpoints and its result. Without a `path` it keeps nothing.

    Attributes:
        run: The contents of run.json.
        growing: Whether the folder holds an earlier, smaller sweep. That stays whole until `save`.
    """

    path: Path | None
    run: dict[str, Any]
    growing: bool = False

    def checkpoints(self) -> Checkpoints:
        """Those of this run."""
        own = digest_of_run(self.run) if self.growing else ""  # Each way to grow has its own.
        return Checkpoints(self.path and self.path / CHECKPOINTS / own)

    def finished(self) -> Result | None:
        """The result, if it is all there already."""
        if self.path is None or self.growing:
            return None
        if release_of(self.run) != this_release():
            theirs = load_run(self.path)
            return self._shown(theirs.noting(other_release_note(self.run)))
        result = restored_run(self.path)
        return result and self._without_checkpoints(result)

    def save(self, result: Result, platform: str | None) -> Result:
        """Write the result, and return it exactly as it would come back from the folder.

        Args:
            platform: That of the problem which was trained. It is known only once that is placed.
        """
        run = self.run | {"device": device_name(platform)}
        result = dataclasses.replace(
            result,
            summary=plain(result.summary),
            tables=plain(result.tables),
            notes=list(dict.fromkeys(result.notes)),
            details=plain(result.details),
            run=run,
            folder=self.path,
        )
        if self.path is None:
            return result
        if run != self.run and not self.growing:
            write_json(self.path / RUN_FILE, run)
        save_result(result, self.path)
        if self.growing:
            write_json(self.path / RUN_FILE, run)
        return self._without_checkpoints(result)

    def _without_checkpoints(self, result: Result) -> Result:
        assert self.path is not None
        shutil.rmtree(self.path / CHECKPOINTS, ignore_errors=True)
        return self._shown(result)

    def _shown(self, result: Result) -> Result:
        """Of several processes, only the first has a folder that lasts."""
        return result if hosts.is_first() else result.adding(folder=None)


@contextlib.contextmanager
def open_folder(
    kind: str,
    data: Dataset,
    settings: dict[str, Any],
    options: TrainingOptions,
    earlier: Result | None = None,
) -> Iterator[RunFolder]:
    """Claim the folder `options.out` for a run, which its data and settings identify.

    "{id}" in that name stands for one made from the command, the data, the settings and the
    release. `earlier` is the finished sweep in that folder, if this one is to replace it.
    """
    out = options.out
    run: dict[str, Any] = {
        "kind": kind,
        "command": command_line.get() or call_text(FUNCTIONS[kind], options),
        "settings": without_rows(described(settings)),
        "data": {"name": data.name, "rows": len(data)},
        "device": device_name(),
    }
    hosts.require_same(
        lambda: run["settings"] | {"command": kind, "out": out is None, "release": this_release()}
    )
    if out is None:
        yield RunFolder(None, run)
        return
    run["data"]["fingerprint"] = data.fingerprint()
    versions = {name: metadata.version(name) for name in ("jax", "jaxlib", "optax", "numpy")}
    version, run["source"] = this_release()
    run["versions"] = {"softmax_jax": version, "python": platform.python_version(), **versions}
    path = folder_for(out, run)
    if earlier is not None:
        with _claimed_to_grow(path, run, earlier.run) as folder:
            yield folder
        return
    with contextlib.ExitStack() as stack:
        hosts.agreed(lambda: hosts.is_first() and stack.enter_context(claimed(path, run)))
        if hosts.several():
            path = stack.enter_context(_mirrored(path))
        yield RunFolder(path, read_json(path / RUN_FILE))


def finished_sweep(out: str | Path | None) -> Result:
    """The sweep that `extend` is to grow."""
    extend, where = spelled("extend", True), spelled("out")
    if not isinstance(out, str | Path) or "{id}" in str(out):
        raise InputError(f"{extend} grows a finished sweep. Name its folder in {where}.")
    if hosts.several():
        raise InputError(f"{extend} works on one machine only.")
    earlier = run_to_grow(Path(out).expanduser())
    if earlier is None or earlier.run["kind"] != "sweep":
        raise InputError(
            f"{out} holds no finished sweep to grow. To begin or to resume one, leave out {extend}."
        )
    if release_of(earlier.run) != this_release():
        raise InputError(
            f"The sweep in {out} was trained by another release, whose trials may differ from this "
            f"one's. Leave out {extend}, and choose another {where}."
        )
    return earlier


@contextlib.contextmanager
def _claimed_to_grow(
    path: Path, run: dict[str, Any], earlier: dict[str, Any]
) -> Iterator[RunFolder]:
    changed = differences(run, earlier)
    lists = [name for name in GROWING_LISTS if isinstance(run["settings"].get(name), list)]
    if fixed := [name for name in changed if name not in (*GROWING_SETTINGS, *lists)]:
        raise InputError(
            f"The sweep in {path} differs in {', '.join(fixed)}. Only its axes and seeds can grow, "
            "so repeat all its other options."
        )
    with claimed(path, read_json(path / RUN_FILE)):
        if (now := verified_results(path)) is None or differences(now["run"], earlier):
            raise InputError(f"Another process has just changed {path}. Try again.")
        write_json(path / RUN_FILE, earlier)  # A kill may have come between the two files.
        yield RunFolder(path, run, growing=True) if changed else RunFolder(path, earlier)


@contextlib.contextmanager
def _mirrored(folder: Path) -> Iterator[Path]:
    """The first process's folder. The others get a temporary copy, and need no shared disk."""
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
