"""Immutable records that JAX can trace."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Declare a setting of your own solver that decides a shape or a branch.

    A new value of such a field compiles a new program, which that of any other field never does.
    The options are those of `dataclasses.field`, as in `depth: int = sj.static(default=3)`.
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Pytree:
    """Subclasses become frozen dataclasses, registered as pytrees."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**vars(self) | changes)
