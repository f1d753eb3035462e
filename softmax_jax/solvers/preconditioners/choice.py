"""Which preconditioner brings L-BFGS to the optimum soonest, by a model of what each one costs.

Costs are in multiplications of a large matrix product. docs/mathematics.md says how the constants
were measured.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp

from softmax_jax.core.problem import Problem
from softmax_jax.errors import InputError, one_of
from softmax_jax.solvers.preconditioners.blocks import Blocks
from softmax_jax.solvers.preconditioners.diagonal import Centred, Diagonal
from softmax_jax.solvers.preconditioners.factors import sample_size
from softmax_jax.solvers.preconditioners.shared import Shared

KINDS = ("blocks", "rows", "shared", "centred", "diagonal")
KEPT_ROWS = (16, 32, 64, 128, 256)
MOST_STORED = 16_000_000  # Numbers in all blocks, or in all kept rows.
MOST_BASIS_FEATURES = 4100
MOST_WHOLE_CELLS = 64_000_000  # "rows" takes all features and outputs at once.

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


class Plan(NamedTuple):
    """A kind of preconditioner, and how many rows per output it keeps."""

    kind: str
    kept_rows: int = 0

    def empty(self, problem: Problem) -> Blocks | Shared | Centred | Diagonal:
        """A preconditioner of the right shape, still to be `rebuilt`."""
        (k, d), dtype = problem.shape, problem.matrix.product_dtype
        if self.kind == "blocks":
            return Blocks(jnp.zeros((k, d, d), dtype))
        if self.kind == "centred":
            return Centred(*(jnp.zeros(shape, dtype) for shape in ((k, d - 1), (k, d - 1), k)))
        if self.kind == "diagonal":
            return Diagonal(jnp.zeros((k, d), problem.dtype))
        return Shared.empty(problem, self.kept_rows)


def best_plan(problem: Problem, kind: str | None = None) -> Plan:
    """The cheapest of all, or of one kind."""
    plans = [Plan(name) for name in KINDS if name != "rows"]
    plans += [Plan("rows", min(rows, problem.rows)) for rows in KEPT_ROWS]
    if kind is None:
        plans = [plan for plan in plans if _suits(problem, plan)]
    else:
        one_of("preconditioner", kind, KINDS)
        if obstacle := _obstacle(problem, kind):
            raise InputError(obstacle)
        plans = [plan for plan in plans if plan.kind == kind]
    return min(plans, key=lambda plan: cost(problem, plan))


def cost(problem: Problem, plan: Plan) -> float:
    """That of a whole fit."""
    m, (k, d), r = problem.rows, problem.shape, plan.kept_rows
    one_pass = m * (2 * k * d + 3 * READING * d + SOFTMAX * k) + BOOKKEEPING * k * d
    slowness = ACCELERATOR_FACTORING if problem.on_accelerator else 1

    def factored_gram(blocks: int, per_cube: float) -> float:
        return LOWER_PART * sample_size(problem, blocks) * d**2 + slowness * per_cube * d**3

    basis, rotation = 0.0, 0
    if plan.kind in ("shared", "rows") and not problem.matrix.uncorrelated:
        turned = k > 1 and not problem.loss.quadratic
        basis = factored_gram(1, CHOLESKY + turned * EIGENVECTORS)
        rotation = d**2
    match plan.kind:
        case "blocks":
            builds = BUILDS * k * factored_gram(k, CHOLESKY)
            solve = 2 * READING * k * d**2
        case "rows":
            rows = k * (r * rotation + 2 * r**2 * d + slowness * SMALL_CHOLESKY * r**3)
            builds = basis + (BUILDS - 1) * rows
            solve = 2 * k * (rotation + READING * r * d)
        case _:
            builds, solve = BUILDS * basis, 2 * k * rotation
    return builds + _steps(problem, plan) * (one_pass + 2 * solve)


def _steps(problem: Problem, plan: Plan) -> float:
    per_class = problem.rows / problem.outputs
    steps = {kind: min(first * math.sqrt(per_class), most) for kind, (first, most) in STEPS.items()}
    if plan.kind == "shared" and problem.loss.quadratic:  # It is then the whole Hessian.
        return steps["blocks"]
    if plan.kind != "rows":
        return steps[plan.kind]
    missed = math.exp(-2 * plan.kept_rows / per_class)
    return steps["blocks"] + missed * (steps["shared"] - steps["blocks"])


def _suits(problem: Problem, plan: Plan) -> bool:
    (k, d), kind = problem.shape, plan.kind
    if _obstacle(problem, kind):
        return False
    if kind in ("blocks", "rows") and problem.loss.quadratic:
        return False
    if kind == "rows" and (k == 1 or problem.rows * (k + d) > MOST_WHOLE_CELLS):
        return False
    if kind in ("shared", "rows") and d > MOST_BASIS_FEATURES and not problem.matrix.uncorrelated:
        return False
    return k * d * (d if kind == "blocks" else plan.kept_rows) <= MOST_STORED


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
