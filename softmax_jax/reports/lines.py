"""The curves of a run, gathered into a line for each setting with a band over its seeds."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from softmax_jax.errors import InputError
from softmax_jax.reports.swept import SWEPT, axes_of, varied
from softmax_jax.runs.result import Result, Row, Table

OF_A_FIT = (*SWEPT, "momentum", "weight_decay", "schedule", "sampling", "loss", "solver", "seed")
BLOWN_UP = 100  # Times its first value, for a loss that comes with no status.


@dataclasses.dataclass
class Line:
    """One number along the training of one setting. `values` has a row for each seed."""

    setting: Row
    xs: np.ndarray
    values: np.ndarray

    @property
    def diverged(self) -> bool:
        """Whether the setting did, under any seed."""
        return self.setting["status"] == "diverged"

    @property
    def mean(self) -> np.ndarray:
        """Over the seeds. It is NaN where one of them has no value."""
        return (self.values / len(self.values)).sum(axis=0)

    def draw(self, ax: Axes, scales: bool = True, band: bool = True, **look: Any) -> Line2D:
        """Draw the mean and its band. Unless it `scales`, the axes' limits take no note of it."""
        if np.isfinite(self.mean).sum() == 1:
            look["marker"] = "o"
        line = Line2D(self.xs, self.mean, **look)
        if not scales:
            ax.add_artist(line)
            return line
        ax.add_line(line)
        if band and len(self.values) > 1:
            low, high = self.values.min(axis=0), self.values.max(axis=0)
            ax.fill_between(self.xs, low, high, color=line.get_color(), alpha=0.18, lw=0)
        ax.autoscale_view()
        return line


@dataclasses.dataclass
class RunCurves:
    """What a run noted during training.

    Attributes:
        keys: The names of its settings.
        settings: A row for each setting, best first, with its `status`.
        trials: For the values of each setting, the rows of each of its seeds.
    """

    keys: list[str]
    settings: Table
    trials: dict[tuple[Any, ...], list[Table]]

    @classmethod
    def of(cls, result: Result, rows: Table, each_seed: bool = False) -> "RunCurves":
        """From a result's `curves` or `history`. With `each_seed`, the seed counts as a setting."""
        if result.run["kind"] != "sweep":
            options = result.run["settings"]
            solver = options["solver"] if isinstance(options.get("solver"), dict) else {}
            given = {key: (options | result.summary | solver).get(key) for key in OF_A_FIT}
            own = {key: v for key, v in given.items() if isinstance(v, str | int | float)}
            return cls(list(own), [own | {"status": result.status}], {tuple(own.values()): [rows]})
        keys, settings = axes_of(result), result.ranking
        if each_seed:
            seeds = sorted({trial["seed"] for trial in result.trials})
            keys, settings = [*keys, "seed"], [s | {"seed": n} for s in settings for n in seeds]
        by_trial, trials = collections.defaultdict(list), collections.defaultdict(list)
        for row in rows:
            by_trial[row["trial"]].append(row)
        for number, own_rows in by_trial.items():
            trials[tuple(map(result.trials[number].get, keys))].append(own_rows)
        return cls(keys, [row for row in settings if tuple(map(row.get, keys)) in trials], trials)

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Any]) -> "RunCurves":
        """From what `train` returns, perhaps with a leading axis of seeds."""
        if "step" not in arrays or np.ndim(arrays["step"]) not in (1, 2):
            raise InputError(
                "Curves from train need a 'step' entry with at most one leading axis, for the "
                "seeds. After a vmap over rates too, give each rate's curves as a run of its own."
            )
        steps, columns = np.asarray(arrays["step"]), {}
        for name, array in arrays.items():
            values = np.asarray(array)
            if steps.ndim == 1 and values.shape[:1] == steps.shape:
                values = values[None]
            if values.shape[1:2] != steps.shape[-1:]:
                raise InputError(f"The curve {name!r} does not have a value for each step.")
            columns[name] = values
        if len(counts := {len(values) for values in columns.values()} - {1}) > 1:
            raise InputError("The curves must all have the same number of seeds.")
        seeds = [
            [
                {name: values[seed % len(values), i] for name, values in columns.items()}
                for i in range(steps.shape[-1])
            ]
            for seed in range(max(counts, default=1))
        ]
        losses = [v for name, v in columns.items() if "loss" in name and v.ndim == 2 and v.size]
        sane = all(np.all(abs(v[:, -1]) <= BLOWN_UP * np.maximum(abs(v[:, 0]), 1)) for v in losses)
        return cls([], [{"status": "finished" if sane else "diverged"}], {(): seeds})

    @property
    def varied(self) -> list[str]:
        """The names of the settings that differ."""
        return varied(self.settings, self.keys)

    @property
    def columns(self) -> list[str]:
        """The names of all that was noted."""
        firsts = (rows[0] for seeds in self.trials.values() for rows in seeds if rows)
        return list(dict.fromkeys(name for row in firsts for name in row if name != "trial"))

    @property
    def loss(self) -> str:
        """The name of the loss on the validation rows or, without any, on the training rows."""
        return "validation_loss" if "validation_loss" in self.columns else "train_loss"

    def is_number(self, name: str) -> bool:
        """Whether a column holds numbers, and not arrays."""
        cells = (row.get(name) for seeds in self.trials.values() for row in seeds[0])
        return np.ndim(next((cell for cell in cells if cell is not None), 0)) == 0

    def line(self, setting: Row, x: str, y: str) -> Line:
        """A setting's line, at the places that all its seeds have reached."""
        seeds = [
            {row[x]: row.get(y) for row in rows if row.get(x) is not None}
            for rows in self.trials[tuple(map(setting.get, self.keys))]
        ]
        xs = sorted(set(seeds[0]).intersection(*seeds[1:]))
        values = np.array([[seed[place] for place in xs] for seed in seeds], float)
        return Line(setting, np.array(xs, float), np.where(np.isfinite(values), values, np.nan))
