"""The solvers by name, and the choice that `auto` makes."""

import math

from softmax_jax.core.problem import Problem
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.coordinate import CoordinateDescent
from softmax_jax.solvers.gradient import FISTA, GradientDescent, ProximalGradient
from softmax_jax.solvers.groupwise import GroupWise
from softmax_jax.solvers.lbfgs import LBFGS
from softmax_jax.solvers.newton import Newton
from softmax_jax.solvers.orthant import OrthantWise
from softmax_jax.solvers.proximal_newton import ProximalNewton
from softmax_jax.solvers.stochastic.sgd import SGD
from softmax_jax.solvers.subgradient import Subgradient

SOLVERS: dict[str, type[Solver]] = {
    solver.name: solver
    for solver in (
        SGD,
        GradientDescent,
        Subgradient,
        ProximalGradient,
        FISTA,
        CoordinateDescent,
        Newton,
        LBFGS,
        ProximalNewton,
        OrthantWise,
        GroupWise,
    )
}

# Under an L1 penalty. With more unknowns than this, and more targets than a working set holds,
# the non-zero weights could outgrow the working set of prox-newton.
MOST_DENSE_L1_UNKNOWNS, MOST_SPARSE_L1_UNKNOWNS = 50_000, 4096
ROOMY_WORKING_SET = 4096
MOST_BOUNDED_UNKNOWNS = 1024  # Under bounds alone, the working set must hold nearly all of them.
# Coordinate descent forms XᵀX, which pays unless it is large or far larger than X.
MOST_GRAM_FEATURES, MOST_GRAM_FEATURES_PER_ROW = 2048, 2

# A step of Newton's method takes rows × unknowns² multiplications. Without a penalty nothing bounds
# the condition number, so that step is worth more.
ALWAYS_NEWTON_UNKNOWNS = 64
MOST_NEWTON_UNKNOWNS, MOST_NEWTON_WORK = 256, 2e9
MOST_UNPENALISED_NEWTON_UNKNOWNS, MOST_UNPENALISED_NEWTON_WORK = 1024, 2e11


def choose(problem: Problem) -> Solver:
    """The fastest solver for a problem's loss, penalty and shape."""
    penalty = problem.penalty
    if penalty.has_group_norms:
        return GroupWise()
    if penalty.has_regulariser_prox:
        return FISTA(backtracking=True)
    if penalty.has_smooth_regulariser:
        return LBFGS() if penalty.l1 is None else OrthantWise()
    if penalty.l1 is None and penalty.bounds is not None:  # Most weights stay free to move.
        if math.prod(problem.shape) > MOST_BOUNDED_UNKNOWNS:
            return OrthantWise()
        return _for_l1(problem)
    if penalty.l1 is not None:
        return _for_l1(problem)
    return Newton() if _newton_pays(problem) else LBFGS()


def _for_l1(problem: Problem) -> Solver:
    if problem.on_accelerator:  # The others loop over coordinates, at a kernel launch for each.
        return OrthantWise()
    most_unknowns = MOST_SPARSE_L1_UNKNOWNS if problem.matrix.sparse else MOST_DENSE_L1_UNKNOWNS
    many_targets = int(problem.real_rows) * problem.outputs > ROOMY_WORKING_SET
    if math.prod(problem.shape) > most_unknowns and many_targets:
        return OrthantWise()
    most_features = min(MOST_GRAM_FEATURES, MOST_GRAM_FEATURES_PER_ROW * int(problem.real_rows))
    if problem.loss.quadratic and problem.features <= most_features:
        return CoordinateDescent()
    return ProximalNewton()


def _newton_pays(problem: Problem) -> bool:
    unknowns = math.prod(problem.shape)
    most_unknowns, most_work = MOST_NEWTON_UNKNOWNS, MOST_NEWTON_WORK
    if problem.penalty.absent:
        most_unknowns, most_work = MOST_UNPENALISED_NEWTON_UNKNOWNS, MOST_UNPENALISED_NEWTON_WORK
    cheap = unknowns <= most_unknowns and int(problem.real_rows) * unknowns**2 <= most_work
    return cheap or unknowns <= ALWAYS_NEWTON_UNKNOWNS
