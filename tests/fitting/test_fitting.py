"""Published optima, and inputs that other tools have got wrong."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning

import softmax_jax as sj
from tests.samples import classes, objective, peer

X, Y = classes()
Classifier, Regressor = sj.SoftmaxClassifier, sj.LinearRegressor


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "optimum"),
    [
        ("breast_cancer", 0.0945423747),
        ("wine", 0.0622357199),
        ("iris", 0.1925754440),
        ("digits", 0.0094782149),
    ],
)
def test_raw_columns_reach_the_published_optimum(name, optimum):
    A, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    model = Classifier().fit(A, y)
    assert model.status_ == "converged"
    assert objective(model, A, y, l2=1 / len(y)) == pytest.approx(optimum, rel=1e-6)
    assert model.objective_ - model.gap_ <= optimum + 1e-10


@pytest.mark.slow
def test_mnist_reaches_its_optimum_in_float32(shared, reference):
    result, expected = sj.fit(shared / "mnist"), reference["optimum_l2_1_over_m_images"]["mnist"]
    assert (result.status, result.gap_kind) == ("converged", "duality gap")
    assert result.objective - result.gap <= expected["objective"] <= result.objective + 1e-10
    assert result.test_error == pytest.approx(expected["test_error"], abs=2e-4)
    assert result.passes < 50


@pytest.mark.slow
def test_tables_give_their_published_values(shared, reference):
    def fit(name, **options):
        return sj.fit(shared / "tables" / name, standardize=False, **options)

    plain = reference["optimum_l2_1_over_m"]
    assert fit("heart_scale.svm").objective == pytest.approx(plain["heart_scale.svm"], rel=1e-6)
    assert fit("spam.csv", target="spam", drop="test").objective == pytest.approx(
        plain["spam.csv, all rows, without the column test"], rel=1e-6
    )
    sparse, expected = (
        fit("spam.csv", target="spam", drop="test", l1=0.001),
        reference["spam_l1_0.001"],
    )
    assert (sparse.objective, sparse.non_zero) == (
        pytest.approx(expected["objective"], rel=1e-6),
        expected["non_zero"],
    )
    vowel, expected = fit("vowel.csv", target="y", split="is_train=0", l2=0), reference["vowel"]
    assert {key: vowel.summary[key] for key in expected["no_penalty"]} == pytest.approx(
        expected["no_penalty"], rel=1e-6
    )
    assert (vowel.status, vowel.gap_kind) == ("converged", "duality gap")
    assert fit("vowel.csv", target="y", split="is_train=0", l1=0.01).objective == pytest.approx(
        expected["l1_0.01"]["objective"], rel=1e-6
    )


@pytest.mark.slow
def test_prostate_gives_least_squares_and_the_lasso(shared, reference):
    table, expected = pd.read_csv(shared / "tables/prostate.csv"), reference["prostate"]
    A, train = table[expected["order"][1:]], table["train"] == "T"
    A, y = (A - A.mean()) / A.std(), table["lpsa"]
    for key, model in (("least_squares", Regressor()), ("l1_0.1", Regressor(l1=0.1, tol=1e-12))):
        model.fit(A[train], y[train])
        np.testing.assert_allclose([model.intercept_, *model.coef_], expected[key], atol=2e-6)
    assert np.mean(
        (Regressor().fit(A[train], y[train]).predict(A[~train]) - y[~train]) ** 2
    ) == pytest.approx(expected["least_squares_test_mse"])


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("scale", [1e6, 1e14])
def test_huge_and_offset_columns_need_no_help(scale, solver):
    factors = np.array([1, 1, 1, scale])
    ordinary = Classifier(penalty_factors=[1, 1, 1, 0], tol=1e-12).fit(X, Y)
    extreme = Classifier(solver=solver).fit(X * factors + [1e9, 0, 0, 0], Y)
    assert extreme.status_ == "converged"
    assert extreme.objective_ == pytest.approx(ordinary.objective_, rel=1e-6)


@pytest.mark.slow
def test_an_unpenalised_feature_has_no_slope_left():
    model = Classifier(l1=0.5, penalty_factors=[0, 1, 1, 1], tol=1e-12).fit(X, Y)
    alone = sm.MNLogit(Y, sm.add_constant(X[:, 0])).fit(disp=0, tol=1e-12)
    assert not model.coef_[:, 1:].any()
    np.testing.assert_allclose(model.predict_proba(X), alone.predict(), atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_a_smaller_tol_gives_a_smaller_gap_or_stalls(solver):
    for tol in (1e-3, 1e-8, 1e-13):
        model = Classifier(solver=solver, tol=tol).fit(X, Y)
        assert model.status_ == "converged"
        assert model.gap_ <= tol * model.objective_
    with pytest.warns(ConvergenceWarning, match="stalled"):
        assert Classifier(solver=solver, tol=1e-18).fit(X, Y).status_ == "stalled"
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert Classifier(solver=solver, max_iter=2).fit(X, Y).status_ == "max_iterations"


def test_a_huge_penalty_leaves_the_intercept_free():
    model = Classifier(l2=1e8, tol=1e-12).fit(X, np.arange(60) % 10 < 7)
    assert round(model.intercept_[0], 6) == 0.847298


@pytest.mark.slow
def test_two_column_softmax_is_logistic_regression():
    two, one = Classifier(l2=0.2, loss="softmax", tol=1e-13), Classifier(l2=0.1, tol=1e-13)
    np.testing.assert_allclose(
        two.fit(X, Y > 0).predict_proba(X), one.fit(X, Y > 0).predict_proba(X), atol=1e-8
    )
    assert (len(two.coef_), len(one.coef_)) == (2, 1)


def test_a_warm_start_ends_at_the_cold_optimum():
    warm = (
        Classifier(l2=1.0, warm_start=True, tol=1e-12)
        .fit(X + 3, Y)
        .set_params(l2=0.01)
        .fit(X + 3, Y)
    )
    np.testing.assert_allclose(warm.coef_, peer(X + 3, Y, 0, 0.01).coef_, atol=1e-6)
    assert warm.intercept_.sum() == pytest.approx(0, abs=1e-12)
    assert warm.fit(X + 3, Y).n_iter_ <= 2


def test_weights_equal_repeated_rows_and_class_weights_multiply_in():
    counts = np.tile([3, 0, 0, 1], 15)
    weighted = Classifier(standardize=True, class_weight="balanced", tol=1e-12).fit(X, Y, counts)
    A, y = np.repeat(X, counts, axis=0), np.repeat(Y, counts)
    repeated = Classifier(standardize=True, tol=1e-12).fit(A, y, (20 / np.bincount(y))[y])
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=1e-7)
    assert Classifier().fit(X, Y, np.full(60, 1 / 60)).l2_ == pytest.approx(1 / 60)


@pytest.mark.slow
def test_label_distributions_and_several_labels():
    soft = sj.fit(X, 0.8 * np.eye(3)[Y] + 0.2 * np.eye(3)[Y - 1], l2=0.02, tol=1e-12).model
    stacked = peer(np.vstack([X, X]), np.r_[Y, (Y - 1) % 3], 0, 0.02, np.repeat([0.8, 0.2], 60))
    np.testing.assert_allclose(soft.coef, stacked.coef_, atol=1e-6)
    labels = np.column_stack([Y == 0, Y < 2]).astype(int)
    several = Classifier(l2=0.02, tol=1e-12).fit(X, labels)
    np.testing.assert_allclose(
        several.coef_, [peer(X, y, 0, 0.02).coef_[0] for y in labels.T], atol=1e-6
    )


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (np.zeros(60), "only one class"),
        (np.where(Y, Y, np.nan), "missing label"),
        (1000 + np.arange(60), "like an ID"),
        (X[:, 0], "continuous"),
        (Y[1:], "60 rows but 59 labels"),
    ],
)
def test_a_bad_target_is_named_early(y, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.fit(X, y)


@pytest.mark.slow
@pytest.mark.parametrize("l2", [0, 0.02])
@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 3, 60)])
def test_constant_and_repeated_columns_change_nothing(l2, weights):
    def probabilities(A):
        return Classifier(l2=l2, standardize=True, tol=1e-12).fit(A, Y, weights).predict_proba(A)

    np.testing.assert_allclose(
        probabilities(np.c_[X, np.full(60, 0.1)]), probabilities(X), atol=1e-7
    )
    twice = probabilities(np.c_[X, X[:, 0]])
    assert np.isfinite(twice).all()
    assert l2 or np.allclose(twice, probabilities(X), atol=1e-7)


def test_two_features_in_a_file_get_a_decision_boundary(tmp_path):
    np.save(tmp_path / "X.npy", X[:, :2])
    assert "decision_boundary" in sj.figures(sj.fit(tmp_path / "X.npy", Y))
