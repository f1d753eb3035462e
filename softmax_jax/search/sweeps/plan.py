"""What a sweep will train: its settings, each with a checked solver and a training set."""

import collections
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from softmax_jax.core.named_metrics import ERROR
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Design, Strengths
from softmax_jax.design.held_out import weight_kind_decides_splits
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.monitor import Trial
from softmax_jax.errors import InputError, spelled
from softmax_jax.fitting import methods
from softmax_jax.options import SweepOptions
from softmax_jax.runs.result import Row, Table
from softmax_jax.runtime.limits import require_memory
from softmax_jax.search.decisions import require_held_out_rows
from softmax_jax.search.ranking import Ranking, require_comparable, require_defined
from softmax_jax.search.sweeps.designs import designs_for
from softmax_jax.search.sweeps.settings import Axes
from softmax_jax.solvers import StochasticSolver


class Plan:
    """Loads the data, and refuses bad settings before any training.

    A setting is a row with a value on each axis. A trial is a setting with a seed and a number.

    Attributes:
        designs: A design for each label of a loss. `design` is the first.
        starts: The starting weights or the initialiser for each label of a start.
        base: The training set of the first loss. The others share its rows.
        solvers: A solver for each setting.
    """

    def __init__(self, options: SweepOptions) -> None:
        self.options, self.axes = options, Axes(options)
        self.designs = designs_for(self.axes, options)
        self.design = design = next(iter(self.designs.values()))
        self.settings, self.seeds = self.axes.settings(self.designs), self.axes.seeds
        self._values_of = operator.itemgetter(*self.settings[0])
        self._places = {self._values_of(one): place for place, one in enumerate(self.settings)}
        self._strongest = Strengths(*np.max([*map(Strengths.of, self.settings)], axis=0).tolist())
        notes, starts = list(design.notes), self.axes.values["start"]
        self.starts = {name: design.start_of(given, notes) for name, given in starts.items()}
        notes += self.axes.notes_on_idle_settings(self.designs)
        self.notes = [*notes, *self._notes_on_mixed_penalties()]
        self._drawn: dict[tuple[str, int], Theta | None] = {}
        first = self.axes.solver(self.settings[0])
        self.base = TrainingSet(design, first, trials=len(self.settings))
        self.ranking = self._ranking()
        self._train_sets = self._all_train_sets()
        self.solvers = self.solvers_under(design, self._strongest)
        self._check_options()

    def place_of(self, setting: Row) -> int:
        """The place among the settings of a setting, or of a trial's setting."""
        return self._places[self._values_of(setting)]

    def solver(self, setting: Row) -> StochasticSolver:
        """A setting's solver, with the seed 0."""
        return self.solvers[self.place_of(setting)]

    def train_set(self, setting: Row) -> TrainingSet:
        """The training rows under a setting's loss and hyperparameters."""
        return self._train_sets[self.place_of(setting)]

    def epochs(self, setting: Row) -> int:
        """How many epochs a setting trains for, unless it is pruned."""
        return self.solver(setting).epoch_count(self.base.unpenalised)

    def trial(self, row: Row) -> Trial:
        """What the runner needs to train a trial."""
        train_set = self.train_set(row)
        seed = row["seed"]
        start = self.axes.labels(row)["start"]
        if (start, seed) not in self._drawn:
            self._drawn[start, seed] = train_set.start(self.starts[start], seed)
        problem = train_set.problem(Strengths.of(row), self._strongest)
        solver = self.solver(row).replace(seed=seed)
        return Trial(train_set, problem, solver, self._drawn[start, seed])

    def sharing_a_program(self, settings: Table) -> list[Table]:
        """Some settings in groups. Those of a group differ only in numbers."""
        alike = collections.defaultdict(list)
        for setting in settings:
            parts = self.solver(setting), self.train_set(setting).design.parts
            alike[jax.tree.structure(parts)].append(setting)
        return list(alike.values())

    def solvers_under(self, design: Design, terms: Strengths) -> list[StochasticSolver]:
        """A solver for each setting, with the fingerprint of any user's code on such a problem.

        That code is traced once per program.
        """
        traced, solvers = dict[Any, StochasticSolver](), []
        for setting in self.settings:
            solver = methods.checked_for_epochs(self.axes.solver(setting))
            if (structure := jax.tree.structure(solver)) not in traced:
                traced[structure] = methods.fingerprinted(solver, design, terms)
            solvers.append(solver.replace(seed=0, fingerprint=traced[structure].fingerprint))
        return solvers

    def _ranking(self) -> Ranking:
        """Ties in error are broken by loss, and ties in loss by error.

        Losses are not compared if the settings change the loss itself. If a tie remains, the
        earlier setting in the grid wins, whichever was trained first.
        """
        metric = self.design.criterion(ERROR)
        losses = [one.loss for one in self.designs.values()]
        axes = self.axes.params | {"loss": list(self.designs)}
        for own in losses:
            require_comparable(metric, own, axes)
        varied = {name for name, values in axes.items() if len(values) > 1}
        changes_loss = any(varied & {"loss", *own.param_names} for own in losses)
        split = "train" if self.design.data.validation is None else "validation"
        loss, error = (f"{split}_{one.name}" for one in self.design.metrics[:2])
        second = error if metric.name == "loss" or changes_loss else loss
        places, values_of = self._places, self._values_of

        def tie_break(row: Row) -> tuple[float, int]:
            return row[second], places[values_of(row)]

        return Ranking(metric, self.base.unpenalised.dtype, tie_break, split)

    def _all_train_sets(self) -> list[TrainingSet]:
        """Settings with the same loss and the same hyperparameters of the model share one."""
        shared, found = dict[Any, TrainingSet](), []
        for setting in self.settings:
            design = self.designs[label := self.axes.labels(setting)["loss"]]
            given = self.axes.params_of(setting)
            own = {name: value for name, value in given.items() if name in design.param_names}
            if (key := (label, *own.items())) not in shared:
                design = design.with_params(own) if self.axes.params else design
                shared[key] = self.base.with_design(design)
            found.append(shared[key])
        return found

    def _check_options(self) -> None:
        options, problem = self.options, self.base.unpenalised
        if any(self.seeds) and not any(map(callable, self.axes.values["start"].values())):
            _refuse_idle_seeds(self.solvers)
        if not weight_kind_decides_splits(self.design.data):
            methods.refuse_weight_kind(options)
        if (validation := self.design.data.validation) is not None:
            y, sample = self.design.known_rows(validation)
            require_defined(self.ranking.metric, self.design.labels, y[sample.weights > 0])
        require_held_out_rows(self.design, self.solvers[0])
        if options.keep_models:
            size = 8 * math.prod(problem.shape) * len(self.settings) * len(self.seeds)
            require_memory(size, "Every trial's model", f"Leave out {spelled('keep_models')}.")
        contested = [alike for alike in self.sharing_a_program(self.settings) if len(alike) > 1]
        if options.prune and not contested:
            raise InputError(
                f"{spelled('prune')} compares settings with the same optimizer, batch size and "
                "schedule, but there are no two such. Add learning rates, or leave it out."
            )
        if options.prune and all(self.epochs(alike[0]) == 1 for alike in contested):
            raise InputError(
                f"{spelled('prune')} stops trials between epochs, but there is only one."
            )

    def _notes_on_mixed_penalties(self) -> list[str]:
        """Unpenalised trials in a penalised grid do not get the features that a fit would."""
        features = self.design.features
        differs = features.degree > 1 or not features.numeric.all()
        is_mixed = len({any(Strengths.of(one)) for one in self.settings}) > 1
        if differs and is_mixed:
            return [
                "All trials share their features, so those without a penalty keep every level of "
                "a category and the same centres for products. A single fit without a penalty "
                "would differ."
            ]
        return []


def _refuse_idle_seeds(solvers: Sequence[StochasticSolver]) -> None:
    methods.refuse_idle_seed(solvers)
    if not any(s.draws_from_seed or s.batch_size or s.sampling == "replacement" for s in solvers):
        raise InputError("Every seed trains alike on the full batch. Leave out the seeds.")
