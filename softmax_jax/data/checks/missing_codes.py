"""Codes for a missing value, such as −999, that would be taken for measurements."""

import re
from itertools import takewhile

import numpy as np
from jaxtyping import Float

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels.labels import Labels
from softmax_jax.data.spelling import capped
from softmax_jax.errors import spelled

CODE = re.compile(r"0|-[1-9]|-?9+[6-9](\.9+|\.25)?|-?(7{3,}|8{3,})|-(77|88|32768)|32767|65535")
MOST_CODES = 4  # This many values at each end of a column's range are examined.
LEAST_MEASURED_VALUES = 5  # Among fewer distinct values, a small code must lie further apart.
# 0 is a code if it is rare, and lies well below the range of many other values.
RARE_ZEROS, ZERO_GAP, LEAST_VALUES_BESIDE_ZERO = 0.1, 0.25, 20


def code_notes(data: Dataset, labels: Labels, y: np.ndarray) -> list[str]:
    """Notes on the number columns of a table that hold a code such as −999."""
    names = [name for name, kind in data.schema.kinds.items() if kind == "number"]
    numbers = data.X[names]
    if labels.kind == "real":
        for name, target in zip(labels.targets, y.T, strict=True):
            numbers[name] = target
    notes = []
    for name, *ends in zip(numbers, numbers.min(), numbers.max(), strict=True):
        if not any(map(looks_like_code, ends)):
            continue
        if codes := codes_among(column := numbers[name].to_numpy(float)):
            is_code = np.isin(column, codes)
            written = [f"{code:.15g}" for code in codes]
            advice = " ".join(spelled("missing", code) for code in written if code != "0")
            advice = (
                f"say so with {advice}, which holds for all columns"
                if advice
                else "empty those cells"
            )
            notes.append(
                f"Column {name!r} has {' or '.join(written)} in {is_code.sum():,} of "
                f"{len(data):,} rows, while its other values run from "
                f"{np.nanmin(column[~is_code]):.6g} to {np.nanmax(column[~is_code]):.6g}. If that "
                f"stands for a missing value, {advice}."
            )
    return capped(notes, "columns have such a code")


def codes_among(values: Float[np.ndarray, " m"], least_rows: int = 2) -> list[float]:
    """The lowest or the highest values, if they are usual codes and lie apart from the others.

    Codes of one or two digits must be in `least_rows` rows.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    ends = distinct[distinct < 0], distinct[distinct > 0][::-1]
    low, high = ([*takewhile(looks_like_code, end[:MOST_CODES].tolist())] for end in ends)
    if len(rest := distinct[len(low) : len(distinct) - len(high)]) < 2:
        return []
    found = []
    for codes in filter(None, (low, high)):
        is_repeated = counts[np.isin(distinct, codes)].sum() >= least_rows
        if (is_repeated or abs(codes[0]) > 99) and _lies_apart(codes[-1], rest):
            found += codes
    has_rare_zeros = distinct[0] == 0 and 1 < counts[0] <= RARE_ZEROS * counts.sum()
    is_measured = len(rest) > LEAST_VALUES_BESIDE_ZERO
    if has_rare_zeros and is_measured and rest[1] > ZERO_GAP * np.ptp(rest[1:]):
        found.append(0.0)
    return sorted(found)


def looks_like_code(value: float) -> bool:
    """Whether a number is one that people write for "unknown"."""
    return CODE.fullmatch(f"{value:.15g}") is not None


def _lies_apart(code: float, rest: Float[np.ndarray, " values"]) -> bool:
    gap, span = max(rest[0] - code, code - rest[-1]), rest[-1] - rest[0]
    if len(rest) < LEAST_MEASURED_VALUES and abs(code) < 99:
        return bool(gap > 3 * span)
    continues_a_count = gap == 1 and not (rest % 1).any()
    return bool(gap > span or (code < 0 <= rest[0] and not continues_a_count))
