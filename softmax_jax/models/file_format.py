"""What model.npz holds: a model's arrays, and its other fields in a JSON header."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.data.checks.profile import Profile
from softmax_jax.data.features.column import Column
from softmax_jax.data.features.features import Features
from softmax_jax.data.features.polynomial import Centring
from softmax_jax.data.features.words import Vocabulary
from softmax_jax.data.labels.labels import Labels
from softmax_jax.data.reading import Conventions
from softmax_jax.models.linear import LinearModel
from softmax_jax.models.link import Link
from softmax_jax.models.migration import migrate
from softmax_jax.models.storage import read_arrays, write_arrays

Fields = dict[str, Any]


def write_model(path: Path, model: LinearModel) -> None:
    """Write the file. A polynomial is saved both centred and in plain powers."""
    arrays = {"coef": model.coef, "intercept": model.intercept}
    if model.profile is not None:
        arrays["profile"] = np.stack(dataclasses.astuple(model.profile))
    if model.means is not None:
        arrays["means"] = model.means
    features = model.features
    if centred := model.centred:
        features = centred.features
        arrays |= {"centred_coef": centred.coef, "centred_intercept": centred.intercept}
    header = {
        "features": features_to_json(features),
        "labels": vars(model.labels),
        "loss": model.loss,
        "link": vars(model.link),
        "reading": model.reading,
        "has_offset": model.has_offset,
        "class_weighted": model.class_weighted,
    }
    write_arrays(path, header, arrays)


def read_model(path: Path) -> Fields:
    """The fields of a saved `Model`, of any format. A polynomial comes in its centred form."""
    header, arrays = read_arrays(path)
    header = migrate(header)
    features = features_from_json(header["features"])
    prefix = "centred_" if features.centring else ""
    return {
        "coef": arrays[f"{prefix}coef"],
        "intercept": arrays[f"{prefix}intercept"],
        "features": features,
        "labels": Labels(**_with_tuples(header["labels"])),
        "link": Link(**header["link"]),
        **{name: header[name] for name in ("loss", "reading", "has_offset", "class_weighted")},
        "profile": Profile(*arrays["profile"]) if "profile" in arrays else None,
        "means": arrays.get("means"),
    }


def features_to_json(features: Features) -> Fields:
    """As `dataclasses.asdict`, whose deep copies would be slow for thousands of columns."""
    fields = dataclasses.asdict(dataclasses.replace(features, columns=None))
    return fields | {"columns": features.columns and [*map(_column_to_json, features.columns)]}


def features_from_json(saved: Fields) -> Features:
    """The inverse of `features_to_json`."""
    fields = _with_tuples(saved)
    fields["conventions"] = Conventions(**_with_tuples(saved["conventions"]))
    if saved["centring"]:
        fields["centring"] = Centring(**_with_tuples(saved["centring"]))
    if saved["columns"]:
        fields["columns"] = tuple(map(_column_from_json, saved["columns"]))
    return Features(**fields)


def _column_to_json(column: Column) -> Fields:
    if (words := column.words) is None:
        return vars(column)
    vocabulary = {"terms": words.terms, "idf": words.idf, "folding": words.folding}
    return vars(column) | {"words": vocabulary}


def _column_from_json(saved: Fields) -> Column:
    fields = _with_tuples(saved)
    if saved["words"]:
        fields["words"] = Vocabulary(**_with_tuples(saved["words"]))
    return Column(**fields)


def _with_tuples(saved: Fields) -> Fields:
    """JSON has turned the tuples of a frozen class into lists. This turns them back."""
    return {key: tuple(item) if isinstance(item, list) else item for key, item in saved.items()}
