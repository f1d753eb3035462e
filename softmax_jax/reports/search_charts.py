"""Charts of a search: the sweep's heat map and curves, and cross-validation's curve and path."""

import collections
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from softmax_jax.reports import style
from softmax_jax.reports.style import COLOURS, GREY, Chart, line_style, plain_text, values_of
from softmax_jax.runs.result import Result, Table
from softmax_jax.runs.wording import heading, is_rate, settings_text, shown, title

SWEPT = ("lr", "batch_size", "l2", "l1", "optimizer")
NAMED_CURVES, GREY_CURVES = 5, 200
COLOUR_BAR = (0.86, 0.141, 0.022, 0.756)  # Left, bottom, width and height in the figure.
# The name, marker and marker size of each rule's choice.
RULES = {"best": ("best score", "*", 15), "1se": ("one-standard-error rule", "D", 9)}


def heat_map(result: Result) -> Chart | None:
    """The validation score by learning rate and batch size, or by whichever settings varied."""
    if result.run["kind"] != "sweep":
        return None
    metric = result.summary["metric"]
    keys = _varied(result)
    across, down = [*keys, *(key for key in SWEPT if key not in keys)][:2]
    cells: dict[tuple[Any, Any], dict[str, Any]] = {}
    for row in result.ranking:  # The best row comes first, and keeps its cell.
        cells.setdefault((row[across], row[down]), row)
    xs, ys = (
        sorted({cell[i] for cell in cells}, key=lambda v: (isinstance(v, str), v)) for i in (0, 1)
    )
    rows = [cells[x, y] for y in ys for x in xs]
    diverged = [row["status"] == "diverged" for row in rows]
    scores = np.where(diverged, np.nan, values_of(rows, metric)).reshape(len(ys), len(xs))

    headline = f"{title(metric)} by {heading(across)} and {heading(down)}"
    caption = "Brighter is better, the winner is outlined, and × marks a setting that diverged."
    if len(keys) > 2:
        caption += f" Each cell is the best over {' and '.join(map(heading, keys[2:]))}."
    chart, ax = Chart.blank(headline, caption, left=1.05, right=1.05)
    _plot_scores(chart, ax, scores, metric, result.higher_is_better)
    if result.model is not None:
        best = result.summary["best"]
        corner = xs.index(best[across]) - 0.5, ys.index(best[down]) - 0.5
        outline = Rectangle(corner, 1, 1, fill=False, ec=COLOURS[1], lw=2.5, clip_on=False)
        ax.add_patch(outline).set_zorder(3)
    style.some_ticks(ax.xaxis, [plain_text(shown(across, x), 9) for x in xs], 8)
    style.some_ticks(ax.yaxis, [plain_text(shown(down, y), 9) for y in ys], 14)
    ax.set(xlabel=heading(across), ylabel=heading(down))
    texts = [_described(row, *(keys or SWEPT[:2]), "status", metric) for row in rows]
    chart.hover(ax, [(j, i) for i in range(len(ys)) for j in range(len(xs))], texts, (1, 1))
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
    ys, xs = np.nonzero(np.isnan(scores))
    ax.scatter(xs, ys, min(60, 1500 / max(scores.shape)), "#444444", marker="x", linewidths=1)
    if scores.shape[0] <= 12 and scores.shape[1] <= 10:  # The cells have room for their numbers.
        for i, j in np.argwhere(np.isfinite(scores)):
            text = f"{scores[i, j]:.2%}" if is_rate(metric) else f"{scores[i, j]:.3g}"
            darkness = 1 - norm(scores[i, j]) if higher_is_better else norm(scores[i, j])
            style.label_cell(ax, i, j, text, dark=darkness > 0.45)


