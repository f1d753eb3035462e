"""A fit without a penalty, where nothing bounds the weights or the condition number.

In this file an outcome's θ is in the coordinates of the basis that comes with it.
"""

import math

import numpy as np

from softmax_jax.data.blocks import sum_over_blocks
from softmax_jax.data.spelling import capped
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.trainer import Trainer
from softmax_jax.fitting.unpenalised.basis import EPSILON, Basis
from softmax_jax.runtime.compilation import compiled
from softmax_jax.solvers import Solver
from softmax_jax.solvers.stopping import Status, Tolerance, largest_gap

MOST_UNKNOWNS = 4000  # Beyond these there is no factorisation, and no standard error.
FURTHER_ROUNDS = 4
MOST_NAMED = 8  # Columns in a note.
NEGLIGIBLE_SHARE = 1e-7  # A column with a smaller share in a combination is not named.
HALF_THE_DIGITS = 1e8
_first_progress = compiled(Tolerance.start)


def first_attempt(
    train_set: TrainingSet, solver: Solver, trainer: Trainer, start: Theta | None
) -> tuple[Basis, Outcome]:
    """The fit in a first basis. A first-order solver begins in the original columns."""
    basis = Basis.of(train_set)
    if solver.second_order:
        start = None if start is None else basis.from_train_set(start)
        return basis, trainer.solve(basis.problem, solver, "fit", start)
    outcome = trainer.solve(train_set.unpenalised, solver, "fit", start)
    outcome = outcome.replace(theta=basis.from_train_set(outcome.theta))
    if basis.mixing is None or outcome.status != Status.CONVERGED:
        return basis, outcome
    # Its proof could not see along the directions in which the columns nearly cancel.
    return basis, trainer.resume(basis.problem, solver, outcome, "mixed")


def refined(
    basis: Basis, outcome: Outcome, solver: Solver, trainer: Trainer
) -> tuple[Basis, Outcome]:
    """Continue a fit in new bases, if outlying rows have made the first one a poor match.

    Such a fit counts as converged only if a basis made at its optimum finds nothing lower.
    """
    if not solver.second_order:
        return basis, outcome
    for number in range(FURTHER_ROUNDS):
        steps = len(outcome.history)
        status = outcome.status
        outliers = basis.has_outliers
        spent = steps >= (trainer.max_iterations or math.inf)
        if (status == Status.CONVERGED and not outliers) or status == Status.DIVERGED or spent:
            return basis, outcome
        new_basis = basis.at(outcome.theta)
        unchanged = new_basis.mixing is None and basis.mixing is None
        if unchanged and not (status == Status.STALLED and outliers):
            return basis, outcome
        most = trainer.max_iterations or steps + solver.max_iterations
        longer = trainer.replace(max_iterations=most)
        moved = outcome.replace(theta=new_basis.from_train_set(basis.to_train_set(outcome.theta)))
        after = longer.resume(new_basis.problem, solver, moved, f"refined-{number}")
        worse = after.status != Status.CONVERGED and after.objective > 2 * abs(outcome.objective)
        if worse or after.status == Status.DIVERGED:  # θ did not survive the change of coordinates.
            break
        found_no_lower = outcome.objective - after.objective <= trainer.tol * abs(after.objective)
        basis, outcome = new_basis, after
        if found_no_lower and after.status == Status.CONVERGED:
            return basis, outcome
    if outcome.status != Status.CONVERGED:
        return basis, outcome
    return basis, outcome.replace(status=Status.STALLED, gap=np.nan)


def with_rounding(basis: Basis, outcome: Outcome, tol: float) -> Outcome:
    """The outcome with a gap that allows for the rounding of mixed columns, which may undo a proof.

    Each output is off by a rounding of its terms' sizes, independently from row to row.
    """
    if basis.mixing is None:
        return outcome
    train_set = basis.train_set
    shares = train_set.row_weights / train_set.row_weights.sum()
    sizes = abs(train_set.layout.by_output(basis.to_train_set(outcome.theta)))

    def terms(rows: slice) -> np.ndarray:
        X, slopes, curvatures = basis.derivatives(outcome.theta, rows)
        errors = EPSILON * abs(X) @ sizes.T
        of_slopes = np.sum((shares[rows, None] * slopes * errors) ** 2)
        of_curvatures = np.sum((shares[rows] * curvatures.max(axis=1)) @ errors**2) / 2
        return np.array([of_slopes, of_curvatures])

    of_slopes, of_curvatures = sum_over_blocks(terms, train_set.design.X, sum(sizes.shape))
    gap = float(outcome.gap + np.sqrt(of_slopes) + of_curvatures)
    progress = _first_progress(Tolerance(np.int32(0), tol, 0), basis.problem.in_precision(float))
    allowed = largest_gap(tol, outcome.objective, progress)
    undone = outcome.status == Status.CONVERGED and not gap <= allowed
    return outcome.replace(gap=gap, status=Status.STALLED if undone else outcome.status)


def repeated_columns(basis: Basis) -> list[str]:
    """A note for each column that is a combination of earlier ones."""
    names, notes = basis.train_set.design.features.names, []
    for column, change in basis.relations.items():
        involved = np.flatnonzero(abs(change[: len(names)]) > NEGLIGIBLE_SHARE)
        parts = [names[j] for j in involved if j != column]
        what = f"an exact combination of {', '.join(parts[:MOST_NAMED])}" if parts else "constant"
        notes.append(f"{names[column]!r} is {what}, so its coefficient is set to 0.")
    return capped(notes, "columns repeat others, and get the coefficient 0")


def nearly_repeated_columns(basis: Basis) -> list[str]:
    """A note for each column that earlier ones reproduce to more than half of its digits."""
    names, mixing = basis.train_set.design.features.names, basis.mixing
    cancellation = np.zeros(0) if mixing is None else abs(mixing).max(axis=0)
    return [
        f"{names[column]!r} is a combination of earlier columns but for about "
        f"{1 / cancellation[column]:.0e} of its size. Leave it out, or add a penalty."
        for column in np.flatnonzero(cancellation > HALF_THE_DIGITS)[:MOST_NAMED]
    ]
