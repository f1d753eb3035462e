"""Poisson, ordinal, focal and smoothed losses and proportions, against statsmodels and SciPy."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score
from statsmodels.miscmodels.ordinal_model import OrderedModel

import softmax_jax as sj
from tests.parts import SVRG, counts_for
from tests.samples import classes, corrected_sandwich

X, Y = classes()
RANDOM = np.random.default_rng(3)
EXPOSURE = RANDOM.uniform(0.5, 20, 60)
COUNTS = counts_for(X)
RANKS = np.digitize(X @ [1, -0.5, 0, 0.3] + RANDOM.logistic(size=60), [-1, 0, 1.5])
LEVELS = ["none", "mild", "severe", "fatal"]
TABLE = pd.DataFrame(X, columns=list("abcd"))


def column(result, name):
    return np.array([row[name] for row in result.coefficients()])


def with_a_rare_rank():
    """Four of 300 rows have the middle one of five ordered classes."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(300, 3))
    return rows, np.digitize(rows[:, 0] + random.logistic(size=300), [-1, 0, 0.06, 1])


def assert_same_table(result, theirs):
    assert (result.status, result.gap_kind) == ("converged", "duality gap")
    np.testing.assert_allclose(column(result, "coefficient"), theirs.params, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(column(result, "standard_error"), theirs.bse, rtol=1e-5)


@pytest.mark.parametrize("scale", [1, 1e5])
def test_poisson_with_an_offset_matches_statsmodels(scale):
    offset = np.log(EXPOSURE)
    y = np.random.default_rng(0).poisson(scale * EXPOSURE * np.exp(0.3 * X[:, 0] - 1))
    result = sj.fit(X, y, loss="poisson", offset=offset, tol=1e-10)
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), offset=offset).fit(tol=1e-12)
    assert_same_table(result, theirs)
    np.testing.assert_allclose(result.model.predict(X, offset=offset), theirs.mu, rtol=1e-5)
    assert result.train_deviance == pytest.approx(theirs.deviance / 60, rel=1e-5)
    assert result.baseline_deviance == pytest.approx(theirs.null_deviance / 60, rel=1e-5)
    scores = sj.evaluate(result.model, X, y, offset=offset)
    assert scores["deviance"] == pytest.approx(mean_poisson_deviance(y, theirs.mu), rel=1e-5)


@pytest.mark.slow
def test_large_counts_are_fitted_to_a_small_share_of_their_standard_errors():
    y = np.random.default_rng(0).poisson(1e7 * np.exp(0.3 * X[:, 0]))
    result = sj.fit(X, y, loss="poisson", solver="lbfgs")
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit()
    assert (abs(column(result, "coefficient") - theirs.params) < 0.05 * theirs.bse).all()


def test_overdispersed_counts_get_sandwich_errors():
    result = sj.fit(X, COUNTS * 5, loss="poisson", tol=1e-10)
    right = corrected_sandwich(sm.add_constant(X), COUNTS * 5, "Poisson")
    np.testing.assert_allclose(column(result, "standard_error"), right, rtol=1e-5)
    assert (result.standard_errors, result.likelihood_ratio_p) == ("sandwich", None)
    assert "vary more" in result.notes[0]
    plain = sj.fit(X, COUNTS, loss="poisson")
    assert (plain.standard_errors, plain.notes) == ("classical", [])


def test_a_level_with_no_counts_has_no_optimum():
    site = np.array(["north", "south", "west"])[np.arange(60) % 3]
    result = sj.fit(
        TABLE.assign(site=site, n=COUNTS * (site != "west")), target="n", loss="poisson"
    )
    assert result.status == "separable"
    assert "site=west never has n above 0" in result.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "fista"])
