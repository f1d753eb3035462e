"""How far above the optimum is θ? A proof where one exists, and an estimate elsewhere.

Weak duality: for any vectors uᵢ with Σ sᵢuᵢ = 0 and Σ sᵢxᵢⱼuᵢ = 0 for each unpenalised feature j,

    F* ≥ −Σ sᵢ·ℓ*(uᵢ, yᵢ) − R*(−Σ sᵢxᵢᵀuᵢ),

where ℓ* and R* are the convex conjugates of loss and penalty. docs/mathematics.md has the rest.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from softmax_jax.core.block import Block
from softmax_jax.core.curvature import (
    block_hessian,
    hessian,
    hessian_diagonal,
    hessian_times,
    solve_semidefinite,
)
from softmax_jax.core.losses import Outputs, Scalar, Target
from softmax_jax.core.penalty import Penalty, soft_threshold
from softmax_jax.core.problem import Problem, Theta

DENSE_DECREMENT = 1024  # The most unknowns whose decrement comes from the whole Hessian.
CG_STEPS = 100


def certifiable(problem: Problem) -> bool:
    """Whether `distance` is a proof: it takes a penalty, and a loss with a known conjugate."""
    return problem.loss.conjugate is not None and not problem.penalty.absent


def distance(problem: Problem, theta: Theta) -> tuple[Scalar, Scalar]:
    """F(θ), and the duality gap if the problem is `certifiable`, else the Newton decrement."""
    return (duality_gap if certifiable(problem) else newton_decrement)(problem, theta)


def duality_gap(problem: Problem, theta: Theta) -> tuple[Scalar, Scalar]:
    """F(θ) and an upper bound on F(θ) − F*, at any θ.

    The dual point is uᵢ = ∇ℓ(hᵢ) + ∇²ℓ(hᵢ)·dᵢ, where d is the change in outputs under a Newton
    step in the unpenalised unknowns alone. That step is what makes u meet the constraints.
    """
    loss, penalty = problem.loss, problem.theta_penalty
    conjugate, free = loss.conjugate, np.array(penalty.free, int)
    assert conjugate is not None
    W, b = problem.split(theta)
    step = _free_step(problem, theta, free) if len(free) else theta[:, :0]

    def dual_point(h: Outputs, y: Target, d: Outputs) -> tuple[Scalar, Scalar, Outputs]:
        u = loss.gradient(h, y) + loss.hessian_times(h, y, d)
        return loss.value(h, y), conjugate(u, y), u

    def block_part(block: Block) -> tuple[Scalar, Scalar, Theta, Float[Array, " f"]]:
        A = block.columns(jnp.asarray(free))
        change = jnp.matmul(step.astype(A.dtype), A.T, precision="highest")
        values, conjugates, U = block.each(dual_point, block.outputs(W, b), change)
        size = jnp.maximum(jnp.abs(U).max(axis=0), block.share) @ jnp.abs(A)
        return values.sum(), conjugates.sum(), problem.join(*block.pull_back(U)), size

    mean_loss, mean_conjugate, V, size = problem.sum_blocks(block_part)
    objective = mean_loss + penalty.value(theta)
    feasible = jnp.all(
        jnp.abs(penalty.subgradient(theta, V)[:, free]) <= 256 * problem.rounding * size
    )
    # On the free columns V = −∇R, where R* equals the L2 term.
    smooth_part = -mean_conjugate - penalty.smooth_value(_only(theta, free))
    bound = jnp.where(feasible, lower_bound(penalty, smooth_part, V), 0)
    return objective, jnp.maximum(objective - bound, 0) + 4 * problem.rounding * objective


def lower_bound(penalty: Penalty, loss_part: Scalar, V: Theta) -> Scalar:
    """The dual objective, from −Σ sᵢℓ*(uᵢ) and V = Σ sᵢuᵢxᵢ; never below 0, as F is not.

    Where only L1 acts, R* is finite only if |V| ≤ l1, so u shrinks by a factor c until it is. The
    loss part then needs no new pass: ℓ* is convex and ℓ*(0) ≤ 0, so ℓ*(cu) ≤ c·ℓ*(u).
    """
    zero = jnp.zeros(V.shape[1], V.dtype)
    l1, l2 = (
        zero if strength is None else jnp.asarray(strength) for strength in (penalty.l1, penalty.l2)
    )
    V = V.at[:, np.array(penalty.free, int)].set(0)
    too_large = jnp.abs(V) > l1

    def shrunk(where: Array) -> Scalar:
        c = jnp.where(where & too_large, l1 / jnp.abs(V), 1).min()
        excess = jnp.where(where, 0, soft_threshold(c * V, l1) ** 2 / (2 * l2))
        return c * loss_part - excess.sum()

    # With a tiny l2 beside l1, shrinking beats paying for the excess.
    best = shrunk(l2 == 0) if penalty.l1 is None else jnp.fmax(shrunk(l2 == 0), shrunk(zero == 0))
    return jnp.fmax(best, 0)


def gap_hint(problem: Problem, theta: Theta, objective: Scalar, gradient: Theta) -> Scalar:
    """What the duality gap would be if the unpenalised unknowns were optimal. Needs no pass."""
    penalty = problem.theta_penalty
    penalised = theta - _only(theta, np.array(penalty.free, int))
    tangent = objective - penalty.value(penalised) - jnp.sum(penalised * gradient)
    return objective - lower_bound(penalty, tangent, gradient)


def newton_decrement(problem: Problem, theta: Theta) -> tuple[Scalar, Scalar]:
    """F(θ) and ½gᵀH⁻¹g, the fall that a quadratic model predicts: an estimate of F(θ) − F*."""
    penalty = problem.theta_penalty
    mean_loss, gradient = problem.loss_and_gradient(theta)
    g = penalty.steepest(theta, gradient)
    moving = (theta != 0) | (g != 0)
    ridge = problem.ridge()
    if theta.size <= DENSE_DECREMENT:
        H = hessian(problem, theta, jnp.arange(theta.size)) + jnp.diag(ridge.ravel())
        H = jnp.where(moving.ravel() & moving.reshape(-1, 1), H, 0)
        step = solve_semidefinite(H, g.ravel()).reshape(g.shape)
    else:
        diagonal = hessian_diagonal(problem, theta) + ridge
        step, _ = jax.scipy.sparse.linalg.cg(
            lambda v: moving * (hessian_times(problem, theta, v) + (ridge + 1e-10 * diagonal) * v),
            g,
            tol=1e-3,
            maxiter=CG_STEPS,
            M=lambda v: jnp.where(diagonal > 0, v / diagonal, 0),
        )
    objective = mean_loss + penalty.value(theta)
    # A slope without curvature, as on a hinge or far out on a sigmoid, says "not there yet".
    fall = jnp.where(jnp.any((step == 0) & (g != 0)), objective, jnp.abs(jnp.sum(g * step)) / 2)
    return objective, jnp.fmin(fall, objective) + problem.rounding * objective


def _only(theta: Theta, columns: np.ndarray) -> Theta:
    return jnp.where(np.isin(np.arange(theta.shape[1]), columns), theta, 0)


def _free_step(problem: Problem, theta: Theta, free: np.ndarray) -> Float[Array, "k f"]:
    """The Newton step of the objective in the unpenalised columns of θ."""
    W, b = problem.split(theta)
    loss = problem.loss

    def block_part(block: Block) -> tuple[Float[Array, "k f"], Float[Array, "kf kf"]]:
        A, H = block.columns(jnp.asarray(free)), block.outputs(W, b)
        g = jnp.matmul(block.each(loss.gradient, H), A, precision="highest")
        return g, block_hessian(loss, block._replace(X=A), H, jnp.arange(g.size))

    g, H = problem.sum_blocks(block_part)
    step = solve_semidefinite(
        H, -(g + problem.theta_penalty.subgradient(theta, 0 * theta)[:, free]).ravel()
    )
    return step.reshape(problem.outputs, -1)
