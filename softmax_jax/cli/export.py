"""softmax-jax export"""

from pathlib import Path

import click

import softmax_jax as sj
from softmax_jax.cli import flags
from softmax_jax.cli.grouped_help import Command
from softmax_jax.text import printable


@click.command("export", cls=Command, common="kind out")
@click.argument("model")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["onnx", "json"]),
    help="By default, the ending of --out decides.",
)
@click.option(
    "--out", metavar="FILE", help="By default, model.onnx or model.json beside the model."
)
@flags.as_json
def command(model: str, kind: str | None, out: str | None, as_json: bool) -> None:
    """Write a saved model as ONNX or JSON, for other programs.

    MODEL is a run folder or its model.npz. The new file's name is printed.

    \b
    softmax-jax export runs/heart --format onnx
    """
    from softmax_jax.cli import output
    from softmax_jax.models.model import model_file

    if out is not None and not out.strip():
        raise click.BadParameter("name a file.", param_hint="--out")
    if out is None and kind is None:
        raise click.UsageError("Give --format onnx or --format json.")
    path = model_file(model).with_suffix(f".{kind}") if out is None else Path(out)
    sj.load_model(model).export(path, kind)
    if as_json:
        output.show_json({"file": path})
    else:
        click.echo(printable(path))
