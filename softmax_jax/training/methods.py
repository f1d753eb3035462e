"""From a user's options to a solver. An option that would change nothing is refused."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import jax
import numpy as np

from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import POSITIVE, InputError, one_of, spelled, suggestion, within
from softmax_jax.options import (
    DEFAULT_TOL,
    HYPERPARAMETER_OPTIONS,
    FitOptions,
    ToleranceOptions,
    TrainingOptions,
)
from softmax_jax.runs.identity import code_hash
from softmax_jax.runs.result import Result
from softmax_jax.solvers import SGD, SOLVERS, Solver, StochasticSolver
from softmax_jax.solvers.optax_adapter import has_own_rate
from softmax_jax.training.design import Design, Strengths
from softmax_jax.training.epochs import NORMS
from softmax_jax.training.fold import Fold
from softmax_jax.training.held_out import weight_kind_decides_splits

OF_EPOCHS = {"epochs", "steps", "optimizer", "momentum", "weight_decay", "schedule"}
READERS = {
    "momentum": "the optimizers momentum, nesterov, adam and adamw",
    "weight_decay": "the optimizer adamw",
}
SOLVER_OPTIONS = ("backtracking", "lr", "batch_size", "sampling", *sorted(OF_EPOCHS))
# Tables have columns of these names, and of the names of a result's fields.
COLUMNS = ("trial", "fold", "epoch", "path", "rank", "spread", "step", "note", *NORMS)


def design_for_fit(data: Dataset, options: FitOptions) -> tuple[Design, Strengths, Solver | None]:
    """The design, the penalty and the solver of a single fit, checked against each other."""
    solver = fit_solver(options)
    given = {name: getattr(options, name) for name in Strengths._fields}
    design = Design.under(data, options, **given)
    strengths = design.strengths(**given)
    check_params(design, [solver] if solver else [])
    adds_none = len(design.metrics) == 2 + design.loss.counts and options.epoch != "best"
    if options.metric is not None and adds_none:
        raise InputError(
            f"A fit reports the loss and the error anyway. {spelled('metric')} adds another metric."
        )
    penalised = strengths.strength or (any(strengths) and design.factors.any())
    to_optimum = not isinstance(solver, StochasticSolver)
    has_errors = design.has_likelihood and not penalised and to_optimum and design.bounds is None
    holds_out = data.held_out or options.tunes_decisions
    if not (has_errors or (holds_out and weight_kind_decides_splits(data))):
        refuse_weight_kind(options)
    return design, strengths, fingerprinted(solver, design, strengths)


def refuse_weight_kind(options: TrainingOptions) -> None:
    """For a run on which it would have no effect."""
    if options.weight_kind:
        raise InputError(
            f"{spelled('weight_kind')} decides the standard errors of an unpenalised fit, and how "
            "rows with whole-number weights are held out. This run has neither, so leave it out."
        )


def fit_settings(
    design: Design, strengths: Strengths, solver: Solver | None, options: FitOptions
) -> dict[str, Any]:
    """What run.json records of a single fit."""
    own = {"solver": solver or "auto", "code": code_hash(*design.parts, solver)}
    own |= design.settings() | {"epoch": "best" if options.epoch == "best" else None}
    return design.named(strengths) | options.settings("tol", "max_iterations", "seed") | own


def fit_solver(options: FitOptions) -> Solver | None:
    """The solver that the options ask for. None stands for the automatic choice."""
    given = {name: getattr(options, name) for name in SOLVER_OPTIONS}
    given = {
        name: value for name, value in given.items() if value is not None and value is not False
    }
    solver = made(options.solver, given)
    solver = solver and solver.with_params(options.hyperparameters)
    if not isinstance(solver, StochasticSolver):
        for name in filter(options.is_set, ("epoch", "callback")):
            raise InputError(f"{spelled(name)} goes with epochs. Use {spelled('solver', 'sgd')}.")
        if options.seed:
            raise InputError(
                f"{spelled('seed')} decides the minibatches of sgd, and this solver draws nothing "
                f"at random. For other held-out rows, use {spelled('split_seed')}."
            )
        return _to_a_tolerance(solver, options)
    if options.seed and solver.seed not in (0, options.seed):
        raise InputError(f"The solver object has the seed {solver.seed}. Give one seed, not two.")
    solver = checked_for_epochs(solver.replace(seed=options.seed) if options.seed else solver)
    solver.refuse_tolerance(
        None if options.tol == DEFAULT_TOL else options.tol, options.max_iterations
    )
    refuse_idle_settings([solver], given.keys() | changed_settings(solver))
    return solver


def path_solver(options: ToleranceOptions) -> Solver | None:
    """As `fit_solver`, but only one that solves to a tolerance."""
    if isinstance(solver := made(options.solver, {}), StochasticSolver):
        raise InputError(
            f"Paths and cross-validation solve to the optimum, which {solver.name} does not. Use "
            f"{spelled('solver', 'auto')}, or sweep."
        )
    return _to_a_tolerance(solver, options)


def made(solver: Any, settings: dict[str, Any]) -> Solver | None:
    """A solver from its name or class and some settings, or a solver object as it is.

    "auto" with a setting of SGD's is SGD, and "gd" with one is SGD on the full batch.
    """
    if isinstance(solver, Solver):
        if settings:
            raise InputError(f"Give {spelled(min(settings))} to the solver object, not beside it.")
        return solver
    kind, name = solver, getattr(solver, "name", solver)
    if not (isinstance(solver, type) and issubclass(solver, Solver)):
        one_of("solver", solver, ["auto", *SOLVERS])
        if name == "auto" and not settings:
            return None
        if name == "gd" and settings.keys() & OF_EPOCHS and "batch_size" not in settings:
            name, settings = "sgd", settings | {"batch_size": "full"}
        kind = SGD if name == "auto" else SOLVERS[name]
    if foreign := sorted(settings.keys() - kind.__dataclass_fields__.keys()):
        owner = "gd, prox or fista" if foreign[0] == "backtracking" else "sgd"
        raise InputError(
            f"{spelled(foreign[0])} does not apply to the solver {name}. It goes with {owner}."
        )
    if kind is SGD:
        settings = {"optimizer": optimizer_for(settings)} | settings
    if isinstance(size := settings.get("batch_size"), str) and size == "full":
        settings = settings | {"batch_size": None}
    return kind(**settings)


def optimizer_for(given: Collection[str]) -> str:
    """The optimizer that some options select, if none is named."""
    return "adamw" if "weight_decay" in given else "momentum" if "momentum" in given else "sgd"


def changed_settings(solver: Solver) -> set[str]:
    """The names of the solver's settings that are not at their defaults."""
    fields = dataclasses.fields(solver)
    return {f.name for f in fields if np.any(getattr(solver, f.name) != f.default)}


