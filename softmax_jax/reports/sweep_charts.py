"""Charts of a sweep's scores: heat maps for pairs of axes, and a panel per axis."""

import itertools
import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from softmax_jax.reports import style
from softmax_jax.reports.style import COLOURS, GREY, Chart, plain_text, values_of
from softmax_jax.reports.swept import axes_of, in_order, numbers_among, value_labels, varied
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.runs.wording import heading, is_rate, row_text, title

HEAT_MAPS = ("heat_map", "second_heat_map", "third_heat_map")
MOST_DOTS = 3000
UNSCORED = ("diverged", "pruned")
FILLED = 2 / 3  # The share of a grid that a list of trials must fill to get heat maps.
MOST_LABELS = 256  # Along each side of a heat map.
MOST_RANGES = 8  # That a list's numbers are divided into.
SMALL_FONT = 8  # In points. The other sizes are in inches.
LABEL_PITCH = 0.135  # From one label in that font to the next.
MAP_WIDTH, MAP_HEIGHT = 4.3, 2.95
PANEL_HEIGHT, PANEL_GAP = 1.4, 0.6
SLANT = 30  # In degrees.


def heat_maps(result: Result) -> dict[str, Chart]:
    """The score by each pair of the three settings that matter most."""
    if result.run["kind"] != "sweep" or not _fills_a_grid(result):
        return {}
    keys, axes = _by_importance(result), axes_of(result)
    leading = list(dict.fromkeys(keys + axes))[: 3 if len(keys) > 2 else 2]
    pairs = (sorted(pair, key=axes.index) for pair in itertools.combinations(leading, 2))
    return {
        name: _heat_map(result, keys, *pair) for name, pair in zip(HEAT_MAPS, pairs, strict=False)
    }


def _heat_map(result: Result, keys: list[str], across: str, down: str) -> Chart:
    """The best score for each pair of values of two settings. `keys` are all that were varied."""
    metric = result.summary["metric"]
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
    columns, rows = value_labels(across, xs), value_labels(down, ys)
    chart, ax = _labelled_grid(plain_text(headline, 70), caption, columns, rows)
    _plot_scores(chart, ax, scores, metric, result.higher_is_better)
    size = min(60, 1500 / max(scores.shape))
    for status, marker in (("diverged", "x"), ("pruned", "_")):
        marked = np.reshape([at for at, row in places.items() if row["status"] == status], (-1, 2))
        ax.scatter(marked[:, 0], marked[:, 1], size, "#444444", marker=marker, linewidths=1)
    if result.best is not None:
        corner = xs.index(result.best[across]) - 0.5, ys.index(result.best[down]) - 0.5
        outline = Rectangle(corner, 1, 1, fill=False, ec=COLOURS[1], lw=2.5, clip_on=False)
        ax.add_patch(outline).set_zorder(3)
    ax.set(xlabel=plain_text(heading(across), 60), ylabel=plain_text(heading(down), 40))
    texts = [row_text(row, *(keys or (across, down)), "status", metric) for row in places.values()]
    chart.hover(ax, list(places), texts, (1, 1))
    return chart


def _fills_a_grid(result: Result) -> bool:
    """Whether the settings are a grid, or a list that comes near to one."""
    if not result.details.get("listed"):
        return True
    keys = _varied(result)
    if len(keys) == 1 and _is_continuous(result, keys[0]):
        return False
    sizes = [max(2, len(set(_values(result, key)) - {None})) for key in keys]
    return len(result.ranking) >= FILLED * math.prod(sizes)


def _labelled_grid(
    headline: str, caption: str, columns: list[str], rows: list[str]
) -> tuple[Chart, Axes]:
    """A blank chart that is large enough to label every column and row."""
    across, down = min(len(columns), MOST_LABELS), min(len(rows), MOST_LABELS)
    width, height = max(MAP_WIDTH, across * LABEL_PITCH), max(MAP_HEIGHT, down * LABEL_PITCH)
    left, bottom, right = max(1.05, 0.5 + style.widest(rows)), 0.55, 1.05
    look: dict[str, Any] = {}
    if style.most_side_by_side(columns, width) < across:
        look = {"rotation": 90, "size": SMALL_FONT}
        bottom = 0.45 + style.widest(columns, SMALL_FONT)
    chart, ax = Chart.blank(
        headline, caption, bottom + height + 0.4, left, bottom, right, left + width + right
    )
    style.some_ticks(ax.xaxis, columns, across, **look)
    style.some_ticks(ax.yaxis, rows, down, **({"size": SMALL_FONT} if down > 16 else {}))
    return chart, ax


