"""Parts as a user would write them, and NumPy answers to compare them with."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy

import softmax_jax as sj

POISSON = sj.Loss(
    lambda h, y: jnp.sum(jnp.exp(h) - y * h),
    target="real",
    conjugate=lambda u, y: jnp.sum(jnp.where(u < -y, jnp.inf, xlogy(u + y, u + y) - u - y)),
    predict=jnp.exp,
    likelihood=True,
    name="poisson",
)


def shrink_singular_values(W, step):
    U, s, Vt = jnp.linalg.svd(W, full_matrices=False)
    return U * jnp.maximum(s - step, 0) @ Vt


NUCLEAR = sj.Regulariser(
    lambda W: jnp.linalg.norm(W, "nuc"),
    shrink_singular_values,
    lambda V: jnp.where(jnp.linalg.norm(V, 2) <= 1, 0, jnp.inf),
)
# The two ends of the elastic net, through the door that is open to users.
LASSO = sj.Regulariser(
    lambda W: abs(W).sum(),
    lambda W, step: W - jnp.clip(W, -step, step),
    lambda V: jnp.where(abs(V).max() <= 1, 0, jnp.inf),
)
RIDGE = sj.Regulariser(lambda W: jnp.sum(W * W) / 2, conjugate=lambda V: jnp.sum(V * V) / 2)


class SVRG(sj.StochasticSolver):
    """With `trust` 0 it is plain SGD."""

    trust: float = 1.0
    name = "svrg"

    def step(self, problem, state):
        anchor, penalty = state.theta, problem.theta_penalty
        full = problem.loss_and_gradient(anchor)[1]

        def update(theta, batch):
            slope = batch.gradient(theta) + self.trust * (full - batch.gradient(anchor))
            return penalty.prox(theta - self.lr * penalty.smooth_gradient(theta, slope), self.lr)

        return state.replace(theta=self.epoch(problem, state, update, anchor))


def focal(h, y, gamma):
    loss = sj.cross_entropy(h, y)
    return (1 - jnp.exp(-loss) + 1e-9) ** gamma * loss


def counts_for(X, seed=0):
    return np.random.default_rng(seed).poisson(np.exp(1.5 + 0.5 * X[:, 0])).astype(float)
