"""Separable classes are detected."""

import numpy as np
import pandas as pd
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


def cause(columns, y, **options):
    result = sj.fit(pd.DataFrame(columns), y, l2=0, **options)
    assert result.status == "separable"
    return next(note for note in result.notes if "The cause: " in note).split("The cause: ")[1]


def test_a_cause_says_which_way_a_tie_at_the_border_goes():
    dose = np.where((Y == 0) | (X[:, 1] > 0), 5, X[:, 2])  # Every class has rows at 5.
    assert cause({"dose": dose, "b": X[:, 3]}, Y) == (
        "the class 0 occurs only at the highest value of dose."
    )
    dose = np.where(Y == 0, np.minimum(X[:, 2], 0), np.maximum(X[:, 2], 0))
    assert cause({"dose": dose, "b": X[:, 3]}, Y) == "the lowest values of dose have the class 0."


@pytest.mark.slow
def test_a_centred_square_is_not_named_for_the_plain_one():
    age = np.linspace(20, 80, 60)
    found = cause({"age": age}, abs(age - 50) > 20, degree=2)
    assert found == "a combination of age^2 and lower powers."


@pytest.mark.slow
def test_a_label_that_every_row_has_is_named():
    labels = pd.DataFrame({"common": 1, "other": X[:, 3] > 0}).astype(int)
    assert cause({"a": X[:, 0]}, labels) == "no row has common = 0."
