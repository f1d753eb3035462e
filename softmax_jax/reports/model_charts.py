"""Charts of a trained model: how it got there, where it errs, and what it learned."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm

from softmax_jax.reports.style import (
    COLOURS,
    GREY,
    MARKERS,
    Chart,
    line_style,
    logarithmic,
    plain_text,
    some_ticks,
)
from softmax_jax.runs.result import Result
from softmax_jax.runs.wording import shown

MOST_PICTURES, MOST_CONFUSED, MOST_POINTS = 100, 100, 100
SPLITS = {"train": "training", "validation": "validation", "test": "test"}


def convergence(result: Result) -> Chart | None:
    """The objective by passes over the data or, for SGD, the loss by epoch."""
    history = result.tables.get("refit") or (
        result.history if result.run["kind"] == "fit" else None
    )
    if not history:
        return None
    if "epoch" not in history[0]:
        chart, ax = Chart.blank(
            "Convergence",
            "How far the objective is above the proven lower bound or, without a proof, "
            "above its last value.",
        )
        plot_excess(chart, ax, [result], [""])
        return chart
    chart, ax = Chart.blank("Loss by epoch", "The mean loss without the penalty, after each epoch.")
    splits, sparse = (
        [s for s in SPLITS if f"{s}_loss" in history[0]],
        history[:: 1 + len(history) // MOST_POINTS],
    )
    for number, split in enumerate(splits):
        losses = np.array([row[f"{split}_loss"] for row in history], float)
        ax.plot(
            np.arange(len(history)) + 1,
            losses,
            marker="o" * (len(history) <= 30) or None,
            ms=3,
            label=SPLITS[split],
            **line_style(number),
        )
    ax.set(xlabel="epoch", ylabel="loss")
    ax.legend(loc="upper right")
    values = [(row["epoch"], split, row[f"{split}_loss"]) for row in sparse for split in splits]
    chart.hover(
        ax,
        np.array([(epoch, v) for epoch, _, v in values], float),
        [f"{SPLITS[s]} loss {shown('', v)} after epoch {epoch}" for epoch, s, v in values],
    )
    return chart


def plot_excess(chart: Chart, ax: Axes, results: Sequence[Result], names: Sequence[str]) -> None:
    """Each run's objective less its own lower bound, on a log scale."""
    points, texts, lines = [], [], []
    for number, (result, name) in enumerate(zip(results, names, strict=True)):
        history = result.tables.get("refit") or result.history
        passes, values = (
            np.array([row[key] for row in history], float) for key in ("passes", "objective")
        )
        floor = np.nanmin([*values, np.inf]) - (result.gap or 0) * (
            result.gap_kind == "duality gap"
        )
        above = np.where(values > floor, values - floor, np.nan)
        lines += ax.plot(
            passes, above, marker="o" * (len(passes) <= 60) or None, ms=3, **line_style(number)
        )
        for i in range(0, len(passes), 1 + len(passes) // MOST_POINTS):
            points.append((passes[i], above[i]))
            texts.append(f"{name} objective {values[i]:.10g} after {passes[i]:g} passes")
    if not np.isfinite([y for _, y in points]).any():
        ax.set_ylim(1e-16, 1)
    logarithmic(ax, "y")
    ax.set(xlabel="passes over the data", ylabel="objective above the optimum")
    if any(names):
        ax.legend(lines, [plain_text(name, 40) for name in names], loc="upper right")
    chart.hover(ax, points, texts)


def confusion(result: Result) -> Chart | None:
    """Which classes are taken for which."""
    if result.model is None or "confusion" not in (metrics := result.details["evaluation"]):
        return None
    counts, classes = np.array(metrics["confusion"], float), result.model.classes
    caption = (
        f"{metrics['rows']:,} {SPLITS[result.summary['scored_on']]} rows. Darker is a larger "
        "share of the "
        "true class."
    )
    if len(classes) > MOST_CONFUSED:
        kept = np.sort(
            np.argsort(counts.diagonal() - counts.sum(axis=1), kind="stable")[:MOST_CONFUSED]
        )
        caption += f" These are the {MOST_CONFUSED} classes with the most errors."
    else:
        kept = np.arange(len(classes))
    shares, counts = (
        m[np.ix_(kept, kept)]
        for m in (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300), counts)
    )
    names = [plain_text(classes[i], 14) for i in kept]
    room, slanted = 0.075 * max(map(len, names)), max(map(len, names)) * min(len(names), 20) > 42
    chart, ax = Chart.blank(
        "Confusion matrix", caption, left=0.55 + room, bottom=0.55 + 0.7 * room * slanted
    )
    ax.imshow(shares, "Blues", PowerNorm(0.5, 0, 1), aspect="auto", interpolation="nearest")
    cells = np.argwhere(counts > 0 if len(kept) > 4 else counts >= 0)
    for i, j in cells if len(kept) <= 12 else ():
        ax.text(
            j,
            i,
            f"{counts[i, j]:.6g}",
            ha="center",
            va="center",
            size=8,
            color="white" if shares[i, j] > 0.4 else "black",
        )
    some_ticks(ax.xaxis, names, 20, **({"rotation": 45, "ha": "right"} if slanted else {}))
    some_ticks(ax.yaxis, names, 20)
    ax.set(xlabel="predicted", ylabel="true")
    chart.hover(
        ax,
        cells[:, ::-1],
        [f"{classes[kept[i]]} predicted as {classes[kept[j]]}: {counts[i, j]:g}" for i, j in cells],
        (1, 1),
    )
    return chart


