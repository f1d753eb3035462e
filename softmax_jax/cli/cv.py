"""softmax-jax cv"""

from typing import Any

import click

from softmax_jax.cli import options, runner
from softmax_jax.cli.options import Values, option


@click.command("cv")
@click.argument("data")
@option(
    "--folds", type=int, help="Stratified folds.  [default: the validation data if any, else 5]"
)
@option(
    "--penalty",
    type=click.Choice(["l2", "l1", "elasticnet"]),
    help="The kind of automatic grid.  [default: l2]",
)
@option(
    "--l1-ratio",
    type=Values(float),
    help="Shares l1/(l1 + l2), which select the elastic net.  [default: 0.5]",
)
@option(
    "--count",
    type=int,
    help="Penalties on the automatic grid.  [default: two per decade for l2, else 20]",
)
@option("--l1", type=Values(float), help="Your own strengths of the L1 penalty.")
@option("--l2", type=Values(float), help="Your own strengths of the L2 penalty.")
@option("--degree", type=Values(int), help="Polynomial degrees.  [default: 1]")
@option(
    "--metric",
    type=click.Choice(["loss", "error", "mse"]),
    help="What to choose by.  [default: loss; for regression mse]",
)
@option(
    "--rule",
    type=click.Choice(["best", "1se"]),
    help="1se takes the simplest model within a standard error.  [default: best]",
)
@options.flag("--no-refit", "refit", False, "Keep the validation rows out of the final model.")
@option("--solver", metavar="NAME", help="As for fit, except sgd.  [default: auto]")
@options.stopping
@options.weight_kind
@options.training
def command(data: str, as_json: bool, **chosen: Any) -> None:
    """Choose the penalty by cross-validation, refit, and test once.

    A LIST is values with commas, or FIRST:LAST:COUNT in equal ratios.

    \b
    softmax-jax cv patients.csv --target diagnosis
    softmax-jax cv sales.xlsx --target price --loss squared --penalty l1 --rule 1se
    """
    runner.train("cross_validate", data, as_json, chosen)
