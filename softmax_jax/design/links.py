"""Writes a loss's `predict` and `probabilities` down as the `Link` that a model keeps."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from jax.tree_util import Partial

from softmax_jax.core.losses.loss import LOG_ODDS, Loss
from softmax_jax.errors import InputError
from softmax_jax.models.formula import Formula, Step, evaluated
from softmax_jax.models.link import Link
from softmax_jax.runtime.compilation import compiled

CHECKED_POINTS = 16


def link_of(loss: Loss, outputs: int) -> Link:
    """The link, or a refusal if the loss's functions take steps that a formula cannot."""
    probabilities: Any = None if loss.probabilities is None else LOG_ODDS.get(loss.probabilities)
    own_probabilities = loss.probabilities is not None and probabilities is None
    if own_probabilities:
        probabilities = _formula(loss, Loss.probabilities_of, outputs, "probabilities")
    if loss.predict is None and not own_probabilities:
        return Link(loss.target, probabilities, counts=loss.counts)
    predict = _formula(loss, Loss.prediction_of, outputs, "predict")
    return Link(loss.target, probabilities, predict, loss.counts)


def _formula(loss: Loss, method: Callable[..., Any], outputs: int, name: str) -> Formula:
    """One of the loss's functions as a formula, which is checked against the function itself."""
    formula: Formula = []
    program = jax.make_jaxpr(lambda h: method(loss, h))(np.zeros(outputs))
    H = 3 * np.random.default_rng(0).normal(size=(CHECKED_POINTS, outputs))
    H = -np.sort(-H) if loss.target == "ordinal" else H
    try:
        (last,) = _write(formula, program, [0])
        _add(formula, "copy", [last], {}, program.out_avals[0])
        expected = np.asarray(_on_rows(Partial(method), loss, H))
        if not np.allclose(evaluated(formula, H), expected, rtol=1e-5, atol=1e-7, equal_nan=True):
            raise NotImplementedError("a step that NumPy computes differently")
    except NotImplementedError as error:
        raise InputError(
            f"A saved model holds no code, so the loss's `{name}` must be plain arithmetic on h, "
            f"but it uses {error}. Write it with elementwise functions, slices, sums and products."
        ) from error
    return formula


def _write(formula: Formula, program: Any, inputs: list[int]) -> list[int]:
    """Append a jaxpr's steps to a formula, and return the places of its results."""
    jaxpr = getattr(program, "jaxpr", program)
    places = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, value in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True):
        places[variable] = _add_constant(formula, value, variable.aval)

    def place(atom: Any) -> int:
        if isinstance(atom, Literal):
            return _add_constant(formula, atom.val, atom.aval)
        return places[atom]

    for equation in jaxpr.eqns:
        name, settings = equation.primitive.name, equation.params
        operands, result = [place(atom) for atom in equation.invars], equation.outvars[0].aval
        if settings.get("name") == "ndtr":  # JAX 0.12 computes it by manipulating bits.
            results = [_add(formula, "ndtr", operands, {}, result)]
        elif name in ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call"):
            results = _write(formula, settings.get("jaxpr") or settings["call_jaxpr"], operands)
        elif name == "iota":
            counted = np.indices(result.shape)[settings["dimension"]]
            results = [_add_constant(formula, counted, result)]
        elif len(equation.outvars) == 1:
            numbers = {key: value for key, value in settings.items() if _is_numbers(value)}
            results = [_add(formula, name, operands, numbers, result)]
        else:
            raise NotImplementedError(name)
        places.update(zip(equation.outvars, results, strict=True))
    return [place(atom) for atom in jaxpr.outvars]


def _add(formula: Formula, operation: str, inputs: list[int], settings: Any, result: Any) -> int:
    """Append one step, and return the place of its result. The place 0 is that of the input."""
    shape, dtype = list(result.shape), str(result.dtype)
    step = Step(operation=operation, inputs=inputs, settings=settings, shape=shape, dtype=dtype)
    formula.append(step)
    return len(formula)


def _add_constant(formula: Formula, value: Any, result: Any) -> int:
    """The numbers are saved as text, because JSON has no infinity."""
    numbers = [repr(number) for number in np.asarray(value, float).ravel().tolist()]
    return _add(formula, "constant", [], {"numbers": numbers}, result)


def _is_numbers(setting: Any) -> bool:
    return all(isinstance(leaf, int | np.integer) for leaf in jax.tree.leaves(setting))


_on_rows = compiled(lambda method, loss, H: jax.vmap(method, (None, 0))(loss, H))
