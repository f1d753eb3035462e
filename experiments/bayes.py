"""Counting and maximum likelihood both approach the Bayes error. The model with fewer numbers does
so first.
"""

import itertools

import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels

# Eight fair coins, and a label whose true probabilities are a softmax of them.
CELLS = np.array(list(itertools.product((0.0, 1.0), repeat=8)))
TRUTH = np.exp((CELLS - 0.5) @ np.random.default_rng(0).normal(size=(8, 3)))
TRUTH /= TRUTH.sum(axis=1, keepdims=True)


def run(
    sizes: tuple[int, ...] = (100, 300, 1000, 3000, 10_000, 100_000), repeats: int = 10
) -> Finding:
    random, X, y = np.random.default_rng(1), np.repeat(CELLS, 3, axis=0), np.tile(np.arange(3), 256)
    errors = {"counting": [], "maximum likelihood": []}
    for size in sizes:
        # A sample is a count per cell and label. A slight penalty rules out separation.
        samples = random.multinomial(size, TRUTH.ravel() / 256, repeats) + 1e-9
        for name, model in zip(
            errors, (sj.CountingClassifier(), sj.SoftmaxClassifier(l2=1e-6)), strict=True
        ):
            guesses = [model.fit(X, y, counts).predict(CELLS) for counts in samples]
            errors[name].append(1 - np.mean([TRUTH[np.arange(256), guess] for guess in guesses]))
    least = 1 - TRUTH.max(axis=1).mean()

    figure, (ax,) = panels("Exact error of the learned rule")
    for name, values in errors.items():
        ax.semilogx(sizes, values, "o-", label=name)
    ax.axhline(least, color="grey", linestyle=":", label="Bayes error")
    ax.set(xlabel="training rows", ylabel="error")
    return {"bayes_error": least, **errors}, figure


if __name__ == "__main__":
    main(run)
