"""Colours for lines on a user's axes, none of which is on those axes already."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb, to_rgba

# Colour maps for ordered values, each with the part of it that shows on white and on black.
RAMPS = (
    ("viridis", (0, 0.9), (0.3, 1)),
    ("YlOrRd_r", (0, 0.7), (0.1, 0.75)),
    ("RdPu_r", (0.2, 0.7), (0.25, 0.8)),
    ("Greys_r", (0, 0.6), (0.4, 1)),
    ("Blues_r", (0, 0.65), (0.2, 0.8)),
)
ALIKE = 0.06  # Colours that are nearer than this in RGB count as the same.
LONGEST_CYCLE = 20
SPARE = np.stack(np.meshgrid(*[np.linspace(0.1, 0.8, 6)] * 3), axis=-1).reshape(-1, 3)


def next_colour(ax: Axes) -> Any:
    """The next free colour of the axes' own cycle, or else the one least like those in use."""
    for _ in range(LONGEST_CYCLE):
        [probe] = ax.plot([], [], scalex=False, scaley=False)  # The cycle has no public reader.
        probe.remove()
        if _distances(ax, [to_rgb(probe.get_color())])[0] > ALIKE:
            return probe.get_color()
    return tuple(SPARE[_distances(ax, SPARE).argmax()])


def ramp(ax: Axes, count: int) -> list[Any] | None:
    """Free colours that run from dark to light, or None if every ramp is taken."""
    *background, opacity = to_rgba(ax.get_facecolor())
    dark = opacity > 0 and np.mean(background) < 0.4
    for name, on_white, on_black in RAMPS:
        first, last = on_black if dark else on_white
        colours = colormaps[name](np.linspace(first, last, count))[:, :3]
        if _distances(ax, colours).min() > ALIKE:
            return list(map(tuple, colours))
    return None


def _distances(ax: Axes, colours: Any) -> np.ndarray:
    """From each colour to the nearest one that a line has."""
    used = np.reshape(list({to_rgb(line.get_color()) for line in ax.lines}), (-1, 3))
    return np.linalg.norm(np.array(colours)[:, None] - used, axis=-1).min(axis=1, initial=np.inf)