def calibration(result: Result) -> Chart | None:
    """Whether predicted probabilities come true as often as they claim."""
    if result.model is None or not (bins := result.details["evaluation"].get("calibration")):
        return None
    classes = result.model.classes
    claim = (
        f"probability of {plain_text(classes[1])}"
        if len(classes) == 2
        else "probability of the predicted class"
    )
    chart, ax = Chart.blank(
        "Calibration",
        "On the diagonal, probabilities mean what they say. Larger dots hold more "
        f"{SPLITS[result.summary['scored_on']]} rows.",
    )
    rows, predicted, observed = (
        np.array([b[key] for b in bins]) for key in ("rows", "predicted", "observed")
    )
    ax.plot([0, 1], [0, 1], color=GREY, lw=1)
    ax.plot(predicted, observed, color=COLOURS[0], lw=1)
    ax.scatter(predicted, observed, 10 + 150 * np.sqrt(rows / rows.sum()), COLOURS[0], zorder=3)
    ax.set(xlabel=claim, ylabel="how often it came true")
    chart.hover(
        ax,
        np.column_stack([predicted, observed]),
        [
            f"{b['rows']:g} rows: predicted {b['predicted']:.1%}, observed {b['observed']:.1%}"
            for b in bins
        ],
    )
    return chart


def coefficients(result: Result) -> Chart | None:
    """The features that move the outputs most."""
    if result.model is None or not (rows := result.details["largest"]):
        return None
    names = [f"{row['output']}: " * (len(result.model.coef) > 1) + row["term"] for row in rows]
    labels, effects = (
        [plain_text(name, 30) for name in names],
        np.array([row["effect"] for row in rows], float),
    )
    towards = f" Blue counts towards “{rows[0]['output']}”." * (len(result.model.coef) == 1)
    chart, ax = Chart.blank(
        "Largest coefficients",
        f"Each coefficient times its feature's standard deviation.{towards}",
        left=0.3 + 0.072 * max(map(len, labels)),
    )
    ax.barh(range(len(rows)), effects, 0.7, color=np.where(effects > 0, COLOURS[0], COLOURS[1]))
    ax.axvline(0, color="black", lw=0.6)
    ax.set_yticks(range(len(rows)), labels)
    ax.set(xlabel="effect of one standard deviation", ylim=(max(len(rows), 6) - 0.4, -0.6))
    low, high = ax.get_xlim()
    texts = [
        f"{name}: coefficient {row['coefficient']:.6g}"
        for name, row in zip(names, rows, strict=True)
    ]
    chart.hover(ax, [((low + high) / 2, i) for i in range(len(rows))], texts, (high - low, 1))
    return chart