def checked_for_epochs(solver: Any) -> StochasticSolver:
    """The solver with its scalars as Python's, which take on the precision of the data."""
    within("lr", solver.lr, POSITIVE)
    within("batch_size", 1 if solver.batch_size is None else solver.batch_size, 1, whole=True)
    within("epochs", solver.epochs, 1, 2**31, whole=True)
    within("steps", 1 if solver.steps is None else solver.steps, 1, 2**31, whole=True)
    within("momentum", getattr(solver, "momentum", 0), 0, 1)
    within("weight_decay", getattr(solver, "weight_decay", 0), 0)
    within("seed", solver.seed, 0, 2**31, whole=True)
    return jax.tree.map(lambda v: v.item() if getattr(v, "ndim", None) == 0 else v, solver)


def refuse_idle_settings(solvers: Sequence[StochasticSolver], given: Collection[str]) -> None:
    """Refuse a setting that was given, but that none of these trainings would read."""
    optimizers = [solver.optimizer for solver in solvers if isinstance(solver, SGD)]
    if "lr" in given and any(map(has_own_rate, optimizers)):
        raise InputError(
            f"A finished optax optimizer has its own learning rate, which {spelled('lr')} cannot "
            "reach. Pass the function that makes it, such as optax.adam, or leave the rate out."
        )
    for name in READERS.keys() & set(given):
        if not any(name in solver.param_names for solver in solvers):
            raise _unread(name)
    seedless = all(s.sampling == "order" and not s.draws_from_seed for s in solvers)
    if seedless and any(solver.seed for solver in solvers):
        raise InputError(
            f"A seed decides the order of the rows, but {spelled('sampling', 'order')} fixes that. "
            "Leave out the seeds."
        )


def fingerprinted(solver: Any, design: Design, strengths: Strengths, folds: bool = False) -> Any:
    """A solver that has been checked against the model, with a fingerprint of any user's code."""
    if solver is None:
        return None
    solver.check(design.problem(strengths))
    if not solver.has_users_code:
        return solver
    fold = Fold(design, solver, np.ones(len(design.y)) if folds else None)
    problem = fold.problem(strengths)
    return solver.as_of_now(problem if fold.for_trials else problem.in_precision(np.float64))


def check_params(design: Design, solvers: Sequence[Solver]) -> None:
    """Refuse a hyperparameter that neither the model nor any of these solvers would read."""
    if not design.options.hyperparameters:
        return
    known = design.param_names.union(*(solver.param_names for solver in solvers))
    taken = {*COLUMNS, *Result.__dataclass_fields__} - {*HYPERPARAMETER_OPTIONS}
    for name in design.options.hyperparameters:
        if name in taken:
            raise InputError(
                f"Results have a column {name!r}, so no hyperparameter may be called so."
            )
        if name in READERS and name not in known:
            raise _unread(name)
        if name not in known:
            raise InputError(
                f"{spelled('params')} names {name!r}, but no loss, regulariser, metric, optimizer, "
                f"schedule or solver here takes that.{suggestion(name, known)}"
            )


def _unread(name: str) -> InputError:
    return InputError(f"{spelled(name)} goes with {READERS[name]}, or a function that names it.")


def _to_a_tolerance(solver: Solver | None, options: ToleranceOptions) -> Solver | None:
    within("tol", options.tol, POSITIVE, 1)
    if options.max_iterations is not None:
        within("max_iterations", options.max_iterations, 1, 2**31, whole=True)
    if (lr := getattr(solver, "lr", None)) is not None:
        within("lr", lr, POSITIVE)
    return solver
