"""Polynomial features bend the boundary. Training error keeps falling with the degree; validation
error turns.
"""

import warnings

import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels


def disc(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (rows, 2))
    return X, (X**2).sum(axis=1) + random.normal(0, 0.2, rows) < 0.6


def run(degrees: tuple[int, ...] = (1, 2, 6, 20)) -> Finding:
    X, y = disc(200, 0)
    figure, axes = panels(*(f"Degree {degree}" for degree in degrees), "Error")
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 200)] * 2), axis=-1)
    errors = {"train_error": [], "validation_error": []}
    for ax, degree in zip(axes, degrees, strict=False):
        with warnings.catch_warnings(action="ignore"):
            result = sj.fit(
                X, y, degree=degree, l2=1e-9, standardize=True, validation=disc(2000, 1)
            )
        ax.contourf(
            *grid.transpose(2, 0, 1),
            result.model.predict(grid.reshape(-1, 2)).reshape(200, 200),
            [-1, 0.5, 2],
            colors=sj.COLOURS[:2],
            alpha=0.2,
        )
        for label, marker in enumerate("o^"):
            ax.scatter(*X[y == label].T, s=8, marker=marker)
        for key, values in errors.items():
            values.append(result.summary[key])
    for key, values in errors.items():
        axes[-1].plot(list(map(str, degrees)), values, "o-", label=key.removesuffix("_error"))
    axes[-1].set(xlabel="degree")
    return {"degree": degrees, **errors}, figure


if __name__ == "__main__":
    main(run)
