"""Unpenalised least squares on more columns than rows, against the pseudo-inverse."""

import numpy as np
import pytest
import scipy.sparse

import softmax_jax as sj
from softmax_jax.fitting.unpenalised import least_norm

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(20, 45)) * 10 ** RANDOM.uniform(-1, 2, 45)
Y = RANDOM.normal(size=20)


def shortest(A, y, weights=None, intercept=True):
    """The coefficients, with a row per target, and the intercepts."""
    y, weights = y.reshape(len(y), -1), np.ones(len(y)) if weights is None else weights
    means, level = (intercept * np.average(v, axis=0, weights=weights) for v in (A, y))
    root = np.sqrt(weights)[:, None]
    W = np.linalg.pinv(root * (A - means), rcond=1e-11) @ (root * (y - level))
    return W.T, level - means @ W


def assert_fits(expected, A, y, **options):
    result = sj.fit(A, y, loss="squared", **options)
    assert result.status == "converged"
    np.testing.assert_allclose(result.model.coef, expected[0], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(result.model.intercept, expected[1], atol=1e-7)
    return result


def test_the_order_and_the_origin_of_the_columns_do_not_matter():
    W, b = shortest(X, Y)
    result = assert_fits((W, b), X, Y)
    assert "least norm" in result.notes[0]
    assert "p_value" not in result.coefficients()[0]
    assert_fits((W[:, ::-1], b - 100 * W.sum()), X[:, ::-1] + 100, Y)
    np.testing.assert_allclose(sj.LinearRegressor().fit(X, Y).coef_, W[0], rtol=1e-6)


def test_the_norm_is_that_of_the_penalty():
    W, b = shortest(X / X.std(axis=0), Y)
    assert_fits((W / X.std(axis=0), b), X, Y, standardize=True)


@pytest.mark.parametrize("by_lsqr", [False, True])
def test_weights_decide_between_rows_that_contradict_each_other(by_lsqr, monkeypatch):
    monkeypatch.setattr(least_norm, "MOST_CELLS", 0 if by_lsqr else np.inf)
    A, weights = X[np.arange(20) % 16], np.arange(20) % 3 * 1.0
    targets = np.c_[Y, Y[::-1] ** 2]
    assert_fits(shortest(A, targets, weights), A, targets, weights=weights)


@pytest.mark.slow
def test_copies_of_rows_count_as_one():
    assert_fits(shortest(X, Y), np.tile(X, (3, 1)), np.tile(Y, 3))


@pytest.mark.slow
def test_a_first_order_solver_forgets_its_start():
    A = X / X.std(axis=0)
    assert_fits(shortest(A, Y), A, Y, solver="fista", start=np.ones((45, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [False, True])
def test_sparse_rows_beyond_the_limit_of_a_factorised_fit(intercept):
    A = scipy.sparse.random_array((500, 4500), density=0.004, rng=0, format="csr")
    y = np.random.default_rng(1).normal(size=500)
    assert_fits(shortest(A.toarray(), y, intercept=intercept), A, y, intercept=intercept)


def test_each_fold_of_a_search_has_the_least_norm():
    rows = np.arange(20)
    folds = [(rows[rows % 2 != i], rows[rows % 2 == i]) for i in range(2)]
    fits = [(shortest(X[train], Y[train]), held) for train, held in folds]
    errors = [np.mean((X[held] @ W[0] + b - Y[held]) ** 2) for (W, b), held in fits]
    result = sj.cross_validate(X, Y, loss="squared", l2=[0], folds=folds)
    assert result.cv_score == pytest.approx(np.mean(errors))
