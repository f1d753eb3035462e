"""Choose the reader for a name or a path.

Readers are imported as they are needed, so that arrays are read without loading pandas.
"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features
from softmax_jax.data.readers import arrays, formats, idx, named, tfds
from softmax_jax.data.reading import COLUMN_OPTIONS, Reading
from softmax_jax.errors import InputError, opened, spelled

PURPOSES = {
    "format": "a file whose name and contents leave its format open",
    "labels": "an .npy or a .safetensors file",
    "separator": "a text table",
    "encoding": "a text file",
    "header_row": "a text table or a workbook",
    "sheet": "a workbook",
}


def read_source(source: str | Path, reading: Reading, like: Features | None) -> Dataset:
    """Read a source as it is stored. The cells of a table are not yet interpreted."""
    if unused := inapplicable(source, reading):
        option = min(unused)
        raise InputError(
            f"{spelled(option)} goes with {PURPOSES[option]}, so it does not apply to {source}."
        )
    name = _built_in_name(source)
    if name == "digits":
        return named.digits()
    if name in named.DOWNLOADS:
        return named.download(name)
    if name is not None:
        return tfds.read_tfds(str(source).partition(":")[2])
    path = _existing(source)
    match formats.format_of(path, reading):
        case "idx":
            return idx.read_folder(path)
        case "npz":
            return arrays.read_npz(path)
        case "safetensors":
            return _with_labels(arrays.read_safetensors(path), reading)
        case "npy":
            if given := [option for option in COLUMN_OPTIONS if getattr(reading, option)]:
                raise InputError(f"{spelled(given[0])} needs a table, but {path} is not one.")
            return _with_labels(arrays.read_features(path), reading)
        case "svmlight":
            from softmax_jax.data.readers.svmlight import read_svmlight

            return read_svmlight(path, reading, like)
        case "parquet":
            from softmax_jax.data.readers.parquet import read_parquet

            return read_parquet(path, reading, like)
        case "jsonl":
            from softmax_jax.data.readers.json_lines import read_json_lines

            return read_json_lines(path, reading, like)
        case "xlsx":
            from softmax_jax.data.readers.workbook import read_workbook

            return Dataset(read_workbook(path, reading, like), name=str(path))
        case _:
            from softmax_jax.data.readers.delimited import read_delimited

            return Dataset(read_delimited(path, reading, like), name=str(path))


def inapplicable(source: Any, reading: Reading) -> set[str]:
    """The names of the file options that were given and do not apply to this source."""
    given = {name for name in formats.FILE_OPTIONS if getattr(reading, name) is not None}
    if not given or not isinstance(source, str | Path) or _built_in_name(source):
        return given
    found = formats.format_of(_existing(source), reading)
    applicable = set(formats.FORMATS[found].options)
    if found == formats.asked_format(reading):
        applicable.add("format")
    if "labels" in applicable and reading.labels is not None and not reading.has_array_labels:
        applicable |= {"encoding", "header_row"}
    return given - applicable


def has_columns(source: Any, reading: Reading) -> bool:
    """Whether a source is in a format that can have named columns beside vectors."""
    if not isinstance(source, str | Path) or _built_in_name(source):
        return False
    return formats.format_of(_existing(source), reading) in ("parquet", "jsonl")


def _built_in_name(source: str | Path) -> str | None:
    """The built-in data set that a source names, if any. A local file wins over a download."""
    name = source.lower().replace("-", "_") if isinstance(source, str) else ""
    is_download = name in named.DOWNLOADS and not Path(source).exists()
    return name if is_download or name == "digits" or name.startswith("tfds:") else None


def _existing(source: str | Path) -> Path:
    path = Path(source).expanduser()
    with opened(source):
        exists = path.exists()
    if not exists:
        raise InputError(
            f"There is no file or folder {source}. Give a path, or one of digits, "
            f"{', '.join(named.DOWNLOADS)} and tfds:NAME."
        )
    return path


def _with_labels(data: Dataset, reading: Reading) -> Dataset:
    """Add the labels from the file that the option `labels` names, if it is set."""
    if reading.labels is None:
        return data
    if data.y is not None:
        raise InputError(f"{data.name} has labels of its own, so leave out {spelled('labels')}.")
    return data.replace(y=_read_labels(Path(reading.labels).expanduser(), reading))


def _read_labels(path: Path, reading: Reading) -> np.ndarray:
    """Read labels from a file of one array, or from a text file with one on each line."""
    formats.refuse_pickled_tensors(path)
    if path.suffix.lower() == ".safetensors":
        if len(tensors := arrays.read_tensors(path)) != 1:
            raise InputError(f"{path} has {len(tensors)} tensors, but needs just the labels.")
        return tensors.popitem()[1]
    if reading.has_array_labels:
        labels = arrays.read_npy(path)
        return np.array(labels, labels.dtype.newbyteorder("="))
    from softmax_jax.data.readers.delimited import read_delimited
    from softmax_jax.data.tables.cells import Cells
    from softmax_jax.data.tables.target import target_column

    lines = dataclasses.replace(reading, header_row=reading.header_row or 0, separator="\t")
    table = read_delimited(path, lines, None)
    filled = [name for name in table if (table[name] != "").any()]
    if len(filled) > 1:
        raise InputError(f"{path} has {len(filled)} columns, but needs just one label per line.")
    return target_column(Cells(table, str(path), reading), filled[0]).values
