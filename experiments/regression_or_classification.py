"""Squared loss on labels is dragged by far-away points, and logistic loss is not. Binning a number
loses information.
"""

import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels


def run(bins: tuple[int, ...] = (2, 4, 8, 16, 32)) -> Finding:
    random = np.random.default_rng(0)
    figure, (labels, binned) = panels(
        "Far-away points that are clearly right", "A continuous target, binned"
    )
    y = np.r_[np.arange(180) % 2, np.ones(20, int)]
    x = (2 * y - 1 + random.normal(0, 0.6, 200) + 14 * (np.arange(200) >= 180))[:, None]
    line, sigmoid = sj.LinearRegressor().fit(x, y), sj.SoftmaxClassifier(l2=1e-4).fit(x, y)
    grid = np.linspace(-3, 17, 400)[:, None]
    labels.scatter(x, y, s=6, color="grey")
    labels.plot(grid, line.predict(grid), label="squared loss")
    labels.plot(grid, sigmoid.predict_proba(grid)[:, 1], label="logistic loss")
    labels.set(xlabel="x", ylabel="y")
    errors = {
        "squared_error_rate": np.mean((line.predict(x) > 0.5) != y),
        "logistic_error_rate": 1 - sigmoid.score(x, y),
    }

    x, fresh = random.normal(size=(200, 1)), random.normal(size=(5000, 1))
    t, truth = (2 * v[:, 0] + random.normal(0, 0.5, len(v)) for v in (x, fresh))
    regression, by_bins = np.mean((sj.LinearRegressor().fit(x, t).predict(fresh) - truth) ** 2), []
    for count in bins:
        classes = np.argsort(np.argsort(t)) * count // len(t)
        centres = np.bincount(classes, t) / np.bincount(classes)
        by_bins.append(
            np.mean((centres[sj.SoftmaxClassifier().fit(x, classes).predict(fresh)] - truth) ** 2)
        )
    binned.plot(list(map(str, bins)), by_bins, "o-", label="mean of the predicted bin")
    binned.axhline(regression, color="grey", linestyle=":", label="regression")
    binned.set(xlabel="bins", ylabel="test MSE", ylim=0)
    return errors | {"regression_mse": regression, "binned_mse": by_bins}, figure


if __name__ == "__main__":
    main(run)
