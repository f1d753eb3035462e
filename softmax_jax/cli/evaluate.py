"""softmax-jax evaluate"""

from typing import Any

import click

import softmax_jax as sj
from softmax_jax.cli import flags
from softmax_jax.cli.grouped_help import Command
from softmax_jax.data.reading import Reading
from softmax_jax.options import TrainingOptions
from softmax_jax.runs.wording import heading, shown
from softmax_jax.text import printable

ENDS = {"value": "", "ci_low": "_low", "ci_high": "_high"}


@click.command("evaluate", cls=Command, common="target labels group")
@click.argument("model")
@click.argument("data")
@flags.flags_of(Reading, only=(*flags.OF_LABELS, "group", *flags.OF_FILES))
@flags.flags_of(TrainingOptions, only=("weight_kind",))
@flags.as_json
def command(model: str, data: str, as_json: bool, **reading: Any) -> None:
    """Score a saved model on labelled data.

    MODEL is a run folder or its model.npz. The target column is by default the one that it was
    trained on. Of a source with a test part, such as mnist, that part is scored.
    """
    from softmax_jax.cli import output
    from softmax_jax.runs.tables import LARGEST_CONFUSION_MATRIX, confused_pairs

    trained = sj.load_model(model)
    metrics = sj.evaluate(trained, data, **flags.given(reading))
    if as_json:
        output.show_json(metrics)
    else:
        if "per_class" in metrics:
            output.show_table("Classes", metrics["per_class"], rest=" with --json")
        if "confusion" in metrics and len(trained.classes) <= LARGEST_CONFUSION_MATRIX:
            output.show_matrix(
                "Confusion matrix: a row per true class, a column per predicted one",
                [row["class"] for row in metrics["per_class"]],
                metrics["confusion"],
            )
        elif "confusion" in metrics and (pairs := confused_pairs(metrics)):
            output.show_table("The most confused classes", pairs)
        scores = [
            {"score": heading(name)}
            | {column: shown(name, metrics[name + end]) for column, end in ENDS.items()}
            for name in metrics
            if f"{name}_low" in metrics
        ]
        output.show_table(
            f"Scores on {metrics['rows']:,} rows of {printable(metrics['data'])}", scores
        )
    output.show_notes(metrics["notes"])
