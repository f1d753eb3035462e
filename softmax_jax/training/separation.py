"""Whether the classes can be separated, so that an unpenalised loss has no minimum.

They can if some direction raises the margin of a row against another class and lowers none: of
all rows for complete separation, of some for quasi-complete. That is a linear program (Konis,
2007). It is solved over a few of the margins at a time, adding those that a solution violates.
"""

import dataclasses
import time
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Real

from softmax_jax.data.dataset import is_sparse, row_blocks
from softmax_jax.models.model import Model
from softmax_jax.runtime import hosts
from softmax_jax.runtime.placement import memory_budget
from softmax_jax.training.fold import Fold
from softmax_jax.training.orthogonal import Taming

MOST_UNKNOWNS, MOST_CELLS, MOST_SECONDS = 1500, 2e8, 60
CELL_BYTES = 48  # The X, its tamed copy and its singular vectors, with their workspace.
SLACK = 1e-7  # Of a margin, on orthonormal columns with weights of at most 1.


def separable(fold: Fold, columns: Bool[np.ndarray, " n"], model: Model) -> bool | None:
    """Whether these columns and the intercept separate the classes. None if too large to tell."""
    if (margins := Margins.of(fold, columns, model)) is not None:
        return margins.separated_by(slice(None))
    return True if absent_beside_columns(fold)[:, columns].any() else None


@dataclasses.dataclass(frozen=True)
class Margins:
    """What the linear program needs, for the rows that have any weight.

    Attributes:
        X: Some of a fold's columns, and the intercept's.
        tamed: The same without huge rows or columns, for which no one slack would do.
        outputs: Those of a fitted model. They only suggest which margins to try first.
        y: The targets.
        classes: How many classes share the outputs; 0 where each output stands alone.
    """

    X: Float[np.ndarray, "m d"]
    tamed: Float[np.ndarray, "m d"]
    outputs: Float[np.ndarray, "m k"]
    y: Real[np.ndarray, "m ..."]
    classes: int

    @classmethod
    def of(cls, fold: Fold, columns: Bool[np.ndarray, " n"], model: Model) -> "Margins | None":
        """None if the program would be too large."""
        design, rows = fold.design, np.flatnonzero(fold.row_weights)
        width, classes = int(columns.sum()) + 1, len(design.labels.classes) or 2
        room = min(MOST_CELLS, memory_budget(design.max_memory) / CELL_BYTES)
        if width * (classes - 1) > MOST_UNKNOWNS or len(rows) * (width + classes) > room:
            return None
        blocks = list(model.output_blocks(design.data, [], own=True))
        A = hosts.joined(
            np.concatenate([fold.on_host(design.X[own], columns) for own, _ in blocks])
        )[rows]
        H = hosts.joined(np.concatenate([H for _, H in blocks]))[rows]
        shared = classes if design.labels.kind == "classes" else 0
        return cls(A, Taming(fold, columns).tamed(A), H, design.y[rows], shared)

    def separated_by(self, which: Bool[np.ndarray, " d"] | slice) -> bool | None:
        """Whether some of the columns separate the classes. None if time ran out."""
        A, y = self.tamed[:, which], self.y
        lengths = np.linalg.norm(A, axis=0)
        U, sizes, _ = np.linalg.svd(A / np.where(lengths > 0, lengths, 1), full_matrices=False)
        A = U[:, sizes > 1e-11 * sizes.max(initial=0)] * np.sqrt(len(A))
        if self.classes:
            has = np.eye(self.classes, dtype=bool)[y] if y.ndim == 1 else y > 0
            return _separates(A, has, self.outputs)
        pairs = zip(y.reshape(len(y), -1).T, self.outputs.T, strict=True)
        found = [
            _separates(A, np.column_stack([t == 0, t == 1]), np.column_stack([0 * h, h]))
            for t, h in pairs
        ]
        return True if any(found) else None if None in found else False


def _separates(
    A: Float[np.ndarray, "m d"], has: Bool[np.ndarray, "m k"], guide: Float[np.ndarray, "m k"]
) -> bool | None:
    """A margin is h_own − h_c. Where a row has several classes, theirs must be exactly 0."""
    import scipy.sparse
    from scipy.optimize import linprog

    (m, d), k, own = A.shape, has.shape[1], has.argmax(axis=1)
    is_own = own[:, None] == np.arange(k)
    total = ((k * is_own - 1).T @ A)[1:].ravel() / m  # Class 0 keeps the weights 0.
    tied, batch = has & ~is_own, max(200, 2 * d * k)

    def margins(H: Float[np.ndarray, "m k"]) -> Float[np.ndarray, "m k"]:
        return H[is_own][:, None] - H

    def constraints(chosen: Bool[np.ndarray, "m k"]) -> scipy.sparse.csr_array:
        i, c = np.nonzero(chosen)
        places = np.hstack([own[i, None] * d + np.arange(d), c[:, None] * d + np.arange(d)])
        parts = np.hstack([-A[i], A[i]]).ravel(), places.ravel(), np.arange(len(i) + 1) * 2 * d
        return scipy.sparse.csr_array(parts, (len(i), k * d))[:, d:]

    tried, worst = is_own.copy(), np.where(is_own, np.inf, margins(guide))
    deadline = time.monotonic() + MOST_SECONDS
    while d and time.monotonic() < deadline:
        lowest = np.argsort(worst, axis=None)[:batch]
        tried.flat[lowest[np.isfinite(worst.flat[lowest])]] = True
        at_least, exactly = constraints(tried & ~has), constraints(tried & tied)
        options = {
            "time_limit": max(deadline - time.monotonic(), 1),
            "primal_feasibility_tolerance": 1e-9,
        }
        best = linprog(
            -total,
            at_least,
            np.zeros(at_least.shape[0]),
            exactly,
            np.zeros(exactly.shape[0]),
            (-1, 1),
            options=options,
        )
        if not best.success:
            return None
        found = margins(A @ np.vstack([np.zeros(d), best.x.reshape(-1, d)]).T)
        if -best.fun * m <= 1e3 * SLACK:
            return False
        found = np.where(tied, -np.abs(found), found)
        worst = np.where(~tried & (found < -SLACK), found, np.inf)
        if not np.isfinite(worst).any():
            return bool(found.max() > 1e3 * SLACK)
    return None if d else False


def absent_beside_columns(fold: Fold) -> Bool[np.ndarray, "k n"]:
    """Where a column of one sign is zero on all rows of a class, as a rare pixel is."""
    design, counted = fold.design, fold.row_weights
    if design.y.ndim > 1:
        return np.zeros((0, design.features.count), bool)
    import scipy.sparse

    shape = len(design.labels.classes), len(design.y)
    by_class = scipy.sparse.csc_array((counted, (design.y, np.arange(len(design.y)))), shape)

    def classes_with(sign: int) -> Bool[np.ndarray, "k n"]:
        blocks = ((rows, design.X[rows]) for rows in row_blocks(design.X, own=True))
        sums: Any = sum(by_class[:, rows] @ (X > 0 if sign > 0 else X < 0) for rows, X in blocks)
        return hosts.summed(sums.toarray() if is_sparse(sums) else sums) > 0

    above, below = classes_with(1), classes_with(-1)
    one_sign = above.any(axis=0) != below.any(axis=0)
    return one_sign & ~(above | below)
