"""When two spellings are the same label or level."""

import collections
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from softmax_jax.data.reading import Conventions

YES_NO = {"yes": 1, "y": 1, "true": 1, "t": 1, "no": 0, "n": 0, "false": 0, "f": 0}
# Zeros that a number does not need, and that tell codes apart: 01 from 1, and 3.10 from 3.1.
PADDED = re.compile(r"0\d+(\.\d+)?|\d+\.\d*[1-9]0+")

Key = Callable[[Any], Any]


def label_key(label: Any) -> Any:
    """A label's value, if it has one: 1, 1.0, "+1" and "01" are one number."""
    try:
        number = float(label)
    except (TypeError, ValueError):
        return str(label)
    return number if math.isfinite(number) and abs(number) < 2**53 else str(label)


def code_key(label: Any) -> Any:
    """What makes two labels the same: 1, "1.0" and "+1" are, but "01" and "3.10" stand apart."""
    return label if isinstance(label, str) and PADDED.fullmatch(label) else label_key(label)


def caseless(label: Any) -> str:
    """A label in lower case."""
    return str(label).casefold()


def merged(label: Any) -> str:
    """A label in lower case and without a final stop: what `case="merge"` compares."""
    return re.sub(r"(?<=\w)\.$", "", caseless(label))


def truth_value(label: Any) -> int | None:
    """1 for yes, true or 1, and 0 for no, false or 0."""
    value = YES_NO.get(merged(label), code_key(label))
    return int(value) if value in (0, 1) else None


def garbled(text: str) -> str:
    """Text as it reads if its UTF-8 is taken for Windows-1252, as it could be in format 1."""
    return text.encode(errors="replace").decode("cp1252", errors="replace")


def places_among(
    known: Sequence[Any], labels: Iterable[Any], conventions: Conventions, written: bool = True
) -> list[int]:
    """For each label, the place of the one known label that it stands for, or -1.

    Args:
        known: The labels or levels of the training data.
        labels: Those of other data.
        conventions: Of the training data.
        written: Whether the labels came as text. Those stored as numbers have lost any padding,
            so they match by value.
    """
    keys: list[Key] = [lambda label: label, code_key]
    if conventions.by_value or not written:
        keys.append(label_key)
    if conventions.by_value or conventions.case != "keep" or isinstance(known[0], bool):
        keys.append(caseless)
    if conventions.case == "merge":
        keys.append(merged)
    if not conventions.by_value and conventions.case != "keep" and _are_no_and_yes(known):
        keys.append(_answer if isinstance(label_key(known[0]), str) else _answer_in_full)
    labels = list(labels)
    places = [-1] * len(labels)
    for key in keys:
        if -1 not in places:
            break
        counts = collections.Counter(map(key, known))
        unique = {key(label): i for i, label in enumerate(known) if counts[key(label)] == 1}
        places = [
            unique.get(key(label), -1) if place < 0 else place
            for label, place in zip(labels, places, strict=True)
        ]
    return places


def _are_no_and_yes(known: Sequence[Any]) -> bool:
    return len(known) == 2 and {truth_value(label) for label in known} == {0, 1}


def _answer(label: Any) -> Any:
    value = truth_value(label)
    return label if value is None else value


def _answer_in_full(label: Any) -> Any:
    """Beside 0 and 1, a single letter could stand for anything: F may be "female"."""
    return label if len(str(label)) == 1 and str(label).isalpha() else _answer(label)
