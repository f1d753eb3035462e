"""Weights that are counts of cases, and splits that would tear such a table apart."""

import numpy as np

from softmax_jax.data.array_kinds import is_sparse, is_table
from softmax_jax.data.blocks import spaced_rows
from softmax_jax.data.checks.repeats import row_keys
from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import InputError, one_of, spelled

SAMPLED_ROWS = 20_000
REPEATED_SHARE = 0.05


def with_weight_kind(data: Dataset, kind: str | None) -> Dataset:
    """The data, marked as `counted` if that is the kind of its weights."""
    if kind is not None:
        one_of("weight_kind", kind, ("counts", "sampling"))
    if kind != "counts":  # Without weights, "sampling" still asks for sandwich errors.
        return data
    if data.weights is None:
        raise InputError(f"{spelled('weight_kind')} describes sample weights, but there are none.")
    if len(fractions := data.weights[data.weights % 1 != 0]):
        raise InputError(
            f"Counts are whole numbers, but one weight is {fractions[0]:g}. Use "
            f"{spelled('weight_kind', 'sampling')}."
        )
    return data.replace(counted=True)


def require_splittable(data: Dataset, weight_kind: str | None, has_proportions: bool) -> None:
    """Refuse a random split that would tear apart a table of counts, or might.

    Holding out a whole row of such a table hides all cases of one kind from training, and leaves
    their opposites there. But splitting a sampling weight would put one case on both sides.
    """
    if data.groups is not None or weight_kind == "sampling" or not data.may_be_counts:
        return
    whole_rows = f"{spelled('weight_kind', 'sampling')} holds out whole rows"
    if has_proportions and (data.counted or _looks_like_counts(data)):
        raise InputError(
            f"Each row of {data.name} counts cases of several classes, so it cannot be split as "
            f"those cases would be. Give each class a row with its own count. Or {whole_rows}."
        )
    if not data.counted and _looks_like_counts(data):
        raise InputError(
            f"The weights of {data.name} are whole numbers, so it may be a table of counts. If a "
            f"weight counts so many cases, {spelled('weight_kind', 'counts')} splits those. For "
            f"survey or importance weights, {whole_rows}."
        )


def _looks_like_counts(data: Dataset) -> bool:
    """Whether most cases would be in shared rows, and the features are coarse enough for that."""
    assert data.weights is not None
    total = data.weights.sum()
    if 2 * data.weights[data.weights > 1].sum() <= total:
        return False
    X = spaced_rows(data.X, SAMPLED_ROWS)
    if len(np.unique(row_keys(X))) <= (1 - REPEATED_SHARE) * X.shape[0]:
        return True
    if is_sparse(X):
        return False
    possible_rows = 1
    for j in range(X.shape[1]):
        possible_rows *= X.iloc[:, j].nunique(False) if is_table(X) else len(np.unique(X[:, j]))
        if possible_rows > total:
            return False
    return True
