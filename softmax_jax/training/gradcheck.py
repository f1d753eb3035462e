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
from softmax_jax.training.diagnosis import Mistake, kind_of_mistake, worst_entry
from softmax_jax.training.fold import Fold
from softmax_jax.training.held_out import load_data
from softmax_jax.training.methods import check_params

# The largest output under each kind of weights.
OUTPUT_SIZES = {"zero": 0.0, "random": 3.0, "extreme": 1e4}
# A loss such as Poisson's grows exponentially, and would rightly overflow there. It is checked at
# this size, and known by how many times larger it is there than at the random weights.
EXPONENTIAL_SIZE, EXPONENTIAL_GROWTH = 30.0, 1e6
# Errors allowed against autodiff and against finite differences, which are always in float64.
TOLERANCES = {"float32": (1e-4, 1e-3), "float64": (1e-11, 1e-5)}
DIRECTIONS = 8  # Finite differences are taken along so many random directions.
STEP = 1e-4
TIMED_CALLS = 5
Functions = tuple[Callable[..., Any], ...]


@dataclasses.dataclass(frozen=True, repr=False)
class GradientCheck:
    """The result of `gradcheck`. An error is the largest difference over the largest true entry.

    Attributes:
        loss: The name of the loss.
        rows: One per precision, kind of weights and level ("example" or "batch").
        closed_form: Whether the loss has a closed-form gradient. If not, autodiff was checked.
        mistake: If the gradient is wrong: its worst entry, and what the error looks like.
    """

    loss: str
    rows: Table
    closed_form: bool
    mistake: Mistake | None = None

    @property
    def passed(self) -> bool:
        """Whether every error is within its tolerance."""
        return all(row["passed"] for row in self.rows)

    def __repr__(self) -> str:
        failed = sum(not row["passed"] for row in self.rows)
        verdict = f"{self.loss} loss, {failed} of {len(self.rows)} checks failed"
        return f"<GradientCheck: {verdict}{f'. {self.mistake}' if self.mistake else ''}>"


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
    check_params(design, [])
    checked = design.loss if grad is None else design.loss.replace(grad=grad)
    checked = audit.traced(checked, design.labels.outputs, design.y)
    random = np.random.default_rng(options.seed)
    fold = Fold(design, GradientDescent())
    rows = np.sort(random.permutation(len(design.y))[: options.batch_size])
    block = fold.on_host(design.X[rows])
    # Every number is a float32, so that both precisions see the same problem.
    X = block[:, : design.features.count].astype(np.float32)
    y = design.y[rows] if checked.takes_class_numbers else design.y[rows].reshape(len(rows), -1)
    shares = None if fold.weights is None else fold.weights[rows]
    outputs, intercept = design.labels.outputs, design.options.intercept
    batch = Problem(X, y, outputs, checked, weights=shares, intercept=intercept)
    functions = {"example": _per_example(), "batch": _per_batch()}
    table, mistake = [], None
    for weights, size in OUTPUT_SIZES.items():
        theta = random.normal(size=batch.shape)
        if batch.shared_weights:
            theta[:, batch.features :] = 0
        H = block @ fold.coordinates.by_output(theta).T
        unit = 1 / (np.abs(H).max() or 1)
        if size > EXPONENTIAL_SIZE and _grows_exponentially(
            functions["example"][0], batch, H * unit
        ):
            size = EXPONENTIAL_SIZE
        H, theta = H * size * unit, theta * size * unit
        if batch.shared_weights:  # Thresholds must be in order, and far enough apart for float32.
            theta[0, batch.features :] = _thresholds(outputs) * max(1, size / 10)
            H += theta[0, batch.features :]
        # Each level's point, and a step that moves the outputs by about STEP.
        for level, (point, step) in {"example": (H, STEP), "batch": (theta, STEP * unit)}.items():
            found = _compare(functions[level], batch, point.astype(np.float32), step, random)
            table += [{"level": level, "weights": weights, **row} for row in found]
        # At zero many mistakes look alike, so that is the last place to look for one.
        failed = any(not row["passed"] for row in table if row["weights"] == weights)
        if failed and (mistake is None or weights == "random"):
            mistake = _mistake(functions["example"], batch, H, design, rows, weights) or mistake
    table.sort(key=lambda row: (row["dtype"], row["level"] == "batch"))
    return GradientCheck(checked.name, table, checked.grad is not None, mistake)


def _thresholds(count: int) -> np.ndarray:
    return (count - 1) / 2 - np.arange(count)


def _grows_exponentially(value: Callable[..., Any], batch: Problem, H: np.ndarray) -> bool:
    """Whether the loss does so along some outputs, of which the largest has the size 1."""
    exact = _in_precision(batch, "float64")
    near, far = (
        np.max(np.abs([value(exact, sign * size * H) for sign in (1, -1)]))
        for size in (OUTPUT_SIZES["random"], EXPONENTIAL_SIZE)
    )
    return bool(EXPONENTIAL_GROWTH * near < far < np.inf)


def _mistake(
    functions: Functions,
    batch: Problem,
    H: np.ndarray,
    design: Design,
    rows: np.ndarray,
    weights: str,
) -> Mistake | None:
    """What is wrong with the gradient of single examples at these outputs, if anything."""
    (value, closed_form, autodiff), exact = functions, _in_precision(batch, "float64")
    found, expected = (np.asarray(function(exact, H)) for function in (closed_form, autodiff))
    if not np.isfinite(expected).all() or worst_entry(found, expected) is None:
        steps = STEP * np.eye(batch.outputs)
        sides = np.array([[value(exact, H + sign * step) for sign in (1, -1)] for step in steps])
        expected = (sides[:, 0] - sides[:, 1]).T / (2 * STEP)
    if (worst := worst_entry(found, expected)) is None:
        return None
    kind, explanation = kind_of_mistake(found, expected, design.y[rows], design.labels.classes)
    if weights == "extreme":
        kind = "large outputs"
        explanation = (
            "It is right for ordinary outputs, and only large ones upset the loss or its gradient. "
            "If it takes exponentials, subtract the largest output first."
        )
    elif weights == "zero":
        explanation += " It fails only at zero outputs, where the loss may have a kink."
    example, data = rows[worst[0]], design.data
    target = np.asarray(data.y)[example : example + 1].tolist()[0]
    number = int(data.row_positions[example]) + 1
    at, ours, theirs = (float(array[worst]) for array in (H, found, expected))
    return Mistake(number, target, worst[1], at, ours, theirs, kind, explanation)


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
