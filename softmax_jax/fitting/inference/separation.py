"""Whether the classes can be separated, so that an unpenalised loss has no minimum.

They can if some direction of the weights lowers no row's margin against another class, and raises
all of them (complete separation) or some (quasi-complete). That is a linear program (Konis, 2007).
We solve it over a few of the margins at first, and add those that each solution violates.
"""

import dataclasses
import time

import numpy as np
import scipy
from jaxtyping import Bool, Float, Real

from softmax_jax.core.matrix.columns import filled
from softmax_jax.core.targets import TargetKind
from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.blocks import map_blocks, sum_over_blocks
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.fitting.unpenalised.basis import RobustScaler
from softmax_jax.models.model import Model
from softmax_jax.runtime.placement import host_memory

MOST_UNKNOWNS, MOST_CELLS, MOST_SECONDS = 1500, 2e8, 60
CELL_BYTES = 48  # For X, its scaled copy and its singular vectors, with their workspace.
# Margins are measured on orthonormal columns, with weights of at most 1.
SLACK = 1e-7  # A margin may be this far below 0.
CLEAR_MARGIN = 1e3 * SLACK  # A margin above this counts as positive.
RANK_TOLERANCE = 1e-11  # Relative to the largest singular value.


def separable(train_set: TrainingSet, columns: Bool[np.ndarray, " n"], model: Model) -> bool | None:
    """Whether these columns and the intercept separate the classes. None if too large to tell."""
    if (margins := Margins.of(train_set, columns, model)) is not None:
        return margins.separated_by(slice(None))
    return True if zero_within_class(train_set)[:, columns].any() else None


@dataclasses.dataclass(frozen=True)
class Margins:
    """What the linear program needs, for the rows that have any weight.

    Attributes:
        X: Some of the training set's columns, and the intercept's.
        scaled: X without huge rows or columns, so that one slack suits all margins.
        outputs: The outputs of a fitted model. They only suggest which margins to try first.
        y: The targets.
        kind: The kind of target. Where it is "real", the targets are counts.
    """

    X: Float[np.ndarray, "m d"]
    scaled: Float[np.ndarray, "m d"]
    outputs: Float[np.ndarray, "m k"]
    y: Real[np.ndarray, "m ..."]
    kind: TargetKind

    @classmethod
    def of(
        cls, train_set: TrainingSet, columns: Bool[np.ndarray, " n"], model: Model
    ) -> "Margins | None":
        """The margins of these columns, or None if the linear program would be too large."""
        design = train_set.design
        rows = np.flatnonzero(train_set.row_weights)
        width = int(columns.sum()) + 1
        classes = len(design.labels.classes) or 2
        room = min(MOST_CELLS, host_memory() / CELL_BYTES)
        unknowns = width + classes if design.labels.kind == "ordinal" else width * (classes - 1)
        if unknowns > MOST_UNKNOWNS or len(rows) * (width + classes) > room:
            return None
        X = map_blocks(lambda own: train_set.on_host(design.X[own], columns), design.X, width)
        X = X[rows]
        H = train_set.outputs(model, train_set.row_weights > 0)
        scaled = RobustScaler(train_set, columns).scaled(X)
        return cls(X, scaled, H, design.y[rows], design.labels.kind)

    def separated_by(self, which: Bool[np.ndarray, " d"] | slice) -> bool | None:
        """Whether some of the columns separate the classes. None if time ran out."""
        A, y, H = self.scaled[:, which], self.y, self.outputs
        if self.kind == "ordinal":
            A, y, H = _at_thresholds(A, y, H)
        lengths = np.linalg.norm(A, axis=0)
        U, sizes, _ = np.linalg.svd(A / np.where(lengths > 0, lengths, 1), full_matrices=False)
        A = U[:, sizes > RANK_TOLERANCE * sizes.max(initial=0)] * np.sqrt(len(A))
        if self.kind == "classes":
            return _separates(A, np.eye(H.shape[1], dtype=bool)[y] if y.ndim == 1 else y > 0, H)
        # A count of 0 is like the class 0. Any other pins its output, as a proportion does.
        highest = np.inf if self.kind == "real" else 1
        found = [
            _separates(A, np.column_stack([t < highest, t > 0]), np.column_stack([0 * h, h]))
            for t, h in zip(y.reshape(len(y), -1).T, H.T, strict=True)
        ]
        if any(found):
            return True
        return None if None in found else False


