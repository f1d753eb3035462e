"""Encode a user's labels as the targets that a loss takes, and decode a model's outputs."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from softmax_jax.core.targets import TargetKind
from softmax_jax.data import spelling
from softmax_jax.data.examples import AnyExamples, Examples
from softmax_jax.data.labels import unseen
from softmax_jax.data.labels.measurements import refuse_measurements
from softmax_jax.data.labels.values import (
    are_distributions,
    are_proportions,
    as_numbers,
    checked_labels,
    unique_labels,
)
from softmax_jax.data.reading import Conventions
from softmax_jax.data.spelling import PADDED, abridged, label_key, places_among
from softmax_jax.errors import InputError, spelled
from softmax_jax.runtime import limits

MOST_ORDERED_CLASSES = 256


@dataclasses.dataclass(frozen=True)
class Labels:
    """The meaning of a model's outputs.

    Attributes:
        kind: What the loss takes as y.
        classes: For one class per row, the user's labels in the order of the outputs.
        targets: The names of the target columns.
    """

    kind: TargetKind
    classes: tuple[Any, ...] = ()
    targets: tuple[str, ...] = ()

    @property
    def outputs(self) -> int:
        """How many numbers the model computes per row."""
        return len(self.classes) - 1 if self.kind == "ordinal" else len(self.names)

    @property
    def thresholds(self) -> list[str]:
        """For ordered classes, a name for the boundary between each two."""
        return [f"{lower}|{upper}" for lower, upper in itertools.pairwise(self.classes)]

    @property
    def names(self) -> list[str]:
        """A name for each row of coefficients. Of two classes, one row stands for the second."""
        if self.kind == "ordinal":
            return [f"higher {self.targets[0] if self.targets else 'class'}"]
        classes = self.classes[1:] if self.kind == "binary" else self.classes
        return [str(name) for name in classes or self.targets]

    def encode(self, data: Examples, held_out: bool = False) -> np.ndarray:
        """A data set's labels as the loss takes them.

        Among `held_out` rows, a few may be of a class that training never saw, and get `UNSEEN`.
        """
        y = checked_labels(data)
        if self.kind == "binary" and self.classes == (0, 1) and are_proportions(y, data):
            return y.astype(np.float64)[:, None]
        if y.ndim == 1 and self.classes:
            return self._class_numbers(y, data, held_out)
        y = y.reshape(len(y), -1)
        if y.shape[1] != self.outputs:
            raise InputError(
                f"{data.name} has {y.shape[1]} target columns, but the model has {self.outputs}."
            )
        y = as_numbers(y, data.name, yes_no=self.kind == "multilabel")
        if self.kind == "multilabel" and not np.isin(y, (0, 1)).all():
            raise InputError(
                f"Multi-label targets must be 0 or 1, but {data.name} has "
                f"{y[~np.isin(y, (0, 1))][0]:g}. For numbers, use {spelled('loss', 'squared')}."
            )
        if self.kind == "classes":
            if not are_distributions(y):
                raise InputError(
                    f"Label distributions in {data.name} must be non-negative and sum to 1."
                )
            return y / y.sum(axis=1, keepdims=True)
        return y

    def check_offset(
        self, offset: Float[np.ndarray, "m offsets"], source: str, shift_invariant: bool
    ) -> None:
        """Refuse an offset that has neither one column nor one per row of coefficients."""
        if shift_invariant and offset.shape[1] == 1:
            raise InputError(
                "A softmax cannot see an offset that all classes share. Give "
                f"{spelled('offset')} a column for each of {abridged(self.names, 10)}."
            )
        if offset.shape[1] not in (1, len(self.names)):
            raise InputError(
                f"The offset of {source} has {offset.shape[1]:,} columns. It needs one, or one for "
                f"each of {abridged(self.names, 10)}."
            )

    def decode(self, predictions: np.ndarray) -> np.ndarray:
        """Class numbers, or a prediction per output, in the user's own labels."""
        if self.classes:
            return np.array(self.classes)[predictions.reshape(-1).astype(int)]
        if self.kind == "multilabel":
            return predictions.astype(int)
        return predictions[:, 0] if self.outputs == 1 else predictions

    def _class_numbers(
        self, y: np.ndarray, data: Examples, held_out: bool
    ) -> Int[np.ndarray, " m"]:
        distinct, inverse = unique_labels(y)
        labels = [data.spellings.get(label, label) for label in distinct]
        written = isinstance(labels[0], str)
        numbers = np.array(places_among(self.classes, labels, data.conventions, written))
        if data.conventions.by_value and written:
            misread = places_among(self.classes, map(spelling.garbled, labels), data.conventions)
            numbers = np.where(numbers < 0, misread, numbers)
        if new := [label for label, number in zip(labels, numbers, strict=True) if number < 0]:
            absent = [self.classes[i] for i in np.setdiff1d(range(len(self.classes)), numbers)]
            are_new = held_out and unseen.are_few(numbers[inverse] < 0, data.weights)
            if not are_new or unseen.look_misspelled(new, self.classes, absent):
                raise unseen.refusal(data.name, new[0], self.classes)
        return numbers[inverse].astype(np.int32)


