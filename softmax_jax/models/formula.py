"""A user's function of one example's outputs, written down as a list of arithmetic steps.

A formula is plain data. So a saved model can hold one without holding code, and NumPy evaluates it.
The steps are named as JAX names its primitives. Every value has the examples along its last axis,
which leaves the other axes numbered as they are for one example.
"""

import functools
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
import scipy
from jaxtyping import Float


class Step(TypedDict):
    """One value: an operation on earlier values, which it names by their indices in the list.

    The first value is the outputs h. A "constant" has its numbers, as text, among its settings.
    """

    operation: str
    inputs: list[int]
    settings: dict[str, Any]
    shape: list[int]
    dtype: str


Formula = list[Step]


def _special(name: str) -> Callable[..., Any]:
    """A function of `scipy.special`, which is imported only if a formula needs it."""
    return lambda *values: getattr(scipy.special, name)(*values)


SAME_IN_NUMPY = "add abs ceil cos exp exp2 expm1 floor log log1p sign sin sqrt square tanh"
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in SAME_IN_NUMPY.split()},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"pow": np.power, "max": np.maximum, "min": np.minimum, "round": np.rint, "atan": np.arctan},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal, "is_finite": np.isfinite},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert},
    **{"logistic": _special("expit"), "erf": _special("erf"), "erfc": _special("erfc")},
    **dict.fromkeys(("convert_element_type", "stop_gradient", "copy"), np.asarray),
    "rsqrt": lambda x: x**-0.5,
    "clamp": lambda low, x, high: np.clip(x, low, high),
    "ndtr": _special("ndtr"),
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
}
REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{"reduce_sum": np.sum, "reduce_prod": np.prod, "reduce_max": np.max, "reduce_min": np.min},
    **{"reduce_and": np.all, "reduce_or": np.any, "argmax": np.argmax, "argmin": np.argmin},
}


def evaluated(formula: Formula, H: Float[np.ndarray, "m k"]) -> np.ndarray:
    """The formula's last value for each row of H."""
    values = [H.T]
    with np.errstate(all="ignore"):
        for step in formula:
            value = _apply(step, [values[place] for place in step["inputs"]])
            values.append(value.astype(step["dtype"], copy=False))
    last = values[-1]
    return np.moveaxis(np.broadcast_to(last, (*last.shape[:-1], len(H))), -1, 0).copy()


def _apply(step: Step, inputs: list[np.ndarray]) -> np.ndarray:
    operation, settings, shape = step["operation"], step["settings"], step["shape"]
    if operation == "constant":
        return np.array(settings["numbers"], float).reshape(*shape, 1)
    if operation in ELEMENTWISE:
        return ELEMENTWISE[operation](*inputs)
    x, examples = inputs[0], max(value.shape[-1] for value in inputs)
    if operation in REDUCTIONS:
        axes = sorted(settings["axes"], reverse=True)
        return functools.reduce(REDUCTIONS[operation], axes, x)
    match operation:
        case "integer_pow":
            return x ** settings["y"]
        case "reshape" | "squeeze":
            return x.reshape(*shape, examples)
        case "broadcast_in_dim":
            new = set(range(len(shape))) - set(settings["broadcast_dimensions"])
            return np.broadcast_to(np.expand_dims(x, tuple(new)), (*shape, examples))
        case "slice":
            strides = settings["strides"] or [1] * len(shape)
            return x[
                tuple(map(slice, settings["start_indices"], settings["limit_indices"], strides))
            ]
        case "rev":
            return np.flip(x, tuple(settings["dimensions"]))
        case "cumsum" | "cumprod" if not settings["reverse"]:
            return getattr(np, operation)(x, settings["axis"])
        case "concatenate" | "stack":
            parts = [np.broadcast_to(part, (*part.shape[:-1], examples)) for part in inputs]
            return getattr(np, operation)(parts, settings.get("dimension", settings.get("axis")))
        case "dot_general" if not any(settings["dimension_numbers"][1]):
            return _tensordot(x, inputs[1], settings["dimension_numbers"][0])
    raise NotImplementedError(operation)


def _tensordot(a: np.ndarray, b: np.ndarray, summed: list[list[int]]) -> np.ndarray:
    """As `np.tensordot`, for each example."""
    left, right = list(range(a.ndim - 1)), list(range(a.ndim, a.ndim + b.ndim - 1))
    for i, j in zip(*summed, strict=True):
        right[j] = left[i]
    kept = [axis for axis in left + right if (left + right).count(axis) == 1]
    return np.einsum(a, [*left, ...], b, [*right, ...], [*kept, ...])
