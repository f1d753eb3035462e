"""`Dataset.arrays` gives what training sees."""

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

import softmax_jax as sj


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
