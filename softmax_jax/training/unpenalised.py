"""A fit without a penalty, where nothing bounds the weights or the condition number."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, Float, Real

from softmax_jax.core.losses import Loss
from softmax_jax.runtime import hosts
from softmax_jax.runtime.compilation import compiled
from softmax_jax.solvers import Solver
from softmax_jax.solvers.loop import Status, gap_floor, largest_gap
from softmax_jax.training.design import Rows
from softmax_jax.training.optimise import Optimiser, Outcome
from softmax_jax.training.orthogonal import EPSILON, Basis, Design, Theta, design_blocks

MOST_UNKNOWNS = 4000  # Beyond these there is no factorisation, and no standard error.
FURTHER_ROUNDS = 4
_gap_floor = compiled(gap_floor)


@dataclasses.dataclass(frozen=True)
class Solved:
    """An outcome whose θ is in the coordinates of a basis."""

    basis: Basis
    outcome: Outcome

    @property
    def theta(self) -> Theta:
        """θ in the coordinates of the fold."""
        return self.basis.to_fold(self.outcome.theta)

    def derivatives(self) -> Iterator[tuple[slice, Design, np.ndarray, np.ndarray]]:
        """For this process's rows: the fold's design, and the loss's slopes and curvatures."""
        fold, theta, size = self.basis.fold, self.theta, 0
        y = fold.levelled(fold.task.y)
        y = y if fold.task.loss.target == "classes" else y.reshape(len(y), -1)
        for rows, design in design_blocks(fold):
            if count := len(design):
                size = max(size, count)  # The last block is padded, to share the others' program.
                padded = np.arange(size) % count
                found = _derivatives(fold.task.loss, (design @ theta.T)[padded], y[rows][padded])
                slopes, curvatures = (np.asarray(part)[:count] for part in found)
                yield rows, design, slopes, curvatures


def first_attempt(
    basis: Basis, solver: Solver, optimiser: Optimiser, start: Theta | None
) -> Solved:
    """The fit in a basis. A first-order solver keeps the columns that its steps depend on."""
    if solver.second_order:
        start = None if start is None else basis.from_fold(start)
        return Solved(basis, optimiser.paths([[basis.problem]], solver, "fit", [start])[0][0])
    outcome = optimiser.paths([[basis.fold.unpenalised]], solver, "fit", [start])[0][0]
    solved = Solved(basis, dataclasses.replace(outcome, theta=basis.from_fold(outcome.theta)))
    if basis.mixing is None or outcome.status != Status.CONVERGED:
        return solved
    # Its proof could not see along the directions in which the columns nearly cancel.
    return Solved(basis, optimiser.carried_on(basis.problem, solver, solved.outcome, "mixed"))


def refined(solved: Solved, solver: Solver, optimiser: Optimiser) -> Solved:
    """The fit carried on, where wild rows have left the Hessian unlike the one foreseen.

    Such a fit counts as converged only if a basis made at its optimum finds nothing lower.
    """
    if not solver.second_order:
        return solved
    for number in range(FURTHER_ROUNDS):
        before, steps = solved.outcome, len(solved.outcome.history)
        converged, wild = before.status == Status.CONVERGED, solved.basis.has_wild_rows
        spent = steps >= (optimiser.max_iterations or math.inf)
        if (converged and not wild) or before.status == Status.DIVERGED or spent:
            return solved
        basis = solved.basis.weighted_by(_curvatures(solved))
        unchanged = basis.mixing is None and solved.basis.mixing is None
        if unchanged and not (before.status == Status.STALLED and wild):
            return solved
        limit = optimiser.max_iterations or steps + solver.max_iterations
        moved = dataclasses.replace(before, theta=basis.from_fold(solved.theta))
        after = dataclasses.replace(optimiser, max_iterations=limit).carried_on(
            basis.problem, solver, moved, f"refined-{number}"
        )
        if after.status == Status.DIVERGED:  # θ did not survive the change of coordinates.
            break
        solved = Solved(basis, after)
        level = before.objective - after.objective <= optimiser.tol * abs(after.objective)
        if level and after.status == Status.CONVERGED:
            return solved
    if solved.outcome.status != Status.CONVERGED:
        return solved
    unproved = {"status": np.asarray(Status.STALLED), "gap": np.asarray(np.nan)}
    return Solved(solved.basis, dataclasses.replace(solved.outcome, **unproved))


def _curvatures(solved: Solved) -> Rows:
    """The weight of each of this process's rows in the Hessian."""
    weights = np.array(solved.basis.fold.row_weights)
    for rows, _, _, curvatures in solved.derivatives():
        weights[rows] *= curvatures
    return weights


def with_rounding(solved: Solved, tol: float) -> Outcome:
    """The outcome with a gap that allows for the rounding of mixed columns, which may undo a proof.

    Each output is off by a rounding of its terms' sizes, independently from row to row.
    """
    fold, outcome = solved.basis.fold, solved.outcome
    if solved.basis.mixing is None:
        return outcome
    shares, sizes = fold.row_weights / fold.row_weights.sum(), abs(solved.theta)
    sums = np.zeros(2)
    for rows, design, slopes, curvatures in solved.derivatives():
        errors = EPSILON * abs(design) @ sizes.T
        sums[0] += np.sum((shares[rows, None] * slopes * errors) ** 2)
        sums[1] += np.sum((shares[rows] * curvatures) @ errors**2) / 2
    squared_slope_terms, curvature_terms = hosts.summed(sums)
    gap = outcome.gap + np.sqrt(squared_slope_terms) + curvature_terms
    floor = _gap_floor(solved.basis.problem.in_precision(np.float64))
    proved = gap <= largest_gap(tol, outcome.objective, floor)
    undone = outcome.status == Status.CONVERGED and not proved
    status = np.asarray(Status.STALLED) if undone else outcome.status
    return dataclasses.replace(outcome, gap=gap, status=status)


@functools.partial(compiled, static_argnums=0)
def _derivatives(
    loss: Loss, H: Float[Array, "b k"], y: Real[Array, "b ..."]
) -> tuple[Float[Array, "b k"], Float[Array, " b"]]:
    return jax.vmap(loss.gradient)(H, y), jax.vmap(loss.hessian_diagonal)(H, y).max(axis=1)
