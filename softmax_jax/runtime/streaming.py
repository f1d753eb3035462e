"""Matrices that stay on disk: selecting their rows, and reading ahead of the computation."""

import mmap
import tempfile
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

import numpy as np
from jaxtyping import Int, Real

from softmax_jax.runtime.cache import cache_folder

Fetch = Callable[[Int[np.ndarray, " b"]], None]


class ChosenRows:
    """Some rows of a mapped file, which are read only when indexed, in a type that JAX takes.

    `fetch`, if there is one, is called before rows are read, and writes them into the file.
    """

    ndim = 2

    def __init__(self, X: Any, rows: Int[np.ndarray, " r"], fetch: Fetch | None = None) -> None:
        if isinstance(X, ChosenRows):
            X, rows, fetch = X.file, X.rows[rows], X.fetch
        self.file: np.memmap = X
        self.rows: Int[np.ndarray, " r"] = rows
        self.fetch: Fetch | None = fetch
        self.shape = (len(rows), X.shape[1])
        self.dtype = native(X.dtype)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Real[np.ndarray, "b n"]:
        rows = self.rows[which]
        if self.fetch:
            self.fetch(rows)
        if len(rows) and (np.diff(rows) == 1).all():
            return np.asarray(self.file[rows[0] : rows[-1] + 1], self.dtype)
        return np.asarray(self.file[rows], self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Real[np.ndarray, "r n"]:
        return np.asarray(self[:], dtype)


def native(dtype: np.dtype) -> np.dtype:
    """The type in this machine's byte order, and no wider than float64."""
    if dtype.kind == "f" and dtype.itemsize > 8:
        return np.dtype(np.float64)
    return dtype.newbyteorder("=")


def in_file(X: Any) -> bool:
    """Whether X is a view of a file rather than memory of our own."""
    return isinstance(X, np.memmap | ChosenRows)


def scratch_file() -> IO[bytes]:
    """A file that vanishes once it is closed and no longer mapped."""
    folder = cache_folder()  # The system's temporary folder may be held in memory.
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


def spilled(blocks: Iterable[np.ndarray]) -> np.memmap:
    """Blocks of equal width and type, stacked in a file that vanishes with the array."""
    rows = 0
    with scratch_file() as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block).data)
            rows += len(block)
        file.flush()
        return np.memmap(file, block.dtype, "r", shape=(rows, block.shape[1]))


class RowSource:
    """Hands rows to a compiled program, while the next ones are already on their way from the disk.

    Args:
        X: An array, a mapped file or `ChosenRows`.
        chunk_bytes: The largest block to hand over at once, counting 8 bytes per value.
        readers: How many devices take turns.
    """

    def __init__(self, X: Any, chunk_bytes: float, readers: int) -> None:
        self.X = X
        self.shape = X.shape
        self.dtype = native(X.dtype)
        self.chunk_rows = max(1, int(chunk_bytes // (X.shape[1] * 8)))
        self._thread = ThreadPoolExecutor(1)
        self._ahead: deque[tuple[np.ndarray, Future[np.ndarray]]] = deque(maxlen=readers)

    def gather(
        self, rows: Int[np.ndarray, " b"], upcoming: Int[np.ndarray, " u"]
    ) -> Real[np.ndarray, "b n"]:
        """Return `rows`, and start reading `upcoming`, which will be asked for next."""
        begun = [block for which, block in list(self._ahead) if np.array_equal(which, rows)]
        block = begun[0].result() if begun else read_rows(self.X, rows)
        if len(upcoming):
            self._ahead.append((upcoming, self._thread.submit(read_rows, self.X, upcoming)))
        return block


def read_rows(X: Any, rows: Int[np.ndarray, " b"]) -> Real[np.ndarray, "b n"]:
    """Read rows from the disk now. Row numbers that are out of range give rows of zeros."""
    if not (real := (rows >= 0) & (rows < len(X))).all():
        block = np.zeros((len(rows), X.shape[1]), native(X.dtype))
        block[real] = X[rows[real]]
        return block
    block = np.ascontiguousarray(ChosenRows(X, rows)[:])
    # The block may be a view of the file, so touch each page to load it.
    block.reshape(-1)[:: mmap.PAGESIZE // block.itemsize].max()
    return block
