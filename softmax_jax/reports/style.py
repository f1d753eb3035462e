"""What all charts share: size, colours, safe text, and the spots that show a value on hover."""

import contextlib
import contextvars
import dataclasses
import io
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
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from softmax_jax.text import printable

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS, DASHES = "os^Dv<>P", ("-", "--", ":")
GREY, WIDTH, DPI = "#B8BCC2", 6.4, 130
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.01,  # A fixed place spares Matplotlib a trial layout.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.hashsalt": "softmax_jax",
}
_SETTINGS = {
    key: mpl.rcParamsDefault[key]
    for key in mpl.rcParamsDefault
    if not key.startswith(("backend", "interactive"))
} | dict(mpl.RcParams(STYLE))
_in_our_style = contextvars.ContextVar("in_our_style", default=False)
_drawing = threading.RLock()  # Matplotlib is not safe for threads, so they take turns.


@dataclasses.dataclass
class Chart:
    """A figure, what it shows, and rectangles in figure fractions with their hover text."""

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
    ) -> tuple["Chart", Axes]:
        """A chart with one pair of axes. Margins are in inches."""
        figure = Figure((WIDTH, height), dpi=DPI)
        ax = figure.add_axes(
            (left / WIDTH, bottom / height, 1 - (left + right) / WIDTH, 1 - (bottom + 0.4) / height)
        )
        ax.set_title(title)
        return cls(figure, caption), ax

    def hover(
        self, ax: Axes, points: Any, texts: Sequence[str], cell: tuple[float, float] | None = None
    ) -> None:
        """Texts for points in data coordinates, or for cells of some size around them.

        Call this once the axes have their final limits.
        """
        ax.autoscale_view()
        ax.apply_aspect()
        to_figure, points = (
            (ax.transData - self.figure.transFigure).transform,
            np.reshape(points, (-1, 2)).astype(float),
        )
        if cell is None:
            low, high = to_figure(points) - 0.012, to_figure(points) + 0.012
        else:
            low, high = (to_figure(points + sign * np.array(cell) / 2) for sign in (-1, 1))
        for a, b, text in zip(low, high, texts, strict=True):
            if np.isfinite([a, b]).all():
                self.spots.append(
                    (
                        min(a[0], b[0]),
                        1 - max(a[1], b[1]),
                        abs(b[0] - a[0]),
                        abs(b[1] - a[1]),
                        printable(text),
                    )
                )

    def render(self, kind: str) -> bytes:
        """As "png" or "svg"."""
        file = io.BytesIO()
        options: dict[str, Any] = (
            {"pil_kwargs": {"compress_level": 3}} if kind == "png" else {"metadata": {"Date": None}}
        )
        with styled():
            self.figure.savefig(file, format=kind, **options)
        return file.getvalue()


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Matplotlib's defaults and ours, whatever the user's own settings are; in this thread only.

    Matplotlib has one set of settings for the whole process. `rc_context` would restyle other
    threads' plots, and undo their changes. So no value is set: this thread's reads are diverted.
    """
    with _drawing, _without_glyph_warnings():
        usual = type(mpl.rcParams)
        mpl.rcParams.__class__ = _DivertedSettings
        token = _in_our_style.set(True)
        try:
            yield
        finally:
            _in_our_style.reset(token)
            mpl.rcParams.__class__ = usual


class _DivertedSettings(mpl.RcParams):
    def __getitem__(self, key: Any) -> Any:
        if _in_our_style.get() and key in _SETTINGS:
            return _SETTINGS[key]
        return super().__getitem__(key)


@contextlib.contextmanager
def _without_glyph_warnings() -> Iterator[None]:
    """Text that the font lacks still shows on hover.

    `catch_warnings` would undo the filters that other threads set meanwhile.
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
    """The colour and, once those run out, the dashes of a series."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": DASHES[number // len(COLOURS) % len(DASHES)],
    }


def logarithmic(ax: Axes, which: str) -> None:
    """A log scale with plain numbers."""
    axis: Axis = getattr(ax, f"{which}axis")
    getattr(ax, f"set_{which}scale")("log")
    axis.set_major_locator(LogLocator(numticks=8))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def percentages(axis: Axis) -> None:
    """Fractions shown as percentages."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))


def some_ticks(axis: Axis, labels: Sequence[str], most: int, **style: Any) -> None:
    """Labels at 0, 1, 2…, thinned to fit."""
    step = -(-len(labels) // most)
    axis.set_ticks(range(0, len(labels), step), labels[::step], **style)
