import functools
import gzip
import hashlib
import http.server
import importlib.util
import json
import struct
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import scipy.sparse
from sklearn.datasets import load_digits

import softmax_jax as sj
from softmax_jax.data.features import Features
from softmax_jax.data.readers import named

IMAGES, LABELS = np.arange(24, dtype=np.uint8).reshape(6, 2, 2), np.arange(6, dtype=np.uint8) % 3


def idx(array, shape=None):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *(shape or array.shape))
        + array.tobytes()
    )


@pytest.fixture
def folder(tmp_path):
    for name in named.FILES:
        (tmp_path / name).write_bytes(gzip.compress(idx(IMAGES if "images" in name else LABELS)))
    return tmp_path


def test_the_embedded_digits_are_the_published_ones():
    data = sj.load("digits")
    np.testing.assert_array_equal(
        np.c_[data.X, data.y], np.column_stack(load_digits(return_X_y=True))
    )


def test_idx_files_packed_or_not(folder):
    (folder / named.FILES[0]).unlink()
    (folder / "Train-images.idx3-ubyte").write_bytes(idx(IMAGES))
    (folder / named.FILES[1]).write_bytes(idx(LABELS))
    data = sj.load(folder)
    assert (data.divisor, data.image_shape) == (255, (2, 2))
    for part in (data, data.test):
        np.testing.assert_array_equal(np.c_[part.X, part.y], np.c_[IMAGES.reshape(6, 4), LABELS])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-3], "truncated"),
        (gzip.compress(idx(IMAGES))[:-12], "truncated"),
        (idx(IMAGES) + b"x", "longer than"),
        (idx(IMAGES[:5]), "5 rows but 6 labels"),
        (idx(IMAGES, (2**31, 2**20, 28)), "GB"),
        (b"<html>Not found</html>", "not an IDX file"),
    ],
    ids=range(6),
)
def test_damaged_idx_files(content, message, folder):
    (folder / named.FILES[0]).write_bytes(content)
    with pytest.raises(sj.InputError, match=message):
        sj.load(folder)


def test_a_download_is_checked_cached_and_explains_itself_offline(folder, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    sums = [hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in named.FILES]
    monkeypatch.setenv("SOFTMAX_JAX_CACHE", str(folder / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(
            named, "DOWNLOADS", {"mnist": (address, sums), "fashion_mnist": (address, sums[::-1])}
        )
        assert len(sj.load("mnist")) == 6
        with pytest.raises(sj.InputError, match="checksum"):
            sj.load("fashion_mnist")
        server.shutdown()
    assert len(sj.load("mnist").test) == 6
    with pytest.raises(sj.InputError, match="To work offline"):
        sj.load("fashion_mnist")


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


@pytest.mark.parametrize("base", [0, 1])
def test_an_svmlight_test_file_takes_the_base_and_width_of_training(base, tmp_path):
    (tmp_path / "train.svm").write_text(f"+1 {base}:1 {base + 2}:3\n-1 {base + 1}:2\n")
    (tmp_path / "test.svm").write_text(f"+1 {base + 1}:5\n-1 {base + 9}:1\n")
    test = sj.load(tmp_path / "test.svm", like=Features.learn(sj.load(tmp_path / "train.svm")))
    assert scipy.sparse.issparse(test.X)
    assert test.X.toarray().tolist() == [[0, 5, 0], [0, 0, 0]]
    assert "1 values" in test.notes[0]


@pytest.fixture(scope="module")
def tiny_sets():
    """Registers tfds:tiny_tensors and tfds:tiny_images."""
    import tensorflow_datasets as tfds

    class TinyTensors(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def inputs(self):
            return tfds.features.Tensor(shape=(2, 2), dtype=np.uint8)

        def _info(self):
            features = tfds.features.FeaturesDict(
                {"x": self.inputs(), "y": tfds.features.ClassLabel(num_classes=3)}
            )
            return tfds.core.DatasetInfo(
                builder=self, features=features, supervised_keys=("x", "y")
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples(6), "test": self._generate_examples(2)}

        def _generate_examples(self, count):
            for i in range(count):
                yield i, {"x": IMAGES[i].reshape(self.inputs().shape), "y": int(LABELS[i])}

    class TinyImages(TinyTensors):
        def inputs(self):
            return tfds.features.Image(shape=(2, 2, 1))

    return TinyTensors


@pytest.fixture
def tiny_tensors(tiny_sets, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path))
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    return tiny_sets


def assert_is_tiny(data):
    assert sorted(np.c_[data.X, data.y].tolist()) == np.c_[IMAGES.reshape(6, 4), LABELS].tolist()
    assert (len(data.test), data.divisor) == (2, 1)


def test_a_tfds_set_is_prepared_and_read_without_tensorflow(tiny_tensors):
    assert_is_tiny(sj.load("tfds:tiny_tensors"))
    if importlib.util.find_spec("tensorflow"):
        assert sj.load("tfds:tiny_images").divisor == 255
    else:
        with pytest.raises(sj.InputError, match="'tensorflow' extra"):
            sj.load("tfds:tiny_images")


def test_a_tfds_set_without_array_record(tiny_tensors, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "array_record", None)
    assert_is_tiny(sj.load("tfds:tiny_tensors"))
    assert not list(tmp_path.rglob("*array_record*"))


@pytest.mark.parametrize("named_format", [{"fileFormat": "tfrecord"}, {}], ids=["new", "old"])
def test_a_tfds_set_that_was_prepared_as_tfrecord(named_format, tiny_tensors, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "array_record", None)
        sj.load("tfds:tiny_tensors")
    # Only TensorFlow writes TFRecord files, so frame the same records by that specification.
    folder = Path(tiny_tensors().data_dir)
    for shard in list(folder.glob("*.parquet*")):
        records = pyarrow.parquet.read_table(shard)["data"].to_pylist()
        framed = b"".join(struct.pack(f"<Q4x{len(r)}s4x", len(r), r) for r in records)
        written = shard.with_name(shard.name.replace("parquet", "tfrecord"))
        written.write_bytes(framed)
        shard.unlink()
    info = json.loads((folder / "dataset_info.json").read_text())
    del info["fileFormat"]
    (folder / "dataset_info.json").write_text(json.dumps(info | named_format))
    assert_is_tiny(sj.load("tfds:tiny_tensors"))
    written.write_bytes(framed[:-9])
    with pytest.raises(sj.InputError, match="truncated"):
        sj.load("tfds:tiny_tensors")


def test_pixels_in_the_wrong_unit_are_refused(folder):
    data = sj.load(folder)
    images, plain = Features.learn(data), sj.load(data.X / 255)
    with pytest.raises(sj.InputError, match="raw pixels"):
        images.matrix(plain, [])
    with pytest.raises(sj.InputError, match="plain numbers"):
        Features.learn(plain).matrix(data, [])
