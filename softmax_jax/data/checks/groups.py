"""Whether the groups of a split that was given stay on one side of it."""

import itertools
from collections.abc import Mapping

import numpy as np

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.folding import caseless
from softmax_jax.data.spelling import Key, abridged, code_key, label_key
from softmax_jax.errors import InputError


def require_groups_apart(sides: Mapping[str, np.ndarray], key: Key = code_key) -> None:
    """Refuse a split that has a group on two of its sides, which are named like "test rows"."""
    keys = {
        name: {key(group): group for group in np.unique(own).tolist()}
        for name, own in sides.items()
    }
    for (one, ours), (other, theirs) in itertools.combinations(keys.items(), 2):
        if shared := [group for known, group in ours.items() if known in theirs]:
            raise InputError(
                f"The {one} and the {other} share {len(shared):,} of their groups "
                f"({abridged(map(repr, shared), 5)}), which would flatter the scores. Move each "
                "group to one side. If equal names stand for different groups, rename those of "
                "one side."
            )


def with_groups_checked(data: Dataset, from_one_source: bool) -> Dataset:
    """Refuse parts that share a group, and note each whose groups cannot show its noise.

    From one file to another, a name may lose its leading zeros or change its letter case.
    """
    parts = {"training": data, **data.held_out}
    sides = {f"{name} rows": own.groups for name, own in parts.items() if own.groups is not None}
    require_groups_apart(sides, code_key if from_one_source else lambda g: label_key(caseless(g)))
    for name, part in data.held_out.items():
        lacks = "scores have no intervals" if name == "test" else "score has no standard error"
        if data.groups is not None and part.groups is None:
            data = data.with_note(
                f"The training rows have groups, but {part.name} has none. So nothing shows that "
                f"its groups are new, and its {lacks}. Give it the same column, or give it as "
                "sj.Dataset(X, y, groups=...)."
            )
        elif part.groups is not None and len(np.unique(part.groups)) == 1:
            data = data.with_note(f"The {name} rows are all of one group, so their {lacks}.")
    return data