def test_ordinal_matches_statsmodels(solver):
    model = OrderedModel(RANKS, X, distr="logit")
    theirs = model.fit(method="newton", disp=False)
    result = sj.fit(X, RANKS, loss="ordinal", l2=0, tol=1e-12, solver=solver)
    thresholds = model.transform_threshold_params(theirs.params)[1:-1]
    assert column(result, "term").tolist() == ["0|1", "1|2", "2|3", "x0", "x1", "x2", "x3"]
    found = column(result, "coefficient")
    np.testing.assert_allclose(found, [*thresholds, *theirs.params[:4]], atol=1e-5)
    # They estimate the first threshold and the logarithms of the steps to the others.
    change = np.tril(np.ones((3, 3))) * [1, *np.exp(theirs.params[5:])]
    errors = np.sqrt(np.diag(change @ theirs.cov_params()[4:, 4:] @ change.T))
    np.testing.assert_allclose(column(result, "standard_error"), [*errors, *theirs.bse[:4]], 1e-4)
    np.testing.assert_allclose(result.model.predict_proba(X), theirs.predict(X), atol=1e-5)
    guess = theirs.predict(X).argmax(axis=1)
    assert result.model.predict(X).tolist() == guess.tolist()
    assert result.train_error == pytest.approx(np.mean(guess != RANKS))
    assert sj.evaluate(result.model, X, RANKS)["mae"] == pytest.approx(abs(guess - RANKS).mean())
    assert result.objective == pytest.approx(-theirs.llf / 60)


