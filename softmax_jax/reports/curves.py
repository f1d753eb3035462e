"""`plot_curves`: the curves of one run or several, on the user's own axes."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from softmax_jax.errors import InputError, one_of, spelled
from softmax_jax.reports import palette
from softmax_jax.reports.lines import Line, RunCurves
from softmax_jax.reports.style import GREY, plain_text
from softmax_jax.reports.swept import in_order, numbers_among, value_labels
from softmax_jax.runs.files import load_run
from softmax_jax.runs.result import Result
from softmax_jax.runs.wording import heading

PROGRESS = ("step", "epoch", "examples")
DASHES = ("-", "--", ":", "-.")
MOST_NAMED = 10  # With more lines than this, the legend names only `FEW` of them.
FEW = 7
TALLEST_SPIKE = 3  # Times the highest loss that a figure must show.
MOST_SETTINGS = 2  # With more, a label is shortened.


@dataclasses.dataclass
class LabelledLine:
    """A line, and what its label is made of.

    Attributes:
        run: The name of its run, or "" if that needs none.
        rank: Its place among the lines of that run, where 0 is the best.
        names: For each setting that tells it from the other lines, a text such as "lr 0.1".
        remarks: What follows in brackets.
    """

    line: Line
    run: str
    rank: int
    names: dict[str, str]
    remarks: list[str]

    def name(self, without: str | None = None) -> str:
        """The run and the settings."""
        parts = [self.run, *(text for key, text in self.names.items() if key != without)]
        return ", ".join(filter(None, parts))

    @property
    def label(self) -> str:
        """For the legend, which would drop one that began with an underscore."""
        label = f"{self.name()} ({', '.join(self.remarks)})" if self.remarks else self.name()
        return f" {label}" if label.startswith("_") else label


def plot_curves(
    *results: Result | str | Path | Mapping[str, Any],
    y: str | None = None,
    x: str = "step",
    by: str | Sequence[str] | None = None,
    labels: str | Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a line for each setting: the mean over its seeds, in a band from the least to the most.

    Different settings are never averaged. A setting that diverged is drawn, but does not stretch
    the axes, and neither does a tall spike in a poorer setting's loss. Numbers such as `lr` run
    from dark to light. Among more than ten lines, the legend names a few.

    Args:
        results: Results of `sweep` or of a stochastic `fit`, their run folders, or the curves that
            `train` returns. In those, one leading axis from a `vmap` is taken for the seeds.
        y: A score, or the name of a recorded number. By default the validation loss, or else the
            training loss, or else the only thing recorded.
        x: "step", "epoch" or "examples".
        by: A setting's name, or several. Each run then gets one line for each value: that of its
            best-ranked setting with this value.
        labels: A name for each of the results.
        ax: Where to draw. By default in a new pyplot figure.

    Returns:
        The axes, whose `figure` can be saved.

    Example:
        >>> result = sj.sweep(X, y, lr=[0.01, 0.1, 1], batch_size=[10, 100], seeds=3)
        >>> ax = sj.plot_curves(result, y="validation_error", by="batch_size")
        >>> ax.figure.savefig("curves.pdf")
    """
    if not results:
        raise InputError("plot_curves needs at least one result or run folder.")
    if ax is not None and not isinstance(ax, Axes):
        raise InputError(f"{spelled('ax')} must be one Matplotlib Axes, not {type(ax).__name__}.")
    keys: list[Any] = list(by) if isinstance(by, list | tuple) else [] if by is None else [by]
    loaded = [load_run(run) if isinstance(run, str | os.PathLike) else run for run in results]
    runs = [_curves_of(run, each_seed="seed" in keys) for run in loaded]
    y = _checked(runs, x, y, keys)
    names = _run_names(loaded, runs, keys, labels)

    if ax is None:
        from matplotlib import pyplot  # Importing it chooses a backend, which reports do not need.

        ax = pyplot.subplots(layout="constrained")[1]
        ax.locator_params("x", integer=True)
    if _label_axes(ax, runs[0], x, y):
        names = [", ".join(filter(None, [name, _heading(y)])) for name in names]
    entries = _entries(runs, names, x, y, keys)
    scaling = ax.has_data() or any(not entry.line.diverged for entry in entries)
    top = ax.dataLim.y1
    if not _draw_in_order(ax, entries, scaling):
        _draw_best(ax, entries, scaling)
    if "loss" in y:
        ax.dataLim.y1 = min(ax.dataLim.y1, max(top, _ceiling(entries)))
        ax.autoscale_view()
    if (count := len(ax.get_legend_handles_labels()[0])) > 1 or labels is not None:
        ax.legend(fontsize="small" if count > 5 else None, ncols=1 + count // 15)
    return ax


def _curves_of(run: Any, each_seed: bool) -> RunCurves:
    if isinstance(run, Mapping):
        return RunCurves.of_arrays(run)
    if not isinstance(run, Result):
        raise InputError(
            "plot_curves takes results, run folders, or the curves that train returns second, each "
            f"as an argument of its own. It got a {type(run).__name__}."
        )
    if not run.curves:
        raise InputError(
            f"{run.folder or 'This result'} has no curves. A sweep has them, and so has a fit with "
            f"{spelled('solver', 'sgd')}, unless an earlier release made it. For the charts of "
            "any other run, use sj.figures."
        )
    return RunCurves.of(run, run.curves, each_seed)


def _checked(runs: list[RunCurves], x: str, y: str | None, by: list[Any]) -> str:
    """Refuse what some run cannot draw, and return `y` or its default."""
    shared = [name for name in runs[0].columns if all(name in run.columns for run in runs)]
    if not (numbers := [name for name in shared if name not in PROGRESS]):
        raise InputError(f"No curve is in every run. Name some with {spelled('record')}.")
    one_of("x", x, [name for name in PROGRESS if name in shared])
    if y is None:
        usual = [name for name in ("validation_loss", "train_loss") if name in numbers]
        if not usual and len(numbers) > 1:
            raise InputError(f"Choose a curve with {spelled('y')}, from {', '.join(numbers)}.")
        y = (usual or numbers)[0]
    one_of("y", y, numbers)
    if not all(run.is_number(y) for run in runs):
        raise InputError(
            f"{y!r} is an array at each step, and a line needs a number. Record one of its "
            "entries, or its mean or norm, under a name of its own."
        )
    known = dict.fromkeys(key for run in runs for key in run.keys)
    if by and not known:
        raise InputError(
            f"Curves from train have no settings for {spelled('by')}. Give each setting's curves "
            f"as an argument of its own, and name them with {spelled('labels')}."
        )
    for key in by:
        one_of("by", key, known)
    return y


def _run_names(loaded: list[Any], runs: list[RunCurves], by: list[str], labels: Any) -> list[str]:
    """The user's labels, or else what tells the runs apart: folders, settings or numbers."""
    if labels is not None:
        names = list(labels) if np.iterable(labels) and not isinstance(labels, str) else [labels]
        if len(names) != len(runs):
            raise InputError(
                f"{spelled('labels')} needs a name for each result, so {len(runs)} and not "
                f"{len(names)}."
            )
        return [plain_text(name, 60) for name in names]
    if len(runs) == 1:
        return [""]
    folders = [getattr(run, "folder", None) for run in loaded]
    names = [plain_text(folder.resolve().name, 40) if folder else "" for folder in folders]
    if all(names) and len(set(names)) == len(names):
        return names
    firsts = [run.settings[0] for run in runs]
    fixed = [key for key in runs[0].keys if all(key not in run.varied for run in runs)]
    texts = {key: _texts(key, [first.get(key) for first in firsts]) for key in fixed}
    differing = [key for key in fixed if len(texts[key]) > 1]
    settings = [{key: texts[key][first.get(key)] for key in differing} for first in firsts]
    if len({tuple(own.values()) for own in settings}) == len(runs):
        return [", ".join(own[key] for key in own if key not in by) for own in settings]
    return [f"run {number + 1}" for number in range(len(runs))]


def _entries(
    runs: list[RunCurves], names: list[str], x: str, y: str, by: list[str]
) -> list[LabelledLine]:
    """The lines of each run, in the order of their settings' values."""
    rows = [setting for run in runs for setting in run.settings]
    known = {key for run in runs for key in run.keys}
    texts = {key: _texts(key, [row.get(key) for row in rows]) for key in known}
    places = {key: {value: place for place, value in enumerate(texts[key])} for key in known}
    entries = []
    for run, name in zip(runs, names, strict=True):
        keys = by or run.varied
        tuned = [key for key in run.varied if key not in keys]
        best: dict[tuple[int, ...], LabelledLine] = {}
        for setting in run.settings:
            if (place := tuple(places[key][setting.get(key)] for key in keys)) in best:
                continue
            shown = [key for key in keys if setting.get(key) is not None] or keys
            own = {key: texts[key][setting.get(key)] for key in shown}
            if len(keys) > MOST_SETTINGS and "optimizer" in own:  # "adam" speaks for itself.
                own["optimizer"] = own["optimizer"].removeprefix("optimizer ")
            remarks = [texts[key][setting[key]] for key in tuned if setting[key] is not None]
            remarks = remarks if len(remarks) <= MOST_SETTINGS else []
            if setting["status"] in ("diverged", "pruned"):
                remarks.append(setting["status"])
            run_name = name if name or own else _heading(y)
            best[place] = LabelledLine(run.line(setting, x, y), run_name, len(best), own, remarks)
        entries += [best[place] for place in sorted(best)]
    return entries


def _texts(key: str, values: list[Any]) -> dict[Any, str]:
    """For each of a setting's values in order, a text such as "lr 0.1"."""
    values = in_order(values)
    return {
        value: f"no {_heading(key)}" if value is None else f"{_heading(key)} {label}"
        for value, label in zip(values, value_labels(key, values), strict=True)
    }


def _heading(key: str) -> str:
    return plain_text(heading(key).strip(), 50)


def _label_axes(ax: Axes, run: RunCurves, x: str, y: str) -> bool:
    """Name the axes unless the user has. Say whether an earlier call drew another curve there."""
    ax.set_xlabel(ax.get_xlabel() or x)
    drawn = ax.get_ylabel().split(", ") if ax.get_ylabel() else []
    if ours := set(drawn) <= set(map(_heading, run.columns)):
        ax.set_ylabel(", ".join(dict.fromkeys([*drawn, _heading(y)])))
    return ours and bool(set(drawn) - {_heading(y)})


def _ceiling(entries: list[LabelledLine]) -> float:
    """How high a loss may stretch the axes, given the usual start, the ends and the best lines."""
    means = [
        (e.rank, e.line.mean[np.isfinite(e.line.mean)]) for e in entries if not e.line.diverged
    ]
    if not (means := [(rank, mean) for rank, mean in means if len(mean)]):
        return np.inf
    start = np.median([mean[0] for _, mean in means])
    highest = max(start, *(mean[-1] if rank else mean.max() for rank, mean in means))
    return TALLEST_SPIKE * highest if highest > 0 else np.inf


def _draw_in_order(ax: Axes, entries: list[LabelledLine], scaling: bool) -> bool:
    """Colour lines by a numeric setting and dash them by the rest. Say whether that can be done."""
    everywhere = [key for key in entries[0].names if all(key in e.names for e in entries)]
    values = {key: in_order(e.line.setting.get(key) for e in entries) for key in everywhere}
    numeric = [key for key in values if len(numbers_among(values[key])) > 1 and key != "seed"]
    if not numeric or len(values[key := max(numeric, key=lambda key: len(values[key]))]) < 3:
        return False
    groups = list(dict.fromkeys(entry.name(without=key) for entry in entries))
    if len(groups) > len(DASHES) or not (ramp := palette.ramp(ax, len(values[key]))):
        return False
    colours = dict(zip(values[key], ramp, strict=True))
    dashes: dict[str, Any] = dict(zip(groups, DASHES, strict=False))
    many = len(entries) > MOST_NAMED
    for entry in entries:
        colour = colours[entry.line.setting.get(key)]
        dash = dashes[entry.name(without=key)]
        _draw(ax, entry, scaling, named=not many, color=colour, ls=dash)
    if many:  # The legend explains colours and dashes apart.
        texts = {entry.line.setting.get(key): entry.names[key] for entry in entries}
        count = len(ramp) if len(ramp) <= MOST_NAMED else FEW
        for place in np.linspace(0, len(ramp) - 1, count).round().astype(int):
            ax.add_artist(Line2D([], [], color=ramp[place], label=texts[values[key][place]]))
        for group in filter(None, groups):
            ax.add_artist(Line2D([], [], color="grey", label=group, ls=dashes[group]))
    return True


def _draw_best(ax: Axes, entries: list[LabelledLine], scaling: bool) -> None:
    """Give each line a colour of its own. Of too many, only each run's best ones get one."""
    each = len(entries)
    if each > MOST_NAMED:
        each = max(1, FEW // sum(entry.rank == 0 for entry in entries))
    for entry in entries:
        if entry.rank < each:
            _draw(ax, entry, scaling, named=True, color=palette.next_colour(ax))
    if others := [entry for entry in entries if entry.rank >= each]:
        grey: dict[str, Any] = {"color": GREY, "lw": 0.6, "zorder": 0.9}
        for entry in others:
            _draw(ax, entry, scaling, named=False, band=False, **grey)
        ax.add_artist(Line2D([], [], label=f"{len(others):,} other settings", **grey))


def _draw(ax: Axes, entry: LabelledLine, scaling: bool, named: bool, **look: Any) -> None:
    """`scaling` says whether something has not diverged, and so can set the limits."""
    label = entry.label if named else f"_{entry.label}"
    entry.line.draw(ax, scales=not (scaling and entry.line.diverged), label=label, **look)
