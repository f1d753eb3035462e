"""From a user's labels to what a loss takes, and back."""

import dataclasses
import math
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.core.losses import LOSSES, Loss, TargetKind, as_loss
from softmax_jax.data import limits
from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import InputError

YES_NO = {"yes": 1, "y": 1, "true": 1, "t": 1, "no": 0, "n": 0, "false": 0, "f": 0}


def label_key(label: Any) -> Any:
    """What makes two labels the same: 1, 1.0 and "+1" are one number."""
    try:
        number = float(label)
    except (TypeError, ValueError):
        return str(label)
    return number if math.isfinite(number) and abs(number) < 2**53 else str(label)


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
        return len(self.names)

    @property
    def names(self) -> list[str]:
        """A name for each output. With two classes and one output, it stands for the second."""
        return [str(c) for c in self.classes[self.kind == "binary" :] or self.targets]

    def encode(self, data: Dataset) -> np.ndarray:
        """A data set's labels as the loss takes them."""
        y = _present(data)
        if y.ndim == 1 and self.classes:
            return self._class_numbers(y, data.name)
        y = y.reshape(len(y), -1)
        if y.shape[1] != self.outputs:
            raise InputError(
                f"{data.name} has {y.shape[1]} target columns, but the model has {self.outputs}."
            )
        y = _as_numbers(y, data.name, yes_no=self.kind == "multilabel")
        if self.kind == "multilabel" and not np.isin(y, (0, 1)).all():
            raise InputError(
                f"Multi-label targets must be 0 or 1, but {data.name} has "
                f"{y[~np.isin(y, (0, 1))][0]:g}. For numbers, use --loss squared."
            )
        if self.kind == "classes":
            if not _are_distributions(y):
                raise InputError(
                    f"Each row of label distributions in {data.name} must be non-negative and "
                    "sum to 1."
                )
            return y / y.sum(axis=1, keepdims=True)
        return y

    def decode(self, H: Float[np.ndarray, "m k"]) -> np.ndarray:
        """The predictions that some outputs stand for."""
        if self.classes:
            return np.array(self.classes)[
                (H[:, 0] > 0).astype(int) if self.kind == "binary" else H.argmax(axis=1)
            ]
        if self.kind == "multilabel":
            return (H > 0).astype(int)
        return H[:, 0] if self.outputs == 1 else H

    def _class_numbers(self, y: np.ndarray, source: str) -> np.ndarray:
        distinct, inverse = _unique(y)
        numbers = np.full(len(distinct), -1, np.int32)
        for key in (lambda label: label, label_key, lambda label: str(label).casefold()):
            places = {key(label): place for place, label in enumerate(self.classes)}
            if len(places) == len(self.classes):
                numbers = np.where(numbers < 0, [places.get(key(v), -1) for v in distinct], numbers)
        if (numbers < 0).any():
            unknown = [label for label, number in zip(distinct, numbers, strict=True) if number < 0]
            raise InputError(
                f"{source} has the label {unknown[0]!r}, which is not among the training labels "
                f"({', '.join(map(repr, self.classes[:10]))}{', …' * (len(self.classes) > 10)}). "
                "Mend or remove those rows."
            )
        return numbers[inverse].astype(np.int32)


def learn_labels(data: Dataset, loss: Any) -> tuple[Loss, Labels]:
    """The loss that was asked for or that suits the labels, and the meaning of its outputs."""
    y, asked = _present(data), as_loss(loss)
    if y.ndim == 2:
        names = data.targets or tuple(f"y{i}" for i in range(y.shape[1]))
        if asked is None:
            numbers = _as_numbers(y, data.name, yes_no=True)
            soft = not np.isin(numbers, (0, 1)).all() and _are_distributions(numbers)
            asked = LOSSES["softmax" if soft else "multilabel"]
        if asked.target == "binary":
            raise InputError(
                "The logistic loss takes one target column. For several, use --loss multilabel."
            )
        numbered = tuple(range(y.shape[1]))
        classes = (data.targets or numbered) if asked.target == "classes" else ()
        return asked, Labels(asked.target, classes, names)
    if asked is not None and asked.target in ("real", "multilabel"):
        return asked, Labels(asked.target, (), data.targets or ("y",))
    classes = _classes(y, data, trusted=asked is not None)
    asked = asked or LOSSES["logistic" if len(classes) == 2 else "softmax"]
    if asked.target == "binary" and len(classes) > 2:
        raise InputError(
            f"The logistic loss takes two classes, but {data.name} has {len(classes):,}. Use "
            "--loss softmax."
        )
    return asked, Labels(asked.target, classes, data.targets)


