"""w₀ moves the sigmoid and w₁ steepens it. Two-class softmax is logistic regression, and its
boundary is a line.
"""

import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels


def run() -> Finding:
    figure, (curves, plane) = panels("σ(w₀ + w₁x)", "Two-class softmax: p = 0.1, 0.5, 0.9")
    x, shapes = np.linspace(-6, 6, 1201), []
    for w0, w1 in ((0, 1), (2, 1), (0, 3)):
        p = np.asarray(sj.softmax(np.column_stack([0 * x, w0 + w1 * x])))[:, 1]
        curves.plot(x, p, label=f"w₀ = {w0}, w₁ = {w1}")
        shapes.append(
            {
                "w0": w0,
                "w1": w1,
                "midpoint": np.interp(0.5, p, x),
                "steepest": np.gradient(p, x).max(),
            }
        )
    curves.set(xlabel="x", ylabel="p")

    random = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = random.normal(size=(200, 2)) + np.outer(y, [2, 1])
    logistic = sj.SoftmaxClassifier(l2=0.01, tol=1e-13).fit(X, y)
    softmax = sj.SoftmaxClassifier(l2=0.02, loss="softmax", tol=1e-13).fit(X, y)
    grid = np.stack(np.meshgrid(np.linspace(-3, 5, 200), np.linspace(-3, 4, 200)), axis=-1)
    p = softmax.predict_proba(grid.reshape(-1, 2))[:, 1].reshape(200, 200)
    for label, marker in enumerate("o^"):
        plane.scatter(*X[y == label].T, s=8, marker=marker)
    lines = plane.contour(
        *grid.transpose(2, 0, 1),
        p,
        [0.1, 0.5, 0.9],
        colors="black",
        linestyles=[":", "-", ":"],
        linewidths=1,
    )
    boundary = lines.get_paths()[1].vertices
    length, width = np.linalg.svd(boundary - boundary.mean(axis=0), compute_uv=False)
    difference = np.abs(softmax.predict_proba(X) - logistic.predict_proba(X)).max()
    return {
        "sigmoids": shapes,
        "largest_difference": difference,
        "boundary_bend": width / length,
    }, figure


if __name__ == "__main__":
    main(run)
