"""Which preconditioner brings L-BFGS to the optimum soonest, by a model of what each one costs.

Costs are in multiplications of a large matrix product. docs/mathematics.md says how the constants
were measured.
"""

import math

import jax.numpy as jnp

from softmax_jax.core.problem import Problem
from softmax_jax.errors import InputError, one_of
from softmax_jax.solvers.preconditioners.blocks import Blocks
from softmax_jax.solvers.preconditioners.diagonal import Centred, Diagonal
from softmax_jax.solvers.preconditioners.factors import sample_size
from softmax_jax.solvers.preconditioners.kept_rows import FEW_SHARE, MOST_STORED, room_for_rows
from softmax_jax.solvers.preconditioners.shared import Shared

KINDS = ("blocks", "rows", "shared", "centred", "diagonal")
MOST_BASIS_FEATURES = 4100
MOST_NUMBERED_ROWS = 2**24  # "rows" carries their numbers in float32.

READING, SOFTMAX = 4, 60  # Per number that comes from memory, and per output of a row.
BOOKKEEPING = 1500  # Per unknown: the rest of a step, which reads θ dozens of times.
CHOLESKY, EIGENVECTORS = 0.7, 14  # Per cube of a matrix's side. The first includes the inverse.
SMALL_CHOLESKY = 4
LOWER_PART = 2 / 3  # Of a Gram matrix, which is all that is computed.
# An accelerator is hundreds of times as fast at products, but factors a matrix step by step.
ACCELERATOR_FACTORING = 30

BUILDS = 3
# The steps of a fit grow as the root of the rows per class, from so many, up to a limit. That
# of the diagonals is high, because on correlated columns nothing else bounds their steps.
STEPS = {"blocks": (8, 40), "shared": (12, 150), "centred": (24, 1500), "diagonal": (30, 2000)}


def empty(problem: Problem, kind: str) -> Blocks | Shared | Centred | Diagonal:
    """A preconditioner of the right shape, still to be `rebuilt`."""
    (k, d), dtype = problem.shape, problem.matrix.product_dtype
    if kind == "blocks":
        return Blocks(jnp.zeros((k, d, d), dtype))
    if kind == "centred":
        return Centred(*(jnp.zeros(shape, dtype) for shape in ((k, d - 1), (k, d - 1), k)))
    if kind == "diagonal":
        return Diagonal(jnp.zeros((k, d), problem.dtype))
    return Shared.empty(problem, room_for_rows(problem) if kind == "rows" else 0)


def best_kind(problem: Problem, named: str | None = None) -> str:
    """The cheapest kind, or else the named one if it can serve."""
    if named is None:
        suitable = [kind for kind in KINDS if _suits(problem, kind)]
        return min(suitable, key=lambda kind: cost(problem, kind))
    one_of("preconditioner", named, KINDS)
    if obstacle := _obstacle(problem, named):
        raise InputError(obstacle)
    return named


def cost(problem: Problem, kind: str) -> float:
    """The cost of a whole fit with this kind."""
    m = int(problem.real_rows)
    k, d = problem.shape
    r = room_for_rows(problem)
    one_pass = m * (2 * k * d + 3 * READING * d + SOFTMAX * k) + BOOKKEEPING * k * d
    slowness = ACCELERATOR_FACTORING if problem.on_accelerator else 1

    def factored_gram(blocks: int, per_cube: float) -> float:
        sampled = float(sample_size(problem, blocks, m))
        return LOWER_PART * sampled * d**2 + slowness * per_cube * d**3

    basis, rotation = 0.0, 0
    if kind in ("shared", "rows") and not problem.matrix.uncorrelated:
        turned = k > 1 and not problem.loss.quadratic
        basis = factored_gram(1, CHOLESKY + turned * EIGENVECTORS)
        rotation = d**2
    match kind:
        case "blocks":
            builds = BUILDS * k * factored_gram(k, CHOLESKY)
            solve = 2 * READING * k * d**2
        case "rows":
            used = r if m > FEW_SHARE * r * k else FEW_SHARE * r
            rows = k * used * (rotation + 2 * used * d + slowness * SMALL_CHOLESKY * used**2)
            builds = basis + (BUILDS - 1) * rows
            solve = 2 * k * (rotation + READING * r * d)
        case _:
            builds, solve = BUILDS * basis, 2 * k * rotation
    return builds + _steps(problem, kind) * (one_pass + 2 * solve)


def _steps(problem: Problem, kind: str) -> float:
    per_class = int(problem.real_rows) / problem.outputs
    steps = {name: min(first * math.sqrt(per_class), most) for name, (first, most) in STEPS.items()}
    if kind == "shared" and problem.loss.quadratic:  # It is then the whole Hessian.
        return steps["blocks"]
    if kind != "rows":
        return steps[kind]
    missed = math.exp(-2 * room_for_rows(problem) / per_class)
    return steps["blocks"] + missed * (steps["shared"] - steps["blocks"])


def _suits(problem: Problem, kind: str) -> bool:
    k, d = problem.shape
    if _obstacle(problem, kind):
        return False
    if kind in ("blocks", "rows") and problem.loss.quadratic:
        return False
    if kind == "rows" and (k == 1 or problem.rows > MOST_NUMBERED_ROWS):
        return False
    if kind in ("shared", "rows") and d > MOST_BASIS_FEATURES and not problem.matrix.uncorrelated:
        return False
    return k * d * {"blocks": d, "rows": room_for_rows(problem)}.get(kind, 0) <= MOST_STORED


def _obstacle(problem: Problem, kind: str) -> str | None:
    if problem.matrix.sparse and kind not in ("centred", "diagonal"):
        return "Sparse data takes only the preconditioner centred or diagonal."
    if kind == "centred" and not problem.intercept:
        return "The preconditioner centred needs an intercept."
    if problem.shared_weights and kind not in ("blocks", "diagonal"):
        return "Ordered classes take the preconditioner blocks or diagonal."
    if kind == "rows" and not problem.dense_on_one_device:
        return "The preconditioner rows needs all the data in the memory of one device."
    return None
