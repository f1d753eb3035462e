"""Standard errors of each kind against statsmodels, and baselines on the terms of their scores."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel

import softmax_jax as sj
from softmax_jax.fitting.inference import sandwich
from tests.samples import classes, corrected_sandwich, numbers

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
    right = corrected_sandwich(A, Y, "Binomial", FRACTIONS)
    result = logistic(weights=unit * FRACTIONS)
    np.testing.assert_allclose(column(result), right, rtol=1e-6)
    assert {result.standard_errors, *column(result, "errors")} == {"sandwich"}
    least_squares = sj.fit(X, NUMBERS, loss="squared", weights=unit * FRACTIONS)
    right = sm.WLS(NUMBERS, A, FRACTIONS).fit(cov_type="HC2")
    np.testing.assert_allclose(column(least_squares), right.bse, rtol=1e-6)
    tails = scipy.stats.t.sf(abs(right.tvalues), column(least_squares, "df"))
    np.testing.assert_allclose(column(least_squares, "p_value"), 2 * tails, rtol=1e-6)


def test_class_weights_get_sandwich_errors():
    right = corrected_sandwich(A, Y, "Binomial", 1 + 4 * Y)
    np.testing.assert_allclose(column(logistic(class_weight={1: 5})), right, rtol=1e-6)


def test_whole_weights_get_no_errors_until_their_kind_is_known():
    unknown = logistic(weights=COUNTS)
    assert set(column(unknown)) == {None}
    assert "weight_kind=" in unknown.notes[0]
    sampled = corrected_sandwich(A, Y, "Binomial", COUNTS)
    found = logistic(weights=COUNTS, weight_kind="sampling")
    np.testing.assert_allclose(column(found), sampled, rtol=1e-6)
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
    result, right = logistic(groups=CLINICS), corrected_sandwich(A, Y, "Binomial", groups=CLINICS)
    np.testing.assert_allclose(column(result), right, rtol=1e-6)
    assert result.standard_errors == "clustered"
    uneven = np.sqrt(np.arange(60)).astype(int)
    result = sj.fit(X, NUMBERS, loss="squared", groups=uneven, weights=FRACTIONS)
    right = corrected_sandwich(A, NUMBERS, weights=FRACTIONS, groups=uneven)
    np.testing.assert_allclose(column(result), right, rtol=1e-6)
    assert set(column(logistic(groups=np.zeros(60)))) == {None}


def test_a_group_too_large_for_one_block_gets_the_same_errors(monkeypatch):
    monkeypatch.setattr(sandwich, "BLOCK_CELLS", 15)
    result = sj.fit(X, NUMBERS, loss="squared", groups=CLINICS // 2)
    right = corrected_sandwich(A, NUMBERS, groups=CLINICS // 2)
    np.testing.assert_allclose(column(result), right, rtol=1e-6)


def test_a_balanced_design_gives_the_t_test_of_the_groups_means():
    result = sj.fit((CLINICS < 6)[:, None], NUMBERS, loss="squared", groups=CLINICS)
    means = np.bincount(CLINICS, NUMBERS) / 5
    assert result.inference[1]["t"] == pytest.approx(scipy.stats.ttest_ind(means[:6], means[6:])[0])
    assert result.inference[1]["df"] == pytest.approx(11)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["softmax", "ordinal"])
def test_sandwich_errors_of_several_classes_are_those_of_statsmodels_on_many_rows(loss):
    X, y = classes(rows=3000)
    result = sj.fit(X, y, loss=loss, l2=0, tol=1e-12, weights=np.full(3000, 0.5))
    if loss == "softmax":
        right = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0, cov_type="HC0").bse.ravel("F")
    else:
        peer = OrderedModel(y, X, distr="logit").fit(method="newton", disp=0, cov_type="HC0")
        right = peer.bse[:4]
    np.testing.assert_allclose(column(result)[-len(right) :], right, rtol=5e-3)


@pytest.mark.parametrize(
    ("options", "alone"),
    [({"groups": CLINICS}, CLINICS == 3), ({"weights": FRACTIONS}, np.arange(60) == 3)],
    ids=["group", "row"],
)
def test_only_a_term_that_rests_on_one_unit_has_no_p_value(options, alone):
    result = sj.fit(np.c_[X[:, :3], alone], NUMBERS, loss="squared", **options)
    assert [p is None for p in column(result, "p_value")] == [False] * 4 + [True]
    assert "rests on a single" in result.notes[0]
    assert "'x3'" in result.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("y", "options"),
    [
        (np.arange(60) == 0, {"weights": FRACTIONS}),
        (np.isin(np.arange(60), [0, 12, 24]), {"groups": CLINICS}),
        (40 * (np.arange(60) == 0), {"loss": "poisson"}),
    ],
    ids=["one event", "one group", "one count"],
)
def test_events_in_one_unit_give_no_p_values(y, options):
    x = np.cos(np.arange(60) + 1.0)[:, None]
    result = sj.fit(x, y, l2=0, **options)
    assert (result.status, column(result, "p_value")) == ("converged", [None, None])


def test_few_events_limit_the_degrees_of_freedom():
    result = sj.fit(X[:, :1], np.arange(60) % 20 == 0, l2=0, weight_kind="sampling")
    assert column(result, "df") == pytest.approx([2, 2])


@pytest.mark.slow
def test_the_effects_of_the_groups_themselves_have_no_p_values():
    table = pd.DataFrame({"a": X[:, 0], "clinic": np.array(list("pqrstuvwxyzo"))[CLINICS]})
    result = sj.fit(table, NUMBERS, loss="squared", groups=CLINICS)
    assert [row["term"] for row in result.inference if row["p_value"]] == ["a"]


@pytest.mark.parametrize(
    ("y", "reason", "r2"),
    [(np.full(60, 1e6 / 7), "constant", None), (X[:, 0] / 3 + 9, "exactly", 1)],
)
def test_without_noise_there_are_no_p_values(y, reason, r2):
    result = sj.fit(X, y, loss="squared")
    assert (result.inference, result.likelihood_ratio_p) == ([], None)
    assert result.r2 == pytest.approx(r2)
    assert reason in result.notes[0]
    assert sj.evaluate(result.model, X, y)["r2"] == pytest.approx(r2)


def test_a_model_that_a_search_chose_has_no_p_values():
    chosen, fixed = (sj.cross_validate(X, NUMBERS, loss="squared", l2=l2) for l2 in ([0, 9], 0))
    assert (chosen.l2, chosen.inference, len(fixed.inference)) == (0, [], 5)
    assert any("the same rows chose this model" in note for note in chosen.notes)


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
    assert "(error of the majority class: " in cli("fit", "data.npz", "--no-report").stdout


def test_a_model_of_complete_rows_is_scored_on_complete_rows_and_predicts_all():
    table = pd.DataFrame(X, columns=list("abcd")).assign(y=Y)
    model = sj.fit(table, target="y", gaps="drop").model
    table.loc[:9, "a"] = np.nan
    assert (sj.evaluate(model, table)["rows"], len(model.predict(table))) == (50, 60)
    with pytest.raises(sj.InputError, match="Every row gets a prediction"):
        model.predict(table, gaps="drop")


@pytest.mark.slow
def test_heart_gives_the_published_coefficient_table(cli, shared, reference):
    expected = reference["heart_no_penalty"]
    features = "sbp,tobacco,ldl,famhist,obesity,alcohol,age"
    flags = f"--target chd --features {features} --l2 0 --no-report --json"
    result = cli("fit", shared / "tables/heart.csv", *flags.split())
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
