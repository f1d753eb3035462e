"""Published optima, and inputs that other tools have got wrong."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression

import softmax_jax as sj
from softmax_jax.data.moments import moments
from tests.samples import classes, numbers, objective, peer

X, Y = classes()
Classifier, Regressor = sj.SoftmaxClassifier, sj.LinearRegressor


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


def test_heart_gives_the_published_coefficient_table(cli, shared, reference):
    expected = reference["heart_no_penalty"]
    features = "sbp,tobacco,ldl,famhist,obesity,alcohol,age"
    result = cli(
        "fit",
        shared / "tables/heart.csv",
        "--target",
        "chd",
        "--features",
        features,
        "--l2",
        0,
        "--json",
    )
    found = {
        row["term"]: [row["coefficient"], row["standard_error"]] for row in result["coefficients"]
    }
    assert result["objective"] == pytest.approx(expected["objective"], rel=1e-9)
    assert found == {
        term: pytest.approx(pair, abs=2e-5 if term == "intercept" else 5e-6)
        for term, pair in expected["coefficient_and_standard_error"].items()
    }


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


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("scale", [1e6, 1e14])
def test_huge_and_offset_columns_need_no_help(scale, solver):
    factors = np.array([1, 1, 1, scale])
    tame = Classifier(penalty_factors=[1, 1, 1, 0], tol=1e-12).fit(X, Y)
    wild = Classifier(solver=solver).fit(X * factors + [1e9, 0, 0, 0], Y)
    assert wild.status_ == "converged"
    assert wild.objective_ == pytest.approx(tame.objective_, rel=1e-6)


def test_an_unpenalised_feature_has_no_slope_left():
    model = Classifier(l1=0.5, penalty_factors=[0, 1, 1, 1], tol=1e-12).fit(X, Y)
    alone = sm.MNLogit(Y, sm.add_constant(X[:, 0])).fit(disp=0, tol=1e-12)
    assert not model.coef_[:, 1:].any()
    np.testing.assert_allclose(model.predict_proba(X), alone.predict(), atol=1e-7)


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
def test_separation_is_detected_and_gets_no_p_values():
    quasi = np.column_stack([X[:, :3], np.arange(60) == 7])
    for A, y in (
        (np.c_[[1, 2, 3, 4]], [0, 0, 1, 1]),
        datasets.load_iris(return_X_y=True),
        (quasi, Y),
    ):
        result = sj.fit(A, y, l2=0)
        assert result.status == "separable"
        assert "Add a penalty" in result.notes[0]
        assert "p_value" not in result.coefficients()[0]
    assert sj.fit(np.c_[[1, 2, 3, 4]], [0, 1, 0, 1], l2=0).status == "converged"
    assert sj.fit(np.c_[[1, 2, 2, 4]], [0, 0, 1, 1], l2=0).status == "separable"


def test_a_huge_penalty_leaves_the_intercept_free():
    model = Classifier(l2=1e8, tol=1e-12).fit(X, np.arange(60) % 10 < 7)
    assert round(model.intercept_[0], 6) == 0.847298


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
    "names", [(-1, 1), (False, True), (1, 2, 3), (10, 50, 20), ("b", "=a", "c")]
)
def test_predictions_come_in_the_users_labels(names, tmp_path):
    y = np.array(names)[X[:, : len(names)].argmax(axis=1)]
    sj.fit(X, y, l2=1e-4).model.save(tmp_path / "model.npz")
    predicted = sj.load_model(tmp_path / "model.npz").predict(X)
    assert predicted.dtype.kind == y.dtype.kind
    assert np.mean(predicted == y) > 0.95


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


def test_moments_of_a_million_float32_rows():
    column = np.random.default_rng(0).normal(1000, 0.5, (10**6, 1)).astype(np.float32)
    np.testing.assert_allclose(
        np.ravel(moments(column, None)),
        [column.astype(float).mean(), column.astype(float).std()],
        rtol=1e-12,
    )


def test_standard_errors_match_statsmodels_and_aliases_are_named():
    def columns(result):
        return np.array(
            [
                [row[key] for key in ("coefficient", "standard_error", "p_value", "ci_low")]
                for row in result.inference
            ],
            float,
        )

    def expected(fit):
        low = np.asarray(fit.conf_int())[..., 0].ravel()
        return np.column_stack(
            [*(np.ravel(part, "F") for part in (fit.params, fit.bse, fit.pvalues)), low]
        )

    A = X * [1, 10, 100, 1000] + 5
    np.testing.assert_allclose(
        columns(sj.fit(A, Y, l2=0)),
        expected(sm.MNLogit(Y, sm.add_constant(A)).fit(disp=0)),
        rtol=1e-5,
    )
    y = numbers()[1]
    aliased = sj.fit(np.c_[A, A[:, 0] - 2 * A[:, 2]], y, loss="squared")
    np.testing.assert_allclose(
        columns(aliased)[:5], expected(sm.OLS(y, sm.add_constant(A)).fit()), rtol=1e-7
    )
    assert aliased.notes == [
        "'x4' is an exact combination of x0, x2, so its coefficient is set to 0."
    ]
    assert aliased.inference[5]["p_value"] is None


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
