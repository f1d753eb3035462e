"""Options that several commands share. An option left out is not passed, so defaults live in the
library.
"""

import functools
from collections.abc import Callable
from typing import Any

import click

from softmax_jax.errors import InputError

Decorator = Callable[[Any], Any]
option = functools.partial(click.option, default=None)


class Values(click.ParamType):
    """Values separated by commas; for numbers also FIRST:LAST:COUNT, in equal ratios."""

    name = "list"

    def __init__(self, kind: type, words: tuple[str, ...] = ()) -> None:
        self.kind, self.words = kind, words

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return [found for part in value.split(",") for found in self._parsed(part.strip())]
        except InputError as error:
            self.fail(str(error), param, ctx)
        except ValueError:
            example = "50,100 or 16:1024:7" if self.kind is int else "0.01,0.1 or 1e-3:1:7"
            self.fail(f"{value!r} is not a list or a log range, such as {example}.", param, ctx)

    def _parsed(self, text: str) -> list[Any]:
        if self.kind is str or text.lower() in self.words:
            return [text.lower()]
        if ":" not in text:
            return [self.kind(text)]
        from softmax_jax.search.grids import log_range

        first, last, count = text.split(":")
        return [
            round(v) if self.kind is int else v
            for v in log_range(float(first), float(last), int(count))
        ]


