"""softmax-jax report"""

from pathlib import Path

import click

import softmax_jax as sj
from softmax_jax.cli import flags
from softmax_jax.cli.grouped_help import Command
from softmax_jax.text import printable


@click.command("report", cls=Command, common="out figures")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option(
    "--out",
    metavar="FILE",
    help="The page. By default report.html in the run folder, or comparison.html for several runs.",
)
@click.option(
    "--figures",
    type=flags.Values(str),
    default="png,svg",
    show_default=True,
    help="The formats to save each figure in.",
)
@flags.as_json
def command(runs: tuple[str, ...], out: str | None, figures: list[str], as_json: bool) -> None:
    """Rebuild a run's report and figures, or compare several runs.

    Of runs with the same test rows, it says whether each differs from the first by more than noise.
    """
    from softmax_jax.cli import output
    from softmax_jax.reports.gallery import discard_damaged_page
    from softmax_jax.reports.page import differences

    if out is not None and not out.strip():
        raise click.BadParameter("name a file.", param_hint="--out")
    results = [sj.load_run(run) for run in runs]
    if out is None and len(runs) == 1:
        discard_damaged_page(Path(runs[0]))
    page = sj.report(*results, out=out, formats=figures)
    table, sentences = differences(results)
    if as_json:
        output.show_json({"report": page} | ({"differences": table} if sentences else {}))
    else:
        click.echo("\n".join(map(printable, [*sentences, page])))
