"""Which level or column separates the classes, in words."""

import dataclasses

import numpy as np
from jaxtyping import Bool

from softmax_jax.design.training_set import TrainingSet
from softmax_jax.fitting.inference.separation import Margins, zero_within_class
from softmax_jax.models.class_tables import with_both_classes
from softmax_jax.models.model import Model
from softmax_jax.scoring.highlights import deviations

MOST_NAMED = 5
MOST_COLUMNS_TRIED, MOST_CELLS_TRIED = 60, 1e6  # Each column costs a linear program.


def cause_of_separation(
    train_set: TrainingSet, columns: Bool[np.ndarray, " n"], model: Model
) -> str:
    """The simplest explanation of why these columns separate the classes."""
    margins = Margins.of(train_set, columns, model)
    causes = _absent_outcomes(train_set) or _levels(train_set, columns)
    causes = causes or _single_columns(train_set, columns, margins)
    if len(causes) > MOST_NAMED:
        causes[MOST_NAMED:] = [f"and {len(causes) - MOST_NAMED:,} more like these"]
    return "; ".join(causes) or _combination(train_set, columns, model, margins)


def _absent_outcomes(train_set: TrainingSet) -> list[str]:
    """The outcomes that the intercept alone can rule out."""
    counted = train_set.row_weights > 0
    rows = "row" if counted.all() else "row with any weight"
    absent = (outcome for outcome, occurs in _outcomes(train_set) if not occurs[counted].any())
    return [f"no {rows} has {outcome}" for outcome in absent if train_set.layout.intercept]


def _levels(train_set: TrainingSet, columns: Bool[np.ndarray, " n"]) -> list[str]:
    """The levels of categories, reference levels included, at which an outcome never occurs."""
    design, causes = train_set.design, []
    unpenalised = {name for name, free in zip(design.features.names, columns, strict=True) if free}
    for column in design.features.columns or ():
        if not column.known or not any(f"{column.name}={v}" in unpenalised for v in column.levels):
            continue
        cells = design.data.X[column.name].astype("category").cat
        rows = np.bincount(cells.codes[train_set.row_weights > 0], minlength=len(cells.categories))
        for outcome, occurs in _outcomes(train_set):
            seen = np.bincount(cells.codes, train_set.row_weights * occurs, len(rows))
            causes += [
                f"{column.name}={cells.categories[level] or '(missing)'} never has {outcome} "
                f"(in {rows[level]:,} {'row' if rows[level] == 1 else 'rows'})"
                for level in np.flatnonzero((rows > 0) & (seen == 0))
                if cells.categories[level] in column.known
            ]
    return causes


def _single_columns(
    train_set: TrainingSet, columns: Bool[np.ndarray, " n"], margins: Margins | None
) -> list[str]:
    """The columns along which one outcome lies wholly to one side of the others."""
    names, causes = np.array(train_set.design.features.names)[columns], []
    plain = _are_as_named(train_set)[columns]
    if margins is None:
        classes = train_set.design.labels.classes
        return [
            f"{names[j]} is always 0 in the class {classes[c]!r}"
            for c, j in np.argwhere(zero_within_class(train_set)[:, columns] & plain)
        ]
    if margins.kind in ("real", "ordinal"):  # There one split of the outcomes proves nothing.
        return []
    X = margins.X[:, : len(names)]
    usable = plain & (np.ptp(X, axis=0) > 0)
    # With two classes, what is said of the lowest values would repeat that of the other class.
    ends = {"highest": 1} | ({"lowest": -1} if len(train_set.design.labels.classes) > 2 else {})
    for outcome, occurs in _outcomes(train_set):
        occurs = occurs[train_set.row_weights > 0]
        if not (occurs > 0).any() or not (occurs < 1).any():
            continue
        for end, sign in ends.items():
            inside, outside = sign * X[occurs > 0], sign * X[occurs < 1]
            least, border = inside.min(axis=0), outside.max(axis=0)
            apart = usable & (least >= border)
            if not train_set.layout.intercept:  # The outputs can then change sign only at 0.
                apart &= (least >= 0) & (border <= 0)
            causes += [
                f"the {end} values of {names[j]} have {outcome}"
                if inside[:, j].max() > border[j]
                else f"{outcome} occurs only at the {end} value of {names[j]}"
                for j in np.flatnonzero(apart)
            ]
    return causes


def _combination(
    train_set: TrainingSet, columns: Bool[np.ndarray, " n"], model: Model, margins: Margins | None
) -> str:
    """Name columns that separate together: a minimal set, if the problem is small enough."""
    names = np.array(train_set.design.features.names)[columns]
    effects = abs((model.centred or model).coef * deviations(train_set.design)).max(axis=0)[columns]
    order = np.argsort(-effects, kind="stable")
    if margins is None or len(names) > MOST_COLUMNS_TRIED or margins.X.size > MOST_CELLS_TRIED:
        return f"a combination of columns, led by {', '.join(names[order[:MOST_NAMED]])}"
    needed = np.ones(margins.X.shape[1], bool)
    for column in order[::-1]:
        needed[column] = False
        needed[column] = not margins.separated_by(needed)
    named = names[needed[: len(names)]].tolist()
    if not _are_as_named(train_set)[columns][needed[: len(names)]].all():
        return f"a combination of {', '.join(named)} and lower powers"
    return f"the column {named[0]}" if len(named) == 1 else f"a combination of {', '.join(named)}"


def _are_as_named(train_set: TrainingSet) -> Bool[np.ndarray, " n"]:
    """Which columns rise with the quantity that they are named for. A centred product does not."""
    features = train_set.design.features
    if features.centring is None:
        return np.ones(features.count, bool)
    return np.isin(features.names, dataclasses.replace(features, degree=1, centring=None).names)


def _outcomes(train_set: TrainingSet) -> list[tuple[str, np.ndarray]]:
    """Each outcome in words, and each row's share in it."""
    labels, y = train_set.design.labels, train_set.design.y
    if labels.kind == "real":
        counted = zip(labels.targets, y.T, strict=True)
        return [(f"{name} above 0", column > 0) for name, column in counted]
    if labels.kind == "ordinal":
        above_lowest = f"a class above {labels.classes[0]!r}", y > 0
        return [above_lowest, (f"a class below {labels.classes[-1]!r}", y < labels.outputs)]
    if labels.classes:
        y = with_both_classes(y, labels.classes)
        shares = (y == c for c in range(len(labels.classes))) if y.ndim == 1 else y.T
        return list(zip((f"the class {c!r}" for c in labels.classes), shares, strict=True))
    return [
        (f"{name} = {value}", column == value)
        for name, column in zip(labels.targets, y.T, strict=True)
        for value in (0, 1)
    ]
