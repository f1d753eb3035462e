"""Supervised sets from tensorflow-datasets."""

import contextlib
import importlib.util
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.data.dataset import Dataset
from softmax_jax.errors import InputError, first_line
from softmax_jax.runtime.limits import require_memory


def read_tfds(name: str) -> Dataset:
    """A set's `train` split with its `test` and `validation` splits, prepared on first use."""
    os.environ.setdefault("NO_GCE_CHECK", "true")  # Or TensorFlow asks for cloud credentials.
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    with _explained(name):
        builder = tfds.builder(name, try_gcs=False)
        keys = builder.info.supervised_keys
    if not keys or not all(isinstance(key, str) for key in keys[:2]):
        raise InputError(f"To be fitted, tfds:{name} must name one input and one label.")
    inputs, label = (builder.info.features[key] for key in keys[:2])
    _require_fixed_numbers(inputs, name)
    if not builder.is_prepared():
        # Either is written without TensorFlow, but array_record is installed on Linux only.
        file_format = "array_record" if importlib.util.find_spec("array_record") else "parquet"
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        with _explained(name):
            builder = tfds.builder(name, try_gcs=False, file_format=file_format)
            builder.download_and_prepare(download_config=config)
    names = [split for split in ("train", "test", "validation") if split in builder.info.splits]
    if "train" not in names:
        raise InputError(f"tfds:{name} has no train split, only {', '.join(builder.info.splits)}.")
    splits = {split: _read_split(builder, split, name) for split in names}

    image = isinstance(inputs, tfds.features.Image)
    divisor = 255 if image and inputs.np_dtype == np.uint8 else 1
    is_class = isinstance(label, tfds.features.ClassLabel)
    # Data sets for competitions withhold the labels of a held-out split by marking them as −1.
    hidden = [s for s in names[1:] if is_class and (np.asarray(splits[s].y) < 0).all()]
    parts = {s: part.replace(divisor=divisor) for s, part in splits.items() if s not in hidden}
    notes = tuple(f"The {s} split of tfds:{name} has no labels, so it is not used." for s in hidden)
    return parts.pop("train").replace(notes=notes, **parts)


def _require_fixed_numbers(feature: Any, name: str) -> None:
    if hasattr(feature, "items"):
        for _, part in feature.items():
            _require_fixed_numbers(part, name)
    elif None in feature.shape or np.dtype(feature.np_dtype).kind not in "biuf":
        raise InputError(f"tfds:{name} must have numbers or images of one shape, not {feature}.")


def _flat(value: Any) -> np.ndarray:
    if isinstance(value, dict):
        return np.concatenate([np.ravel(_flat(value[key])) for key in sorted(value)])
    return np.asarray(value)


def _read_split(builder: Any, split: str, name: str) -> Dataset:
    input_key, label_key = builder.info.supervised_keys[:2]
    count = builder.info.splits[split].num_examples
    X, y = np.empty((0, 0)), []
    for row, example in enumerate(itertools.islice(_examples(builder, split, name), count)):
        values = np.atleast_1d(_flat(example[input_key]))
        if row == 0:
            require_memory(count * values.nbytes, f"tfds:{name}")
            X = np.empty((count, *values.shape), values.dtype)
        X[row] = values
        y.append(example[label_key])
    if len(y) < count:
        raise InputError(
            f"The {split} split of tfds:{name} is truncated: it has {len(y):,} of its {count:,} "
            f"examples. Delete {builder.data_dir} to prepare it again."
        )
    return Dataset(X, np.asarray(y), name=f"tfds:{name}")


def _examples(builder: Any, split: str, name: str) -> Iterator[dict[str, Any]]:
    """A split's examples, in any stored format. Older sets name no format, and are TFRecord."""
    info = builder.info
    with _explained(name):
        if info.file_format is not None and info.file_format.value != "tfrecord":
            yield from builder.as_data_source(split=split)
            return
        for path in info.splits[split].filepaths:
            yield from map(info.features.deserialize_example_np, _records(Path(path)))


def _records(path: Path) -> Iterator[bytes]:
    """The records of a TFRecord file. Each is a length, a checksum, the bytes and a checksum."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while start := file.read(12):
            length = int.from_bytes(start[:8], "little")
            if len(start) < 12 or file.tell() + length + 4 > size:
                raise EOFError(f"{path} is truncated. Delete its folder to prepare the set again.")
            yield file.read(length)
            file.seek(4, os.SEEK_CUR)


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each set's own code can raise anything.
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, ImportError) and "tensorflow" in str(cause).lower():
                raise InputError(
                    f"Preparing tfds:{name} needs TensorFlow. Install this package with its "
                    "'tensorflow' extra: pip install '.[tensorflow]' in the project's folder."
                ) from error
            cause = cause.__cause__ or cause.__context__
        raise InputError(f"Could not load tfds:{name}: {first_line(error)}.") from error
