"""Claiming a run folder. It belongs to one run, and one process works in it at a time."""

import contextlib
import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from softmax_jax.data.readers.litter import is_litter
from softmax_jax.errors import InputError, spelled
from softmax_jax.models.storage import UNFINISHED, read_json, unless_damaged, write_json
from softmax_jax.runs.files import RESULTS_FILE, RUN_FILE, verified_results
from softmax_jax.runs.release import release_of, this_release

LOCK_FILE, CHECKPOINTS = ".lock", "checkpoints"
RECORDED_LATER = {"text", "missing"}  # Since format 3.


def folder_for(out: str | Path, run: dict[str, Any]) -> Path:
    """`out`, with "{id}" made from the command, the data, the settings and the release."""
    if not isinstance(out, str | Path) or not str(out).strip() or "\0" in str(out):
        raise InputError(f"{spelled('out')} must name a folder, and {out!r} does not.")
    stem = re.sub(r"\W+", "-", Path(run["data"]["name"]).name.split(".")[0])[:40]
    try:
        return Path(
            str(out).replace("{id}", f"{run['kind']}-{stem}-{digest_of_run(run)}")
        ).expanduser()
    except RuntimeError as error:
        raise InputError(
            f"{spelled('out', out)} begins with a home folder that does not exist."
        ) from error


def digest_of_run(run: dict[str, Any]) -> str:
    """Eight characters that depend on the command, the data, the settings and the release."""
    identity = json.dumps([_identity(run), release_of(run)], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:8]


def differences(run: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """The names of what two runs differ in.

    A setting that only one release knows does not count while it is unset. Nor does one that an
    earlier release had, but did not record.
    """
    ours, theirs = _identity(run), _identity(other)
    unknown = RECORDED_LATER & (ours.keys() ^ theirs.keys())
    return [key for key in ours | theirs if ours.get(key) != theirs.get(key) and key not in unknown]


def without_rows(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings, with a hash in place of any that lists rows, such as a user's own folds."""

    def recordable(value: Any) -> Any:
        if isinstance(value, list) and any(isinstance(item, list) for item in value):
            return hashlib.sha256(json.dumps(value).encode()).hexdigest()
        return value

    return {name: recordable(value) for name, value in settings.items()}


@contextlib.contextmanager
def claimed(folder: Path, run: dict[str, Any]) -> Iterator[None]:
    """Lock the folder for this run. Inside the block, its run.json is whole and describes it.

    A run that another release finished is left exactly as it is. One that it left unfinished
    starts over.
    """
    lock = filelock.FileLock(folder / LOCK_FILE, blocking=False)
    try:
        # Check the folder first, so that no lock file is left among someone else's files.
        if not _finished_by_another_release(folder, _earlier_attempt(folder, run)):
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
    except filelock.Timeout as error:
        advice = f"Wait for it, or choose another {spelled('out')}."
        raise InputError(f"Another process is working in {folder}. {advice}") from error
    except OSError as error:
        raise _unusable(f"Cannot write to {folder}: {error.strerror}.") from error
    fresh = False
    try:
        earlier = _earlier_attempt(folder, run)
        fresh = earlier is None
        if not _finished_by_another_release(folder, earlier):
            _prepare(folder, run, earlier)
        yield
    except InputError:
        # Free the folder, or the corrected command would be refused as another run.
        if fresh and not (folder / CHECKPOINTS).exists():
            (folder / RUN_FILE).unlink(missing_ok=True)
        raise
    finally:
        lock.release()


def _unusable(reason: str) -> InputError:
    return InputError(f"{reason} Choose another {spelled('out')}.")


def _prepare(folder: Path, run: dict[str, Any], earlier: dict[str, Any] | None) -> None:
    """Remove half-written files and unusable checkpoints, and make sure that run.json is whole."""
    for pattern in (f".*{UNFINISHED}", f"figures/.*{UNFINISHED}", f"models/.*{UNFINISHED}"):
        for draft in folder.glob(pattern):
            draft.unlink(missing_ok=True)
    if earlier is None or not ((folder / RESULTS_FILE).exists() or _resumable(earlier, run)):
        if (folder / CHECKPOINTS).exists():
            shutil.rmtree(folder / CHECKPOINTS)
        write_json(folder / RUN_FILE, run)
    elif unless_damaged(_read_run, folder / RUN_FILE) is None:
        write_json(folder / RUN_FILE, earlier)


def _resumable(earlier: dict[str, Any], run: dict[str, Any]) -> bool:
    """Whether the checkpoints can be read. Their layout depends on our release and on optax's."""
    same_optax = earlier["versions"].get("optax") == run["versions"]["optax"]
    return release_of(earlier) == this_release() and same_optax


def _finished_by_another_release(folder: Path, earlier: dict[str, Any] | None) -> bool:
    if earlier is None or release_of(earlier) == this_release():
        return False
    return (folder / RESULTS_FILE).exists()


def _earlier_attempt(folder: Path, run: dict[str, Any]) -> dict[str, Any] | None:
    """The record of this same run, or None for an unused folder. Anything else is refused."""
    earlier = unless_damaged(_read_run, folder / RUN_FILE)
    if earlier is None and (results := verified_results(folder)):
        earlier = results["run"]
    if earlier is None and (folder / RUN_FILE).exists():
        raise InputError(
            f"Could not read {folder / RUN_FILE}, so there is no telling which run the folder "
            f"holds. Remove the folder, or choose another {spelled('out')}."
        )
    if earlier is None:
        for file in folder.iterdir() if folder.is_dir() else ():
            if file.name != LOCK_FILE and file.suffix != UNFINISHED and not is_litter(file.name):
                raise _unusable(
                    f"{folder} is not empty and is not a run folder: it has {file.name}."
                )
        return None
    if changed := differences(run, earlier):
        raise _unusable(f"{folder} holds another run, which differs in {', '.join(changed)}.")
    return earlier


def _read_run(path: Path) -> dict[str, Any]:
    """Read a run.json, and check that it has the fields that identify a run."""
    run = read_json(path)
    parts = [run.get(name) for name in ("settings", "data", "versions")]
    whole = all(isinstance(part, dict) for part in parts)
    if not whole or "kind" not in run or "fingerprint" not in run["data"]:
        raise ValueError("it does not describe a run")
    return run


def _identity(run: dict[str, Any]) -> dict[str, Any]:
    settings = without_rows(run["settings"])  # Format 1 has them in full.
    return {"command": run["kind"], "data": run["data"]["fingerprint"], **settings}
