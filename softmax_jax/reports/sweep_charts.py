"""Charts of a sweep: heat maps for pairs of axes, a panel per axis, and learning curves."""

import collections
import itertools
import math
import operator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from softmax_jax.reports import style
from softmax_jax.reports.style import COLOURS, GREY, Chart, plain_text, values_of
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.runs.wording import described, heading, is_rate, shown, title

SWEPT = ("lr", "batch_size", "l2", "l1", "optimizer")
NAMED_CURVES, GREY_CURVES, MOST_DOTS = 5, 200, 3000
COLOUR_BAR = (0.86, 0.141, 0.022, 0.756)  # Left, bottom, width and height in the figure.
TALLEST_CURVE = 5  # Times the largest final loss of the settings in colour.
PANEL_HEIGHT = 1.9  # In inches.
UNSCORED = ("diverged", "pruned")


def heat_map(result: Result) -> Chart | None:
    """The validation score by the two settings that matter most."""
    return _heat_map_of(result, 0)


def second_heat_map(result: Result) -> Chart | None:
    """The same by the first and the third."""
    return _heat_map_of(result, 1)


def third_heat_map(result: Result) -> Chart | None:
    """The same by the second and the third."""
    return _heat_map_of(result, 2)


def _heat_map_of(result: Result, number: int) -> Chart | None:
    if result.run["kind"] != "sweep":
        return None
    metric, keys = result.summary["metric"], _by_importance(result)
    leading = [*keys, *(key for key in SWEPT if key not in keys)][: 3 if len(keys) > 2 else 2]
    if number >= len(pairs := list(itertools.combinations(leading, 2))):
        return None
    across, down = sorted(pairs[number], key=_axes(result).index)
    cells: dict[tuple[Any, Any], Row] = {}
    for row in result.ranking:  # The best row comes first, and keeps its cell.
        cells.setdefault((row[across], row[down]), row)
    xs, ys = _values(result, across), _values(result, down)
    places = {(xs.index(x), ys.index(y)): row for (x, y), row in cells.items()}
    scores = np.full((len(ys), len(xs)), np.nan)
    for (j, i), row in places.items():
        scores[i, j] = np.nan if row["status"] in UNSCORED else row[metric]

    headline = f"{title(metric)} by {heading(across)} and {heading(down)}"
    caption = "Brighter is better, the winner is outlined, and × marks a setting that diverged."
    if any(row["status"] == "pruned" for row in places.values()):
        caption += " A grey cell with a dash was pruned."
    if len(places) < scores.size:
        caption += " An empty cell is not in the grid."
    if others := [heading(key) for key in keys if key not in (across, down)]:
        caption += f" Each cell is the best over {' and '.join(others)}."
    chart, ax = Chart.blank(plain_text(headline, 70), caption, left=1.05, right=1.05)
    _plot_scores(chart, ax, scores, metric, result.higher_is_better)
    size = min(60, 1500 / max(scores.shape))
    for status, marker in (("diverged", "x"), ("pruned", "_")):
        marked = np.reshape([at for at, row in places.items() if row["status"] == status], (-1, 2))
        ax.scatter(marked[:, 0], marked[:, 1], size, "#444444", marker=marker, linewidths=1)
    if result.best is not None:
        corner = xs.index(result.best[across]) - 0.5, ys.index(result.best[down]) - 0.5
        outline = Rectangle(corner, 1, 1, fill=False, ec=COLOURS[1], lw=2.5, clip_on=False)
        ax.add_patch(outline).set_zorder(3)
    style.ticks_that_fit(ax, _labels(across, xs))
    style.some_ticks(ax.yaxis, _labels(down, ys), 14)
    ax.set(xlabel=plain_text(heading(across), 60), ylabel=plain_text(heading(down), 40))
    texts = [described(row, *(keys or SWEPT[:2]), "status", metric) for row in places.values()]
    chart.hover(ax, list(places), texts, (1, 1))
    return chart


