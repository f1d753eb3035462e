"""What a sweep varied: its axes, the values on each, and labels that tell those apart."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from softmax_jax.reports.style import plain_text
from softmax_jax.runs.result import Result, Table
from softmax_jax.runs.wording import shown

SWEPT = ("lr", "batch_size", "l2", "l1", "optimizer")


def axes_of(result: Result) -> list[str]:
    """All axes of a sweep. They are the columns of its ranking that come before the status."""
    own = list(itertools.takewhile(lambda key: key != "status", result.ranking[0]))
    return [key for key in dict.fromkeys([*SWEPT, *own]) if key in own]


def varied(rows: Table, keys: Sequence[str]) -> list[str]:
    """Those of the settings that differ among the rows.

    One that has a single value wherever it applies counts only if nothing else tells rows apart.
    """

    def distinct(keys: list[str]) -> int:
        return len({tuple(row.get(key) for key in keys) for row in rows})

    found = [key for key in keys if len({row.get(key) for row in rows} - {None}) > 1]
    for key in keys:
        if distinct([*found, key]) > distinct(found):
            found.append(key)
    return [key for key in keys if key in found]


def in_order(values: Iterable[Any]) -> list[Any]:
    """Each value once: first None, where a setting does not apply, then numbers, and then words."""
    return sorted(set(values), key=lambda value: (value is not None, isinstance(value, str), value))


def numbers_among(values: Iterable[Any]) -> list[float]:
    """The values that have a place on a scale."""
    return [value for value in values if type(value) in (int, float)]


def value_labels(key: str, values: Sequence[Any], most: int = 24) -> list[str]:
    """A label for each of a setting's values, of about `most` letters. No two are the same."""
    texts = [shown(key, value) for value in values]
    for digits in range(5, 18):
        if len(set(texts)) < len(texts):
            texts = [f"{v:.{digits}g}" if isinstance(v, float) else shown(key, v) for v in values]
    for letters in (most, 2 * most):
        labels = [plain_text(text, letters) for text in texts]
        if len(set(labels)) == len(labels):
            return labels
    return [f"{plain_text(text, most)} ({place + 1})" for place, text in enumerate(texts)]
