"""How the host compiles: in float64 where needed, and as early and as quickly as it can."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
R = TypeVar("R")

# JAX 0.10 has two code generators for processors. The older one takes two thirds of the time.
OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None
_helper = ThreadPoolExecutor(1)

compiled = functools.partial(jax.jit, compiler_options=OPTIONS)


def in_float64(function: Callable[P, R]) -> Callable[P, R]:
    """Allows float64 for the length of a call, and leaves JAX's global setting alone."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapped


def compile_ahead(function: Any, *inputs: Any) -> Future[Any]:
    """Compile a function on another core, so that its first call finds the work done."""
    return _helper.submit(function.lower(*inputs).compile)
