"""The values of an axis that are not numbers, such as optimizers, and their labels in tables."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from softmax_jax.errors import InputError, spelled
from softmax_jax.options import is_axis
from softmax_jax.runs.identity import label

# A value, and its label if the user chose one.
Choice = tuple[str | None, Any]
# The labels under which None may stand in a list.
NOTHING = {"start": "zeros", "augment": "none"}


def choices_in(option: str, given: Any) -> list[Choice]:
    """One value, those of a list, or those of a dictionary with its keys as their labels."""
    given = given.tolist() if option != "start" and hasattr(given, "tolist") else given
    if not is_axis(given):
        return [(None, given)]
    if not given:
        raise InputError(f"{spelled(option)} needs at least one value.")
    if isinstance(given, Mapping):
        return [(str(name), value) for name, value in given.items()]
    return [(None, None if _is_same(one, NOTHING.get(option)) else one) for one in given]


def by_label(option: str, choices: list[Choice]) -> dict[str, Any]:
    """The different values among some choices. Those that share a name are numbered."""
    distinct: list[Choice] = []
    for name, value in choices:
        if not any(_is_same(value, earlier) for _, earlier in distinct):
            distinct.append((name or _name_of(option, value), value))
    names = [name for name, _ in distinct]
    return {
        f"{name}-{number}" if names.count(name) > 1 else str(name): value
        for number, (name, value) in enumerate(distinct, start=1)
    }


def labelled(option: str, given: Any) -> dict[str, Any]:
    """The values of one option by their labels. There are none if it was left out."""
    return {} if given is None else by_label(option, choices_in(option, given))


def label_in(values: Mapping[str, Any], value: Any) -> str:
    """The label that `by_label` gave a value."""
    return next(name for name, own in values.items() if _is_same(own, value))


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, str) and isinstance(other, str) and one == other)


def _name_of(option: str, value: Any) -> str:
    if value is None:
        return NOTHING.get(option, "none")
    if isinstance(value, Path):
        return str(value)
    if option == "start" and label(value) == "init":  # What JAX calls all of its initialisers.
        return str(value.__qualname__).split(".")[0]
    return label(value)