def _plot_scores(
    chart: Chart, ax: Axes, scores: np.ndarray, metric: str, higher_is_better: bool
) -> None:
    """Colour a grid of scores. The worst tenth share a colour, so that the best ones differ."""
    finite = scores[np.isfinite(scores)] if np.isfinite(scores).any() else np.zeros(1)
    if higher_is_better:
        low = min(np.quantile(finite, 0.1), finite.max() - 0.001 * abs(finite.max()) - 1e-9)
        norm, colours, clipped = PowerNorm(1 / 0.6, low, finite.max()), "viridis", "min"
    else:
        high = max(np.quantile(finite, 0.9), finite.min() + 0.001 * abs(finite.min()) + 1e-9)
        norm, colours, clipped = PowerNorm(0.6, finite.min(), high), "viridis_r", "max"
    colour_map = colormaps[colours].with_extremes(bad="#E4E6E9")
    image = ax.imshow(scores, colour_map, norm, aspect="auto", origin="lower")
    bar = chart.figure.colorbar(image, chart.figure.add_axes(COLOUR_BAR), extend=clipped)
    if is_rate(metric):
        style.percentages(bar.ax.yaxis)
    if scores.shape[0] <= 12 and scores.shape[1] <= 10:  # The cells have room for their numbers.
        for i, j in np.argwhere(np.isfinite(scores)):
            text = f"{scores[i, j]:.2%}" if is_rate(metric) else f"{scores[i, j]:.3g}"
            darkness = 1 - norm(scores[i, j]) if higher_is_better else norm(scores[i, j])
            style.label_cell(ax, i, j, text, dark=darkness > 0.45)


def axis_panels(result: Result) -> Chart | None:
    """For each axis, the validation score of every setting by its value on that axis."""
    if result.run["kind"] != "sweep" or not (keys := _by_importance(result)):
        return None
    metric, scored = result.summary["metric"], _scored(result)
    if not scored:
        return None
    caption = (
        "Each dot is a setting, and the line joins the best for each value. The axis that matters "
        "most comes first. Dots in the band are within one standard error of the winner. The worst "
        "scores are cut off."
    )
    across = min(len(keys), 2)
    down = math.ceil(len(keys) / across)
    height = PANEL_HEIGHT * down + 0.8
    chart = Chart(Figure((style.WIDTH, height), dpi=style.DPI), caption)
    margins = {"left": 0.12, "right": 0.97, "top": 1 - 0.45 / height, "bottom": 0.55 / height}
    grid = chart.figure.add_gridspec(down, across, hspace=0.45, wspace=0.08, **margins)
    best, sign = scored[0][metric], -1 if result.higher_is_better else 1
    noise = result.standard_error or 0
    distances = abs(values_of(scored, metric) - best)
    reach = 1.1 * max(np.quantile(distances, 0.75), 2 * noise) or 0.01 * (abs(best) or 1)
    for place, key in enumerate(keys):
        ax = chart.figure.add_subplot(grid[divmod(place, across)])
        ax.axhspan(best, best + sign * noise, color=COLOURS[4], alpha=0.25, lw=0)
        ax.set_ylim(*sorted([best - sign * 0.08 * reach, best + sign * reach]))
        if is_rate(metric):
            style.percentages(ax.yaxis)
        ax.tick_params(labelleft=place % across == 0)
        ax.set_title("" if place else plain_text(f"{title(metric)} by each setting", 70))
        _plot_axis(chart, ax, result, key)
    return chart


