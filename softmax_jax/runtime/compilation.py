"""Compiling with a bounded cache of programs, ahead of time, and with float64 enabled."""

import contextvars
import functools
import gc
import itertools
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import jax

from softmax_jax.runtime.traces import Traces

P = ParamSpec("P")
R = TypeVar("R")

# JAX 0.10 has two code generators for CPUs. The older one takes two thirds of the time.
OPTIONS: dict[str, Any] = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)
# Without LLVM's optimisations, compiling takes under half as long and running twice as long.
UNOPTIMISED, SMALL_INPUT = {"xla_backend_optimization_level": 0}, 2048 * 16
# A program takes megabytes and up to a few hundred memory maps, of which Linux allows 65,530.
MOST_PROGRAMS = 128
PROGRAMS_BETWEEN_PURGES = 512
_program_numbers = itertools.count(1)
_choosing = threading.Lock()  # So that threads which need the same program get the same copy.
_helper = ThreadPoolExecutor(2)
# Where traces are kept from one process to the next, if anywhere.
saved_traces: contextvars.ContextVar[Traces | None] = contextvars.ContextVar("traces", default=None)


class Compiled:
    """A function under `jax.jit`, except that the least recently used programs are freed.

    One that is `brief` makes a pass or two. On small inputs it is compiled without optimising.
    One that updates large arrays `in_place` gets the newer code generator, as the older one does
    not vectorise such loops: a step of Adam took 2.6 times as long.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: int | Sequence[int] = (),
        brief: bool = False,
        in_place: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._brief = function, brief
        self._options = {} if in_place else OPTIONS
        self._static = (static_argnums,) if isinstance(static_argnums, int) else (*static_argnums,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._jitted_for(args, kwargs)(*args, **kwargs)

    def lower(self, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        """As for a function under `jax.jit`."""
        return self._jitted_for(args, kwargs).lower(*args, **kwargs)

    def _jitted_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, structure = jax.tree_util.tree_flatten((args, kwargs))
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return self._function  # Only the outermost jit may have compiler options.
        types = [(leaf.shape, leaf.dtype) for leaf in leaves if hasattr(leaf, "dtype")]
        static = [args[i] for i in self._static if i < len(args)]
        plain = self._brief and all(math.prod(shape) <= SMALL_INPUT for shape, _ in types)
        options = (*(self._options | (UNOPTIMISED if plain else {})).items(),)
        with _choosing:
            return _jitted(self._function, self._static, options, (structure, *types, *static))


compiled = Compiled


@functools.lru_cache(MOST_PROGRAMS)
def _jitted(
    function: Callable[..., Any], static: tuple[int, ...], options: Any, signature: Hashable
) -> Any:
    """A jitted copy of the function, to be called with inputs of this one signature.

    JAX keeps a function's programs for as long as the function lives. So dropping the copy frees
    them, and does not affect the user's own functions.
    """
    if next(_program_numbers) % PROGRAMS_BETWEEN_PURGES == 0:
        _purge_library_traces()

    @functools.wraps(function)
    @jax.default_matmul_precision("highest")  # On a card, a user's products would round to TF32.
    def copy(*args: Any, **kwargs: Any) -> Any:
        if (traces := saved_traces.get()) is None or static:
            return function(*args, **kwargs)
        return traces.call(function, args, kwargs)

    return jax.jit(copy, static_argnums=static, compiler_options=dict(options) or None)


def _purge_library_traces() -> None:
    """Clear the caches of library functions such as `jnp.where`, which keep a trace per shape."""
    jitted: Any = type(jax.jit(abs))
    for function in [found for found in gc.get_objects() if type(found) is jitted]:
        if str(getattr(function, "__module__", "")).startswith(("jax.", "optax.")):
            function.clear_cache()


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
