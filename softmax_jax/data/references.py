"""The user's choice of the class that is modelled, and of each category's reference level."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from softmax_jax.core.targets import TargetKind
from softmax_jax.data.array_kinds import is_table
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.labels import learn_labels
from softmax_jax.data.schema import with_schema
from softmax_jax.data.spelling import abridged, places_among
from softmax_jax.errors import InputError, spelled


def with_positive(data: Dataset, positive: Any, kind: TargetKind | None) -> Dataset:
    """The data with this one of its two classes last, where a model's coefficients point."""
    classes = _plain_classes(data, kind, "positive")
    if len(classes) != 2:
        target = data.targets[0] if data.targets else "TARGET"
        raise InputError(
            f"{spelled('positive')} is for two classes, but {data.name} has {len(classes):,}. To "
            f"compare them all with one, use {spelled('reference')} with {target}=CLASS."
        )
    index = _index_of(positive, classes, data, "positive", "the target")
    return data.replace(classes=(classes[1 - index], classes[index]))


def with_references(
    data: Dataset, references: Mapping[Any, Any], kind: TargetKind | None
) -> Dataset:
    """The data with these levels first in their columns. The target may be among them."""
    from softmax_jax.data.tables.names import find_column

    columns = {c.name: c for c in Features.learn(data).columns or ()} if is_table(data.X) else {}
    if not columns and not data.targets:
        raise InputError(f"{spelled('reference')} needs a table, but {data.name} is not one.")
    for given, level in references.items():
        name = find_column([*columns, *data.targets], str(given), f"The model of {data.name}")
        if name not in columns:
            classes = _plain_classes(data, kind, "reference")
            first = _index_of(level, classes, data, "reference", "the target")
            data = data.replace(classes=_with_first(classes, first))
        elif levels := [level for level in columns[name].known if level]:
            first = _index_of(level, levels, data, "reference", f"the column {name!r}")
            data = _with_levels(data, name, _with_first(levels, first))
        else:
            raise InputError(
                f"{spelled('reference')} is for categories, but {name!r} is read as "
                f"{columns[name].kind}. Name it in {spelled('categorical')} too."
            )
    return data


def _plain_classes(data: Dataset, kind: TargetKind | None, option: str) -> tuple[Any, ...]:
    labels = learn_labels(data, kind)
    if labels.kind not in ("binary", "classes") or labels.encode(data).ndim > 1:
        raise InputError(
            f"{spelled(option)} names a class, so it needs a target of one class per row, with no "
            "order among the classes."
        )
    return labels.classes


def _index_of(given: Any, known: Sequence[Any], data: Dataset, option: str, where: str) -> int:
    (index,) = places_among(known, [given], data.conventions, written=False)
    if index < 0:
        raise InputError(
            f"{spelled(option)} names {given!r}, but {where} has {abridged(map(repr, known), 20)}."
        )
    return index


def _with_first(items: Sequence[Any], index: int) -> tuple[Any, ...]:
    return items[index], *items[:index], *items[index + 1 :]


def _with_levels(data: Dataset, name: str, levels: tuple[str, ...]) -> Dataset:
    X = data.X.copy(deep=False)
    X[name] = X[name].cat.set_categories([*levels, ""], ordered=True)
    referenced = (*data.conventions.referenced, name)
    conventions = dataclasses.replace(data.conventions, referenced=referenced)
    return data.replace(X=with_schema(X, data.schema), conventions=conventions)
