"""How far above the optimum is θ? A proof, for any convex loss whose conjugate is known.

Weak duality: for any vectors uᵢ with Σ sᵢuᵢ = 0 and Σ sᵢxᵢⱼuᵢ = 0 for each unpenalised feature j,

    F* ≥ −Σ sᵢ·ℓ*(uᵢ, yᵢ) − R*(−Σ sᵢxᵢᵀuᵢ),

where ℓ* and R* are the convex conjugates of loss and penalty. docs/mathematics.md has the rest.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from softmax_jax.core.curvature import block_hessian, newton_step, shared_weights_hessian
from softmax_jax.core.layout import Theta
from softmax_jax.core.linear_systems import solve_semidefinite
from softmax_jax.core.losses.loss import Loss, Scalar, largest
from softmax_jax.core.matrix.block import Block, Columns
from softmax_jax.core.penalty import Penalty, soft_threshold
from softmax_jax.core.problem import Problem
from softmax_jax.core.softmax import require_shape
from softmax_jax.errors import InputError

# A constraint holds if it is met to this many roundings of the terms that it sums.
ROUNDINGS = 256
STEP_ROUNDINGS = 100  # A step with cancelling terms is larger than the change that it makes.
UNRESOLVED = 1000  # The gap includes this many times the decrease that a step has left.
MOST_CG_STEPS = 500
# The factor c that shrinks u is found by bisection on log(1/c − 1). At these ends c rounds to 1
# and to 0, and after these steps 1 − c is within 2% of the least that will do.
LARGEST_LOG_ODDS, BISECTIONS = 38.0, 12


def certifiable(problem: Problem) -> bool:
    """Whether `duality_gap` applies: the loss and any regulariser must have a conjugate."""
    parts = problem.loss, problem.penalty.regulariser
    return all(part is None or part.conjugate is not None for part in parts)


def duality_gap(problem: Problem, theta: Theta) -> tuple[Scalar, Scalar]:
    """The objective at θ, and a proved bound on how far that is above the optimum.

    θ must lie within any bounds, but need not be near the optimum.

    The dual point is uᵢ = ∇ℓ(hᵢ) + ∇²ℓ(hᵢ)·dᵢ, where d is the change in outputs under a Newton
    step in the unpenalised unknowns alone. That step is what makes u meet the constraints.
    """
    loss = problem.loss
    penalty = problem.theta_penalty
    free = _free_columns(problem)
    require_shape("θ, with a row per output and the intercept last,", theta, problem.shape)
    if not certifiable(problem):
        raise InputError("A duality gap needs the conjugates of the loss and of any regulariser.")
    elastic_net, conjugate = penalty.elastic_net, loss.conjugate_of
    m, step = problem.real_rows, _free_step(problem, theta)

    def block_part(block: Block, H: Columns) -> tuple[Array, Theta, Float[Array, "1 f"]]:
        free_part = _free_features(problem, block)
        change = free_part.changes(*problem.split(step))
        U = _dual_points(loss, block, H, change)
        # ℓ*(0) is minus the lowest loss, so a stated lower bound spares its computation.
        if loss.lower_bound is None:
            at_zero = block.by_columns(loss, loss.conjugate, conjugate, jnp.zeros_like(U))
        else:
            at_zero = jnp.full(len(block.share), -loss.lower_bound, H.dtype)
        conjugates = jnp.stack([block.by_columns(loss, loss.conjugate, conjugate, U), at_zero])
        sums = jnp.vstack([block.losses(loss, H), block.weighted(conjugates)])
        U = block.weighted(U)
        if block.offset is not None:  # Moving h by c lowers ℓ*(u) by u·c.
            sums = sums.at[1].add(-jnp.sum(U * block.offset.astype(U.dtype), axis=0))
        sizes = jnp.abs(U).max(axis=0, keepdims=True)
        if loss.quadratic:
            # A row with a column to itself has u = 0, but for the rounding of the step. Another
            # loss cannot be granted that: on its plateau, this rounding could hide the slope.
            rounded = STEP_ROUNDINGS * abs(jnp.where(block.share > 0, change, 0)).max()
            sizes = jnp.maximum(sizes, (block.share * rounded).astype(sizes.dtype))
        squares = problem.pull_back(free_part, (sizes * m) ** 2, squared=True)
        return sums.sum(axis=1), problem.pull_back(block, U), squares

    (mean_loss, mean_conjugate, conjugate_at_zero), V, squares = problem.sum_at(theta, block_part)
    if problem.origin is not None:
        mean_conjugate -= jnp.sum(V * jnp.asarray(problem.origin, V.dtype))
    objective = mean_loss + penalty.value(theta)
    slope = elastic_net.subgradient(theta, V)
    residual, size = slope[:, free], jnp.sqrt(squares / m)
    balanced = jnp.isfinite(size) & (abs(residual) <= ROUNDINGS * problem.rounding * size)
    # A weight on its bound needs no balance, because it can move only uphill.
    feasible = jnp.all(balanced | penalty.blocked(theta, slope)[:, free])
    # u = 0 is always feasible. It gives the mean of the lowest loss that each row could have.
    floor = jnp.fmax(-conjugate_at_zero, -jnp.inf)  # NaN becomes −inf, which bounds nothing.
    loss_part = jnp.sum(residual * theta[:, free]) - mean_conjugate
    if penalty.absent:
        # Along columns that nearly cancel, the step stops short and leaves a residual. The
        # objective could still decrease by many times the product of that step and residual.
        remaining = abs(jnp.sum(residual * problem.without_shift(step)))
        bound = jnp.fmax(loss_part - UNRESOLVED * remaining, floor)
    elif penalty.regulariser is not None:
        bound = _bound_with_regulariser(penalty, theta, loss_part, V, floor)
        lowest_penalty = -penalty.regulariser_conjugate(jnp.zeros_like(V))  # It may be below 0.
        floor = jnp.fmax(floor + lowest_penalty, -jnp.inf)
        bound = jnp.fmax(bound, floor)
    else:  # On the free columns V = −∇R, where R* equals the L2 term.
        bound = lower_bound(penalty, loss_part - penalty.smooth_value(_only(theta, free)), V, floor)
    gap = jnp.maximum(objective - jnp.where(feasible, bound, floor), 0)
    return objective, gap + 4 * problem.rounding * abs(objective)


def least_loss(problem: Problem) -> Scalar:
    """The mean of the lowest loss that each row could have, if the loss has a conjugate."""
    zero, theta = jnp.zeros(problem.outputs, problem.dtype), jnp.zeros(problem.shape, problem.dtype)
    return -problem.mean(lambda _, y: problem.loss.conjugate_of(zero, y), theta)


def lower_bound(penalty: Penalty, loss_part: Scalar, V: Theta, floor: Scalar | float) -> Scalar:
    """The dual objective, from −Σ sᵢℓ*(uᵢ) and V = Σ sᵢuᵢxᵢ; never below its `floor` at u = 0.

    Where only L1 acts, R* is finite only if |V| ≤ l1, so u shrinks by a factor c until it is. The
    loss part then needs no new pass: ℓ* is convex, so ℓ*(cu) ≤ c·ℓ*(u) + (1 − c)·ℓ*(0).
    """
    zero = jnp.zeros(V.shape[1], V.dtype)
    l1, l2 = (
        zero if strength is None else jnp.asarray(strength) for strength in (penalty.l1, penalty.l2)
    )
    V = V.at[:, np.array(penalty.free, int)].set(0)
    low, high = (side.at[:, np.array(penalty.free, int)].set(0) for side in penalty.limits(V))
    too_large = (jnp.abs(V) > l1) & jnp.isinf(jnp.where(V > 0, low, high))

    def shrunk(where: Array) -> Scalar:
        """The bound if the L2 term is ignored in some columns."""
        c = jnp.where(where & too_large, l1 / jnp.abs(V), 1).min()
        pull, ridge = soft_threshold(-c * V, l1), jnp.where(where, 0, l2)
        # The weights at which the penalty's conjugate is attained.
        best = jnp.clip(jnp.where((pull == 0) | where & too_large, 0, pull / ridge), low, high)
        excess = -c * V * best - l1 * jnp.abs(best) - ridge * best * best / 2
        return c * loss_part + jnp.where(c < 1, (1 - c) * floor, 0) - excess.sum()

    # With a tiny l2 beside l1, shrinking beats paying for the excess.
    best = shrunk(l2 == 0) if penalty.l1 is None else jnp.fmax(shrunk(l2 == 0), shrunk(zero == 0))
    return jnp.fmax(best, floor)


def _bound_with_regulariser(
    penalty: Penalty, theta: Theta, loss_part: Scalar, V: Theta, floor: Scalar
) -> Scalar:
    """As `lower_bound`, for a penalty that is the sum of the elastic net E and a regulariser R.

    (E + R)*(−V) ≤ E*(A) + R*(−V − A) for any A. With a subgradient of E at θ as A, the two sides
    meet at the optimum. As before, u shrinks by a factor c until R* is finite.
    """
    ridge = Penalty(l2=penalty.l2)
    rest = -ridge.smooth_gradient(theta, V)
    if penalty.l1 is not None:  # E* is the same wherever the L1 term's share is within ±l1.
        l1 = jnp.asarray(penalty.l1)
        rest -= jnp.clip(-penalty.smooth_gradient(theta, V), -l1, l1)

    def halve(_: Array, ends: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        outside, inside = ends
        middle = (outside + inside) / 2
        finite = jnp.isfinite(penalty.regulariser_conjugate(jax.nn.sigmoid(-middle) * rest))
        return jnp.where(finite, outside, middle), jnp.where(finite, middle, inside)

    end = jnp.asarray(LARGEST_LOG_ODDS, V.dtype)
    c = jax.nn.sigmoid(-jax.lax.fori_loop(0, BISECTIONS, halve, (-end, end))[1])
    conjugates = c * c * ridge.smooth_value(theta) + penalty.regulariser_conjugate(c * rest)
    return c * loss_part + jnp.where(c < 1, (1 - c) * floor, 0) - conjugates


def gap_hint(problem: Problem, theta: Theta, objective: Scalar, gradient: Theta) -> Scalar:
    """What the duality gap would be if the unpenalised unknowns were optimal. Needs no pass."""
    penalty = problem.theta_penalty
    if not penalty.has_kinks:  # It is then ‖∇F‖²/(2·l2).
        ridge = jnp.asarray(penalty.l2).at[np.array(penalty.free, int)].set(0)
        return jnp.sum(
            penalty.smooth_gradient(theta, gradient) ** 2 * jnp.where(ridge > 0, 0.5 / ridge, 0)
        )
    penalised = theta - _only(theta, np.array(penalty.free, int))
    tangent = objective - penalty.value(penalised) - jnp.sum(penalised * gradient)
    guessed_floor = jnp.minimum(2 * objective, 0)  # The true one would take a pass.
    return objective - lower_bound(penalty, tangent, gradient, guessed_floor)


def _dual_points(loss: Loss, block: Block, H: Columns, change: Columns) -> Columns:
    """∇ℓ + ∇²ℓ·d for each row, computed accurately enough for a row with huge features."""
    slopes = functools.partial(block.by_columns, loss, loss.grad, loss.gradient)
    slope, bend = jax.jvp(slopes, (H,), (change,))
    U = slope + bend
    if loss.target != "real":
        # A probability a hair below 0 would pass as rounding, yet could balance a huge feature.
        crossed = jnp.sign(U) == -jnp.sign(slope)
        U = jnp.where(crossed & (abs(U) <= 2 * jnp.finfo(U.dtype).eps), 0, U)
    return _summing_to_zero(loss, H, U)


def _summing_to_zero(loss: Loss, H: Columns, U: Columns) -> Columns:
    """Recover the likeliest class's entry of z − e_y from the others, as all sum to 0."""
    if not loss.shift_invariant:
        return U
    is_likeliest = jnp.arange(len(H), dtype=jnp.int32)[:, None] == largest(H)
    return jnp.where(is_likeliest, U - U.sum(axis=0), U)


