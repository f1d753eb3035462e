"""Embeddings as people save them: .safetensors is read, and the rest say how to save them."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import softmax_jax as sj
from tests.samples import classes

X, Y = classes()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_tensors_are_named_as_in_an_npz_file(tmp_path, dtype):
    stored = X.astype(dtype)
    tensors = {"X_train": stored[:40], "y_train": Y[:40], "x_test": stored[40:], "y_test": Y[40:]}
    save_file(tensors, tmp_path / "a.SafeTensors")
    data = sj.load(tmp_path / "a.SafeTensors")
    np.testing.assert_array_equal(np.vstack([data.X, data.test.X]), stored.astype(np.float32))
    np.testing.assert_array_equal(np.append(data.y, data.test.y), Y)


@pytest.mark.parametrize("suffix", ["npy", "safetensors", "txt"])
def test_a_lone_tensor_is_the_features_and_takes_labels(tmp_path, suffix):
    save_file({"embeddings": X}, tmp_path / "X.safetensors")
    np.save(tmp_path / "y.npy", Y)
    save_file({"labels": Y}, tmp_path / "y.safetensors")
    np.savetxt(tmp_path / "y.txt", Y, "%d")
    data = sj.load(tmp_path / "X.safetensors", labels=tmp_path / f"y.{suffix}")
    np.testing.assert_array_equal(np.column_stack([data.X, data.y]), np.column_stack([X, Y]))


def test_files_that_cannot_be_read_say_what_to_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file({"layer0": X, "layer1": X, "y": Y}, "layers.safetensors")
    save_file({"X": X, "y": Y}, "both.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "both.safetensors").read_bytes()[:-5])
    (tmp_path / "X.pt").write_bytes(b"PK\x03\x04")
    np.save("half.npy", X.astype(ml_dtypes.bfloat16))
    np.savez("half.npz", X=X.astype(ml_dtypes.bfloat16), y=Y)
    np.save("X.npy", X)
    save_file({"X": X.astype(ml_dtypes.float8_e4m3fn)}, "byte.safetensors")
    for name, options, message in [
        ("layers.safetensors", {}, "needs one X and one y. Save it with save_file"),
        ("byte.safetensors", {}, "such as float8"),
        ("cut.safetensors", {}, "cut.safetensors"),
        ("both.safetensors", {"labels": "X.npy"}, "has labels of its own"),
        ("X.pt", {}, "safetensors.torch.save_file"),
        ("X.npy", {"labels": "X.pt"}, "safetensors.torch.save_file"),
        ("half.npy", {}, "probably bfloat16.*astype"),
        ("half.npz", {}, "probably bfloat16.*astype"),
    ]:
        with pytest.raises(sj.InputError, match=message):
            sj.load(name, **options)
