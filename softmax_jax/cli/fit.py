"""softmax-jax fit"""

from typing import Any

import click

from softmax_jax.cli import options, runner
from softmax_jax.cli.options import option


def _batch_size(ctx: click.Context, param: click.Parameter, text: str | None) -> int | str | None:
    return (
        text if text in (None, "full") else click.types.convert_type(int).convert(text, param, ctx)
    )


@click.command("fit")
@click.argument("data")
@option("--l1", type=float, help="The strength of the L1 penalty.")
@option(
    "--l2", type=float, help="The strength of the L2 penalty.  [default: 1/rows; for regression 0]"
)
@option(
    "--solver",
    metavar="NAME",
    help=(
        "auto, newton, lbfgs, prox-newton, owlqn, cd, fista, prox, gd, subgradient or sgd.  "
        "[default: auto]"
    ),
)
@options.stopping
@options.flag(
    "--backtracking", "backtracking", True, "For gd, prox and fista, in place of the step 1/L."
)
@option("--lr", type=float, help="The learning rate.  [default: 0.1 for sgd, otherwise 1/L]")
@option("--batch-size", callback=_batch_size, metavar="N|full", help="For sgd.  [default: 100]")
@option(
    "--optimizer", metavar="NAME", help="sgd, momentum, nesterov, adam or adagrad.  [default: sgd]"
)
@options.by_epochs
@options.degree
@options.weight_kind
@options.training
def command(data: str, as_json: bool, **chosen: Any) -> None:
    """Train one model: by default the optimum, with a proof.

    \b
    softmax-jax fit mnist
    softmax-jax fit heart.csv --target chd --l2 0     with standard errors and p-values
    softmax-jax fit mnist --solver sgd --lr 0.2 --batch-size 100 --epochs 10
    """
    runner.train("fit", data, as_json, chosen)
