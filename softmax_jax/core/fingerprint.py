"""What a user's function computes right now, as a hash.

`jit` knows a function by its identity. So it would reuse a program after a variable that the
function reads has changed. A fingerprint beside the function tells the two apart.
"""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal


def fingerprint(function: Callable[..., Any], *inputs: Any) -> str:
    """A hash of a function's operations and constants, which is the same in every process."""
    program = jax.make_jaxpr(lambda *inputs: function(*inputs))(*inputs)  # A new identity.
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
