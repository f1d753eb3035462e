"""Refusals of bad input, in the words of the front end that the input came from."""

import contextlib
import contextvars
import difflib
import json
import lzma
import math
import numbers
import sys
import traceback
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

Spelling = Callable[[str, object], str]

POSITIVE, ANY = math.ulp(0), -sys.float_info.max  # As lower bounds for `within`.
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


class UnknownOptionError(InputError, TypeError):
    """A keyword that a function does not take, which Python itself calls a `TypeError`."""


def as_keyword(name: str, value: object = None) -> str:
    """An option as Python spells it: `loss=`, or with a value `loss='squared'`."""
    return f"{name}=" if value is None else f"{name}={value!r}"


_spelling: contextvars.ContextVar[Spelling] = contextvars.ContextVar("spelling", default=as_keyword)


def spelled(name: str, value: object = None) -> str:
    """An option, and perhaps a value for it, as the user would type them in this front end."""
    return _spelling.get()(name, value)


@contextlib.contextmanager
def spelling_options(spelling: Spelling) -> Iterator[None]:
    """Within this block, messages spell options in another front end's way."""
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)


def suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence to append to a refusal, if the word is close to a known one."""
    close = difflib.get_close_matches(str(word).lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def one_of(setting: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a name that is not among the choices. `setting` is an option's name."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"{spelled(setting)} cannot be {value!r}.{suggestion(value, choices)} Choose from "
            f"{', '.join(choices)}."
        )


def within(
    setting: str, value: object, least: float, below: float = math.inf, whole: bool = False
) -> None:
    """Refuse anything but a number from `least` up to, and not including, `below`.

    `setting` is an option's name, or a phrase of several words.
    """
    kind = numbers.Integral if whole else numbers.Real
    if not whole and getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()  # Such as a JAX scalar.
    if not isinstance(value, kind) or not least <= float(value) < below:
        bounds = " above 0" if least == POSITIVE else f" at least {least:g}"
        if least == ANY:
            bounds = ""
        if below < math.inf:
            bounds += f" and below {below:.10g}"
        subject = spelled(setting) if setting.isidentifier() else setting
        raise InputError(
            f"{subject} must be a {'whole' if whole else 'finite'} number{bounds}, not {value!r}."
        )


def first_line(error: BaseException) -> str:
    """The start of an exception's message, or its type if it has none."""
    return str(error).strip().partition("\n")[0][:300].rstrip(". ") or type(error).__name__


def raised(error: BaseException, file: str | None = None) -> str:
    """As in "raised KeyError in line 3: 'age'", where the line is one of a user's file."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == file]
    place = f" in line {lines[-1]}" if lines else ""
    message = f": {first_line(error)}" if str(error).strip() else ""
    return f"raised {type(error).__name__}{place}{message}"


@contextlib.contextmanager
def blamed_on(role: str, culprit: object, advice: str = "") -> Iterator[None]:
    """Turns the failure of a user's function into a refusal that names it.

    Args:
        role: Such as "schedule".
        culprit: The function, an optax optimizer, or a name.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        function = getattr(culprit, "func" if callable(culprit) else "update", culprit)
        path = getattr(function, "__qualname__", type(culprit).__name__).split(".<locals>.")
        name = path[-1] if path[-1] == "<lambda>" else path[0]
        name = culprit if isinstance(culprit, str) else name
        raise InputError(
            f"The {role} {name} cannot be used: {first_line(error)}. {advice}".strip()
        ) from error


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