def _plot_scores(
    chart: Chart, ax: Axes, scores: np.ndarray, metric: str, higher_is_better: bool
) -> None:
    """Colour a grid of scores. The worst tenth share a colour, so that the best ones differ."""
    finite = scores[np.isfinite(scores)] if np.isfinite(scores).any() else np.zeros(1)
    if higher_is_better:
        low = min(np.quantile(finite, 0.1), finite.max() - 0.001 * abs(finite.max()) - 1e-9)
        norm = PowerNorm(1 / 0.6, low, finite.max())
        colours = "viridis"
        clipped = "min"
    else:
        high = max(np.quantile(finite, 0.9), finite.min() + 0.001 * abs(finite.min()) + 1e-9)
        norm = PowerNorm(0.6, finite.min(), high)
        colours = "viridis_r"
        clipped = "max"
    colour_map = colormaps[colours].with_extremes(bad="#E4E6E9")
    image = ax.imshow(scores, colour_map, norm, aspect="auto", origin="lower")
    box, inch = ax.get_position(), 1 / chart.figure.get_figwidth()
    beside = chart.figure.add_axes((box.x1 + 0.15 * inch, box.y0, 0.14 * inch, box.height))
    bar = chart.figure.colorbar(image, beside, extend=clipped)
    if is_rate(metric):
        style.percentages(bar.ax.yaxis)
    if scores.shape[0] <= 12 and scores.shape[1] <= 10:  # The cells have room for their numbers.
        for i, j in np.argwhere(np.isfinite(scores)):
            text = f"{scores[i, j]:.2%}" if is_rate(metric) else f"{scores[i, j]:.3g}"
            darkness = 1 - norm(scores[i, j]) if higher_is_better else norm(scores[i, j])
            style.label_cell(ax, i, j, text, dark=darkness > 0.45)


def axis_panels(result: Result) -> Chart | None:
    """For each axis, the score of every setting by its value on that axis."""
    if result.run["kind"] != "sweep" or not (keys := _by_importance(result)):
        return None
    metric, scored = result.summary["metric"], _scored(result)
    if not scored:
        return None
    caption = "Each dot is a setting, and the line joins the best for each value"
    if any(_is_continuous(result, key) for key in keys):
        caption += " or range of values"
    caption += ". The axis that matters most comes first."
    if result.standard_error is not None:
        caption += " Dots in the band are within one standard error of the winner."
    caption += " The worst scores are cut off."
    across = min(len(keys), 2)
    down = math.ceil(len(keys) / across)
    width = 0.85 * style.WIDTH / (1.08 * across - 0.08)
    labels = {key: value_labels(key, _values(result, key), 20) for key in keys}
    slanted = [  # Numbers may skip a label, and words may not.
        key
        for key in keys
        if not numbers_among(_values(result, key))
        and style.most_side_by_side(labels[key], width) < len(labels[key])
    ]
    drop = max((style.widest(labels[key], SMALL_FONT) for key in slanted), default=0)
    gap = PANEL_GAP + drop * math.sin(math.radians(SLANT))
    height = (PANEL_HEIGHT + gap) * down + 0.45 + 0.3 * (down == 1)
    chart = Chart(Figure((style.WIDTH, height), dpi=style.DPI), caption)
    margins = {"left": 0.12, "right": 0.97, "top": 1 - 0.45 / height, "bottom": gap / height}
    grid = chart.figure.add_gridspec(
        down, across, hspace=gap / PANEL_HEIGHT, wspace=0.08, **margins
    )
    best, sign = scored[0][metric], -1 if result.higher_is_better else 1
    noise = result.standard_error or 0
    distances = abs(values_of(scored, metric) - best)
    extent = 1.1 * max(np.quantile(distances, 0.75), 2 * noise) or 0.01 * (abs(best) or 1)
    for place, key in enumerate(keys):
        ax = chart.figure.add_subplot(grid[divmod(place, across)])
        if noise:
            ax.axhspan(best, best + sign * noise, color=COLOURS[4], alpha=0.25, lw=0)
        ax.set_ylim(*sorted([best - sign * 0.08 * extent, best + sign * extent]))
        if is_rate(metric):
            style.percentages(ax.yaxis)
        ax.tick_params(labelleft=place % across == 0)
        ax.set_title("" if place else plain_text(f"{title(metric)} by each setting", 70))
        if key in slanted:
            look = {"rotation": SLANT, "ha": "right", "rotation_mode": "anchor", "size": SMALL_FONT}
            style.some_ticks(ax.xaxis, labels[key], int(width / (1.7 * LABEL_PITCH)), **look)
        elif not _is_continuous(result, key):
            style.some_ticks(ax.xaxis, labels[key], style.most_side_by_side(labels[key], width))
        _plot_axis(chart, ax, result, key)
    return chart


