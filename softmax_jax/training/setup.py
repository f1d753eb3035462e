"""The options that `fit`, `sweep`, `cross_validate` and `gradcheck` share, and their data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from softmax_jax.core.losses import LOSSES, Loss, as_loss
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features import Features
from softmax_jax.data.label_lists import with_label_set
from softmax_jax.data.labels import Labels, learn_labels, strata
from softmax_jax.data.readers.files import inapplicable
from softmax_jax.data.reading import Reading
from softmax_jax.data.sources import load
from softmax_jax.data.splits import holdout
from softmax_jax.errors import InputError, one_of, within
from softmax_jax.runs.identity import described
from softmax_jax.runtime import hosts
from softmax_jax.runtime.limits import in_bytes


@dataclasses.dataclass(frozen=True)
class Setup:
    """The model, apart from its penalty's strength.

    Attributes:
        loss: "softmax", "logistic", "multilabel", "squared", a `Loss`, or a function
            `(h, y) -> scalar`. By default the labels decide among the first three.
        gradient: "closed-form", where the loss has one, or "autodiff".
        intercept: Whether the model has one.
        standardize: Whether to scale number columns to variance 1. By default, only for tables.
        degree: Add all products of number columns up to this degree.
        class_weight: "balanced", or a weight per label. It multiplies the sample weights.
        penalty_factors: A factor on both penalties per feature, or by name for some features.
            0 leaves a feature unpenalised.
        weight_kind: For standard errors: whether the sample weights are "counts" of identical rows
            or "sampling" weights. Fractional ones are taken as the latter.
        max_memory: In bytes. Data that would take over half of it is streamed.
        reading: How the data was read.
    """

    loss: Any = None
    gradient: Literal["closed-form", "autodiff"] = "closed-form"
    intercept: bool = True
    standardize: bool | None = None
    degree: int = 1
    class_weight: str | Mapping[Any, float] | None = None
    penalty_factors: Sequence[float] | Mapping[str, float] | None = None
    weight_kind: Literal["counts", "sampling"] | None = None
    max_memory: float | None = None
    reading: Reading = dataclasses.field(default_factory=Reading)

    def __post_init__(self) -> None:
        one_of("gradient", self.gradient, ("closed-form", "autodiff"))
        within("degree", self.degree, 1, 1001, whole=True)
        if self.weight_kind is not None:
            one_of("weight kind", self.weight_kind, ("counts", "sampling"))
        for name in ("intercept", "standardize"):
            if not isinstance(value := getattr(self, name), bool | np.bool_ | None):
                raise InputError(f"{name} must be True or False, not {value!r}.")
        for name in ("class_weight", "penalty_factors"):
            if (by_name := _by_name(getattr(self, name), name == "class_weight")) is not None:
                object.__setattr__(self, name, by_name)
        if not isinstance(self.class_weight, str | Mapping | None):
            raise InputError('class_weight must be "balanced", or a weight for each label by name.')

    @property
    def kind(self) -> Any:
        """The kind of target that the loss takes, if one was given."""
        return getattr(as_loss(self.loss), "target", None)

    def loss_and_labels(self, data: Dataset) -> tuple[Loss, Labels]:
        """The loss to train with, and what its outputs mean."""
        labels = learn_labels(data, self.kind)
        loss = as_loss(self.loss) or next(c for c in LOSSES.values() if c.target == labels.kind)
        return loss.by_autodiff() if self.gradient == "autodiff" else loss, labels

    def settings(self) -> dict[str, Any]:
        """What run.json records. How the data was read shows in its fingerprint."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("reading", "max_memory")
        }


def _by_name(values: Any, numbers_are_names: bool) -> dict[Any, float] | None:
    """A pandas Series as a dictionary, if its index names its values."""
    if not (hasattr(values, "to_dict") and getattr(values, "ndim", 0) == 1):
        return None
    counted = values.index.tolist() == list(range(len(values)))
    return values.to_dict() if numbers_are_names or not counted else None


