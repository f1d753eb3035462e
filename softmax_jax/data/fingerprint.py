"""Hashes by which a run recognises its data. Run folders hold them, so they must not change."""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from softmax_jax.data.array_kinds import is_sparse, is_table
from softmax_jax.data.blocks import row_blocks
from softmax_jax.data.examples import Examples
from softmax_jax.data.spelling import PADDED
from softmax_jax.runtime import hosts
from softmax_jax.runtime.streaming import in_file


def fingerprint(data: Examples, held_out: Iterable[str | None]) -> str:
    """A hash of all that a fit could depend on, given those of the test and validation rows."""
    layout = (data.X.shape, data.names, data.targets, data.divisor)
    digest = hashlib.sha256(repr(layout).encode())
    for part in (data.X, data.y, data.weights, data.groups):
        for piece in _bytes_to_hash(part):
            digest.update(piece)
    # These are saved in the model, and decide its columns, its classes or how it reads.
    decisions = (
        data.classes,
        [text for text in data.spellings.values() if PADDED.fullmatch(text)],
        data.conventions.categorical,
        data.conventions.case,
        data.conventions.gaps in ("flag", "drop") and data.conventions.gaps,
        data.conventions.target_unit,
    )
    if any(decisions):
        digest.update(repr(decisions).encode())
    if data.offset is not None:
        digest.update(digest_of(data.offset) + repr(data.conventions.offset).encode())
    if data.order is not None:
        digest.update(data.order.tobytes())
    if data.conventions.referenced:
        digest.update(repr(data.conventions.referenced).encode())
    for part_hash in held_out:
        digest.update((part_hash or "-").encode())
    return hashlib.sha256(b"".join(hosts.from_all(digest.digest()))).hexdigest()


def digest_of(part: Any) -> bytes:
    """A hash of a table or an array."""
    return b"".join(hashlib.sha256(piece).digest() for piece in _bytes_to_hash(part))


def _bytes_to_hash(part: Any) -> Iterator[Any]:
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
            yield from _bytes_to_hash(array)
    elif part.dtype.kind not in "biuf":
        yield repr(part.tolist()).encode()
    else:
        yield part.dtype.str.encode()
        yield from (
            np.ascontiguousarray(part[rows]).data for rows in row_blocks(part, own=in_file(part))
        )
