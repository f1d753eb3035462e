"""On separable data ‖w‖ grows without bound, and a penalty stops it."""

import jax
import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels

X, Y = np.array([[-2.0], [-1.0], [1.0], [2.0]]), np.array([0, 0, 1, 1])


@jax.jit
def norms(l2: float) -> jax.Array:
    def step(theta: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        return sj.update(theta, X, Y, 0.5) - 0.5 * l2 * theta, jax.numpy.linalg.norm(theta)

    return jax.lax.scan(step, jax.numpy.zeros((1, 2)), length=100_001)[1]


def run() -> Finding:
    figure, (ax,) = panels("Gradient descent on four separable points")
    numbers = {}
    for l2 in (0.0, 0.001, 0.01):
        lengths = np.asarray(norms(l2))
        ax.semilogx(np.arange(1, len(lengths)), lengths[1:], label=f"l2 = {l2:g}")
        numbers[f"{l2:g}"] = {
            "norm_at_powers_of_ten": lengths[10 ** np.arange(6)],
            "status": sj.fit(X, Y, l2=l2).status,
        }
    ax.set(xlabel="step", ylabel="‖w‖")
    return numbers, figure


if __name__ == "__main__":
    main(run)
