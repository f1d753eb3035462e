"""What a command does around the library: set up JAX, find a user's code, run, and show."""

import contextlib
import functools
import os
import runpy
import shlex
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import click

import softmax_jax as sj
from softmax_jax.cli import painter
from softmax_jax.cli.flags import DECLARED, given
from softmax_jax.errors import InputError, as_keyword, spelling_options, suggestion
from softmax_jax.text import printable

FAILURES = ("diverged", "max_iterations", "stalled", "separable")
CODE = ("code", "codes", "starts", "trials")
OWN_PROCESS = "own process"  # Marks a command that is not run from within another program.
_users_files: set[str] = set()


def start_jax(device: str | None = None) -> None:
    """Settings that suit a process of our own, and that a library must not make."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")


def _join(options: dict[str, Any]) -> None:
    """Take out the options that say where to run, and act on them."""
    device, slurm = options.pop("device", None), options.pop("slurm", False)
    start_jax(device)
    cluster = {
        key: options.pop(key)
        for key in ("coordinator", "processes", "process_id")
        if key in options
    }
    if cluster and slurm:
        raise InputError("--slurm takes the place of --coordinator, --processes and --process-id.")
    if cluster or slurm:
        # JAX's transport writes to the process's stdout, which must carry the result alone.
        sys.stdout = os.fdopen(
            os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors
        )
        os.dup2(2, 1)
        sj.connect(**cluster)
    import jax

    if device == "gpu" and jax.default_backend() != "gpu":
        raise InputError(
            "JAX finds no GPU here. For an NVIDIA card, install this package with its 'cuda' "
            "or 'cuda12' extra; otherwise use --device cpu."
        )
    if device == "gpu":  # Otherwise a tiny problem would go to the processor.
        jax.config.update("jax_default_device", "gpu")


def with_users_code(options: dict[str, Any]) -> dict[str, Any]:
    """The options, with each FILE.py:NAME replaced by what it refers to."""
    own = [name for name in options if name in DECLARED and DECLARED[name].shell in CODE]
    return options | users_own({name: options[name] for name in own}, {})


def users_own(name: Any, files: dict[str, dict[str, Any]]) -> Any:
    """What FILE.py:NAME refers to, alone or in lists and dictionaries. All else stays as it is."""
    if isinstance(name, list):
        return [users_own(one, files) for one in name]
    if isinstance(name, dict):
        return {key: users_own(one, files) for key, one in name.items()}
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

    kinds = (
        str,
        list,
        dict,
        optax.GradientTransformation,
        sj.Loss,
        sj.Regulariser,
        sj.Metric,
        sj.Solver,
    )
    if not callable(found := defined[attribute]) and not isinstance(found, kinds):
        raise InputError(
            f"{name} must be a function, a Loss, a Regulariser, a Metric or a Solver, or a list "
            f"or dictionary of settings, not {type(found).__name__}."
        )
    return found


def _defined_in(file: str, files: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The names in a user's file. It runs once, so that a name is the same object everywhere."""
    if file not in files:
        _users_files.add(file)
        try:
            with spelling_options(as_keyword):  # The file is Python.
                files[file] = runpy.run_path(file)
        except (Exception, SystemExit) as error:  # Whatever it is, the user's own code raised it.
            raise InputError(_failure_in(file, error)) from error
    return files[file]


@contextlib.contextmanager
def blaming_users_files() -> Iterator[None]:
    """An exception from within a function of a user's file is bad input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename in _users_files:
                raise InputError(_failure_in(frame.filename, error)) from error
        raise


def _failure_in(file: str, error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == file]
    place = f" in line {lines[-1]}" if lines else ""
    cause = str(error).strip().partition("\n")[0]
    return f"{file} raised {type(error).__name__}{place}: {cause}".removesuffix(": ")


def train(function: str, data: str, as_json: bool, options: dict[str, Any]) -> None:
    """Run `fit`, `sweep` or `cross_validate`, show the result, and exit with its status."""
    draws = click.get_current_context().obj == OWN_PROCESS and options["report"] is None
    with painter.started() if draws else contextlib.nullcontext() as draw:
        _train(function, data, as_json, given(options), draw)


def _train(
    function: str,
    data: str,
    as_json: bool,
    options: dict[str, Any],
    draw: Callable[[Path], bool] | None,
) -> None:
    _join(options)
    from softmax_jax.api import drawing_elsewhere
    from softmax_jax.cli import output
    from softmax_jax.runs.folder import command_line
    from softmax_jax.runtime import hosts

    token = command_line.set(printable(shlex.join(["softmax-jax", *sys.argv[1:]])))
    try:
        options = with_users_code({"out": "runs/{id}"} | options)
        if options.pop("no_shuffle", False) and options.setdefault("sampling", "order") not in (
            "order",
            ["order"],
        ):
            raise InputError("--no-shuffle contradicts --sampling. Give one of them.")
        with drawing_elsewhere(draw):
            result = getattr(sj, function)(data, progress=True, **options)
    except (Exception, KeyboardInterrupt) as error:
        if not hosts.several():
            raise
        _leave(error)
    finally:
        command_line.reset(token)
    if hosts.is_first():
        output.show_result(result, as_json, options.get("report", True))
    sys.exit(int(result.status in FAILURES))


def _leave(error: BaseException) -> NoReturn:
    """End one process of a distributed run. A normal exit would wait for the others."""
    if isinstance(error, InputError):
        click.echo(f"Error: {printable(error)}", err=True)
        time.sleep(1)  # Others with the same complaint get to say so.
        os._exit(2)
    cause = printable(str(error)[:300]) or type(error).__name__
    click.echo(
        f"Error: this process stopped, perhaps because another did: {cause}\nStart all of them "
        "again to resume.",
        err=True,
    )
    os._exit(1)