def strata(data: Dataset, loss: Any) -> np.ndarray | None:
    """Each row's class number, if splits should be stratified."""
    y, asked = _present(data), as_loss(loss)
    return None if y.ndim > 1 or (asked and asked.target == "real") else _unique(y)[1]


def _classes(y: np.ndarray, data: Dataset, trusted: bool) -> tuple[Any, ...]:
    classes, _ = _unique(y)
    target = f"The target {data.targets[0]!r}" if data.targets else f"The target of {data.name}"
    if len(classes) < 2:
        raise InputError(
            f"{target} has only one class, {classes[0]!r}. A classifier needs at least two."
        )
    fractions = [label for label in classes if isinstance(label, float) and not label.is_integer()]
    if fractions and len(classes) > 2 and not (trusted and len(classes) <= len(y) / 2):
        raise InputError(
            f"{target} is a continuous number (such as {fractions[0]:g}), not a class. For "
            "regression, use --loss squared."
        )
    if not trusted and len(classes) > max(len(y) / 2, 10):
        raise InputError(
            f"{target} has {len(classes):,} different values in {len(y):,} rows, like an ID or a "
            "measurement. Choose another target, --loss squared for regression, or --loss softmax "
            "if these really are classes."
        )
    limits.require_at_most(len(classes), limits.MOST_CLASSES, "classes", "Merge the rare ones.")
    return tuple(
        int(c) if isinstance(c, float) and not fractions and abs(c) < 2**53 else c for c in classes
    )


def _unique(y: np.ndarray) -> tuple[list[Any], np.ndarray]:
    if y.dtype.kind != "O":
        distinct, inverse = np.unique(
            y.astype(str) if y.dtype.kind in "SMm" else y, return_inverse=True
        )
        return distinct.tolist(), inverse
    values = [v.item() if isinstance(v, np.generic) else v for v in y.tolist()]
    if not (all(isinstance(v, int | float) for v in values)):
        values = [str(v) for v in values]
    places = {label: place for place, label in enumerate(sorted(set(values)))}
    return list(places), np.array([places[v] for v in values])


def _present(data: Dataset) -> np.ndarray:
    """The labels as a vector, or as a matrix of at least two columns, with none missing."""
    y = data.y
    if y is None:
        raise InputError(
            f"{data.name} has no labels. For a table name their column with --target; for an .npy "
            "file give --labels; an .npz file needs an array y."
        )
    if y.ndim > 2 or y.dtype.kind in "cV":
        raise InputError(
            f"The labels of {data.name} must be a vector or a matrix of real numbers or text."
        )
    if y.dtype.kind == "O":
        missing = np.array(
            [v is None or str(v) in ("", "nan", "<NA>", "NaT") for v in y.ravel().tolist()]
        )
    else:
        missing = (
            ~np.isfinite(y)
            if y.dtype.kind == "f"
            else y == ""
            if y.dtype.kind == "U"
            else np.zeros(y.shape, bool)
        )
    if missing.any():
        row = int(np.argmax(missing.reshape(len(y), -1).any(axis=1)))
        raise InputError(
            f"Example {row + 1} of {data.name} has a missing label (empty, NaN or infinite). "
            "Fill it in or remove the row."
        )
    return y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y


def _as_numbers(y: np.ndarray, source: str, yes_no: bool) -> Float[np.ndarray, "m k"]:
    if y.dtype.kind in "biuf":
        return y.astype(np.float64)
    values = [
        label_key(YES_NO.get(str(v).casefold(), v) if yes_no else v) for v in y.ravel().tolist()
    ]
    if words := [v for v in values if isinstance(v, str)]:
        wanted = "0 or 1, or yes or no" if yes_no else "numbers"
        raise InputError(f"These targets must be {wanted}, but {source} has {words[0]!r}.")
    return np.array(values).reshape(y.shape)


def _are_distributions(y: Float[np.ndarray, "m k"]) -> bool:
    return bool((y >= 0).all() and np.allclose(y.sum(axis=1), 1, atol=1e-3))
