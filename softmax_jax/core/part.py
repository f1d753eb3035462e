"""What losses, regularisers and metrics have in common: functions with hyperparameters."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from softmax_jax.core.fingerprint import fingerprint
from softmax_jax.core.hyperparameters import (
    Params,
    keywords_for,
    keywords_of,
    stored,
    within_unless_traced,
)
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.errors import InputError, one_of, spelled


class Part(Pytree):
    """A part of the objective or of its scoring, made of a user's functions or of ours.

    Attributes:
        value: Its main function.
        name: What output and saved runs call it.
        params: Hyperparameters. Each function gets those that it names as keyword arguments.
            They are array leaves, so a new value never recompiles and a search can vary them.
        param_ranges: For some of them the name, the least value, and a value to stay below.
        fingerprint: What a user's functions computed when the fit began. It is None for the parts
            that come with the package, whose functions never change.
    """

    value: Callable[..., Any] = static()
    name: str = static(default="custom", kw_only=True)
    params: Params | None = dataclasses.field(default=None, kw_only=True)
    param_ranges: tuple[tuple[str, float, float], ...] = static(default=(), kw_only=True)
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
        return own is not None and self._definition() == own._definition()

    @property
    def param_names(self) -> set[str]:
        """The hyperparameters that it has, or that its function `value` could take."""
        return {*(self.params or ()), *keywords_of(self.value, self.inputs)}

    def with_params(self, params: Mapping[str, Any]) -> Self:
        """A copy that has those of some hyperparameters which it can take."""
        for name, least, below in self.param_ranges:
            if name in params:
                within_unless_traced(f"The hyperparameter {name}", params[name], least, below)
        own = {name: stored(value) for name, value in params.items() if name in self.param_names}
        return self.replace(params={**(self.params or {}), **own}) if own else self

    def _call(self, function: Callable[..., Any], first: Array, *rest: Any) -> Any:
        """One of its functions, given its hyperparameters in the precision of `first`."""
        precision = jnp.result_type(first, jnp.float32)
        with jax.default_matmul_precision("highest"):  # A card would round products to TF32.
            return function(first, *rest, **keywords_for(function, self.params, precision))

    def _definition(self) -> list[Any]:
        """Its functions and traits, without the numbers that a search may vary."""
        return [getattr(self, field.name) for field in dataclasses.fields(self) if field.metadata]

    def _fingerprinted(self, every_function: Callable[..., Any], *inputs: Any) -> Self:
        """A copy with a fingerprint of `every_function(self, *inputs)` and of its own traits."""
        blank = self.replace(fingerprint=None)
        traits = [value for value in blank._definition() if isinstance(value, str | int | float)]
        return self.replace(fingerprint=f"{fingerprint(every_function, blank, *inputs)} {traits}")
