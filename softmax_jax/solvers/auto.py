"""The solvers by name, and the choice that `auto` makes."""

import math

from softmax_jax.core.losses import SQUARED
from softmax_jax.core.problem import Problem
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.coordinate import CoordinateDescent
from softmax_jax.solvers.gradient import FISTA, GradientDescent, ProximalGradient
from softmax_jax.solvers.lbfgs import LBFGS
from softmax_jax.solvers.newton import Newton
from softmax_jax.solvers.orthant import OrthantWise
from softmax_jax.solvers.proximal_newton import ProximalNewton
from softmax_jax.solvers.sgd import SGD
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
    )
}


def choose(problem: Problem) -> Solver:
    """The fastest solver for a problem's loss, penalty and shape."""
    unknowns = math.prod(problem.shape)
    if problem.penalty.l1 is not None:
        if (
            unknowns > (4096 if problem.matrix.sparse else 50_000)
            and problem.rows * problem.outputs > 4096
        ):
            return OrthantWise()  # There could be more non-zeros than a working set holds.
        tall = problem.features <= min(2048, 2 * problem.rows)
        return (
            CoordinateDescent()
            if problem.loss.value is SQUARED.value and tall
            else ProximalNewton()
        )
    # Without a penalty nothing bounds the conditioning, so Newton is worth more.
    most_unknowns, most_work = (1024, 2e11) if problem.penalty.absent else (256, 2e9)
    cheap = unknowns <= most_unknowns and problem.rows * unknowns**2 <= most_work
    return Newton() if cheap or unknowns <= 64 else LBFGS()
