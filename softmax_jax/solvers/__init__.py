"""One file per method, and one loop that drives them all. Pure JAX."""

from softmax_jax.solvers.auto import SOLVERS as SOLVERS
from softmax_jax.solvers.auto import choose as choose
from softmax_jax.solvers.base import Solver as Solver
from softmax_jax.solvers.coordinate import CoordinateDescent as CoordinateDescent
from softmax_jax.solvers.gradient import FISTA as FISTA
from softmax_jax.solvers.gradient import GradientDescent as GradientDescent
from softmax_jax.solvers.gradient import ProximalGradient as ProximalGradient
from softmax_jax.solvers.groupwise import GroupWise as GroupWise
from softmax_jax.solvers.lbfgs import LBFGS as LBFGS
from softmax_jax.solvers.newton import Newton as Newton
from softmax_jax.solvers.orthant import OrthantWise as OrthantWise
from softmax_jax.solvers.proximal_newton import ProximalNewton as ProximalNewton
from softmax_jax.solvers.state import State as State
from softmax_jax.solvers.stochastic.sgd import SGD as SGD
from softmax_jax.solvers.stochastic.solver import StochasticSolver as StochasticSolver
from softmax_jax.solvers.subgradient import Subgradient as Subgradient
