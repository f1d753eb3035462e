"""Matrices that stay in their files: chosen rows of one, and reading ahead of the computation."""

import mmap
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

import numpy as np
from jaxtyping import Int, Real

from softmax_jax.data.cache import cache_folder

READ_AHEAD_BYTES = 32_000_000
Fetch = Callable[[Int[np.ndarray, " b"]], None]


class ChosenRows:
    """Some rows of a mapped file, which are read only when indexed.

    `fetch`, if there is one, is told of rows before they are read, and puts them in the file.
    """

    ndim = 2

    def __init__(self, X: Any, rows: Int[np.ndarray, " r"], fetch: Fetch | None = None) -> None:
        if isinstance(X, ChosenRows):
            X, rows, fetch = X.file, X.rows[rows], X.fetch
        self.file: np.memmap = X
        self.rows: Int[np.ndarray, " r"] = rows
        self.fetch: Fetch | None = fetch
        self.shape, self.dtype = (len(rows), X.shape[1]), X.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Real[np.ndarray, "b n"]:
        rows = self.rows[which]
        if self.fetch:
            self.fetch(rows)
        if len(rows) and (np.diff(rows) == 1).all():
            return np.asarray(self.file[rows[0] : rows[-1] + 1])
        return np.asarray(self.file[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Real[np.ndarray, "r n"]:
        return np.asarray(self[:], dtype)


def in_file(X: Any) -> bool:
    """Whether X is a view of a file rather than memory of our own."""
    return isinstance(X, np.memmap | ChosenRows)


def scratch_file() -> IO[bytes]:
    """A file that vanishes once it is closed and no longer mapped."""
    folder = cache_folder()  # The usual temporary folder may be memory itself.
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
        chunk_bytes: The most to hand over at once.
    """

    def __init__(self, X: Any, chunk_bytes: float) -> None:
        self.X, self.shape, self.dtype = X, X.shape, X.dtype
        self._row_bytes = X.shape[1] * X.dtype.itemsize
        self.chunk_rows = max(1, int(chunk_bytes // (X.shape[1] * 8)))
        self._reader = ThreadPoolExecutor(1)
        self._ahead: tuple[np.ndarray, Future[np.ndarray]] | None = None

    def read(self, start: int, size: int) -> Real[np.ndarray, "b n"]:
        """Consecutive rows."""
        stretch = max(size, READ_AHEAD_BYTES // self._row_bytes)
        if start % stretch < size:
            self._reader.submit(self._will_need, start + stretch, stretch)
        return self.rows(start, size)

    def rows(self, start: int, size: int) -> Real[np.ndarray, "b n"]:
        """Consecutive rows, and no others."""
        block = np.ascontiguousarray(self.X[start : start + size])
        return block if len(block) == size else np.pad(block, ((0, size - len(block)), (0, 0)))

    def gather(
        self, rows: Int[np.ndarray, " b"], upcoming: Int[np.ndarray, " u"]
    ) -> Real[np.ndarray, "b n"]:
        """Any rows; `upcoming` will be asked for next."""
        ahead, self._ahead = self._ahead, None
        block = (
            ahead[1].result() if ahead and np.array_equal(ahead[0], rows) else self._gathered(rows)
        )
        if len(upcoming):
            self._ahead = upcoming.copy(), self._reader.submit(self._gathered, upcoming.copy())
        return block

    def _gathered(self, rows: Int[np.ndarray, " b"]) -> Real[np.ndarray, "b n"]:
        if (real := rows >= 0).all():
            return np.ascontiguousarray(self.X[rows])
        block = np.zeros((len(rows), self.shape[1]), self.dtype)
        block[real] = self.X[rows[real]]
        return block

    def _will_need(self, start: int, size: int) -> None:
        """Ask the system to fetch some rows into its page cache. Past the end, the next pass
        begins.
        """
        file, rows = (
            (self.X.file, self.X.rows)
            if isinstance(self.X, ChosenRows)
            else (self.X, range(len(self.X)))
        )
        mapping, wanted = (
            getattr(file, "_mmap", None),
            rows[start if start < len(rows) else 0 :][:size],
        )
        if mapping is not None and hasattr(mmap, "MADV_WILLNEED") and file.flags.c_contiguous:
            first = wanted[0] * self._row_bytes // mmap.PAGESIZE * mmap.PAGESIZE
            mapping.madvise(
                mmap.MADV_WILLNEED, first, max(1, (wanted[-1] + 1) * self._row_bytes - first)
            )
