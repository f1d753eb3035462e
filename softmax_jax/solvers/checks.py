"""What `solve` and `train` check before they run. All of it works under `jit`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from softmax_jax.core.hyperparameters import only_in
from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.matrix.rows import Matrix
from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.core.regularisers import Regulariser
from softmax_jax.core.softmax import as_array
from softmax_jax.errors import InputError, blamed_on, spelled, within

ARRAYS = ("weights", "offset", "origin", "l1", "l2")
SUM_TOLERANCE = 0.01  # A distribution in bfloat16 misses 1 by less.


def checked_problem(problem: Any) -> Problem:
    """The problem with fingerprints of a user's loss and regulariser, unless it is malformed."""
    _require_types(problem)
    problem = _with_arrays(problem).replace(penalty=_checked_penalty(problem.penalty))
    problem.check_shapes()
    _require_ordered(problem.penalty.bounds)
    _require_valid_targets(problem)
    if not problem.loss.registered:
        problem = problem.replace(loss=problem.loss.as_of_now(*problem.example()))
    if (regulariser := problem.penalty.regulariser) is None:
        return problem
    W = np.zeros(problem.weight_shape, problem.dtype)
    return problem.replace(penalty=problem.penalty.replace(regulariser=regulariser.as_of_now(W)))


def initial_weights(
    initialiser: Any, seed: Int[ArrayLike, ""], shape: tuple[int, int], dtype: DTypeLike
) -> Float[Array, "n r"]:
    """What an initialiser draws with the seed's key."""
    advice = (
        f"As a function, {spelled('start')} takes (key, shape, dtype) and returns weights, as "
        "jax.nn.initializers.normal(0.01) does."
    )
    key = jax.random.key(seed)
    with blamed_on("initialiser", initialiser, advice), only_in(dtype):
        W = jnp.asarray(initialiser(key, shape, dtype), dtype)
        if W.shape != shape:
            raise ValueError(f"it returns the shape {W.shape}, not {shape}")
    return W


def require_object(what: str, value: Any, kind: Any, example: str) -> None:
    """Refuse the names, functions and numbers that `fit` takes in place of objects."""
    if not isinstance(value, kind):
        shown = repr(value) if isinstance(value, str | type) else f"a {type(value).__name__}"
        raise InputError(f"{what} must be an object such as {example}, not {shown}.")


def _require_types(problem: Any) -> None:
    require_object("The problem", problem, Problem, "Problem(X, y, outputs)")
    require_object("A problem's loss", problem.loss, Loss, "SOFTMAX or Loss(function)")
    require_object("A problem's penalty", problem.penalty, Penalty, "Penalty(l2=0.01)")
    regulariser, arrays = problem.penalty.regulariser, (jax.Array, np.ndarray)
    require_object(
        "A regulariser", regulariser, Regulariser | None, "GROUP or Regulariser(function)"
    )
    require_object("A problem's X", problem.X, (*arrays, Matrix), "a dense NumPy or JAX array")
    require_object("A problem's y", problem.y, arrays, "a NumPy or JAX array")
    within("A problem's number of outputs", problem.outputs, 1, whole=True)


def _with_arrays(part: Any) -> Any:
    """A problem or a penalty with an array for each list, whose numbers JAX would take singly."""
    given = {name: getattr(part, name, None) for name in ARRAYS}
    lists = {name: value for name, value in given.items() if isinstance(value, list | tuple)}
    return part.replace(**{name: as_array(name, value) for name, value in lists.items()})


def _checked_penalty(penalty: Penalty) -> Penalty:
    if penalty.strength is not None and penalty.regulariser is None:
        raise InputError("strength= multiplies a regulariser, but there is none. Give l1= or l2=.")
    if penalty.bounds is not None:
        penalty = penalty.replace(bounds=_checked_bounds(penalty.bounds))
    return _with_arrays(penalty)


def _checked_bounds(bounds: Any) -> tuple[Any, Any]:
    if not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        raise InputError("bounds= takes the pair (low, high). Either may be None.")
    low, high = (
        as_array("A bound", beyond if bound is None else bound)
        for bound, beyond in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    return low, high


def _require_ordered(bounds: tuple[Any, Any] | None) -> None:
    is_crossed = bounds is not None and jnp.any(bounds[0] > bounds[1])
    if not isinstance(is_crossed, jax.core.Tracer) and is_crossed:
        raise InputError("bounds= takes the pair (low, high), but low is above high.")


def _require_valid_targets(problem: Problem) -> None:
    """Refuse targets out of range. Traced ones cannot be read, and give NaN."""
    loss = problem.loss
    traced = any(isinstance(array, jax.core.Tracer) for array in (problem.y, problem.weights))
    if traced or not loss.registered or (loss.target == "real" and not loss.counts):
        return
    y = np.asarray(problem.y)
    classes = problem.outputs + problem.shared_weights
    y = y if problem.weights is None else y[np.asarray(problem.weights) != 0]
    if not loss.takes_class_numbers or y.ndim > 1:
        if len(wrong := y[(y < 0) | (y > (np.inf if loss.counts else 1))]):
            wanted = "counts" if loss.counts else "targets from 0 to 1"
            raise InputError(f"The {loss.name} loss takes {wanted}, but y has {wrong[0]}.")
        sums = y.sum(axis=1, dtype=float) if loss.takes_class_numbers else np.ones(1)
        if len(wrong := sums[abs(sums - 1) > SUM_TOLERANCE]):
            raise InputError(
                f"Each row of y must be a distribution, but one sums to {wrong[0]:.3g}. For "
                "several labels per row, use the multilabel loss."
            )
    elif len(unknown := np.setdiff1d(y, np.arange(classes))):
        advice = "Number the classes from 0, or use fit, which takes any labels."
        if classes == 1:
            advice = "For two classes, use two outputs, or one with the logistic loss."
        raise InputError(
            f"With {problem.outputs} outputs, the labels must be 0 to {classes - 1}, but y has "
            f"{unknown[0]}. {advice}"
        )
