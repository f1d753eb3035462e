"""`load`: one door to every kind of source."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from softmax_jax.data import arrays, idx, named
from softmax_jax.data.dataset import Dataset, checked, is_table
from softmax_jax.data.features import Features
from softmax_jax.data.reading import Reading
from softmax_jax.data.streaming import ChosenRows
from softmax_jax.errors import InputError, opened

TABLES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")
SVMLIGHT = (".svm", ".svmlight", ".libsvm")


def load(source: Any, y: Any = None, *, like: Features | None = None, **reading: Any) -> Dataset:
    """Read and check a data set.

    Args:
        source: "digits", "mnist", "fashion_mnist", "tfds:NAME", the path of a file or of a folder
            of IDX files, an array, a sparse matrix, a DataFrame, an `(X, y)` pair or a `Dataset`.
        y: The labels, for a source that has none of its own.
        like: The features of a trained model, to read new data as its training data was read.
        **reading: The fields of `Reading`, such as `target="diagnosis"`.
    """
    if isinstance(source, tuple) and len(source) == 2 and y is None and np.ndim(source[0]) != 1:
        source, y = source
    options = Reading(**reading)
    if isinstance(source, str | Path):
        with opened(source):
            data = _read(source, options, like)
    else:
        data = source if isinstance(source, Dataset) else Dataset(source)
    if y is not None:
        names = y.columns if is_table(y) else [y.name] if getattr(y, "name", None) else []
        data = data.replace(y=np.asarray(y), targets=tuple(map(str, names)))
    return checked(_with_typed_columns(data, options, like))


def _with_typed_columns(data: Dataset, reading: Reading, like: Features | None) -> Dataset:
    if isinstance(data.X, ChosenRows):  # Shards have had their columns sorted out.
        return data
    if not is_table(data.X):
        for option in (
            "target",
            "features",
            "drop",
            "categorical",
            "weight",
            "group",
            "split",
            "keep",
        ):
            if getattr(reading, option):
                raise InputError(
                    f"--{option} names columns of a table, but {data.name} is not one."
                )
        return data
    wanted = {column.name for column in (like and like.columns) or ()}
    if list(data.X.attrs.get("kinds", ())) == list(data.X) and wanted <= set(data.X):
        return data
    from softmax_jax.data.table import interpret

    typed = interpret(data.X, data.name, reading, like)
    if like is not None and like.columns is None:
        typed = _as_array(typed)
    own = {f: getattr(data, f) for f in ("y", "weights", "groups", "test", "validation")}
    own = {field: value for field, value in own.items() if value is not None}
    if own and reading.split:
        raise InputError("With split, the labels must be a column of the table. Name it as target.")
    return typed.replace(targets=typed.targets or data.targets, **own)


def _as_array(data: Dataset) -> Dataset:
    """A table of numbers, for a model that knows its features by position."""
    return data.replace(X=data.X.to_numpy(float), test=data.test and _as_array(data.test))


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
