"""Charts that set several runs side by side."""

from collections.abc import Sequence

from softmax_jax.reports.model_charts import SPLITS, plot_excess
from softmax_jax.reports.style import (
    COLOURS,
    Chart,
    percentages,
    plain_text,
)
from softmax_jax.runs.result import Result
from softmax_jax.runs.wording import error_key, heading, is_rate, shown


def compared_scores(results: Sequence[Result], names: Sequence[str]) -> Chart | None:
    """The final score of several runs, side by side."""
    scored = [
        (name, result)
        for name, result in zip(names, results, strict=True)
        if result.model is not None
    ]
    if not scored:
        return None
    error = error_key(scored[0][1])
    scored = [(name, result) for name, result in scored if error_key(result) == error]
    labels = [
        plain_text(f"{name} ({SPLITS[result.summary['scored_on']]})", 40) for name, result in scored
    ]
    values = [result.summary[f"{result.scored_on}_{error}"] for _, result in scored]
    chart, ax = Chart.blank(
        f"Final {heading(error)}",
        "Each run on its own held-out rows, or on its training rows if it has none.",
        max(3.9, 1 + 0.2 * len(labels)),
        left=0.3 + 0.07 * max(map(len, labels)),
        right=0.5,
    )
    ax.bar_label(
        ax.barh(range(len(values)), values, 0.7, color=COLOURS[0]),
        [shown(error, v) for v in values],
        padding=3,
    )
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel=heading(error), ylim=(max(len(labels), 5) - 0.4, -0.6))
    if is_rate(error):
        percentages(ax.xaxis)
    return chart


def compared_convergence(results: Sequence[Result], names: Sequence[str]) -> Chart | None:
    """The convergence of several runs in one picture."""
    solved = {
        name: result
        for name, result in zip(names, results, strict=True)
        if result.summary.get("solver", "sgd") != "sgd"
    }
    if not solved:
        return None
    chart, ax = Chart.blank("Convergence", "Each run's objective above its own lower bound.")
    plot_excess(chart, ax, list(solved.values()), list(solved))
    return chart