def learning_curves(result: Result) -> Chart | None:
    """The validation loss by epoch, with the best settings in colour and the others in grey."""
    if result.run["kind"] != "sweep" or result.model is None:
        return None
    setting_of = operator.itemgetter(*_axes(result))
    histories: dict[Any, dict[int, Table]] = collections.defaultdict(dict)
    for row in result.history:
        histories[setting_of(row)].setdefault(row["seed"], []).append(row)

    def curves(setting: dict[str, Any], key: str) -> np.ndarray:
        """A row for each seed, and a column for each epoch."""
        return np.array([values_of(rows, key) for rows in histories[setting_of(setting)].values()])

    settings = [row for row in result.ranking if row["status"] != "diverged"]
    training = curves(settings[0], "train_loss")
    epochs = np.arange(training.shape[1]) + 1
    caption = (
        f"The best {min(NAMED_CURVES, len(settings))} settings in colour and the others in grey."
    )
    caption += " The dotted line is the winner's training loss."
    if len(training) > 1:
        caption += f" Bands span the {len(training)} seeds."
    chart, ax = Chart.blank("Validation loss by epoch", caption)
    others = settings[NAMED_CURVES :: 1 + len(settings) // GREY_CURVES]
    grey = [np.column_stack([epochs, curves(row, "validation_loss").mean(0)]) for row in others]
    ax.add_collection(LineCollection(grey, colors=GREY, linewidths=0.6), autolim=False)
    keys = _varied(result) or SWEPT[:2]
    points, texts = [], []
    for place, row in enumerate(settings[:NAMED_CURVES]):
        name = _described(row, *keys)
        losses = curves(row, "validation_loss")
        mean = losses.mean(0)
        width = 2.4 if place == 0 else 1.4
        style.plot_line(ax, epochs, mean, place, most_dots=20, lw=width, label=plain_text(name, 70))
        ax.fill_between(
            epochs, losses.min(0), losses.max(0), color=COLOURS[place], alpha=0.15, lw=0
        )
        for epoch in epochs[:: 1 + len(epochs) // 50]:
            points.append((epoch, mean[epoch - 1]))
            texts.append(f"{name}: {mean[epoch - 1]:.5g} after epoch {epoch}")
    ax.plot(epochs, training.mean(0), ":", color=COLOURS[0])
    low, high = ax.get_ylim()
    ax.set(xlabel="epoch", ylabel="loss", ylim=(low, high + 0.3 * (high - low)))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(loc="upper right", frameon=True, edgecolor="none", framealpha=0.9)
    chart.hover(ax, points, texts)
    return chart


def validation_curve(result: Result) -> Chart | None:
    """The held-out score along each path of penalties."""
    if result.run["kind"] != "cv":
        return None
    metric = result.summary["metric"]
    caption = "Means over the folds, with bars of one standard error."
    chart, ax = Chart.blank(f"{title(metric)} by penalty", caption)
    ranking = sorted(result.ranking, key=lambda row: (row["path"], _strength(row)))
    paths = [list(rows) for _, rows in itertools.groupby(ranking, lambda row: row["path"])]
    place = _penalty_axis(ax, [_strength(row) for row in ranking], result)
    for number, rows in enumerate(paths):
        xs = [place(_strength(row)) for row in rows]
        scores, errors = values_of(rows, metric), values_of(rows, "standard_error")
        name = _path_name(rows, result) if len(paths) <= 12 else None
        look = line_style(number)
        ax.errorbar(xs, scores, errors, marker="o", ms=3, elinewidth=0.7, label=name, **look)
    for rule, choice in result.summary["choices"].items():
        row = next(row for row in ranking if choice.items() <= row.items())
        name, marker, size = RULES[rule]
        if rule == result.rule:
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
    ax.legend(loc="best")
    texts = [_described(row, *result.summary["best"], metric) for row in ranking]
    chart.hover(ax, [(place(_strength(row)), row[metric]) for row in ranking], texts)
    return chart


def coefficient_path(result: Result) -> Chart | None:
    """How the largest coefficients shrink as the penalty grows."""
    path = result.details.get("path", {})
    if len(path.get("strengths", ())) < 2:
        return None
    caption = (
        "The largest coefficients, each times its feature's standard deviation and averaged over "
        "the folds. The grey line is the chosen penalty."
    )
    chart, ax = Chart.blank("Coefficient path", caption, right=1.9)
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


def _axes(result: Result) -> list[str]:
    """All axes of a sweep. They are the columns of its ranking that come before the status."""
    own = itertools.takewhile(lambda key: key != "status", result.ranking[0])
    return [*SWEPT, *(key for key in own if key not in SWEPT)]


def _varied(result: Result) -> list[str]:
    """The settings that a sweep tried several values of."""
    return [key for key in _axes(result) if len({row[key] for row in result.ranking}) > 1]


def _described(row: dict[str, Any], *keys: str) -> str:
    return settings_text({key: row[key] for key in keys})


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
        parts |= fixed or {"l1_share": rows[-1]["l1"] / _strength(rows[-1])}
    return settings_text(parts) or None
