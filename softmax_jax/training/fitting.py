"""One model from one task, by any solver. `fit`, `cross_validate` and the estimators end here."""

import dataclasses
import math
from typing import Any

import numpy as np

from softmax_jax.core.certificate import certifiable, duality_gap
from softmax_jax.core.losses import LOGISTIC, SOFTMAX
from softmax_jax.core.problem import Problem
from softmax_jax.models.model import Model
from softmax_jax.runs.result import Table
from softmax_jax.runtime.compilation import compiled
from softmax_jax.solvers import SGD, Solver, choose
from softmax_jax.solvers.loop import Status
from softmax_jax.training import inference, unpenalised
from softmax_jax.training.causes import cause_of_separation
from softmax_jax.training.design import Task
from softmax_jax.training.epochs import curve_rows, named_scores, train_team
from softmax_jax.training.fold import Fold
from softmax_jax.training.optimise import Optimiser, Outcome
from softmax_jax.training.orthogonal import Basis
from softmax_jax.training.separation import separable

ADVICE = {
    Status.MAX_ITERATIONS: (
        "The solver ran out of iterations before the gap fell under tol. Raise --max-iterations, "
        "or use --solver auto."
    ),
    Status.STALLED: (
        "The solver stalled before the gap fell under tol: rounding hides any further progress. "
        "Use a larger --tol or a stronger penalty."
    ),
    Status.DIVERGED: "Training diverged. Use a smaller --lr, or --solver auto.",
    Status.SEPARABLE: (
        "The classes are separable, so the loss has no minimum and some coefficients grow "
        "without bound. Add a penalty, such as --l2 0.001."
    ),
}
STALLED_WITHOUT_PROOF = (
    "The solver stalled before the estimated gap fell under tol. The loss may have a kink there "
    "or no minimum at all, or rounding hides any further progress. Use a penalty or a larger --tol."
)
_duality_gap = compiled(duality_gap)


@dataclasses.dataclass(frozen=True)
class Fitted:
    """A model before it meets any held-out rows. θ is in the coordinates of `fold`."""

    fold: Fold
    theta: np.ndarray
    model: Model
    summary: dict[str, Any]
    tables: dict[str, Table]


def train(
    task: Task,
    l1: float,
    l2: float,
    solver: Solver | None,
    optimiser: Optimiser,
    start: Model | None = None,
    watched: dict[str, Any] | None = None,
    infer: bool = False,
) -> Fitted:
    """Fit all of a task's rows.

    Args:
        task: What to fit.
        l1: The strength of the L1 penalty.
        l2: That of the L2 penalty.
        solver: None for the automatic choice.
        optimiser: Its tolerance, checkpoints and progress bar.
        start: A model to start from, if it has the right shape. SGD always starts from zero.
        watched: Data sets to score after each epoch of SGD.
        infer: Whether an unpenalised fit gets standard errors.
    """
    fold = Fold(task, solver)
    problem = fold.problem(l1, l2)
    solver = solver or choose(problem)
    if isinstance(solver, SGD):
        return _by_epochs(fold, l1, l2, solver, optimiser, watched or {})
    theta = None if start is None else fold.theta(start)
    if problem.penalty.absent and math.prod(problem.shape) <= unpenalised.MOST_UNKNOWNS:
        return _without_penalty(fold, l1, l2, solver, optimiser, theta, infer)
    if problem.penalty.absent and infer:
        task.notes.append(
            f"Standard errors are limited to {unpenalised.MOST_UNKNOWNS:,} coefficients."
        )
    outcome = optimiser.paths([[problem]], solver, "fit", [theta])[0][0]
    return fitted_from(fold, l1, l2, solver, outcome)


def fitted_from(fold: Fold, l1: float, l2: float, solver: Solver, outcome: Outcome) -> Fitted:
    """An outcome as a model, checked for separation where no penalty rules that out."""
    free = np.full(len(fold.task.factors), not (l1 or l2)) | (fold.task.factors == 0)
    if _is_separable(fold, free, outcome.theta, outcome.status):
        outcome = dataclasses.replace(outcome, status=np.asarray(Status.SEPARABLE))
    return _described(fold, l1, l2, solver, outcome)


