"""softmax-jax predict"""

import io
import itertools
import sys
from collections.abc import Iterable
from typing import Any

import click

import softmax_jax as sj
from softmax_jax.cli import flags
from softmax_jax.cli.grouped_help import Command
from softmax_jax.data.reading import Reading
from softmax_jax.text import printable, write_csv


@click.command("predict", cls=Command, common="keep explain")
@click.argument("model")
@click.argument("data")
@flags.flags_of(Reading, only=("keep", "offset", *flags.OF_FILES))
@click.option("--explain", type=int, metavar="N", help="Add each row's N most telling terms.")
@flags.as_json
def command(model: str, data: str, explain: int | None, as_json: bool, **reading: Any) -> None:
    """Write a saved model's predictions as CSV on stdout.

    MODEL is a run folder or its model.npz. Columns are matched by name. Of a source with a test
    part, such as mnist, that part is predicted.

    \b
    softmax-jax predict runs/heart next_month.csv --keep patient_id > predictions.csv
    """
    from softmax_jax.cli import output
    from softmax_jax.models.prediction import prediction_table

    notes: list[str] = []
    header, rows = prediction_table(
        sj.load_model(model), data, notes, explain, **flags.given(reading)
    )
    if as_json:
        output.show_json(
            {"predictions": [dict(zip(header, row, strict=True)) for row in rows], "notes": notes}
        )
    else:
        lines: Iterable[list[Any]] = itertools.chain([header], rows)
        if sys.stdout.isatty():
            lines = (
                [printable(cell) if isinstance(cell, str) else cell for cell in row]
                for row in lines
            )
        elif isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        write_csv(sys.stdout, lines)
    output.show_notes(notes)
