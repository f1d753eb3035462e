"""What all charts share: size, colours, safe text, and the areas that show a value on hover."""

import contextlib
import dataclasses
import io
import math
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from softmax_jax.text import printable

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
FOR, AGAINST = COLOURS[:2]  # In every chart, blue counts for a class and orange against it.
GREY = "#B8BCC2"
MOST_HOVER_POINTS = 100  # Per curve.
MARKERS = "os^Dv<>P"
DASHES = ("-", "--", ":")
WIDTH = 6.4  # In inches.
LABEL_GAP = 0.1  # Between labels that stand side by side.
DPI = 130
HOVER_RADIUS = 0.012  # How near to a point its text shows, as a fraction of the figure.
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.01,  # A fixed place spares Matplotlib a trial layout.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "image.interpolation": "nearest",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.hashsalt": "softmax_jax",
}
_SETTINGS = {
    key: mpl.rcParamsDefault[key]
    for key in mpl.rcParamsDefault
    if not key.startswith(("backend", "interactive"))
} | dict(mpl.RcParams(STYLE))
_drawing = threading.RLock()  # Matplotlib is not safe for threads, so they take turns.


@dataclasses.dataclass
class Chart:
    """A figure, its caption, and the areas that show a text on hover.

    Each of the `spots` is (left, top, width, height, text), in fractions of the figure.
    """

    figure: Figure
    caption: str
    spots: list[tuple[float, float, float, float, str]] = dataclasses.field(default_factory=list)

    @classmethod
    def blank(
        cls,
        title: str,
        caption: str,
        height: float = 3.9,
        left: float = 0.75,
        bottom: float = 0.55,
        right: float = 0.2,
        width: float = WIDTH,
    ) -> tuple["Chart", Axes]:
        """A chart with one pair of axes. Margins are in inches."""
        figure = Figure((width, height), dpi=DPI)
        ax = figure.add_axes(
            (left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + 0.4) / height)
        )
        ax.set_title(title)
        return cls(figure, caption), ax

    def hover(
        self, ax: Axes, points: Any, texts: Sequence[str], cell: tuple[float, float] | None = None
    ) -> None:
        """Show a text on hover at each point, or over a cell of the given size around it.

        Points and sizes are in data coordinates. Call this once the axes have their final limits.
        """
        ax.autoscale_view()
        ax.apply_aspect()
        to_figure = (ax.transData - self.figure.transFigure).transform
        points = np.reshape(points, (-1, 2)).astype(float)
        if cell is None:
            low, high = to_figure(points) - HOVER_RADIUS, to_figure(points) + HOVER_RADIUS
        else:
            low, high = (to_figure(points + sign * np.array(cell) / 2) for sign in (-1, 1))
        for a, b, text in zip(low, high, texts, strict=True):
            if np.isfinite([a, b]).all():
                left, top = min(a[0], b[0]), 1 - max(a[1], b[1])
                width, height = abs(b - a)
                self.spots.append((left, top, width, height, printable(text)))

    def hover_over_bars(self, ax: Axes, texts: Sequence[str]) -> None:
        """Show a text on hover along each row of a `bar_chart`."""
        low, high = ax.get_xlim()
        self.hover(ax, [((low + high) / 2, i) for i in range(len(texts))], texts, (high - low, 1))

    def render(self, kind: str) -> bytes:
        """The figure as the bytes of a "png" or "svg" file."""
        file = io.BytesIO()
        options: dict[str, Any] = (
            {"pil_kwargs": {"compress_level": 3}} if kind == "png" else {"metadata": {"Date": None}}
        )
        with styled():
            self.figure.savefig(file, format=kind, **options)
        return file.getvalue()


