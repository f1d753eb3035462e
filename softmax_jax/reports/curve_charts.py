"""Charts along training: learning curves, and the numbers that the user recorded."""

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from softmax_jax.reports import style
from softmax_jax.reports.lines import RunCurves
from softmax_jax.reports.style import COLOURS, GREY, MOST_HOVER_POINTS, Chart, plain_text, values_of
from softmax_jax.reports.swept import SWEPT
from softmax_jax.runs.result import Result, Table
from softmax_jax.runs.wording import ROWS, heading, row_text, shown, title

NAMED_CURVES, GREY_CURVES, MOST_RECORDED = 5, 200, 12
TALLEST_CURVE = 5  # Times the largest final loss of the settings in colour.
FILE_NAME = re.compile(r"[a-z][a-z0-9_]{0,40}")


def learning_curves(result: Result) -> Chart | None:
    """The loss during training, with the best settings in colour and others in grey."""
    if result.run["kind"] != "sweep" or result.model is None:
        return None
    rows, unit = _losses_and_unit(result)
    curves = RunCurves.of(result, rows)
    if not curves.settings:
        return None
    chart, ax = Chart.blank(f"{title(curves.loss)} by {unit}", "")
    _plot_settings(chart, ax, curves, unit, curves.loss, is_loss=True)
    ax.set_ylabel("loss")
    return chart


def losses_of_fit(result: Result) -> Chart | None:
    """For a single fit by SGD, the loss on each part of the data by epoch or step."""
    if result.run["kind"] != "fit" or not result.history or "epoch" not in result.history[0]:
        return None
    rows, unit = _losses_and_unit(result)
    chart, ax = Chart.blank(f"Loss by {unit}", "The mean loss without the penalty.")
    recorded = result.details.get("recorded", ())  # These have charts of their own.
    names = {f"{split}_loss": name for split, name in ROWS.items()}
    names = {key: name for key, name in names.items() if key in rows[0] and key not in recorded}
    xs = values_of(rows, unit)
    for number, (key, name) in enumerate(names.items()):
        style.plot_line(ax, xs, values_of(rows, key), number, most_dots=30, label=name)
    _progress_axis(ax, unit, xs)
    ax.set_ylabel("loss")
    ax.legend(loc="upper right")
    points, texts = [], []
    for row in rows[:: 1 + len(rows) // MOST_HOVER_POINTS]:
        for key, name in names.items():
            points.append((row[unit], row[key]))
            texts.append(f"{name} loss {shown(key, row[key])} after {unit} {row[unit]}")
    chart.hover(ax, points, texts)
    return chart


def recorded(result: Result) -> dict[str, Chart]:
    """A chart for each of the first numbers that the user recorded. Arrays get none."""
    if not (names := result.details.get("recorded")) or not result.curves:
        return {}
    curves = RunCurves.of(result, result.curves)
    unit = _losses_and_unit(result)[1]
    charts = {}
    numbers = [name for name in names if curves.is_number(name)]
    for place, name in enumerate(numbers[:MOST_RECORDED]):
        chart, ax = Chart.blank(f"Recorded {plain_text(name, 50)} by {unit}", "", left=0.9)
        _plot_settings(chart, ax, curves, unit, name)
        ax.set_ylabel(plain_text(name, 40))
        if place + 1 == MOST_RECORDED < len(numbers):
            chart.caption += " The other recorded numbers are in curves.csv."
        charts[f"recorded_{name if FILE_NAME.fullmatch(name) else place + 1}"] = chart
    return charts


def _losses_and_unit(result: Result) -> tuple[Table, str]:
    """The rows that a run's losses are drawn from, and whether by "step" or by "epoch"."""
    rows = result.history
    counted = ["step" in row for row in rows]  # A list of trials may count only some in steps.
    if result.curves and (result.details.get("record_at") or any(counted) != all(counted)):
        return result.curves, "step"
    return rows, "step" if all(counted) else "epoch"


def _progress_axis(ax: Axes, unit: str, xs: np.ndarray) -> None:
    """Name the x axis, and make it logarithmic if most of the points would crowd at its start."""
    ax.set_xlabel(unit)
    if len(xs) > 2 and np.median(xs) < xs.max() / 6:
        style.spanning_decades(ax, xs)
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def _plot_settings(
    chart: Chart, ax: Axes, curves: RunCurves, unit: str, y: str, is_loss: bool = False
) -> None:
    """Draw `y` for the settings that did not diverge, and write the caption."""
    settings = [row for row in curves.settings if row["status"] != "diverged"] or curves.settings
    named = [curves.line(row, unit, y) for row in settings[:NAMED_CURVES]]
    others = settings[NAMED_CURVES :: 1 + len(settings) // GREY_CURVES]
    grey = [np.c_[line.xs, line.mean] for line in (curves.line(row, unit, y) for row in others)]
    ax.add_collection(LineCollection(grey, colors=GREY, linewidths=0.6, zorder=0.9), autolim=False)
    keys = curves.varied or [key for key in SWEPT[:2] if key in curves.keys]
    points = []
    texts = []
    brief = len(keys) > 2  # The legend's title then names the settings.
    for place, line in enumerate(named):
        name = row_text(line.setting, *keys)
        label = ", ".join(shown(key, line.setting[key]) for key in keys) if brief else name
        width = 2.4 if place == 0 else 1.4
        marker = "o" if len(line.xs) <= 20 else ""
        line.draw(
            ax, color=COLOURS[place], lw=width, marker=marker, ms=3, label=plain_text(label, 70)
        )
        for x, value in np.c_[line.xs, line.mean][:: 1 + len(line.xs) // 50]:
            points.append((x, value))
            texts.append(f"{name}: {value:.5g} after {unit} {x:,.6g}")
    if dotted := is_loss and y != "train_loss":
        curves.line(settings[0], unit, "train_loss").draw(ax, band=False, color=COLOURS[0], ls=":")
    _progress_axis(ax, unit, max((line.xs for line in named), key=len))
    low, high = ax.get_ylim()
    ends = [end for line in named for end in line.mean[-1:] if np.isfinite(end)]
    starts = [value for line in named for value in line.mean[line.xs == 0] if np.isfinite(value)]
    top = max([TALLEST_CURVE * max(ends, default=0), *starts])
    if is_loss and 0 < top < high:  # A poor first epoch must not flatten the rest.
        low, high = 0, top
    ax.set_ylim(low, high + (0.02 + 0.06 * len(named)) * (high - low))
    if keys:
        named_keys = plain_text(", ".join(map(heading, keys)), 80) if brief else None
        look: dict[str, Any] = {"frameon": True, "edgecolor": "none", "framealpha": 0.9}
        look["loc"] = "upper right" if is_loss else "best"
        ax.legend(title=named_keys, title_fontsize=8, **look)
    chart.hover(ax, points, texts)

    chart.caption = "A line for each setting." if len(named) > 1 else "During training."
    if others:
        chart.caption = f"The best {len(named)} settings in colour and the others in grey."
    if len(settings) < len(curves.settings):
        chart.caption += " Those that diverged are left out."
    if dotted:
        chart.caption += " The dotted line is the winner's training loss."
    if (seeds := len(named[0].values)) > 1:
        chart.caption += f" Bands span the {seeds} seeds."
