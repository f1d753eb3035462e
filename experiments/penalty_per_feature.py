"""One L2 penalty per feature, tuned by the validation loss's gradient, against a single one."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import softmax_jax as sj
from experiments.common import Finding, main, panels

USEFUL, NOISE, CLASSES = 5, 45, 3


def run(steps: int = 40) -> Finding:
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, USEFUL + NOISE))
    truth = X[:, :USEFUL] @ random.normal(size=(USEFUL, CLASSES)) * 1.5
    y = (truth + random.gumbel(size=truth.shape)).argmax(axis=1)
    train, validation, test = slice(200), slice(200, 1000), slice(1000, None)

    @jax.jit
    def losses(log_l2: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The validation loss and the test loss of the fit under these strengths."""
        penalty = sj.Penalty(l2=jnp.exp(log_l2))
        fit = sj.solve(sj.Problem(X[train], y[train], CLASSES, penalty=penalty))
        each = jax.vmap(sj.cross_entropy)(X @ fit.weights + fit.intercept, y)
        return each[validation].mean(), each[test].mean()

    with jax.enable_x64(True):
        singles = [np.full(X.shape[1], value) for value in np.linspace(-9, 0, 37)]
        log_l2 = min(singles, key=lambda one: losses(one)[0])
        single, optimizer = np.exp(log_l2[0]), optax.adam(0.2)
        state, history = optimizer.init(log_l2), []
        with_gradient = jax.jit(jax.value_and_grad(losses, has_aux=True))
        for _ in range(steps + 1):
            scores, gradient = with_gradient(log_l2)
            history.append(np.array(scores))
            change, state = optimizer.update(gradient, state)
            strengths, log_l2 = np.exp(log_l2), log_l2 + change

    figure, (progress, tuned) = panels("Tuning from the best single penalty", "The tuned penalties")
    progress.plot(history, label=["validation", "test"])
    progress.set(xlabel="steps of Adam", ylabel="loss")
    tuned.semilogy(range(USEFUL), strengths[:USEFUL], "o", ms=4, label="useful")
    tuned.semilogy(range(USEFUL, USEFUL + NOISE), strengths[USEFUL:], "o", ms=4, label="noise")
    tuned.axhline(single, ls=":", c="grey", label="the single penalty")
    tuned.set(xlabel="feature", ylabel="l2")
    return {
        "test_loss": {"single": history[0][1], "per_feature": history[-1][1]},
        "median_l2": {
            "useful": np.median(strengths[:USEFUL]),
            "noise": np.median(strengths[USEFUL:]),
        },
    }, figure


if __name__ == "__main__":
    main(run)
