"""Task, data, model, loss, optimise, choose, test: K-fold against a fixed split, and what refitting
gains.
"""

import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels

WAYS = {
    "fixed split": {"validation_fraction": 0.2, "refit": False},
    "fixed split, refitted": {"validation_fraction": 0.2},
    "5 folds, refitted": {"folds": 5},
}


def run(repeats: int = 60) -> Finding:
    random = np.random.default_rng(0)
    truth = random.normal(0, 0.4, 20)

    def data(rows: int) -> tuple[np.ndarray, np.ndarray]:  # The task: a label from 20 numbers.
        X = random.normal(size=(rows, 20))
        return X, X @ truth + random.logistic(size=rows) > 0

    test, losses, choices = data(5000), {way: [] for way in WAYS}, {way: [] for way in WAYS}
    for _ in range(repeats):
        X, y = data(100)
        for way, options in WAYS.items():  # Model, loss, optimise, choose and test are this call.
            result = sj.cross_validate(X, y, l2=sj.log_range(1e-3, 3, 8), test=test, **options)
            losses[way].append(result.test_loss)
            choices[way].append(np.log10(result.l2))

    figure, axes = panels(f"Test loss over {repeats} training sets", "log₁₀ of the chosen l2")
    for ax, found in zip(axes, (losses, choices), strict=True):
        ax.boxplot(
            list(found.values()),
            tick_labels=[way.replace(", ", ",\n") for way in WAYS],
            showmeans=True,
        )
    return {
        way: {"test_loss": np.mean(losses[way]), "choice_spread": np.std(choices[way])}
        for way in WAYS
    }, figure


if __name__ == "__main__":
    main(run)
