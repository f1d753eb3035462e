"""Sparse features. Memory and time follow the non-zeros.

Each row, and each column, is cut into runs of eight entries. A product gathers and adds within
runs, which XLA vectorises, and then has eight times fewer terms to scatter. That is as fast as
`jax.experimental.sparse`, and stays so under `vmap`. On an accelerator a scatter adds its terms in
an order that changes from call to call, so there they are added in a fixed tree.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from softmax_jax.core.pytree import Pytree, static

RUN = 8


class Runs(Pytree):
    """The rows or the columns of a matrix, here called lines. Padding has the value 0."""

    values: Float[Array, "*blocks RUN runs"]
    places: Int[Array, "*blocks RUN runs"]
    owners: Int[Array, "*blocks runs"]
    lines: int = static()

    @classmethod
    def of(cls, compressed: Any, runs: int) -> "Runs":
        """From a SciPy CSR or CSC matrix, padded to some number of runs."""
        lengths, counts = np.diff(compressed.indptr), _run_counts(compressed)
        slots = np.repeat((np.cumsum(counts) - counts) * RUN - compressed.indptr[:-1], lengths)
        slots += np.arange(len(slots))
        values, places = np.zeros(runs * RUN, compressed.dtype), np.zeros(runs * RUN, np.int32)
        values[slots], places[slots] = compressed.data, compressed.indices
        owners = np.full(runs, len(lengths) - 1, np.int32)
        owners[: counts.sum()] = np.repeat(np.arange(len(lengths)), counts)
        on_host: list[Any] = [values.reshape(-1, RUN).T, places.reshape(-1, RUN).T, owners]
        return cls(on_host[0], on_host[1], on_host[2], len(lengths))

    def times(self, A: Float[Array, "k p"], power: int = 1) -> Float[Array, "runs k"]:
        """Each run's product with each row of A."""
        values = self.values.astype(A.dtype) ** power
        terms = (
            values[i][:, None] * A.T.at[self.places[i]].get(mode="promise_in_bounds")
            for i in range(RUN)
        )
        return functools.reduce(jnp.add, terms)


class SparseRows(Pytree):
    """A block of the features (values − shift)·scale. The shift is applied to products only."""

    by_row: Runs
    by_column: Runs | None
    shift: Float[Array, " n"]
    scale: Float[Array, " n"]
    on_accelerator: bool = static(default=False)

    @property
    def dtype(self) -> jnp.dtype:
        """The precision of products."""
        return self.scale.dtype

    def times(self, W: Float[Array, "k n"]) -> Float[Array, "k b"]:
        """WXᵀ."""
        W = W * self.scale
        return self._times(self.by_row, W) - jnp.sum(W * self.shift, axis=1, keepdims=True)

    def pull_back(self, G: Float[Array, "k b"], squared: bool) -> Float[Array, "k n"]:
        """GX, or G times the squares of X's entries."""
        linear, total = self._stored(G, 1), G.sum(axis=1, keepdims=True)
        if not squared:
            return (linear - total * self.shift) * self.scale
        return (
            jnp.maximum(self._stored(G, 2) - self.shift * (2 * linear - total * self.shift), 0)
            * self.scale**2
        )

    def columns(self, which: Int[Array, " s"]) -> Float[Array, "b s"]:
        """Some columns, dense."""
        runs, count = self.by_row, len(which)
        slot = jnp.full(len(self.scale), count).at[which].set(jnp.arange(count))
        dense = jnp.zeros((count + 1, runs.lines), self.dtype)
        dense = dense.at[slot[runs.places], runs.owners].add(runs.values.astype(self.dtype))
        return (dense[slot[which]].T - self.shift[which]) * self.scale[which]

    def _times(self, runs: Runs, A: Float[Array, "k p"], power: int = 1) -> Float[Array, "k lines"]:
        """Each line's product with each row of A."""
        terms = runs.times(A, power)
        if self.on_accelerator:
            return _repeatable_sums(terms, runs.owners, runs.lines).T
        return jax.ops.segment_sum(terms, runs.owners, runs.lines, indices_are_sorted=True).T

    def _stored(self, G: Float[Array, "k b"], power: int) -> Float[Array, "k n"]:
        if self.by_column is not None:
            return self._times(self.by_column, G, power)
        runs, n = self.by_row, len(self.scale)
        terms = runs.values.astype(G.dtype)[..., None] ** power * G.T[runs.owners]
        if self.on_accelerator:
            columns = runs.places.ravel()
            order = jnp.argsort(columns, stable=True)
            return _repeatable_sums(terms.reshape(-1, len(G))[order], columns[order], n).T
        return jnp.zeros((n, len(G)), G.dtype).at[runs.places].add(terms).T


