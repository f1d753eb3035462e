"""Which level or column separates the classes, in words."""

import numpy as np
from jaxtyping import Bool

from softmax_jax.models.model import Model
from softmax_jax.training.fold import Fold
from softmax_jax.training.highlights import deviations
from softmax_jax.training.separation import Margins, zero_within_class

MOST_NAMED = 5
MOST_COLUMNS_TRIED, MOST_CELLS_TRIED = 60, 1e6  # Each column costs a linear program.


def cause_of_separation(fold: Fold, columns: Bool[np.ndarray, " n"], model: Model) -> str:
    """The simplest explanation of why these columns separate the classes."""
    margins = Margins.of(fold, columns, model)
    causes = _levels(fold, columns) or _single_columns(fold, columns, margins)
    if len(causes) > MOST_NAMED:
        causes[MOST_NAMED:] = [f"and {len(causes) - MOST_NAMED:,} more like these"]
    return "; ".join(causes) or _combination(fold, columns, model, margins)


def _levels(fold: Fold, columns: Bool[np.ndarray, " n"]) -> list[str]:
    """The levels of categories, reference levels included, at which an outcome never occurs."""
    design, causes = fold.design, []
    unpenalised = {name for name, free in zip(design.features.names, columns, strict=True) if free}
    for column in design.features.columns or ():
        if not column.known or not any(f"{column.name}={v}" in unpenalised for v in column.levels):
            continue
        cells = design.data.X[column.name].astype("category").cat
        rows = np.bincount(cells.codes[fold.row_weights > 0], minlength=len(cells.categories))
        for outcome, occurs in _outcomes(fold):
            seen = np.bincount(cells.codes, fold.row_weights * occurs, len(rows))
            causes += [
                f"{column.name}={cells.categories[level] or '(missing)'} never has {outcome} "
                f"(in {rows[level]:,} {'row' if rows[level] == 1 else 'rows'})"
                for level in np.flatnonzero((rows > 0) & (seen == 0))
                if cells.categories[level] in column.known
            ]
    return causes


def _single_columns(
    fold: Fold, columns: Bool[np.ndarray, " n"], margins: Margins | None
) -> list[str]:
    """The columns along which one outcome lies wholly to one side of the others."""
    names, causes = np.array(fold.design.features.names)[columns], []
    if margins is None:
        classes = fold.design.labels.classes
        return [
            f"{names[j]} is always 0 in the class {classes[c]!r}"
            for c, j in np.argwhere(zero_within_class(fold)[:, columns])
        ]
    if margins.kind in ("real", "ordinal"):  # There one split of the outcomes proves nothing.
        return []
    X = margins.X[:, : len(names)]
    varies = np.ptp(X, axis=0) > 0
    for outcome, occurs in _outcomes(fold):
        occurs = occurs[fold.row_weights > 0]
        inside, outside = X[occurs > 0], X[occurs < 1]
        if len(inside) and len(outside):
            highest = (inside.min(axis=0) >= outside.max(axis=0)) & varies
            lowest = (inside.max(axis=0) <= outside.min(axis=0)) & varies
            causes += [f"the highest values of {name} have {outcome}" for name in names[highest]]
            if len(fold.design.labels.classes) > 2:  # With two, this repeats the other class.
                causes += [f"the lowest values of {name} have {outcome}" for name in names[lowest]]
    return causes


def _combination(
    fold: Fold, columns: Bool[np.ndarray, " n"], model: Model, margins: Margins | None
) -> str:
    """Name columns that separate together: a minimal set, if the problem is small enough."""
    names = np.array(fold.design.features.names)[columns]
    effects = abs((model.centred or model).coef * deviations(fold.design)).max(axis=0)[columns]
    order = np.argsort(-effects, kind="stable")
    if margins is None or len(names) > MOST_COLUMNS_TRIED or margins.X.size > MOST_CELLS_TRIED:
        return f"a combination of columns, led by {', '.join(names[order[:MOST_NAMED]])}"
    needed = np.ones(margins.X.shape[1], bool)
    for column in order[::-1]:
        needed[column] = False
        needed[column] = not margins.separated_by(needed)
    if not (named := names[needed[: len(names)]].tolist()):
        return "some class or label never occurs in a row with any weight"
    return f"a combination of {', '.join(named)}"


def _outcomes(fold: Fold) -> list[tuple[str, np.ndarray]]:
    """Each outcome in words, and each row's share in it."""
    labels, y = fold.design.labels, fold.design.y
    if labels.kind == "real":
        counted = zip(labels.targets, y.T, strict=True)
        return [(f"{name} above 0", column > 0) for name, column in counted]
    if labels.kind == "ordinal":
        above_lowest = f"a class above {labels.classes[0]!r}", y > 0
        return [above_lowest, (f"a class below {labels.classes[-1]!r}", y < labels.outputs)]
    if labels.classes:
        y = np.hstack([1 - y, y]) if y.shape[1:] == (1,) else y  # Proportions.
        shares = (y == c for c in range(len(labels.classes))) if y.ndim == 1 else y.T
        return list(zip((f"the class {c!r}" for c in labels.classes), shares, strict=True))
    return [
        (f"{name} = {value}", column == value)
        for name, column in zip(labels.targets, y.T, strict=True)
        for value in (0, 1)
    ]
