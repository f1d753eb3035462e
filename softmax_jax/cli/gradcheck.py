"""softmax-jax gradcheck"""

import sys
from typing import Any

import click

import softmax_jax as sj
from softmax_jax.cli import options, runner
from softmax_jax.cli.options import option


@click.command("gradcheck")
@click.argument("data", default="digits")
@options.loss
@option("--grad", metavar="FILE.py:NAME", help="Your own gradient of that loss.")
@option("--batch-size", type=int, help="How many rows to check on.  [default: 100]")
@option("--seed", type=int, help="Decides the rows and the weights.  [default: 0]")
@options.labels
@options.columns
@options.file_format
@options.as_json
def command(data: str, as_json: bool, **chosen: Any) -> None:
    """Check a gradient against autodiff and finite differences.

    Errors are the largest difference over the largest entry of the gradient. A loss is a function
    (h, y) of one example's outputs and label, and its gradient is taken in h.

    \b
    softmax-jax gradcheck
    softmax-jax gradcheck --loss mine.py:hinge --grad mine.py:hinge_grad
    """
    runner.start_jax()
    from softmax_jax.cli import output

    own = {key: runner.users_own(chosen[key]) for key in ("loss", "grad")}
    if isinstance(own["grad"], str):
        raise click.BadParameter("write FILE.py:NAME.", param_hint="--grad")
    check = sj.gradcheck(data, **options.given(chosen | own))
    if as_json:
        output.show_json({"passed": check.passed, **vars(check)})
    else:
        rows = [row | {"passed": "ok" if row["passed"] else "FAILED"} for row in check.rows]
        output.show_table(f"The gradient of the {check.loss} loss", rows)
        click.echo(
            "All errors are within tolerance." if check.passed else "The gradients disagree."
        )
    if not check.closed_form:
        output.show_notes(
            ["This loss has no closed form, so only autodiff was checked. Give one with --grad."]
        )
    sys.exit(int(not check.passed))