def _without_penalty(
    fold: Fold,
    l1: float,
    l2: float,
    solver: Solver,
    optimiser: Optimiser,
    start: np.ndarray | None,
    infer: bool,
) -> Fitted:
    """A fit in well-conditioned coordinates, with standard errors if asked and if honest."""
    task, every_column = fold.task, np.ones(fold.task.features.count, bool)
    solved = unpenalised.first_attempt(Basis.of(fold), solver, optimiser, start)
    if _is_separable(fold, every_column, solved.theta, solved.outcome.status):
        outcome = dataclasses.replace(solved.outcome, status=np.asarray(Status.SEPARABLE))
    else:
        solved = unpenalised.refined(solved, solver, optimiser)
        outcome = unpenalised.with_rounding(solved, optimiser.tol)
    theta = solved.theta if infer else solved.basis.shortest(solved.theta)
    fitted = _described(fold, l1, l2, solver, dataclasses.replace(outcome, theta=theta))
    if outcome.status == Status.STALLED:
        task.notes += inference.nearly_repeated_columns(solved)
    if not infer or outcome.status == Status.DIVERGED:
        return fitted
    task.notes += inference.repeated_columns(solved)
    if outcome.status == Status.CONVERGED and inference.applies_to(task):
        if reason := inference.why_no_errors(task):
            task.notes.append(reason)
        else:
            fitted.tables["inference"] = inference.wald_table(solved, fitted.model, task.notes)
            fitted.summary["standard_errors"] = str(inference.kind_of_errors(task))
    return fitted


def _is_separable(fold: Fold, free: np.ndarray, theta: np.ndarray, status: Any) -> bool:
    """Whether the unpenalised columns separate the classes. If so, a note says how."""
    task = fold.task
    can_separate = free.any() and task.loss.value in (SOFTMAX.value, LOGISTIC.value)
    if not can_separate or status == Status.DIVERGED:
        return False
    model = fold.model(theta)
    found = True if status == Status.SEPARABLE else separable(fold, free, model)
    if found is None:
        task.notes.append(
            "This model is too large for the full test of separation; a penalty would rule it out."
        )
    elif found:
        cause = cause_of_separation(fold, free, model)
        task.notes.append(f"{ADVICE[Status.SEPARABLE]} The cause: {cause}.")
    return bool(found)


def _described(fold: Fold, l1: float, l2: float, solver: Solver, outcome: Outcome) -> Fitted:
    status, problem = Status(int(outcome.status)), fold.problem(l1, l2)
    if status == Status.STALLED and not certifiable(problem):
        fold.task.notes.append(STALLED_WITHOUT_PROOF)
    elif status in ADVICE and status != Status.SEPARABLE:
        fold.task.notes.append(ADVICE[status])
    history = [
        {"iteration": i + 1, "passes": int(p), "objective": f}
        for i, (p, f) in enumerate(outcome.history.tolist())
    ]
    gap = np.nan if status == Status.SEPARABLE else float(outcome.gap)
    summary = _summary(status, float(outcome.objective), gap, problem, l1, l2, solver)
    summary |= {"iterations": len(outcome.history), "passes": int(outcome.history[-1, 0])}
    return Fitted(fold, outcome.theta, fold.model(outcome.theta), summary, {"history": history})


def _by_epochs(
    fold: Fold, l1: float, l2: float, solver: SGD, optimiser: Optimiser, watched: dict[str, Any]
) -> Fitted:
    problems = {"train": fold.unpenalised} | {
        name: fold.scored_on(part) for name, part in watched.items()
    }
    optimiser.bar.total = solver.epochs
    trial = {"lr": float(np.asarray(solver.lr)), "l1": l1, "l2": l2}
    trained = train_team(
        fold,
        solver.as_of_now(fold.problem(l1, l2)),
        [trial],
        problems,
        optimiser.checkpoints,
        "fit",
        optimiser.bar,
    )
    theta, status = trained.thetas[0], Status.DIVERGED if trained.diverged[0] else Status.FINISHED
    if status in ADVICE:
        fold.task.notes.append(ADVICE[status])
    problem = fold.problem(l1, l2)
    summary = _summary(
        status, float(trained.objective[0]), epoch_gap(problem, theta), problem, l1, l2, solver
    )
    summary |= {"iterations": solver.epochs, "passes": solver.epochs}
    for name, pair in zip(problems, trained.curves[0, -1], strict=True):
        summary |= named_scores(fold, name, pair)
    history = curve_rows(fold, trained.curves[0], list(problems))
    with np.errstate(all="ignore"):
        return Fitted(fold, theta, fold.model(theta), summary, {"history": history})


def epoch_gap(problem: Problem, theta: np.ndarray) -> float:
    """The duality gap where SGD left off, if the problem has one."""
    if not certifiable(problem) or problem.penalty.absent:  # Its Newton step could outlast SGD.
        return np.nan
    return float(_duality_gap(problem.in_precision(np.float64), theta.astype(float))[1])


def _summary(
    status: Status,
    objective: float,
    gap: float,
    problem: Problem,
    l1: float,
    l2: float,
    solver: Solver,
) -> dict[str, Any]:
    kind = "duality gap" if certifiable(problem) else "estimate"
    relative = gap / abs(objective) if objective else 0 * gap
    return {
        "status": str(status),
        "objective": objective,
        "gap": gap,
        "relative_gap": relative,
        "gap_kind": kind if math.isfinite(gap) else None,
        "solver": solver.name,
        "l1": l1,
        "l2": l2,
    }
