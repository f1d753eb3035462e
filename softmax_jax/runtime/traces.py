"""Traced functions on disk. JAX's own cache spares a new process the compiling, but not tracing.

An entry is JAX's portable export of one of the package's functions, for one signature.
"""

import contextlib
import dataclasses
import hashlib
import os
import pickle
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

MOST_ENTRIES = 1000
UNNAMED = re.compile("<locals>| object at ")  # What these print as does not identify them.


@dataclasses.dataclass(frozen=True)
class Traces:
    """A folder of traces. It is valid only while no code of a user's could be among the inputs.

    Attributes:
        folder: Only its owner may be able to write to it, as it holds code.
        context: Whatever decides a trace besides its inputs, such as the package's source.
    """

    folder: Path
    context: str

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """`function(*args, **kwargs)` within a `jit`, from its saved trace if there is one."""
        leaves, structure = jax.tree.flatten((args, kwargs))
        name, types = f"{function.__module__}.{function.__qualname__}", [*map(jax.typeof, leaves)]
        if "<" in name or UNNAMED.search(str(structure)):
            return function(*args, **kwargs)
        key = name, structure, types, jax.config.values["jax_enable_x64"], self.context
        text = re.sub(r" at 0x[0-9a-f]+", "", repr(key))
        file = self.folder / hashlib.sha256(text.encode()).hexdigest()
        if (entry := _read(file)) is None:
            entry = _exported(function, structure, types)
            self._write(file, pickle.dumps(entry))
        program, of_result = entry
        return jax.tree.unflatten(of_result, jax.export.deserialize(program).call(*leaves))

    def _write(self, file: Path, content: bytes) -> None:
        """Without room on the disk, nothing is saved. The oldest entries make way for new ones."""
        with contextlib.suppress(OSError):
            with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as unfinished:
                unfinished.write(hashlib.sha256(content).digest() + content)
            os.replace(unfinished.name, file)
            for old in sorted(self.folder.iterdir(), key=os.path.getmtime)[:-MOST_ENTRIES]:
                old.unlink()


def _read(file: Path) -> tuple[bytearray, Any] | None:
    """An entry, unless it is missing or damaged."""
    with contextlib.suppress(OSError):
        saved, size = file.read_bytes(), hashlib.sha256().digest_size
        if hashlib.sha256(saved[size:]).digest() == saved[:size]:
            return pickle.loads(saved[size:])
    return None


def _exported(function: Callable[..., Any], structure: Any, types: list[Any]) -> tuple[Any, Any]:
    """The function as a program from leaves to leaves, and the structure of its result."""
    of_result = []

    def on_leaves(*leaves: Any) -> list[Any]:
        args, kwargs = jax.tree.unflatten(structure, leaves)
        found, layout = jax.tree.flatten(function(*args, **kwargs))
        of_result.append(layout)
        return found

    inputs = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]
    return jax.export.export(jax.jit(on_leaves))(*inputs).serialize(), of_result[0]
