"""`fit`: one model, from data to result."""

from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.core.losses import as_loss
from softmax_jax.core.penalty import Penalty
from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import InputError, within
from softmax_jax.runs.folder import Checkpoints, recorded
from softmax_jax.runs.identity import code_hash
from softmax_jax.runs.result import Result
from softmax_jax.runtime.compilation import in_float64
from softmax_jax.solvers import SGD, Solver
from softmax_jax.solvers.sgd import Optimizer, Schedule
from softmax_jax.training import inference
from softmax_jax.training.conclusion import conclude, splits_of
from softmax_jax.training.design import Rows, Task
from softmax_jax.training.driver import progress_bar
from softmax_jax.training.fitting import Fitted, train
from softmax_jax.training.fold import Fold
from softmax_jax.training.methods import make_solver
from softmax_jax.training.optimise import Optimiser
from softmax_jax.training.setup import Setup, prepare


@in_float64
def fit(
    data: Any,
    y: Any = None,
    *,
    l1: float | None = None,
    l2: float | None = None,
    solver: str | Solver = "auto",
    tol: float = 1e-6,
    max_iterations: int | None = None,
    backtracking: bool | None = None,
    lr: float | None = None,
    batch_size: int | str | None = None,
    epochs: int | None = None,
    optimizer: Optimizer | None = None,
    momentum: float | None = None,
    schedule: Schedule | None = None,
    sampling: str | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Result:
    """Train one model. With no settings that is the optimum, with a duality gap to prove it.

    Args:
        data: Anything that `load` takes.
        y: The labels, if the data has none of its own.
        l1: The strength of the L1 penalty.
        l2: That of the L2 penalty. With neither, classifiers get 1/rows and regression gets none.
        solver: "auto", a name from `SOLVERS`, or a solver object.
        tol: The relative gap that counts as converged.
        max_iterations: By default the solver's own limit.
        backtracking: For gd, prox and fista, in place of the step 1/L.
        lr: The learning rate or step length.
        batch_size: As in `SGD`, or "full".
        epochs: As in `SGD`.
        optimizer: As in `SGD`.
        momentum: As in `SGD`. Given alone, it chooses the optimizer "momentum".
        schedule: As in `SGD`.
        sampling: As in `SGD`.
        seed: As in `SGD`. The other solvers draw nothing at random.
        out: A run folder to save to, or to resume from.
        progress: Whether to show a bar on stderr. By default, on a terminal.
        **options: Those of `prepare`: the loss, weights, held-out data, how to read a table.
    """
    by_epochs = {
        "batch_size": batch_size,
        "epochs": epochs,
        "optimizer": optimizer,
        "momentum": momentum,
        "schedule": schedule,
        "sampling": sampling,
    }
    method = make_solver(
        solver,
        tol=tol,
        max_iterations=max_iterations,
        seed=seed,
        backtracking=backtracking or None,
        lr=lr,
        **by_epochs,
    )
    task = task_for(*prepare(data, y, **options), l1, l2)
    l1, l2 = task.strengths(l1, l2)
    penalised = bool(l1 or l2) and task.factors.any()
    if task.setup.weight_kind and (
        penalised or isinstance(method, SGD) or not inference.applies_to(task)
    ):
        raise InputError(
            "--weight-kind decides the standard errors, and only an unpenalised fit to the optimum "
            "of a built-in loss has those. Use --l2 0, or leave it out."
        )
    optimiser = Optimiser(tol, max_iterations, progress_bar(progress, "fit"))
    if method is not None:
        method.check(task.problem.replace(penalty=Penalty(l1 or None)))

    def work(checkpoints: Checkpoints) -> Result:
        saving, watched = optimiser.saving_to(checkpoints), splits_of(task.data)
        return concluded(train(task, l1, l2, method, saving, watched=watched, infer=True))

    settings: dict[str, Any] = {
        "l1": l1,
        "l2": l2,
        "solver": method or "auto",
        "tol": tol,
        "max_iterations": max_iterations,
        "seed": seed,
    }
    code = out and code_hash(task.loss, [fingerprinted(method, task, l1, l2)])
    settings |= task.setup.settings() | {"code": code}
    with optimiser.bar:
        return recorded("fit", task.data, settings, out, work)


def task_for(data: Dataset, setup: Setup, l1: float | None, l2: float | None) -> Task:
    """The task under these penalties, where None means the default."""
    for name, strength in (("l1", l1), ("l2", l2)):
        within(name, 0 if strength is None else strength, 0)
    regression = getattr(as_loss(setup.loss), "target", None) == "real"
    penalised = bool(l1 or l2) or (l1 is None and l2 is None and not regression)
    if setup.penalty_factors is not None and not penalised:
        raise InputError(
            "Penalty factors multiply a penalty, but there is none. Give --l1 or --l2."
        )
    return Task(data, setup, penalised, centred=not penalised)


def fingerprinted(
    solver: Solver | None, task: Task, l1: float, l2: float, counts: Rows | None = None
) -> Solver | None:
    """The solver with a fingerprint of what a user's code in it computes on a task."""
    if solver is None or not solver.has_users_code:
        return solver
    problem = Fold(task, solver, counts).problem(l1, l2)
    solver.check(problem)
    return solver.as_of_now(problem.in_precision(np.float64))


def concluded(fitted: Fitted) -> Result:
    """The result of a fit. One that diverged has no model."""
    model = None if fitted.summary["status"] == "diverged" else fitted.model
    return conclude(fitted.fold, fitted.theta, model, dict(fitted.summary), fitted.tables)
