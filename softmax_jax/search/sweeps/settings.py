"""The settings of a sweep, and the solver for each.

From the options to the settings there are three steps:

1. A request is what the user asked for: the whole grid, or one trial of a list.
2. A variant fixes a request's solver, optimizer, schedule and loss. Those decide which of the other
   axes apply: `momentum` does to adam, for example, and not to sgd.
3. The settings are all combinations of values on the axes that apply to each variant.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from softmax_jax.design.design import Design
from softmax_jax.errors import POSITIVE, InputError, spelled, suggestion, within
from softmax_jax.fitting import methods
from softmax_jax.options import SweepOptions
from softmax_jax.runs.identity import label
from softmax_jax.runs.result import Row, Table
from softmax_jax.runtime.limits import MOST_TRIALS
from softmax_jax.search.grid import Grid, axis, combinations, log_range, param_axes, size_of
from softmax_jax.search.sweeps.labels import Choice, by_label, choices_in, label_in
from softmax_jax.search.sweeps.trials import BUDGETS, LABELLED, PENALTIES, Request, requests_of
from softmax_jax.solvers import SGD, StochasticSolver
from softmax_jax.solvers.settings import make_solver, optimizer_for, refuse_idle_rates
from softmax_jax.solvers.stochastic.optax_adapter import has_own_rate

USUAL = {"lr": log_range(0.001, 1, 7), "batch_size": [25, 100, 400]}


class SolverRequest(NamedTuple):
    """A request with one of its solvers, and its choices on each axis that has labels."""

    asked: Request
    solver: StochasticSolver
    choices: dict[str, list[Choice]]


class Axes:
    """The values that a sweep's options ask for. An axis that no trial would read is refused.

    A setting is a row of numbers and labels. Where an axis does not apply, it has None.

    Attributes:
        values: For each of `LABELLED`, its values by their labels. A solver other than SGD has no
            optimizer, and puts its own label there.
        first_solver: The first solver, before any axis has changed it.
        columns: Which of those axes and of `BUDGETS` the settings have, besides the optimizer.
        params: All values of each hyperparameter, the model's included.
        penalties: All values that were given for each term of the penalty.
    """

    def __init__(self, options: SweepOptions) -> None:
        self.seeds = seeds_of(options)
        self.listed = options.trials is not None
        requests = requests_of(options)
        self.values: dict[str, dict[str, Any]] = {}
        self._requests = self._by_solver(requests)
        self.first_solver = next(iter(self._solvers.values()))
        for name in LABELLED:
            if name != "solver":
                choices = [choice for one in self._requests for choice in one.choices[name]]
                self.values[name] = by_label(name, choices)
        self.columns = self._columns(requests, options)
        self._shared: Row = {name: next(iter(own), None) for name, own in self.values.items()}
        self._shared |= {name: requests[0].axes.get(name) for name in BUDGETS}
        self.params = _gathered(param_axes(request.params) for request in requests)
        self.penalties = _gathered(map(_penalties, requests))
        self.all_have_penalties = all(map(_penalties, requests))
        self._refuse_idle_axes()

    def settings(self, designs: Mapping[str, Design]) -> Table:
        """Every setting, in order and without repeats. There is a design for each loss."""
        grids = [grid for request in self._requests for grid in self._grids(request, designs)]
        size_of(*(grid | {"seed": self.seeds} for grid in grids))
        rows = (setting for grid in grids for setting in combinations(grid))
        return list({tuple(row.values()): row for row in rows}.values())

    def notes_on_idle_settings(self, designs: Mapping[str, Design]) -> list[str]:
        """A listed trial may have a hyperparameter that only other trials read."""
        if not self.listed:
            return []
        idle = collections.Counter[str]()
        for request in self._requests:
            if names := request.asked.params:
                grids = list(self._grids(request, designs))
                idle.update(name for name in names if all(grid[name] == [None] for grid in grids))
        return [
            f"{name} does not apply to {count:,} of the listed trials, which train without it."
            for name, count in idle.items()
        ]

    def variant_solvers(self) -> list[StochasticSolver]:
        """A solver for each variant, with the usual numbers."""
        return [
            self._solver_for(variant)
            for request in self._requests
            for variant in self._variants(request)
        ]

    def labels(self, setting: Row) -> Row:
        """A setting's labels and budgets, even those that all share and so have no column."""
        return self._shared | {name: setting[name] for name in ("optimizer", *self.columns)}

    def params_of(self, setting: Row) -> Row:
        """The hyperparameters that apply to a setting."""
        return {name: setting[name] for name in self.params if setting[name] is not None}

    def solver(self, setting: Row) -> StochasticSolver:
        """A setting's solver, whose numbers have not been checked yet."""
        solver = self._solver_for(self.labels(setting)).with_params(self.params_of(setting))
        size = None if setting["batch_size"] == "full" else setting["batch_size"]
        return solver.replace(batch_size=size, lr=setting["lr"] or solver.lr)

    def _by_solver(self, requests: Sequence[Request]) -> list[SolverRequest]:
        """Label the solvers, and pair each request with each of its own."""
        pairs = [
            (request, choice)
            for request in requests
            for choice in choices_in("solver", request.axes.get("solver", "sgd"))
        ]
        solvers = self.values["solver"] = by_label("solver", [choice for _, choice in pairs])
        self._solvers = {name: sweep_solver(given) for name, given in solvers.items()}
        return [self._with_solver(asked, label_in(solvers, given)) for asked, (_, given) in pairs]

    def _columns(self, requests: Sequence[Request], options: SweepOptions) -> list[str]:
        """An axis has a column if it has several values, or if a listed trial sets it."""
        in_trials = {name for one in requests for name in one.axes if not options.is_set(name)}
        counts = {name: len(values) for name, values in self.values.items()}
        counts |= {name: len({repr(one.axes.get(name)) for one in requests}) for name in BUDGETS}
        shown = in_trials | {"schedule"} if options.is_set("schedule") else in_trials
        names = [name for name in (*LABELLED, *BUDGETS) if name != "optimizer"]
        return [name for name in names if counts[name] > 1 or name in shown]

    def _with_solver(self, request: Request, name: str) -> SolverRequest:
        """An axis that is not given has the value that the solver came with."""
        solver, given = self._solvers[name], request.axes
        usual: Row = {"sampling": solver.sampling, "augment": solver.augment}
        usual |= {"start": None, "loss": None}
        choices = {axis: choices_in(axis, given.get(axis, value)) for axis, value in usual.items()}
        choices["solver"] = [(None, self.values["solver"][name])]
        choices |= {"optimizer": [(None, name)], "schedule": []}
        if hasattr(solver, "schedule"):
            choices["schedule"] = choices_in("schedule", given.get("schedule", solver.schedule))
        if isinstance(solver, SGD):
            choices["optimizer"] = choices_in("optimizer", self._optimizers(request, solver))
        return SolverRequest(request, solver, choices)

    def _optimizers(self, request: Request, solver: SGD) -> Any:
        """The optimizers that were given, or else those that the other options select."""
        if "optimizer" in request.axes:
            return request.axes["optimizer"]
        if isinstance(rates := request.axes.get("lr"), Mapping):
            others = [name for name, one in self._solvers.items() if not isinstance(one, SGD)]
            if keys := [key for key in rates if key not in others]:
                return keys
        return optimizer_for(request.named) if solver.optimizer == "sgd" else solver.optimizer

    def _variants(self, request: SolverRequest) -> Table:
        """The combinations of the labels that decide which hyperparameters a trial reads."""
        names = "solver", "optimizer", "schedule", "loss"
        return combinations({name: self._labels(request, name) for name in names})

    def _labels(self, request: SolverRequest, name: str) -> list[Any]:
        return [label_in(self.values[name], value) for _, value in request.choices[name]] or [None]

    def _grids(self, request: SolverRequest, designs: Mapping[str, Design]) -> Iterator[Grid]:
        """A grid for each variant, with None on the axes that do not apply to it."""
        asked, first = request.asked, next(iter(designs.values()))
        strongest = {name: max(values) for name, values in _penalties(asked).items()}
        with_defaults = first.named(first.strengths(**strongest))
        penalties = {name: [value] for name, value in with_defaults.items()} | _penalties(asked)
        sizes = axis("batch_size", self._numbers(request, "batch_size"))
        rates, params = self._rates(request), param_axes(asked.params)
        for variant in self._variants(request):
            solver, design = self._solver_for(variant), designs[variant["loss"]]
            read = solver.param_names | design.param_names
            grid = {"optimizer": [variant["optimizer"]], "batch_size": sizes}
            grid["lr"] = rates[variant["optimizer"]]
            for name in self.columns:
                if name in BUDGETS:
                    grid[name] = axis(name, asked.axes.get(name))
                else:
                    grid[name] = [variant[name]] if name in variant else self._labels(request, name)
            grid |= penalties
            for name in self.params:
                own = params.get(name) or [_usual_value(name, solver, design)]
                grid[name] = own if name in read else [None]
            yield grid

    def _solver_for(self, variant: Row) -> StochasticSolver:
        labels = self._shared | variant
        solver = self._solvers[labels["solver"]]
        settings = ["sampling", "augment"]
        if hasattr(solver, "schedule"):
            settings.append("schedule")
        if isinstance(solver, SGD):
            settings.append("optimizer")
        changes = {name: self.values[name][labels[name]] for name in settings}
        changes |= {name: labels[name] for name in BUDGETS if labels[name] is not None}
        return solver.replace(**changes)

    def _numbers(self, request: SolverRequest, name: str) -> Any:
        """The given values. Without any, a grid takes the usual ones unless its solver has one."""
        if not isinstance(given := request.asked.axes.get(name), Mapping | None):
            return given
        if self.listed or name in methods.changed_settings(request.solver):
            return getattr(request.solver, name) or "full"
        return USUAL[name]

    def _rates(self, request: SolverRequest) -> Grid:
        """The learning rates of each optimizer. A finished optax optimizer has the rate None."""
        optimizers, given = self.values["optimizer"], request.asked.axes.get("lr")
        names = self._labels(request, "optimizer")
        finished = [name for name in names if has_own_rate(optimizers[name])]
        own = rates_by_label(given, optimizers) if isinstance(given, Mapping) else {}
        if own.keys() & set(finished) or (not own and 0 < len(finished) < len(names)):
            raise InputError(
                "A finished optax optimizer has its own learning rate, so it cannot share a grid "
                "of lr with the others. Pass the function that makes it, such as optax.adam, or "
                f"give {spelled('lr')} by optimizer."
            )
        shared = axis("lr", self._numbers(request, "lr"), POSITIVE)
        return {name: [None] if name in finished else own.get(name, shared) for name in names}

    def _refuse_idle_axes(self) -> None:
        if clashes := self.params.keys() & self.columns:
            raise InputError(
                f"{min(clashes)} is an axis here, so no hyperparameter may be called so."
            )
        solvers = self._solvers.values()
        given = {name for request in self._requests for name in request.asked.axes}
        takers = {
            "optimizer": any(isinstance(solver, SGD) for solver in solvers),
            "schedule": bool(self.values["schedule"]),
        }
        if idle := [name for name, taken in takers.items() if name in given and not taken]:
            names = " or ".join(self._solvers)
            raise InputError(f"{spelled(idle[0])} does not apply to the solver {names}.")
        for request in self._requests:
            changed = methods.changed_settings(request.solver)
            rates = request.asked.axes.get("lr")
            if rates is not None:  # Rates by optimizer leave out a finished one.
                changed = changed - {"lr"} if isinstance(rates, Mapping) else changed | {"lr"}
            refuse_idle_rates([*map(self._solver_for, self._variants(request))], changed)


