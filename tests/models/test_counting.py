"""The counting classifier, alone and as a baseline."""

import numpy as np

import softmax_jax as sj


def test_counting_solves_exclusive_or_and_falls_back_on_the_majority():
    rows = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [1, 1]] * 12)
    y = np.where(rows[:, 0] != rows[:, 1], "odd", "even")
    assert sj.CountingClassifier().fit(rows, y).predict([[0, 1], [1, 1], [7, 7]]).tolist() == [
        "odd",
        "even",
        "even",
    ]
    result = sj.fit(rows, y)
    assert (result.counting_error, result.baseline_error) == (0, 0.4)
    assert result.train_error > 0
