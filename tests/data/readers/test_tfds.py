"""Sets from tensorflow-datasets."""

import importlib.util
import json
import struct
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import softmax_jax as sj
from tests.data.helpers import IMAGES, LABELS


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
