"""How far a closed-form gradient is from autodiff and from finite differences at one point."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.random import Generator

from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.problem import Problem
from softmax_jax.runtime.compilation import compiled

# Errors allowed against autodiff and against finite differences, which are always in float64.
TOLERANCES = {"float32": (1e-4, 1e-3), "float64": (1e-11, 1e-5)}
DIRECTIONS = 8  # Finite differences are taken along this many random directions.
TIMED_CALLS, TIMED_SECONDS = 5, 0.05  # Timing ends with whichever comes first.


class Functions(NamedTuple):
    """A loss and its two gradients, each a function of a `Problem` and a point."""

    value: Callable[..., Any]
    closed_form: Callable[..., Any]
    autodiff: Callable[..., Any]


def _over_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    return compiled(lambda batch, H: jax.vmap(function, (None, 0, 0))(batch.loss, H, batch.y))


# The point is the outputs H for single examples, and θ for the mean loss of the batch.
PER_EXAMPLE = Functions(*map(_over_rows, (Loss.of, Loss.gradient, jax.grad(Loss.of, argnums=1))))
PER_BATCH = Functions(
    compiled(Problem.objective),
    compiled(lambda batch, theta: batch.loss_and_gradient(theta)[1]),
    compiled(jax.grad(Problem.objective, argnums=1)),
)


def compare(
    functions: Functions, batch: Problem, point: np.ndarray, step: float, random: Generator
) -> Iterator[dict[str, Any]]:
    """A row of errors and times for each precision."""
    value, closed_form, autodiff = functions
    exact = jax.device_put(in_precision(batch, "float64"))
    at = point.astype(np.float64)
    directions = random.normal(size=(DIRECTIONS, *point.shape))
    value(exact, at)  # This compiles it, before the timing.
    began = time.perf_counter()
    slopes = finite_differences(value, exact, at, step * directions) / step
    difference_seconds = time.perf_counter() - began
    for dtype in TOLERANCES:
        inputs = jax.device_put((in_precision(batch, dtype), point.astype(dtype)))
        ours, our_seconds = _timed(closed_form, inputs)
        theirs, their_seconds = _timed(autodiff, inputs)
        # A function that always answers in float32 can be no more exact than that.
        tight, loose = TOLERANCES["float32" if ours.dtype == np.float32 else dtype]
        vs_autodiff = vs_differences = np.inf
        if ours.shape == theirs.shape:
            our_slopes = (directions * ours).reshape(*slopes.shape, -1).sum(axis=-1)
            vs_autodiff = _relative_error(ours.astype(np.float64), theirs)
            vs_differences = _relative_error(our_slopes, slopes)
        yield {
            "dtype": dtype,
            "vs_autodiff": vs_autodiff,
            "vs_differences": vs_differences,
            "closed_form_seconds": our_seconds,
            "autodiff_seconds": their_seconds,
            "differences_seconds": difference_seconds,
            "passed": bool(vs_autodiff <= tight and vs_differences <= loose),
        }


def in_precision(batch: Problem, dtype: str) -> Problem:
    """The batch with its features and any real targets in a precision."""
    y = np.asarray(batch.y)
    y = y.astype(dtype) if y.dtype.kind == "f" else y
    return batch.replace(X=np.asarray(batch.X, dtype), y=y)


def finite_differences(
    value: Callable[..., Any], batch: Problem, point: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """The change in a loss for each of some small steps, by central differences."""
    sides = np.array([[value(batch, point + sign * step) for sign in (1, -1)] for step in steps])
    return (sides[:, 0] - sides[:, 1]) / 2


def _timed(function: Callable[..., Any], inputs: tuple[Any, ...]) -> tuple[np.ndarray, float]:
    result = np.asarray(function(*inputs))
    seconds: list[float] = []
    while len(seconds) < TIMED_CALLS and sum(seconds) < TIMED_SECONDS:
        began = time.perf_counter()
        jax.block_until_ready(function(*inputs))
        seconds.append(time.perf_counter() - began)
    return result, float(np.median(seconds))


def _relative_error(found: np.ndarray, reference: np.ndarray) -> float:
    return float(np.abs(found - reference).max() / (np.abs(reference).max() or 1))
