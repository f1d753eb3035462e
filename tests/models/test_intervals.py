import numpy as np
import pytest
import scipy.stats
import statsmodels.api as sm
from sklearn import metrics as peer
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint

import softmax_jax as sj
from softmax_jax.core.class_scores import Estimate
from softmax_jax.models.evaluation import Evaluation
from softmax_jax.models.intervals import Sample, difference
from tests.samples import classes, customers, numbers

TABLE, TEST = customers(), customers(seed=1)
TRUTH = (TEST.left == "yes").to_numpy()


@pytest.fixture(scope="module")
def runs():
    full = sj.fit(TABLE, target="left", test=TEST, metric="f1")
    return full, sj.fit(TABLE, target="left", test=TEST, drop="calls")


def placements(model):
    """DeLong's components, from all pairs."""
    h = model.outputs(TEST)[:, 0]
    wins = np.sign(h[TRUTH, None] - h[~TRUTH]) / 2 + 0.5
    return wins.mean(axis=1), wins.mean(axis=0)


def delong(of_positives, of_negatives):
    error = np.sqrt(sum(np.var(v, ddof=1) / len(v) for v in (of_positives, of_negatives)))
    return scipy.stats.norm.interval(0.95, of_positives.mean(), error)


@pytest.mark.slow
def test_every_test_score_has_the_usual_interval(runs):
    result = runs[0]
    wrong = np.sum(result.model.predict(TEST) != TEST.left)
    losses = -np.log(result.model.predict_proba(TEST)[np.arange(600), 1 * TRUTH])
    expected = {
        "test_error": proportion_confint(wrong, 600, method="wilson"),
        "test_loss": sm.stats.DescrStatsW(losses).tconfint_mean(),
        "test_auc": delong(*placements(result.model)),
    }
    for name, ends in expected.items():
        assert result.interval(name) == pytest.approx(ends)
    scores = sj.evaluate(result.model, TEST)
    assert result.interval("test_f1") == pytest.approx((scores["f1_low"], scores["f1_high"]))
    with pytest.raises(sj.InputError, match="test_error"):
        result.interval("train_error")


@pytest.mark.parametrize("k", [2, 4, None])
def test_each_influence_is_the_derivative_in_a_rows_weight(k):
    X, y = classes(k=k) if k else numbers()
    model = sj.fit(X, y, loss=None if k else "squared").model
    weights = np.random.default_rng(0).dirichlet(np.ones(60))
    estimates = Evaluation.on(model, sj.load(X, y, weights=weights), []).estimates
    estimates.pop("roc_auc", None)  # It has DeLong's factor.
    for row in range(0, 60, 7):
        nudged = sj.evaluate(model, X, y, weights=weights + 1e-7 * (np.arange(60) == row))
        for name, (value, influence) in estimates.items():
            assert influence[row] == pytest.approx((nudged[name] - value) / 1e-7, abs=1e-3), name
    if k:
        guess, by = model.predict(X), {"sample_weight": weights}
        f1 = peer.f1_score(y, guess, average="binary" if k == 2 else "macro", **by)
        assert estimates["f1"].value == pytest.approx(f1)
        accuracy = peer.balanced_accuracy_score(y, guess, **by)
        assert estimates["balanced_error"].value == pytest.approx(1 - accuracy)


def test_the_rows_of_a_group_are_one_observation(runs):
    model, groups = runs[0].model, np.arange(600) // 10
    losses = -np.log(model.predict_proba(TEST)[np.arange(600), 1 * TRUTH])
    clustered = sm.OLS(losses, np.ones(600)).fit(
        cov_type="cluster", cov_kwds={"groups": groups}, use_t=True
    )
    scores = sj.evaluate(model, TEST, groups=groups)
    assert [scores["log_loss_low"], scores["log_loss_high"]] == pytest.approx(
        clustered.conf_int()[0]
    )


