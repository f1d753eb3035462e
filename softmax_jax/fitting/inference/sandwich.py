"""Robust standard errors, which take the noise from the residuals and not from the model.

A unit is a row, or a group of rows. A fit bends towards each unit by its leverage, so residuals
understate the noise. Bell and McCaffrey's (2002) estimator undoes that: HC2 for rows, and CR2 for
groups. All of it is computed in coordinates in which the information is the identity.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from softmax_jax.data.blocks import BLOCK_CELLS
from softmax_jax.design.coordinates import Theta
from softmax_jax.fitting.unpenalised.basis import Basis
from softmax_jax.runtime import hosts

PerTerm = Float[np.ndarray, " terms"]

FULL_LEVERAGE = 1 - 1e-8  # The fit follows such a unit exactly, and leaves it no residual.
MOST_UNSEEN_VARIANCE = 0.05  # The share of a term's variance that may come from such units.
LEAST_EFFECTIVE_UNITS = 1.5


@dataclasses.dataclass(frozen=True)
class Sandwich:
    """The robust variances of some linear combinations of a fit's unknowns, called terms.

    Attributes:
        root: For each output and column, its weight's row in a square root of the inverse of the
            information.
        terms: Each term in those coordinates. Its squared length is its classical variance.
        copies: How many independent observations each row stands for.
        groups: Each row's group, numbered from 0.
    """

    basis: Basis
    theta: Theta
    root: Float[np.ndarray, "c d p"]
    terms: Float[np.ndarray, "p terms"]
    copies: Float[np.ndarray, " m"]
    groups: Int[np.ndarray, " m"] | None

    def variances(self, most_units: PerTerm) -> tuple[PerTerm, PerTerm]:
        """The variance of each term, and its degrees of freedom.

        Both are NaN for a term that rests on one unit, as a single residual shows no spread.
        The degrees of freedom are one less than the effective number of units behind the term
        (Carter, Schnepel and Steigerwald, 2017), which is at most `most_units`.
        """
        sums = np.zeros((4, self.terms.shape[1]))
        for members in self._units():
            score, leverage_root, expected = self._of_units(members)
            score, unseen = self._corrected(score, leverage_root)
            copies = self.copies[members[:, 0]] if self.groups is None else np.ones(len(members))
            sums += [
                copies @ part for part in ((score @ self.terms) ** 2, unseen, expected, expected**2)
            ]
        variance, unseen, expected, expected_squares = hosts.summed(sums)
        with np.errstate(all="ignore"):
            units = np.minimum(expected**2 / expected_squares, most_units)
        is_seen = unseen <= MOST_UNSEEN_VARIANCE * np.sum(self.terms**2, axis=0)
        valid = is_seen & (units >= LEAST_EFFECTIVE_UNITS)
        return np.where(valid, variance, np.nan), np.where(valid, np.maximum(units - 1, 1), np.nan)

    @property
    def _rows_at_once(self) -> int:
        return max(1, BLOCK_CELLS // (len(self.root) * max(self.terms.shape)))

    def _units(self) -> Iterator[Int[np.ndarray, "units size"]]:
        """The rows of the units that begin in this process's share, in batches of equal size."""
        rows = len(self.copies)
        groups = np.arange(rows) if self.groups is None else self.groups
        by_group = np.argsort(groups, kind="stable")
        sizes = np.bincount(groups)
        starts, own = np.cumsum(sizes) - sizes, hosts.own_rows(rows)
        is_own = (own.start <= by_group[starts]) & (by_group[starts] < own.stop)
        for size in np.unique(sizes[is_own]):
            members = by_group[starts[is_own & (sizes == size), None] + np.arange(size)]
            step = max(1, self._rows_at_once // size)
            yield from (members[first : first + step] for first in range(0, len(members), step))

    def _of_units(
        self, members: Int[np.ndarray, "units size"]
    ) -> tuple[
        Float[np.ndarray, "units p"],
        Float[np.ndarray, "units r p"],
        Float[np.ndarray, "units terms"],
    ]:
        """Each unit's gradient, a root of its information, and its part of each term's variance."""
        (units, size), p = members.shape, len(self.terms)
        score, expected = np.zeros((units, p)), np.zeros((units, self.terms.shape[1]))
        information_root = np.zeros((units, 0, p))
        basis, free = self.basis, self.basis.free_outputs
        for first in range(0, size, self._rows_at_once):
            rows = members[:, first : first + self._rows_at_once].ravel()
            weights = basis.train_set.row_weights[rows]
            weights = weights / self.copies[rows] if self.groups is None else weights
            X, slopes, curvatures = basis.derivatives(self.theta, rows, whole=True)
            X = (X if basis.mixing is None else X @ basis.mixing)[:, basis.kept]
            of_outputs = np.moveaxis(X @ self.root, 0, 1)
            gradients = np.einsum("r,rc,rcp->rp", weights, slopes[:, free], of_outputs)
            roots = _root(weights[:, None, None] * curvatures[:, free, free]) @ of_outputs
            on_terms = (roots.reshape(-1, p) @ self.terms).reshape(*roots.shape[:2], -1)
            variances = np.sum(on_terms**2, axis=1)
            score += gradients.reshape(units, -1, p).sum(axis=1)
            expected += variances.reshape(units, -1, variances.shape[1]).sum(axis=1)
            information_root = np.hstack([information_root, roots.reshape(units, -1, p)])
            if information_root.shape[1] > p:
                information_root = np.asarray(np.linalg.qr(information_root, "r"))
        return score, information_root, expected

    def _corrected(
        self, score: Float[np.ndarray, "units p"], root: Float[np.ndarray, "units r p"]
    ) -> tuple[Float[np.ndarray, "units p"], Float[np.ndarray, "units terms"]]:
        """(I − leverage)^(−½)·score, and each term's variance along directions of full leverage."""
        leverages, turn = np.linalg.eigh(root @ root.mT)
        directions = turn.mT @ root  # Orthogonal, and as long as the roots of their leverages.
        full = leverages >= FULL_LEVERAGE
        left = np.sqrt(np.where(full, 1, 1 - leverages))
        stretch = np.where(full, -1, 1 / (left * (1 + left)))
        along = stretch * np.einsum("urp,up->ur", directions, score)
        unseen = np.zeros((len(score), self.terms.shape[1]))
        np.add.at(unseen, np.nonzero(full)[0], (directions[full] @ self.terms) ** 2)
        return score + np.einsum("ur,urp->up", along, directions), unseen


def _root(curvatures: Float[np.ndarray, "r c c"]) -> Float[np.ndarray, "r c c"]:
    """For each matrix, an R with RᵀR equal to its part that curves upwards."""
    sizes, turn = np.linalg.eigh(curvatures)
    return np.sqrt(np.maximum(sizes, 0))[:, :, None] * turn.mT
