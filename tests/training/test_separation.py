"""Separable classes are detected."""

import numpy as np
import pytest
from sklearn import datasets

import softmax_jax as sj
from tests.samples import classes

X, Y = classes()


@pytest.mark.slow
def test_separation_is_detected_and_gets_no_p_values():
    quasi = np.column_stack([X[:, :3], np.arange(60) == 7])
    for A, y in (
        (np.c_[[1, 2, 3, 4]], [0, 0, 1, 1]),
        datasets.load_iris(return_X_y=True),
        (quasi, Y),
    ):
        result = sj.fit(A, y, l2=0)
        assert result.status == "separable"
        assert "Add a penalty" in result.notes[0]
        assert "p_value" not in result.coefficients()[0]
    assert sj.fit(np.c_[[1, 2, 3, 4]], [0, 1, 0, 1], l2=0).status == "converged"
    assert sj.fit(np.c_[[1, 2, 2, 4]], [0, 0, 1, 1], l2=0).status == "separable"
