"""softmax-jax sweep"""

from typing import Any

import click

from softmax_jax.cli import options, runner
from softmax_jax.cli.options import Values, option


@click.command("sweep")
@click.argument("data", default="digits")
@option("--lr", type=Values(float), help="Learning rates.  [default: 0.001:1:7]")
@option(
    "--batch-size", type=Values(int, ("full",)), help="Batch sizes, or full.  [default: 25,100,400]"
)
@option("--l1", type=Values(float), help="Strengths of the L1 penalty.")
@option("--l2", type=Values(float), help="Strengths of the L2 penalty.  [default: 1/rows]")
@option(
    "--optimizer",
    type=Values(str),
    help="Of sgd, momentum, nesterov, adam, adagrad.  [default: sgd]",
)
@option("--seeds", type=int, help="How many seeds to average over.  [default: 1]")
@option(
    "--metric",
    type=click.Choice(["error", "loss", "mse"]),
    help="What to rank by.  [default: error]",
)
@options.by_epochs
@options.degree
@options.training
def command(data: str, as_json: bool, **chosen: Any) -> None:
    """Train a grid of SGD settings together, and choose one.

    A LIST is values with commas, or FIRST:LAST:COUNT in equal ratios. The winner is chosen on
    validation rows (by default a tenth) and only then tested. Without DATA it sweeps digits.

    \b
    softmax-jax sweep mnist --lr 0.01:3:16 --batch-size 50,100,500 --seeds 3
    """
    runner.train("sweep", data, as_json, chosen)
