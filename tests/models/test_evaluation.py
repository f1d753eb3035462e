"""Metrics against scikit-learn."""

import pytest
from sklearn import metrics

import softmax_jax as sj


def test_top_five_error_matches_scikit_learn():
    data = sj.load("digits")
    model = sj.SoftmaxClassifier(l2=1e3).fit(data.X.astype(float), data.y)
    expected = 1 - metrics.top_k_accuracy_score(data.y, model.decision_function(data.X), k=5)
    assert sj.evaluate(model.model_, data)["top5_error"] == pytest.approx(expected) != 0