def learn_labels(data: Examples, kind: TargetKind | None) -> Labels:
    """Learn the outputs for a loss that takes this kind of target. With None, infer the kind."""
    y = checked_labels(data)
    if y.ndim == 2:
        if kind is None:
            numbers = as_numbers(y, data.name, yes_no=True)
            soft = not np.isin(numbers, (0, 1)).all() and are_distributions(numbers)
            kind = "classes" if soft else "multilabel"
        if kind in ("binary", "ordinal"):
            raise InputError(
                "That loss takes one target column. For several, use "
                f"{spelled('loss', 'multilabel')}."
            )
        names = data.targets or tuple(f"y{i}" for i in range(y.shape[1]))
        numbered = tuple(range(y.shape[1]))
        return Labels(kind, (data.targets or numbered) if kind == "classes" else (), names)
    if kind == "real" or kind == "multilabel":
        return Labels(kind, (), data.targets or ("y",))
    if kind == "binary" and are_proportions(y, data):
        return Labels(kind, (0, 1), data.targets)
    classes = _classes(y, data, declared=kind is not None or bool(data.classes))
    kind = kind or ("binary" if len(classes) == 2 else "classes")
    if kind == "binary" and len(classes) > 2:
        raise InputError(
            f"The logistic loss takes two classes or proportions from 0 to 1, but {data.name} has "
            f"{len(classes):,} classes. Use {spelled('loss', 'softmax')}."
        )
    return Labels(kind, _ranked(classes, data) if kind == "ordinal" else classes, data.targets)


def with_classes(data: AnyExamples, classes: Sequence[Any]) -> AnyExamples:
    """The data with its classes in an order that the user has listed."""
    y = checked_labels(data)
    present = unique_labels(y)[0] if y.ndim == 1 else []
    indices = places_among(classes, present, Conventions(), written=False)
    if sorted(indices) != list(range(len(classes))):
        raise InputError(
            f"{spelled('classes')} must list each class of {data.name} once: "
            f"{abridged(map(repr, present), 20) or 'but it has no single column of classes'}."
        )
    return data.replace(classes=tuple(present[i] for i in np.argsort(indices)), ordered=True)


def strata(data: Examples, kind: TargetKind | None) -> np.ndarray | None:
    """Each row's class number, if splits should be stratified."""
    y = checked_labels(data)
    continuous = kind == "real" or has_proportions(data, kind)
    return None if y.ndim > 1 or continuous else unique_labels(y)[1]


def rarest_labels(y: Float[np.ndarray, "m k"]) -> Int[np.ndarray, " m"]:
    """A stratum for each row of a multi-label target: its rarest label, or its lack of any."""
    counts = np.where(y == 1, y.sum(axis=0), np.inf)
    return np.unique(np.where(y.any(axis=1), counts.argmin(axis=1), -1), return_inverse=True)[1]


def has_proportions(data: Examples, kind: TargetKind | None) -> bool:
    """Whether a row's target is the shares of some classes among several outcomes."""
    y = checked_labels(data)
    if y.ndim == 1:
        return kind == "binary" and are_proportions(y, data)
    return y.dtype.kind == "f" and kind in (None, "classes") and bool((y % 1).any())


def _ranked(classes: tuple[Any, ...], data: Examples) -> tuple[Any, ...]:
    """Classes from the lowest to the highest. The alphabet says nothing about that."""
    limits.require_at_most(len(classes), MOST_ORDERED_CLASSES, "ordered classes", "Merge some.")
    if data.ordered:
        return classes
    if any(isinstance(label_key(label), str) for label in classes):
        raise InputError(
            f"The classes {abridged(map(repr, classes), 10)} have no order of their own. List them "
            f"from the lowest to the highest in {spelled('classes')}, or give them as an ordered "
            "pandas Categorical."
        )
    return tuple(sorted(classes, key=label_key))


def _classes(y: np.ndarray, data: Examples, declared: bool) -> tuple[Any, ...]:
    """The classes in order. They are `declared` if the user has said that they are classes."""
    classes, numbers = unique_labels(y)
    target = f"The target {data.targets[0]!r}" if data.targets else f"The target of {data.name}"
    if len(classes) < 2:
        raise InputError(f"{target} has only one class, {classes[0]!r}. It needs at least two.")
    fractions = [label for label in classes if isinstance(label, float) and not label.is_integer()]
    if fractions and len(classes) > 2 and not (declared and len(classes) <= len(y) / 2):
        raise InputError(
            f"{target} is a continuous number (such as {fractions[0]:g}), not a class. For "
            f"regression, use {spelled('loss', 'squared')}, or your own Loss with target='real'. "
            f"If these are the names of classes, name the column in {spelled('categorical')}."
        )
    if not declared:
        refuse_measurements(classes, np.bincount(numbers), data, target)
    limits.require_at_most(len(classes), limits.MOST_CLASSES, "classes", "Merge the rare ones.")
    if any(PADDED.fullmatch(data.spellings.get(label, "")) for label in classes):
        classes = [data.spellings[label] for label in classes]
    elif not fractions:
        classes = [
            int(c) if isinstance(c, float) and abs(c) < spelling.EXACT_INTEGERS else c
            for c in classes
        ]
    if data.classes:
        indices = places_among(data.classes, classes, Conventions(), written=False)
        classes = [classes[i] for i in np.argsort(indices, kind="stable")]
    return tuple(classes)
