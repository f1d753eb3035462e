"""softmax-jax fit, sweep and cv"""

from typing import Any

import click

from softmax_jax.cli import flags, runner
from softmax_jax.options import CrossValidationOptions, FitOptions, SweepOptions


@click.command("fit")
@click.argument("data")
@flags.flags_of(FitOptions)
@flags.no_shuffle
@flags.machines
@flags.as_json
def fit(data: str, as_json: bool, **chosen: Any) -> None:
    """Train one model: by default the optimum, with a proof.

    \b
    softmax-jax fit mnist
    softmax-jax fit heart.csv --target chd --l2 0     with standard errors and p-values
    softmax-jax fit mnist --solver sgd --lr 0.2 --batch-size 100 --epochs 10
    """
    runner.train("fit", data, as_json, chosen)


@click.command("sweep")
@click.argument("data", default="digits")
@flags.flags_of(SweepOptions)
@flags.no_shuffle
@flags.machines
@flags.as_json
def sweep(data: str, as_json: bool, **chosen: Any) -> None:
    """Train a grid of SGD settings together, and choose one.

    A LIST is values with commas, or FIRST:LAST:COUNT in equal ratios. The winner is chosen on
    validation rows (by default a tenth) and only then tested. Without DATA it sweeps digits.

    \b
    softmax-jax sweep mnist --lr 0.01:3:16 --batch-size 50,100,500 --seeds 3
    """
    runner.train("sweep", data, as_json, chosen)


@click.command("cv")
@click.argument("data")
@flags.flags_of(CrossValidationOptions)
@flags.machines
@flags.as_json
def cv(data: str, as_json: bool, **chosen: Any) -> None:
    """Choose the penalty by cross-validation, refit, and test once.

    A LIST is values with commas, or FIRST:LAST:COUNT in equal ratios.

    \b
    softmax-jax cv patients.csv --target diagnosis
    softmax-jax cv sales.xlsx --target price --loss squared --penalty l1 --rule 1se
    """
    runner.train("cross_validate", data, as_json, chosen)