def test_counts_give_the_intervals_and_bins_of_repeated_rows(runs):
    counts = 1 + np.arange(600) % 4
    counted = sj.evaluate(runs[0].model, TEST, weights=counts, weight_kind="counts")
    repeated = sj.evaluate(runs[0].model, TEST.iloc[np.repeat(np.arange(600), counts)])
    for key in (key for key in repeated if key.endswith(("_low", "_high"))):
        assert counted[key] == pytest.approx(repeated[key]), key
    assert counted["calibration"] == [pytest.approx(own) for own in repeated["calibration"]]


def test_copies_within_groups_narrow_no_bin_of_the_calibration(runs):
    rows = np.repeat(np.arange(600), 10)
    once, copied = (
        sj.evaluate(runs[0].model, TEST),
        sj.evaluate(runs[0].model, TEST.iloc[rows], groups=rows),
    )
    for one, other in zip(once["calibration"], copied["calibration"], strict=True):
        assert other["observed_high"] == pytest.approx(one["observed_high"], abs=0.01)


@pytest.mark.slow
def test_classes_that_tie_are_ranked_as_the_prediction_ranks_them():
    X, y = classes()[0], np.arange(60) % 12
    result = sj.fit(X, y, l1=9, intercept=False, metric="top5_error", test=(X, y))
    assert result.train_top5_error == pytest.approx(7 / 12)
    assert result.test_top5_error == sj.evaluate(result.model, X, y)["top5_error"]
    assert result.test_top5_error == pytest.approx(7 / 12)


def test_a_perfect_score_is_no_certainty(runs):
    model = runs[0].model
    scores = sj.evaluate(model, TEST.assign(left=model.predict(TEST)))
    assert scores["error_high"] == pytest.approx(proportion_confint(0, 600, method="wilson")[1])
    assert scores["roc_auc_low"] < scores["roc_auc"] == 1


@pytest.mark.slow
def test_intervals_cover_the_truth_about_as_often_as_they_claim():
    model = sj.fit(TABLE, target="left", threshold=0.25).model
    everyone = model.read(customers(seed=5, rows=200_000), target="left")
    truth = sj.evaluate(model, everyone)
    draws = [sj.evaluate(model, everyone.take(np.arange(i, 200_000, 400))) for i in range(400)]
    for name in ("error", "log_loss", "f1", "balanced_error", "roc_auc", "average_precision"):
        covered = np.mean([d[f"{name}_low"] <= truth[name] <= d[f"{name}_high"] for d in draws])
        assert 0.91 < covered < 0.995, name


def test_calibration_bins_hold_equal_numbers_of_rows(runs):
    bins = sj.evaluate(runs[0].model, TEST)["calibration"]
    assert [own["rows"] for own in bins] == [60] * 10


def test_two_runs_are_compared_by_mcnemar_delong_and_student(runs):
    rows = {row["score"]: row for row in sj.compare(*runs)}
    assert list(rows) == ["test_auc", "test_error", "test_loss"]
    wrong = [run.model.predict(TEST) != TEST.left for run in runs]
    test = mcnemar(peer.confusion_matrix(*wrong), exact=False)
    assert rows["test_error"]["p_value"] == pytest.approx(test.pvalue)
    first, second = (placements(run.model) for run in runs)
    ends = delong(second[0] - first[0], second[1] - first[1])
    assert (rows["test_auc"]["ci_low"], rows["test_auc"]["ci_high"]) == pytest.approx(ends)
    losses = [-np.log(run.model.predict_proba(TEST)[np.arange(600), 1 * TRUTH]) for run in runs]
    assert rows["test_loss"]["p_value"] == pytest.approx(scipy.stats.ttest_rel(*losses).pvalue)
    assert not any(row["beyond_noise"] for row in sj.compare(runs[0], runs[0]))


