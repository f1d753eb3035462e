"""One model from one task, by any solver. `fit`, `cross_validate` and the estimators end here."""

import dataclasses
import math
from typing import Any

import numpy as np

from softmax_jax.core.certificate import certifiable, duality_gap
from softmax_jax.core.losses import LOGISTIC, SOFTMAX
from softmax_jax.core.problem import Problem
from softmax_jax.errors import POSITIVE, InputError, one_of, within
from softmax_jax.search import inference
from softmax_jax.search.compilation import compiled
from softmax_jax.search.epochs import check_settings, curve_rows, named_scores, train_team
from softmax_jax.search.fold import Fold
from softmax_jax.search.model import Model
from softmax_jax.search.optimise import Optimiser, Outcome
from softmax_jax.search.result import Table
from softmax_jax.search.separation import separable
from softmax_jax.search.task import Task
from softmax_jax.solvers import SGD, SOLVERS, Solver, choose
from softmax_jax.solvers.loop import Status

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
_duality_gap = compiled(duality_gap)


@dataclasses.dataclass(frozen=True)
class Fitted:
    """A model before it meets any held-out rows. θ is in the coordinates of `fold`."""

    fold: Fold
    theta: np.ndarray
    model: Model
    summary: dict[str, Any]
    tables: dict[str, Table]


def make_solver(solver: str | Solver, **settings: Any) -> Solver | None:
    """The solver of this name with those settings that are not None. "auto" stays None.

    "auto" with a setting of SGD's is SGD, and "gd" with one is SGD on the full batch.
    """
    given = {name: value for name, value in settings.items() if value is not None}
    seed = given.pop("seed", 0)
    if isinstance(solver, Solver):
        made = solver
        if given:
            raise InputError(f"Give {next(iter(given))} to the solver object, not beside it.")
    else:
        one_of("solver", solver, ["auto", *SOLVERS])
        if solver == "auto" and not given:
            return None
        if (
            solver == "gd"
            and given.keys() & {"epochs", "optimizer", "momentum", "schedule"}
            and "batch_size" not in given
        ):
            solver, given["batch_size"] = "sgd", "full"
        kind = SGD if solver == "auto" else SOLVERS[solver]
        if foreign := sorted(given.keys() - {field.name for field in dataclasses.fields(kind)}):
            owner = "gd, prox or fista" if foreign[0] == "backtracking" else "sgd"
            raise InputError(
                f"{foreign[0]} does not apply to the solver {solver}. It goes with {owner}."
            )
        if kind is SGD:
            given = {
                "optimizer": "momentum" if "momentum" in given else "sgd",
                "seed": seed,
            } | given
            given |= {"batch_size": None} if given.get("batch_size") == "full" else {}
        made = kind(**given)
    if isinstance(made, SGD):
        check_settings(made)
    elif (lr := getattr(made, "lr", None)) is not None:
        within("lr", lr, POSITIVE)
    return made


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
    usable = start is not None and start.coef.shape == (problem.outputs, problem.features)
    starts = [fold.theta(start.coef, start.intercept)] if start is not None and usable else None
    outcome = optimiser.paths([[problem]], solver, "fit", starts)[0][0]
    return finished(fold, l1, l2, solver, outcome, infer)


def finished(
    fold: Fold, l1: float, l2: float, solver: Solver, outcome: Outcome, infer: bool = False
) -> Fitted:
    """An outcome as a model, checked for separation where no penalty rules that out."""
    task, problem, theta = fold.task, fold.problem(l1, l2), outcome.theta
    status, tables = Status(int(outcome.status)), {}
    free = np.full(problem.features, True) if problem.penalty.absent else task.factors == 0
    unbounded = free.any() and task.loss.value in (SOFTMAX.value, LOGISTIC.value)
    if unbounded and status not in (Status.SEPARABLE, Status.DIVERGED):
        found = separable(fold, free, fold.model(theta))
        status = Status.SEPARABLE if found else status
        if found is None:
            task.notes.append(
                "This model is too large for the full test of separation; a penalty would "
                "rule it out."
            )
    if status in ADVICE:
        task.notes.append(ADVICE[status])
    model = fold.model(theta)
    if problem.penalty.absent and status != Status.DIVERGED:
        if math.prod(problem.shape) > inference.MOST_UNKNOWNS:
            task.notes += [
                f"Standard errors are limited to {inference.MOST_UNKNOWNS:,} coefficients."
            ] * infer
        elif infer:
            model, table = inference.with_inference(
                fold, theta, status == Status.CONVERGED, task.notes
            )
            theta, tables = (
                fold.theta(model.coef, model.intercept),
                {"inference": table} if table else {},
            )
        else:
            theta = inference.shortest(fold, theta)
            model = fold.model(theta)
    tables["history"] = [
        {"iteration": i + 1, "passes": int(p), "objective": f}
        for i, (p, f) in enumerate(outcome.history.tolist())
    ]
    gap = np.nan if status == Status.SEPARABLE else float(outcome.gap)
    summary = _summary(status, float(outcome.objective), gap, problem, l1, l2, solver)
    summary |= {"iterations": len(outcome.history), "passes": int(outcome.history[-1, 0])}
    return Fitted(fold, theta, model, summary, tables)


def _by_epochs(
    fold: Fold, l1: float, l2: float, solver: SGD, optimiser: Optimiser, watched: dict[str, Any]
) -> Fitted:
    problems = {"train": fold.unpenalised} | {
        name: fold.scored_on(part) for name, part in watched.items()
    }
    optimiser.bar.total = solver.epochs
    trial = {"lr": float(np.asarray(solver.lr)), "l1": l1, "l2": l2}
    trained = train_team(
        fold, solver, [trial], problems, optimiser.checkpoints, "fit", optimiser.bar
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
    if not certifiable(problem):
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
    kind = None if math.isnan(gap) else "duality gap" if certifiable(problem) else "estimate"
    relative = gap / objective if objective else 0.0
    return {
        "status": str(status),
        "objective": objective,
        "gap": gap,
        "relative_gap": relative,
        "gap_kind": kind,
        "solver": solver.name,
        "l1": l1,
        "l2": l2,
    }
