"""Refuse a target that was not declared as classes, and looks like a measurement or an ID."""

import re
from typing import Any

import numpy as np
from jaxtyping import Int

from softmax_jax.data import spelling
from softmax_jax.data.array_kinds import is_table
from softmax_jax.data.examples import Examples
from softmax_jax.data.spelling import label_key
from softmax_jax.errors import InputError, spelled

FEW_CLASSES = 15  # A table's target with more different numbers than this may be a measurement.
FEW_FOR_AN_ID = 10  # A target with no more different values than this is never taken for an ID.
# Class numbers may skip this many values, or this share of the values if that is more.
ABSENT_CLASSES, ABSENT_SHARE = 3, 0.15
# A histogram of this many bins is bell-shaped if a middle bin is this many times both outer ones.
BELL_BINS, BELL_HEIGHT = 7, 3
CLASS_WORDS = {"class", "label", "category", "code", "id", "type", "group", "band"}
QUANTITY_WORDS = {
    *("age", "years", "months", "weeks", "days", "hours", "minutes", "seconds", "duration"),
    *("price", "cost", "amount", "income", "salary", "sales", "quantity", "count", "total"),
    *("score", "points", "percent", "length", "height", "weight", "size", "visits"),
}


def refuse_measurements(
    classes: list[Any], counts: Int[np.ndarray, " k"], data: Examples, target: str
) -> None:
    """Refuse a target that is more likely a quantity or an ID than a class."""
    if data.conventions.target_unit:
        raise InputError(f"{target} is a duration. Use {_choice_of_losses()}.")
    in_table = is_table(data.X) or data.names is not None
    numbered = _are_class_numbers(classes)
    # Arrays can hold one example of each class. In a table, such a column numbers the rows.
    if len(classes) > max(len(data) / 2, FEW_FOR_AN_ID) and (in_table or not numbered):
        raise InputError(
            f"{target} has {len(classes):,} different values in {len(data):,} rows, like an ID or "
            f"a measurement. Choose another target, or use {_choice_of_losses()}."
        )
    from_column = "target" in data.conventions.options
    if len(classes) <= FEW_CLASSES or not (in_table or from_column):
        return
    if numbered and not _is_counted_quantity(counts, data.targets):
        return
    values = [label_key(label) for label in classes]
    if any(isinstance(value, str) for value in values):
        return
    # Numbers that stayed text are padded. Whole ones such as 007 are codes; 3.10 may be a price.
    if isinstance(classes[0], str) and (not from_column or all(v.is_integer() for v in values)):
        return
    raise InputError(
        f"{target} has {len(classes):,} different numbers from {min(values):.10g} to "
        f"{max(values):.10g}, like a measurement. Use {_choice_of_losses()}."
    )


def _choice_of_losses() -> str:
    return (
        f"{spelled('loss', 'squared')} for regression, or {spelled('loss', 'softmax')} for classes"
    )


def _is_counted_quantity(counts: Int[np.ndarray, " k"], targets: tuple[str, ...]) -> bool:
    """Whether numbers from 0 or 1 are a quantity such as age, by the header or a bell shape."""
    words = set(re.findall(r"[a-z]+", spelling.words_of(" ".join(targets))))
    if words & CLASS_WORDS:
        return False
    lowest, *middle, highest = (part.mean() for part in np.array_split(counts, BELL_BINS))
    return bool(words & QUANTITY_WORDS) or BELL_HEIGHT * max(lowest, highest) < max(middle)


def _are_class_numbers(classes: list[Any]) -> bool:
    """Whether labels start near 0 and skip few values. -1 often stands for "other"."""
    if isinstance(classes[0], str) or not -1 <= classes[0] <= 3:
        return False
    absent = classes[-1] - sum(label >= 1 for label in classes)
    return absent <= max(ABSENT_CLASSES, ABSENT_SHARE * classes[-1])
