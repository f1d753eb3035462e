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

COMPARISONS = (comparison_charts.compared_scores, comparison_charts.compared_convergence)


def charts(result: Result) -> dict[str, Chart]:
    """The charts of one run by name: what a search found, then the model, then the solver."""
    if not result.has_scores:  # The outputs of a model that diverged may overflow.
        result = result.adding(model=None)
    with styled():
        # Each function returns None for a run that its chart does not apply to.
        drawn = [
            *sweep_charts.heat_maps(result).items(),
            ("axis_panels", sweep_charts.axis_panels(result)),
            ("learning_curves", curve_charts.learning_curves(result)),
            ("validation_curve", path_charts.validation_curve(result)),
            ("coefficient_path", path_charts.coefficient_path(result)),
            ("convergence", curve_charts.losses_of_fit(result)),
            *curve_charts.recorded(result).items(),
            ("decision_boundary", model_charts.decision_boundary(result)),
            ("confusion", score_charts.confusion(result)),
            ("coefficients", model_charts.coefficients(result)),
            ("roc_curve", score_charts.roc_curve(result)),
            ("precision_recall_curve", score_charts.precision_recall_curve(result)),
            ("calibration", score_charts.calibration(result)),
            ("residuals", score_charts.residuals(result)),
            ("weight_pictures", model_charts.weight_pictures(result)),
            ("convergence", model_charts.convergence(result)),
        ]
    return {name: chart for name, chart in drawn if chart}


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
