"""Snapshots of unfinished work."""

import json
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.models.storage import plain, read_arrays, unless_damaged, write_arrays
from softmax_jax.runtime import hosts

# Checkpoints are at least this far apart, and take at most a twentieth of the time.
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 1.0, 0.05


class Checkpoints:
    """Named snapshots of unfinished work. Without a folder, none are kept.

    Of several machines, all load them and only the first saves them.

    Args:
        sharers: How many such objects are in use at once. They share the time for saving.
    """

    def __init__(self, folder: Path | None = None, sharers: int = 1) -> None:
        self.folder, self._share = folder, CHECKPOINT_SHARE / sharers
        self._saves = folder is not None and hosts.is_first()
        self._next = time.monotonic() + CHECKPOINT_SECONDS

    @property
    def due(self) -> bool:
        """Whether enough work has been done since the last one."""
        return self._saves and time.monotonic() >= self._next

    def save(self, name: str, header: dict[str, Any], arrays: dict[str, Any]) -> None:
        """Replace the snapshot of this name."""
        if self.folder and self._saves:
            began = time.monotonic()
            self.folder.mkdir(parents=True, exist_ok=True)
            checksum = {"checksum": _checksum(header, arrays)}
            write_arrays(self.folder / f"{name}.npz", header | checksum, arrays)
            now = time.monotonic()
            self._next = now + max(CHECKPOINT_SECONDS, (now - began) / self._share)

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
