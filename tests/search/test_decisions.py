import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics as peer
from sklearn.calibration import _sigmoid_calibration
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, TimeSeriesSplit, cross_val_predict

import softmax_jax as sj
from softmax_jax.data import splits
from tests.samples import classes, customers, numbers

TABLE, TEST = customers(rate=-4), customers(seed=1, rate=-4)
RARE = {"data": TABLE, "target": "left", "test": TEST}
X, Y = classes(k=2)


def notes(result, words):
    return [note for note in result.notes if words in note]


def test_a_model_that_flags_nobody_says_what_to_do():
    result = sj.fit(**RARE, l2=1)
    assert result.test_auc == pytest.approx(
        peer.roc_auc_score(TEST.left, result.model.predict_proba(TEST)[:, 1])
    )
    assert "test AUC" in repr(result)
    assert len(notes(result, "threshold='f1'")) == 1


def test_the_threshold_is_best_on_the_validation_rows_and_is_saved(tmp_path):
    held = customers(seed=2, rate=-4)
    result = sj.fit(**RARE, validation=held, threshold="f1", out=tmp_path, report=False)
    model = sj.load_model(tmp_path)
    p, truth = model.predict_proba(held)[:, 1], held.left == "yes"
    precision, recall, _ = peer.precision_recall_curve(truth, p)
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-300))
    assert result.validation_f1 == pytest.approx(best)
    flagged = model.predict(TEST) == "yes"
    assert (flagged == (model.predict_proba(TEST)[:, 1] >= result.threshold)).all()
    assert result.test_f1 == pytest.approx(peer.f1_score(TEST.left == "yes", flagged))
    assert result.test_error == pytest.approx(sj.evaluate(model, TEST)["error"])


def test_the_test_rows_decide_nothing():
    options = {"target": "left", "threshold": "balanced_error", "calibrate": True}
    one, other = (sj.fit(TABLE, test=test, **options).model for test in (TEST, TEST[:99]))
    assert one.link == other.link
    np.testing.assert_array_equal(one.coef, sj.fit(**RARE).model.coef)


def test_calibration_is_platts_and_undoes_class_weights():
    held = customers(seed=2, rate=-4)
    shifted = sj.fit(**RARE, class_weight="balanced")
    assert len(notes(shifted, "Class weights have shifted")) == 1
    mended = sj.fit(**RARE, class_weight="balanced", validation=held, calibrate=True)
    a, b = _sigmoid_calibration(shifted.model.outputs(held)[:, 0], 1.0 * (held.left == "yes"))
    p = mended.model.predict_proba(TEST)[:, 1]
    np.testing.assert_allclose(p, expit(-a * shifted.model.outputs(TEST)[:, 0] - b), atol=1e-4)
    assert mended.test_loss == pytest.approx(peer.log_loss(TEST.left, p))
    assert notes(mended, "Class weights") == []


def test_predict_says_so_when_class_weights_have_shifted_the_probabilities(cli):
    sj.fit(**RARE, class_weight={"yes": 9}).model.save("m.npz")
    TEST.to_csv("t.csv")
    assert "class weights" in cli("predict", "m.npz", "t.csv").stderr


@pytest.mark.slow
@pytest.mark.parametrize("target", ["classes", "pair", "labels"])
def test_calibration_mends_a_penalty_that_is_far_too_strong(target):
    X, y = classes(k=2 if target == "pair" else 4, rows=3000)
    y = np.eye(4)[y][:, :2] if target == "labels" else y
    parts = {"data": X[:1000], "y": y[:1000], "test": (X[1000:], y[1000:])}
    parts["loss"] = "multilabel" if target == "labels" else "softmax"
    best, mended = sj.fit(**parts), sj.fit(**parts, l2=3, calibrate=True)
    assert mended.test_loss < 1.06 * best.test_loss < sj.fit(**parts, l2=3).test_loss
    assert mended.test_error == pytest.approx(sj.evaluate(mended.model, *parts["test"])["error"])


def test_a_threshold_carries_over_even_from_folds_that_barely_use_their_features():
    result = sj.cross_validate(**RARE, l2=1e4, threshold="balanced_error")
    assert result.test_balanced_error < 0.35
    assert result.out_of_fold_auc > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["auc", "average_precision", "balanced_error", "f1"])
