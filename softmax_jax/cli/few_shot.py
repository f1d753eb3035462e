"""softmax-jax few-shot"""

import dataclasses
import sys
from typing import Any

import click

import softmax_jax as sj
from softmax_jax.cli import flags, machines
from softmax_jax.cli.grouped_help import Command
from softmax_jax.cli.users_code import with_users_code
from softmax_jax.options import FewShotOptions
from softmax_jax.runs.wording import shown


@click.command("few-shot", cls=Command, common="target shots ways episodes l2 test seed")
@click.argument("data")
@flags.flags_of(FewShotOptions)
@flags.as_json
def command(data: str, as_json: bool, **chosen: Any) -> None:
    """Train on a few rows per class, many times, and average.

    A LIST is values with commas, or FIRST:LAST:COUNT in equal ratios. Without test data, an episode
    is scored on the rows that it did not draw.

    \b
    softmax-jax few-shot digits --shots 1,5 --ways 5
    softmax-jax few-shot embeddings.npz --shots 1,4,16 --episodes 50 --l2 1e-5
    """
    machines.start_jax()
    from softmax_jax.cli import output

    with with_users_code(flags.given(chosen)) as options:
        result = sj.few_shot(data, progress=True, **options)
    if as_json:
        output.show_json(dataclasses.asdict(result))
    else:
        episodes = len(result.episodes) // len(result.means)
        title = f"Means of {episodes:,} episodes with {result.ways:,} classes, and 95% intervals"
        output.show_table(title, [_with_intervals(row) for row in result.means], len(result.means))
    output.show_notes(result.notes)
    sys.exit(int(not result.converged))


def _with_intervals(row: dict[str, Any]) -> dict[str, Any]:
    """A row of means in which each score and its interval share a cell."""
    cells = {"shots": row["shots"], "l2": row["l2"]}
    for name in (name for name in row if f"{name}_low" in row):
        mean, low, high = (shown(name, row[name + end]) for end in ("", "_low", "_high"))
        cells[name] = f"{mean} ({low} to {high})"
    return cells
