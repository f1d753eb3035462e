"""The paths of penalties that cross-validation tries: the user's own, or automatic ones."""

import numpy as np

from softmax_jax.design.design import Strengths
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.trainer import Trainer
from softmax_jax.errors import InputError, one_of, spelled
from softmax_jax.fitting.path import automatic_path
from softmax_jax.options import CrossValidationOptions
from softmax_jax.search.grid import axis, combinations

Path = list[Strengths]
L1_SHARES, DEFAULT_L1_RATIO = {"l2": 0.0, "l1": 1.0}, 0.5


def penalty_kind(options: CrossValidationOptions) -> str:
    """Which kind of automatic grid the options ask for."""
    if options.penalty is not None:
        return options.penalty
    return "l2" if options.l1_ratio is None else "elasticnet"


def checked_terms(options: CrossValidationOptions) -> Strengths:
    """Strengths that are not 0 for each term that any candidate has. It refuses unused options."""
    kind, automatic = penalty_kind(options), is_automatic(options)
    one_of("penalty", kind, ("l2", "l1", "elasticnet"))
    if options.l1_ratio is not None and kind != "elasticnet":
        raise InputError(f"{spelled('l1_ratio')} goes with the penalty elasticnet, not {kind}.")
    if (largest := max(_l1_shares(options))) > 1:
        raise InputError(f"{spelled('l1_ratio')} is a share, from 0 to 1, not {largest:g}.")
    if options.strength is not None and options.regulariser is None:
        raise InputError(f"{spelled('strength')} goes with {spelled('regulariser')}.")
    own = [name for name in ("regulariser", *Strengths._fields) if options.is_set(name)]
    agrees = own == (["l1", "l2"] if kind == "elasticnet" else [kind])
    idle = {"l1_ratio": own, "penalty": own and not agrees, "count": not automatic}
    if refused := [name for name in idle if idle[name] and options.is_set(name)]:
        raise InputError(
            f"{spelled(refused[0])} shapes the automatic grid, which {spelled(own[-1])} replaces. "
            "Give one or the other."
        )
    listed = [point for path in listed_paths(options) for point in path]
    terms = Strengths(*np.max(listed, axis=0))
    if automatic and options.regulariser is None:
        return Strengths(largest, 1)
    return terms._replace(strength=1) if automatic else terms


def is_automatic(options: CrossValidationOptions) -> bool:
    """Whether the user has left the penalties open. Only such paths are extended."""
    if options.regulariser is not None:
        return options.strength is None
    return options.l1 is None and options.l2 is None


def listed_paths(options: CrossValidationOptions) -> list[Path]:
    """Every combination of the user's lists, as paths along the regulariser, l1 or else l2."""
    given = {name: getattr(options, name) for name in Strengths._fields}
    grid = {name: axis(name, 0 if values is None else values, 0) for name, values in given.items()}
    along = "l2" if len(grid["l1"]) == 1 else "l1"
    along = along if options.regulariser is None else "strength"
    values = grid.pop(along)
    return [
        [Strengths(**rest, **{along: value}) for value in values] for rest in combinations(grid)
    ]


def paths_for(
    options: CrossValidationOptions, all_rows: TrainingSet, trainer: Trainer
) -> list[Path]:
    """The paths to begin with: the user's lists, or automatic ones."""
    if not is_automatic(options):
        return listed_paths(options)
    if options.regulariser is None:
        mixes = [Strengths(share, 1 - share) for share in _l1_shares(options)]
        return [automatic_path(all_rows, trainer, mix, options.count) for mix in mixes]
    own = automatic_path(all_rows, trainer, Strengths(strength=1), options.count)
    return [
        [rest._replace(strength=point.strength) for point in own]
        for (rest,) in listed_paths(options)
    ]


def continued(end: Strengths, inner: Strengths, count: int) -> Path:
    """Points past the end of a path, in the ratio of its last two."""
    ratios = [a / b if b else 1 for a, b in zip(end, inner, strict=True)]
    return [
        Strengths(*(value * ratio**step for value, ratio in zip(end, ratios, strict=True)))
        for step in range(1, count + 1)
    ]


def _l1_shares(options: CrossValidationOptions) -> list[float]:
    """The share of L1 along each automatic path."""
    if options.l1_ratio is not None:
        return axis("l1_ratio", options.l1_ratio, 0)
    return [L1_SHARES.get(penalty_kind(options), DEFAULT_L1_RATIO)]
