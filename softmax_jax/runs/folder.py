"""The run folder: claimed by one run and one process, and resumable at any moment."""

import contextlib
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
from softmax_jax.runs.identity import as_json, call_text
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


@dataclasses.dataclass(frozen=True)
class RunFolder:
    """Where a run keeps its checkpoints and its result. Without a `path` it keeps nothing.

    Attributes:
        run: The contents of run.json.
        growing: Whether the folder holds an earlier, smaller sweep. That stays whole until `save`.
        temporary: Whether it is a copy of the first machine's folder, which ends with the run.
    """

    path: Path | None
    run: dict[str, Any]
    growing: bool = False
    temporary: bool = False

    def checkpoints(self) -> Checkpoints:
        """Those of this run."""
        own = digest_of_run(self.run) if self.growing else ""  # Each way to grow has its own.
        return Checkpoints(self.path and self.path / CHECKPOINTS / own)

    def finished(self) -> Result | None:
        """The result, if it is all there already."""
        if self.path is None or self.growing:
            return None
        if release_of(self.run) != this_release():
            result = load_run(self.path).noting(other_release_note(self.run))
        elif restored := restored_run(self.path):
            result = restored
            shutil.rmtree(self.path / CHECKPOINTS, ignore_errors=True)
        else:
            return None
        return result.adding(folder=None) if self.temporary else result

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
            folder=None if self.temporary else self.path,
        )
        if result.folder is None:
            return result
        if run != self.run and not self.growing:
            write_json(result.folder / RUN_FILE, run)
        save_result(result, result.folder)
        if self.growing:
            write_json(result.folder / RUN_FILE, run)
        shutil.rmtree(result.folder / CHECKPOINTS, ignore_errors=True)
        return result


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
    texts = [name for name, kind in data.schema.kinds.items() if kind == "text"]
    settings = settings | {"text": texts, "missing": options.missing}  # The hash misses these.
    run: dict[str, Any] = {
        "kind": kind,
        "command": options.command_line or call_text(FUNCTIONS[kind], options),
        "settings": without_rows(as_json(settings)),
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
    claim = _claimed(path, run) if earlier is None else _claimed_to_grow(path, run, earlier.run)
    with claim as folder:
        yield folder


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
def _claimed(path: Path, run: dict[str, Any]) -> Iterator[RunFolder]:
    """Of several machines, the first claims the folder. The others get a copy of its files."""
    first = hosts.is_first()
    with contextlib.ExitStack() as stack:
        hosts.agreed(lambda: first and stack.enter_context(claimed(path, run)))
        if hosts.several():
            packed = hosts.from_all(_zipped(path) if first else b"")[0]
            if not first:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                zipfile.ZipFile(io.BytesIO(packed)).extractall(path)
        yield RunFolder(path, read_json(path / RUN_FILE), temporary=not first)


def _zipped(folder: Path) -> bytes:
    """The files that a run resumes from."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for file in (*folder.glob("*.json"), *folder.glob("**/*.npz")):
            archive.write(file, file.relative_to(folder))
    return packed.getvalue()
