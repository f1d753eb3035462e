"""Columns with two values."""

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features

RANDOM = np.random.default_rng(0)
A, FLAG = RANDOM.normal(size=60), RANDOM.random(60) < 0.3
Y = (A + FLAG + RANDOM.normal(size=60) > 0.5).astype(int)
ROWS = np.arange(60)
NATURAL = [(False, True), ("no", "yes"), ("no", "Yes"), ("FALSE", "TRUE"), ("N", "Y")]


def spelled(pair, gaps=False):
    column = pd.Series(np.array(pair)[FLAG.astype(int)])
    return pd.DataFrame({"b": column.mask(ROWS % 7 == 0) if gaps else column, "a": A, "y": Y})


def matrix(table, **options):
    data = sj.load(table, target="y")
    features = Features.learn(data, **options).centred(data, options.get("intercept", True), False)
    return features.matrix(data, []), features.numeric


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("options", [{}, {"degree": 3, "reference": True}, {"intercept": False}])
def test_a_two_valued_column_is_one_number_however_it_is_spelled(gaps, options):
    expected, _ = matrix(spelled((0, 1), gaps), **options)
    words = [("control", "treated")] if options.get("intercept", True) and not gaps else []
    for pair in NATURAL + words:
        found, numeric = matrix(spelled(pair, gaps), **options)
        np.testing.assert_array_equal(found, expected)
        assert numeric.all()


def test_without_an_intercept_two_words_keep_a_column_each():
    table = spelled(("no", "yes")).assign(sex=np.where(ROWS % 2, "f", "m"))
    data = sj.load(table, target="y")
    features = Features.learn(data, reference=True, intercept=False)
    assert features.names == ["b=yes", "a", "sex=f", "sex=m"]
    np.testing.assert_array_equal(features.matrix(data, []), np.c_[FLAG, A, ROWS % 2, 1 - ROWS % 2])


@pytest.mark.slow
def test_the_lasso_and_its_saved_model_do_not_see_the_spelling(tmp_path):
    numbers = sj.fit(spelled((0, 1), gaps=True), target="y", l1=0.02).model
    sj.fit(spelled(("no", "yes"), gaps=True), target="y", l1=0.02).model.save(tmp_path / "m.npz")
    words = sj.load_model(tmp_path / "m.npz")
    assert words.features.names == ["b=yes", "a"]
    assert numbers.coef.all()
    expected = numbers.outputs(pd.DataFrame({"b": [1, 0, np.nan, 0], "a": 1}))
    with pytest.warns(UserWarning, match="'maybe'.* count as 'no'"):
        found = words.outputs(pd.DataFrame({"b": ["yes", "No", "NA", "maybe"], "a": 1}))
    np.testing.assert_allclose(found, expected, rtol=1e-10)
    for model in (numbers, words):
        found = model.outputs(pd.DataFrame({"b": [True, False], "a": 1}))
        np.testing.assert_allclose(found, expected[:2], rtol=1e-10)
