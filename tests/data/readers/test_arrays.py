"""NumPy's .npz and .npy files."""

import tracemalloc

import numpy as np
import pytest

import softmax_jax as sj
from tests.data.helpers import IMAGES, LABELS


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": [[1.0], [np.nan]], "y": [0, 1]}, r"NaN at X\[1, 0\]"),
        ({"features": [[1.0]], "y": [0]}, "needs one X"),
        ({"X": np.array([[{}]]), "y": [0]}, "Could not read"),
        ({"X": [1.0, 2.0], "y": [0, 1]}, "reshape"),
        ({"X": np.zeros((0, 3)), "y": []}, "no rows"),
    ],
)
def test_bad_npz_files(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(sj.InputError, match=message):
        sj.load(tmp_path / "data.npz")


def test_npy_with_labels_and_with_a_false_header(tmp_path):
    np.save(tmp_path / "X.npy", IMAGES)
    np.save(tmp_path / "y.npy", LABELS)
    (tmp_path / "y.txt").write_text("cat\ndog, big\nemu\n" * 2)
    assert sj.load(tmp_path / "X.npy", labels=tmp_path / "y.npy").y.tolist() == LABELS.tolist()
    assert (
        sj.load(tmp_path / "X.npy", labels=tmp_path / "y.txt").y.tolist()
        == ["cat", "dog, big", "emu"] * 2
    )
    with open(tmp_path / "X.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**6)}
        )
    with pytest.raises(sj.InputError, match="truncated"):
        sj.load(tmp_path / "X.npy")


def test_a_big_endian_npy_is_mapped(tmp_path):
    X = np.arange(8_000_000).reshape(-1, 10, 10) % 251
    np.save(tmp_path / "X.npy", X.astype(">i2"))
    tracemalloc.start()
    data = sj.load(tmp_path / "X.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000
    assert (data.X[5:9].dtype, data.image_shape) == (np.int16, (10, 10))
    np.testing.assert_array_equal(data.X[5:9], X[5:9].reshape(4, 100))


@pytest.mark.slow
@pytest.mark.parametrize("max_memory", [None, "100kB"])
def test_a_big_endian_npy_gives_the_same_fit(max_memory, tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 6)).astype(np.float32)
    y = (X[:, 0] + random.logistic(size=4000) > 0).astype(int)
    np.save(tmp_path / "X.npy", X.astype(">f4"))
    np.save(tmp_path / "y.npy", y.astype(">i4"))
    result = sj.fit(
        tmp_path / "X.npy", labels=tmp_path / "y.npy", max_memory=max_memory, report=False
    )
    assert result.objective == pytest.approx(sj.fit(X, y, report=False).objective, rel=1e-5)
