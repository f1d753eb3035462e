"""Loads the data, and sets its test and validation rows apart."""

from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.core.losses.builtin import as_loss
from softmax_jax.core.targets import TargetKind
from softmax_jax.data.checks.groups import with_groups_checked
from softmax_jax.data.counts import require_splittable, with_weight_kind
from softmax_jax.data.dataset import HELD_OUT, Dataset
from softmax_jax.data.features.features import Features
from softmax_jax.data.gaps import lost_classes, require_every_class
from softmax_jax.data.labels.label_lists import with_label_set
from softmax_jax.data.labels.labels import has_proportions, learn_labels, strata, with_classes
from softmax_jax.data.readers.files import inapplicable
from softmax_jax.data.reading import Reading
from softmax_jax.data.references import with_positive, with_references
from softmax_jax.data.sources import load
from softmax_jax.data.spelling import abridged, label_key
from softmax_jax.data.splits import Cases, holdout, latest
from softmax_jax.errors import InputError, spelled, within
from softmax_jax.options import CrossValidationOptions, TrainingOptions
from softmax_jax.progress import showing_progress
from softmax_jax.runs.identity import as_json
from softmax_jax.runtime import hosts

FAR = 1.25  # A held-out part that is off its fraction by more than this factor gets a note.


def load_data(options: TrainingOptions, default_validation: float | None = None) -> Dataset:
    """The training rows, with the held-out parts attached. Rows of weight 0 are dropped.

    `default_validation` is the fraction to hold out if there would otherwise be no validation rows.
    """
    splitting = "test_fraction", "validation_fraction", "split_seed"
    hosts.require_same(lambda: as_json(options.settings(*splitting)))
    if options.test is not None and options.split:
        raise InputError(f"Give {spelled('test')} or {spelled('split')}, not both.")
    own = {"weights": options.weights, "groups": options.groups, **options.row_values()}
    with showing_progress(options.progress):
        data = load(options.data, options.y, **own, **_reading_for(options.data, options))
    # The parts must not keep all training rows in memory, once some of those are held out.
    data = data.replace(**{name: p.replace(training=None) for name, p in data.held_out.items()})
    require_every_class(data, target_kind(options))
    data = _with_chosen_order_of_levels(data, options)
    data = weighted_rows(data, options)
    fractions = {name: getattr(options, f"{name}_fraction") for name in HELD_OUT}
    if options.validation is None and fractions["validation"] is None and data.validation is None:
        fractions["validation"] = default_validation
    if options.split_seed and not any(fractions.values()):
        raise InputError(
            f"{spelled('split_seed')} goes with {spelled('test_fraction')} or "
            f"{spelled('validation_fraction')}."
        )
    if data.order is not None:
        _check_order(data, options, holds_out=any(fractions.values()))
    for name, fraction in fractions.items():
        source, labels = getattr(options, name), getattr(options, f"{name}_labels")
        if fraction is not None:
            within(f"{name}_fraction", fraction, 0)
        if source is not None and fraction:
            raise InputError(f"Give {spelled(name)} or {spelled(f'{name}_fraction')}, not both.")
        if source is None and labels is not None:
            raise InputError(f"{spelled(f'{name}_labels')} goes with {spelled(name)}.")
        if source is not None:
            data = _with_part(data, name, _loaded_part(source, labels, data, options))
        elif fraction:
            data = _with_rows_held_out(data, name, fraction, options)
    for name, part in data.held_out.items():
        if part.weights is not None:
            data = data.replace(**{name: with_weight_kind(part, options.weight_kind)})
    return with_groups_checked(data, options.test is None and options.validation is None)


def target_kind(options: TrainingOptions) -> TargetKind | None:
    """The kind of target that the loss takes; None if the labels are to decide."""
    loss = as_loss(options.loss)
    return None if loss is None else loss.target


def weighted_rows(data: Dataset, options: TrainingOptions) -> Dataset:
    """The data with its kind of weights set, and without its rows of weight 0."""
    data = with_weight_kind(data, options.weight_kind)
    if data.weights is None or data.weights.all():
        return data
    kept = data.take(np.flatnonzero(data.weights)).replace(**data.held_out)
    kind = target_kind(options)
    if kind == "real" or not (lost := lost_classes(data, data.weights == 0)):
        return kept
    finding = (
        f"Every row of {data.name} with the class {abridged(map(repr, lost), 5)} has the weight 0"
    )
    if options.classes is not None or kind == "ordinal":
        raise InputError(
            f"{finding}, so the model cannot have that class. Give its rows some weight, or remove "
            f"them and leave it out of any {spelled('classes')}."
        )
    return kept.with_note(f"{finding}, so the model never predicts it.")


def weight_kind_decides_splits(data: Dataset) -> bool:
    """Whether it matters to held-out rows and their intervals if the weights are counts."""
    return any(part.may_be_counts for part in (data, *data.held_out.values()))


