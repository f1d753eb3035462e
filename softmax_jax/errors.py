"""The one exception that means "your input, not our bug"."""

import contextlib
import json
import lzma
import math
import numbers
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

POSITIVE = math.ulp(0)
# What reading and unpacking raise for a file that is cut short or is not what its name says. A
# mistake in our own code raises none of these.
DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    json.JSONDecodeError,
    UnicodeDecodeError,
)


class InputError(ValueError):
    """Bad data or settings. The message names the cause and the way out."""


def one_of(setting: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a name that is not among the choices."""
    if value not in (choices := list(choices)):
        raise InputError(f"There is no {setting} {value!r}. Choose from {', '.join(choices)}.")


def within(
    setting: str, value: object, least: float, below: float = math.inf, whole: bool = False
) -> None:
    """Refuse anything but a number from `least` up to, and not including, `below`."""
    kind = numbers.Integral if whole else numbers.Real
    if not whole and getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()  # Such as a JAX scalar.
    if not isinstance(value, kind) or not least <= float(value) < below:
        bounds = "above 0" if least == POSITIVE else f"at least {least:g}"
        if below < math.inf:
            bounds += f" and below {below:.10g}"
        raise InputError(
            f"{setting} must be a {'whole' if whole else 'finite'} number {bounds}, not {value!r}."
        )


@contextlib.contextmanager
def opened(source: str | Path, also: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Turns a library's complaint about a file into an `InputError`.

    Args:
        source: The file, for the message.
        also: What this library raises for damage besides `DAMAGE`. With a general type such as
            `ValueError`, put nothing but the library's call in the block.
    """
    try:
        yield
    except InputError:
        raise
    except DAMAGE + also as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else None
        cause = cause or f"it is truncated, damaged or of another format ({str(error)[:200]})"
        raise InputError(f"Could not read {source}: {cause}.") from error