def sweep_solver(given: Any) -> StochasticSolver:
    """A sweep's solver from its name, its class or itself."""
    if not isinstance(solver := make_solver(given, {}), StochasticSolver):
        raise InputError(
            "A sweep trains for a number of epochs, so its solver must be a StochasticSolver. To "
            "choose a penalty at the optimum, cross-validate."
        )
    return methods.checked_for_epochs(solver)


def rates_by_label(rates: Mapping[Any, Any], optimizers: Mapping[str, Any]) -> Grid:
    """Learning rates that were given by optimizer, each as its label or as the optimizer itself."""
    found = {}
    for key, values in rates.items():
        if not (names := [name for name, one in optimizers.items() if key in (name, one)]):
            raise InputError(
                f"{spelled('lr')} has rates for {label(key)!r}, which is not among the optimizers: "
                f"{', '.join(optimizers)}.{suggestion(key, optimizers)}"
            )
        found[names[0]] = axis("lr", values, POSITIVE)
    return found


def seeds_of(options: SweepOptions) -> list[int]:
    """The seeds, which may have been given as a number of them."""
    seeds, first = options.seeds, options.seed or getattr(options.solver, "seed", 0)
    if not isinstance(seeds, Sequence | np.ndarray):
        within("seeds", seeds, 1, MOST_TRIALS, whole=True)
        seeds = range(first, first + seeds)
    elif first:
        raise InputError(
            f"{spelled('seed')} is the first of a number of seeds. Beside a list, leave it out."
        )
    for seed in (seeds := axis("seeds", seeds)):
        within("Each seed", seed, 0, 2**31, whole=True)
    return seeds


def _penalties(request: Request) -> Grid:
    return {name: axis(name, request.axes[name], 0) for name in PENALTIES if name in request.axes}


def _gathered(grids: Iterable[Grid]) -> Grid:
    """The values that each axis has in any of some grids."""
    found: dict[str, dict[Any, None]] = {}
    for name, values in itertools.chain.from_iterable(grid.items() for grid in grids):
        found.setdefault(name, {}).update(dict.fromkeys(values))
    return {name: list(values) for name, values in found.items()}


def _usual_value(name: str, solver: StochasticSolver, design: Design) -> Any:
    """A hyperparameter's value in a trial that does not set it. None is a function's default."""
    if name == "label_smoothing":
        return 0.0
    if not (isinstance(solver, SGD) and callable(solver.optimizer)) and name in vars(solver):
        return getattr(solver, name)
    return None
