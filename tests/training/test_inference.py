"""Standard errors of each kind against statsmodels, and baselines on the terms of their scores."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import softmax_jax as sj
from tests.samples import classes, numbers

X, Y = classes(k=2)
A, NUMBERS = sm.add_constant(X), numbers()[1]
FRACTIONS = np.random.default_rng(0).uniform(0.5, 3, 60)
COUNTS, CLINICS = 1 + np.arange(60) % 4, np.arange(60) % 12
pytestmark = pytest.mark.filterwarnings("ignore:cov_type not fully supported")


def column(result, key="standard_error"):
    return [row.get(key) for row in result.coefficients()]


def logistic(**options):
    return sj.fit(X, Y, l2=0, tol=1e-12, **options)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_fractional_weights_get_sandwich_errors_in_any_unit(unit):
    right = sm.GLM(Y, A, sm.families.Binomial(), var_weights=FRACTIONS).fit(cov_type="HC0")
    result = logistic(weights=unit * FRACTIONS)
    np.testing.assert_allclose(column(result), right.bse, rtol=1e-6)
    assert {result.standard_errors, *column(result, "errors")} == {"sandwich"}
    least_squares = sj.fit(X, NUMBERS, loss="squared", weights=unit * FRACTIONS)
    right = sm.WLS(NUMBERS, A, FRACTIONS).fit(cov_type="HC0", use_t=True)
    np.testing.assert_allclose(column(least_squares, "p_value"), right.pvalues, rtol=1e-6)


def test_class_weights_get_sandwich_errors():
    right = sm.GLM(Y, A, sm.families.Binomial(), var_weights=1 + 4 * Y).fit(cov_type="HC0")
    np.testing.assert_allclose(column(logistic(class_weight={1: 5})), right.bse, rtol=1e-6)


def test_whole_weights_get_no_errors_until_their_kind_is_known():
    unknown = logistic(weights=COUNTS)
    assert set(column(unknown)) == {None}
    assert "weight_kind=" in unknown.notes[0]
    sampled = sm.GLM(Y, A, sm.families.Binomial(), var_weights=COUNTS).fit(cov_type="HC0")
    found = logistic(weights=COUNTS, weight_kind="sampling")
    np.testing.assert_allclose(column(found), sampled.bse, rtol=1e-6)
    assert logistic(weights=1.0 * (COUNTS > 1)).standard_errors == "classical"


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"class_weight": "balanced"}, {"groups": CLINICS}, {"loss": "squared"}], ids=str
)
def test_counts_equal_repeated_rows(options):
    rows = np.repeat(np.arange(60), COUNTS)
    counted = logistic(weights=COUNTS, weight_kind="counts", **options)
    options = {k: v[rows] if k == "groups" else v for k, v in options.items()}
    repeated = sj.fit(X[rows], Y[rows], l2=0, tol=1e-12, **options)
    np.testing.assert_allclose(column(counted, "p_value"), column(repeated, "p_value"), rtol=1e-6)


def test_groups_get_clustered_errors():
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": CLINICS}, "use_t": True}
    result, right = logistic(groups=CLINICS), sm.Logit(Y, A).fit(disp=0, **clustered)
    np.testing.assert_allclose(column(result), right.bse, rtol=1e-6)
    assert result.standard_errors == "clustered"
    assert "only 12 groups" in result.notes[0]
    result = sj.fit(X, NUMBERS, loss="squared", groups=CLINICS, weights=FRACTIONS)
    right = sm.WLS(NUMBERS, A, FRACTIONS).fit(**clustered)
    np.testing.assert_allclose(column(result, "p_value"), right.pvalues, rtol=1e-6)
    assert set(column(logistic(groups=np.zeros(60)))) == {None}


@pytest.mark.slow
def test_softmax_gets_sandwich_errors_against_its_reference_class():
    y = classes()[1]
    result = sj.fit(X, y, l2=0, tol=1e-12, weights=np.full(60, 0.5))
    right = sm.MNLogit(y, A).fit(disp=0, cov_type="HC0")
    np.testing.assert_allclose(column(result), right.bse.ravel("F"), rtol=1e-6)


def test_the_table_names_its_kind_wherever_it_is_shown(cli, tmp_path):
    pd.DataFrame(X, columns=list("abcd")).assign(y=Y, n=COUNTS).to_csv("t.csv", index=False)
    options = "--target y --l2 0 --weight n --weight-kind sampling --out run"
    assert "with sandwich standard errors" in cli("fit", "t.csv", *options.split()).stdout
    assert "with sandwich standard errors" in (tmp_path / "run/report.html").read_text()
    assert set(pd.read_csv("run/coefficients.csv")["errors"]) == {"sandwich"}


@pytest.mark.slow
@pytest.mark.parametrize("with_gaps", ["a", "site"])
def test_no_p_value_comes_from_a_stand_in_for_a_gap(with_gaps):
    table = pd.DataFrame({"a": X[:, 0], "site": np.array(list("pqr"))[np.arange(60) % 3], "y": Y})
    table.loc[10:19, with_gaps] = None
    for gaps in (None, "flag") if with_gaps == "a" else (None,):
        result = sj.fit(table, target="y", l2=0, gaps=gaps)
        assert set(column(result, "p_value")) == {None}
        assert "gaps='drop'" in result.notes[-1]
    right = sm.formula.logit("y ~ a + site", table).fit(disp=0).pvalues.iloc[[0, 3, 1, 2]]
    complete = sj.fit(table, target="y", l2=0, gaps="drop", tol=1e-12)
    np.testing.assert_allclose(column(complete, "p_value"), right, rtol=1e-6)


def test_a_baseline_is_weighted_as_its_score_is(cli):
    weights = FRACTIONS * (1 + 49 * Y)
    trained = sj.fit(X, Y, class_weight={1: 50}, weights=FRACTIONS)
    wrong = trained.model.predict(X) != Y
    assert trained.train_error == pytest.approx(np.average(wrong, weights=weights))
    assert trained.baseline_error == pytest.approx(np.average(Y == 0, weights=weights))
    tested = sj.fit(X, Y, class_weight={1: 50}, test=(X, Y))
    assert tested.test_error == pytest.approx(np.mean(tested.model.predict(X) != Y))
    assert tested.baseline_error == pytest.approx(min(Y.mean(), 1 - Y.mean()))
    np.savez("data.npz", X=X, y=Y, weights=FRACTIONS)
    assert "(error of the majority class: " in cli("fit", "data.npz").stdout


def test_a_model_of_complete_rows_is_scored_on_complete_rows_and_predicts_all():
    table = pd.DataFrame(X, columns=list("abcd")).assign(y=Y)
    model = sj.fit(table, target="y", gaps="drop").model
    table.loc[:9, "a"] = np.nan
    assert (sj.evaluate(model, table)["rows"], len(model.predict(table))) == (50, 60)
    with pytest.raises(sj.InputError, match="Every row gets a prediction"):
        model.predict(table, gaps="drop")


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

    X, Y = classes(k=3)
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
