"""Compiled functions, whose programs are kept in bounded memory and on disk."""

import collections
import functools
import gc
import hashlib
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from softmax_jax.runtime import source
from softmax_jax.runtime.compiler_options import Work, compiler_options
from softmax_jax.runtime.program_cache import Entry, Executable, all_devices

# A program takes megabytes and up to a few hundred memory maps, of which Linux allows 65,530.
MOST_PROGRAMS = 128
PROGRAMS_BETWEEN_PURGES = 512
_program_numbers = itertools.count(1)
_choosing = threading.Lock()  # So that threads which need the same program get the same copy.
_helper = ThreadPoolExecutor(2)


class Compiled:
    """Like `jax.jit`, but the programs are kept on disk, and only the latest ones in memory.

    Args:
        function: It takes pytrees, by position.
        work: How much is done per call; see `compiler_options`.
    """

    def __init__(self, function: Callable[..., Any], work: Work = "some") -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.work = function, work

    def __call__(self, *args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        if (program := self._begun(leaves, structure)) is None:
            return self.function(*args)
        executable = program.finished()
        return jax.tree.unflatten(executable.structure, executable.run(*leaves))

    def compile_ahead(self, *args: Any) -> None:
        """Begin to compile on another core, so that a call with such inputs finds the work done."""
        program = self._begun(*jax.tree.flatten(args))
        if program and not program.executable and threading.main_thread().is_alive():
            _helper.submit(program.finished)

    def lower(self, *args: Any) -> jax.stages.Lowered:
        """As for a function under `jax.jit`, but from leaves to leaves."""
        return self.lowered(*jax.tree.flatten(args))[0]

    def lowered(self, leaves: list[Any], structure: Any) -> tuple[jax.stages.Lowered, Any]:
        """The function from leaves to leaves, and the structure of its result.

        JAX keeps a function's traces for as long as the function lives, so this is a new one.
        """
        if next(_program_numbers) % PROGRAMS_BETWEEN_PURGES == 0:
            _purge_library_traces()
        of_result = []

        @jax.default_matmul_precision("highest")  # A card would round a user's products to TF32.
        def on_leaves(*leaves: Any) -> list[Any]:
            found, layout = jax.tree.flatten(self.function(*jax.tree.unflatten(structure, leaves)))
            of_result.append(layout)
            return found

        on_leaves.__name__ = getattr(self.function, "__name__", "function")
        options = compiler_options(self.work, leaves) or None
        lowered = jax.jit(on_leaves, keep_unused=True, compiler_options=options).lower(*leaves)
        return lowered, of_result[0]

    def _begun(self, leaves: list[Any], structure: Any) -> "Program | None":
        """The program for some inputs. Within a trace there is none, nor under `disable_jit`."""
        settings = jax.config.values
        if settings["jax_disable_jit"] or any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return None
        types = tuple(map(_type_and_place, leaves))
        with _choosing:
            program = _programs(self, structure, types, tuple(settings.values()))
        program.begin(leaves)
        return program


compiled = Compiled


class Program:
    """A function for one kind of input. It is loaded, or else lowered and then compiled."""

    def __init__(self, function: Compiled, structure: Any, *_: Any) -> None:
        self.executable: Executable | None = None
        self._function, self._structure = function, structure
        self._lowered: tuple[jax.stages.Lowered, Any] | None = None
        self._entry: Entry | None = None
        self._is_named = False
        self._lock = threading.Lock()

    def begin(self, leaves: list[Any]) -> None:
        """Do the part that needs the caller's contexts, such as `jax.enable_x64`."""
        if self.executable or self._lowered:
            return
        with self._lock:
            if not (self.executable or self._lowered):
                self._load_or_lower(leaves)

    def finished(self) -> Executable:
        """The executable. Any thread can compile it, and the others then wait."""
        with self._lock:
            if self.executable is None:
                assert self._lowered is not None
                hits = _hits_in_jax_cache()
                hits_before = hits.total()
                self.executable = Executable(self._lowered[0].compile(), self._lowered[1])
                self._lowered = None
                if self._entry and hits.total() == hits_before:
                    # The structure of a user's result may hold their code, which is not saved.
                    structure = self.executable.structure if self._is_named else None
                    self._entry.save(self.executable._replace(structure=structure))
            return self.executable

    def _load_or_lower(self, leaves: list[Any]) -> None:
        """The package's own code is known by its name. A user's is known by what it lowers to."""
        inputs = compiler_options(self._function.work, leaves), [*map(_described_input, leaves)]
        if (name := self._name()) is not None:
            self._entry = Entry.of((name, inputs))
            self.executable = self._entry and self._entry.load()
        self._is_named = name is not None
        if self.executable:
            return
        lowered, structure = self._function.lowered(leaves, self._structure)
        if name is None and "callback" not in (text := lowered.as_text()):
            digest = hashlib.sha256(text.encode()).hexdigest()
            self._entry = Entry.of((digest, inputs, lowered.out_info))
            if self._entry and (saved := self._entry.load()):
                self.executable = saved._replace(structure=structure)
                return
        self._lowered = lowered, structure

    def _name(self) -> Any:
        if not source.is_source_unchanged():
            return None
        try:
            code = source.description([self._function.function, self._structure])
        except (source.UnknownCode, RecursionError):
            return None
        return code, source.source_digest()


_programs = functools.lru_cache(MOST_PROGRAMS)(Program)


def forget_programs() -> None:
    """Free all programs from memory, as `jax.clear_caches` does with JAX's own."""
    _programs.cache_clear()


def _type_and_place(leaf: Any) -> tuple[Any, Any]:
    """An array that was put on particular devices takes its program there."""
    return jax.typeof(leaf), leaf.sharding if getattr(leaf, "committed", False) else None


def _described_input(leaf: Any) -> Any:
    kind, place = _type_and_place(leaf)
    return kind, place, place and sorted(map(all_devices().index, place.device_set))


@functools.cache
def _hits_in_jax_cache() -> collections.Counter[str]:
    """Counts the programs from JAX's own cache, which would be saved without their kernels."""
    hits = collections.Counter(cache_hits=0)

    def listen(event: str, **_: Any) -> None:
        if event.endswith("cache_hits"):
            hits["cache_hits"] += 1

    jax.monitoring.register_event_listener(listen)
    return hits


def _purge_library_traces() -> None:
    """Clear the caches of library functions such as `jnp.where`, which keep a trace per shape."""
    jitted: Any = type(jax.jit(abs))
    for function in [found for found in gc.get_objects() if type(found) is jitted]:
        if str(getattr(function, "__module__", "")).startswith(("jax.", "optax.")):
            function.clear_cache()