def bar_chart(
    title: str, caption: str, labels: Sequence[str], right: float = 0.2
) -> tuple[Chart, Axes]:
    """A blank chart with a row for each label, from the top down."""
    height = max(3.9, 0.95 + 0.19 * len(labels))
    left = min(0.3 + widest(labels), 0.7 * WIDTH)
    chart, ax = Chart.blank(title, caption, height, left, right=right)
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(max(len(labels), 6) - 0.4, -0.6)
    return chart, ax


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw with Matplotlib's defaults and `STYLE` in this thread, whatever the user has set.

    Matplotlib has one set of settings for the whole process. `rc_context` would restyle other
    threads' plots, and undo their changes. So we set nothing, and divert this thread's reads.
    """
    drawer = threading.get_ident()

    class Diverted(mpl.RcParams):
        def __getitem__(self, key: Any) -> Any:
            if key in _SETTINGS and threading.get_ident() == drawer:
                return _SETTINGS[key]
            return super().__getitem__(key)

    with _drawing, _without_glyph_warnings():
        usual, mpl.rcParams.__class__ = type(mpl.rcParams), Diverted
        try:
            yield
        finally:
            mpl.rcParams.__class__ = usual


@contextlib.contextmanager
def _without_glyph_warnings() -> Iterator[None]:
    """Silence warnings about characters that the font lacks, since they still show on hover.

    We avoid `catch_warnings`, which would undo the filters that other threads set meanwhile.
    """
    ours: Any = ("ignore", re.compile("Glyph .* missing from"), UserWarning, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, ours)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # Another thread may have reset them.
            filters.remove(ours)


def plain_text(value: object, most: int = 24) -> str:
    """A user's name or label, shortened, and safe from being read as mathematics."""
    text = printable(value)
    text = text if len(text) <= most else text[: most // 2] + "…" + text[1 - most // 2 :]
    return text.replace("$", r"\$")


def line_style(number: int) -> dict[str, Any]:
    """The colour of a series. Once the colours run out, series differ in their dashes too."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": DASHES[number // len(COLOURS) % len(DASHES)],
    }


def plot_line(ax: Axes, xs: Any, ys: Any, number: int, most_dots: int, **style: Any) -> Line2D:
    """Draw a series in its `line_style`, with a dot at each point if there are few enough."""
    marker = "o" if len(xs) <= most_dots else None
    return ax.plot(xs, ys, marker=marker, ms=3, **line_style(number), **style)[0]


def label_cell(ax: Axes, row: int, column: int, text: str, dark: bool) -> None:
    """Write in a cell of a heat map, in white if the cell is dark."""
    ax.text(column, row, text, ha="center", va="center", size=8, color="white" if dark else "black")


def values_of(rows: Sequence[dict[str, Any]], key: str) -> np.ndarray:
    """One column of a table as floats, with NaN for None."""
    return np.array([row[key] for row in rows], float)


def logarithmic(ax: Axes, which: str) -> None:
    """Give the "x" or "y" axis a log scale, labelled with plain numbers."""
    axis: Axis = getattr(ax, f"{which}axis")
    getattr(ax, f"set_{which}scale")("log")
    axis.set_major_locator(LogLocator(numticks=8))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def spanning_decades(ax: Axes, xs: Any) -> None:
    """Give the x axis a log scale for numbers that are not negative, with a place for a 0."""
    least = min(x for x in xs if x > 0)
    if min(xs) > 0:
        logarithmic(ax, "x")
        if max(xs) < 100 * least:
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        ax.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(least)), linscale=0.5)
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.xaxis.set_minor_locator(NullLocator())
    ax.autoscale_view()


def percentages(axis: Axis) -> None:
    """Label an axis of fractions with percentages."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))


def some_ticks(axis: Axis, labels: Sequence[str], most: int, **style: Any) -> None:
    """Put the labels at 0, 1, 2…, skipping evenly so that no more than `most` are shown."""
    step = math.ceil(len(labels) / most)
    axis.set_ticks(range(0, len(labels), step), labels[::step], **style)


def widest(labels: Sequence[str], size: float = STYLE["font.size"]) -> float:
    """How many inches the widest of these labels takes, in a font of this many points."""
    measure, font = text_to_path.get_text_width_height_descent, FontProperties(size=size)
    return max(measure(label, font, ismath=False)[0] for label in labels) / 72


def most_side_by_side(labels: Sequence[str], inches: float) -> int:
    """How many of these labels have room beside each other."""
    return max(1, int(inches / (widest(labels) + LABEL_GAP)))
