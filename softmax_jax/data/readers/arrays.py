"""Files of arrays: .npz, .npy and .safetensors. Nothing is ever unpickled."""

import math
import tokenize
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.spelling import abridged
from softmax_jax.errors import InputError, opened
from softmax_jax.runtime.limits import require_memory
from softmax_jax.runtime.streaming import ChosenRows, native

# What NumPy raises for a header that is malformed or claims more than the file holds.
DAMAGE = (ValueError, OverflowError, SyntaxError, tokenize.TokenError)


def read_npz(path: Path) -> Dataset:
    """Read an .npz file of features and labels."""
    return _named_arrays(read_archive(path), path, "numpy.savez(path, X=features, y=labels)")


def read_safetensors(path: Path) -> Dataset:
    """Read tensors that are named as in an .npz file. A single tensor is X, whatever its name."""
    tensors = read_tensors(path)
    if len(tensors) == 1:
        tensors = {"X": tensors.popitem()[1]}
    return _named_arrays(tensors, path, 'save_file({"X": features, "y": labels}, path)')


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """All tensors of a .safetensors file."""
    import ml_dtypes  # noqa: F401  # It gives NumPy the type bfloat16.
    import safetensors.numpy

    with opened(path, also=(safetensors.SafetensorError,)):
        require_memory(path.stat().st_size, f"Reading {path}")
        try:
            return safetensors.numpy.load_file(path)
        except (AttributeError, TypeError) as error:
            raise InputError(
                f"{path} holds a type that NumPy lacks, such as float8. Save its tensors as "
                "float32, float16 or bfloat16."
            ) from error


def read_archive(path: Path) -> dict[str, np.ndarray]:
    """All arrays of an .npz file."""
    with opened(path), zipfile.ZipFile(path) as archive:
        require_memory(sum(m.file_size for m in archive.infolist()), f"Unpacked, {path}")
        arrays = {}
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                name = member.filename.removesuffix(".npy")
                with archive.open(member) as file:
                    _require_readable(file, member.file_size, path)
                with archive.open(member) as file, opened(path, also=DAMAGE):
                    arrays[name] = np.lib.format.read_array(file)
    return arrays


def _named_arrays(stored: dict[str, np.ndarray], path: Path, how_to_save: str) -> Dataset:
    """Find `X` and `y`, or `X_train`, `y_train`, `X_test` and `y_test`, in any letter case."""
    arrays = {name.lower(): array for name, array in stored.items()}
    suffix = "" if "x" in arrays else "_train"
    if f"x{suffix}" not in arrays or len(arrays) < len(stored):
        raise InputError(
            f"{path} holds {', '.join(stored) or 'nothing'}, but needs one X and one y. Save it "
            f"with {how_to_save}."
        )
    test = None
    if "x_test" in arrays:
        test = Dataset(arrays["x_test"], arrays.get("y_test"), name=f"the test set of {path}")
    X, y = arrays[f"x{suffix}"], arrays.get(f"y{suffix}")
    data = Dataset(X, y, arrays.get("weights"), test=test, name=str(path))
    used = f"x{suffix}", f"y{suffix}", "weights", "x_test", "y_test"
    if unused := [name for name in stored if name.lower() not in used]:
        return data.with_note(
            f"{path} also holds {abridged(unused, 10)}, which is not used. Sample weights must be "
            "named weights, and test rows X_test and y_test."
        )
    return data


def read_npy(path: Path) -> np.ndarray:
    """Map an .npy file into memory."""
    with opened(path), path.open("rb") as file:
        _require_readable(file, path.stat().st_size, path)
    with opened(path, also=DAMAGE):
        return np.lib.format.open_memmap(path, mode="r")


def read_features(path: Path) -> Dataset:
    """An .npy file as X. If its numbers are not in a native type, rows are converted as read."""
    X = read_npy(path)
    if X.dtype.kind not in "fiu" or X.dtype == native(X.dtype) or X.ndim < 2:
        return Dataset(X, name=str(path))
    rows = ChosenRows(X.reshape(len(X), math.prod(X.shape[1:])), np.arange(len(X)))
    return Dataset(rows, name=str(path), image_shape=X.shape[1:] if X.ndim > 2 else None)


def _require_readable(file: IO[bytes], size: int, path: Path) -> None:
    """Refuse an array of Python objects, or one whose header claims more than there is."""
    with opened(path, also=DAMAGE):
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise InputError(
            f"Could not read {path}: it holds Python objects, and loading those can run code. "
            "Convert the array with astype(float) or astype(str), and save it again."
        )
    if dtype.kind == "V" and dtype.names is None and dtype.itemsize <= 2:
        raise InputError(
            f"{path} holds a type that .npy cannot name, probably bfloat16. Save it as "
            'array.astype("float32"), or as .safetensors, which keeps bfloat16.'
        )
    if math.prod(shape) * dtype.itemsize > size:
        raise InputError(f"{path} is truncated: it is too short for the shape {shape} it claims.")
