"""Sparse files in the format of svmlight and LIBSVM, with one label per row or several."""

import io
import re
from pathlib import Path

import numpy as np
import scipy
from sklearn.datasets import load_svmlight_file

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.label_lists import SVMLIGHT_COLUMN, indicators
from softmax_jax.data.readers.text_files import read_text
from softmax_jax.data.reading import Reading
from softmax_jax.errors import InputError
from softmax_jax.runtime.limits import require_memory

BYTES_PER_FEATURE = 400  # Roughly what a fit needs for each column, however sparse it is.


def read_svmlight(path: Path, reading: Reading, like: Features | None) -> Dataset:
    """Read a sparse file. A test file takes the width and first index of the training file.

    Features beyond that width are left out, as a model has no weights for them.
    """
    raw, labels = _read_rows(path, reading.encoding)
    width, index_base = (like.width, like.index_base) if like else (None, None)
    if index_base is None:
        index_base = 0 if (raw.indices == 0).any() else 1
        if width and index_base == 1 and raw.nnz and raw.indices.max() < width:
            raise InputError(
                f"{path} has no feature 0 and none from {width:,} on, so it may count from 0 or "
                "from 1, and the model was not trained on such a file. Add `0:0` to a line if it "
                f"counts from 0, or `{width}:0` if it counts from 1."
            )
    elif index_base == 1 and (raw.indices == 0).any():
        raise InputError(f"{path} has a feature 0, but the training file counts from 1.")
    width = width or max(raw.shape[1] - index_base, 1)
    require_memory(BYTES_PER_FEATURE * width, f"A model for the feature number {width:,} in {path}")
    X = scipy.sparse.csr_matrix(  # Unlike `csr_array`, it narrows the indices to int32.
        (raw.data, raw.indices - index_base, raw.indptr), (len(labels), max(width, raw.shape[1]))
    )
    kept = scipy.sparse.csr_array(X[:, :width])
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


def _read_rows(
    path: Path, encoding: str | None
) -> tuple[scipy.sparse.csr_matrix, list[tuple[float, ...]]]:
    """The features, under the indices that they have in the file, and each row's labels."""
    raw = re.sub(rb"\r\n?", b"\n", read_text(path, encoding, copies=2).encode())
    file = io.BytesIO(raw)
    try:
        return load_svmlight_file(file, zero_based=True, multilabel=True)
    except (ValueError, OverflowError) as error:
        # The parser reads a line at a time, so it has stopped at the end of the bad one.
        lines = raw[: file.tell()].splitlines()
        raise InputError(
            f"Line {len(lines)} of {path} is not a label followed by INDEX:VALUE pairs in rising "
            f"order: {lines[-1].decode()[:60]!r} ({str(error)[:100]}). Correct or remove that line."
        ) from error