def _free_columns(problem: Problem) -> Any:
    """An index of the columns of θ that no penalty bounds."""
    return slice(None) if problem.penalty.absent else np.array(problem.theta_penalty.free, int)


def _free_features(problem: Problem, block: Block) -> Block:
    """The block without its penalised features."""
    if problem.penalty.absent:
        return block
    free = [column for column in problem.theta_penalty.free if column < problem.features]
    return block._replace(X=block.columns(jnp.array(free, int)))


def _only(theta: Theta, columns: np.ndarray) -> Theta:
    return jnp.where(np.isin(np.arange(theta.shape[1]), columns), theta, 0)


def _free_step(problem: Problem, theta: Theta) -> Float[Array, "k f"]:
    """The Newton step of the objective in the unpenalised entries that no bound blocks."""
    loss = problem.loss
    penalty = problem.theta_penalty
    free = _free_columns(problem)

    def gradient(block: Block, H: Columns) -> Float[Array, "k f"]:
        slopes = _summing_to_zero(loss, H, block.slopes(loss, H))
        return problem.pull_back(_free_features(problem, block), slopes)

    def gradient_and_hessian(block: Block, H: Columns) -> tuple[Array, Float[Array, "kf kf"]]:
        g = gradient(block, H)
        if problem.shared_weights:
            return g, shared_weights_hessian(problem, block, H, jnp.asarray(free))
        columns = block._replace(X=block.columns(jnp.asarray(free)))
        return g, block_hessian(loss, columns, H, jnp.arange(g.size))

    if problem.penalty.absent:
        value, g = problem.sum_at(
            theta, lambda block, H: (block.losses(loss, H).sum(), gradient(block, H))
        )
        accuracy = ROUNDINGS / 8 * problem.rounding * jnp.sqrt(abs(value))
        moving = None if penalty.bounds is None else ~penalty.blocked(theta, g)
        return newton_step(problem, theta, g, MOST_CG_STEPS, accuracy=accuracy, moving=moving)[0]
    if not len(free):
        return theta[:, :0]
    g, H = problem.sum_at(theta, gradient_and_hessian)
    g += penalty.elastic_net.subgradient(theta, 0 * theta)[:, free]
    if penalty.bounds is not None:
        moving = ~penalty.blocked(theta, jnp.zeros_like(theta).at[:, free].set(g))[:, free].ravel()
        H = jnp.where(moving & moving[:, None], H, 0)
    return solve_semidefinite(H, -g.ravel()).reshape(g.shape)