def test_a_search_goes_by_the_mean_of_the_folds_scores(metric):
    folds = list(StratifiedKFold(3).split(X, Y))
    result = sj.cross_validate(X, Y, folds=folds, l2=[0.01, 1], metric=metric, threshold=0.4)
    judge = {
        "auc": peer.roc_auc_score,
        "average_precision": peer.average_precision_score,
        "balanced_error": lambda y, p: 1 - peer.balanced_accuracy_score(y, p >= 0.4),
        "f1": lambda y, p: peer.f1_score(y, p >= 0.4),
    }[metric]
    rows = pd.DataFrame(result.out_of_fold()).groupby("fold")
    assert result.cv_score == pytest.approx(
        np.mean([judge(f.observed, f["p(1)"]) for _, f in rows])
    )
    pick = min if metric == "balanced_error" else max
    assert result.cv_score == pick(row[f"validation_{metric}"] for row in result.ranking)


@pytest.mark.slow
def test_f1_is_compared_at_each_settings_best_threshold():
    result = sj.cross_validate(**RARE, l2=[1e3, 0.01], metric="f1", threshold="f1")
    assert min(row["validation_f1"] for row in result.ranking) > 0.2
    swept = sj.sweep(**RARE, lr=[0.01, 1], batch_size=50, threshold="f1", validation_fraction=0.3)
    assert swept.metric == "validation_f1"
    assert swept.validation_f1 == pytest.approx(swept.ranking[0]["validation_f1"], rel=1e-5)


def test_f1_of_the_common_class_gets_a_note():
    table = TABLE.assign(left=TABLE.left.map({"yes": "churned", "no": "stayed"}))
    assert notes(sj.fit(table, target="left", threshold="f1"), "refers to the class 'stayed'")
    assert not sj.fit(table, target="left", threshold="f1", positive="churned").notes


@pytest.mark.slow
def test_the_estimators_decide_alike():
    options = {"l2": 0.1, "threshold": "f1", "calibrate": True}
    model = sj.fit(X, Y, **options).model
    for kind in (sj.SoftmaxClassifier, sj.SoftmaxClassifierCV):
        estimator = kind(**options).fit(X, Y)
        assert estimator.threshold_ == pytest.approx(model.threshold, rel=1e-3)
        margins = logit(estimator.predict_proba(X)[:, 1]) - logit(estimator.threshold_)
        np.testing.assert_allclose(estimator.decision_function(X), margins)
        assert (estimator.predict(X) == (margins >= 0)).all()


def test_out_of_fold_predictions_are_scikit_learns_and_come_back_if_lost(tmp_path):
    folds, weights = list(StratifiedKFold(3).split(X, Y)), 1.0 * (np.arange(60) != 4)
    options = {"folds": folds, "l2": [0.05, 9], "weights": weights, "tol": 1e-12, "out": tmp_path}
    options["report"] = False
    result = sj.cross_validate(X, Y, **options)
    saved = pd.read_csv(tmp_path / "out_of_fold.csv")
    assert list(saved.row) == [row for row in range(1, 61) if row != 5]
    for number, (train, held) in enumerate(folds):
        fitted = LogisticRegression(C=1 / (0.05 * weights[train].sum()), tol=1e-12)
        p = fitted.fit(X[train], Y[train], weights[train]).predict_proba(X[held[held != 4]])
        np.testing.assert_allclose(saved[saved.fold == number]["p(1)"], p[:, 1], atol=1e-6)
    (tmp_path / "out_of_fold.csv").unlink()
    assert sj.cross_validate(X, Y, **options).out_of_fold() == result.out_of_fold()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out_of_fold.csv"), saved)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["best", "1se"])
def test_a_choice_on_an_earlier_path_has_its_own_predictions(rule):
    folds, grid = list(StratifiedKFold(3).split(X, Y)), {"l2": 0.05, "label_smoothing": [0, 0.9]}
    result = sj.cross_validate(X, Y, folds=folds, rule=rule, tol=1e-12, **grid)
    assert result.ranking[0]["path"] == result.best["label_smoothing"] == 0
    fitted = LogisticRegression(C=1 / (0.05 * 40), tol=1e-12)
    expected = cross_val_predict(fitted, X, Y, cv=folds, method="predict_proba")[:, 1]
    np.testing.assert_allclose([row["p(1)"] for row in result.out_of_fold()], expected, atol=1e-6)


def test_folds_in_time_are_scikit_learns_whatever_the_order_of_the_rows():
    day = np.random.default_rng(0).permutation(60)
    dates = (np.datetime64("2024-01-13") + day.astype("m8[D]")).astype("datetime64[s]")
    table = pd.DataFrame(X).assign(when=pd.Series(dates).dt.strftime("%d.%m.%Y"), y=Y)
    ours = sj.cross_validate(table, target="y", order="when", l2=0.1, standardize=False, folds=3)
    in_time = np.argsort(day)
    folds = [(in_time[a], in_time[b]) for a, b in TimeSeriesSplit(3).split(X)]
    assert ours.cv_score == pytest.approx(sj.cross_validate(X, Y, folds=folds, l2=0.1).cv_score)
    by_array = sj.cross_validate(X, Y, order=dates, l2=0.1, folds=3)
    assert by_array.cv_score == pytest.approx(ours.cv_score)