def prepare(
    source: Any,
    y: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    test: Any = None,
    test_labels: Any = None,
    test_fraction: float | None = None,
    validation: Any = None,
    validation_labels: Any = None,
    validation_fraction: float | None = None,
    validation_by_default: float | None = None,
    split_seed: int = 0,
    max_memory: float | str | None = None,
    **options: Any,
) -> tuple[Dataset, Setup]:
    """Load the data and hold out its test and validation rows. Rows of weight 0 are dropped.

    Args:
        source: Anything that `load` takes.
        y: The labels, for a source without its own.
        weights: Sample weights, likewise.
        groups: A value per row. Equal values stay on one side of every split.
        test: Test data, read like the source.
        test_labels: Its labels file, if it is an .npy file.
        test_fraction: Or the part of the rows to hold out for testing.
        validation: Validation data.
        validation_labels: Its labels file.
        validation_fraction: Or the part of the remaining rows to hold out for validation.
        validation_by_default: That part for data that would otherwise have no validation rows.
        split_seed: Decides which rows are held out. The training seed does not.
        max_memory: As in `Setup`, or text such as "1GB".
        **options: The other fields of `Setup` and of `Reading`.
    """
    within("split_seed", split_seed, 0, 2**31, whole=True)
    known = {field.name for field in dataclasses.fields(Setup)} - {"reading"}
    reading = {name: options.pop(name) for name in list(options) if name not in known}
    if unknown := reading.keys() - {field.name for field in dataclasses.fields(Reading)}:
        raise TypeError(f"There is no option {unknown.pop()!r}.")
    budget = None if max_memory is None else in_bytes("max_memory", max_memory)
    setup = Setup(**options, max_memory=budget, reading=Reading(**reading))
    held = {"test_fraction": test_fraction, "validation_fraction": validation_fraction}
    hosts.require_same(lambda: described(setup.settings()) | held | {"split_seed": split_seed})
    if setup.reading.keep:
        raise InputError("keep copies columns to the output of predict. It has no use in training.")
    if test is not None and setup.reading.split:
        raise InputError("Give --test or --split, not both.")
    sources = [one for one in (source, test, validation) if one is not None]
    data = load(source, y, weights=weights, groups=groups, **_for(source, sources, reading))
    _check_weight_kind(data, setup)
    if validation is None and validation_fraction is None and data.validation is None:
        validation_fraction = validation_by_default
    if split_seed and not (test_fraction or validation_fraction):
        raise InputError("--split-seed goes with --test-fraction or --validation-fraction.")
    parts = {
        "test": (test, test_labels, test_fraction),
        "validation": (validation, validation_labels, validation_fraction),
    }
    for name, (part, labels, fraction) in parts.items():
        if fraction is not None:
            within(f"{name}_fraction", fraction, 0)
        if part is not None and fraction:
            raise InputError(f"Give --{name} or --{name}-fraction, not both.")
        if part is None and labels is not None:
            raise InputError(f"--{name}-labels goes with --{name}.")
        if part is not None:
            own = {"labels": labels, "split": None, "group": None}
            other = load(part, like=Features.learn(data), **_for(part, sources, reading) | own)
            notes, other = other.notes, getattr(other, name) or other
            other = with_label_set(other.replace(notes=notes), data.targets)
            data = data.replace(**{name: other}, notes=data.notes + other.notes)
        elif fraction:
            data = held_out(data, name, fraction, setup, split_seed)
    return weighted_rows(data), setup


def _for(source: Any, sources: list[Any], reading: dict[str, Any]) -> dict[str, Any]:
    """The options for one source, without those that are meant for another, as --sheet may be."""
    if len(sources) == 1:
        return reading
    options = Reading(**reading)
    for_none = set.intersection(*(inapplicable(one, options) for one in sources))
    for_others = inapplicable(source, options) - for_none - {"labels"}
    return {name: value for name, value in reading.items() if name not in for_others}


def _check_weight_kind(data: Dataset, setup: Setup) -> None:
    if setup.weight_kind is None:
        return
    if data.weights is None:
        raise InputError("--weight-kind describes sample weights, but there are none.")
    if setup.weight_kind == "counts" and len(fractions := data.weights[data.weights % 1 != 0]):
        raise InputError(
            f"Counts are whole numbers, but one weight is {fractions[0]:g}. Use --weight-kind "
            "sampling."
        )


def held_out(data: Dataset, name: str, fraction: float, setup: Setup, seed: int) -> Dataset:
    """The data with a stratified part of its rows as its `test` or `validation` set."""
    if getattr(data, name) is not None:
        raise InputError(
            f"{data.name} has {name} rows already, so --{name}-fraction does not apply."
        )
    data = weighted_rows(data)
    held = holdout(len(data), fraction, strata(data, setup.kind), data.groups, seed)
    part = data.take(np.flatnonzero(held)).replace(name=f"the {name} rows of {data.name}")
    parts = {"test": data.test, "validation": data.validation, name: part}
    return data.take(np.flatnonzero(~held)).replace(**parts)


def weighted_rows(data: Dataset) -> Dataset:
    """Without its rows of weight 0, which so leave no trace in classes, categories or scales."""
    if data.weights is None or data.weights.all():
        return data
    return data.take(np.flatnonzero(data.weights)).replace(
        test=data.test, validation=data.validation
    )
