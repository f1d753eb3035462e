"""Files of plain numbers: .npz, .npy and svmlight. None of them is ever unpickled."""

import zipfile
from pathlib import Path

import numpy as np

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.limits import require_memory
from softmax_jax.errors import InputError


def read_archive(path: Path) -> dict[str, np.ndarray]:
    """All arrays of an .npz file."""
    with zipfile.ZipFile(path) as archive:
        require_memory(sum(m.file_size for m in archive.infolist()), f"Unpacked, {path}")
    with np.load(path, allow_pickle=False) as arrays:
        return {name: np.asarray(arrays[name]) for name in arrays.files}


def read_npz(path: Path) -> Dataset:
    """`X` and `y` in any letter case, or `X_train`, `y_train`, `X_test` and `y_test`."""
    stored = read_archive(path)
    arrays = {name.lower(): array for name, array in stored.items()}
    suffix = "" if "x" in arrays else "_train"
    if f"x{suffix}" not in arrays or len(arrays) < len(stored):
        raise InputError(
            f"{path} holds {', '.join(stored) or 'nothing'}, but needs one X and one y. Save it "
            "with numpy.savez(path, X=features, y=labels)."
        )
    test = None
    if "x_test" in arrays:
        test = Dataset(arrays["x_test"], arrays.get("y_test"), name=f"the test set of {path}")
    X, y = arrays[f"x{suffix}"], arrays.get(f"y{suffix}")
    return Dataset(X, y, arrays.get("weights"), test=test, name=str(path))


def read_npy(path: Path) -> np.ndarray:
    """An .npy file, mapped rather than read."""
    return np.lib.format.open_memmap(path, mode="r")


def read_svmlight(path: Path, width: int | None, index_base: int | None) -> Dataset:
    """A sparse file. Test files take the width and first index of the training file.

    Features beyond that width are left out, as a model has no weights for them.
    """
    import scipy.sparse
    from sklearn.datasets import load_svmlight_file

    raw, y = load_svmlight_file(str(path), zero_based=True)
    if index_base is None:
        index_base = 0 if (raw.indices == 0).any() else 1
    elif index_base == 1 and (raw.indices == 0).any():
        raise InputError(
            f"{path} has a feature 0, but the training file counts its features from 1."
        )
    width = width or max(raw.shape[1] - index_base, 1)
    require_memory(400 * width, f"A model for the feature number {width:,} in {path}")
    X = scipy.sparse.csr_array(
        (raw.data, raw.indices - index_base, raw.indptr), (len(y), max(width, raw.shape[1]))
    )
    kept = X[:, :width]
    notes = []
    if unknown := X.nnz - kept.nnz:
        notes.append(f"{path}: {unknown:,} values of features that training never saw are ignored.")
    return Dataset(kept, y, name=str(path), index_base=index_base, notes=tuple(notes))
