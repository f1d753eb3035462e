"""The peers, each at its best."""

import contextlib
import itertools
import math
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import psutil
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model._linear_loss import LinearModelLoss
from threadpoolctl import ThreadpoolController, threadpool_limits

from experiments.benchmarks.harness import Missing, Split, objective, python, timed

THREADS = sorted({1, psutil.cpu_count()})
SAME = 1e-6  # Objectives this close, relatively, are the same.
ENOUGH_ITERATIONS = 10_000  # The default of 100 would stop the peer short of its own tolerance.
TOLERANCES = [10.0**-power for power in range(2, 11)]
PRECISIONS = "float32", "float64"
GLMNET = """
suppressMessages(library(glmnet))
shape <- readBin("shape", "integer", 3)
X <- matrix(readBin("X", "double", shape[1] * shape[2]), shape[1])
y <- factor(readBin("y", "integer", shape[1]))
lambda <- readBin("lambda", "double", shape[3])
seconds <- sapply(list(as(X, "CsparseMatrix"), X), function(Z) system.time(
  fit <<- glmnet(Z, y, family = "multinomial", standardize = FALSE, lambda = lambda,
                 type.multinomial = commandArgs(TRUE)))[["elapsed"]])
writeBin(c(min(seconds), unlist(lapply(coef(fit), as.vector), use.names = FALSE)), "out")
"""
ADELIE = """
import os, time
import adelie, numpy as np
X, y, strengths = (np.load(f"{name}.npy") for name in ("X", "y", "strengths"))
k, began = y.max() + 1, time.perf_counter()
fit = adelie.grpnet(
    np.asfortranarray(X), adelie.glm.multinomial(np.eye(k)[y]), penalty=np.ones(X.shape[1]),
    lmda_path=strengths / k, n_threads=os.cpu_count(), early_exit=False, progress_bar=False)
seconds, W = time.perf_counter() - began, fit.betas.toarray().reshape(len(strengths), -1, k)
np.savez("out.npz", seconds=seconds, found=np.hstack([fit.intercepts[:, None], W]).swapaxes(1, 2))
"""


class Stopped(Exception):
    pass


class Arrival(NamedTuple):
    """When the peer reached an objective, with which settings, and its test accuracy there."""

    seconds: float
    how: str
    accuracy: float = math.nan

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s ({self.how}), accuracy {self.accuracy:.2%}"


def best_threads(work: Callable[[], Any]) -> int:
    """The thread count at which some work is quickest."""

    def seconds(threads: int) -> float:
        with threadpool_limits(threads):
            return timed(work, 3)[0]

    return min(THREADS, key=seconds)


def best_thread_variables(*arguments: object) -> dict[str, str]:
    """The environment with the thread count at which a peer's script is quickest."""
    variables = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"
    choices = [dict.fromkeys(variables, str(count)) for count in THREADS]
    return min(choices, key=lambda threads: python(*arguments, **threads).seconds)


def fastest_setting(X: Any, y: np.ndarray, solver: str = "lbfgs") -> tuple[str, Any]:
    """The precision and thread count at which a solver's passes over this data are quickest."""

    def seconds(setting: tuple[str, Any]) -> float:
        rows, model = X[:20_000].astype(setting[0]), LogisticRegression(solver=solver, max_iter=5)
        with threadpool_limits(setting[1]), warnings.catch_warnings(action="ignore"):
            return timed(lambda: model.fit(rows, y[:20_000]), 3)[0]

    mixed = {"blas": THREADS[-1], "openmp": 1}  # The two pools can get in each other's way.
    return min(itertools.product(PRECISIONS, [*THREADS, mixed]), key=seconds)


def at_its_best(
    data: Split, work: Callable[[Any], Any], solver: str = "lbfgs"
) -> tuple[Callable[[], Any], str]:
    """The peer's work on the training rows at its fastest precision and threads, and those."""
    dtype, threads = fastest_setting(data.X, data.y, solver)
    X, pools = data.X.astype(dtype), ThreadpoolController()  # Finding the pools is not timed.

    def run() -> Any:
        with pools.limit(limits=threads), warnings.catch_warnings(action="ignore"):
            return work(X)

    return run, f"{dtype}, threads: {threads}"


