"""Whether blocked or direct steps are faster, and with which blocks.

Costs are per row of data, in multiplications of a large matrix product. The choice depends on
shapes alone and never on a timing, so a run is repeatable.
"""

from typing import NamedTuple

import jax.numpy as jnp

from softmax_jax.core.problem import Problem
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.stochastic.blocked import BlockedSGD
from softmax_jax.solvers.stochastic.sgd import SGD

LEAST_GAIN = 1.15  # Blocked steps take longer to compile.
SPARSE_PASSES = 6  # A sparse product scales and transposes all the weights that it reads or writes.
NARROW_PRODUCT = 2  # A product with a few rows costs so many times its multiplications.


class Device(NamedTuple):
    """What the costs depend on.

    Attributes:
        block_rows: The sizes of block to choose from.
        part_rows: A block of many small minibatches is taken in parts of this size.
        per_weight: The cost of reading a weight for the outputs and then updating it.
        per_step: What a blocked step costs more than a direct one, whatever its size.
    """

    block_rows: tuple[int, ...]
    part_rows: int
    per_weight: float
    per_step: float


PROCESSOR = Device((16, 32, 64, 128, 256), part_rows=16, per_weight=16, per_step=2e4)
# These are from a card's data sheet and not from timings: 30 TFLOP/s, 3 TB/s, and 3 µs a kernel.
ACCELERATOR = Device((128, 256, 512, 1024), part_rows=1024, per_weight=60, per_step=5e7)


def may_block(solver: Solver, problem: Problem) -> bool:
    """Whether the steps are linear in the gradients, and small enough to share a block."""
    if not (isinstance(solver, SGD) and solver.linear_parts and solver.batches_at_once == 1):
        return False
    penalty = problem.penalty
    is_linear = not penalty.has_kinks and penalty.regulariser is None
    is_linear &= penalty.l2 is None or jnp.ndim(penalty.l2) == 0
    is_plain = problem.mesh is None and not problem.autodiff
    is_plain &= problem.dtype == problem.matrix.product_dtype
    return is_linear and is_plain and bool(_choices(solver, problem))


def fastest(solver: Solver, problem: Problem, trials: int) -> Solver:
    """The solver or its blocked form, for so many trials that share their minibatches."""
    if not may_block(solver, problem):
        return solver
    assert isinstance(solver, SGD)
    costs = {own: _cost(solver, problem, trials, own) for own in _choices(solver, problem)}
    levels = min(costs, key=costs.__getitem__)
    if LEAST_GAIN * costs[levels] > _direct_cost(solver, problem, trials):
        return solver
    return BlockedSGD(**vars(solver), levels=levels)


def _device(problem: Problem) -> Device:
    return ACCELERATOR if problem.on_accelerator else PROCESSOR


def _choices(solver: SGD, problem: Problem) -> list[tuple[int, ...]]:
    """The levels of each block that holds several minibatches and fits in the data."""
    device, size = _device(problem), solver.rows_per_update(problem)
    per_part, found = device.part_rows // size, list[tuple[int, ...]]()
    for rows in device.block_rows:
        count = min(rows, problem.rows) // size
        if per_part > 1 and count > 2 * device.part_rows:
            found.append((count - count % per_part, per_part))
        elif count > 1:
            found.append((count,))
    return found


def _direct_cost(solver: SGD, problem: Problem, trials: int) -> float:
    size, parts = solver.rows_per_update(problem), solver.linear_parts
    products, per_weight = _weight_costs(problem)
    if size == 1 and not problem.matrix.sparse:  # The compiler fuses that product with the update.
        per_weight /= 3
    weights = trials * problem.shape[0] * problem.features
    return weights * (products + per_weight * (1 + parts) / 2 / size)


def _cost(solver: SGD, problem: Problem, trials: int, levels: tuple[int, ...]) -> float:
    """The products with the weights, the Gram matrix, and the steps within a block."""
    size, parts = solver.rows_per_update(problem), solver.linear_parts
    products, per_weight = _weight_costs(problem)
    outputs, rows = parts * trials * problem.shape[0], levels[0] * size
    gram: float = NARROW_PRODUCT * rows
    if problem.matrix.sparse:  # The rows are made dense, which must not outgrow the weights.
        gram = per_weight if rows <= 2 * outputs else jnp.inf
    within = outputs * (rows + (NARROW_PRODUCT - 1) * levels[-1] * size)
    with_features = outputs * (products + per_weight / rows) + gram
    return problem.features * with_features + within + _device(problem).per_step / size


def _weight_costs(problem: Problem) -> tuple[float, float]:
    """What a weight costs for each row, and for each time that it is read and written."""
    per_weight = _device(problem).per_weight
    return (0, SPARSE_PASSES * per_weight) if problem.matrix.sparse else (2, per_weight)
