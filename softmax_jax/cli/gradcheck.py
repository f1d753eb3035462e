"""softmax-jax gradcheck"""

import dataclasses
import sys
from typing import Any

import click

import softmax_jax as sj
from softmax_jax.cli import flags, runner
from softmax_jax.options import GradcheckOptions
from softmax_jax.text import printable


@click.command("gradcheck")
@click.argument("data", default="digits")
@flags.flags_of(GradcheckOptions)
@flags.as_json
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

    check = sj.gradcheck(data, **runner.with_users_code(flags.given(chosen)))
    if as_json:
        output.show_json({"passed": check.passed, **dataclasses.asdict(check)})
    else:
        rows = [row | {"passed": "ok" if row["passed"] else "FAILED"} for row in check.rows]
        output.show_table(f"The gradient of the {check.loss} loss", rows)
        click.echo(
            "All errors are within tolerance." if check.passed else "The gradients disagree."
        )
        if check.mistake:
            click.echo(printable(check.mistake))
    if not check.closed_form:
        output.show_notes(
            ["This loss has no closed form, so only autodiff was checked. Give one with --grad."]
        )
    sys.exit(int(not check.passed))
