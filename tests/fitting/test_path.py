"""Paths of penalties reach each optimum."""

import warnings

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import softmax_jax as sj
from tests.samples import classes, numbers, objective, peer

X, Y = classes()
Classifier, Regressor = sj.SoftmaxClassifier, sj.LinearRegressor


def test_lasso_corner_cases():
    A, y = numbers()
    np.testing.assert_allclose(Regressor(l1=0).fit(A, y).coef_, LinearRegression().fit(A, y).coef_)
    unrelated = y - LinearRegression().fit(A, y).predict(A) + 5
    for model, target in [
        (Regressor(l1=0.1).fit(0 * A, y), y),
        *((m, unrelated) for m in Regressor().path(A, unrelated, count=3)),
    ]:
        assert model.status_ == "converged"
        assert model.intercept_ == pytest.approx(target.mean())
        np.testing.assert_allclose(model.coef_, 0, atol=1e-12)
    exact = Regressor().fit(A, A @ [1, 2, 3, 4] + 1e6)
    assert exact.status_ == "converged"
    np.testing.assert_allclose(exact.coef_, [1, 2, 3, 4], rtol=1e-9)


@pytest.mark.slow
def test_a_path_starts_at_lambda_max_and_compiles_once(compilations):
    Classifier().path(X, Y, count=3)
    compilations.clear()
    with warnings.catch_warnings(action="error"):
        path = Classifier().path(X, Y, count=12, reach=0.01)
    assert not compilations
    assert path[0].l1 == pytest.approx(
        np.abs(X.T @ (np.eye(3)[Y] - np.bincount(Y) / 60)).max() / 60
    )
    assert not path[0].coef_.any()
    assert path[1].coef_.any()
    for model in path[3::4]:
        assert model.objective_ == pytest.approx(
            objective(peer(X, Y, model.l1), X, Y, model.l1), rel=1e-6
        )


@pytest.mark.slow
def test_a_long_lasso_path_is_proved_in_one_product():
    A, y = numbers(rows=4000, features=300)
    A -= 0.9 * A.mean(axis=1, keepdims=True)  # Or the peer would need minutes.
    for model in Regressor().path(A, y, count=20)[1::6]:
        assert model.status_ == "converged"
        best = objective(peer(A, y, model.l1, squared=True), A, y, model.l1, squared=True)
        assert model.objective_ - model.gap_ <= best <= model.objective_ * (1 + 1e-12)
