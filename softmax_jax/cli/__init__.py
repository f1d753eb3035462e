"""The `softmax-jax` command. It parses options and prints; the library does the work."""

import sys
from typing import Any

import click

from softmax_jax.cli import cv, evaluate, fit, gradcheck, predict, report, sweep
from softmax_jax.errors import InputError
from softmax_jax.text import printable
from softmax_jax.version import VERSION


class Commands(click.Group):
    """Gives bad input a short message and the exit status 2, and Ctrl-C the status 130."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            click.echo(f"Error: {printable(error)}", err=True)
            sys.exit(2)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. The same command resumes the run.", err=True)
            sys.exit(130)


@click.group(
    cls=Commands,
    commands=[module.command for module in (fit, sweep, cv, predict, evaluate, gradcheck, report)],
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
    file: .csv, .tsv, .xlsx, .parquet, .svm, .npz or .npy.
    """