def scikit_learn_to(goal: float, data: Split, l2: float, patience: float) -> Arrival:
    """When scikit-learn's best solver comes within `SAME` of an objective.

    It is stopped at the first iterate that is good enough, which no setting of its `tol` could
    better. A solver is given up on once it is slower than the best so far, or than `patience`.
    """
    X, y = data.X, data.y
    best, began = Arrival(patience, "no solver had arrived"), 0.0

    def watched(evaluate: Callable[..., Any], how: str) -> Callable[..., Any]:
        def call(self: LinearModelLoss, coef: np.ndarray, *args: Any, **kwargs: Any) -> Any:
            nonlocal best, began
            answer, now = evaluate(self, coef, *args, **kwargs), time.perf_counter()
            if now - began > best.seconds:
                raise Stopped
            if (answer[0] if isinstance(answer, tuple) else answer) <= goal * (1 + 3 * SAME):
                weights, intercept = self.weight_intercept(coef)
                weights = np.atleast_2d(weights)
                if objective(weights, intercept, X, y, l2=l2) <= goal * (1 + SAME):
                    best = Arrival(now - began, how, data.accuracy(weights, intercept))
                    raise Stopped
                began += time.perf_counter() - now
            return answer

        return call

    solvers = [("newton-cg", "loss"), ("lbfgs", "loss_gradient")]
    for solver, method in solvers[:: -1 if y.max() > 50 else 1]:  # The likely winner first.
        dtype, threads = fastest_setting(X, y, solver)
        rows, how = X.astype(dtype), f"{solver}, {dtype}, threads: {threads}"
        model = LogisticRegression(C=1 / (l2 * len(y)), solver=solver, tol=1e-12, max_iter=10**5)
        spy = watched(getattr(LinearModelLoss, method), how)
        with (
            mock.patch.object(LinearModelLoss, method, spy),
            threadpool_limits(threads),
            warnings.catch_warnings(action="ignore"),
            contextlib.suppress(Stopped),
        ):
            began = time.perf_counter()
            model.fit(rows, y)
            if (seconds := time.perf_counter() - began) < best.seconds:  # It can do no better.
                above = objective(model.coef_, model.intercept_, X, y, l2=l2) / goal - 1
                accuracy = data.accuracy(model.coef_, model.intercept_)
                best = Arrival(seconds, f"{how}, stopping {above:.0e} above", accuracy)
    return best


def small_scikit_learn_to(goal: float, data: Split, l2: float, patience: float) -> Arrival:
    """The same on small data, where each solver, precision and thread count can be tried in full.

    Watching the iterates would slow such short fits, so each gets the loosest `tol` that will do.
    """
    X, y = data.X, data.y

    def good(model: LogisticRegression) -> bool:
        return objective(model.coef_, model.intercept_, X, y, l2=l2) <= goal * (1 + SAME)

    def arrival(solver: str, dtype: str, threads: int) -> Arrival:
        model = LogisticRegression(C=1 / (l2 * len(y)), solver=solver, max_iter=1000)
        rows = X.astype(dtype)
        with threadpool_limits(threads):
            seconds, _ = loosest(
                lambda tol: model.set_params(tol=tol).fit(rows, y), good, TOLERANCES[2:7], 5
            )
        accuracy = data.accuracy(model.coef_, model.intercept_)
        return Arrival(seconds, f"{solver}, {dtype}, threads: {threads}", accuracy)

    settings = itertools.product(("newton-cholesky", "newton-cg", "lbfgs"), PRECISIONS, THREADS)
    return min(itertools.starmap(arrival, settings))


def loosest(
    run: Callable[[float], Any],
    good: Callable[[Any], bool],
    tolerances: Iterable[float],
    repeats: int = 1,
) -> tuple[float, float]:
    """The time at the first tolerance whose answer is good enough, and that tolerance."""
    with warnings.catch_warnings(action="ignore"):
        for tol in tolerances:
            seconds, answer = timed(lambda tol=tol: run(tol))
            if good(answer):
                return seconds if repeats == 1 else timed(lambda tol=tol: run(tol), repeats)[0], tol
    return math.inf, math.nan


def glmnet_path(
    X: np.ndarray, y: np.ndarray, strengths: list[float], kind: str = "ungrouped"
) -> tuple[float, np.ndarray]:
    """The faster of dense and sparse input, and per strength each class's intercept and weights."""
    if not shutil.which("Rscript"):
        raise Missing("R with glmnet is not installed (Debian: r-cran-glmnet)")
    with tempfile.TemporaryDirectory() as folder:
        arrays = {
            "shape": np.int32([*X.shape, len(strengths)]),
            "X": np.float64(X.T),
            "y": np.int32(y),
            "lambda": np.float64(strengths),
        }
        for name, array in arrays.items():
            array.tofile(Path(folder, name))
        subprocess.run(["Rscript", "-e", GLMNET, kind], cwd=folder, check=True)
        out = np.fromfile(Path(folder, "out"))
    return out[0], out[1:].reshape(-1, len(strengths), X.shape[1] + 1).swapaxes(0, 1)


def adelie_path(X: np.ndarray, y: np.ndarray, strengths: list[float]) -> tuple[float, np.ndarray]:
    """As `glmnet_path`, for the group lasso. adelie needs NumPy 1, and so a Python of its own."""
    if not (interpreter := os.environ.get("SOFTMAX_JAX_ADELIE_PYTHON")):
        raise Missing("set SOFTMAX_JAX_ADELIE_PYTHON to a Python that has adelie")
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"X": np.float64(X), "y": y, "strengths": strengths}.items():
            np.save(Path(folder, f"{name}.npy"), array)
        subprocess.run([interpreter, "-c", ADELIE], cwd=folder, check=True)
        with np.load(Path(folder, "out.npz")) as out:
            return float(out["seconds"]), out["found"]
