"""Charts of a trained model: how training went, and what it learned."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array

from softmax_jax.models.model import Model
from softmax_jax.reports import style
from softmax_jax.reports.style import (
    AGAINST,
    COLOURS,
    FOR,
    MARKERS,
    MOST_HOVER_POINTS,
    Chart,
    plain_text,
    values_of,
)
from softmax_jax.runs.result import Result, Table

MOST_PICTURES = 100
MOST_LEGEND_CLASSES = 16
PLANE_PIXELS = 400  # Along each side of the decision boundary's picture.
HIGHEST_DRAWN = 1e100  # Far above this, the margins of a logarithmic axis overflow.
AGAINST_TO_FOR = LinearSegmentedColormap.from_list("weights", [AGAINST, "white", FOR])


def convergence(result: Result) -> Chart | None:
    """How the objective approaches the optimum, for a solver with a tolerance."""
    if not solver_steps(result):
        return None
    caption = (
        "How far the objective is above the proven lower bound or, without a proof, above its last "
        "value."
    )
    chart, ax = Chart.blank("Convergence", caption)
    plot_excess(chart, ax, [result], [""])
    return chart


def solver_steps(result: Result) -> Table:
    """The steps of the final fit. There are none if it was trained by epochs."""
    history = result.history if result.run["kind"] == "fit" else result.refit
    return [] if history and "epoch" in history[0] else history


def plot_excess(chart: Chart, ax: Axes, results: Sequence[Result], names: Sequence[str]) -> None:
    """Draw how far each run's objective is above its own lower bound, on a log scale."""
    points, texts, lines = [], [], []
    for number, (result, name) in enumerate(zip(results, names, strict=True)):
        history = solver_steps(result)
        passes, values = values_of(history, "passes"), values_of(history, "objective")
        floor = np.nanmin([*values, np.inf])
        if result.gap_kind == "duality gap":
            floor -= result.gap or 0
        above = np.where((floor < values) & (values < HIGHEST_DRAWN), values - floor, np.nan)
        lines.append(style.plot_line(ax, passes, above, number, most_dots=60))
        for i in range(0, len(passes), 1 + len(passes) // MOST_HOVER_POINTS):
            points.append((passes[i], above[i]))
            texts.append(f"{name} objective {values[i]:.10g} after {passes[i]:g} passes")
    if not np.isfinite([y for _, y in points]).any():
        ax.set_ylim(1e-16, 1)
    style.logarithmic(ax, "y")
    ax.set(xlabel="passes over the data", ylabel="objective above the optimum")
    if any(names):
        ax.legend(lines, [plain_text(name, 40) for name in names], loc="upper right")
    chart.hover(ax, points, texts)


def coefficients(result: Result) -> Chart | None:
    """The features that move the outputs most."""
    if result.model is None or not (rows := result.details["largest"]):
        return None
    caption = "Each coefficient times its feature's standard deviation."
    names = [result.model.features.brief(row["term"]) for row in rows]
    if len(result.model.coef) == 1:
        caption += f" Blue counts for “{rows[0]['output']}”, and orange against it."
    else:
        caption += " Blue counts for the output that is named, and orange against it."
        names = [f"{row['output']}: {name}" for row, name in zip(rows, names, strict=True)]
    if has_intervals := "low" in rows[0]:
        caption += " The lines are 95% intervals."
    if has_intervals and len({row["output"] for row in result.inference}) < len(result.model.coef):
        caption += f" Each class is set against “{result.model.classes[0]}”."
    labels = [plain_text(name, 30) for name in names]
    chart, ax = style.bar_chart("Largest coefficients", caption, labels)
    effects = values_of(rows, "effect")
    ax.barh(range(len(rows)), effects, 0.7, color=np.where(effects > 0, FOR, AGAINST))
    if has_intervals:
        ax.hlines(range(len(rows)), values_of(rows, "low"), values_of(rows, "high"), "black", lw=1)
    ax.axvline(0, color="black", lw=0.6)
    ax.set_xlabel("effect of one standard deviation")
    texts = [f"{name}: coefficient {rows[i]['coefficient']:.6g}" for i, name in enumerate(names)]
    chart.hover_over_bars(ax, texts)
    return chart


def weight_pictures(result: Result) -> Chart | None:
    """For image data, each class's weights laid out as an image."""
    model = result.model
    if model is None or model.features.degree > 1:
        return None
    if len(shape := model.features.image_shape or ()) < 2:
        return None
    names = model.labels.names[:MOST_PICTURES]
    pictures = model.coef[: len(names)].reshape(len(names), *shape)
    if len(shape) == 3 and shape[0] <= 4 < shape[2]:  # The colour channels come first.
        pictures = pictures.sum(axis=1)
    else:
        pictures = pictures.reshape(len(names), *shape[:2], -1).sum(axis=-1)
    caption = "Blue pixels count for a class, and orange ones against it."
    if len(model.coef) > MOST_PICTURES:
        caption += f" The first {MOST_PICTURES} classes."
    chart, ax = Chart.blank("Weights of each class", caption, left=0.2, bottom=0.1)

    height, width = pictures.shape[1:]
    across = min(len(names), math.ceil(math.sqrt(2 * len(names))))
    row_spacing, font_size, letters_across = (1.25, 9, 72) if len(names) <= 20 else (1.4, 6, 100)
    step_x, step_y = 1.12 * width, row_spacing * height
    corners = np.array([(i % across * step_x, i // across * step_y) for i in range(len(names))])
    limit = np.quantile(np.abs(pictures), 0.995) or 1
    for name, picture, (x, y) in zip(names, pictures, corners, strict=True):
        ax.imshow(
            picture, AGAINST_TO_FOR, vmin=-limit, vmax=limit, extent=(x, x + width, y + height, y)
        )
        title = plain_text(name, letters_across // across)
        ax.text(x + width / 2, y, title, ha="center", va="bottom", size=font_size)
    ax.set(xlim=(0, across * step_x), ylim=(corners[-1, 1] + height, height - step_y))
    ax.set_axis_off()
    chart.hover(ax, corners + np.array([width, height]) / 2, names, (width, height))
    return chart


def decision_boundary(result: Result) -> Chart | None:
    """For two features, the region of the plane in which each class is predicted."""
    model = result.model
    if model is None or "plane" not in result.details:
        return None
    points = np.array(result.details["plane"]["points"], float)
    labels = np.array(result.details["plane"]["classes"])
    margin = 0.06 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    xs, ys = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, PLANE_PIXELS).T
    caption = "Each region has the colour of the class predicted there."
    caption += f" The dots are {len(points)} training rows."
    chart, ax = Chart.blank("Decision boundary", caption, right=1.4)
    colours = (AGAINST, FOR) if len(model.classes) == 2 else COLOURS  # The second is modelled.
    regions = to_rgba_array(colours)[_predicted_classes(model, xs, ys) % len(colours)]
    extent = (xs[0], xs[-1], ys[0], ys[-1])
    ax.imshow(regions, alpha=0.2, extent=extent, origin="lower", aspect="auto")
    dots = []
    for c in range(len(model.classes)):
        x, y = points[labels == c].T
        colour, marker = colours[c % len(colours)], MARKERS[c % len(MARKERS)]
        dots.append(ax.scatter(x, y, 12, colour, marker=marker, linewidths=0))
    names = [plain_text(name, 14) for name in model.classes[:MOST_LEGEND_CLASSES]]
    ax.legend(dots[: len(names)], names, loc="upper left", bbox_to_anchor=(1, 1))
    first, second = model.features.names[:2]
    ax.set(xlabel=plain_text(first, 50), ylabel=plain_text(second, 40))
    return chart


def _predicted_classes(model: Model, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """The number of the class predicted at each point of a grid, with a row for each of `ys`."""
    model = model.centred or model
    plane = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    blocks = map(model.features.expanded, np.split(plane, 40))  # Polynomial terms can be many.
    H = np.vstack([X @ model.coef.T / model.features.divisor + model.intercept for X in blocks])
    return model.link.predictions_of(H).astype(int).reshape(len(ys), len(xs))
