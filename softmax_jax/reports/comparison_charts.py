"""Charts that set several runs side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softmax_jax.reports.model_charts import plot_excess, solver_steps
from softmax_jax.reports.style import COLOURS, Chart, bar_chart, percentages, plain_text
from softmax_jax.runs.answer import error_key
from softmax_jax.runs.result import Result
from softmax_jax.runs.wording import ROWS, heading, is_rate, shown


def compared_scores(results: Sequence[Result], names: Sequence[str]) -> Chart | None:
    """The final score of several runs, side by side."""
    runs = zip(names, results, strict=True)
    if not (scored := [(name, run) for name, run in runs if _final_error(run) is not None]):
        return None
    error = error_key(scored[0][1])
    scored = [(name, run) for name, run in scored if error_key(run) == error]
    labels = [plain_text(f"{name} ({ROWS[str(run.scored_on)]})", 40) for name, run in scored]
    values = [_final_error(run) for _, run in scored]
    caption = "Each run on its own held-out rows, or on its training rows if it has none."
    caption += " Test scores have 95% intervals, which can overlap although a difference is real."
    if left_out := [name for name in names if name not in dict(scored)]:
        caption += f" Without such a score: {', '.join(left_out)}."
    chart, ax = bar_chart(f"Final {heading(error)}", caption, labels, right=0.5)
    ax.barh(range(len(values)), values, 0.7, color=COLOURS[0])
    for place, (_, run) in enumerate(scored):
        ends = [run.summary.get(f"{run.scored_on}_{error}_{end}") for end in ("low", "high")]
        ax.plot(np.array(ends, float), [place, place], color="black", lw=1)
        beside = ends[1] or values[place], place
        text = shown(error, values[place])
        ax.annotate(text, beside, (3, 0), textcoords="offset points", va="center")
    ax.set_xlabel(heading(error))
    if is_rate(error):
        percentages(ax.xaxis)
    return chart


def compared_convergence(results: Sequence[Result], names: Sequence[str]) -> Chart | None:
    """The convergence of several runs in one picture. One that diverged would flatten the rest."""
    solved = {
        name: run
        for name, run in zip(names, results, strict=True)
        if run.has_scores and solver_steps(run)
    }
    if not solved:
        return None
    chart, ax = Chart.blank("Convergence", "Each run's objective above its own lower bound.")
    plot_excess(chart, ax, list(solved.values()), list(solved))
    return chart


def _final_error(run: Result) -> Any:
    """The error on its last held-out rows. It is None if the run diverged or that overflowed."""
    return run.summary.get(f"{run.scored_on}_{error_key(run)}")