def test_report_gives_the_verdict_only_for_the_same_test_rows(cli):
    for name, options in {"a": {}, "b": {"drop": "calls"}, "c": {"split_seed": 1}}.items():
        sj.fit(TABLE, target="left", test_fraction=0.5, out=name, report=False, **options)
    *verdicts, page = cli("report", "a", "b", "c", "--figures", "png").stdout.splitlines()
    assert "Test AUC" in verdicts[0]
    assert "more than noise" in verdicts[0]
    assert "different test rows" in verdicts[-1]
    with open(page, encoding="utf-8") as file:
        assert verdicts[0] in file.read()


def test_few_events_get_a_wide_interval(runs):
    few = TEST[~TRUTH | (TRUTH.cumsum() == 1)]
    scores = sj.evaluate(runs[0].model, few)
    assert scores["roc_auc_low"] < 0.6
    assert scores["average_precision_high"] > 0.75
    assert "no AUC" in sj.evaluate(runs[0].model, TEST[~TRUTH])["notes"][0]


def test_a_model_does_not_differ_from_its_mirror_image(runs):
    mirrored = sj.fit(TABLE, target="left", test=TEST, positive="no")
    assert {row["p_value"] for row in sj.compare(runs[0], mirrored)} == {1}


def test_auc_is_not_compared_where_a_new_class_is_negative_for_opposite_classes():
    test = TEST.assign(left=np.where(np.arange(600) < 20, "moved", TEST.left))
    pair = [sj.fit(TABLE, target="left", test=test, positive=own) for own in ("yes", "no")]
    assert pair[0].test_auc != pytest.approx(pair[1].test_auc)
    assert [row["score"] for row in sj.compare(*pair)] == ["test_error", "test_loss"]


def cost(prediction, y, price):
    return price * (prediction != y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "score"),
    [
        ({"metric": cost, "params": {"price": 1}}, {"params": {"price": 9}}, "test_cost"),
        (
            {"metric": lambda p, y: 1 * (p != y)},
            {"metric": lambda p, y: 1 * (p == y)},
            "test_custom",
        ),
        ({"loss": "focal", "params": {"gamma": 1}}, {"params": {"gamma": 5}}, "test_loss"),
    ],
)
def test_a_score_is_compared_only_if_both_runs_define_it_alike(first, second, score):
    def compared(changes):
        pair = (sj.fit(*classes(), test_fraction=0.3, **first | own) for own in ({}, changes))
        return [row["score"] for row in sj.compare(*pair)]

    assert score in compared({"l2": 1})
    assert score not in compared(second)


@pytest.mark.slow
def test_the_losses_of_two_searches_are_not_compared_if_they_chose_different_ones():
    metric = sj.Metric(lambda p, y: abs(p.max() - 0.45), reads="probabilities")
    grid = {"loss": "focal", "params": {"gamma": [0, 5]}, "folds": 2, "test_fraction": 0.3}
    pair = [sj.cross_validate(*classes(), metric=metric, l2=[l2], **grid) for l2 in (0.01, 1)]
    assert {run.best["gamma"] for run in pair} == {0, 5}
    assert "test_loss" not in [row["score"] for row in sj.compare(*pair)]


def test_the_error_of_many_labels_has_the_interval_of_its_rows_means():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 4))
    Y = 1 * (X @ random.normal(size=(4, 30)) + random.logistic(size=(300, 30)) > 2)
    result = sj.fit(X[:100], Y[:100], test=(X[100:], Y[100:]))
    errors = (result.model.predict(X[100:]) != Y[100:]).mean(axis=1)
    expected = scipy.stats.norm.interval(0.95, errors.mean(), scipy.stats.sem(errors))
    assert result.interval("test_error") == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(("shift", "is_real"), [(3e-8, False), (1e-4, True)])
def test_a_difference_of_float32_s_rounding_is_no_difference(shift, is_real):
    influence = np.random.default_rng(0).normal(size=100)
    scores = Estimate(0.5, influence), Estimate(0.5 + shift, influence * (1 + shift))
    assert (difference("loss", *scores, Sample(np.ones(100)))["p_value"] < 0.05) == is_real
