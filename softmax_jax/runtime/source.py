"""Which code is running: the package's source, and functions that can be named by their place."""

import dataclasses
import functools
import hashlib
import sys
import types
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.runtime import IMPORTED_AT

PACKAGE = Path(__file__).parents[1]
# With these packages' versions, a name in one of them says what a function computes.
KNOWN_PACKAGES = ("softmax_jax", "jax", "jaxlib", "optax", "numpy", "builtins")


class UnknownCode(Exception):
    """A value holds a user's code or data, which could change and keep its name."""


@functools.cache
def source_digest() -> str:
    """A hash of the package's own source, which changes even if the version number is forgotten."""
    digest = hashlib.sha256()
    for file in _source_files():
        digest.update(file.relative_to(PACKAGE).as_posix().encode())
        digest.update(hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).digest())
    return digest.hexdigest()


def is_source_unchanged() -> bool:
    """Whether no file has changed since the import, so that the digest is that of what runs."""
    try:
        return all(file.stat().st_ctime < IMPORTED_AT for file in _source_files())
    except OSError:
        return False


def description(value: Any) -> Any:
    """A value in terms that mean the same in every process. It may raise `UnknownCode`."""
    is_plain = type(value) in (types.NoneType, bool, int, float, str) or isinstance(value, np.dtype)
    if is_plain or value is types.NoneType:
        return repr(value)
    if type(value) in (tuple, list):
        return [*map(description, value)]
    if type(value) is dict:
        return {key: description(entry) for key, entry in value.items()}
    if hasattr(value, "node_data"):  # The structure of a pytree.
        return description([value.node_data(), value.children()])
    if type(value) is functools.partial:
        return description([value.func, value.args, value.keywords])
    if isinstance(value, types.FunctionType) and _is_own_file(value.__code__.co_filename):
        code, captured = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        place = value.__globals__["__name__"], code.co_qualname, code.co_firstlineno
        return description([place, code.co_linetable.hex(), captured, value.__defaults__])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return description([type(value), vars(value)])
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
    is_known = module.partition(".")[0] in KNOWN_PACKAGES
    if is_known and getattr(sys.modules.get(module), name, None) is value:
        return f"{module}.{name}"
    raise UnknownCode


@functools.cache
def _source_files() -> list[Path]:
    return sorted(PACKAGE.rglob("[!.]*.py"))


def _is_own_file(name: str) -> bool:
    return Path(name).is_relative_to(PACKAGE)
