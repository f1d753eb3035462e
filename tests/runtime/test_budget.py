"""The memory budget decides where the data lies, and never a result."""

import numpy as np
import pytest
import scipy.sparse

import softmax_jax as sj
from softmax_jax.runtime import placement
from tests.samples import classes, numbers

TIGHT = {"max_memory": "100kB"}


def test_the_counting_baseline_is_reported():
    X = np.random.default_rng(0).integers(0, 2, (5000, 2), np.uint8)
    assert sj.fit(X, X[:, 0] ^ X[:, 1], **TIGHT).counting_error == 0


@pytest.mark.slow
def test_a_separation_that_takes_two_columns_is_found():
    X, y = classes(rows=1500, k=2)
    X[:, 1] = X[:, 0] + y * (np.arange(1500) % 9 == 0)
    free, tight = (sj.fit(X, y, l2=0, **budget) for budget in ({}, TIGHT))
    assert free.status == tight.status == "separable"
    assert free.notes == tight.notes


@pytest.mark.slow
def test_sparse_columns_that_nearly_repeat_reach_the_optimum(monkeypatch):
    monkeypatch.setattr(placement, "SMALL_CELLS", 0)
    X, y = numbers(rows=4000)
    X *= np.arange(4000)[:, None] % 5 == 0
    residuals = np.linalg.lstsq(np.column_stack([X, np.ones(4000)]), y)[1]
    X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    result = sj.fit(scipy.sparse.csr_array(X), y, loss="squared", **TIGHT)
    assert result.status == "converged"
    assert result.train_mse == pytest.approx(residuals.item() / 4000, rel=1e-6)


@pytest.mark.slow
def test_cross_validation_chooses_and_scores_alike():
    X, y = classes(rows=2000)
    grid = {"l2": [1, 0.1, 1e-3], "folds": 3, "metric": "auc", "tol": 1e-10}
    free, tight = (sj.cross_validate(X, y, **grid, **budget) for budget in ({}, TIGHT))
    assert free.best == tight.best
    scores = [[trial["validation_auc"] for trial in one.trials] for one in (free, tight)]
    np.testing.assert_allclose(*scores, rtol=1e-5)
