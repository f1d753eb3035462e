"""Charts of cross-validation: its scores and its coefficients along the path of penalties."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from softmax_jax.reports import style
from softmax_jax.reports.style import GREY, Chart, line_style, plain_text, values_of
from softmax_jax.runs.result import Result, Table
from softmax_jax.runs.wording import heading, is_rate, row_text, settings_text, title

# The name, marker and marker size of each rule's choice.
RULES = {"best": ("best score", "*", 15), "1se": ("one-standard-error rule", "D", 9)}


def validation_curve(result: Result) -> Chart | None:
    """The held-out score along each path of penalties."""
    if result.run["kind"] != "cv" or result.cv_score is None:  # Every setting may have diverged.
        return None
    metric = result.summary["metric"]
    caption = "Scores on the validation rows" if result.folds == 1 else "Means over the folds"
    caption += ", with bars of one standard error."
    if result.penalties:
        caption += " These are for one penalty on all labels, but the model gives each its own."
    chart, ax = Chart.blank(f"{title(metric)} by penalty", caption)
    ranking = sorted(result.ranking, key=lambda row: (row["path"], _strength(row)))
    paths = [list(rows) for _, rows in itertools.groupby(ranking, lambda row: row["path"])]
    place = _penalty_axis(ax, [_strength(row) for row in ranking], result)
    for number, rows in enumerate(paths):
        xs = [place(_strength(row)) for row in rows]
        scores, errors = values_of(rows, metric), values_of(rows, "standard_error")
        name = _path_name(rows, result) if len(paths) <= 12 else None
        # The legend keeps clear of the bars only if they have caps.
        look = line_style(number)
        look.update(marker="o", ms=3, elinewidth=0.7, capsize=1.5)
        ax.errorbar(xs, scores, errors, label=name, **look)
    for rule, choice in result.summary["choices"].items():
        row = next(row for row in ranking if choice.items() <= row.items())
        name, marker, size = RULES[rule]
        if rule == result.rule and not result.penalties:
            name += " (chosen)"
        x = place(_strength(row))
        ax.plot(x, row[metric], marker, ms=size, mfc="none", mec="black", label=name, zorder=5)
    scores = values_of(ranking, metric)
    # Cut off the huge scores of overfitted models, which would flatten the rest of the curve.
    top = max(4 * np.nanmedian(scores), 8 * np.nanmin(scores))
    if np.nanmax(scores) > top > 0 and not result.higher_is_better:
        ax.set_ylim(0, top)
    if is_rate(metric):
        style.percentages(ax.yaxis)
    ax.set_ylabel(heading(metric))
    ax.legend(loc="best", frameon=True, edgecolor="none", framealpha=0.9)
    texts = [row_text(row, *result.summary["best"], metric) for row in ranking]
    chart.hover(ax, [(place(_strength(row)), row[metric]) for row in ranking], texts)
    return chart


def coefficient_path(result: Result) -> Chart | None:
    """How the largest coefficients shrink as the penalty grows."""
    path = result.details.get("path", {})
    if len(path.get("strengths", ())) < 2:
        return None
    how = "fitted without the validation rows" if result.folds == 1 else "averaged over the folds"
    how = "fitted on all training rows" if path.get("on_all_rows") else how
    caption = (
        f"The largest coefficients, each times its feature's standard deviation, {how}. The grey "
        "line is the chosen penalty."
    )
    chart, ax = Chart.blank(f"Coefficient path, {how}", caption, right=1.9)
    # Each point is (l1, l2), followed by the regulariser's strength if there is one.
    strengths = [point[2] if len(point) > 2 else sum(point) for point in path["strengths"]]
    place = _penalty_axis(ax, strengths, result)
    xs = [place(strength) for strength in strengths]
    effects = np.array(path["effects"], float)
    lines = [ax.plot(xs, effect, **line_style(i))[0] for i, effect in enumerate(effects.T)]
    ax.axvline(place(_strength(result.summary["best"])), color=GREY, zorder=0)
    ax.set_ylabel("effect of one standard deviation")
    names = [plain_text(term) for term in path["terms"]]
    ax.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1))
    points = [(x, effect) for x, row in zip(xs, effects, strict=True) for effect in row]
    texts = [f"{term}: {y:.4g}" for term, (_, y) in zip(itertools.cycle(path["terms"]), points)]
    chart.hover(ax, points, texts)
    return chart


def _strength(row: dict[str, Any]) -> float:
    """The value that varies along a path: the regulariser's strength, or else l1 + l2."""
    return row.get("strength", row["l1"] + row["l2"])


def _penalty_axis(ax: Axes, strengths: list[float], result: Result) -> Callable[[float], float]:
    """Set up a log axis, and return a strength's place on it. Zero goes left of the others."""
    floor = min((s for s in strengths if s), default=10) / 10
    style.logarithmic(ax, "x")
    label = "strength of the regulariser" if result.regulariser else "penalty, l1 + l2"
    ax.set_xlabel(f"{label} (0 is drawn at {floor:g})" if 0 in strengths else label)
    return lambda strength: strength or floor


def _path_name(rows: Table, result: Result) -> str | None:
    """The settings in which a path differs from the others, for the legend."""
    ranking = result.ranking
    along = ("strength",) if result.regulariser else ("l1", "l2")
    others = [key for key in result.best or () if key not in along]
    parts = {key: rows[0][key] for key in others if len({row[key] for row in ranking}) > 1}
    if all(any(row[key] for row in ranking) for key in along) and not result.regulariser:
        fixed = {key: rows[0][key] for key in ("l1", "l2") if len({row[key] for row in rows}) == 1}
        parts |= fixed or {"l1/l2": rows[-1]["l1"] / rows[-1]["l2"]}
    return settings_text(parts) or None
