"""A table's target column: numbers or classes, in the user's own spelling."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from softmax_jax.data.array_kinds import are_missing
from softmax_jax.data.reading import Conventions
from softmax_jax.data.spelling import EXACT_INTEGERS, abridged, code_key, label_key
from softmax_jax.data.tables.cells import Cells
from softmax_jax.data.tables.codes import FEW_VALUES
from softmax_jax.data.tables.dates import read_durations
from softmax_jax.data.tables.kinds import one_case
from softmax_jax.errors import InputError, spelled


@dataclasses.dataclass(frozen=True)
class Target:
    """A target column. `classes` and `spellings` are as in `Dataset`."""

    values: Shaped[np.ndarray, " m"]
    classes: tuple[Any, ...] = ()
    spellings: dict[float, str] = dataclasses.field(default_factory=dict)
    is_duration: bool = False


def target_column(
    cells: Cells, name: str, literal: bool = False, trained: Conventions | None = None
) -> Target:
    """Read a column as a target. Missing labels are refused, unless their rows will be dropped.

    Args:
        cells: The table.
        name: The column.
        literal: Whether its text is taken as the names of classes, whatever it says.
        trained: The conventions of the training data, if this is other data.
    """
    column = cells.table[name]
    declared = tuple(cells.categories(name, literal)) if column.dtype == "category" else ()
    stored = column.cat.categories.dtype if declared else column.dtype
    if stored.kind == "b":
        target = Target(column.to_numpy(object if column.hasnans else bool), declared)
    elif literal:
        text = one_case(cells, name, cells.text(name, literal=True))
        target = Target(text.to_numpy(object), declared or tuple(sorted(text.unique())))
    elif (days := _days_or_none(cells, name, trained)) is not None:
        target = Target(days, is_duration=True)
    elif column.dtype.kind in "iuf":
        target = Target(_whole_if_possible(np.asarray(cells.numbers(name))))
    else:
        target = dataclasses.replace(_from_text(cells, name, trained), classes=declared)
    require_complete(cells, name, target.values, "label")
    return target


def require_complete(cells: Cells, name: str, values: Shaped[np.ndarray, " m"], what: str) -> None:
    """Refuse a gap in a column of labels, weights or groups, unless its row may yet be dropped."""
    if cells.reading.gaps == "drop" or not (missing := are_missing(values)).any():
        return
    advice = "Fill it in or remove the row."
    if what == "label":
        advice = f"Fill it in, or leave out such rows with {spelled('gaps', 'drop')}."
    if what != "weight":
        advice += f" If that text is a real {what}, name the column in {spelled('categorical')}."
    raise cells.cell_error(name, missing, f"is a missing {what}. {advice}")


def words_read_as_gaps(cells: Cells, name: str, target: Target) -> list[str]:
    """A note that names the words, such as NA, whose rows are dropped but that may be classes."""
    unparsed = cells.table[name][are_missing(target.values)].dropna().astype(str)
    if not len(words := unparsed[unparsed.str.strip() != ""].unique()):
        return []
    return [
        f"In the target {name!r} of {cells.source}, {abridged(map(repr, words), 5)} counts as a "
        f"gap. If it is a class, name the column in {spelled('categorical')} when you train."
    ]


def _days_or_none(
    cells: Cells, name: str, trained: Conventions | None
) -> Float[np.ndarray, " m"] | None:
    if trained is not None:
        return read_durations(cells, name) if trained.target_unit else None
    days = read_durations(cells, name)
    if days is None or cells.table[name].dtype.kind == "m":
        return days
    # A few texts such as "30 days" and "60 days" are the names of classes.
    return days if len(np.unique(days)) > FEW_VALUES or (days % 1 > 0).any() else None


def _from_text(cells: Cells, name: str, trained: Conventions | None) -> Target:
    """Read a text column as numbers if it holds them, unless that would merge or alter labels."""
    text = cells.text(name)
    codes, distinct = pd.factorize(text)
    written = distinct[distinct != ""]
    few = len(written) <= FEW_VALUES
    numbers = _numbers_or_none(cells, name, few)
    if numbers is None or (few and _has_other_class(cells, text[np.isnan(numbers)], trained)):
        return Target(one_case(cells, name, text).to_numpy(object))
    whole = written.str.fullmatch(r"[-+]?\d+").all()
    code = r"\+\d+|0\d+" if few else r"0\d+"
    too_long = (np.abs(numbers) >= EXACT_INTEGERS).any()
    are_codes = whole and (too_long or written.str.fullmatch(code).any())
    if not are_codes and len(written) > max(len(text) / 2, FEW_VALUES):
        return Target(_whole_if_possible(numbers))
    values = numbers[np.unique(codes, return_index=True)[1]].tolist()
    labels = [_plainly_spelled(cell, value) for cell, value in zip(distinct, values, strict=True)]
    first = {code_key(label): label for label in reversed(labels)}
    spellings = {label_key(label): label for label in first.values()}
    if are_codes or len(spellings) < len(first):
        return Target(np.array([first[code_key(label)] for label in labels], object)[codes])
    spellings.pop("", None)
    return Target(_whole_if_possible(numbers), spellings=spellings)


def _numbers_or_none(cells: Cells, name: str, few: bool) -> Float[np.ndarray, " m"] | None:
    try:
        return cells.numbers(name)
    except InputError:
        if not few:
            raise
        return None  # Classes such as 0, 1, 2 and 3+.


def _has_other_class(cells: Cells, unparsed: pd.Series, trained: Conventions | None) -> bool:
    """Whether the cells that are not numbers are classes, like "none", and not gaps, like "-".

    In data for a trained model both count as classes, to be matched against those of training.
    """
    if cells.reading.gaps == "drop":
        return False
    written = unparsed[unparsed != ""]
    return len(written) > 0 and (trained is not None or bool(written.str.isalpha().all()))


def _plainly_spelled(cell: str, value: float) -> str:
    """A cell's digits with a decimal point, or just its value if it has a unit or grouping."""
    if np.isnan(value):
        return ""
    digits = cell.replace(",", ".")
    if cell.isdecimal() or label_key(digits) == value:
        return digits
    return np.format_float_positional(value, trim="-")


def _whole_if_possible(numbers: Float[np.ndarray, " m"]) -> Shaped[np.ndarray, " m"]:
    whole = ((numbers == np.round(numbers)) & (np.abs(numbers) < EXACT_INTEGERS)).all()
    return numbers.astype(np.int64) if whole else numbers