def weight_pictures(result: Result) -> Chart | None:
    """For images, each class's weights laid out as one."""
    model = result.model
    if (
        model is None
        or model.features.degree > 1
        or len(shape := model.features.image_shape or ()) < 2
    ):
        return None
    names = model.labels.names[:MOST_PICTURES]
    channels = 0 if len(shape) == 3 and shape[0] <= 4 < shape[2] else None
    pictures = model.coef[: len(names)].reshape(len(names), *shape)
    pictures = (
        pictures.sum(axis=1)
        if channels == 0
        else pictures.reshape(len(names), *shape[:2], -1).sum(axis=-1)
    )
    (height, width), across = (
        pictures.shape[1:],
        min(len(names), math.ceil(math.sqrt(2 * len(names)))),
    )
    step_x, step_y = 1.12 * width, (1.25 if len(names) <= 20 else 1.4) * height
    caption = (
        "Red pixels count for a class and blue ones against it."
        + f" The first {MOST_PICTURES} classes." * (len(model.coef) > MOST_PICTURES)
    )
    chart, ax = Chart.blank("Weights of each class", caption, left=0.2, bottom=0.1)
    limit = np.quantile(np.abs(pictures), 0.995) or 1
    corners = np.array([(i % across * step_x, i // across * step_y) for i in range(len(names))])
    for name, picture, (x, y) in zip(names, pictures, corners, strict=True):
        ax.imshow(
            picture,
            "RdBu_r",
            vmin=-limit,
            vmax=limit,
            extent=(x, x + width, y + height, y),
            interpolation="nearest",
        )
        ax.text(
            x + width / 2,
            y,
            plain_text(name, (72 if len(names) <= 20 else 100) // across),
            ha="center",
            va="bottom",
            size=9 if len(names) <= 20 else 6,
        )
    ax.set(xlim=(0, across * step_x), ylim=(corners[-1, 1] + height, height - step_y))
    ax.set_axis_off()
    chart.hover(ax, corners + np.array([width, height]) / 2, names, (width, height))
    return chart


def decision_boundary(result: Result) -> Chart | None:
    """For two features, the regions of the plane that each class wins."""
    model = result.model
    if model is None or "plane" not in result.details:
        return None
    points, labels = (
        np.array(result.details["plane"]["points"], float),
        np.array(result.details["plane"]["classes"]),
    )
    margin = 0.06 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    xs, ys = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, 400).T
    plane = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    exact = model.centred or model
    H = np.concatenate(
        [
            exact.features.expanded(part) @ exact.coef.T / exact.features.divisor + exact.intercept
            for part in np.split(plane, 40)
        ]
    )
    winners = (H[:, 0] > 0 if H.shape[1] == 1 else H.argmax(axis=1)).reshape(
        len(ys), len(xs)
    ) % len(COLOURS)
    chart, ax = Chart.blank(
        "Decision boundary",
        f"Each region has the colour of the class predicted there. The dots are {len(points)} "
        "training rows.",
        right=1.4,
    )
    ax.imshow(
        winners,
        ListedColormap(COLOURS),
        vmin=0,
        vmax=len(COLOURS) - 1,
        alpha=0.2,
        extent=(xs[0], xs[-1], ys[0], ys[-1]),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    dots = [
        ax.scatter(
            points[labels == c, 0],
            points[labels == c, 1],
            12,
            COLOURS[c % len(COLOURS)],
            marker=MARKERS[c % len(MARKERS)],
            linewidths=0,
        )
        for c in range(len(model.classes))
    ]
    ax.legend(
        dots[:16],
        [plain_text(c, 14) for c in model.classes[:16]],
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    first, second = model.features.names[:2]
    ax.set(xlabel=plain_text(first, 50), ylabel=plain_text(second, 40))
    return chart
