"""Where a command trains: on which device, and with which other machines."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import click

import softmax_jax as sj
from softmax_jax.errors import InputError
from softmax_jax.text import printable

OPTIONS = ("device", "slurm", "coordinator", "processes", "process_id")


def start_jax(device: str | None = None, slurm: bool = False, **cluster: Any) -> None:
    """Make the settings that suit a process of our own, and that a library must leave alone."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if cluster and slurm:
        raise InputError("--slurm takes the place of --coordinator, --processes and --process-id.")
    if cluster or slurm:
        # JAX's transport writes to the process's stdout, which must carry the result alone.
        sys.stdout = os.fdopen(
            os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors
        )
        os.dup2(2, 1)
        sj.connect(**cluster)
    if device == "gpu":
        if jax.default_backend() != "gpu":
            raise InputError(
                "JAX finds no GPU here. For an NVIDIA card, install this package with its 'cuda' "
                "or 'cuda12' extra; otherwise use --device cpu."
            )
        jax.config.update("jax_default_device", "gpu")  # Or a tiny problem would go to the CPU.


@contextlib.contextmanager
def exiting_alone() -> Iterator[None]:
    """End a distributed run's process as soon as it fails. A normal exit waits for the others."""
    from softmax_jax.runtime import hosts

    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if not hosts.several():
            raise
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
