"""Subgradient steps must decay, and do not descend. Proximal and coordinate steps do, and make
zeros.
"""

import warnings

import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels

SOLVERS = {
    "subgradient, constant": sj.Subgradient(decay=0.0),
    "subgradient, decaying": sj.Subgradient(decay=0.5),
    "proximal gradient": "prox",
    "coordinate descent": "cd",
}


def run(steps: int = 2000) -> Finding:
    random = np.random.default_rng(0)
    X = random.normal(size=(100, 30)) + 0.5 * random.normal(size=(100, 1))
    y = X[:, :5] @ [3, -2, 2, -1, 1] + random.normal(size=100)
    best = sj.LinearRegressor(l1=0.2, tol=1e-13).fit(X, y).objective_

    figure, (descent, path) = panels("Each iterate's objective", "The path")
    numbers = {}
    for name, solver in SOLVERS.items():
        with warnings.catch_warnings(action="ignore"):
            model = sj.LinearRegressor(l1=0.2, solver=solver, tol=1e-10, max_iter=steps).fit(X, y)
        above = np.array([row["objective"] for row in model.history_]) - best
        descent.loglog(
            np.arange(len(above)) + 1,
            np.maximum(above, 1e-12),
            "-" if len(above) > 9 else "o-",
            lw=1,
            label=name,
        )
        numbers[name] = {
            "last_excess": above[-1],
            "rises": int(np.sum(np.diff(above) > 1e-12)),
            "zeros": int(np.sum(model.coef_ == 0)),
        }
    descent.set(xlabel="step", ylabel="above the optimum")
    models = sj.LinearRegressor().path(X, y, count=40)
    strengths, coefficients = (
        [model.l1 for model in models],
        np.array([model.coef_ for model in models]),
    )
    path.semilogx(strengths, coefficients[:, 5:], color="lightgrey")
    path.semilogx(strengths, coefficients[:, :5])
    path.set(xlabel="l1", ylabel="coefficient (grey: truly 0)")
    return numbers | {"non_zero_along_path": np.count_nonzero(coefficients, axis=1)}, figure


if __name__ == "__main__":
    main(run)
