"""softmax-jax gradcheck"""

import dataclasses
import sys
import textwrap
from typing import TYPE_CHECKING, Any

import click

import softmax_jax as sj
from softmax_jax.cli import flags, machines
from softmax_jax.cli.grouped_help import Command
from softmax_jax.cli.users_code import with_users_code
from softmax_jax.options import GradcheckOptions
from softmax_jax.text import printable

if TYPE_CHECKING:
    from softmax_jax.fitting.gradcheck.check import GradientCheck

WIDTH, WIDEST_HEADING = 100, 28
FORMATS = {"h": ".4f", "theta": ".4f", "z": ".6f", "closed_form": ".12f", "autodiff": ".12f"}


@click.command("gradcheck", cls=Command, common="loss grad batch_grad batch_size seed")
@click.argument("data", default="digits")
@flags.flags_of(GradcheckOptions)
@flags.as_json
def command(data: str, as_json: bool, **chosen: Any) -> None:
    """Check a gradient against autodiff and finite differences.

    Errors are the largest difference over the largest entry of the gradient. A loss is a function
    (h, y) of one example's outputs and label, and its gradient is taken in h. A batch's gradient is
    a function (theta, X, y), where theta is n × k. Either gradient may be plain NumPy.

    \b
    softmax-jax gradcheck
    softmax-jax gradcheck --batch-grad mine.py:gradient
    softmax-jax gradcheck --loss mine.py:hinge --grad mine.py:hinge_grad
    """
    machines.start_jax()
    from softmax_jax.cli import output

    with with_users_code(flags.given(chosen)) as options:
        check = sj.gradcheck(data, **options)
    if as_json:
        output.show_json({"passed": check.passed, **dataclasses.asdict(check)})
    else:
        _show_formulas(check)
        _show_entries(check)
        rows = [row | {"passed": "ok" if row["passed"] else "FAILED"} for row in check.rows]
        output.show_table("The errors against autodiff and finite differences", rows)
        click.echo(
            "All errors are within tolerance." if check.passed else "The gradients disagree."
        )
        if check.mistake:
            _show_text(f"Mistake ({check.mistake.kind}): {check.mistake}")
    output.show_notes(check.notes)
    sys.exit(int(not check.passed))


def _show_formulas(check: "GradientCheck") -> None:
    click.secho(f"The gradient of the {printable(check.loss)} loss", bold=True)
    click.echo(f"Per example, in its outputs h:  {printable(check.formula)}")
    click.echo(f"Per batch of m rows, in Θ:      {check.batch_formula}")
    if check.function:
        click.echo(f"The function that is checked:   {printable(check.function)}")
    _show_text(check.symbols)
    click.echo()


def _show_entries(check: "GradientCheck") -> None:
    """The closed form's numbers beside those of `jax.grad`."""
    from tabulate import tabulate

    first, ours = check.entries[0], printable(check.function or check.formula)
    ours = ours if len(ours) <= WIDEST_HEADING else "closed form"
    subject = "The largest entries of the batch's gradient"
    if "example" in first:
        target = textwrap.shorten(printable(repr(first["target"])), 30, placeholder=" …")
        subject = f"Example {first['example']:,}, whose target is {target},"
    headings = {"closed_form": ours, "autodiff": "jax.grad", "theta": "Θ"}
    keys = [key for key in first if key not in ("example", "target")]
    click.secho(f"{subject} at random weights", bold=True)
    click.echo(
        tabulate(
            [[entry[key] for key in keys] for entry in check.entries],
            [headings.get(key, key) for key in keys],
            floatfmt=[FORMATS.get(key, "g") for key in keys],
        )
        + "\n"
    )


def _show_text(text: str) -> None:
    click.echo(textwrap.fill(printable(text), WIDTH, break_on_hyphens=False))
