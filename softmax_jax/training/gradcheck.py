"""`gradcheck`: a closed-form gradient against autodiff and against finite differences."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from softmax_jax.core.losses import Loss, as_loss
from softmax_jax.core.problem import Problem
from softmax_jax.errors import InputError, spelled, within
from softmax_jax.options import DataOptions, GradcheckOptions, TrainingOptions
from softmax_jax.runs.result import Table
from softmax_jax.runtime.compilation import compiled
from softmax_jax.solvers import GradientDescent
from softmax_jax.training import audit
from softmax_jax.training.design import Design
from softmax_jax.training.fold import Fold
from softmax_jax.training.held_out import load_data
from softmax_jax.training.methods import check_params

# The largest output under each kind of weights.
OUTPUT_SIZES = {"zero": 0.0, "random": 3.0, "extreme": 1e4}
# Errors allowed against autodiff and against finite differences, which are always in float64.
TOLERANCES = {"float32": (1e-4, 1e-3), "float64": (1e-11, 1e-5)}
DIRECTIONS = 8  # Finite differences are taken along so many random directions.
STEP = 1e-4
TIMED_CALLS = 5


@dataclasses.dataclass(frozen=True, repr=False)
class GradientCheck:
    """The result of `gradcheck`. An error is the largest difference over the largest true entry.

    Attributes:
        loss: The name of the loss.
        rows: One per precision, kind of weights and level ("example" or "batch").
        closed_form: Whether the loss has a closed-form gradient. If not, autodiff was checked.
    """

    loss: str
    rows: Table
    closed_form: bool

    @property
    def passed(self) -> bool:
        """Whether every error is within its tolerance."""
        return all(row["passed"] for row in self.rows)

    def __repr__(self) -> str:
        failed = sum(not row["passed"] for row in self.rows)
        return f"<GradientCheck: {self.loss} loss, {failed} of {len(self.rows)} checks failed>"


def check_gradient(options: GradcheckOptions) -> GradientCheck:
    """Compare gradients per example and per batch, in two precisions, at three kinds of weights."""
    within("batch_size", options.batch_size, 1, whole=True)
    within("seed", options.seed, 0, whole=True)
    if not (options.grad is None or callable(options.grad)):
        raise InputError(f"{spelled('grad')} takes a function (h, y), not {options.grad!r}.")
    given, grad = as_loss(options.loss), options.grad
    if given is not None and not given.registered:  # Or the audit would refuse a wrong gradient.
        grad, given = grad or given.grad, given.replace(grad=None, conjugate=None)
    shared = {name: getattr(options, name) for name in DataOptions.declarations()}
    training = dataclasses.replace(TrainingOptions(**shared), loss=given)
    design = Design(load_data(training), training)
    check_params(design, None)
    checked = design.loss if grad is None else design.loss.replace(grad=grad)
    checked = audit.traced(checked, design.labels.outputs, design.y)
    random = np.random.default_rng(options.seed)
    fold = Fold(design, GradientDescent())
    rows = np.sort(random.permutation(len(design.y))[: options.batch_size])
    block = fold.on_host(design.X[rows])
    # Every number is a float32, so that both precisions see the same problem.
    X = block[:, : design.features.count].astype(np.float32)
    y = design.y[rows] if checked.target == "classes" else design.y[rows].reshape(len(rows), -1)
    shares = None if fold.weights is None else fold.weights[rows]
    outputs, intercept = design.labels.outputs, design.options.intercept
    batch = Problem(X, y, outputs, checked, weights=shares, intercept=intercept)
    functions = {"example": _per_example(), "batch": _per_batch()}
    table = []
    for weights, size in OUTPUT_SIZES.items():
        theta = random.normal(size=batch.shape)
        H = block @ theta.T
        unit = 1 / (np.abs(H).max() or 1)
        # Each level's point, and a step that moves the outputs by about STEP.
        points = {"example": (H * size * unit, STEP), "batch": (theta * size * unit, STEP * unit)}
        for level, (point, step) in points.items():
            found = _compare(functions[level], batch, point.astype(np.float32), step, random)
            table += [{"level": level, "weights": weights, **row} for row in found]
    table.sort(key=lambda row: (row["dtype"], row["level"] == "batch"))
    return GradientCheck(checked.name, table, closed_form=checked.grad is not None)


Functions = tuple[Callable[..., Any], ...]


def _per_example() -> Functions:
    """Each example's loss, closed-form gradient and autodiff gradient, as functions of H."""

    def over_rows(function: Callable[..., Any]) -> Callable[..., Any]:
        return compiled(lambda batch, H: jax.vmap(function, (None, 0, 0))(batch.loss, H, batch.y))

    return over_rows(Loss.of), over_rows(Loss.gradient), over_rows(jax.grad(Loss.of, argnums=1))


def _per_batch() -> Functions:
    """The mean loss, its closed-form gradient and its autodiff gradient, as functions of θ."""
    closed_form = compiled(lambda batch, theta: batch.loss_and_gradient(theta)[1])
    autodiff = compiled(jax.grad(Problem.objective, argnums=1))
    return compiled(Problem.objective), closed_form, autodiff


def _compare(
    functions: Functions, batch: Problem, point: np.ndarray, step: float, random: Generator
) -> Iterator[dict[str, Any]]:
    """A row of errors and times for each precision."""
    value, closed_form, autodiff = functions
    exact = jax.device_put(_in_precision(batch, "float64"))
    at = point.astype(np.float64)
    directions = random.normal(size=(DIRECTIONS, *point.shape))
    per_example = np.asarray(value(exact, at)).ndim > 0  # This also compiles, before the timing.
    began = time.perf_counter()
    sides = np.array([[value(exact, at + sign * step * v) for sign in (1, -1)] for v in directions])
    difference_seconds = time.perf_counter() - began
    slopes = (sides[:, 0] - sides[:, 1]) / (2 * step)
    for dtype, (tight, loose) in TOLERANCES.items():
        inputs = jax.device_put((_in_precision(batch, dtype), point.astype(dtype)))
        ours, our_seconds = _timed(closed_form, inputs)
        theirs, their_seconds = _timed(autodiff, inputs)
        our_slopes = (directions * ours).sum(axis=-1 if per_example else (1, 2))
        vs_autodiff = _relative_error(ours, theirs)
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


def _in_precision(batch: Problem, dtype: str) -> Problem:
    y = np.asarray(batch.y)
    y = y.astype(dtype) if y.dtype.kind == "f" else y
    return batch.replace(X=np.asarray(batch.X, dtype), y=y)


def _timed(function: Callable[..., Any], inputs: tuple[Any, ...]) -> tuple[np.ndarray, float]:
    result, seconds = np.asarray(function(*inputs), np.float64), []
    for _ in range(TIMED_CALLS):
        began = time.perf_counter()
        function(*inputs).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return result, float(np.median(seconds))


def _relative_error(found: np.ndarray, reference: np.ndarray) -> float:
    return float(np.abs(found - reference).max() / (np.abs(reference).max() or 1))
