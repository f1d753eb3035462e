"""Options of the form FILE.py:NAME, which take a function or another object from a user's file."""

import contextlib
import functools
import runpy
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import softmax_jax as sj
from softmax_jax.cli.flags import DECLARED
from softmax_jax.errors import InputError, as_keyword, raised, spelling_options, suggestion

Files = dict[str, dict[str, Any]]  # The names that each file defines.
TAKE_CODE = {
    name for name in DECLARED if DECLARED[name].shell in ("code", "codes", "starts", "trials")
}


@contextlib.contextmanager
def with_users_code(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The options, with each FILE.py:NAME replaced by what it refers to.

    Within the block, an exception from one of those files counts as bad input.
    """
    files: Files = {}
    try:
        yield options | _resolved({key: options[key] for key in options if key in TAKE_CODE}, files)
    except InputError:
        raise
    except Exception as error:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename in files:
                raise InputError(f"{frame.filename} {raised(error, frame.filename)}") from error
        raise


def _resolved(name: Any, files: Files) -> Any:
    """What FILE.py:NAME refers to, alone or in lists and dictionaries. All else stays as it is."""
    if isinstance(name, list):
        return [_resolved(one, files) for one in name]
    if isinstance(name, dict):
        return {key: _resolved(one, files) for key, one in name.items()}
    if not isinstance(name, str):
        return name
    if name.endswith(".py"):
        raise InputError(f"Say what to take from that file, as in {name}:NAME.")
    if ".py:" not in name:
        return name
    file, _, attribute = name.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"There is no file {file}.")
    if attribute not in (defined := _defined_in(file, files)):
        raise InputError(f"{file} does not define {attribute}.{suggestion(attribute, defined)}")
    if getattr(defined[attribute], "__name__", None) == "init":  # As all of JAX's initialisers are.
        defined[attribute] = functools.partial(defined[attribute])
        defined[attribute].name = attribute
    import optax

    parts = sj.Loss, sj.Regulariser, sj.Metric, sj.Solver, optax.GradientTransformation
    found = defined[attribute]
    if not callable(found) and not isinstance(found, (*parts, str, list, dict)):
        raise InputError(
            f"{name} must be a function, a Loss, a Regulariser, a Metric or a Solver, or a list "
            f"or dictionary of settings, not {type(found).__name__}."
        )
    return found


def _defined_in(file: str, files: Files) -> dict[str, Any]:
    """The names in a user's file. It runs once, so that a name is the same object everywhere."""
    if file not in files:
        try:
            with spelling_options(as_keyword):  # The file is Python.
                files[file] = runpy.run_path(file)
        except (Exception, SystemExit) as error:  # Whatever it is, the user's own code raised it.
            raise InputError(f"{file} {raised(error, file)}") from error
    return files[file]
