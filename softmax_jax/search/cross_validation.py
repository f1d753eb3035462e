"""`cross_validate`: choose the penalty on folds, refit, and test once."""

import dataclasses
from collections.abc import Iterable, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.data import splits
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.in_memory import require_same_index
from softmax_jax.data.labels import learn_labels, strata
from softmax_jax.errors import InputError, within
from softmax_jax.runs.folder import Checkpoints, recorded
from softmax_jax.runs.identity import code_hash
from softmax_jax.runs.result import Result
from softmax_jax.runtime.compilation import in_float64
from softmax_jax.search.fit import concluded, fingerprinted, task_for
from softmax_jax.search.grids import axis, edge_notes
from softmax_jax.search.selection import Selection, Split
from softmax_jax.search.space import Space
from softmax_jax.solvers import Solver
from softmax_jax.training import audit
from softmax_jax.training.design import Task
from softmax_jax.training.driver import progress_bar
from softmax_jax.training.fitting import Fitted, train
from softmax_jax.training.methods import path_solver
from softmax_jax.training.optimise import Optimiser
from softmax_jax.training.setup import Setup, prepare

Numbers = float | Sequence[float]
Pairs = Sequence[tuple[Sequence[int], Sequence[int]]]


@in_float64
def cross_validate(
    data: Any,
    y: Any = None,
    *,
    folds: int | Pairs | None = None,
    l1: Numbers | None = None,
    l2: Numbers | None = None,
    penalty: str | None = None,
    l1_ratio: Numbers | None = None,
    count: int | None = None,
    degree: int | Sequence[int] = 1,
    metric: str | None = None,
    rule: str = "best",
    refit: bool = True,
    solver: str | Solver = "auto",
    tol: float = 1e-6,
    max_iterations: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Result:
    """Choose the penalty and the degree on held-out rows, refit, and score the test data once.

    Each fold has its own imputation and scaling. `l1`, `l2`, `penalty`, `l1_ratio`, `count`,
    `degree`, `metric` and `rule` are described under `Space`; the solver's settings under `fit`.

    Args:
        data: Anything that `load` takes.
        y: The labels, if the data has none of its own.
        folds: How many stratified folds, or pairs of training and scored rows, each as row
            numbers or as a mask. By default the validation data if there is any, and otherwise 5.
        refit: Whether the final model also trains on the validation data.
        seed: Decides the folds.
        **options: Those of `prepare`: the loss, weights, groups, held-out data, how to read a
            table.

    Returns:
        The refitted model, with the tables `ranking`, `trials` (a row per fold) and `history`.
    """
    within("seed", seed, 0, 2**31, whole=True)
    space, method = (
        Space(l1, l2, penalty, l1_ratio, count, degree, metric, rule),
        path_solver(solver),
    )
    if folds is not None and options.get("validation_fraction"):
        raise InputError("Give --folds or --validation-fraction, not both.")
    if isinstance(folds, Iterable):
        folds = list(folds)
        require_aligned_masks(data, folds)
    given, setup = prepare(data, y, **options)
    if setup.weight_kind and not space.tries_no_penalty:
        raise InputError(
            "--weight-kind decides the standard errors, and only an unpenalised model has those. "
            "Add 0 to --l2, or leave it out."
        )
    own_folds = not isinstance(folds, int | np.integer | None)
    if seed and (own_folds or (folds is None and given.validation is not None)):
        raise InputError("seed decides the folds, but these are fixed. Leave it out.")
    everything, notes = _with_validation_rows(given, setup), list[str]()
    if folds is None and given.validation is not None:
        held = np.arange(len(everything)) >= len(given)
        parts = [(1.0 * ~held, 1.0 * held)]
    elif given.groups is not None and everything.groups is None:
        raise InputError(
            "The validation data has no groups, so it cannot join grouped folds. Leave out "
            "--folds or --validation."
        )
    elif refit:
        parts = make_splits(everything, setup, 5 if folds is None else folds, seed, notes)
    else:
        raise InputError(
            "--no-refit needs a fixed validation split: give --validation or "
            "--validation-fraction, and no --folds."
        )
    optimiser = Optimiser(tol, max_iterations, progress_bar(progress, "cv", 1))

    def work(checkpoints: Checkpoints) -> Result:
        saving = optimiser.saving_to(checkpoints)
        selection = Selection(everything, setup, parts, space, method, saving)
        result = concluded(refitted(selection, everything if refit else given, setup, infer=True))
        return _with_selection(result, selection, len(parts), notes)

    settings = space.settings() | {
        "folds": np.array(parts) if own_folds else len(parts),
        "refit": refit,
        "seed": seed,
    }
    settings |= {"solver": method or "auto", "tol": tol, "max_iterations": max_iterations}
    code = out and _code_hash(given, setup, space, method)
    settings = setup.settings() | settings | {"code": code}
    with optimiser.bar:
        return recorded("cv", given, settings, out, work)


def _code_hash(data: Dataset, setup: Setup, space: Space, solver: Solver | None) -> str | None:
    loss, labels = setup.loss_and_labels(data)
    if solver is not None and solver.has_users_code:
        smooth = space.l1 is None and (space.l2 is not None or space.kind == "l2")
        every_row = np.ones(len(data))
        solver = fingerprinted(solver, Task(data, setup), 0 if smooth else 1, 1, every_row)
    return code_hash(audit.traced(loss, labels.outputs, labels.encode(data)), [solver])


def _with_validation_rows(data: Dataset, setup: Setup) -> Dataset:
    """The training rows, then the validation rows with their labels in the training spelling."""
    if data.validation is None or data.y is None:
        return data
    labels = learn_labels(data, setup.kind)
    y = labels.encode(data.validation)
    y = np.array(labels.classes, data.y.dtype)[y] if y.ndim == 1 else y
    held = data.validation.replace(y=y.reshape(-1, *data.y.shape[1:]))
    # A user's own folds number the validation rows after the others.
    before = data.given_rows or len(data)
    return data.joined(held).replace(
        validation=None,
        positions=np.concatenate([data.row_positions, before + held.row_positions]),
        given_rows=before + (held.given_rows or len(held)),
    )


def make_splits(
    data: Dataset, setup: Setup, folds: int | Pairs, seed: int, notes: list[str]
) -> list[Split]:
    """Folds as counts over the rows."""
    if not isinstance(folds, int | np.integer):
        return _own_splits(data, folds)
    learn_labels(data, setup.kind)  # A bad target is the better explanation.
    classes = strata(data, setup.kind)
    fold = splits.folds(len(data), int(folds), classes, data.groups, seed)
    if classes is not None and data.y is not None and (fold == splits.ALWAYS_TRAINS).any():
        lonely = ~np.isin(classes, classes[fold != splits.ALWAYS_TRAINS])
        names = ", ".join(map(repr, list(dict.fromkeys(data.y[lonely].ravel().tolist()))[:10]))
        notes.append(
            f"The class {names} has too few rows to be in two folds, so those rows always "
            "train and are never scored."
        )
    if not len(used := np.unique(fold[fold != splits.ALWAYS_TRAINS])):
        raise InputError(
            "No class has rows in two folds, so there is nothing to score. Use more data or "
            "finer groups."
        )
    return [(1.0 * (fold != i), 1.0 * (fold == i)) for i in used]


def require_aligned_masks(X: Any, folds: Iterable[Any]) -> None:
    """Refuse a pandas mask whose index is not that of the data."""
    for part in (part for pair in folds if isinstance(pair, Iterable) for part in pair):
        if getattr(getattr(part, "dtype", None), "kind", None) == "b":
            require_same_index({"X": X, "mask": part})


def _own_splits(data: Dataset, folds: Any) -> list[Split]:
    """A user's folds number the rows as they were given, before any were dropped or held out."""
    positions, total = data.row_positions, data.given_rows or len(data)

    def counts(part: Any) -> np.ndarray:
        rows = np.asarray(part)
        if rows.dtype == bool and rows.shape == (total,):
            rows = np.flatnonzero(rows)
        numbered = rows.ndim == 1 and rows.dtype.kind in "iuf" and not (rows % 1).any()
        if not numbered or ((rows < 0) | (rows >= total)).any():
            raise InputError(
                f"The rows of a fold must be numbers from 0 to {total - 1:,}, or a mask of "
                f"{total:,} booleans."
            )
        counted = np.bincount(rows.astype(int), minlength=total)[positions].astype(float)
        if not counted.any():
            raise InputError("Each fold needs training and scored rows that have some weight.")
        return counted

    pairs = list(folds) if isinstance(folds, Iterable) else []
    if not pairs or any(not isinstance(pair, Sized) or len(pair) != 2 for pair in pairs):
        raise InputError(
            "folds must be a whole number, or pairs of training and scored rows such as "
            "list(KFold().split(X))."
        )
    return [(counts(train), counts(scored)) for train, scored in pairs]


def refitted(selection: Selection, data: Dataset, setup: Setup, infer: bool = False) -> Fitted:
    """The chosen candidate, fitted to all of `data` from the mean of its folds."""
    chosen = selection.chosen
    task = task_for(
        data, dataclasses.replace(setup, degree=chosen["degree"]), chosen["l1"], chosen["l2"]
    )
    start = selection.mean_model(chosen)
    return train(
        task, chosen["l1"], chosen["l2"], selection.solver, selection.optimiser, start, infer=infer
    )


def _with_selection(result: Result, selection: Selection, folds: int, notes: list[str]) -> Result:
    def settings(candidate: dict[str, Any]) -> dict[str, Any]:
        return {key: candidate[key] for key in ("degree", "l1", "l2")}

    chosen, best, metric = selection.chosen, selection.best, selection.metric
    path = [candidate for candidate in selection.ranking if candidate["path"] == best["path"]]
    grid = {
        key: axis(key, [c[key] for c in (selection.ranking if key == "degree" else path)])
        for key in settings(best)
    }
    edges = edge_notes(best, grid)
    summary = {
        "best": settings(chosen),
        "rule": selection.space.rule,
        "metric": metric,
        "folds": folds,
        "on_edge": list(edges),
    }
    summary |= {
        "cv_score": chosen[metric],
        "cv_standard_error": chosen["standard_error"],
        "degree": chosen["degree"],
    }
    summary |= {"choices": {"best": settings(best), "1se": settings(selection.simplest)}}
    tables = {
        "ranking": selection.ranking,
        "trials": selection.trials,
        "history": selection.history,
        "refit": result.tables["history"],
    }
    return dataclasses.replace(
        result,
        summary=result.summary | summary,
        tables=result.tables | tables,
        notes=[*result.notes, *notes, *selection.notes, *edges.values()],
        details=result.details | {"path": selection.coefficient_path()},
    )
