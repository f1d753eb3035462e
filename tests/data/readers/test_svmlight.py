"""Sparse files in the svmlight format."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.label_lists import with_label_set


@pytest.mark.parametrize("base", [0, 1])
def test_an_svmlight_test_file_takes_the_base_and_width_of_training(base, tmp_path):
    (tmp_path / "train.svm").write_text(f"+1 {base}:1 {base + 2}:3\n-1 {base + 1}:2\n")
    (tmp_path / "test.svm").write_text(f"+1 {base + 1}:5\n-1 {base + 9}:1\n")
    test = sj.load(tmp_path / "test.svm", like=Features.learn(sj.load(tmp_path / "train.svm")))
    assert scipy.sparse.issparse(test.X)
    assert test.X.indices.dtype == np.int32  # The fingerprints of saved runs depend on it.
    assert test.X.toarray().tolist() == [[0, 5, 0], [0, 0, 0]]
    assert "1 values" in test.notes[0]


def test_svmlight_with_several_labels(tmp_path):
    X, y = np.arange(1.0, 9).reshape(4, 2), [[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1]]
    dump_svmlight_file(X, np.array(y), str(tmp_path / "scene"), multilabel=True)
    data = sj.load(tmp_path / "scene")
    assert (data.X.toarray().tolist(), data.y.tolist()) == (X.tolist(), y)
    (tmp_path / "scene.t").write_text("2 0:1\n1 1:1\n")
    test = sj.load(tmp_path / "scene.t", like=Features.learn(data))
    assert with_label_set(test, data.targets).y.tolist() == [[0, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("rest", [[], [""], ["1 1:3"] * 5000], ids=len)
def test_a_bad_svmlight_line_is_named(end, rest, tmp_path):
    (tmp_path / "t.svm").write_bytes(end.join(["1 1:2", "", "-1 1:two", *rest]).encode())
    with pytest.raises(sj.InputError, match=r"Line 3 of .*'-1 1:two'"):
        sj.load(tmp_path / "t.svm")
