"""What every experiment does around its question: make panels, and save figure and numbers."""

import argparse
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import softmax_jax as sj

Finding = tuple[dict[str, Any], Figure]


def panels(*titles: str) -> tuple[Figure, Any]:
    figure = Figure((3.4 * max(len(titles), 1.7), 3.2), dpi=100, layout="constrained")
    axes = figure.subplots(1, len(titles), squeeze=False)[0]
    for ax, title in zip(axes, titles, strict=True):
        ax.set_prop_cycle(color=sj.COLOURS)
        ax.set_title(title, loc="left", size=10)
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def unit_rows(data: str) -> tuple[np.ndarray, np.ndarray]:
    """A data set's rows scaled into [−1, 1], and its classes numbered from 0."""
    loaded = sj.load(data)
    return loaded.X / np.abs(loaded.X).max().astype(float), np.unique(
        loaded.y, return_inverse=True
    )[1]


def save(name: str, finding: Finding, out: Path) -> None:
    numbers, figure = finding
    for ax in figure.axes:
        if ax.get_legend_handles_labels()[0]:
            ax.legend(fontsize=8, frameon=False)
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / f"{name}.png")
    text = json.dumps(numbers, default=lambda array: np.asarray(array).tolist())
    (out / f"{name}.json").write_text(text)
    print(f"{out / name}.png\n{text}")


def main(run: Callable[..., Finding]) -> None:
    parser = argparse.ArgumentParser(description=run.__globals__["__doc__"])
    if "data" in inspect.signature(run).parameters:
        parser.add_argument("data", nargs="?", default=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, default=Path("runs/experiments"))
    options = vars(parser.parse_args())
    out = options.pop("out")
    save(Path(inspect.getfile(run)).stem, run(**options), out)
