"""Hashes of arrays, sparse matrices and tables, by which a run knows its data again."""

import hashlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from softmax_jax.data.array_kinds import is_sparse, is_table
from softmax_jax.data.blocks import row_blocks
from softmax_jax.runtime.streaming import in_file


def digest_of(part: Any) -> bytes:
    """A hash of a table or an array."""
    return b"".join(hashlib.sha256(piece).digest() for piece in bytes_to_hash(part))


def bytes_to_hash(part: Any) -> Iterator[Any]:
    """The content of a table or an array, in pieces small enough to copy."""
    if part is None:
        yield b"-"
    elif is_table(part):
        yield repr(list(part.columns)).encode()
        declared = [dtype for dtype in part.dtypes if getattr(dtype, "ordered", False)]
        yield from (repr(list(dtype.categories)).encode() for dtype in declared)
        pd = sys.modules["pandas"]  # Its own type of frame is the quickest to take apart.
        yield pd.util.hash_pandas_object(pd.DataFrame(part), index=False).to_numpy().data
    elif is_sparse(part):
        for array in (part.data, part.indices, part.indptr):
            yield from bytes_to_hash(array)
    elif part.dtype.kind not in "biuf":
        yield repr(part.tolist()).encode()
    else:
        yield part.dtype.str.encode()
        yield from (
            np.ascontiguousarray(part[rows]).data for rows in row_blocks(part, own=in_file(part))
        )