@pytest.mark.slow
def test_two_ordered_classes_are_logistic_regression_with_clustered_errors_too():
    options = {"l2": 0, "tol": 1e-12, "groups": np.arange(60) // 2}
    ordinal, logistic = (sj.fit(X, Y == 0, loss=loss, **options) for loss in ("ordinal", None))
    signs = [-1, 1, 1, 1, 1]
    np.testing.assert_allclose(column(ordinal, "z") * signs, column(logistic, "z"), rtol=1e-5)


@pytest.mark.slow
def test_words_need_an_order_and_then_give_the_model_of_their_ranks(cli):
    words = np.array(LEVELS)[RANKS]
    TABLE.assign(y=words).to_csv("t.csv", index=False)
    for y in (words, pd.Categorical(words)):
        with pytest.raises(sj.InputError, match="no order of their own"):
            sj.fit(X, y, loss="ordinal")
    by_rank = sj.fit(TABLE, RANKS, loss="ordinal")
    declared = sj.fit(TABLE, pd.Categorical(words, LEVELS, ordered=True), loss="ordinal")
    flags = f"--target y --loss ordinal --classes {','.join(LEVELS)} --out m --no-report --json"
    listed = cli("fit", "t.csv", *flags.split())
    assert [declared.objective, listed["objective"]] == pytest.approx([by_rank.objective] * 2)
    assert listed["coefficients"][0]["term"] == "none|mild"
    rows = cli("predict", "m", "t.csv", "--json")["predictions"]
    assert [row["prediction"] for row in rows] == [LEVELS[i] for i in by_rank.model.predict(TABLE)]
    with pytest.raises(sj.InputError, match="must list each class"):
        sj.fit(X, words, loss="ordinal", classes=LEVELS[:3])


@pytest.mark.slow
def test_ordinal_works_on_sparse_rows_in_searches_and_in_an_estimator():
    sparse = sj.Problem(X, RANKS, 3, sj.ORDINAL, sj.Penalty(l2=0.1))
    dense = sj.fit(X, RANKS, loss="ordinal", l2=0.1)
    assert sj.solve(sparse).objective == pytest.approx(dense.objective, rel=1e-4)
    wide = scipy.sparse.hstack([X, scipy.sparse.csr_array((60, 20_000))])
    assert sj.fit(wide, RANKS, loss="ordinal", l2=0.1).objective == pytest.approx(dense.objective)
    estimator = sj.SoftmaxClassifierCV(l2=[0.1, 100], loss="ordinal", cv=3).fit(X, RANKS)
    np.testing.assert_allclose(estimator.predict_proba(X), dense.model.predict_proba(X), atol=1e-3)
    assert estimator.decision_function(X).argmax(axis=1).tolist() == estimator.predict(X).tolist()


def test_ordered_classes_that_a_column_separates_have_no_optimum():
    mostly = np.where(X[:, 0] > 1, 3, np.minimum(RANKS, 2))
    result = sj.fit(np.column_stack([X[:, 1:], X[:, 0] > 1]), mostly, loss="ordinal", l2=0)
    assert result.status == "separable"
    assert "x3" in result.notes[0]


@pytest.mark.usefixtures("x64")
@given(st.lists(st.floats(0.01, 8), min_size=3, max_size=3), st.floats(-10, 20), st.integers(0, 3))
def test_the_ordinal_conjugate_touches_the_loss_at_its_gradient(steps, first, y):
    h = first - np.cumsum(steps)
    value, touching = jax.jit(fenchel)(h, y)
    assert float(touching) == pytest.approx(float(value), abs=1e-9)


def fenchel(h, y):
    u = sj.ORDINAL.gradient(h, y)
    return sj.ORDINAL.of(h, y), u @ h - sj.ORDINAL.conjugate_of(u, y)


def test_proportions_with_their_trials_match_a_binomial_model():
    trials = 1 + np.arange(60) % 9
    hits = np.random.default_rng(0).binomial(trials, 1 / (1 + np.exp(-X[:, 0])))
    options = {"loss": "logistic", "l2": 0, "tol": 1e-12}
    result = sj.fit(X, hits / trials, weights=trials, weight_kind="counts", **options)
    outcomes = np.column_stack([hits, trials - hits])
    assert_same_table(result, sm.GLM(outcomes, sm.add_constant(X), sm.families.Binomial()).fit())
    rows = np.repeat(np.tile(np.arange(60), 2), outcomes.T.ravel())
    single = np.repeat([1, 0], outcomes.sum(axis=0))
    p, scores = (
        result.model.predict_proba(X)[rows, 1],
        sj.evaluate(result.model, X, hits / trials, weights=trials),
    )
    assert [scores["error"], result.train_error] == pytest.approx(
        [np.mean((p > 0.5) != single)] * 2
    )
    assert scores["log_loss"] == pytest.approx(log_loss(single, p))
    assert scores["roc_auc"] == pytest.approx(roc_auc_score(single, p))
    assert result.baseline_error == pytest.approx(min(single.mean(), 1 - single.mean()))
    right = corrected_sandwich(sm.add_constant(X), hits / trials, "Binomial")
    fractional = sj.fit(X, hits / trials, **options)
    np.testing.assert_allclose(column(fractional, "standard_error"), right, rtol=1e-5)


def by_scipy(losses, l2):
    def objective(theta):
        W, b = theta[:12].reshape(4, 3), theta[12:]
        return losses(log_softmax(X @ W + b, axis=1)).mean() + l2 / 2 * np.sum(W * W)

    return scipy.optimize.minimize(objective, np.zeros(15), tol=1e-12).fun


@pytest.mark.slow
def test_label_smoothing_changes_the_objective_but_not_the_scores():
    result = sj.fit(X, Y, l2=0.01, label_smoothing=0.2)
    targets = 0.8 * np.eye(3)[Y] + 0.2 / 3
    assert result.objective == pytest.approx(by_scipy(lambda L: -(targets * L).sum(axis=1), 0.01))
    assert (result.status, result.gap_kind) == ("converged", "duality gap")
    assert result.train_loss == pytest.approx(log_loss(Y, result.model.predict_proba(X)))
    smoothed = sj.fit(X, X[:, 0] > 0, l2=0, label_smoothing=0.2)
    by_hand = sj.fit(X, np.where(X[:, 0] > 0, 0.9, 0.1), loss="logistic", l2=0)
    assert (smoothed.status, smoothed.objective) == ("converged", pytest.approx(by_hand.objective))
    assert smoothed.inference == []


@pytest.mark.slow
@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_reaches_the_minimum_that_scipy_finds(gamma):
    def losses(logs):
        own = logs[np.arange(60), Y]
        return -((1 - np.exp(own)) ** gamma) * own

    result = sj.fit(X, Y, loss="focal", params={"gamma": gamma}, l2=0.01)
    assert (result.status, result.objective) == ("converged", pytest.approx(by_scipy(losses, 0.01)))


@pytest.mark.slow
def test_cross_validation_compares_losses_of_different_shapes_by_the_log_loss():
    options = {"l2": 0.01, "folds": [(range(40), range(40, 60))]}
    result = sj.cross_validate(X, Y, loss="focal", params={"gamma": [0, 3]}, **options)
    plain = sj.cross_validate(X, Y, label_smoothing=[0, 0.3], **options)
    assert result.metric == "validation_log_loss"
    scores = {row["gamma"]: row[result.metric] for row in result.ranking}
    unsmoothed = next(row for row in plain.ranking if row["label_smoothing"] == 0)
    assert scores[0] == pytest.approx(unsmoothed["validation_loss"], rel=1e-3)
    counts = sj.cross_validate(X, COUNTS, loss="poisson", l2=[0.01, 100], folds=3)
    assert (counts.metric, counts.l2) == ("validation_deviance", 0.01)


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        (COUNTS - 3, {"loss": "poisson"}, "takes counts"),
        (0 * COUNTS, {"loss": "poisson"}, "only zeros"),
        (Y, {"loss": "ordinal", "intercept": False}, "thresholds"),
        (Y, {"loss": "ordinal", "class_weight": {1: 0}}, "Every ordered class"),
        (Y, {"loss": "ordinal", "label_smoothing": 0.1}, "soft_targets"),
        (Y, {"class_weight": {1: 0}, "calibrate": True}, "class of weight 0"),
        (Y, {"label_smoothing": 1}, "below 1"),
        (Y, {"loss": "focal", "params": {"gamma": -1}}, "gamma must be"),
        (Y, {"loss": "focal", "params": {"gama": 1}}, "Did you mean 'gamma'"),
        (Y * 0.6, {"loss": "logistic"}, "proportions from 0 to 1"),
        (COUNTS, {"loss": "poisson", "classes": [1, 2]}, "classifier"),
    ],
)
def test_bad_values_are_refused(y, options, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.fit(X, y, **options)


@pytest.mark.parametrize("options", [{"lr": 0.3}, {"lr": 0.01, "batch_size": 4}])
def test_sgd_keeps_the_thresholds_of_a_rare_class_in_order(options):
    rows, ranks = with_a_rare_rank()
    exact, result = (sj.fit(rows, ranks, loss="ordinal", l2=0, **own) for own in ({}, options))
    assert result.status == "finished"
    assert result.objective == pytest.approx(exact.objective, rel=0.02)
    assert result.model.predict_proba(rows).min() >= 0


@pytest.mark.slow
def test_a_solver_that_crosses_thresholds_leaves_no_model_and_is_pruned_first():
    same = {"loss": "ordinal", "solver": SVRG, "batch_size": 4}
    result = sj.fit(*with_a_rare_rank(), lr=1, **same)
    assert (result.status, result.model) == ("diverged", None)
    swept = sj.sweep(*with_a_rare_rank(), lr=[1e-4, 1], prune=True, keep_models=True, **same)
    assert [trial["status"] for trial in swept.trials] == ["finished", "diverged"]
    with pytest.raises(sj.InputError, match="crossed thresholds"):
        swept.trial_model(1)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_far_row_that_a_fold_has_not_seen_does_not_spoil_the_refit():
    random = np.random.default_rng(1)
    x = random.normal(size=(60, 1))
    counts = random.poisson(np.exp(x[:, 0]))
    x[0] = 9999
    options = {"loss": "poisson", "standardize": True}
    result = sj.cross_validate(x, counts, l2=[1, 0.01], **options)
    assert result.status == "converged"
    assert result.objective == pytest.approx(sj.fit(x, counts, l2=result.l2, **options).objective)
