"""`gradcheck`: a closed-form gradient against autodiff and against finite differences."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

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
DIRECTIONS, STEP = 8, 1e-4
TIMED_CALLS = 5


@dataclasses.dataclass(frozen=True, repr=False)
class GradientCheck:
    """Errors are the largest difference over the largest entry of the gradient.

    Attributes:
        loss: The name of the loss.
        rows: One per precision, kind of weights and level ("example" or "batch").
        closed_form: Whether the loss has one. If not, only autodiff has been checked.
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
    if given is not None and not given.registered:  # An audit would refuse the mistake to be shown.
        grad, given = grad or given.grad, given.replace(grad=None, conjugate=None)
    shared = {name: getattr(options, name) for name in DataOptions.declarations()}
    training = dataclasses.replace(TrainingOptions(**shared), loss=given)
    design = Design(load_data(training), training)
    check_params(design, None)
    checked = design.loss if grad is None else design.loss.replace(grad=grad)
    checked = audit.traced(checked, design.labels.outputs, design.y)
    random, fold = np.random.default_rng(options.seed), Fold(design, GradientDescent())
    rows = np.sort(random.permutation(len(design.y))[: options.batch_size])
    # Every number is a float32, so that both precisions see the same problem.
    X = fold.on_host(design.X[rows])[:, : design.features.count].astype(np.float32)
    labels = (
        design.y[rows].reshape(len(rows), -1) if checked.target != "classes" else design.y[rows]
    )
    shares = None if fold.weights is None else fold.weights[rows]
    batch = Problem(
        X,
        labels,
        design.labels.outputs,
        checked,
        weights=shares,
        intercept=design.options.intercept,
    )
    levels, table = {"example": _per_example(), "batch": _per_batch()}, []
    for weights, size in OUTPUT_SIZES.items():
        theta = random.normal(size=batch.shape)
        H = fold.on_host(design.X[rows]) @ theta.T
        unit = 1 / (np.abs(H).max() or 1)
        # Each level's point, and a step that moves the outputs by about STEP.
        points = {"example": (H * size * unit, STEP), "batch": (theta * size * unit, STEP * unit)}
        for level, functions in levels.items():
            found = _compare(
                functions, batch, points[level][0].astype(np.float32), points[level][1], random
            )
            table += [{"level": level, "weights": weights, **row} for row in found]
    return GradientCheck(
        checked.name,
        sorted(table, key=lambda row: (row["dtype"], row["level"] == "batch")),
        checked.grad is not None,
    )


Functions = tuple[Callable[..., Any], ...]


def _per_example() -> Functions:
    """Each example's loss, closed form and autodiff gradient, as functions of all outputs."""
    each = (Loss.of, Loss.gradient, jax.grad(Loss.of, argnums=1))
    return tuple(
        compiled(lambda batch, H, f=f: jax.vmap(f, (None, 0, 0))(batch.loss, H, batch.y))
        for f in each
    )


def _per_batch() -> Functions:
    """The same three for the mean loss, as functions of θ."""
    closed_form = compiled(lambda batch, theta: batch.loss_and_gradient(theta)[1])
    return (
        compiled(Problem.objective),
        closed_form,
        compiled(jax.grad(Problem.objective, argnums=1)),
    )


def _compare(
    functions: Functions,
    batch: Problem,
    point: np.ndarray,
    step: float,
    random: np.random.Generator,
) -> Iterator[dict[str, Any]]:
    value, closed_form, autodiff = functions
    exact, at = jax.device_put(_in_precision(batch, "float64")), point.astype(np.float64)
    directions = random.normal(size=(DIRECTIONS, *point.shape))
    here = np.asarray(value(exact, at))
    began = time.perf_counter()
    sides = np.array([[value(exact, at + sign * step * v) for sign in (1, -1)] for v in directions])
    difference_seconds = time.perf_counter() - began
    slopes = (sides[:, 0] - sides[:, 1]) / (2 * step)
    for dtype, (tight, loose) in TOLERANCES.items():
        inputs = jax.device_put((_in_precision(batch, dtype), point.astype(dtype)))
        (ours, our_seconds), (theirs, their_seconds) = (
            _timed(f, inputs) for f in (closed_form, autodiff)
        )
        along = (
            (directions * ours).sum(axis=-1) if here.ndim else (directions * ours).sum(axis=(1, 2))
        )
        errors = _error(np.abs(ours - theirs), theirs), _error(np.abs(along - slopes), slopes)
        yield {
            "dtype": dtype,
            "vs_autodiff": errors[0],
            "vs_differences": errors[1],
            "closed_form_seconds": our_seconds,
            "autodiff_seconds": their_seconds,
            "differences_seconds": difference_seconds,
            "passed": bool(errors[0] <= tight and errors[1] <= loose),
        }


def _in_precision(batch: Problem, dtype: str) -> Problem:
    y = np.asarray(batch.y)
    return batch.replace(
        X=np.asarray(batch.X, dtype), y=y.astype(dtype) if y.dtype.kind == "f" else y
    )


def _timed(function: Callable[..., Any], inputs: tuple[Any, ...]) -> tuple[np.ndarray, float]:
    result, seconds = np.asarray(function(*inputs), np.float64), []
    for _ in range(TIMED_CALLS):
        began = time.perf_counter()
        function(*inputs).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return result, float(np.median(seconds))


def _error(differences: np.ndarray, reference: np.ndarray) -> float:
    return float(differences.max() / (np.abs(reference).max() or 1))
