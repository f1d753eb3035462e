"""GD, SGD, momentum, Adam, a schedule, L-BFGS and Newton, by passes over the data and by time."""

import time
import warnings
from collections.abc import Sequence

import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels, unit_rows

# The learning rates suit rows scaled into [−1, 1]. They are not tuned further.
METHODS = {
    "GD, step 1/L": sj.GradientDescent(),
    "SGD": sj.SGD(0.5, 32),
    "momentum": sj.SGD(0.05, 32, optimizer="momentum"),
    "Adam": sj.SGD(0.01, 32, optimizer="adam"),
    "SGD, cosine": sj.SGD(1.0, 32, schedule="cosine"),
    "L-BFGS": sj.LBFGS(),
    "Newton": sj.Newton(),
}


def run(
    data: str = "digits",
    budgets: Sequence[int] = (5, 15, 50),
    methods: Sequence[str] = tuple(METHODS),
) -> Finding:
    X, y = unit_rows(data)
    best = sj.SoftmaxClassifier(l2=1e-3, tol=1e-13).fit(X, y).objective_
    figure, (by_passes, by_time) = panels("By passes", "By time, once compiled")
    excess = {}
    for name in methods:
        points = []
        for steps in budgets:
            solver = METHODS[name]
            if isinstance(solver, sj.SGD):
                model = sj.SoftmaxClassifier(l2=1e-3, solver=solver.replace(epochs=steps))
            else:
                model = sj.SoftmaxClassifier(l2=1e-3, solver=solver, tol=1e-12, max_iter=steps)
            with warnings.catch_warnings(action="ignore"):
                model.fit(X, y)
                began = time.perf_counter()
                model.fit(X, y)
            passes = model.history_[-1].get("passes", steps)
            points.append(
                (passes, time.perf_counter() - began, max(model.objective_ - best, 1e-14))
            )
        passes, seconds, above = np.transpose(points)
        by_passes.semilogy(passes, above, "o-", label=name)
        by_time.loglog(seconds, above, "o-")
        excess[name] = above[-1]
    by_passes.set(xlabel="passes over the data", ylabel="objective above the optimum")
    by_time.set(xlabel="seconds")
    return {"final_excess": excess}, figure


if __name__ == "__main__":
    main(run)
