"""A model predicts in the labels it was given, and in bounded memory."""

import dataclasses
import tracemalloc

import numpy as np
import pytest

import softmax_jax as sj
from tests.samples import classes

X, Y = classes()


def test_a_model_can_be_found_in_a_list_or_be_a_key():
    first, second = (sj.fit(X, Y, l2=l2).model for l2 in (0.1, 1))
    assert [first, second].index(second) == 1
    assert {first: "weak", second: "strong"}[second] == "strong"


def test_predicting_many_classes_holds_no_matrix_of_outputs():
    model, rows = sj.SoftmaxClassifier().fit(X, Y).model_, np.tile(X, (334, 1))
    labels = dataclasses.replace(model.labels, classes=tuple(range(1000)))
    coef = np.random.default_rng(0).normal(size=(1000, X.shape[1]))
    model = dataclasses.replace(model, coef=coef, intercept=np.zeros(1000), labels=labels)
    tracemalloc.start()
    found, peak = model.predict(rows), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(rows) * 1000
    np.testing.assert_array_equal(found[-len(X) :], (X @ coef.T).argmax(axis=1))


@pytest.mark.parametrize(
    "names", [(-1, 1), (False, True), (1, 2, 3), (10, 50, 20), ("b", "=a", "c")]
)
def test_predictions_come_in_the_users_labels(names, tmp_path):
    y = np.array(names)[X[:, : len(names)].argmax(axis=1)]
    sj.fit(X, y, l2=1e-4).model.save(tmp_path / "model.npz")
    predicted = sj.load_model(tmp_path / "model.npz").predict(X)
    assert predicted.dtype.kind == y.dtype.kind
    assert np.mean(predicted == y) > 0.95
