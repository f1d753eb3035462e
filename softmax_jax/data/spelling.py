"""Decide whether two spellings are the same label, and match new labels to known ones."""

import collections
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Shaped

from softmax_jax.data.folding import caseless, visible
from softmax_jax.data.reading import Conventions

YES_NO = {"yes": 1, "y": 1, "true": 1, "t": 1, "no": 0, "n": 0, "false": 0, "f": 0}
MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>"),
    *("nan", "nat", "null", "?", "\\n", "missing"),
)
EXACT_INTEGERS = 2**53  # A float64 holds every whole number below this.
# A number with leading or trailing zeros. As codes, 01 differs from 1 and 3.10 from 3.1.
PADDED = re.compile(r"0\d+(\.\d+)?|\d+\.\d*[1-9]0+")
MOST_NOTES_ALIKE = 5

Key = Callable[[Any], Any]


def label_key(label: Any) -> Any:
    """The label as a number if it is one, or else as text. 1, "+1" and "01" have one key."""
    try:
        number = float(label)
    except (TypeError, ValueError):
        return str(label)
    return number if math.isfinite(number) and abs(number) < EXACT_INTEGERS else str(label)


def code_key(label: Any) -> Any:
    """Like `label_key`, except that padded numbers such as "01" and "3.10" stay text."""
    return label if isinstance(label, str) and PADDED.fullmatch(label) else label_key(label)


def words_of(header: str) -> str:
    """A header's words in lower case, with a space between them: "PatientID" is "patient id"."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)
    return " ".join(re.findall(r"[^\W_]+|#", parted.casefold()))


def abridged(items: Iterable[str], most: int) -> str:
    """The first few items as a list for a message, ending in "…" if there are more."""
    items = list(items)
    return ", ".join(items if len(items) <= most else [*items[:most], "…"])


def capped(notes: list[str], what: str) -> list[str]:
    """The first few of some similar notes, and one that counts the rest as "9 more …"."""
    if len(notes) <= MOST_NOTES_ALIKE + 1:
        return notes
    return [*notes[:MOST_NOTES_ALIKE], f"{len(notes) - MOST_NOTES_ALIKE:,} more {what}."]


def spelled_alike(counts: Mapping[str, int], key: Key) -> dict[str, str]:
    """For each spelling that shares its key with a commoner one, the commonest of them."""
    usual: dict[Any, str] = {}
    ranked = sorted(counts, key=lambda spelling: (-counts[spelling], spelling))
    chosen = {spelling: usual.setdefault(key(spelling), spelling) for spelling in ranked}
    return {rare: common for rare, common in chosen.items() if rare != common}


def in_one_spelling(labels: Shaped[np.ndarray, "*rows"]) -> Shaped[np.ndarray, "*rows"]:
    """Merge labels that look the same, and differ only in composition or invisible characters."""
    if labels.ndim != 1 or labels.dtype.kind not in "OU":
        return labels
    cells = labels.tolist()
    counts = collections.Counter(cell for cell in cells if isinstance(cell, str))
    if not (usual := spelled_alike(counts, visible)):
        return labels
    return np.array([usual.get(cell, cell) for cell in cells], labels.dtype)


def merge_key(label: Any) -> str:
    """A label in lower case and without a final stop: what `case="merge"` compares."""
    return re.sub(r"(?<=\w)\.$", "", caseless(label))


def unquoted(text: str) -> str:
    """The text without the single quotation marks that some programs put around a cell."""
    return re.sub(r"^'(.+)'$", r"\1", text)


def truth_value(label: Any) -> int | None:
    """1 for yes, true or 1, and 0 for no, false or 0."""
    value = YES_NO.get(merge_key(label), code_key(label))
    return int(value) if value in (0, 1) else None


def garbled(text: str) -> str:
    """UTF-8 text misread as Windows-1252, as an old model may have seen it in training."""
    return text.encode(errors="replace").decode("cp1252", errors="replace")


def places_among(
    known: Sequence[Any], labels: Iterable[Any], conventions: Conventions, written: bool = True
) -> list[int]:
    """For each label, the index of the known label that it matches, or -1.

    Exact matches are tried first, then ever looser ones. A loose match must be unambiguous.

    Args:
        known: The labels or levels of the training data.
        labels: Those of other data.
        conventions: How the training data was read.
        written: Whether the labels came as text. Those stored as numbers have lost any padding,
            so they match by value.
    """
    keys: list[Key] = [lambda label: label, code_key, _visible_key]
    if conventions.by_value or not written:
        keys.append(label_key)
    if conventions.by_value or conventions.case != "keep" or isinstance(known[0], bool):
        keys.append(caseless)
    if conventions.case == "merge":
        keys.append(merge_key)
    are_no_and_yes = len(known) == 2 and {truth_value(label) for label in known} == {0, 1}
    if are_no_and_yes and not conventions.by_value and conventions.case != "keep":
        keys.append(_yes_no_key if isinstance(label_key(known[0]), str) else _yes_no_word_key)
    labels = list(labels)
    indices = [-1] * len(labels)
    for key in keys:
        if -1 not in indices:
            break
        counts = collections.Counter(map(key, known))
        unique = {key(label): i for i, label in enumerate(known) if counts[key(label)] == 1}
        indices = [
            unique.get(key(label), -1) if index < 0 else index
            for label, index in zip(labels, indices, strict=True)
        ]
    return indices


def _visible_key(label: Any) -> Any:
    """Ignore invisible characters, and single quotation marks around the whole label."""
    return code_key(unquoted(visible(label))) if isinstance(label, str) else code_key(label)


def _yes_no_key(label: Any) -> Any:
    value = truth_value(label)
    return label if value is None else value


def _yes_no_word_key(label: Any) -> Any:
    """Match whole words only, for a column that was trained on 0 and 1. F may mean "female"."""
    return label if len(str(label)) == 1 and str(label).isalpha() else _yes_no_key(label)
