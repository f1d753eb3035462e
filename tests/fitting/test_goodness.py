"""The table for a paper, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

import softmax_jax as sj
from tests.samples import classes, customers, numbers

TABLE = customers()
X, Y = classes()
WITH_ONES = sm.add_constant(X)
OFFSET = np.random.default_rng(3).normal(size=60) / 2
COUNTS = np.random.default_rng(4).poisson(np.exp(X[:, 0] / 2 + OFFSET))


@pytest.mark.slow
def test_odds_ratios_for_the_chosen_class_and_reference_levels(cli):
    TABLE.to_csv("t.csv", index=False)
    choices = "--positive", "NO", "--reference", "plan=pro", "--reference", "autopay=yes"
    saved = "--out", "run", "--no-report"
    shown = cli("fit", "t.csv", "--target", "left", "--l2", 0, *choices, *saved).stdout
    formula = "y ~ C(autopay, Treatment('yes')) + C(plan, Treatment('pro')) + spend + calls"
    peer = smf.logit(formula, TABLE.assign(y=1 * (TABLE.left == "no"))).fit(disp=0)
    table = pd.read_csv("run/coefficients.csv", index_col="term")
    table = table.loc[["intercept", "autopay=no", "plan=basic", "plan=plus", "spend", "calls"]]
    np.testing.assert_allclose(table.odds_ratio, np.exp(peer.params), rtol=1e-6)
    ends = table[["odds_ratio_low", "odds_ratio_high"]]
    np.testing.assert_allclose(ends, np.exp(peer.conf_int()), rtol=1e-6)
    result = sj.load_run("run")
    assert (result.positive, result.events) == ("no", np.sum(TABLE.left == "no"))
    found = result.log_likelihood, result.aic, result.mcfadden_r2, result.likelihood_ratio_p
    assert found == pytest.approx((peer.llf, peer.aic, peer.prsquared, peer.llr_pvalue), rel=1e-5)
    assert f"{result.events} in 600 rows" in shown
    assert "odds ratio" in shown


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares_has_t_and_an_f_test(intercept):
    X, y = numbers()
    result = sj.fit(X, y, loss="squared", intercept=intercept)
    peer = sm.OLS(y, sm.add_constant(X) if intercept else X).fit()
    np.testing.assert_allclose([row["t"] for row in result.inference], peer.tvalues)
    found = result.r2, result.adjusted_r2, result.log_likelihood, result.aic, result.f_statistic
    assert found == pytest.approx(
        (peer.rsquared, peer.rsquared_adj, peer.llf, peer.aic, peer.fvalue)
    )
    assert result.likelihood_ratio_p == pytest.approx(peer.f_pvalue, rel=1e-6, abs=0)


def glm(y, family, columns, **more):
    return sm.GLM(y, columns, getattr(sm.families, family)(), **more).fit(tol=1e-12)


TRIALS = 2 + np.arange(60) % 5
SUCCESSES = np.random.default_rng(5).binomial(TRIALS, 0.3 + 0.2 * (X[:, 0] > 0))
CASES = {
    "softmax": ({"y": Y}, lambda C: sm.MNLogit(Y, C).fit(disp=0, tol=1e-12)),
    "counts with an offset": (
        {"y": COUNTS, "loss": "poisson", "offset": OFFSET},
        lambda C: glm(COUNTS, "Poisson", C, offset=OFFSET),
    ),
    "logistic with an offset": (
        {"y": Y == 0, "offset": OFFSET},
        lambda C: glm(1.0 * (Y == 0), "Binomial", C, offset=OFFSET),
    ),
    "successes in trials": (
        {"y": SUCCESSES / TRIALS, "loss": "logistic", "weights": TRIALS, "weight_kind": "counts"},
        lambda C: glm(np.c_[SUCCESSES, TRIALS - SUCCESSES], "Binomial", C),
    ),
    "repeated rows": (
        {"y": Y == 0, "weights": TRIALS, "weight_kind": "counts"},
        lambda C: glm(np.repeat(1.0 * (Y == 0), TRIALS), "Binomial", np.repeat(C, TRIALS, 0)),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_likelihood_and_its_ratio(case):
    options, fitted = CASES[case]
    result, peer, null = sj.fit(X, l2=0, **options), fitted(WITH_ONES), fitted(WITH_ONES[:, :1])
    assert (result.log_likelihood, result.aic) == pytest.approx((peer.llf, peer.aic))
    assert result.likelihood_ratio == pytest.approx(2 * (peer.llf - null.llf))
    assert result.likelihood_ratio_df == np.size(peer.params) - np.size(null.params)


@pytest.mark.slow
def test_ordered_classes():
    result = sj.fit(X, Y, loss="ordinal", l2=0)
    peer = OrderedModel(Y, X, distr="logit").fit(method="bfgs", gtol=1e-9, disp=0)
    found = result.aic, result.mcfadden_r2, result.likelihood_ratio_p
    assert found == pytest.approx((peer.aic, peer.prsquared, peer.llr_pvalue), rel=1e-4)
    assert [row["odds_ratio"] is None for row in result.inference] == [True] * 2 + [False] * 4


def test_rows_that_are_not_independent_have_no_likelihood():
    result = sj.fit(X, Y == 0, l2=0, groups=np.arange(60) // 2)
    assert result.aic is result.likelihood_ratio_p is None


def test_a_reference_class_and_a_reference_under_a_penalty():
    by_plan = sj.fit(TABLE, target="plan", l2=0, reference={"plan": "pro"})
    assert {row["output"] for row in by_plan.inference} == {"basic", "plus"}
    names = sj.fit(TABLE, target="left", reference={"Plan": "plus"}).model.features.names
    assert [name for name in names if "plan" in name] == ["plan=basic", "plan=pro"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"positive": "maybe"}, "has 'no', 'yes'"),
        ({"reference": {"plan": "gold"}}, "'basic', 'plus', 'pro'"),
        ({"reference": {"calls": 1}}, "categorical="),
        ({"reference": {"site": "north"}}, "no column 'site'"),
        ({"reference": "plan"}, "a level for each"),
        ({"reference": {"left": "yes"}, "positive": "yes"}, "disagree"),
        ({"classes": ["yes", "no"], "positive": "yes"}, "disagree"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.fit(TABLE, target="left", **options)


@pytest.mark.slow
def test_a_lasso_prints_what_it_kept_and_its_path_ends_in_the_final_model(cli):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(60, 30))).add_prefix("gene")
    table.assign(y=table.gene7 - table.gene29 + random.normal(size=60)).to_csv("t.csv", index=False)
    options = "--loss", "squared", "--penalty", "l1", "--rule", "1se", "--count", 8, "--out", "run"
    shown = cli("cv", "t.csv", "--target", "y", "--no-report", *options).stdout
    result = sj.load_run("run")
    kept = {row["term"]: row["coefficient"] for row in result.coefficients(zeros=False)[1:]}
    assert {"gene7", "gene29"} <= kept.keys()
    assert f"{len(kept)} of 30 variables" in shown
    assert "gene0, gene1 … gene29 (30 columns)" in shown
    assert all(f"\n{name} " not in shown for name in set(table) - kept.keys())
    path = result.details["path"]
    effects = path["effects"][[l1 for l1, _ in path["strengths"]].index(result.l1)]
    drawn = {term: effect for term, effect in zip(path["terms"], effects, strict=True) if effect}
    assert drawn == pytest.approx({name: w * table[name].std(ddof=0) for name, w in kept.items()})


@pytest.mark.slow
def test_columns_that_stand_in_for_the_intercept_give_the_same_figures():
    for data, options in ((TABLE, {"target": "left"}), (WITH_ONES, {"y": Y})):
        usual, without = (sj.fit(data, l2=0, intercept=own, **options) for own in (True, False))
        assert without.mcfadden_r2 == pytest.approx(usual.mcfadden_r2)
        assert without.likelihood_ratio_df == usual.likelihood_ratio_df
