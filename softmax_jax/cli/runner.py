"""What a command does around the library: set up JAX, find a user's code, run, and show."""

import os
import runpy
import shlex
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

import click

import softmax_jax as sj
from softmax_jax.cli.options import given
from softmax_jax.errors import InputError
from softmax_jax.text import printable

CACHE_BYTES = 1 << 30
FAILURES = ("diverged", "max_iterations", "stalled", "separable")


def start_jax(device: str | None = None) -> None:
    """Settings that suit a process of our own, and that a library must not make."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    from softmax_jax.data.cache import cache_folder

    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if jax.config.values["jax_compilation_cache_dir"] is None and _private(
        folder := cache_folder() / "compiled"
    ):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)


def _join(options: dict[str, Any]) -> None:
    """Take out the options that say where to run, and act on them."""
    device, slurm = options.pop("device", None), options.pop("slurm", False)
    start_jax(device)
    cluster = {
        key: options.pop(key)
        for key in ("coordinator", "processes", "process_id")
        if key in options
    }
    if cluster or slurm:
        # JAX's transport writes to the process's stdout, which must carry the result alone.
        sys.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        sj.connect(**cluster)
    import jax

    if device == "gpu" and jax.default_backend() != "gpu":
        raise InputError(
            "JAX finds no GPU here. For an NVIDIA card, install this package with its 'cuda' "
            "extra; otherwise use --device cpu."
        )


def _private(folder: Path) -> bool:
    """Whoever can write to the cache can run code in this process, so it must be ours alone."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        return False
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def users_own(name: str | None) -> Any:
    """What FILE.py:NAME refers to. Any other text stays as it is."""
    if name is None or ".py:" not in name:
        return name
    file, _, attribute = name.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"There is no file {file}.")
    if attribute not in (defined := runpy.run_path(file)):
        raise InputError(f"{file} does not define {attribute}.")
    return defined[attribute]


def train(function: str, data: str, as_json: bool, options: dict[str, Any]) -> None:
    """Run `fit`, `sweep` or `cross_validate`, show the result, and exit with its status."""
    options = given(options)
    _join(options)
    from softmax_jax.cli import output
    from softmax_jax.data import hosts
    from softmax_jax.search.folder import command_line

    options["loss"] = users_own(options.get("loss"))
    if options.pop("no_shuffle", False) and options.setdefault("sampling", "order") != "order":
        raise InputError("--no-shuffle contradicts --sampling. Give one of them.")
    command_line.set(shlex.join(["softmax-jax", *sys.argv[1:]]))
    try:
        result = getattr(sj, function)(data, progress=True, **options)
    except (Exception, KeyboardInterrupt) as error:
        if not hosts.several():
            raise
        _leave(error)
    if hosts.is_first():
        output.show_result(result, as_json)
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
