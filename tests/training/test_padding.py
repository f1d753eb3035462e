"""Problems of about one size share their programs, and padding changes no answer."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softmax_jax as sj
from softmax_jax.training import trainer
from softmax_jax.training.padding import Padding
from tests.samples import classes, numbers, objective, peer

X, Y = classes(rows=300, features=5)


def test_new_numbers_of_rows_and_columns_compile_nothing(compilations):
    sj.fit(*classes(rows=100, features=9))
    compilations.clear()
    for rows, features in ((101, 10), (777, 12), (2048, 11)):
        A, y = classes(rows=rows, features=features)
        result = sj.fit(A, y)
        best = objective(peer(A, y, l2=1 / rows), A, y, l2=1 / rows)
        assert result.objective == pytest.approx(best, rel=1e-6)
    assert compilations == []


@pytest.mark.parametrize(
    "options",
    [
        {"l2": 0},
        {"l1": 0.02, "penalty_factors": [1, 1, 2, 1, 0]},
        {"bounds": (0.1, 0.5), "weights": 1 + np.arange(300) % 3},
        {"loss": "ordinal", "offset": X[:, 0]},
        {"solver": "lbfgs", "centre": np.ones((5, 3)), "intercept": False},
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_fit_is_that_of_the_problem_as_it_came(options, monkeypatch):
    padded = sj.fit(X, Y, tol=1e-10, **options)
    monkeypatch.setattr(trainer, "_padding", lambda job: Padding(job.problem, exact=True))
    exact = sj.fit(X, Y, tol=1e-10, **options)
    assert padded.status == exact.status == "converged"
    assert padded.objective == pytest.approx(exact.objective, rel=1e-9)
    contrasts = [np.diff(one.model.coef, axis=0) for one in (padded, exact)]
    np.testing.assert_allclose(*contrasts, atol=1e-4)


@given(st.integers(1, 5000), st.integers(1, 300), st.booleans())
def test_padding_is_small_unless_passes_skip_it(rows, features, roomy):
    problem = sj.Problem(jnp.asarray(numbers(0, rows, features)[0]), np.zeros(rows, int), 2)
    padding = Padding(problem, roomy)
    padded, theta = padding.problem(problem), np.arange(2.0 * (features + 1)).reshape(2, -1)
    assert padded.features < max(features + 4, features * 1.13)
    assert padded.filled == rows or padded.rows < max(rows + 32, rows * 1.13)
    assert padded.weights.sum() == rows
    np.testing.assert_array_equal(padding.trimmed(padding.theta(theta)), theta)
