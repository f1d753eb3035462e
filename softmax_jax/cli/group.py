"""The group of commands, and how each of them ends."""

import gc
import io
import sys
from typing import Any

import click

from softmax_jax.cli import (
    evaluate,
    export,
    few_shot,
    flags,
    gradcheck,
    interrupts,
    predict,
    report,
    training,
)
from softmax_jax.errors import InputError, spelling_options
from softmax_jax.text import printable
from softmax_jax.version import VERSION

OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Commands(click.Group):
    """Gives bad input a short message and the exit status 2, and Ctrl-C the status 130."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as the process's own program."""
        interrupts.exit_at_once_from_now_on()
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                # A file or a pipe would get the system's code page, which lacks most letters.
                encoding = stream.encoding if stream.isatty() else "utf-8"
                stream.reconfigure(encoding=encoding, errors="backslashreplace")
        # Imports make many objects that last. Searching them for garbage is time lost.
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        try:
            return super().__call__(*args, **kwargs)
        finally:
            gc.freeze()

    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of use, and not of the alphabet."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with spelling_options(flags.as_flag):
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            click.echo(f"Error: {printable(error)}", err=True)
            sys.exit(2)
        except KeyboardInterrupt:  # In a program that runs the command and keeps Ctrl-C to itself.
            click.echo(interrupts.MESSAGE, nl=False, err=True)
            sys.exit(interrupts.STATUS)


@click.group(
    cls=Commands,
    commands=[
        training.fit,
        training.sweep,
        training.cv,
        few_shot.command,
        predict.command,
        evaluate.command,
        export.command,
        gradcheck.command,
        report.command,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done, 1 the fit or the check failed, 2 bad input.",
)
@click.version_option(VERSION, prog_name="softmax-jax")
def main() -> None:
    """Softmax regression and its relatives: whole grids in one pass, checked gradients, proven
    optima.

    \b
    softmax-jax sweep                               learning rates × batch sizes on digits
    softmax-jax fit mnist                           the optimum, with a proof
    softmax-jax cv patients.csv --target diagnosis  choose the penalty and save the model

    DATA is digits, mnist, fashion_mnist, tfds:NAME, a folder of IDX files or Parquet shards, or a
    file: .csv, .tsv, .xlsx, .parquet, .jsonl, .svm, .npz, .npy or .safetensors. Text may be
    compressed.
    """
