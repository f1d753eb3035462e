"""Files that are written whole or not at all, and hold no pickles."""

import contextlib
import json
import math
import os
import threading
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from softmax_jax.data.readers.arrays import read_archive
from softmax_jax.errors import InputError

FORMAT_VERSION = 3
UNFINISHED = ".unfinished"
# What json, zipfile and NumPy raise for a file that is absent, cut short or has changed bytes.
UNREADABLE = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    SyntaxError,
    RuntimeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
T = TypeVar("T")


class NewerFormatError(InputError):
    """A file was written by a later release. It is not damaged, and must never be replaced."""


@contextlib.contextmanager
def atomic(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    """A file that takes the name `path` only once all of it is on the disk."""
    draft = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_native_id()}{UNFINISHED}")
    try:
        with draft.open("wb") if binary else draft.open("w", encoding="utf-8", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def plain(value: Any) -> Any:
    """The value in JSON's types. Numbers that are not finite become None."""
    if type(value) is float:  # These first, as there may be millions.
        return value if math.isfinite(value) else None
    if value is None or type(value) in (int, str, bool):
        return value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def write_json(path: Path, fields: dict[str, Any]) -> None:
    """Write the fields as a JSON object, together with the format version."""
    with atomic(path) as file:
        file.write(json.dumps({"format_version": FORMAT_VERSION} | plain(fields), indent=1))


def read_json(path: Path) -> dict[str, Any]:
    """The inverse of `write_json`."""
    return _of_known_version(json.loads(path.read_bytes()), path)


def write_arrays(path: Path, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Write an .npz file with a JSON `header` beside its arrays."""
    text = json.dumps({"format_version": FORMAT_VERSION} | plain(header))
    with atomic(path, binary=True) as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_arrays(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The inverse of `write_arrays`."""
    arrays = read_archive(path)
    if "header" not in arrays:
        raise InputError(f"{path} was not saved by softmax-jax.")
    return _of_known_version(json.loads(arrays.pop("header").tobytes()), path), arrays


def unless_damaged(read: Callable[[Path], T], path: Path) -> T | None:
    """`read(path)`, or None if the file is absent or damaged."""
    try:
        return read(path)
    except (NewerFormatError, PermissionError):
        raise
    except UNREADABLE:
        return None


def _of_known_version(fields: Any, path: Path) -> dict[str, Any]:
    version = fields.pop("format_version", None) if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not saved by softmax-jax.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade softmax-jax."
        )
    return fields
