"""With fewer rows than features, a fit in the rows' span is the fit of the whole problem."""

import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.design.design import Strengths
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.span import Span
from tests.samples import classes, design_of, objective, peer

X, Y = classes(rows=40, features=200)


def span_of(A=X, strengths=Strengths(l2=0.01), **options):  # noqa: B008
    return Span.of([TrainingSet(design_of(A, Y, **options), None).problem(strengths)])


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [True, False])
def test_it_reaches_the_peers_optimum_with_repeated_rows_and_unequal_columns(intercept):
    A, y = np.vstack([X, X[:5]]) * np.geomspace(0.01, 30, 200) + 1, np.r_[Y, (Y[:5] + 1) % 3]
    weights = 1 + np.arange(45) % 3
    result = sj.fit(A, y, l2=0.01, weights=weights, intercept=intercept)
    theirs = peer(A, y, l2=0.01, weights=weights, intercept=intercept)
    ours, best = (objective(m, A, y, l2=0.01, weights=weights) for m in (result.model, theirs))
    assert result.status == "converged"
    assert result.objective == pytest.approx(ours, rel=1e-10)
    assert -1e-12 <= ours - best <= result.gap


@pytest.mark.slow
def test_a_column_that_drowns_the_others_does_not_earn_a_false_proof():
    A = X * np.r_[1e9, np.ones(199)]
    result = sj.fit(A, Y, l2=0.01)
    factors = np.r_[1e-18, np.ones(199)]
    best = sj.fit(X, Y, l2=0.01, penalty_factors=factors, solver="newton", tol=1e-9).objective
    assert result.status == "converged"
    assert result.objective == pytest.approx(best, rel=2e-6)


@pytest.mark.slow
def test_each_fold_has_the_span_of_its_own_rows():
    options = {"l2": [1, 0.1, 0.01], "folds": 3, "standardize": True, "tol": 1e-10}
    within, whole = (sj.cross_validate(X, Y, solver=name, **options) for name in ("auto", "newton"))
    for ours, theirs in zip(within.trials, whole.trials, strict=True):
        assert ours["validation_loss"] == pytest.approx(theirs["validation_loss"], rel=1e-4)


def test_only_a_plain_ridge_on_wide_data_has_one(x64):
    assert (span_of().within.real_rows, span_of().within.features) == (40, 64)
    assert span_of(X[:, :30]) is None
    assert span_of(strengths=Strengths(0.01, 0.01)) is None
    assert span_of(penalty_factors=np.r_[0, np.ones(199)]) is None
    assert span_of(bounds=(0, None)) is None
    assert span_of(centre=np.ones((200, 3))) is None
