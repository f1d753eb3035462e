"""From a user's options to a solver. An option that would change nothing is refused."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from softmax_jax.data.dataset import Dataset
from softmax_jax.design.design import Design, Strengths
from softmax_jax.design.held_out import weight_kind_decides_splits
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.curves import curve_settings
from softmax_jax.engine.monitor import NORMS
from softmax_jax.errors import POSITIVE, InputError, spelled, within
from softmax_jax.options import (
    DEFAULT_TOL,
    HYPERPARAMETER_OPTIONS,
    FitOptions,
    ToleranceOptions,
    TrainingOptions,
)
from softmax_jax.runs.fields import RESULT_NAMES
from softmax_jax.runs.identity import code_hash
from softmax_jax.solvers import Solver, StochasticSolver
from softmax_jax.solvers.settings import OF_EPOCHS, make_solver, refuse_idle_rates, require_read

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
    """Refuse `weight_kind`, for a run on which it would have no effect."""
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
    own |= curve_settings(design)
    return design.named(strengths) | options.settings("tol", "max_iterations", "seed") | own


def fit_solver(options: FitOptions) -> Solver | None:
    """The solver that the options ask for. None stands for the automatic choice."""
    given = {name: getattr(options, name) for name in SOLVER_OPTIONS}
    given = {name: v for name, v in given.items() if v is not None and v is not False}
    solver = make_solver(options.solver, given)
    solver = solver and solver.with_params(options.hyperparameters)
    if not isinstance(solver, StochasticSolver):
        if name := next(filter(options.is_set, ("epoch", "callback", "record", "record_at")), None):
            raise InputError(f"{spelled(name)} goes with epochs. Use {spelled('solver', 'sgd')}.")
        if options.seed and not callable(options.start):
            raise InputError(
                f"{spelled('seed')} decides the minibatches of sgd, and this solver draws nothing "
                f"at random. For other held-out rows, use {spelled('split_seed')}."
            )
        return _to_a_tolerance(solver, options)
    if options.seed and solver.seed not in (0, options.seed):
        raise InputError(f"The solver object has the seed {solver.seed}. Give one seed, not two.")
    solver = checked_for_epochs(solver.replace(seed=options.seed) if options.seed else solver)
    tol = None if options.tol == DEFAULT_TOL else options.tol
    solver.refuse_tolerance(tol, options.max_iterations)
    refuse_idle_rates([solver], given.keys() | changed_settings(solver))
    if solver.seed and not callable(options.start):
        refuse_idle_seed([solver])
    return solver


def path_solver(options: ToleranceOptions) -> Solver | None:
    """As `fit_solver`, but only one that solves to a tolerance."""
    if isinstance(solver := make_solver(options.solver, {}), StochasticSolver):
        raise InputError(
            f"Paths and cross-validation solve to the optimum, which {solver.name} does not. Use "
            f"{spelled('solver', 'auto')}, or sweep."
        )
    return _to_a_tolerance(solver, options)


def changed_settings(solver: Solver) -> set[str]:
    """The names of the solver's settings that are not at their defaults."""
    fields = dataclasses.fields(solver)
    return {f.name for f in fields if np.any(getattr(solver, f.name) != f.default)}


def checked_for_epochs(solver: Any) -> StochasticSolver:
    """The solver with Python numbers for its scalars, so that they take the data's precision."""
    within("lr", solver.lr, POSITIVE)
    return jax.tree.map(
        lambda v: v.item() if getattr(v, "ndim", None) == 0 else v, solver.checked()
    )


def refuse_idle_seed(solvers: Sequence[StochasticSolver]) -> None:
    """Refuse a seed if it would decide nothing for any of these solvers."""
    if any(solver.draws_from_seed for solver in solvers):
        return
    if all(solver.sampling == "order" for solver in solvers):
        raise InputError(
            f"A seed decides the order of the rows, but {spelled('sampling', 'order')} fixes that. "
            "Leave out the seeds."
        )


def fingerprinted(solver: Any, design: Design, strengths: Strengths, folds: bool = False) -> Any:
    """A solver that has been checked against the model, with a fingerprint of any user's code."""
    if solver is None:
        return None
    solver.check(design.problem(strengths).replace(weights=design.weights()))
    if not solver.has_users_code:
        return solver
    train_set = TrainingSet(design, solver, np.ones(len(design.y)) if folds else None)
    problem = train_set.problem(strengths)
    return solver.as_of_now(problem if train_set.for_trials else problem.in_precision(np.float64))


def check_params(design: Design, readers: Sequence[Solver | Design]) -> None:
    """Refuse a hyperparameter that neither the design's model nor any other reader takes."""
    taken = {*COLUMNS, *RESULT_NAMES} - {*HYPERPARAMETER_OPTIONS}
    if clashes := taken.intersection(design.options.hyperparameters):
        raise InputError(
            f"Results have a column {min(clashes)!r}, so no hyperparameter may be called so."
        )
    require_read(design.options.hyperparameters, [design, *readers])


def _to_a_tolerance(solver: Solver | None, options: ToleranceOptions) -> Solver | None:
    within("tol", options.tol, POSITIVE, 1)
    if options.max_iterations is not None:
        within("max_iterations", options.max_iterations, 1, 2**31, whole=True)
    if (lr := getattr(solver, "lr", None)) is not None:
        within("lr", lr, POSITIVE)
    return solver
