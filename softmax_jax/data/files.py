"""Which reader a name or a path goes to."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.data import arrays, formats, idx, named
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features import Features
from softmax_jax.data.reading import Reading
from softmax_jax.errors import InputError, opened

TABLES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")
SVMLIGHT = (".svm", ".svmlight", ".libsvm")


def read_source(source: str | Path, reading: Reading, like: Features | None) -> Dataset:
    """A source as it is stored. The cells of a table are not yet interpreted."""
    with opened(source):
        return _read(source, reading, like)


def inapplicable(source: Any, reading: Reading) -> set[str]:
    """The names of the file options that were given and do not apply to this source."""
    given = {name for name in formats.FILE_OPTIONS if getattr(reading, name) is not None}
    if not given or not isinstance(source, str | Path) or _is_named_set(source):
        return given
    found = formats.format_of(_existing(source), reading)
    applicable = set(formats.OPTIONS[found])
    if found == formats.asked_format(reading):
        applicable.add("format")
    if found == "npy" and reading.labels is not None and not _is_npy(Path(reading.labels)):
        applicable |= {"encoding", "header_row"}
    return given - applicable


def _is_named_set(source: str | Path) -> bool:
    if not isinstance(source, str):
        return False
    name = _set_name(source)
    if name in named.DOWNLOADS:
        return not Path(source).exists()
    return name == "digits" or name.startswith("tfds:")


def _set_name(source: str) -> str:
    return source.lower().replace("-", "_")


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _existing(source: str | Path) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(
            f"There is no file or folder {source}. Give a path, or one of digits, "
            f"{', '.join(named.DOWNLOADS)} and tfds:NAME."
        )
    return path


def _read(source: str | Path, reading: Reading, like: Features | None) -> Dataset:
    name = source.lower().replace("-", "_") if isinstance(source, str) else ""
    if name == "digits":
        return named.digits()
    if name.startswith("tfds:"):
        from softmax_jax.data.tfds import read_tfds

        return read_tfds(str(source)[5:])
    path = Path(source).expanduser()
    if name in named.DOWNLOADS and not path.exists():
        return named.download(name)
    if not path.exists():
        raise InputError(
            f"There is no file or folder {source}. Give a path, or one of digits, "
            f"{', '.join(named.DOWNLOADS)} and tfds:NAME."
        )
    shards = [
        file
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
        if file.suffix.lower() in PARQUET and file.is_file()
    ]
    if shards := [
        file for file in shards if not any(part[0] in "._" for part in file.relative_to(path).parts)
    ]:
        from softmax_jax.data.shards import read_shards

        return read_shards(path, shards, reading, like)
    if path.is_dir():
        return idx.read_folder(path)
    suffix = Path(path.name.lower().removesuffix(".gz").removesuffix(".bz2")).suffix
    if reading.labels is not None and suffix != ".npy":
        raise InputError(f"--labels goes with an .npy file, but {path} brings its own labels.")
    if suffix == ".npz":
        return arrays.read_npz(path)
    if suffix == ".npy":
        labels = None if reading.labels is None else _read_labels(Path(reading.labels), reading)
        return Dataset(arrays.read_npy(path), labels, name=str(path))
    if suffix in SVMLIGHT:
        return arrays.read_svmlight(
            path, *((like.width, like.index_base) if like else (None, None))
        )
    if suffix in TABLES:
        from softmax_jax.data.grid import read_grid

        return Dataset(read_grid(path, reading), name=str(path))
    kinds = ", ".join((".npz", ".npy", *TABLES, *PARQUET, *SVMLIGHT))
    raise InputError(f"The name of {path} does not say what it is. It must end in one of {kinds}.")


def _read_labels(path: Path, reading: Reading) -> np.ndarray:
    """An .npy file, or a text file with a label per line."""
    with opened(path):
        if path.suffix.lower() == ".npy":
            return np.array(arrays.read_npy(path))
        from softmax_jax.data.cells import Cells
        from softmax_jax.data.grid import read_grid
        from softmax_jax.data.table import read_target

        lines = dataclasses.replace(reading, header_row=reading.header_row or 0, separator="\t")
        table = read_grid(path, lines)
        return read_target(Cells(table, str(path), reading), table.columns[0])
