"""Charts of a search: the sweep's heat map and curves, and cross-validation's curve and path."""

import collections
import itertools
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from softmax_jax.reports.style import (
    COLOURS,
    GREY,
    Chart,
    line_style,
    logarithmic,
    percentages,
    plain_text,
    some_ticks,
)
from softmax_jax.runs.result import Result
from softmax_jax.runs.wording import heading, is_rate, settings_text, shown

SWEPT = ("lr", "batch_size", "l2", "l1", "optimizer")
NAMED_CURVES, GREY_CURVES = 5, 200


def axes(result: Result) -> list[str]:
    """All axes of a sweep. They are the columns of its ranking that come before the status."""
    own = itertools.takewhile(lambda key: key != "status", result.ranking[0])
    return [*SWEPT, *(key for key in own if key not in SWEPT)]


def varied(result: Result) -> list[str]:
    """The settings that a sweep tried several values of."""
    return [key for key in axes(result) if len({row[key] for row in result.ranking}) > 1]


def heat_map(result: Result) -> Chart | None:
    """The validation score by learning rate and batch size, or by whichever settings varied."""
    if result.run["kind"] != "sweep":
        return None
    metric, keys = result.summary["metric"], varied(result)
    across, down = [*keys, *(key for key in SWEPT if key not in keys)][:2]
    cells: dict[tuple[Any, Any], dict[str, Any]] = {}
    for row in result.ranking:
        cells.setdefault((row[across], row[down]), row)
    xs, ys = (
        sorted({cell[i] for cell in cells}, key=lambda v: (isinstance(v, str), v)) for i in (0, 1)
    )
    scores = np.array([[cells[x, y][metric] for x in xs] for y in ys], float)
    scores[np.array([[cells[x, y]["status"] == "diverged" for x in xs] for y in ys])] = np.nan
    others = f" Each cell is the best over {' and '.join(map(heading, keys[2:]))}." * (
        len(keys) > 2
    )
    caption = (
        f"Brighter is better, the winner is outlined, and × marks a setting that diverged.{others}"
    )
    chart, ax = Chart.blank(
        f"{heading(metric).replace('v', 'V', 1)} by {heading(across)} and {heading(down)}",
        caption,
        left=1.05,
        right=1.05,
    )
    finite = scores[np.isfinite(scores)] if np.isfinite(scores).any() else np.zeros(1)
    if result.higher_is_better:
        low = min(np.quantile(finite, 0.1), finite.max() - 0.001 * abs(finite.max()) - 1e-9)
        norm, colours, clipped = PowerNorm(1 / 0.6, low, finite.max()), "viridis", "min"
    else:
        high = max(np.quantile(finite, 0.9), finite.min() + 0.001 * abs(finite.min()) + 1e-9)
        norm, colours, clipped = PowerNorm(0.6, finite.min(), high), "viridis_r", "max"
    image = ax.imshow(
        scores,
        colormaps[colours].with_extremes(bad="#E4E6E9"),
        norm,
        aspect="auto",
        origin="lower",
        interpolation="nearest",
    )
    bar = chart.figure.colorbar(
        image, chart.figure.add_axes((0.86, 0.141, 0.022, 0.756)), extend=clipped
    )
    if is_rate(metric):
        percentages(bar.ax.yaxis)
    lost = np.argwhere(np.isnan(scores))
    ax.scatter(
        lost[:, 1],
        lost[:, 0],
        min(60, 1500 / max(scores.shape)),
        "#444444",
        marker="x",
        linewidths=1,
    )
    if len(xs) <= 10 and len(ys) <= 12:
        for i, j in np.argwhere(np.isfinite(scores)):
            text = f"{scores[i, j]:.2%}" if is_rate(metric) else f"{scores[i, j]:.3g}"
            darkness = 1 - norm(scores[i, j]) if result.higher_is_better else norm(scores[i, j])
            ax.text(
                j,
                i,
                text,
                ha="center",
                va="center",
                size=8,
                color="white" if darkness > 0.45 else "black",
            )
    if result.model is not None:
        corner = (
            xs.index(result.summary["best"][across]) - 0.5,
            ys.index(result.summary["best"][down]) - 0.5,
        )
        ax.add_patch(
            Rectangle(
                corner,
                1,
                1,
                fill=False,
                edgecolor=COLOURS[1],
                linewidth=2.5,
                clip_on=False,
                zorder=3,
            )
        )
    some_ticks(ax.xaxis, [plain_text(shown(across, x), 9) for x in xs], 8)
    some_ticks(ax.yaxis, [plain_text(shown(down, y), 9) for y in ys], 14)
    ax.set(xlabel=heading(across), ylabel=heading(down))
    rows = [cells[x, y] for y in ys for x in xs]
    texts = [
        settings_text({k: row[k] for k in (*(keys or SWEPT[:2]), "status", metric)}) for row in rows
    ]
    chart.hover(ax, [(j, i) for i in range(len(ys)) for j in range(len(xs))], texts, (1, 1))
    return chart