class SparseValues(Pytree):
    """A whole matrix as equal blocks of rows, of which the last reaches back into its neighbour.

    With several parts, one per device, that holds within each. They follow one another along the
    first axis of every array.

    Attributes:
        by_row: The blocks' rows.
        by_column: The blocks' columns.
        homes: For each row its block within its part, its first run and its number of runs.
        most_runs: Entry i bounds the runs of any 2^i different rows.
    """

    by_row: Runs
    by_column: Runs
    homes: Int[Array, "m 3"]
    most_runs: tuple[int, ...] = static()

    @classmethod
    def of(cls, csr: Any, block_rows: int, parts: int = 1) -> "SparseValues":
        """From a SciPy CSR matrix."""
        csr = csr.astype(np.result_type(csr.dtype, np.float32))
        csr.sum_duplicates()
        m = math.ceil(csr.shape[0] / parts)
        csr.resize(m * parts, csr.shape[1])
        count = math.ceil(m / block_rows)
        size = math.ceil(m / count)
        starts = m * np.arange(parts)[:, None] + np.minimum(np.arange(count) * size, m - size)
        blocks = [csr[start : start + size] for start in starts.flat]

        def stacked(blocks: list[Any]) -> Runs:
            runs = max(1, *(int(_run_counts(block).sum()) for block in blocks))
            return jax.tree.map(
                lambda *leaves: np.stack(leaves), *(Runs.of(block, runs) for block in blocks)
            )

        counts = _run_counts(csr)
        part, row = np.divmod(np.arange(m * parts), m)
        before = np.cumsum(counts) - counts
        first = before - before[starts[part, row // size]]
        homes: Any = np.column_stack([row // size, first, counts]).astype(np.int32)
        longest = np.cumsum(np.sort(counts)[::-1])
        most = tuple(int(longest[min(2**i, m) - 1]) for i in range(m.bit_length() + 1))
        return cls(stacked(blocks), stacked([block.tocsc() for block in blocks]), homes, most)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and features."""
        return len(self.homes), self.by_column.lines

    @property
    def dtype(self) -> DTypeLike:
        """The type of the stored values."""
        return self.by_row.values.dtype

    def block(self, index: Int[Array, ""] | int) -> tuple[Runs, Runs]:
        """One block's rows and columns."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], (self.by_row, self.by_column))

    def take(self, rows: Int[Array, " b"], distinct: bool) -> tuple[Runs, None]:
        """Some rows, where a negative number is an empty one.

        If `distinct`, only padding at their end repeats, and may be cut short.
        """
        block, first, counts = jnp.where(rows < 0, 0, jnp.asarray(self.homes)[rows].T)
        room = len(rows) * self.most_runs[0]
        room = max(1, min(room, self.most_runs[(len(rows) - 1).bit_length()]) if distinct else room)
        ends, slots = jnp.cumsum(counts), jnp.arange(room)
        owners = jnp.minimum(jnp.searchsorted(ends, slots, side="right"), len(rows) - 1)
        at = block[owners], slice(None), first[owners] + slots - (ends - counts)[owners]
        values, places = (
            jnp.asarray(leaf).at[at].get(mode="clip").T
            for leaf in (self.by_row.values, self.by_row.places)
        )
        return Runs(jnp.where(slots < ends[-1], values, 0), places, owners, len(rows)), None


def _repeatable_sums(
    terms: Float[Array, "t k"], owners: Int[Array, " t"], lines: int
) -> Float[Array, "lines k"]:
    """`segment_sum` for sorted owners, by a scan whose running sum starts anew with each owner."""

    def joined(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        same = (earlier[1] == later[1])[:, None]
        return jnp.where(same, earlier[0], 0) + later[0], later[1]

    running, _ = jax.lax.associative_scan(joined, (terms, owners))
    is_last = jnp.append(owners[1:] != owners[:-1], True)
    # The other sums go out of bounds, each to a place of its own, and are dropped.
    places = jnp.where(is_last, owners, lines + jnp.arange(len(owners)))
    zeros = jnp.zeros((lines, terms.shape[1]), terms.dtype)
    return zeros.at[places].set(running, mode="drop", unique_indices=True)


def _run_counts(compressed: Any) -> Int[np.ndarray, " lines"]:
    return -(-np.diff(compressed.indptr) // RUN)
