"""One file per method, and one loop that drives them all. Pure JAX."""

from softmax_jax.solvers.auto import SOLVERS, choose
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.coordinate import CoordinateDescent
from softmax_jax.solvers.gradient import FISTA, GradientDescent, ProximalGradient
from softmax_jax.solvers.groupwise import GroupWise
from softmax_jax.solvers.lbfgs import LBFGS
from softmax_jax.solvers.newton import Newton
from softmax_jax.solvers.orthant import OrthantWise
from softmax_jax.solvers.proximal_newton import ProximalNewton
from softmax_jax.solvers.state import State
from softmax_jax.solvers.stochastic.sgd import SGD
from softmax_jax.solvers.stochastic.solver import StochasticSolver
from softmax_jax.solvers.subgradient import Subgradient

__all__ = [
    "FISTA",
    "LBFGS",
    "SGD",
    "SOLVERS",
    "CoordinateDescent",
    "GradientDescent",
    "GroupWise",
    "Newton",
    "OrthantWise",
    "ProximalGradient",
    "ProximalNewton",
    "Solver",
    "State",
    "StochasticSolver",
    "Subgradient",
    "choose",
]
