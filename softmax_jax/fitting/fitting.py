"""Trains one model with any solver. `fit`, `cross_validate` and the estimators all end here."""

import math

import numpy as np

from softmax_jax.core.certificate import certifiable, duality_gap
from softmax_jax.core.problem import Problem
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Strengths
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.epoch_runner import EpochRunner
from softmax_jax.engine.monitor import Monitor, Trial
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.trainer import Trainer
from softmax_jax.errors import spelled
from softmax_jax.fitting.inference import standard_errors
from softmax_jax.fitting.inference.causes import cause_of_separation
from softmax_jax.fitting.inference.separation import separable
from softmax_jax.fitting.unpenalised import attempts, least_norm
from softmax_jax.models.model import Model
from softmax_jax.runs.result import Result, Table
from softmax_jax.runtime.compilation import compiled
from softmax_jax.solvers import Solver, StochasticSolver, choose
from softmax_jax.solvers.stopping import Status

LEAST_NORM = (
    "There are more coefficients than different rows, so many models fit equally well. This is "
    "the one of least norm, and it has no standard errors."
)

_duality_gap = compiled(duality_gap)


def advice(status: Status, proved: bool = True) -> str | None:
    """What to do about a fit that fell short. `proved` says whether its gap is a duality gap."""
    auto, tol = spelled("solver", "auto"), spelled("tol")
    match status:
        case Status.MAX_ITERATIONS:
            return (
                "The solver ran out of iterations before the gap fell under the tolerance. Raise "
                f"{spelled('max_iterations')}, or use {auto}."
            )
        case Status.STALLED if proved:
            return (
                "The solver stalled before the gap fell under the tolerance: rounding hides any "
                f"further progress. Use a larger {tol} or a stronger penalty."
            )
        case Status.STALLED:
            return (
                "The solver stalled before the estimated gap fell under the tolerance. The "
                f"loss may be flat there without being at a minimum: give a {spelled('start')} "
                "nearer to the answer. Or the objective has a kink or no minimum at all, or "
                f"rounding hides any further progress: use a penalty or a larger {tol}."
            )
        case Status.DIVERGED:
            return f"Training diverged. Use a smaller {spelled('lr')}, or {auto}."
        case Status.SEPARABLE:
            return _no_minimum("The classes are separable")
    return None


def _no_minimum(reason: str) -> str:
    return (
        f"{reason}, so the loss has no minimum and some coefficients grow without bound. Add a "
        f"penalty, such as {spelled('l2', 0.001)}."
    )


def fit_model(
    train_set: TrainingSet,
    strengths: Strengths,
    solver: Solver | None,
    trainer: Trainer,
    start: Model | None = None,
    infer: bool = False,
) -> Result:
    """Fit one model. The result has a model even if it diverged, and no baselines yet.

    Args:
        train_set: The rows to fit.
        strengths: The penalty.
        solver: The solver, or None for the automatic choice.
        trainer: It holds the tolerance, the checkpoints and the progress bar.
        start: A model for a solver with a tolerance to start from, if it has the right shape. By
            default it is the one in the options.
        infer: Whether an unpenalised fit gets standard errors.
    """
    problem = train_set.problem(strengths)
    solver = solver or choose(problem)
    if isinstance(solver, StochasticSolver):
        return _by_epochs(train_set, strengths, solver, trainer)
    theta = train_set.best_start(problem, start)
    if least_norm.is_underdetermined(train_set, problem):
        outcome, notes = least_norm.solve(train_set, solver, trainer, "fit", theta)
        notes = [LEAST_NORM, *notes] if infer else notes
        return _described(train_set, strengths, solver, outcome).noting(*notes)
    is_free = problem.penalty.absent and problem.penalty.bounds is None
    if is_free and math.prod(problem.shape) <= attempts.MOST_UNKNOWNS:
        return _without_penalty(train_set, strengths, solver, trainer, theta, infer)
    result = result_of(train_set, strengths, solver, trainer.solve(problem, solver, "fit", theta))
    if infer and is_free:
        limit = attempts.MOST_UNKNOWNS
        return result.noting(f"Standard errors are limited to {limit:,} coefficients.")
    if infer and problem.penalty.absent and train_set.design.has_likelihood:
        return result.noting(str(standard_errors.why_no_errors(train_set.design)))
    return result


def result_of(
    train_set: TrainingSet, strengths: Strengths, solver: Solver, outcome: Outcome
) -> Result:
    """An outcome as a result, checked for separation where no penalty rules that out."""
    factors, notes = train_set.design.factors, []
    free = factors == 0 if strengths.l1 or strengths.l2 else np.ones(len(factors), bool)
    if (bounds := train_set.design.bounds) is not None:
        unbounded = np.isinf(bounds)
        half_free, free = free & unbounded.any(axis=0), free & unbounded.all(axis=0)
        may_run_off = _can_separate(train_set) and (half_free != free).any()
        if may_run_off and separable(train_set, half_free, train_set.model(outcome.theta)):
            notes.append(
                "Without the bounds there would be no minimum. If a coefficient is large on its "
                "unbounded side, there is none with them either, and it needs a penalty."
            )
    if not strengths.strength:
        status, more = _tested_for_separation(train_set, free, outcome.theta, outcome.status)
        outcome, notes = outcome.replace(status=status), notes + more
    return _described(train_set, strengths, solver, outcome).noting(*notes)


