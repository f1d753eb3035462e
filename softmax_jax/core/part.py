"""What losses, regularisers and metrics have in common: functions with hyperparameters."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from softmax_jax.core.fingerprint import fingerprint
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.errors import InputError, one_of, spelled


class Part(Pytree):
    """A part of the objective or of its scoring, made of a user's functions or of ours.

    Attributes:
        value: Its main function.
        name: What output and saved runs call it.
        params: Hyperparameters. Each function gets those that it names as keyword arguments.
            They are array leaves, so a new value never recompiles and a search can vary them.
        fingerprint: What a user's functions computed when the fit began. It is None for the parts
            that come with the package, whose functions never change.
    """

    value: Callable[..., Any] = static()
    name: str = static(default="custom", kw_only=True)
    params: Mapping[str, ArrayLike] | None = dataclasses.field(default=None, kw_only=True)
    fingerprint: str | None = static(default=None, kw_only=True, repr=False)

    inputs: ClassVar[int] = 2  # How many arguments `value` takes before its hyperparameters.
    _registry: ClassVar[dict[str, Any]] = {}

    @classmethod
    def register(cls, *parts: Self) -> dict[str, Self]:
        """Make these the parts of their kind that users can ask for by name."""
        cls._registry = {part.name: part for part in parts}
        return cls._registry

    @classmethod
    def resolved(cls, option: str, given: Any) -> Self:
        """The part that an option's value stands for: a name, a function, or the part itself."""
        if isinstance(given, str):
            one_of(option, given, cls._registry)
            return cls._registry[given]
        if isinstance(given, cls):
            borrowed = given.name in cls._registry and not given.registered
            return given.replace(name="custom") if borrowed else given
        if not callable(given) or isinstance(given, type):
            found = f"a {type(given).__name__}" if isinstance(given, Part) else repr(given)
            raise InputError(
                f"{spelled(option)} takes a name, a {cls.__name__} or a function, not {found}."
            )
        known = (part for part in cls._registry.values() if part.value is given)
        return next(known, None) or cls(given)

    @property
    def registered(self) -> bool:
        """Whether it comes with the package, so that it needs no fingerprint and no audit."""
        own = self._registry.get(self.name)
        return own is not None and self.replace(params=None) == own.replace(params=None)

    @property
    def param_names(self) -> set[str]:
        """The hyperparameters that it has, or that its function `value` could take."""
        return {*(self.params or ()), *_arguments_after(self.value, self.inputs)}

    def with_params(self, params: Mapping[str, ArrayLike]) -> Self:
        """A copy that has those of some hyperparameters which it can take."""
        # All numbers become floats, so that 1 and 0.5 get the same program.
        own = {
            name: value if np.ndim(value) else float(np.asarray(value))
            for name, value in params.items()
            if name in self.param_names
        }
        return self.replace(params={**(self.params or {}), **own}) if own else self

    def _call(self, function: Callable[..., Any], first: Array, *rest: Any) -> Any:
        """One of its functions, given its hyperparameters in the precision of `first`."""
        if not self.params:
            return function(first, *rest)
        named = inspect.signature(function).parameters
        takes_all = any(one.kind == one.VAR_KEYWORD for one in named.values())
        keywords = {
            name: _in_precision(value, first)
            for name, value in self.params.items()
            if takes_all or name in named
        }
        return function(first, *rest, **keywords)

    def _fingerprinted(self, every_function: Callable[..., Any], *inputs: Any) -> Self:
        """A copy with a fingerprint of `every_function(self, *inputs)` and of its own traits."""
        blank = self.replace(fingerprint=None)
        traits = [value for value in vars(blank).values() if isinstance(value, str | int | float)]
        return self.replace(fingerprint=f"{fingerprint(every_function, blank, *inputs)} {traits}")


def _arguments_after(function: Callable[..., Any], count: int) -> list[str]:
    """The names by which a function takes further arguments, after its first few."""
    later = list(inspect.signature(function).parameters.values())[count:]
    return [one.name for one in later if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]


def _in_precision(value: ArrayLike, like: Array) -> Array:
    """Arrays of whole numbers stay as they are, because they may be indices."""
    array = jnp.asarray(value)
    is_index = array.ndim > 0 and jnp.issubdtype(array.dtype, jnp.integer)
    return array if is_index else array.astype(jnp.result_type(like, jnp.float32))
