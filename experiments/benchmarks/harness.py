"""Clocks, memory gauges, verdicts, and the data that several benchmarks share."""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp

import softmax_jax as sj
from softmax_jax.runtime.cache import cache_folder
from softmax_jax.runtime.compilation import forget_programs

FASHION_MNIST = Path(
    os.environ.get("SOFTMAX_JAX_FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
)


class Missing(Exception):
    """A data set or a peer that this machine lacks."""


class Usage(NamedTuple):
    seconds: float
    peak_gb: float
    anonymous_gb: float
    output: str


class Split(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray

    @classmethod
    def last_rows(cls, X: Any, y: np.ndarray, count: int) -> "Split":
        """With so many of the last rows to test on."""
        return cls(X[:-count], y[:-count], X[-count:], y[-count:])

    def accuracy(self, coef: np.ndarray, intercept: np.ndarray) -> float:
        """That of a classifier on the test rows."""
        H = self.X_test @ np.transpose(coef) + intercept
        return float(np.mean((H[:, 0] > 0 if len(coef) == 1 else H.argmax(axis=1)) == self.y_test))


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median time, and the last result."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def forget_compiled() -> None:
    """Make the next call a first call, given that the cache on disk is off."""
    jax.clear_caches()
    forget_programs()


def in_turns(contestants: Sequence[Callable[[], Any]], turns: int) -> list[float]:
    """Each one's median time. They take turns, so that a drift in the machine's speed hits all."""
    seconds = [[timed(work)[0] for work in contestants] for _ in range(turns)]
    return np.median(seconds, axis=0).tolist()


def python(*arguments: object, **environment: str) -> Usage:
    """Run Python in a process of its own, and watch its memory (on Linux)."""
    began, peaks = time.perf_counter(), [0.0, 0.0]
    command = [sys.executable, *map(str, arguments)]
    if "SOFTMAX_JAX_CACHE" in environment:
        environment = {"SOFTMAX_JAX_PROGRAM_CACHE": ""} | environment
    with subprocess.Popen(
        command,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment,  # As once installed.
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        while True:
            with contextlib.suppress(OSError, TypeError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                now = [
                    int(re.search(rf"{key}:\s*(\d+)", status)[1]) * 1024 / 1e9
                    for key in ("VmHWM", "RssAnon")
                ]
                peaks = list(map(max, peaks, now))
            with contextlib.suppress(subprocess.TimeoutExpired):
                output = process.communicate(timeout=0.05)[0]
                break
    if process.returncode:
        raise RuntimeError(output)
    return Usage(time.perf_counter() - began, *peaks, output)


def command(*arguments: object, **environment: str) -> Usage:
    """Run softmax-jax."""
    return python("-m", "softmax_jax", *arguments, **environment)


def at_least(what: str, value: float, target: float | None, unit: str = "×") -> str:
    if target is None:
        return f"{what}: {value:.3g}{unit}"
    return (
        f"{what}: {value:.3g}{unit} (target ≥ {target:g}{unit}: "
        f"{'met' if value >= target else 'MISSED'})"
    )


def at_most(what: str, value: float, target: float, unit: str = "×") -> str:
    return (
        f"{what}: {value:.3g}{unit} (target ≤ {target:g}{unit}: "
        f"{'met' if value <= target else 'MISSED'})"
    )


def mnist_source() -> str:
    return (
        str(Path(data) / "mnist") if (data := os.environ.get("SOFTMAX_JAX_TEST_DATA")) else "mnist"
    )


def fashion_mnist_source() -> str | Path:
    return FASHION_MNIST if FASHION_MNIST.exists() else "fashion_mnist"


def shared_file(name: str) -> Path:
    """A file in the folder of reference data."""
    path = Path(os.environ.get("SOFTMAX_JAX_TEST_DATA", ""), name)
    if not path.exists():
        raise Missing(f"set SOFTMAX_JAX_TEST_DATA to a folder that holds {name}")
    return path


def kept_arrays(name: str, make: Callable[[], Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Arrays that take minutes to make, and so are kept in the user's cache folder."""
    saved = cache_folder() / f"{name}.npz"
    if not saved.exists():
        saved.parent.mkdir(parents=True, exist_ok=True)
        np.savez(saved, *make())
    with np.load(saved) as arrays:
        return list(arrays.values())


def images(source: str | Path, rows: int | None = None) -> Split:
    """Pixels over 255, in float32, and their labels: the first training rows, and all test rows."""
    try:
        data = sj.load(source)
    except sj.InputError as error:
        raise Missing(error) from error
    X, X_test = (part / np.float32(255) for part in (data.X[:rows], data.test.X))
    return Split(X, data.y[:rows].astype(int), X_test, data.test.y.astype(int))


def embeddings(
    rows: int, width: int, classes: int, signal: float = 0.35
) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors around a centre per class, off the origin, with variances falling as 1/rank."""
    random = np.random.default_rng(0)
    y, X = random.integers(classes, size=rows), np.empty((rows, width), np.float32)
    centres = (
        signal * random.normal(size=(classes, width)) + 0.5 * random.normal(size=width)
    ).astype(np.float32)
    mixing = (
        np.linalg.qr(random.normal(size=(width, width)))[0]
        / np.sqrt(np.arange(1, width + 1))[:, None]
    ).astype(np.float32)
    for start in range(0, rows, 20_000):
        labels = y[start : start + 20_000]
        block = (
            centres[labels] + random.standard_normal((len(labels), width), np.float32)
        ) @ mixing
        X[start : start + 20_000] = block / np.linalg.norm(block, axis=1, keepdims=True)
    return X, y


def objective(
    coef: np.ndarray, intercept: np.ndarray, X: Any, y: np.ndarray, l1: float = 0, l2: float = 0
) -> float:
    """A classifier's objective, recomputed in float64 by NumPy."""
    W, total = np.asarray(coef, float), 0.0
    for start in range(0, len(y), 10_000):
        H, labels = X[start : start + 10_000] @ W.T + intercept, y[start : start + 10_000]
        H = np.hstack([0 * H, H]) if len(W) == 1 else H
        total += np.sum(logsumexp(H, axis=1) - H[np.arange(len(H)), labels])
    return total / len(y) + l1 * np.abs(W).sum() + l2 / 2 * np.sum(W * W)
