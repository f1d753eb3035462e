"""`Dataset.arrays` gives what training sees."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

import softmax_jax as sj
from softmax_jax.data.features.features import Features


def test_pixels_run_from_0_to_1(shared):
    for data in (sj.load("digits"), sj.load(shared / "mnist").test):
        X, y = data.arrays()
        assert (X.dtype, X.min(), X.max()) == (np.float32, 0, 1)
        np.testing.assert_array_equal(y, data.y)


def test_held_out_rows_get_the_scale_and_the_classes_of_the_training_rows():
    table = pd.DataFrame(
        {
            "size": [1.5, 2, 4, 8, 3, 9, 20, 30],
            "kind": list("bacabccb"),
            "part": ["train"] * 6 + ["test"] * 2,
        }
    )
    data = sj.load(table, target="kind", split="part=test")
    expected = StandardScaler().fit(table[["size"]][:6]).transform(table[["size"]][6:])
    apart = sj.load(table[["size", "kind"]][6:], target="kind")
    for X, y in (data.test.arrays(), apart.arrays(like=data)):
        np.testing.assert_allclose(X, expected)
        assert y.tolist() == [2, 1]


def test_targets_of_a_regression_stay_numbers():
    X, y = np.eye(4), np.array([10, 30, 20, 10])
    assert sj.load(X, y).arrays(loss="squared")[1].tolist() == y.tolist()
    assert sj.load(X, y).arrays(loss="softmax")[1].tolist() == [0, 2, 1, 0]


def test_a_note_names_the_arrays_of_an_archive_that_are_not_used(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.eye(4), y=[0, 1, 0, 1], sample_weight=np.ones(4))
    assert "also holds sample_weight" in sj.load(tmp_path / "a.npz").notes[0]


def test_an_svmlight_file_for_an_arrays_model_must_show_where_it_counts_from(tmp_path):
    like, path = Features(width=3), tmp_path / "a.svm"
    for line, row in (("0:0 1:5 2:6", [0, 5, 6]), ("1:5 2:6 3:0", [5, 6, 0])):
        path.write_text(f"1 {line}\n")
        assert sj.load(path, like=like).X.toarray().tolist() == [row]
    path.write_text("1 1:5 2:6\n")
    with pytest.raises(sj.InputError, match="may count from 0 or from 1"):
        sj.load(path, like=like)
