"""Gradient descent with step 1/L reaches ‖∇f‖² ≤ ε within 2L(f(w₀) − f*)/ε steps."""

import jax
import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels, unit_rows


def run(data: str = "digits", steps: int = 5000, l2: float = 1e-3) -> Finding:
    X, y = unit_rows(data)
    k = int(y.max()) + 1
    L = np.linalg.eigvalsh(X.T @ X / len(X))[-1] / 2 + l2
    excess = np.log(k) - sj.fit(X, y, l2=l2, intercept=False).objective

    def step(theta: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        slope = sj.gradient(theta, X, y) + l2 * theta
        return theta - slope / L, (slope**2).sum()

    squares = np.asarray(jax.lax.scan(step, jax.numpy.zeros((X.shape[1], k)), length=steps)[1])
    epsilons = np.geomspace(squares[0] / 2, squares.min(), 12).astype(squares.dtype)
    needed, bound = [int(np.argmax(squares <= e)) for e in epsilons], 2 * L * excess / epsilons

    figure, (ax,) = panels("Steps until ‖∇f‖² ≤ ε")
    ax.loglog(epsilons, bound, ":", color="grey", label="2L(f(w₀) − f*)/ε")
    ax.loglog(epsilons, needed, "o-", label="measured")
    ax.set(xlabel="ε", ylabel="steps")
    return {"L": L, "epsilon": epsilons, "steps": needed, "bound": bound}, figure


if __name__ == "__main__":
    main(run)
