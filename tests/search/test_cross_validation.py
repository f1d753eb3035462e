import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import softmax_jax as sj
from softmax_jax.data import splits
from tests.samples import classes, objective, peer

X, Y = classes()
FOLDS = list(StratifiedKFold(3, shuffle=True, random_state=0).split(X, Y))


def scores(result, key="validation_loss"):
    return {(t["l2"], t["fold"]): t[key] for t in result.trials}


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "degree"), [("auto", 1), ("lbfgs", 1), ("auto", 2)])
def test_scores_equal_those_of_a_scikit_learn_pipeline(solver, degree):
    A = X * [1, 10, 100, 1] + 5
    A[np.random.default_rng(0).random(A.shape) < 0.1] = np.nan
    result = sj.cross_validate(
        pd.DataFrame(A), Y, l2=[1, 0.02], folds=FOLDS, degree=degree, solver=solver, tol=1e-13
    )
    for l2 in (1, 0.02):
        model = LogisticRegression(C=1 / (40 * l2), solver="newton-cholesky", tol=1e-13)
        pipeline = make_pipeline(
            SimpleImputer(),
            StandardScaler(),
            PolynomialFeatures(degree, include_bias=False),
            StandardScaler(),
            model,
        )
        expected = -cross_val_score(pipeline, A, Y, cv=FOLDS, scoring="neg_log_loss")
        np.testing.assert_allclose(
            [scores(result)[l2, fold] for fold in range(3)], expected, rtol=1e-6
        )
    pipeline.set_params(logisticregression__C=1 / (60 * result.l2)).fit(A, Y)
    np.testing.assert_allclose(
        result.model.predict_proba(pd.DataFrame(A)), pipeline.predict_proba(A), atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_a_fold_never_sees_the_outlier_that_it_is_scored_on(solver):
    spoiled = X.copy()
    spoiled[FOLDS[1][1][0], 0] = 1e18
    plain, odd = (
        sj.cross_validate(A, Y, l2=0.02, folds=FOLDS, standardize=True, solver=solver, tol=1e-10)
        for A in (X, spoiled)
    )
    assert scores(odd, "objective")[0.02, 1] == pytest.approx(
        scores(plain, "objective")[0.02, 1], rel=1e-9
    )
    assert {t["status"] for t in odd.trials} == {"converged"}


@pytest.mark.slow
def test_weights_give_the_grid_and_scores_of_repeated_rows():
    counts = np.arange(60) % 3 + 1
    origin = np.repeat(np.arange(60), counts)
    repeated = [[np.flatnonzero(np.isin(origin, rows)) for rows in pair] for pair in FOLDS]
    options = {"penalty": "elasticnet", "count": 4, "standardize": True, "tol": 1e-10}
    ours = sj.cross_validate(X, Y, weights=counts, folds=FOLDS, **options)
    theirs = sj.cross_validate(X[origin], Y[origin], folds=repeated, **options)
    for a, b in zip(ours.ranking, theirs.ranking, strict=True):
        assert a.pop("status") == b.pop("status") == "converged"
        assert a == pytest.approx(b, rel=1e-6)


def test_a_class_with_one_row_always_trains():
    y = np.where(np.arange(60) == 9, "rare", np.where(Y, "a", "b"))
    result = sj.cross_validate(X, y, l2=0.1)
    assert result.model.classes == ("a", "b", "rare")
    assert "'rare'" in result.notes[0]
    assert result.cv_score < 1


@pytest.mark.slow
def test_the_one_standard_error_rule_and_the_extension_of_the_grid():
    result = sj.cross_validate(X, Y, rule="1se", folds=FOLDS)
    best = result.ranking[0]
    close = [
        row["l2"]
        for row in result.ranking
        if row["validation_loss"] <= best["validation_loss"] + best["standard_error"]
    ]
    assert result.l2 == max(close) > best["l2"]
    loud = sj.cross_validate(X * [1, 1, 1, 1e4], Y, folds=FOLDS)
    assert loud.l2 < 1
    exact = sj.cross_validate(
        X, X @ [1, 2, 3, 4], loss="squared", folds=FOLDS
    )  # Weaker is always better.
    assert (len(exact.ranking), exact.on_edge) == (13 + 3 * 4, ["l2"])


@pytest.mark.slow
@pytest.mark.parametrize("refit", [True, False])
def test_a_fixed_validation_split_with_and_without_refitting(refit):
    validation = classes(1)
    result = sj.cross_validate(X, Y, l2=[0.01, 0.1], validation=validation, refit=refit, tol=1e-12)
    expected = {l2: objective(peer(X, Y, 0, l2), *validation) for l2 in (0.01, 0.1)}
    assert {row["l2"]: row["validation_loss"] for row in result.ranking} == pytest.approx(expected)
    final = (np.vstack([X, validation[0]]), np.r_[Y, validation[1]]) if refit else (X, Y)
    np.testing.assert_allclose(result.model.coef, peer(*final, 0, result.l2).coef_, atol=1e-6)


@given(st.lists(st.integers(0, 3), min_size=12, max_size=80), st.integers(2, 5), st.integers(0, 99))
def test_folds_are_stratified_and_keep_groups_whole(labels, count, seed):
    y = np.sort(labels)
    cases, groups = np.ones(len(y)), np.arange(len(y)) // 2
    by_row, grouped = (splits.folds(cases, count, y, own, seed) for own in (None, groups))
    for label in np.unique(y[by_row.any(axis=0)]):
        assert np.ptp(by_row[:, y == label].sum(axis=1)) <= 1
    assert all(np.ptp(grouped[:, groups == group], axis=1).max() == 0 for group in groups)
    assert all(set(y[scored == 0]) == set(y) for scored in (*by_row, *grouped))
    assert set(y[splits.holdout(cases, 0.4, y, None, seed) == 0]) == set(y)


def test_a_users_fold_that_lacks_a_class_still_converges():
    train = np.flatnonzero(Y != 2)
    result = sj.cross_validate(X, Y, l2=0.02, folds=[(train, train)])
    assert result.trials[0]["status"] == "converged"
    assert result.trials[0]["objective"] == pytest.approx(
        objective(peer(X[train], Y[train], 0, 0.01), X[train], Y[train], 0, 0.01), rel=1e-6
    )
