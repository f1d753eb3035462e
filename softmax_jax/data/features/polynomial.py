"""Products of number columns, as plain powers or about the columns' centres.

The plain powers of a year are so nearly collinear that float64 cannot tell them apart. Powers of
(year − centre) span the same polynomials and keep their digits. A penalty on them does not depend
on where a column has its zero.
"""

import collections
import dataclasses
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float, Real

from softmax_jax.data.array_kinds import is_sparse
from softmax_jax.data.blocks import row_blocks
from softmax_jax.errors import InputError, spelled

Term = tuple[int, ...]  # The columns that are multiplied, in rising order and with repeats.


@dataclasses.dataclass(frozen=True)
class Centring:
    """What is subtracted from each column before it is multiplied.

    Attributes:
        centres: One per number column, in the column's own unit.
        through_origin: Whether the first factor of each term stays as it is. Every term is then 0
            where all columns are, as a model without an intercept requires.
    """

    centres: tuple[float, ...]
    through_origin: bool

    def of_last_factor(self, term: Term) -> float:
        """What is subtracted from the last factor of a term."""
        return 0.0 if self.through_origin and len(term) == 1 else self.centres[term[-1]]


def terms(columns: int, degree: int, two_valued: Collection[int] = ()) -> list[Term]:
    """All products up to a degree, the lower degrees first.

    A column with two values gets no powers, as each would only repeat it.
    """
    found: list[Term] = [(i,) for i in range(columns)]
    latest, two_valued = found, set(two_valued)
    for _ in range(degree - 1):
        latest = [
            (*term, i)
            for term in latest
            for i in range(term[-1] + (term[-1] in two_valued), columns)
        ]
        found = found + latest
    return found


def two_valued_columns(X: Any, intercept: bool) -> tuple[int, ...]:
    """The columns whose powers would only repeat them, because they have at most two values.

    Without an intercept, a square repeats its column only if one of the values is 0.
    """
    width = X.shape[1]
    extremes, has_more = np.zeros((0, width)), np.zeros(width, bool)
    for rows in row_blocks(X, width):
        values = np.vstack([extremes, X[rows].toarray() if is_sparse(X) else X[rows]])
        extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        has_more |= ((extremes[0] < values) & (values < extremes[1])).any(axis=0)
    return tuple(np.flatnonzero(~has_more & (intercept | (extremes == 0).any(axis=0))).tolist())


def count(columns: int, degree: int, two_valued: int) -> int:
    """How many `terms` there are, without making them."""
    others = columns - two_valued
    each = (
        math.comb(two_valued, i) * math.comb(others + degree - i, others) for i in range(degree + 1)
    )
    return sum(each) - 1


def name(term: Term, column_names: list[str]) -> str:
    """A term's name, such as `age^2*bmi`."""
    powers = collections.Counter(term).items()
    return "*".join(column_names[i] if n == 1 else f"{column_names[i]}^{n}" for i, n in powers)


def expanded(
    X: Real[np.ndarray, "m n"], products: list[Term], divisor: float, centring: Centring | None
) -> Float[np.ndarray, "m t"]:
    """A column per term, scaled so that dividing it once by `divisor` divides every factor."""
    indices = {term: index for index, term in enumerate(products)}
    out = np.empty((len(X), len(indices)), order="F")
    with np.errstate(over="ignore", invalid="ignore"):
        for term, index in indices.items():
            earlier = out[:, indices[term[:-1]]] / divisor if term[:-1] else 1.0
            centre = np.float64(centring.of_last_factor(term) if centring else 0)
            out[:, index] = earlier * (X[:, term[-1]] - centre)
        if not np.isfinite(np.einsum("ij,ij->", out, out)):
            raise InputError(
                f"Powers up to {len(products[-1])} of these columns overflow. Lower "
                f"{spelled('degree')} or use smaller units."
            )
    return out


def restating(
    products: list[Term], divisor: float, old: Centring | None, new: Centring | None, width: int
) -> Any:
    """A sparse square matrix whose row j expands feature j into products about other centres.

    It has a row and a column for each of `width` features, of which the terms come first, and a
    last one for the constant. So it restates a whole model. None means plain powers.
    """
    indices = {term: index for index, term in enumerate(products)}
    polynomials: dict[Term, dict[Term, float]] = {(): {(): 1.0}}
    for term in indices:
        before, after = (
            centring.of_last_factor(term) if centring else 0.0 for centring in (old, new)
        )
        centre = (before - after) / divisor
        product: dict[Term, float] = collections.defaultdict(float)
        for power, factor in polynomials[term[:-1]].items():
            product[(*power, term[-1])] += factor
            product[power] -= factor * centre
        polynomials[term] = product
    unchanged = [(1.0, index, index) for index in range(len(indices), width)]
    indices[()] = width
    multiplied_out = [
        (factor, indices[term], indices[power])
        for term, polynomial in polynomials.items()
        for power, factor in polynomial.items()
    ]
    factors, rows, columns = zip(*multiplied_out, *unchanged, strict=True)
    return scipy.sparse.csr_array((factors, (rows, columns)), (width + 1, width + 1))