def learning_curves(result: Result) -> Chart | None:
    """The validation loss of the best settings, epoch by epoch, among the others."""
    if result.run["kind"] != "sweep" or result.model is None:
        return None
    curves: dict[tuple[Any, ...], dict[int, list[Any]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    swept = axes(result)
    for row in result.history:
        curves[tuple(row[key] for key in swept)][row["seed"]].append(
            (row["validation_loss"], row["train_loss"])
        )
    settings, keys = (
        [row for row in result.ranking if row["status"] != "diverged"],
        varied(result) or SWEPT[:2],
    )
    losses = [
        np.array(list(curves[tuple(row[key] for key in swept)].values()), float) for row in settings
    ]
    epochs, seeds = np.arange(1, losses[0].shape[1] + 1), len(losses[0])
    caption = (
        f"The best {min(NAMED_CURVES, len(settings))} settings in colour and the others in grey. "
        "The dotted line is the winner's training loss."
    )
    chart, ax = Chart.blank(
        "Validation loss by epoch", caption + f" Bands span the {seeds} seeds." * (seeds > 1)
    )
    rest = losses[NAMED_CURVES :: 1 + len(losses) // GREY_CURVES]
    ax.add_collection(
        LineCollection(
            [np.column_stack([epochs, loss[..., 0].mean(0)]) for loss in rest],
            colors=GREY,
            linewidths=0.6,
        ),
        autolim=False,
    )
    points, texts = [], []
    for place, (row, loss) in enumerate(zip(settings[:NAMED_CURVES], losses, strict=False)):
        name, mean = settings_text({key: row[key] for key in keys}), loss[..., 0].mean(0)
        ax.plot(
            epochs,
            mean,
            marker="o" * (len(epochs) <= 20) or None,
            ms=3,
            lw=1.4 + (place == 0),
            label=plain_text(name, 70),
            **line_style(place),
        )
        ax.fill_between(
            epochs, loss[..., 0].min(0), loss[..., 0].max(0), color=COLOURS[place], alpha=0.15, lw=0
        )
        for epoch in epochs[:: 1 + len(epochs) // 50]:
            points.append((epoch, mean[epoch - 1]))
            texts.append(f"{name}: {mean[epoch - 1]:.5g} after epoch {epoch}")
    ax.plot(epochs, losses[0][..., 1].mean(0), ":", color=COLOURS[0])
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
    chart, ax = Chart.blank(
        f"{heading(metric).replace('v', 'V', 1)} by penalty",
        "Means over the folds, with bars of one standard error.",
    )
    ranking = sorted(result.ranking, key=lambda row: (row["path"], _strength(row)))
    paths = [list(rows) for _, rows in itertools.groupby(ranking, lambda row: row["path"])]
    place = _penalty_axis(ax, [_strength(row) for row in ranking], result)
    for number, rows in enumerate(paths):
        scores, errors = (
            np.array([row[key] for row in rows], float) for key in (metric, "standard_error")
        )
        name = _path_name(rows, result) if len(paths) <= 12 else None
        ax.errorbar(
            [place(_strength(row)) for row in rows],
            scores,
            errors,
            marker="o",
            ms=3,
            elinewidth=0.7,
            label=name,
            **line_style(number),
        )
    for (rule, choice), marker in zip(result.summary["choices"].items(), "*D", strict=True):
        row = next(
            row for row in ranking if all(row[key] == value for key, value in choice.items())
        )
        name = {"best": "best score", "1se": "one-standard-error rule"}[rule] + " (chosen)" * (
            rule == result.rule
        )
        ax.plot(
            place(_strength(row)),
            row[metric],
            marker,
            ms=15 if marker == "*" else 9,
            mfc="none",
            mec="black",
            label=name,
            zorder=5,
        )
    scores = np.array([row[metric] for row in ranking], float)
    top = max(4 * np.nanmedian(scores), 8 * np.nanmin(scores))
    if (
        np.nanmax(scores) > top > 0 and not result.higher_is_better
    ):  # An overfitted tail must not flatten the valley.
        ax.set_ylim(0, top)
    if is_rate(metric):
        percentages(ax.yaxis)
    ax.set_ylabel(heading(metric))
    ax.legend(loc="best")
    texts = [
        settings_text({key: row[key] for key in (*result.summary["best"], metric)})
        for row in ranking
    ]
    chart.hover(
        ax,
        [(place(_strength(row)), score) for row, score in zip(ranking, scores, strict=True)],
        texts,
    )
    return chart


def coefficient_path(result: Result) -> Chart | None:
    """How the largest coefficients shrink as the penalty grows."""
    if len((path := result.details.get("path", {})).get("strengths", ())) < 2:
        return None
    caption = (
        "The largest coefficients, each times its feature's standard deviation and averaged over "
        "the folds. The grey line is the chosen penalty."
    )
    chart, ax = Chart.blank("Coefficient path", caption, right=1.9)
    strengths, effects = (
        [own[2] if own[2:] else sum(own) for own in path["strengths"]],
        np.array(path["effects"], float),
    )
    place = _penalty_axis(ax, strengths, result)
    xs = [place(strength) for strength in strengths]
    lines = [
        ax.plot(xs, effect, **line_style(number))[0] for number, effect in enumerate(effects.T)
    ]
    ax.axvline(place(_strength(result.summary["best"])), color=GREY, zorder=0)
    ax.set_ylabel("effect of one standard deviation")
    ax.legend(
        lines, [plain_text(term) for term in path["terms"]], loc="upper left", bbox_to_anchor=(1, 1)
    )
    points = [(x, effect) for x, row in zip(xs, effects, strict=True) for effect in row]
    chart.hover(
        ax,
        points,
        [f"{term}: {y:.4g}" for term, (_, y) in zip(itertools.cycle(path["terms"]), points)],
    )
    return chart


def _strength(row: dict[str, Any]) -> float:
    """What a path varies: a regulariser's strength if there is one."""
    return row.get("strength", row["l1"] + row["l2"])


def _penalty_axis(ax: Axes, strengths: list[float], result: Result) -> Any:
    """Sets up a log axis, and returns where a strength goes on it: 0 just left of the others."""
    floor = min((s for s in strengths if s), default=10) / 10
    logarithmic(ax, "x")
    label = "strength of the regulariser" if result.regulariser else "penalty, l1 + l2"
    ax.set_xlabel(f"{label} (0 is drawn at {floor:g})" if 0 in strengths else label)
    return lambda strength: strength or floor


def _path_name(rows: list[dict[str, Any]], result: Result) -> str | None:
    """What sets a path apart from the others."""
    ranking, along = result.ranking, ("strength",) if result.regulariser else ("l1", "l2")
    others = [key for key in result.best or () if key not in along]
    parts = {key: rows[0][key] for key in others if len({row[key] for row in ranking}) > 1}
    if all(any(row[key] for row in ranking) for key in along) and not result.regulariser:
        fixed = {key: rows[0][key] for key in ("l1", "l2") if len({row[key] for row in rows}) == 1}
        parts |= fixed or {"l1_share": rows[-1]["l1"] / _strength(rows[-1])}
    return settings_text(parts) or None
