"""The variance of a minibatch gradient falls as 1/B."""

import jax
import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels, unit_rows


def run(
    data: str = "digits", sizes: tuple[int, ...] = (1, 4, 16, 64, 256), draws: int = 400
) -> Finding:
    X, y = unit_rows(data)
    random = np.random.default_rng(0)
    theta = random.normal(0, 0.1, (X.shape[1], y.max() + 1))
    gradients = jax.jit(jax.vmap(sj.gradient, (None, 0, 0)))
    full, variances = np.asarray(gradients(theta, X[None], y[None])), []
    for size in sizes:
        rows = random.integers(len(X), size=(draws, size))
        variances.append(
            float(np.sum((np.asarray(gradients(theta, X[rows], y[rows])) - full) ** 2) / draws)
        )

    figure, (ax,) = panels("E‖minibatch gradient − full gradient‖²")
    ax.loglog(sizes, variances, "o", label="measured")
    ax.loglog(sizes, variances[0] / np.array(sizes), ":", color="grey", label="1/B")
    ax.set(xlabel="batch size B", ylabel="variance")
    return {
        "variance": variances,
        "exponent": np.polyfit(np.log(sizes), np.log(variances), 1)[0],
    }, figure


if __name__ == "__main__":
    main(run)