@pytest.mark.parametrize("seed", range(5))
def test_equal_times_stay_together_and_the_future_is_held_out(seed):
    times = np.random.default_rng(seed).integers(0, 9, 50)
    period, held = splits.periods(times, np.ones(50), 4), splits.latest(times, np.ones(50), 0.3)
    assert all(times[period < i].max() < times[period == i].min() for i in set(period) - {0})
    assert times[~held].max() < times[held].min()


@pytest.mark.parametrize(
    ("spelling", "refusal"),
    [
        ("%m.%Y", None),
        ("%m/%Y", None),
        ("%d%m%Y", "a date or"),
        ("%Y.%-m", "a date or"),
        ("%B", "not a time"),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_months_are_never_ordered_as_decimals(spelling, refusal, suffix, tmp_path):
    months, path = pd.date_range("2019-01-01", periods=60, freq="MS"), tmp_path / f"t.{suffix}"
    table = pd.DataFrame({"x": X[:, 0], "month": months.strftime(spelling), "y": Y})
    if suffix == "csv":
        table.to_csv(path, index=False)
    else:
        table.assign(month=table.month.astype(float if "." in spelling else str)).to_excel(
            path, index=False
        )
    if refusal:
        with pytest.raises(sj.InputError, match=refusal):
            sj.load(path, target="y", order="month")
    else:
        assert (sj.load(path, target="y", order="month").order == months).all()


def test_the_result_shows_which_times_it_trained_and_tested_on():
    days = np.datetime64("2024-01-01") + np.arange(60)[::-1].astype("m8[D]")
    periods = sj.fit(X, Y, order=days, test_fraction=0.25).periods
    assert periods == {"train": ["2024-01-01", "2024-02-14"], "test": ["2024-02-15", "2024-02-29"]}


@pytest.mark.parametrize("run", [sj.cross_validate, sj.sweep])
@pytest.mark.parametrize("options", [{"threshold": 0.2}, {"class_weight": "balanced"}])
def test_a_search_does_not_go_by_predictions_that_calibration_overturns(run, options):
    with pytest.raises(sj.InputError, match="would mislead"):
        run(X, Y, metric="error", calibrate=True, **options)


def test_folds_wait_until_every_class_has_occurred():
    y = np.where(np.arange(60) < 25, 0, Y)
    result = sj.cross_validate(X, y, order=np.arange(60), l2=0.1)
    assert result.folds == 3
    assert notes(result, "periods bring a new class")


@pytest.mark.parametrize(
    ("run", "options", "cause"),
    [
        (sj.fit, {}, "none are"),
        (sj.fit, {"test_fraction": 0.2, "split_seed": 1}, "no split seed"),
        (sj.cross_validate, {"seed": 1}, "fixed"),
        (sj.cross_validate, {"groups": np.arange(60)}, "cannot both"),
        (sj.cross_validate, {"validation": (X, Y)}, "none are"),
        (sj.cross_validate, {"folds": [([0], [1])]}, "as a number"),
        (sj.cross_validate, {"order": np.ones(60)}, "same time"),
        (sj.cross_validate, {"order": np.append(np.arange(59), np.nan)}, "60 .* no time"),
        (sj.cross_validate, {"order": np.array(["a", "b"] * 30)}, "dates or numbers"),
    ],
)
def test_an_order_that_cannot_apply_is_refused(run, options, cause):
    with pytest.raises(sj.InputError, match=cause):
        run(X, Y, **{"order": np.arange(60)} | options)


@pytest.mark.slow
def test_a_threshold_for_proportions_names_its_class():
    result = sj.fit(X, expit(X[:, 0]), loss="logistic", threshold="balanced_error")
    assert "p(1) ≥ 0." in result._repr_html_()


@pytest.mark.parametrize(("loss", "is_advised"), [("softmax", True), ("ordinal", False)])
def test_calibration_is_advised_only_where_it_is_allowed(loss, is_advised):
    (note,) = notes(sj.fit(*classes(), loss=loss, class_weight={0: 5}), "not risks")
    assert ("calibrate" in note) == is_advised


@pytest.mark.parametrize("more", [{}, {"test_fraction": 0.2}])
def test_the_rows_of_a_single_split_keep_their_numbers(more):
    X, y = numbers()
    result = sj.cross_validate(X, y, loss="squared", l2=[0.1, 1], validation_fraction=0.3, **more)
    rows = pd.DataFrame(result.out_of_fold())
    np.testing.assert_allclose(rows.observed, y[rows.row - 1])
