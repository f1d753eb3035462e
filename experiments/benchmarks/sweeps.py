"""SGD on MNIST: one run, a batch of 64, and the whole command."""

import functools
import itertools
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import SGDClassifier
from threadpoolctl import threadpool_limits

import softmax_jax as sj
from experiments.benchmarks.harness import (
    Split,
    Usage,
    at_least,
    at_most,
    command,
    images,
    in_turns,
    mnist_source,
    python,
    timed,
)
from experiments.benchmarks.peers import best_threads

RATES, BATCH_SIZES, EPOCHS = np.geomspace(0.01, 1, 64, dtype=np.float32), (50, 100, 500), 10


def numpy_run(
    X: np.ndarray,
    y: np.ndarray,
    lr: float,
    size: int,
    epochs: int,
    validation: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    W, b, random = (
        np.zeros((784, 10), np.float32),
        np.zeros(10, np.float32),
        np.random.default_rng(0),
    )
    for _ in range(epochs):
        for rows in random.permutation(len(X)).reshape(-1, size):
            batch = X[rows]
            Z = batch @ W + b
            Z = np.exp(Z - Z.max(axis=1, keepdims=True))
            Z /= Z.sum(axis=1, keepdims=True)
            Z[np.arange(size), y[rows]] -= 1
            Z *= lr / size
            W -= batch.T @ Z
            b -= Z.sum(axis=0)
        if validation is not None:
            (validation @ W + b).argmax(axis=1)
    return W.T, b


def sweep_rate() -> Iterator[str]:
    """64 learning rates, training only, compiled, against a large float32 product"""
    X, y, _, _ = images(mnist_source())
    side = 3000 if jax.default_backend() == "cpu" else 8192
    A = np.random.default_rng(0).random((side, side), np.float32)
    square, on_device = jax.jit(lambda A: sj.logits(A, A)), jnp.asarray(A)
    products = [lambda: square(on_device)] + [lambda: A @ A] * (jax.default_backend() == "cpu")
    square(on_device).block_until_ready()
    problem = jax.device_put(sj.Problem(X, y, 10))
    for size in (100, 500):
        team = jax.jit(
            jax.vmap(lambda p, lr, size=size: sj.solve(p, sj.SGD(lr, size, 2)).weights, (None, 0))
        )
        team(problem, RATES).block_until_ready()
        rates, peaks = [], []
        for _ in range(7):  # In turns, because a shared machine's speed drifts.
            rates.append(
                4 * X.size * 10 * 64 * 2 / timed(lambda team=team: team(problem, RATES))[0]
            )
            peaks.append(2 * side**3 / min(timed(work)[0] for work in products))
        what = (
            f"batch {size}, {np.median(rates) / 1e9:,.0f} of {np.median(peaks) / 1e9:,.0f} GFLOP/s"
        )
        yield at_least(what, 100 * np.median(np.divide(rates, peaks)), 75, "%")


def single_run() -> Iterator[str]:
    """One run of 10 epochs at batch 100, compiled"""
    X, y, _, _ = images(mnist_source())
    problem = jax.device_put(sj.Problem(X, y, 10))
    sj.solve(problem, sj.SGD()).weights.block_until_ready()
    ours = timed(lambda: sj.solve(problem, sj.SGD()), 3)[0]
    with threadpool_limits(best_threads(lambda: numpy_run(X, y, 0.1, 100, 2))):
        theirs = timed(lambda: numpy_run(X, y, 0.1, 100, EPOCHS), 3)[0]
    yield at_least(f"{ours:.2f} s against NumPy's {theirs:.2f} s", theirs / ours, 1)


def mnist_sweep(*flags: str) -> tuple[Usage, Usage, sj.Result]:
    """The command for 64 learning rates × 3 batch sizes, with an empty cache and then again."""
    grid = "--lr", "0.01:1:64", "--batch-size", ",".join(map(str, BATCH_SIZES))
    with tempfile.TemporaryDirectory() as folder:
        first, again = (
            command("sweep", mnist_source(), *grid, *flags, "--out", out, SOFTMAX_JAX_CACHE=folder)
            for out in (f"{folder}/first", f"{folder}/again")
        )
        return first, again, sj.load_run(f"{folder}/first")


def numpy_loop(data: Split, size: int) -> tuple[float, list[tuple[np.ndarray, np.ndarray]]]:
    """The seconds for 64 learning rates. Each costs the same, so it trains a sample of models."""
    (X, y, validation, _), sample = data, RATES[8::16]
    with threadpool_limits(best_threads(lambda: numpy_run(X, y, 0.1, size, 2))):
        seconds, models = timed(
            lambda: [numpy_run(X, y, lr, size, EPOCHS, validation) for lr in sample]
        )
    return seconds * len(RATES) / len(sample), models


def sweep_command() -> Iterator[str]:
    """64 learning rates × 3 batch sizes × 10 epochs: the whole command"""
    mnist = images(mnist_source())
    data = Split.last_rows(mnist.X, mnist.y, len(mnist.y) // 10)
    X, y = data.X, data.y
    ours, ours_again, whole = mnist_sweep()
    pruned, pruned_again, survivors = mnist_sweep("--prune")
    times, models = zip(*(numpy_loop(data, size) for size in BATCH_SIZES), strict=True)
    winner = max(itertools.chain(*models), key=lambda model: data.accuracy(*model))
    loop = sum(times)
    with warnings.catch_warnings(action="ignore"):
        one = timed(
            lambda: SGDClassifier("log_loss", max_iter=EPOCHS, tol=None, n_jobs=-1).fit(X, y)
        )[0]
    yield f"a NumPy loop: {loop:.0f} s, accuracy {mnist.accuracy(*winner):.2%}"
    yield f"ours: accuracy {1 - whole.test_error:.2%}"
    yield at_least(f"  with an empty cache, {ours.seconds:.1f} s", loop / ours.seconds, 2.5)
    yield at_least(f"  compiled, {ours_again.seconds:.1f} s", loop / ours_again.seconds, None)
    yield at_most("  peak memory", ours.peak_gb, 1.2, " GB")
    yield f"SGDClassifier: {one:.1f} s per trial, against {ours.seconds / 192:.2f} s"
    yield f"with --prune: accuracy {1 - survivors.test_error:.2%}"
    yield at_least(f"  with an empty cache, {pruned.seconds:.1f} s", loop / pruned.seconds, 8)
    yield at_least(f"  compiled, {pruned_again.seconds:.1f} s", loop / pruned_again.seconds, None)
    behind = (survivors.validation_error - whole.validation_error) / whole.standard_error
    errors = f"{survivors.validation_error:.2%} against {whole.validation_error:.2%}"
    yield at_most(f"  its winner's validation error, {errors}", behind, 1, " standard errors")
    yield f"{whole.within_noise} of the 192 settings are within one standard error of the best"


def smoothing_sweep() -> Iterator[str]:
    """16 learning rates × 4 amounts of label smoothing, against 64 rates: 3 epochs, compiled"""
    data = sj.load(mnist_source())
    grids = (
        {"lr": sj.log_range(0.01, 1, 16), "label_smoothing": [0, 0.05, 0.1, 0.2]},
        {"lr": sj.log_range(0.01, 1, 64)},
    )
    runs = [functools.partial(sj.sweep, data, batch_size=100, epochs=3, **grid) for grid in grids]
    smoothed, plain = after_compiling(*(lambda run=run: run().objective for run in runs))
    yield at_most(f"{smoothed:.1f} s against {plain:.1f} s", smoothed / plain, 1.15)


def after_compiling(*works: Callable[[], Any], turns: int = 5) -> list[float]:
    """The median seconds of each, after a turn that compiles."""
    in_turns(works, 1)
    return in_turns(works, turns)


def curves() -> Iterator[str]:
    """100 records of the weights' norm: 64 learning rates, 10 epochs at batch 100, compiled"""
    X, y, _, _ = images(mnist_source())
    X, y, zeros = jax.device_put((X, y, (np.zeros((784, 10), X.dtype), np.zeros(10, X.dtype))))
    record = {"norm": lambda theta: jnp.linalg.norm(theta[0])}

    def trained(**recording: Any) -> Callable[[], Any]:
        team = jax.jit(
            jax.vmap(lambda lr, X, y: sj.train(zeros, X, y, lr=lr, **recording), (0, None, None))
        )
        return lambda: team(RATES, X, y)

    plain, recorded = after_compiling(trained(), trained(record=record, record_at=60), turns=3)
    yield at_most(f"a vmap of train, {recorded:.1f} s against {plain:.1f} s", recorded / plain, 1.1)
    sweep = functools.partial(sj.sweep, sj.load(mnist_source()), lr=RATES, batch_size=100)
    plain, scored, recorded = after_compiling(
        lambda: sweep().objective,
        lambda: sweep(record_at=54).objective,
        lambda: sweep(record_at=54, record=record).objective,
        turns=3,
    )
    yield at_most(f"a sweep, {recorded:.1f} s against {plain:.1f} s", recorded / plain, 1.1)
    yield at_most(
        f"  against its scores alone at those steps, {scored:.1f} s", recorded / scored, 1.1
    )


def digits_demo() -> Iterator[str]:
    """softmax-jax sweep on digits, into a new folder, with its compilation cache filled"""
    with tempfile.TemporaryDirectory() as folder:
        first, *later = (
            command("sweep", "--out", f"{folder}/{i}", SOFTMAX_JAX_CACHE=folder).seconds
            for i in range(4)
        )
    ours, bare = (
        np.median(later),
        np.median([python("-c", "import jax, optax").seconds for _ in range(5)]),
    )
    yield at_most(
        f"{ours:.1f} s ({first:.1f} s the first time) against {bare:.2f} s to import jax and optax",
        ours / bare,
        4,
    )


BENCHMARKS = (sweep_rate, single_run, sweep_command, smoothing_sweep, curves, digits_demo)
