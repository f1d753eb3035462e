"""Sparse files in the format of svmlight and LIBSVM, with one label per row or several."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.datasets import load_svmlight_file

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.label_lists import SVMLIGHT_COLUMN, indicators
from softmax_jax.data.readers.containers import read_text
from softmax_jax.data.reading import Reading
from softmax_jax.errors import InputError
from softmax_jax.runtime.limits import require_memory

BLOCK_CHARACTERS = 1 << 22
BYTES_PER_FEATURE = 400  # Roughly what a fit needs for each column, however sparse it is.
MALFORMED = (ValueError, OverflowError)  # What scikit-learn's parser raises for a bad line.


def read_svmlight(path: Path, reading: Reading, like: Features | None) -> Dataset:
    """A sparse file. Test files take the width and first index of the training file.

    Features beyond that width are left out, as a model has no weights for them.
    """
    raw, labels = _read_rows(path, reading.encoding)
    width, index_base = (like.width, like.index_base) if like else (None, None)
    if index_base is None:
        index_base = 0 if (raw.indices == 0).any() else 1
    elif index_base == 1 and (raw.indices == 0).any():
        raise InputError(f"{path} has a feature 0, but the training file counts from 1.")
    width = width or max(raw.shape[1] - index_base, 1)
    require_memory(BYTES_PER_FEATURE * width, f"A model for the feature number {width:,} in {path}")
    X = scipy.sparse.csr_array(
        (raw.data, raw.indices - index_base, raw.indptr), (len(labels), max(width, raw.shape[1]))
    )
    kept = X[:, :width]
    data = Dataset(kept, name=str(path), index_base=index_base)
    if unknown := X.nnz - kept.nnz:
        note = f"{path}: {unknown:,} values of features that training never saw are ignored."
        data = data.with_note(note)
    counts = np.array([len(row) for row in labels], int)
    if (counts == 1).all():
        return data.replace(y=np.array(labels).reshape(-1))
    if not counts.any():
        return data
    if counts.max() == 1 and like is None:
        raise InputError(
            f"Example {counts.argmin() + 1} of {path} has no label, though no row has several. "
            "Give it one or remove the row."
        )
    y, targets = indicators(labels, SVMLIGHT_COLUMN)
    return data.replace(y=y, targets=targets)


def _read_rows(path: Path, encoding: str | None) -> tuple[Any, list[tuple[float, ...]]]:
    """The features under their numbers in the file, and each row's labels."""
    text = read_text(path, encoding, copies=2)
    if "\r" in text:
        text = re.sub(r"\r\n?", "\n", text)
    parts, labels = [], []
    first_line = 1
    for block in _blocks(text):
        try:
            X, y = _parsed(block)
        except MALFORMED:
            _refuse_bad_line(block, first_line, path)
            raise
        parts.append(X)
        labels += y
        first_line += block.count("\n")
    del text
    width = max(part.shape[1] for part in parts)
    for part in parts:
        part.resize(part.shape[0], width)
    return scipy.sparse.vstack(parts, format="csr"), labels


def _blocks(text: str) -> Iterator[str]:
    """Whole lines, a few megabytes at a time."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + BLOCK_CHARACTERS) + 1 or len(text)
        yield text[start:end]
        start = end


def _parsed(lines: str) -> tuple[Any, list[tuple[float, ...]]]:
    return load_svmlight_file(io.BytesIO(lines.encode()), zero_based=True, multilabel=True)


def _refuse_bad_line(block: str, first_line: int, path: Path) -> None:
    for number, line in enumerate(block.split("\n"), first_line):
        try:
            _parsed(line)
        except MALFORMED as error:
            raise InputError(
                f"Line {number} of {path} is not a label followed by INDEX:VALUE pairs in rising "
                f"order: {line[:60]!r} ({str(error)[:100]}). Mend or remove that line."
            ) from error
