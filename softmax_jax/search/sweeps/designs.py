"""A sweep's data, and its design under each of its losses."""

import dataclasses
from typing import Any

from softmax_jax.core.losses.loss import Loss
from softmax_jax.data.dataset import Dataset
from softmax_jax.design.design import Design
from softmax_jax.design.held_out import load_data
from softmax_jax.errors import InputError, spelled
from softmax_jax.fitting.methods import check_params
from softmax_jax.options import SweepOptions
from softmax_jax.search.sweeps.settings import Axes
from softmax_jax.search.sweeps.trials import require_known_settings
from softmax_jax.solvers.settings import require_read

VALIDATION_FRACTION, DEMO_TEST_FRACTION = 0.1, 0.2


def designs_for(axes: Axes, options: SweepOptions) -> dict[str, Design]:
    """A design for each label of a loss. They share their rows, features and labels."""
    (label, first), *others = axes.values["loss"].items()
    params = {name: values[0] for name, values in axes.params.items()}
    if others:
        _require_same_targets(axes.values["loss"])
        params.pop("label_smoothing", None)  # Only some of the losses may take it.
    start = None if "start" in axes.columns else next(iter(axes.values["start"].values()))
    own = dataclasses.replace(options.with_hyperparameters(params), loss=first, start=start)
    strongest = {name: max(values) for name, values in axes.penalties.items()}
    if not axes.all_have_penalties and not any(strongest.values()):
        strongest = {}  # Some trials get the default penalty.
    design = Design.under(_loaded(own), own, **strongest)
    designs = {label: design} | {name: design.with_params(params, loss) for name, loss in others}
    readers: list[Any] = [*designs.values(), *axes.variant_solvers()]
    if axes.listed:
        require_known_settings(options, set().union(*(one.param_names for one in readers)))
    check_params(design, readers)
    require_read(axes.params, readers)
    return designs


def _loaded(options: SweepOptions) -> Dataset:
    """The data with rows to choose on, and the digits with rows to test on as well."""
    is_demo = isinstance(options.data, str) and options.data.lower() == "digits"
    has_own_parts = options.test is not None or options.test_fraction is not None
    if is_demo and not has_own_parts and options.validation_fraction != 0:
        options = dataclasses.replace(options, test_fraction=DEMO_TEST_FRACTION)
    return load_data(options, VALIDATION_FRACTION)


def _require_same_targets(losses: dict[str, Any]) -> None:
    """Losses must agree on what their outputs mean, or their scores could not be compared."""
    if any(loss is None for loss in losses.values()):
        raise InputError(f"Only some trials have a loss. Give {spelled('loss')} for the others.")
    kinds = {}
    for name, given in losses.items():
        loss = Loss.resolved("loss", given)
        kinds["counts" if loss.counts else loss.target] = name
    if len(kinds) > 1:
        found = " and ".join(f"{name} has {kind!r}" for kind, name in kinds.items())
        raise InputError(
            f"The losses of one sweep must take the same kind of target, but {found}. Sweep them "
            "one at a time, or write a loss of your own for the same targets."
        )