def epoch_gap(problem: Problem, theta: Theta) -> float:
    """The duality gap where SGD left off, if the problem has one."""
    if not certifiable(problem) or problem.penalty.absent:  # Its Newton step could outlast SGD.
        return np.nan
    return float(_duality_gap(problem.in_precision(np.float64), theta.astype(float))[1])


def _step_history(outcome: Outcome) -> Table:
    """A row per step of a solver with a tolerance."""
    return [
        {"iteration": step, "passes": int(passes), "objective": objective}
        for step, (passes, objective) in enumerate(outcome.history[:, :2].tolist(), start=1)
    ]


def _by_epochs(
    train_set: TrainingSet, strengths: Strengths, solver: StochasticSolver, trainer: Trainer
) -> Result:
    design, problem = train_set.design, train_set.problem(strengths)
    notes: list[str] = []
    scored = {"train": train_set.unpenalised}
    for name, part in design.data.held_out.items():
        scored[name] = train_set.scored_on(part, notes)
    monitor = Monitor.of(train_set, scored, [solver])
    trainer.expect(solver.epoch_count(problem))
    start = train_set.start(design.start, np.asarray(solver.seed).item())
    runner = EpochRunner([Trial(train_set, problem, solver, start)], monitor, trainer, "fit")
    while runner.live:
        EpochRunner.take_epoch([runner])
        monitor.report([monitor.row(solver, runner.epoch, runner.latest(0))])
        runner.save()
    outcome = runner.outcomes[0]
    outcome = outcome.replace(gap=epoch_gap(problem, outcome.theta))
    history = monitor.history(solver, outcome)
    with np.errstate(all="ignore"):
        result = _described(train_set, strengths, solver, outcome, history)
    curves = monitor.curves.rows(0, solver, outcome, history)
    return result.noting(*notes).adding(
        **monitor.scores(outcome.history), curves=curves, details=monitor.curves.details()
    )


def _without_penalty(
    train_set: TrainingSet,
    strengths: Strengths,
    solver: Solver,
    trainer: Trainer,
    start: Theta | None,
    infer: bool,
) -> Result:
    """A fit in well-conditioned coordinates, with standard errors if they are wanted and valid."""
    design, every_column = train_set.design, np.ones(train_set.design.features.count, bool)
    basis, outcome = attempts.first_attempt(train_set, solver, trainer, start)
    theta = basis.to_train_set(outcome.theta)
    status, notes = _tested_for_separation(train_set, every_column, theta, outcome.status)
    outcome = outcome.replace(status=status)
    if status != Status.SEPARABLE:
        basis, outcome = attempts.refined(basis, outcome, solver, trainer)
        outcome = attempts.with_rounding(basis, outcome, trainer.tol)
    theta = basis.to_train_set(outcome.theta)
    theta = theta if infer else basis.shortest(theta)
    result = _described(train_set, strengths, solver, outcome.replace(theta=theta)).noting(*notes)
    if outcome.status == Status.STALLED:
        result = result.noting(*attempts.nearly_repeated_columns(basis))
    if not infer or outcome.status == Status.DIVERGED:
        return result
    result = result.noting(*attempts.repeated_columns(basis))
    if outcome.status != Status.CONVERGED or not design.has_likelihood:
        return result
    return standard_errors.with_inference(result, basis, outcome)


def _can_separate(train_set: TrainingSet) -> bool:
    loss = train_set.design.loss
    return (loss.boundary_loss is not None or loss.counts) and not loss.label_smoothing


def _tested_for_separation(
    train_set: TrainingSet, free: np.ndarray, theta: Theta, status: Status
) -> tuple[Status, list[str]]:
    """The status, which is `separable` if the `free` columns separate the classes, and any note."""
    if not free.any() or not _can_separate(train_set) or status == Status.DIVERGED:
        return status, []
    model = train_set.model(theta)
    found = status == Status.SEPARABLE or separable(train_set, free, model)
    if found is None:
        return status, [
            "This model is too large for the full test of separation; a penalty would rule it out."
        ]
    if not found:
        return status, []
    of_counts = _no_minimum("Some counts of 0 can be set apart")
    note = of_counts if train_set.design.loss.counts else advice(Status.SEPARABLE)
    return Status.SEPARABLE, [f"{note} The cause: {cause_of_separation(train_set, free, model)}."]


def _described(
    train_set: TrainingSet,
    strengths: Strengths,
    solver: Solver,
    outcome: Outcome,
    history: Table | None = None,
) -> Result:
    """An outcome as a result, with advice if it fell short."""
    design, status, objective = train_set.design, outcome.status, outcome.objective
    proved = certifiable(design.problem(strengths))
    note = None if status == Status.SEPARABLE else advice(status, proved)
    gap = np.nan if status == Status.SEPARABLE else outcome.gap
    gap_kind = "duality gap" if proved else "estimate"
    return Result().adding(
        model=train_set.model(outcome.theta),
        notes=[*design.notes, note] if note else list(design.notes),
        status=str(status),
        objective=objective,
        gap=gap,
        relative_gap=gap / abs(objective) if objective else 0 * gap,
        gap_kind=gap_kind if math.isfinite(gap) else None,
        solver=solver.name,
        **design.named(strengths),
        iterations=len(outcome.history),
        passes=int(outcome.history[-1, 0]),
        history=history or _step_history(outcome),
    )