def _at_thresholds(
    A: Float[np.ndarray, "m d"], y: Real[np.ndarray, " m"], H: Float[np.ndarray, "m j"]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ordered classes as two: each row is above the threshold before it, and below the next."""
    rows = np.tile(np.arange(len(y)), 2)
    thresholds = np.concatenate([y - 1, y])
    above = np.repeat([1, 0], len(y))
    real = (thresholds >= 0) & (thresholds < H.shape[1])
    rows, thresholds = rows[real], thresholds[real]
    # The last column is the intercept's. It is smaller in a row that was shrunk.
    ones = np.eye(H.shape[1])[thresholds] * A[rows, -1:]
    return np.hstack([A[rows, :-1], ones]), above[real], H[rows, thresholds, None]


def _separates(
    A: Float[np.ndarray, "m d"], has: Bool[np.ndarray, "m k"], guide: Float[np.ndarray, "m k"]
) -> bool | None:
    """Whether the columns A separate the classes that each row `has`. None if that stays open.

    A margin is h_own − h_c. The margins between several classes of one row must be exactly 0.
    Those that are lowest under the outputs `guide` are tried first.
    """
    (m, d), k = A.shape, has.shape[1]
    own = has.argmax(axis=1)
    is_own = own[:, None] == np.arange(k)
    total = ((k * is_own - 1).T @ A)[1:].ravel() / m  # Class 0 keeps the weights 0.
    tied = has & ~is_own
    margins_per_round = max(200, 2 * d * k)

    def margins(H: Float[np.ndarray, "m k"]) -> Float[np.ndarray, "m k"]:
        return H[is_own][:, None] - H

    def constraints(chosen: Bool[np.ndarray, "m k"]) -> scipy.sparse.csr_array:
        i, c = np.nonzero(chosen)
        places = np.hstack([own[i, None] * d + np.arange(d), c[:, None] * d + np.arange(d)])
        parts = np.hstack([-A[i], A[i]]).ravel(), places.ravel(), np.arange(len(i) + 1) * 2 * d
        return scipy.sparse.csr_array(parts, (len(i), k * d))[:, d:]

    tried = is_own.copy()
    worst = np.where(is_own, np.inf, margins(guide))
    deadline = time.monotonic() + MOST_SECONDS
    while d and time.monotonic() < deadline:
        lowest = np.argsort(worst, axis=None)[:margins_per_round]
        tried.flat[lowest[np.isfinite(worst.flat[lowest])]] = True
        A_ub, A_eq = constraints(tried & ~has), constraints(tried & tied)
        b_ub, b_eq = np.zeros(A_ub.shape[0]), np.zeros(A_eq.shape[0])
        seconds_left = max(deadline - time.monotonic(), 1)
        options = {"time_limit": seconds_left, "primal_feasibility_tolerance": 1e-9}
        best = scipy.optimize.linprog(
            -total, A_ub, b_ub, A_eq, b_eq, bounds=(-1, 1), options=options
        )
        if not best.success:
            return None
        found = margins(A @ np.vstack([np.zeros(d), best.x.reshape(-1, d)]).T)
        if -best.fun * m <= CLEAR_MARGIN:
            return False
        found = np.where(tied, -np.abs(found), found)
        worst = np.where(~tried & (found < -SLACK), found, np.inf)
        if not np.isfinite(worst).any():
            return bool(found.max() > CLEAR_MARGIN)
    return None if d else False


def zero_within_class(train_set: TrainingSet) -> Bool[np.ndarray, "k n"]:
    """For each class, the columns of one sign that are zero on all its rows, like a rare pixel."""
    design = train_set.design
    if design.y.ndim > 1 or design.labels.kind == "ordinal":
        return np.zeros((0, design.features.count), bool)
    m, k = len(design.y), len(design.labels.classes)
    by_class = scipy.sparse.csc_array((train_set.row_weights, (design.y, np.arange(m))), (k, m))

    def classes_with(sign: int) -> Bool[np.ndarray, "k n"]:
        def weight_by_class(rows: slice) -> Float[np.ndarray, "k n"]:
            X = filled(design.X[rows], train_set.fill)
            sums = by_class[:, rows] @ (X > 0 if sign > 0 else X < 0)
            return sums.toarray() if is_sparse(sums) else sums

        return sum_over_blocks(weight_by_class, design.X) > 0

    above, below = classes_with(1), classes_with(-1)
    one_sign = above.any(axis=0) != below.any(axis=0)
    return one_sign & ~(above | below)
