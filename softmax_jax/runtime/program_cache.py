"""Compiled programs on disk, so that a new process neither traces nor compiles them.

An entry is one file, named after a hash of all that decides its program. It holds machine code and
a pickle. So it is read only from a place that no one else can write to, and only if its checksum,
which covers its name too, is right. Whatever goes wrong here, the program is compiled again.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jaxlib import xla_client

from softmax_jax.errors import spelling_options
from softmax_jax.runtime import hosts
from softmax_jax.runtime.blas import prepare_lapack
from softmax_jax.runtime.cache import cache_folder
from softmax_jax.runtime.devices import has_processor
from softmax_jax.runtime.limits import in_bytes
from softmax_jax.runtime.threads import cores

SIZE_VARIABLE, USUAL_SIZE = "SOFTMAX_JAX_PROGRAM_CACHE", "1GiB"
CHECKSUM_BYTES = hashlib.sha256().digest_size
# Listing thousands of files takes as long as a small compilation. So this share of the cache is
# cleared ahead, and the folder is listed again only when the process has used that up.
SPARE_SHARE = 0.01
_spare_bytes: dict[tuple[Path, float], float] = {}


class Executable(NamedTuple):
    """A compiled function from leaves to leaves, and the structure of the tree that those make."""

    run: jax.stages.Compiled
    structure: Any


class Entry(NamedTuple):
    """The place of one program, in a cache that may take so many bytes."""

    file: Path
    cache_bytes: float

    @classmethod
    def of(cls, program: Any) -> "Entry | None":
        """From a description of a program. None if the cache is off, or would not be private."""
        size = os.environ.get(SIZE_VARIABLE) or USUAL_SIZE
        # Hosts that found different entries would wait for each other for ever.
        if size.strip().lower() in ("off", "0") or hosts.several():
            return None
        with spelling_options(lambda name, _: name):
            cache_bytes = in_bytes(SIZE_VARIABLE, size)
        folder = cache_folder() / "programs"
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not _is_private(folder.stat()):
                return None
        except OSError:
            return None
        name = hashlib.sha256(repr((program, _setting())).encode()).hexdigest()
        return cls(folder / name, cache_bytes)

    def load(self) -> Executable | None:
        """The program, unless it is missing or cannot be trusted."""
        try:
            with self.file.open("rb") as file:
                checksum, content = file.read(CHECKSUM_BYTES), file.read()
                if not _is_private(os.fstat(file.fileno())) or checksum != self._checksum(content):
                    return None
            (code, inputs, outputs), places, structure = pickle.loads(content)
            if b"lapack_" in code:
                prepare_lapack()
            devices = [all_devices()[place] for place in places]
            run = deserialize_and_load(code, inputs, outputs, devices[0].client, devices)
        except Exception:  # JAX and pickle have no one kind of error.
            return None
        with contextlib.suppress(OSError):
            os.utime(self.file)  # The entries that were used longest ago are the first to go.
        return Executable(run, structure)

    def save(self, executable: Executable) -> None:
        """Write the file whole or not at all. A full disk, for one, is no error."""
        with contextlib.suppress(Exception):
            devices = executable.run.runtime_executable().local_devices()  # type: ignore[union-attr]
            places = [all_devices().index(device) for device in devices]
            serialised = serialize(executable.run)
            content = pickle.dumps((serialised, places, executable.structure))
            if len(content) > self.cache_bytes:
                return
            self._make_room(CHECKSUM_BYTES + len(content))
            handle, unfinished = tempfile.mkstemp(dir=self.file.parent)
            try:
                with open(handle, "wb") as file:
                    file.write(self._checksum(content) + content)
                os.replace(unfinished, self.file)
            finally:
                Path(unfinished).unlink(missing_ok=True)

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self.file.name.encode() + content).digest()

    def _make_room(self, needed: int) -> None:
        """Delete the oldest files, among them any that a killed process left unfinished."""
        cache = self.file.parent, self.cache_bytes
        if needed <= _spare_bytes.get(cache, 0):
            _spare_bytes[cache] -= needed
            return
        _spare_bytes[cache] = SPARE_SHARE * (self.cache_bytes - needed)
        found, taken = [], needed + _spare_bytes[cache]
        for entry in os.scandir(self.file.parent):
            with contextlib.suppress(FileNotFoundError):  # Another process is making room too.
                found.append((entry.stat().st_mtime, entry.stat().st_size, Path(entry.path)))
        for _, size, file in sorted(found, reverse=True):
            taken += size
            if taken > self.cache_bytes:
                file.unlink(missing_ok=True)


def all_devices() -> list[jax.Device]:
    """The devices that a program could run on, in the same order in every process."""
    return list(dict.fromkeys([*jax.devices(), *(jax.devices("cpu") if has_processor() else ())]))


def _is_private(status: os.stat_result) -> bool:
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _setting() -> Any:
    """What decides a program besides its function and its inputs."""
    flags = os.environ.get("XLA_FLAGS")
    return _machine(), cores(), flags, sorted(jax.config.values.items())


@functools.cache
def _machine() -> Any:
    """The libraries, and the devices with their instruction sets and drivers."""
    kinds = [
        (one.device_kind, one.client.platform_version, getattr(one, "compute_capability", None))
        for one in all_devices()
    ]
    processors = [device for device in all_devices() if device.platform == "cpu"][:1]
    instructions = processors and xla_client.get_topology_for_devices(processors).fingerprint()
    versions = [metadata.version(name) for name in ("jax", "jaxlib", "optax", "numpy")]
    return sys.version, versions, kinds, instructions