def _plot_axis(chart: Chart, ax: Axes, result: Result, key: str) -> None:
    metric, values, scored = result.summary["metric"], _values(result, key), _scored(result)
    places = {value: place for place, value in enumerate(values)}
    dots = scored[:: 1 + len(scored) // MOST_DOTS]
    ax.scatter([places[row[key]] for row in dots], values_of(dots, metric), 7, GREY, linewidths=0)
    best = _best_by_value(result, key)
    line = [best[value][metric] if value in best else np.nan for value in values]
    style.plot_line(ax, range(len(values)), line, 0, most_dots=30)
    ax.set(xlim=(-0.5, len(values) - 0.5), xlabel=plain_text(heading(key), 36))
    style.ticks_that_fit(ax, _labels(key, values))
    low, high = ax.get_ylim()
    seen = [row for row in best.values() if low <= row[metric] <= high]
    texts = [described(row, *_varied(result), metric) for row in seen]
    chart.hover(ax, [(places[row[key]], row[metric]) for row in seen], texts)


def learning_curves(result: Result) -> Chart | None:
    """The validation loss during training, with the best settings in colour and others in grey."""
    if result.run["kind"] != "sweep" or result.model is None:
        return None
    setting_of, unit = (
        operator.itemgetter(*_axes(result)),
        "step" if "step" in result.history[0] else "epoch",
    )
    histories: dict[Any, dict[int, Table]] = collections.defaultdict(dict)
    for row in result.history:
        histories[setting_of(row)].setdefault(row["seed"], []).append(row)

    def curves(setting: Row, key: str) -> np.ndarray:
        """A row for each seed, and a column for each epoch."""
        return np.array([values_of(rows, key) for rows in histories[setting_of(setting)].values()])

    def mean_curve(setting: Row, key: str = "validation_loss") -> np.ndarray:
        return np.column_stack([curves(setting, unit)[0], curves(setting, key).mean(axis=0)])

    settings = [row for row in result.ranking if row["status"] != "diverged"]
    named = settings[:NAMED_CURVES]
    caption = f"The best {len(named)} settings in colour and the others in grey."
    caption += " The dotted line is the winner's training loss."
    if (seeds := len(curves(named[0], unit))) > 1:
        caption += f" Bands span the {seeds} seeds."
    chart, ax = Chart.blank(f"Validation loss by {unit}", caption)
    grey = [mean_curve(row) for row in settings[NAMED_CURVES :: 1 + len(settings) // GREY_CURVES]]
    ax.add_collection(LineCollection(grey, colors=GREY, linewidths=0.6), autolim=False)
    keys, points, texts = _varied(result) or SWEPT[:2], [], []
    brief = len(keys) > 2  # The legend's title then names the settings.
    for place, row in enumerate(named):
        name, losses = described(row, *keys), curves(row, "validation_loss")
        label = ", ".join(shown(key, row[key]) for key in keys) if brief else name
        xs, mean = mean_curve(row).T
        look = {"lw": 2.4 if place == 0 else 1.4, "label": plain_text(label, 70)}
        style.plot_line(ax, xs, mean, place, most_dots=20, **look)
        ax.fill_between(xs, losses.min(0), losses.max(0), color=COLOURS[place], alpha=0.15, lw=0)
        for x, loss in mean_curve(row)[:: 1 + len(xs) // 50]:
            points.append((x, loss))
            texts.append(f"{name}: {loss:.5g} after {unit} {x:,.0f}")
    ax.plot(*mean_curve(named[0], "train_loss").T, ":", color=COLOURS[0])
    low, high = ax.get_ylim()
    ends = [mean_curve(row)[-1, 1] for row in named]
    if 0 < TALLEST_CURVE * max(ends) < high:  # A poor first epoch must not flatten the rest.
        low, high = 0, TALLEST_CURVE * max(ends)
    ax.set(xlabel=unit, ylabel="loss", ylim=(low, high + 0.3 * (high - low)))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    named_keys = plain_text(", ".join(map(heading, keys)), 80) if brief else None
    ax.legend(
        title=named_keys,
        title_fontsize=8,
        loc="upper right",
        frameon=True,
        edgecolor="none",
        framealpha=0.9,
    )
    chart.hover(ax, points, texts)
    return chart


def _axes(result: Result) -> list[str]:
    """All axes of a sweep. They are the columns of its ranking that come before the status."""
    own = itertools.takewhile(lambda key: key != "status", result.ranking[0])
    return [*SWEPT, *(key for key in own if key not in SWEPT)]


def _varied(result: Result) -> list[str]:
    """The settings that a sweep tried several values of."""
    return [key for key in _axes(result) if len({row[key] for row in result.ranking} - {None}) > 1]


def _by_importance(result: Result) -> list[str]:
    """Those settings, first the one whose values differ most in the best score that they allow."""

    def spread(key: str) -> float:
        best, values = _best_by_value(result, key), set(_values(result, key)) - {None}
        if not values <= best.keys():  # All settings with some value diverged or were pruned.
            return math.inf
        return float(np.ptp([best[value][result.summary["metric"]] for value in values]))

    return sorted(_varied(result), key=spread, reverse=True)


def _scored(result: Result) -> Table:
    """The settings that ended with a score, best first."""
    metric = result.summary["metric"]
    return [r for r in result.ranking if r["status"] not in UNSCORED and r[metric] is not None]


def _best_by_value(result: Result, key: str) -> dict[Any, Row]:
    return {row[key]: row for row in reversed(_scored(result))}


def _values(result: Result, key: str) -> list[Any]:
    """Those on an axis: first None, where it does not apply, then numbers, and then words."""
    values = {row[key] for row in result.ranking}
    return sorted(values, key=lambda value: (value is not None, isinstance(value, str), value))


def _labels(key: str, values: list[Any]) -> list[str]:
    return [plain_text(shown(key, value), 9) for value in values]
