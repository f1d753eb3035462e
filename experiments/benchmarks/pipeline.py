"""Cross-validation, and reading a large table."""

import functools
import tempfile
import warnings
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import softmax_jax as sj
from experiments.benchmarks.harness import at_least, at_most, command, images, mnist_source, timed
from experiments.benchmarks.peers import THREADS, fastest_setting


def cross_validation() -> Iterator[str]:
    """10 penalties × 5 folds and a refit on the first 10,000 MNIST rows"""
    X, y, X_test, y_test = images(mnist_source(), 10_000)
    Cs, folds = np.geomspace(1e-3, 10, 10), StratifiedKFold(5)
    ours = sj.SoftmaxClassifierCV(l2=1 / (8000 * Cs), cv=folds)
    with warnings.catch_warnings(action="error"):  # A fit that fell short would warn.
        first, later = (timed(lambda: ours.fit(X, y))[0] for _ in range(2))
    times = {}
    for solver, threads, jobs in (
        ("newton-cg", THREADS[-1], 1),
        ("newton-cg", 1, -1),
        ("lbfgs", 1, -1),
    ):
        peer = LogisticRegressionCV(
            Cs=Cs, cv=folds, solver=solver, scoring="neg_log_loss", max_iter=10**4, n_jobs=jobs
        )
        rows = X.astype(fastest_setting(X, y, solver)[0])
        with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
            times[f"{solver}, {'a process per core' if jobs < 0 else 'threads'}"] = timed(
                functools.partial(peer.fit, rows, y)
            )[0]
    yield "LogisticRegressionCV at its default tolerance: " + "; ".join(
        f"{s:.1f} s ({how})" for how, s in times.items()
    )
    yield "accuracies " + " and ".join(
        f"{np.mean(m.predict(X_test) == y_test):.2%}" for m in (ours, peer)
    )
    yield at_least(
        f"compiled, {later:.1f} s (first call {first:.1f} s)",
        min(times.values()) / later,
        8,
    )


def large_csv() -> Iterator[str]:
    """softmax-jax fit on a CSV of 1,000,000 × 50, against one of 100,000 × 50"""
    random, usages = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (100_000, 1_000_000):
            X = random.normal(size=(50, rows)).round(4)
            columns = {f"x{i}": column for i, column in enumerate(X)}
            columns["label"] = np.where(
                X[:5].sum(axis=0) + random.logistic(size=rows) > 0, "yes", "no"
            )
            pyarrow.csv.write_csv(pa.table(columns), f"{folder}/table.csv")
            usages.append(
                command(
                    "fit",
                    f"{folder}/table.csv",
                    "--target",
                    "label",
                    "--out",
                    f"{folder}/{rows}",
                    SOFTMAX_JAX_CACHE=folder,
                )
            )
    small, large = usages
    yield at_most(
        f"{large.seconds:.1f} s against {small.seconds:.1f} s", large.seconds / small.seconds, 12
    )
    yield at_most(
        f"{large.peak_gb:.2f} GB against {small.peak_gb:.2f} GB", large.peak_gb / small.peak_gb, 12
    )


BENCHMARKS = (cross_validation, large_csv)