def _plot_axis(chart: Chart, ax: Axes, result: Result, key: str) -> None:
    metric, values = result.summary["metric"], _values(result, key)
    places: dict[Any, float] = {value: place for place, value in enumerate(values)}
    if continuous := _is_continuous(result, key):
        places = {value: value for value in numbers_among(values)}
    scored = [row for row in _scored(result) if row[key] in places]
    dots = scored[:: 1 + len(scored) // MOST_DOTS]
    size, colour = (12, "#8C929B") if continuous else (7, GREY)
    xs = [places[row[key]] for row in dots]
    ax.scatter(xs, values_of(dots, metric), size, colour, linewidths=0)
    best = _best_along(result, key)
    line = [(places[row[key]], row[metric]) if row else (np.nan, np.nan) for row in best.values()]
    along, scores = np.transpose(line)
    style.plot_line(ax, along, scores, 0, most_dots=30)
    ax.set_xlabel(plain_text(heading(key), 36))
    if continuous:
        ax.update_datalim([(value, 0) for value in places], updatey=False)
        if min(places) >= 0 and max(places) >= 10 * min(value for value in places if value > 0):
            style.spanning_decades(ax, list(places))
    else:
        ax.set_xlim(-0.5, len(values) - 0.5)
    low, high = ax.get_ylim()
    told = dots[: style.MOST_HOVER_POINTS] if continuous else filter(None, best.values())
    seen = [row for row in told if low <= row[metric] <= high]
    keys = _varied(result)
    texts = [row_text(row, *keys, metric) for row in seen]
    chart.hover(ax, [(places[row[key]], row[metric]) for row in seen], texts)


def _varied(result: Result) -> list[str]:
    """The settings that a sweep tried several values of."""
    return varied(result.ranking, axes_of(result))


def _is_continuous(result: Result, key: str) -> bool:
    """Whether a list of trials has so many numbers for a setting that they belong on a scale."""
    if not result.details.get("listed"):
        return False
    values = [row[key] for row in result.ranking if row[key] is not None]
    count = len(set(values))
    many = count > MOST_RANGES or count > max(3, len(values) / 2)
    return many and numbers_among(values) == values


def _by_importance(result: Result) -> list[str]:
    """Those settings, first the one whose values differ most in the best score that they allow."""

    def spread(key: str) -> float:
        best = [row for value, row in _best_along(result, key).items() if value is not None]
        if None in best:  # All settings with some value diverged or were pruned.
            return math.inf
        return float(np.ptp([row[result.summary["metric"]] for row in best if row]))

    return sorted(_varied(result), key=spread, reverse=True)


def _scored(result: Result) -> Table:
    """The settings that ended with a score, best first."""
    metric = result.summary["metric"]
    return [r for r in result.ranking if r["status"] not in UNSCORED and r[metric] is not None]


def _best_along(result: Result, key: str) -> dict[Any, Row | None]:
    """The best setting, if any has a score, for each value in order or each range's first value."""
    values = _values(result, key)
    firsts = {value: value for value in values}
    if _is_continuous(result, key):
        numbers = numbers_among(values)
        size = math.ceil(len(numbers) / MOST_RANGES)
        firsts = {value: numbers[place - place % size] for place, value in enumerate(numbers)}
    best = {firsts.get(row[key]): row for row in reversed(_scored(result))}
    return {first: best.get(first) for first in firsts.values()}


def _values(result: Result, key: str) -> list[Any]:
    return in_order(row[key] for row in result.ranking)
