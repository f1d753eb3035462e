"""Few-shot probes: fit a few rows of each class, many times over, and average the test scores."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Int

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels.labels import learn_labels
from softmax_jax.data.labels.unseen import UNSEEN
from softmax_jax.design.design import Design
from softmax_jax.design.held_out import target_kind
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.trainer import Trainer
from softmax_jax.errors import POSITIVE, InputError, spelled, within
from softmax_jax.fitting.methods import check_params, fingerprinted, path_solver
from softmax_jax.fitting.path import solve_path
from softmax_jax.models.intervals import critical_value, standard_error_of_mean
from softmax_jax.options import FewShotOptions
from softmax_jax.runs import wording
from softmax_jax.runs.result import Row, Table
from softmax_jax.scoring import remarks
from softmax_jax.scoring.measuring import held_out_scores
from softmax_jax.search.grid import axis
from softmax_jax.solvers import Solver

MOST_EPISODES = 100_000


@dataclasses.dataclass(frozen=True, repr=False)
class FewShot:
    """The test scores of a `few_shot` run, for each episode and on average.

    Its tables are lists of rows, which `pandas.DataFrame` takes.

    Attributes:
        means: A row per number of shots and penalty. Each test score, such as `test_error`, is the
            mean over the episodes. `test_error_low` and `test_error_high` are its 95% interval.
        episodes: A row per fit, with its status, its gap and its test scores.
        ways: The number of classes in an episode.
        notes: Warnings about the data or the fits. The command prints them on stderr.
    """

    means: Table
    episodes: Table
    ways: int
    notes: list[str]

    @property
    def converged(self) -> bool:
        """Whether every fit converged."""
        return all(row["status"] == "converged" for row in self.episodes)

    def __repr__(self) -> str:
        each = (wording.row_text(row, "shots", "l2", "test_error") for row in self.means)
        return f"<FewShot: {'; '.join(each)}>"


class Episodes:
    """A few-shot run. Making one checks the options, and `run` trains.

    An episode shuffles each class and takes its first rows. So all numbers of shots and all
    penalties see the same draws, and their differences are not blurred by luck.
    """

    def __init__(self, data: Dataset, options: FewShotOptions) -> None:
        self.data = data
        self.options = options
        self.solver = path_solver(options)
        self.shots = axis("shots", options.shots, 1, whole=True)
        self.penalties = [None] if options.l2 is None else axis("l2", options.l2, POSITIVE)
        within("episodes", options.episodes, 2, MOST_EPISODES + 1, whole=True)
        kind = target_kind(options)
        labels = learn_labels(data, "classes" if kind == "binary" and options.ways == 2 else kind)
        if labels.kind not in ("classes", "binary") or not labels.classes:
            raise InputError("Few-shot probes need one class per row, and classes with no order.")
        self.ways = len(labels.classes) if options.ways is None else options.ways
        self._check_ways(len(labels.classes))
        encoded = labels.encode(data)
        self.y = _class_numbers(encoded)
        self.test_y = None
        self.notes = [*data.notes, *remarks.on_data(data, labels, encoded)]
        if data.test is not None:
            self.test_y = _class_numbers(labels.encode(data.test, held_out=True))
            if unseen := np.count_nonzero(self.test_y == UNSEEN):
                self.notes.append(f"No episode scores the {unseen:,} test rows of a new class.")
        self.members = [np.flatnonzero(self.y == c) for c in range(len(labels.classes))]
        self._require_rows(labels.classes)

    def run(self, trainer: Trainer) -> FewShot:
        """Fit and score every episode."""
        count, rows = self.options.episodes, []
        trainer.expect(count * len(self.shots) * len(self.penalties))
        for shots in self.shots:
            for episode in range(count):
                fits = self._fitted(self._drawn(shots, episode), trainer)
                rows += [{"shots": shots, "episode": episode} | fit for fit in fits]
        width = len(self.penalties)
        means = [
            _summary(rows[first + place : first + count * width : width])
            for first in range(0, len(rows), count * width)
            for place in range(width)
        ]
        notes = list(self.notes)
        scores = [name for name in rows[0] if name.startswith("test_")]
        if undefined := [name for name in scores if any(np.isnan(row[name]) for row in means)]:
            notes.append(
                f"{', '.join(undefined)} has no mean, because the test rows of some episodes lack "
                "a class."
            )
        if short := sum(row["status"] != "converged" for row in rows):
            notes.append(f"{short} of {len(rows)} fits did not converge, so the means are rough.")
        return FewShot(means, rows, self.ways, notes)

    def _check_ways(self, classes: int) -> None:
        within("ways", self.ways, 2, whole=True)
        ways, offset = spelled("ways", self.ways), self.data.offset
        if self.ways > classes:
            raise InputError(
                f"{ways} asks for more than the {classes} classes of {self.data.name}."
            )
        by_class = isinstance(self.options.class_weight, Mapping)
        if self.ways < classes and (by_class or (offset is not None and offset.size > len(offset))):
            raise InputError(
                f"With {ways} the classes change from episode to episode, so they cannot have "
                "weights or offsets of their own."
            )

    def _require_rows(self, classes: tuple[Any, ...]) -> None:
        smallest = int(np.argmin([len(rows) for rows in self.members]))
        rows = len(self.members[smallest])
        needed = max(self.shots) + (self.test_y is None)
        if rows < needed:
            purpose = " and a row to score" if self.test_y is None else ""
            raise InputError(
                f"The class {classes[smallest]!r} has {rows} rows, which is too few for "
                f"{max(self.shots)} shots{purpose}. Lower {spelled('shots')}, or leave it out."
            )

    def _drawn(self, shots: int, episode: int) -> Dataset:
        """An episode's training rows, with the rows to score as their test part."""
        data, random = self.data, np.random.default_rng([self.options.seed, episode])
        classes = random.permutation(len(self.members))[: self.ways]
        drawn = np.concatenate([random.permutation(self.members[c])[:shots] for c in classes])
        scored = np.isin(self.y if self.test_y is None else self.test_y, classes)
        if data.test is None:
            scored[drawn] = False
            if data.groups is not None:
                scored &= ~np.isin(data.groups, data.groups[drawn])
        if not scored.any():
            raise InputError(f"Episode {episode} has no rows of its classes left to score.")
        test = data.test if data.test is not None else data
        test = test if scored.all() else test.take(np.flatnonzero(scored))
        return data.take(np.sort(drawn)).replace(test=test, classes=())

    def _fitted(self, data: Dataset, trainer: Trainer) -> Table:
        """A row for each penalty."""
        design = Design(data, self.options)
        check_params(design, [])
        path = [design.strengths(l2=l2) for l2 in self.penalties]
        solver: Solver | None = fingerprinted(self.solver, design, path[0])
        train_set = TrainingSet(design, solver)
        solved = solve_path([train_set], path, solver, trainer, "episode", [None])
        outcomes = [outcome for _, (outcome,) in solved]
        assert data.test is not None
        scores = held_out_scores(train_set, "test", data.test, [one.theta for one in outcomes])
        return [
            {"l2": point.l2, "status": str(one.status), "objective": one.objective, "gap": one.gap}
            | own
            for point, one, own in zip(path, outcomes, scores, strict=True)
        ]


def _class_numbers(encoded: np.ndarray) -> Int[np.ndarray, " m"]:
    return encoded.reshape(len(encoded)).astype(int)


def _summary(fits: Table) -> Row:
    """The means of one setting's scores, with Student's interval over the episodes."""
    row = {"shots": fits[0]["shots"], "l2": float(np.median([fit["l2"] for fit in fits]))}
    for name in (name for name in fits[0] if name.startswith("test_")):
        scores = [fit[name] for fit in fits]
        mean = float(np.mean(scores))
        margin = float(critical_value(len(fits) - 1) * standard_error_of_mean(scores))
        low, high = mean - margin, mean + margin
        if wording.is_rate(name):
            low, high = max(low, 0.0), min(high, 1.0)
        row |= {name: mean, f"{name}_low": low, f"{name}_high": high}
    return row
