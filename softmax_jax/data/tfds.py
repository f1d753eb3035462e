"""Supervised sets from tensorflow-datasets."""

import os
from typing import Any

import numpy as np

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.limits import require_memory
from softmax_jax.errors import InputError


def read_tfds(name: str) -> Dataset:
    """A set's `train` split with its `test` and `validation` splits, prepared on first use."""
    os.environ.setdefault("NO_GCE_CHECK", "true")  # Or TensorFlow asks for cloud credentials.
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    try:
        builder = tfds.builder(name, try_gcs=False, file_format="array_record")
        keys = builder.info.supervised_keys
        if not keys or not all(isinstance(key, str) for key in keys[:2]):
            raise InputError(
                f"tfds:{name} does not name one input and one label, so it cannot be fitted."
            )
        inputs, label = (builder.info.features[key] for key in keys[:2])
        _require_fixed_numbers(inputs, name)
        if not builder.is_prepared():
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
        names = [split for split in ("train", "test", "validation") if split in builder.info.splits]
        if "train" not in names:
            raise InputError(
                f"tfds:{name} has no train split, only {', '.join(builder.info.splits)}."
            )
        splits = {
            s: _read_split(builder.as_data_source(split=s), keys, f"tfds:{name}") for s in names
        }
    except InputError:
        raise
    except Exception as error:  # Each set's own code can raise anything.
        raise InputError(_explain(name, error)) from error

    image = isinstance(inputs, tfds.features.Image)
    divisor = 255 if image and inputs.np_dtype == np.uint8 else 1
    is_class = isinstance(label, tfds.features.ClassLabel)
    # Sets for competitions mark their withheld labels as −1.
    hidden = [
        s
        for s, part in splits.items()
        if is_class and s != "train" and (np.asarray(part.y) < 0).all()
    ]
    parts = {s: part.replace(divisor=divisor) for s, part in splits.items() if s not in hidden}
    notes = tuple(f"The {s} split of tfds:{name} has no labels, so it is not used." for s in hidden)
    return parts.pop("train").replace(notes=notes, **parts)


def _require_fixed_numbers(feature: Any, name: str) -> None:
    if hasattr(feature, "items"):
        for _, part in feature.items():
            _require_fixed_numbers(part, name)
    elif None in feature.shape or np.dtype(feature.np_dtype).kind not in "biuf":
        raise InputError(
            f"The input of tfds:{name} must be numbers or images of one fixed shape, not {feature}."
        )


def _flat(value: Any) -> np.ndarray:
    if isinstance(value, dict):
        return np.concatenate([np.ravel(_flat(value[key])) for key in sorted(value)])
    return np.asarray(value)


def _read_split(source: Any, keys: tuple[str, str], name: str) -> Dataset:
    first = np.atleast_1d(_flat(source[0][keys[0]]))
    require_memory(len(source) * first.nbytes, name)
    X, y = np.empty((len(source), *first.shape), first.dtype), []
    for row, example in enumerate(source):
        X[row] = _flat(example[keys[0]])
        y.append(example[keys[1]])
    return Dataset(X, np.asarray(y), name=name)


def _explain(name: str, error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ImportError) and "tensorflow" in str(cause).lower():
            return (
                f"Preparing tfds:{name} needs TensorFlow. Install this package with its "
                "'tensorflow' extra: pip install '.[tensorflow]' in the project's folder."
            )
        cause = cause.__cause__ or cause.__context__
    first_line = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return f"Could not load tfds:{name}: {first_line[:300]}"