def assignments(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Any:
    """NAME=NUMBER options as a dictionary; the word "balanced" as it is."""
    if given == ("balanced",):
        return given[0]
    pairs = [
        part.rpartition("=")
        for text in given
        for part in (text.split(",") if text.count("=") > 1 and "," in text else [text])
    ]
    try:
        return {name.strip(): float(number) for name, _, number in pairs} or None
    except ValueError:
        raise click.BadParameter("write NAME=NUMBER.", ctx, param) from None


def together(*decorators: Decorator) -> Decorator:
    """Several options as one decorator."""
    return lambda function: functools.reduce(
        lambda f, decorate: decorate(f), reversed(decorators), function
    )


def flag(name: str, key: str, value: Any, text: str) -> Decorator:
    """An option that sets `key` to `value`."""
    return click.option(
        name,
        key,
        is_flag=True,
        help=text,
        callback=lambda ctx, param, given: value if given else None,
    )


def names(name: str, text: str, metavar: str = "A,B") -> Decorator:
    """An option that can be repeated."""
    return click.option(name, multiple=True, metavar=metavar, help=text)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave."""
    return {key: value for key, value in options.items() if value is not None and value != ()}


as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object on stdout, and nothing else."
)
file_format = together(
    option(
        "--format",
        metavar="NAME",
        help="csv, tsv, jsonl, svmlight, xlsx, parquet, npz, npy or idx, if the name does not say.",
    ),
    names("--missing", "Another spelling of a missing value, such as -999.", "TEXT"),
    option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if 1,234 is in doubt."
    ),
    option("--date-order", type=click.Choice(["dmy", "mdy"]), help="If 01/02/2024 is in doubt."),
    option("--separator", metavar="CHAR", help="Between cells.  [default: found in the file]"),
    option("--encoding", metavar="NAME", help="If the text is neither Unicode nor Windows-1252."),
    option("--header-row", type=int, help="The row of the column names; 0 if there is none."),
    option("--sheet", metavar="NAME", help="Which sheet of a workbook."),
)
labels = together(
    names("--target", "The column to predict. Several make a multi-label model.", "COL"),
    option("--labels", metavar="FILE", help="The labels of an .npy file."),
    option("--weight", metavar="COL", help="A column of sample weights."),
    option(
        "--gaps",
        type=click.Choice(["mean", "flag", "drop"]),
        help="Fill gaps with the mean, mark them as well, or drop their rows.  [default: mean]",
    ),
    option("--split", metavar="COL=VALUE", help="Marks the test rows."),
    option("--case", type=click.Choice(["merge", "keep"]), help="For labels such as Yes and yes."),
)
columns = together(
    names("--features", "Use only these columns, even IDs and free text."),
    names("--drop", "Leave these columns out."),
    names("--categorical", "Read these columns as categories."),
)
held_out = together(
    option("--test", metavar="DATA", help="Data to score once, at the end."),
    option("--test-labels", metavar="FILE", help="Its labels, if it is an .npy file."),
    option("--test-fraction", type=float, help="Or hold out this part of the rows."),
    option("--validation", metavar="DATA", help="Data to choose settings on."),
    option("--validation-labels", metavar="FILE", help="Its labels, if it is an .npy file."),
    option("--validation-fraction", type=float, help="Or hold out this part of the rows."),
    option(
        "--group", metavar="COL", help="Rows with equal values stay on one side of every split."
    ),
    option("--split-seed", type=int, help="Decides which rows are held out.  [default: 0]"),
)
loss = option(
    "--loss",
    metavar="NAME",
    help=(
        "softmax, logistic, multilabel, squared, or FILE.py:NAME for your own.  [default: by the "
        "labels]"
    ),
)
model = together(
    loss,
    option(
        "--gradient", type=click.Choice(["closed-form", "autodiff"]), help="[default: closed-form]"
    ),
    flag("--no-intercept", "intercept", False, "Fit no intercept."),
    option(
        "--standardize/--no-standardize",
        help="Scale number columns to variance 1.  [default: for tables]",
    ),
    click.option(
        "--class-weight",
        multiple=True,
        callback=assignments,
        metavar="balanced|LABEL=W",
        help="Multiplies the sample weights.",
    ),
    click.option(
        "--penalty-factor",
        "penalty_factors",
        multiple=True,
        callback=assignments,
        metavar="COL=F",
        help="A factor on a feature's penalty; 0 leaves it unpenalised.",
    ),
)
weight_kind = option(
    "--weight-kind",
    type=click.Choice(["counts", "sampling"]),
    help="For standard errors: whether weights count identical rows, or are survey weights.",
)
degree = option("--degree", type=int, help="Add products of number columns up to this degree.")
stopping = together(
    option("--tol", type=float, help="The relative gap that counts as converged.  [default: 1e-6]"),
    option("--max-iterations", type=int, help="[default: the solver's own]"),
)
by_epochs = together(
    option("--epochs", type=int, help="Passes over the data, for SGD.  [default: 10]"),
    option("--momentum", type=float, help="For momentum, nesterov and adam.  [default: 0.9]"),
    option(
        "--schedule",
        metavar="NAME",
        help="constant, linear, cosine, exponential or inverse-sqrt.  [default: constant]",
    ),
    option(
        "--sampling",
        type=click.Choice(["shuffle", "order", "replacement"]),
        help="How minibatches are drawn.  [default: shuffle]",
    ),
    flag("--no-shuffle", "no_shuffle", True, "The same as --sampling order."),
)
run = together(
    option("--seed", type=int, help="Decides minibatches and folds.  [default: 0]"),
    click.option(
        "--out",
        default="runs/{id}",
        metavar="DIR",
        help="The run folder.  [default: under runs/, named after the settings]",
    ),
    as_json,
)
machines = together(
    option(
        "--max-memory",
        metavar="SIZE",
        help=(
            "Such as 8GB. Data that would take over half is streamed.  [default: half of the "
            "memory]"
        ),
    ),
    option(
        "--device", type=click.Choice(["cpu", "gpu"]), help="[default: all GPUs if there are any]"
    ),
    option(
        "--coordinator", metavar="HOST:PORT", help="For several machines: the address of process 0."
    ),
    option("--processes", type=int, help="How many processes take part."),
    option("--process-id", type=int, help="This one's number, from 0."),
    flag("--slurm", "slurm", True, "Take those three from Slurm."),
)
training = together(labels, columns, model, run, held_out, file_format, machines)
