"""Problems with any number of rows share their programs, and a buffer changes no answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import softmax_jax as sj
from softmax_jax.runtime import blas, buffers, placement
from tests.samples import classes, objective, peer

X, Y = classes(rows=300, features=5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({}, (100, 101, 777, 2048)),
        ({"l1": 0.01}, (100, 2000)),
        *(
            pytest.param({"solver": solver}, (2100, 3000, 20_000), marks=pytest.mark.slow)
            for solver in (sj.LBFGS(preconditioner="rows"), sj.LBFGS(preconditioner="blocks"))
        ),
    ],
    ids=["newton", "lasso", "rows", "blocks"],
)
def test_new_numbers_of_rows_compile_nothing(compilations, options, sizes):
    for rows in sizes:
        compilations.clear()
        A, y = classes(rows=rows, features=9)
        result = sj.fit(A, y, report=False, **options)
        if "l1" not in options:
            best = objective(peer(A, y, l2=1 / rows), A, y, l2=1 / rows)
            assert result.objective == pytest.approx(best, rel=1e-6)
        assert (result.status, rows == sizes[0] or compilations == []) == ("converged", True)


@pytest.mark.parametrize(
    "options",
    [
        {"l2": 0},
        {"l1": 0.02, "penalty_factors": [1, 1, 2, 1, 0]},
        {"bounds": (0.1, 0.5), "weights": 1 + np.arange(300) % 3},
        {"loss": "ordinal", "offset": X[:, 0]},
        {"solver": "lbfgs", "centre": np.ones((5, 3)), "intercept": False},
        {"metric": "auc"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_fit_is_that_of_the_problem_as_it_came(options, monkeypatch):
    buffered = sj.fit(X, Y, tol=1e-10, **options)
    monkeypatch.setattr(buffers, "MOST_BYTES", 0)
    exact = sj.fit(X, Y, tol=1e-10, **options)
    assert buffered.status == exact.status == "converged"
    for name in ("objective", "train_loss", "train_error", "train_auc"):
        assert buffered.summary.get(name, 0) == pytest.approx(exact.summary.get(name, 0), rel=1e-5)
    contrasts = [np.diff(one.model.coef, axis=0) for one in (buffered, exact)]
    np.testing.assert_allclose(*contrasts, atol=1e-4)


def test_a_loss_that_is_undefined_for_the_zeros_in_a_buffer_never_meets_them():
    y = np.exp(X[:, 0] + 0.1 * X[:, 1])
    found = sj.LinearRegressor(loss=lambda h, y: ((h - sj.logits(np.eye(1), y)) ** 2 / y).sum())
    weighted = sj.LinearRegressor().fit(X, y, 1 / y)
    np.testing.assert_allclose(found.fit(X, y).coef_, weighted.coef_, atol=1e-4)


@given(st.integers(1, 40_000), st.integers(1, 30))
def test_a_buffer_holds_the_rows_and_is_shared_with_jax(rows, features):
    A = np.random.default_rng(0).random((rows, features), np.float32)
    problem = buffers.in_buffers(sj.Problem(A, np.ones(rows, np.int32), 2), 1e9)
    np.testing.assert_array_equal(problem.X[:rows], A)
    assert buffers.with_weights(problem, None).weights.sum() == problem.y.sum() == rows
    assert rows == problem.real_rows <= buffers.trimmed(problem).rows <= max(2048, 2 * rows)
    if problem.rows > rows:
        values = placement.placed(problem, None).matrix.values
        assert np.shares_memory(values, problem.X) or problem.on_accelerator


def test_a_buffer_beyond_the_budget_is_not_made():
    assert buffers.in_buffers(sj.Problem(X, Y, 3), 50_000).filled is None


def test_a_fit_leaves_the_threads_of_openblas_as_they_were():
    def threads():
        return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

    with blas.on_one_thread():
        pass
    with threadpool_limits(2, "blas"):
        before, first, second = threads(), blas.on_one_thread(), blas.on_one_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert 1 in threads()
        second.__exit__(None, None, None)
        assert threads() == before


@pytest.mark.slow
def test_probes_of_layers_and_their_controls_compile_once(compilations):
    random, y = np.random.default_rng(0), np.arange(1200) % 10
    for layer in range(4):
        compilations.clear()
        H = 10.0**layer * random.normal(size=(1200, 96)) + y[:, None] % (layer + 2)
        for labels in (y, random.permutation(y)):
            assert sj.SoftmaxClassifier(standardize=True).fit(H, labels).status_ == "converged"
        assert layer == 0 or compilations == []