def _loaded_part(source: Any, labels: Any, data: Dataset, options: TrainingOptions) -> Dataset:
    """Held-out data, read as the training data was. Its labels may be a file, or the values."""
    is_file = isinstance(labels, str | Path)
    reading = Reading(**_reading_for(source, options)).for_held_out_rows()
    given = {name: getattr(reading, name) for name in reading.given()}
    given["labels"] = labels if is_file else None
    return load(source, None if is_file else labels, like=Features.learn(data), **given)


def _reading_for(source: Any, options: TrainingOptions) -> dict[str, Any]:
    """The reading options, less those that are meant for another source, as `sheet` may be."""
    reading = options.reading()
    sources = [one for one in (options.data, options.test, options.validation) if one is not None]
    if len(sources) == 1:
        return reading
    for_none = set.intersection(*(inapplicable(one, Reading(**reading)) for one in sources))
    for_others = inapplicable(source, Reading(**reading)) - for_none - {"labels"}
    return {name: value for name, value in reading.items() if name not in for_others}


def _with_chosen_order_of_levels(data: Dataset, options: TrainingOptions) -> Dataset:
    """Apply `classes`, `reference` and `positive`. Only one of them may order the classes."""
    kind, orders = target_kind(options), []
    if options.classes is not None:
        data = with_classes(data, _listed_classes(options))
        orders.append(data.classes)
    if options.reference is not None:
        before, data = data.classes, with_references(data, options.reference, kind)
        if data.classes is not before:
            orders.append(data.classes)
    if options.positive is not None:
        data = with_positive(data, options.positive, kind)
        orders.append(data.classes)
    if len({tuple(map(label_key, order)) for order in orders}) > 1:
        raise InputError(
            f"{spelled('classes')}, {spelled('reference')} and {spelled('positive')} each put the "
            "classes in an order, and here they disagree. Give one of them."
        )
    return data


def _check_order(data: Dataset, options: TrainingOptions, holds_out: bool) -> None:
    order = spelled("order")
    without_validation = options.validation is None and data.validation is None
    by_folds = isinstance(options, CrossValidationOptions) or options.tunes_decisions
    if not holds_out and not (by_folds and without_validation):
        raise InputError(
            f"{order} decides which rows are held out, but none are. Give "
            f"{spelled('test_fraction')}, or cross-validate without validation data."
        )
    if options.split_seed:
        raise InputError(f"With {order} the latest rows are held out, so there is no split seed.")
    if data.groups is not None:
        raise InputError(
            f"A group's rows may lie on both sides of a moment, so {order} and "
            f"{spelled('group')} cannot both decide the splits. Give one of them."
        )


def _listed_classes(options: TrainingOptions) -> list[Any]:
    """The option `classes`, where one text may hold several with commas between them."""
    classes = np.atleast_1d(np.array(options.classes, object)).tolist()
    if not classes or target_kind(options) in ("real", "multilabel"):
        raise InputError(f"{spelled('classes')} takes the classes of a classifier, in their order.")
    if len(classes) == 1 and isinstance(classes[0], str):
        return [name.strip() for name in classes[0].split(",")]
    return classes


def _with_part(data: Dataset, name: str, other: Dataset) -> Dataset:
    """Attach `other` as a held-out part. If it has a part of this name, attach only that."""
    part = (getattr(other, name) or other).replace(notes=other.notes)
    part = with_label_set(part, data.targets)
    if part.name == Dataset.name:  # Arrays have no name to tell them from the training rows by.
        part = part.replace(name=f"the {name} data")
    return data.replace(**{name: part}, notes=data.notes + part.notes)


def _with_rows_held_out(
    data: Dataset, name: str, share: float, options: TrainingOptions
) -> Dataset:
    """Move a share of the rows into a held-out part: a stratified sample, or the latest rows."""
    if getattr(data, name) is not None:
        raise InputError(
            f"{data.name} has {name} rows already, so {spelled(f'{name}_fraction')} does not apply."
        )
    kind, cases = target_kind(options), data.cases
    if data.order is None:
        require_splittable(data, options.weight_kind, has_proportions(data, kind))
        try:
            held = holdout(cases, share, strata(data, kind), data.groups, options.split_seed)
        except InputError:
            learn_labels(data, kind)  # A bad target is the better explanation.
            raise
    else:
        held = cases * latest(data.order, cases, share)
    part = _some_cases(data, held).replace(name=f"the {name} rows of {data.name}")
    rest = _some_cases(data, cases - held).replace(**data.held_out | {name: part})
    found = held.sum() / cases.sum()
    if (data.groups is None and data.order is None) or share / FAR <= found <= share * FAR:
        return rest
    whole = "groups" if data.order is None else "times"
    return rest.with_note(
        f"The {name} rows are {found:.0%} of the data, since whole {whole} come no nearer to "
        f"{share:.0%}."
    )


def _some_cases(data: Dataset, cases: Cases) -> Dataset:
    """The rows that keep any cases. Weights that are counts become the numbers of cases kept."""
    rows = np.flatnonzero(cases)
    return data.take(rows).replace(weights=cases[rows]) if data.counted else data.take(rows)
