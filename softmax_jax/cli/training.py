"""softmax-jax fit, sweep and cv"""

import shlex
import sys
from typing import Any

import click

import softmax_jax as sj
from softmax_jax.cli import flags, machines
from softmax_jax.cli.grouped_help import Command
from softmax_jax.cli.users_code import with_users_code
from softmax_jax.errors import InputError
from softmax_jax.options import CrossValidationOptions, FitOptions, SweepOptions
from softmax_jax.text import printable

FAILURES = ("diverged", "max_iterations", "stalled", "separable")


@click.command("fit", cls=Command, common="target loss l2 l1 test test_fraction solver out report")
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
    train("fit", data, as_json, flags.given(chosen))


@click.command(
    "sweep",
    cls=Command,
    common="target lr batch_size epochs optimizer l2 seeds metric test_fraction out report",
)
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
    train("sweep", data, as_json, flags.given(chosen))


@click.command(
    "cv", cls=Command, common="target loss penalty folds metric rule test test_fraction out report"
)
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
    train("cross_validate", data, as_json, flags.given(chosen))


def train(function: str, data: str, as_json: bool, options: dict[str, Any]) -> None:
    """Call `fit`, `sweep` or `cross_validate`, show the result, and exit with its status."""
    machines.start_jax(**{name: options.pop(name) for name in machines.OPTIONS if name in options})
    from softmax_jax.cli import output

    options.setdefault("out", "runs/{id}")
    typed = printable(shlex.join(["softmax-jax", *sys.argv[1:]]))
    with machines.exiting_alone(), with_users_code(options) as options:
        in_order = options.pop("no_shuffle", False)
        if in_order and options.setdefault("sampling", "order") not in ("order", ["order"]):
            raise InputError("--no-shuffle contradicts --sampling. Give one of them.")
        result = getattr(sj, function)(data, progress=True, command_line=typed, **options)
    if result.folder is not None:  # Of several machines, only the first has one.
        output.show_result(result, as_json, options.get("report", True))
    sys.exit(int(result.status in FAILURES))
