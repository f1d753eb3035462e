"""Which charts a run gets, and in what order."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from softmax_jax.reports import (
    comparison_charts,
    curve_charts,
    model_charts,
    path_charts,
    score_charts,
    sweep_charts,
)
from softmax_jax.reports.style import Chart, styled
from softmax_jax.runs.files import load_run
from softmax_jax.runs.result import Result

# Each function returns None for a run that its chart does not apply to.
TRAINING_CHARTS = (
    sweep_charts.heat_map,
    sweep_charts.second_heat_map,
    sweep_charts.third_heat_map,
    sweep_charts.axis_panels,
    curve_charts.learning_curves,
    path_charts.validation_curve,
    path_charts.coefficient_path,
    model_charts.convergence,
)
MODEL_CHARTS = (
    model_charts.decision_boundary,
    score_charts.roc_curve,
    score_charts.precision_recall_curve,
    score_charts.confusion,
    score_charts.calibration,
    score_charts.residuals,
    model_charts.coefficients,
    model_charts.weight_pictures,
)
COMPARISONS = (comparison_charts.compared_scores, comparison_charts.compared_convergence)


def charts(result: Result) -> dict[str, Chart]:
    """The charts of one run, by name."""
    if result.status == "diverged":  # Its model has no scores, and its outputs may overflow.
        result = result.adding(model=None)
    with styled():
        training, model = (
            {draw.__name__: chart for draw in group if (chart := draw(result))}
            for group in (TRAINING_CHARTS, MODEL_CHARTS)
        )
        return training | curve_charts.recorded(result) | model


def comparisons(results: Sequence[Result], names: Sequence[str]) -> dict[str, Chart]:
    """The charts that set several runs side by side."""
    with styled():
        return {draw.__name__: chart for draw in COMPARISONS if (chart := draw(results, names))}


def figures(run: Result | str | Path) -> dict[str, Figure]:
    """The Matplotlib figures of a result or a run folder, by name, for a notebook or a paper."""
    result = run if isinstance(run, Result) else load_run(run)
    return {name: chart.figure for name, chart in charts(result).items()}


def discard_damaged_page(folder: Path) -> None:
    """Delete a report.html that is cut short. A whole page may be someone else's, and is kept."""
    if (page := folder / "report.html").is_file():
        content = page.read_bytes().strip()
        if not (content.startswith(b"<") and content.endswith(b"</html>")):
            page.unlink(missing_ok=True)
