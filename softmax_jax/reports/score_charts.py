"""Charts of a model's predictions: what it gets wrong, and how well it is calibrated."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from softmax_jax.reports import style
from softmax_jax.reports.style import COLOURS, GREY, MOST_HOVER_POINTS, Chart, plain_text, values_of
from softmax_jax.runs.answer import evaluated_rows
from softmax_jax.runs.result import Result
from softmax_jax.runs.tables import LARGEST_CONFUSION_MATRIX, confused_pairs
from softmax_jax.runs.wording import shown

TREND_BINS, LEAST_TREND_ROWS = 10, 100


def _evaluation(result: Result) -> dict[str, Any]:
    return {} if result.model is None else result.details["evaluation"]


def confusion(result: Result) -> Chart | None:
    """Which classes are mistaken for which."""
    if result.model is None or "confusion" not in (metrics := _evaluation(result)):
        return None
    caption = f"{metrics.get('observations', metrics['rows']):,} {evaluated_rows(result)} rows."
    if len(result.model.classes) > LARGEST_CONFUSION_MATRIX:
        return _confused_pairs(metrics, caption)
    classes = [row["class"] for row in metrics["per_class"]]
    counts = np.array(metrics["confusion"], float)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)

    names = [plain_text(name, 14) for name in classes]
    longest = max(map(len, names))
    slanted = longest * len(names) > 36  # Upright labels would overlap.
    room = 0.075 * longest
    bottom = 0.55 + 0.7 * room if slanted else 0.55
    height = max(3.9, bottom + 0.4 + 0.15 * len(names))
    chart, ax = Chart.blank("Confusion matrix", caption, height, 0.55 + room, bottom, right=1)
    image = ax.imshow(shares, "Blues", PowerNorm(0.5, 0, 1), aspect="auto")
    box = ax.get_position()
    key = chart.figure.add_axes((box.x1 + 0.02, box.y0, 0.02, box.height))
    chart.figure.colorbar(
        image, key, ticks=[0, 0.05, 0.25, 0.5, 1], label="share of the true class"
    )
    style.percentages(key.yaxis)
    cells = np.argwhere(counts > 0 if len(names) > 4 else counts >= 0)
    if len(names) <= 12:
        for i, j in cells:
            style.label_cell(ax, i, j, f"{counts[i, j]:.6g}", dark=shares[i, j] > 0.4)
    look: dict[str, Any] = {"rotation": 45, "ha": "right"} if slanted else {}
    ax.set_xticks(range(len(names)), names, **look)
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="predicted", ylabel="true")
    texts = [f"{classes[i]} predicted as {classes[j]}: {counts[i, j]:g}" for i, j in cells]
    chart.hover(ax, cells[:, ::-1], texts, (1, 1))
    return chart


def _confused_pairs(metrics: dict[str, Any], caption: str) -> Chart | None:
    """A bar for each of the commonest mistakes, where a matrix would be too large to read."""
    if not (pairs := confused_pairs(metrics)):
        return None
    mistakes = [(pair["true_class"], pair["predicted_as"]) for pair in pairs]
    labels = [f"{plain_text(true)} → {plain_text(guess)}" for true, guess in mistakes]
    caption += " Each bar is a true class → its prediction. Percentages are of the true class."
    chart, ax = style.bar_chart("The most confused classes", caption, labels, right=0.5)
    bars = ax.barh(range(len(pairs)), values_of(pairs, "rows"), 0.7, color=GREY)
    ax.bar_label(bars, [f"{pair['share_of_class']:.0%}" for pair in pairs], padding=3)
    ax.set_xlabel("rows")
    ax.locator_params("x", integer=True)
    text = "{true_class} predicted as {predicted_as}: {rows:g}"
    chart.hover_over_bars(ax, [text.format(**pair) for pair in pairs])
    return chart


def calibration(result: Result) -> Chart | None:
    """Whether predicted probabilities match the frequencies in rows that were not trained on."""
    if result.model is None or not (bins := _evaluation(result).get("calibration")):
        return None
    if evaluated_rows(result) == "training":
        return None
    caption = "On the diagonal, probabilities mean what they say."
    predicted, observed = values_of(bins, "predicted"), values_of(bins, "observed")
    low, high = observed, observed
    if "observed_low" in bins[0]:  # A run of format 1 has bins of equal width, and no intervals.
        low, high = values_of(bins, "observed_low"), values_of(bins, "observed_high")
        caption += f" Each dot is an equal share of the {evaluated_rows(result)} rows, with its"
        caption += " 95% interval."
    chart, ax = Chart.blank("Calibration", caption)
    drawn = [predicted, observed, low, high]  # A bin of a single group has no interval.
    span = [np.nanmin(drawn), np.nanmax(drawn)]
    ax.plot(span, span, color=GREY, lw=1)
    ax.vlines(predicted, low, high, COLOURS[0], lw=0.8)
    ax.plot(predicted, observed, "o-", color=COLOURS[0], lw=1, ms=4)
    classes = result.model.classes
    event = plain_text(classes[1]) if len(classes) == 2 else "the predicted class"
    ax.set(xlabel=f"probability of {event}", ylabel="observed frequency")
    _in_percent(ax)
    text = "{rows:g} rows: predicted {predicted:.1%}, observed {observed:.1%}"
    chart.hover(ax, np.column_stack([predicted, observed]), [text.format(**b) for b in bins])
    return chart


def roc_curve(result: Result) -> Chart | None:
    """The share of positive rows found, against the share of the others flagged with them."""
    if "curves" not in (found := _evaluation(result)):
        return None
    counts = np.array(found["confusion"], float)
    others = np.delete(counts, 1, axis=0)
    at_threshold = others[:, 1].sum() / others.sum(), counts[1, 1] / counts[1].sum()
    title = f"ROC curve: AUC {shown('auc', found['roc_auc'])}"
    chart, ax = _curve(result, title, "false_alarms", "recall", at_threshold, origin=True)
    ax.plot([0, 1], [0, 1], color=GREY, lw=1, zorder=0)
    ax.set(xlabel="other rows flagged (1 − specificity)", ylabel="positive rows found (recall)")
    return chart


def precision_recall_curve(result: Result) -> Chart | None:
    """How many of the flagged rows are positive, as ever more of the positive rows are found."""
    if "curves" not in (found := _evaluation(result)):
        return None
    own = found["per_class"][1]
    title = f"Precision and recall: average precision {shown('auc', found['average_precision'])}"
    chart, ax = _curve(result, title, "recall", "precision", (own["recall"], own["precision"]))
    ax.axhline(found["curves"]["precision"][-1], color=GREY, lw=1, zorder=0)
    ax.set(
        xlabel="positive rows found (recall)", ylabel="flagged rows that are positive (precision)"
    )
    return chart


def residuals(result: Result) -> Chart | None:
    """For regression, how far each prediction is off, against the prediction itself."""
    if not (points := _evaluation(result).get("residuals")):
        return None
    predicted, off = (np.array(points[key], float) for key in ("predicted", "residual"))
    caption = f"{len(off):,} {evaluated_rows(result)} rows."
    if result.weighted:
        caption = f"The {evaluated_rows(result)} rows, drawn in proportion to their weights."
    caption += " A bend suggests a missing term, and a funnel a spread that changes."
    if has_trend := len(off) >= LEAST_TREND_ROWS:
        caption += " The line joins the means of each tenth."
    chart, ax = Chart.blank("Residuals", caption, left=0.9)
    ax.axhline(0, color=GREY, lw=1, zorder=0)
    ax.scatter(predicted, off, 10, COLOURS[0], alpha=0.6, linewidths=0)
    if has_trend:
        tenths = np.array_split(np.c_[predicted, off][np.argsort(predicted)], TREND_BINS)
        ax.plot(*np.transpose([tenth.mean(axis=0) for tenth in tenths]), color=COLOURS[1])
    ax.set(xlabel="predicted", ylabel="observed − predicted")
    furthest = np.c_[predicted, off][np.argsort(-abs(off))[:MOST_HOVER_POINTS]]
    chart.hover(ax, furthest, [f"predicted {x:.5g}, observed {x + y:.5g}" for x, y in furthest])
    return chart


def _curve(
    result: Result, title: str, x: str, y: str, marked: tuple[Any, Any], origin: bool = False
) -> tuple[Chart, Axes]:
    """A curve over all thresholds, with a dot where the model's own predictions lie."""
    assert result.model is not None
    curves, positive = _evaluation(result)["curves"], result.model.classes[1]
    caption = f"For “{positive}” among the {evaluated_rows(result)} rows, at every threshold."
    caption += " Grey is chance."
    chart, ax = Chart.blank(title, caption)
    points = np.array([[0] * origin + curves[name] for name in (x, y)])
    ax.plot(*points[:, origin | (points[0] > 0)], color=COLOURS[0])
    if None not in marked:
        threshold = shown("threshold", result.model.threshold or 0.5)
        label = f"the model's threshold, {threshold}" if "threshold" in curves else "the model"
        ax.plot(*marked, "o", color=COLOURS[1], clip_on=False, label=label)
        ax.legend(loc="lower right" if origin else "best", frameon=True)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    _in_percent(ax)
    rows = [dict(zip(curves, point, strict=True)) for point in zip(*curves.values(), strict=True)]
    rows = rows[:: 1 + len(rows) // MOST_HOVER_POINTS]
    text = "recall {recall:.1%}, precision {precision:.1%}, false alarms {false_alarms:.1%}"
    text = "from {threshold:.3g}: " + text if "threshold" in curves else text
    chart.hover(ax, [(row[x], row[y]) for row in rows], [text.format(**row) for row in rows])
    return chart, ax


def _in_percent(ax: Axes) -> None:
    style.percentages(ax.xaxis)
    style.percentages(ax.yaxis)
