"""What a user's function computes right now, as a hash.

`jit` knows a function by its identity. So it would reuse a program after a variable that the
function reads has changed. A fingerprint beside the function tells the two apart.
"""

import dataclasses
import hashlib
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from softmax_jax.core import conversions
from softmax_jax.core.pytree import Pytree, static


@dataclasses.dataclass(frozen=True)
class Operations:
    """A jaxpr that equals any other with the same operations."""

    digest: str
    jaxpr: Any = dataclasses.field(compare=False, repr=False)


class Closure(Pytree):
    """A user's function with one result, as its operations and the arrays that it reads.

    Those arrays are leaves. So a data set that it reads is not compiled into the program, a
    gradient can reach them, and a new lambda with the same operations compiles nothing.
    """

    operations: Operations = static()
    arrays: list[Any]

    @classmethod
    def of(cls, function: Callable[..., Any], *inputs: Any) -> "Closure":
        """The function as it is now, for inputs of these shapes."""
        with jax.default_matmul_precision("highest"):  # A card would round products to TF32.
            program = _traced(function, *inputs)
        return cls(Operations(_digest(program.jaxpr), program.jaxpr), list(program.consts))

    @property
    def result(self) -> Any:
        """The shape and the type of what it returns."""
        return self.operations.jaxpr.outvars[0].aval

    @property
    def fingerprint(self) -> str:
        """A hash of its operations and of the arrays that it reads."""
        return _digest(ClosedJaxpr(self.operations.jaxpr, self.arrays))

    def __call__(self, *inputs: Any) -> Any:
        return jax.core.eval_jaxpr(self.operations.jaxpr, self.arrays, *jax.tree.leaves(inputs))[0]


def fingerprint(function: Callable[..., Any], *inputs: Any) -> str:
    """A hash of a function's operations and constants, which is the same in every process."""
    return _digest(_traced(function, *inputs))


def is_repeatable(function: Callable[..., Any], *inputs: Any) -> bool:
    """Whether a function traces alike twice, which one that uses NumPy's generator does not."""

    def traced() -> str:
        program = _traced(function, *inputs)
        known = [0 if isinstance(array, jax.core.Tracer) else array for array in program.consts]
        return _digest(ClosedJaxpr(program.jaxpr, known))

    return traced() == traced()


def _traced(function: Callable[..., Any], *inputs: Any) -> Any:
    """The function's jaxpr as it is now. Each trace gets a new function, so JAX reuses none."""
    mismatches = []

    def attempt(*inputs: Any) -> Any:
        try:
            return function(*inputs)
        except TypeError as error:  # Outside the trace is too late: JAX never frees a failed one.
            if "same dtypes" not in str(error):
                raise
            mismatches.append(str(error))

    program = jax.make_jaxpr(attempt)(*inputs)
    if mismatches:
        del program
        conversions.forget_all()
        program = jax.make_jaxpr(lambda *inputs: function(*inputs))(*inputs)
    conversions.watch(_constants(program))
    return program


def _digest(program: Any) -> str:
    digest = hashlib.sha256(re.sub(r" at 0x[0-9a-fA-F]+", "", str(program)).encode())
    for constant in _constants(program):
        if isinstance(constant, jax.core.Tracer):  # It belongs to one trace, and has no value.
            return uuid.uuid4().hex
        if isinstance(constant, jax.Array) and jax.dtypes.issubdtype(
            constant.dtype, jax.dtypes.prng_key
        ):
            constant = jax.random.key_data(constant)
        digest.update(np.asarray(constant).tobytes())
    return digest.hexdigest()


def _constants(program: Any) -> Iterator[Any]:
    """Those of a jaxpr and of the jaxprs within it. Its printed form leaves arrays out."""
    yield from getattr(program, "consts", ())
    for equation in program.eqns:
        yield from (value.val for value in equation.invars if isinstance(value, Literal))
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if hasattr(parameter, "eqns"):
                yield from _constants(parameter)
