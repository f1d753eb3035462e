"""Folders of IDX files, the format of MNIST."""

import math
import re
import struct
from pathlib import Path
from typing import IO

import numpy as np

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.readers.text_files import unpacked
from softmax_jax.errors import InputError, opened
from softmax_jax.runtime.limits import require_memory

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
SPLITS = {"train": "train", "test": "t10k|test"}


def read_folder(folder: Path) -> Dataset:
    """The training images and labels, with the test ones if the folder has them."""
    train, test = (_read_split(folder, split) for split in SPLITS)
    if train is None:
        if test is not None:
            return test
        raise InputError(
            f"The folder {folder} has no IDX files and no Parquet files. For IDX it needs "
            "train-images-idx3-ubyte and train-labels-idx1-ubyte, gzipped or not, and for a test "
            "set t10k-… likewise. For any other format, give the file itself."
        )
    return train.replace(test=test)


def read_array(path: Path) -> np.ndarray:
    """Read one IDX file, which may be compressed."""
    with unpacked(path) as file:
        zeros, code, rank = struct.unpack(">HBB", _read_exactly(file, 4, path))
        if zeros or code not in TYPES or not rank:
            raise InputError(f"{path} is not an IDX file: it does not start like one.")
        shape = struct.unpack(f">{rank}I", _read_exactly(file, 4 * rank, path))
        dtype = np.dtype(TYPES[code])
        size = math.prod(shape) * dtype.itemsize
        require_memory(size, f"The shape {shape} in the header of {path}", "Is the file damaged?")
        array = np.frombuffer(_read_exactly(file, size, path), dtype).reshape(shape)
        if file.read(1):
            raise InputError(f"{path} is longer than the shape {shape} in its header.")
    return array.astype(dtype.newbyteorder("="), copy=False)


def _read_exactly(file: IO[bytes], size: int, path: Path) -> bytes:
    content = file.read(size)
    if len(content) < size:
        raise InputError(f"{path} is truncated by {size - len(content):,} bytes. Fetch it again.")
    return content


def _read_split(folder: Path, split: str) -> Dataset | None:
    images, labels = (_find(folder, split, kind) for kind in ("images", "labels"))
    if images is None and labels is None:
        return None
    if images is None or labels is None:
        missing = "images" if images is None else "labels"
        present = images or labels or folder
        raise InputError(f"{folder} has {present.name} but no {split} {missing}.")
    X = read_array(images)
    name = str(folder) if split == "train" else f"the test set of {folder}"
    return Dataset(X, read_array(labels), name=name, divisor=255 if X.dtype == np.uint8 else 1)


def _find(folder: Path, split: str, kind: str) -> Path | None:
    pattern = re.compile(rf"(?!\.)(.*[-_.])?({SPLITS[split]})[-_.]{kind}[-_.]idx\d.*?(\.gz)?", re.I)
    with opened(folder):
        found = sorted(p for p in folder.iterdir() if p.is_file() and pattern.fullmatch(p.name))
    if len({p.name.lower().removesuffix(".gz").replace(".", "-") for p in found}) > 1:
        names = ", ".join(p.name for p in found)
        raise InputError(f"{folder} has several sets of {split} {kind}: {names}. Keep one.")
    return found[0] if found else None
