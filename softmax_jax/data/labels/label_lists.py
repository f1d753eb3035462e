"""Targets that list each row's labels. They become a 0/1 column per label, named `tags=news`."""

import itertools
import re
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
from jaxtyping import Real, UInt8

from softmax_jax.data.examples import AnyExamples
from softmax_jax.data.spelling import abridged
from softmax_jax.errors import InputError
from softmax_jax.runtime import limits

SVMLIGHT_COLUMN = "label"  # That format has no column names.
Targets = tuple[str, ...]


def list_target(
    rows: Sequence[Sequence[Any]], column: str, source: str
) -> tuple[Real[np.ndarray, "m k"], Targets]:
    """Turn a column of lists into a target matrix, and name each column of that matrix.

    Lists of numbers of one length are taken as vectors, with columns named like `tags[0]`, if
    they hold floats, repeats or only 0 and 1. Other lists are sets of labels.
    """
    kinds = set(map(type, itertools.chain.from_iterable(rows)))
    if not kinds:
        raise InputError(f"Column {column!r} of {source} has no label in any row.")
    if not kinds <= {str, int, float, bool}:
        raise InputError(
            f"The lists in column {column!r} of {source} must hold names or numbers, with no gaps."
        )
    lengths = set(map(len, rows))
    if str not in kinds and len(lengths) == 1 and lengths != {1}:
        y = np.array(rows)
        repeats = (np.diff(np.sort(y.astype(float)), axis=1) == 0).any()
        if float in kinds or repeats or np.isin(y, (0, 1)).all():
            return y, tuple(f"{column}[{index}]" for index in range(y.shape[1]))
    if str not in kinds and min(lengths) > 1:
        values = np.array(list(itertools.chain.from_iterable(rows)), float)
        if (values % 1 != 0).any() or np.isin(values, (0, 1)).all():
            raise InputError(
                f"The vectors in column {column!r} of {source} differ in length: from "
                f"{min(lengths)} to {max(lengths)}. Give every row a value for each target."
            )
    return indicators(rows, column)


def indicators(
    rows: Sequence[Sequence[Any]], column: str
) -> tuple[UInt8[np.ndarray, "m k"], Targets]:
    """A column for each label that occurs, with 1 in the rows that list it."""
    names = {label: _label_name(label) for label in set(itertools.chain.from_iterable(rows))}
    ordered = sorted(names, key=lambda label: (isinstance(label, str), label))
    indices = {name: index for index, name in enumerate(dict.fromkeys(map(names.get, ordered)))}
    limits.require_at_most(len(indices), limits.MOST_CLASSES, "labels", "Merge the rare ones.")
    as_float64 = 8 * len(rows) * len(indices)
    limits.require_memory(as_float64, "The labels", "Merge the rare ones.")
    y = np.zeros((len(rows), len(indices)), np.uint8)
    row_numbers = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    y[row_numbers, [indices[names[label]] for row in rows for label in row]] = 1
    return y, tuple(f"{column}={name}" for name in indices)


def is_target_of(column: str, target: str) -> bool:
    """Whether `target` is a name such as `tags=news` or `tags[0]` for the column `tags`."""
    return bool(re.fullmatch(rf"{re.escape(column)}(=.*|\[\d+\])", target, re.DOTALL))


def with_label_set(data: AnyExamples, targets: Targets) -> AnyExamples:
    """Give held-out data the label columns of training, if those came from lists of labels.

    A label that training never saw has no output to score, so it is left out with a note.
    """
    column = _column_of_label_set(targets)
    if column is None or data.y is None or data.targets == targets:
        return data
    y, given = data.y, data.targets
    if _column_of_label_set(given) is None:
        # A few rows may happen to list one label each, or to look like vectors.
        one_each = y.ndim == 1 and len(targets) > 1
        if not (one_each or (given and given[0].endswith("[0]"))):
            return data
        y, given = indicators(y.reshape(len(y), -1).tolist(), column)
    y = y.reshape(len(y), -1)
    given_indices = {_label_name(name.partition("=")[2]): index for index, name in enumerate(given)}
    aligned = np.zeros((len(y), len(targets)), y.dtype)
    for index, name in enumerate(targets):
        if (
            given_index := given_indices.pop(_label_name(name.partition("=")[2]), None)
        ) is not None:
            aligned[:, index] = y[:, given_index]
    if given_indices:
        data = data.with_note(
            f"{len(given_indices):,} labels of {data.name} are not scored, because training never "
            f"saw them ({abridged(map(repr, given_indices), 3)})."
        )
    return data.replace(y=aligned, targets=targets)


def _column_of_label_set(targets: Targets) -> str | None:
    columns = {target.partition("=")[0] for target in targets}
    is_set = len(columns) == 1 and all("=" in target for target in targets)
    return columns.pop() if is_set else None


def _label_name(label: Any) -> str:
    whole = isinstance(label, float) and label.is_integer()
    return normalize("NFC", str(int(label) if whole else label).strip())
