"""A search chooses what the rows favour, whatever their units, origins and folds."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as peer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import softmax_jax as sj
from softmax_jax.data.features import polynomial
from tests.samples import classes, numbers, objective

X, Y = classes(k=2)
ROWS = np.arange(60)
THIRDS = [(i != ROWS % 3, i == ROWS % 3) for i in range(3)]
LABELS = np.c_[X[:, 0] + X[:, 1] > 0, np.random.default_rng(1).random((60, 2)) < 0.5] * 1


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["f1", "auc"])
def test_folds_of_one_class_are_scored_together(metric):
    sites = 2 * Y + ROWS % 2
    result = sj.cross_validate(X, Y, groups=sites, folds=4, metric=metric, l2=[0.01, 100])
    model = LogisticRegression(C=1 / (0.01 * 45))
    guess = cross_val_predict(model, X, Y, groups=sites, cv=LeaveOneGroupOut())
    assert result.cv_standard_error > 0
    if metric == "f1":
        assert result.l2 == 0.01
        assert result.cv_score == pytest.approx(peer.f1_score(Y, guess), abs=0.02)
    else:
        assert result.cv_score == pytest.approx(result.out_of_fold_auc)
        assert result.cv_score > 0.85


@pytest.mark.parametrize("run", [sj.sweep, sj.cross_validate])
def test_validation_rows_of_one_class_cannot_rank_by_f1(run):
    with pytest.raises(sj.InputError, match="all of one class"):
        run(X, Y, validation=(X[Y == 0], Y[Y == 0]), metric="f1")


@pytest.mark.slow
@pytest.mark.parametrize(("term", "rule"), [("l2", "best"), ("l1", "1se")])
def test_each_label_gets_the_model_that_it_would_get_alone(term, rule, tmp_path):
    grid = {term: [1, 0.1, 0.01, 0.001], "folds": THIRDS, "rule": rule, "tol": 1e-10}
    result = sj.cross_validate(X, LABELS, out=tmp_path, report=False, **grid)
    alone = [sj.cross_validate(X, y, **grid) for y in LABELS.T]
    strengths = [own.summary[term] for own in alone]
    assert result.summary[term] == strengths == [row[term] for row in result.penalties]
    assert len(set(strengths)) > 1
    np.testing.assert_allclose(result.model.coef, [own.model.coef[0] for own in alone], atol=1e-4)
    assert result.cv_score == pytest.approx(sum(own.cv_score for own in alone), rel=1e-4)
    each = zip(alone, LABELS.T, strengths, strict=True)
    optimum = sum(objective(own.model, X, y, **{term: strength}) for own, y, strength in each)
    assert result.objective == pytest.approx(optimum, rel=1e-9)
    assert result.status == "converged"
    assert result.gap <= 1e-10 * result.objective
    first = [
        [row[key] for row in own.out_of_fold()]
        for own, key in ((result, "p(y0)"), (alone[0], "p(1)"))
    ]
    np.testing.assert_allclose(*first, atol=1e-4)
    assert sj.load_run(tmp_path).penalties == result.penalties


@pytest.mark.slow
def test_a_rare_label_is_spread_over_the_folds_or_takes_the_common_penalty():
    rare = X[:, 2] >= np.sort(X[:, 2])[-3]
    y, grid = np.c_[LABELS[:, :2], rare], {"l2": [10, 0.01], "folds": 3}
    spread = sj.cross_validate(X, y, **grid)
    assert {row["fold"] for row in spread.out_of_fold() if row["observed y2"]} == {0, 1, 2}
    together = sj.cross_validate(X, y, groups=np.where(rare, 0, ROWS), **grid)
    assert together.l2 == [0.01, 10, together.best["l2"]]
    assert any("label 'y2'" in note for note in together.notes)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_automatic_grids_follow_the_scale_of_the_target(loss):
    A, y = numbers()
    y, grid = (y, {"l1_ratio": [0.2, 0.9]}) if loss == "squared" else (np.exp(y / 4), {})
    small, large = (
        sj.cross_validate(A, y * unit, loss=loss, count=6, rule="1se", tol=1e-10, **grid).model
        for unit in (1e-3, 1e6)
    )
    np.testing.assert_allclose(large.predict(A), 1e9 * small.predict(A), rtol=1e-3)


def test_a_penalised_polynomial_is_that_of_centred_columns():
    table = pd.DataFrame(X[:, :2] * [10, 1] + [2000, -300], columns=["year", "level"])
    steps = StandardScaler(), PolynomialFeatures(2, include_bias=False), StandardScaler()
    right = make_pipeline(*steps, LogisticRegression(tol=1e-12)).fit(table, Y).predict_proba(table)
    model = sj.fit(table[["level", "year"]], Y, degree=2, tol=1e-12).model
    np.testing.assert_allclose(model.predict_proba(table), right, atol=1e-5)
    restarted = sj.fit(table[["level", "year"]], Y, degree=2, tol=1e-12, start=model)
    np.testing.assert_allclose(restarted.model.predict_proba(table), right, atol=1e-5)
    assert restarted.iterations <= 2


@pytest.mark.slow
def test_a_polynomial_shrinks_towards_its_centre_and_weights_count_as_rows():
    A, counts = X[:, :2] + 50, 1 + ROWS % 3
    model = sj.fit(A, Y, degree=2, weights=counts, tol=1e-12).model
    repeated = sj.fit(np.repeat(A, counts, 0), np.repeat(Y, counts), degree=2, tol=1e-12).model
    np.testing.assert_allclose(model.outputs(A), repeated.outputs(A), atol=1e-5)
    held = sj.fit(A, 1 - Y, degree=2, centre=model, l2=1e9).model
    np.testing.assert_allclose(held.coef, model.coef, rtol=1e-4)


@pytest.mark.parametrize("pair", [["no", "yes"], [0, 1], [1.0, 2.0]])
def test_a_column_of_two_values_has_products_but_no_powers(pair):
    table = pd.DataFrame({"a": X[:, 0], "b": np.array(pair, object)[ROWS % 2]})
    table.loc[0, "b"] = None
    names = sj.fit(table, Y, degree=3).model.features.names
    assert [name.removesuffix("=yes") for name in names] == ["a", "b", "a^2", "a*b", "a^3", "a^2*b"]


@pytest.mark.parametrize("two_valued", [(), (0,), (1, 3), (0, 1, 2, 3)])
def test_terms_are_counted_without_being_made(two_valued):
    for degree in range(1, 6):
        terms = polynomial.terms(4, degree, two_valued)
        assert len(set(terms)) == polynomial.count(4, degree, len(two_valued))
