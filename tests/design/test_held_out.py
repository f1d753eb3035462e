"""Held-out rows are fair: groups, counts, new classes, and labels given beside their rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as peer

import softmax_jax as sj
from softmax_jax.data import splits
from softmax_jax.design.held_out import load_data
from softmax_jax.options import FitOptions
from tests.samples import classes

X, Y = classes()
ROWS = np.arange(60)
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(y=Y, shop=ROWS // 5)


def loaded(*data, **options):
    return load_data(FitOptions(*data, **options))


def survey():
    """2,000 answers, and the same as a table of 20 counts."""
    random = np.random.default_rng(0)
    band = random.integers(0, 10, 2000)
    rows = pd.DataFrame({"band": [*map("abcdefghij".__getitem__, band)]})
    rows["y"] = band % 3 - 1 + random.logistic(size=2000) > 0
    return rows, rows.value_counts().sort_index().reset_index(name="n")


@pytest.mark.parametrize("part", ["test", "validation"])
@pytest.mark.parametrize("form", ["csv", "frame", "arrays"])
def test_a_group_on_both_sides_is_refused(part, form, tmp_path):
    sides = [TABLE[:42], TABLE[42:]]
    options = {"target": "y", "group": "shop"}
    if form == "csv":
        sides[1].assign(shop=1.0 * sides[1].shop).to_csv(tmp_path / "held.csv", index=False)
        sides[1] = tmp_path / "held.csv"
    elif form == "arrays":
        sides, options = [sj.Dataset(X[own.index], own.y, groups=own.shop) for own in sides], {}
    with pytest.raises(sj.InputError, match=f"{part} rows share 1 of their groups"):
        loaded(sides[0], **{part: sides[1]}, **options)


@pytest.mark.parametrize("spelling", ["7", "P7"])
def test_a_group_is_known_in_another_file_without_its_zeros_or_its_case(spelling):
    train = TABLE.assign(shop=np.array(["007", "p7", "A10"])[ROWS % 3])
    with pytest.raises(sj.InputError, match="share 1 of their groups"):
        loaded(train, test=TABLE.assign(shop=spelling), target="y", group="shop")


def test_a_group_on_both_sides_of_a_folder_or_a_fold_is_refused(tmp_path):
    TABLE[:42].to_parquet(tmp_path / "train.parquet")
    TABLE[42:].to_parquet(tmp_path / "test.parquet")
    with pytest.raises(sj.InputError, match="share 1 of their groups"):
        loaded(tmp_path, target="y", group="shop")
    with pytest.raises(sj.InputError, match="fold 0 share 1 of their groups"):
        sj.cross_validate(X, Y, groups=ROWS // 5, folds=[(ROWS < 42, ROWS >= 42)])


def test_given_test_rows_get_the_interval_of_their_groups_or_none():
    options = {"data": TABLE[:40], "target": "y", "group": "shop"}
    result = sj.fit(**options, test=TABLE[40:])
    right = sj.evaluate(result.model, TABLE[40:], group="shop")
    assert result.interval("test_error") == pytest.approx((right["error_low"], right["error_high"]))
    unknown = sj.fit(**options, test=TABLE[40:].drop(columns="shop"))
    assert (unknown.test_error, unknown.test_error_low) == (result.test_error, None)
    assert "no intervals" in unknown.notes[0]


def test_copies_within_groups_change_no_standard_error_of_a_single_split():
    def error(copies):
        rows = np.repeat(ROWS, copies)
        train, held = (sj.Dataset(X[own], Y[own], groups=own) for own in np.split(rows, 2))
        return sj.cross_validate(train, validation=held, l2=0.1).cv_standard_error

    assert error(2) == pytest.approx(error(1), rel=1e-3)


@given(st.lists(st.integers(1, 30), min_size=25, max_size=50), st.sampled_from([0.1, 0.2, 0.5]))
def test_grouped_splits_follow_the_seed_and_come_near_the_fraction(sizes, fraction):
    groups = np.repeat(np.arange(len(sizes) + 11), [*sizes, sum(sizes) // 2, *range(1, 11)])
    y, cases = np.arange(len(groups)) % 2, np.ones(len(groups))
    held = np.array([splits.holdout(cases, fraction, y, groups, seed) for seed in range(4)])
    np.testing.assert_allclose(held.mean(axis=1), fraction, rtol=0.11)
    assert len(np.unique(held, axis=0)) > 2
    assert not any(set(groups[own > 0]) & set(groups[own == 0]) for own in held)


def test_grouped_folds_follow_the_seed_and_spread_a_rare_class():
    groups = np.repeat(np.arange(20), np.arange(5, 25))
    y = 1 * (np.isin(groups, range(0, 20, 4)) & (np.arange(len(groups)) % 5 == 0))
    folds = np.array([splits.folds(np.ones(len(y)), 5, y, groups, seed) for seed in range(4)])
    assert (folds @ y > 0).all()
    assert len({frozenset(map(bytes, own)) for own in folds}) == 4
    one_each = splits.folds(np.ones(len(y)), 20, None, groups, 0)
    assert sorted(one_each.sum(axis=1)) == list(range(5, 25))


def test_a_fraction_that_groups_cannot_meet_gets_a_note():
    assert "33% of the data" in loaded(X, Y, groups=ROWS // 20, test_fraction=0.1).notes[0]


@given(st.lists(st.integers(1, 10**6), min_size=6, max_size=30), st.integers(0, 99))
def test_counts_are_dealt_as_their_cases_would_be(counts, seed):
    cases, y = np.array(counts, float) + 5, np.arange(len(counts)) % 3
    totals, scored = np.bincount(y, cases), splits.folds(cases, 5, y, None, seed)
    np.testing.assert_array_equal(scored.sum(axis=0), cases)
    assert abs(np.array([np.bincount(y, own) for own in scored]) - totals / 5).max() < 1
    held = splits.holdout(cases, 0.3, y, None, seed)
    assert abs(np.bincount(y, held) - 0.3 * totals).max() <= 1
    assert ((held >= 0) & (held <= cases)).all()


@pytest.mark.slow
def test_a_table_of_counts_is_searched_and_tested_as_its_rows_are():
    rows, counts = survey()
    options = {"target": "y", "test_fraction": 0.25, "l2": [10, 1e-3]}
    whole = sj.cross_validate(rows, **options)
    counted = sj.cross_validate(counts, weight="n", weight_kind="counts", **options)
    assert (counted.l2, counted.observations) == (whole.l2, whole.rows)
    assert counted.cv_score == pytest.approx(whole.cv_score, abs=0.02)
    widths = [np.ptp(result.interval("test_error")) for result in (counted, whole)]
    assert widths[0] == pytest.approx(widths[1], rel=0.05)
    assert sum(row["count"] for row in counted.out_of_fold()) == 1500
    assert not any("duplicates" in note for note in counted.notes)


def test_time_and_groups_are_measured_in_cases():
    counts = {"weights": np.where(ROWS < 50, 1, 10), "weight_kind": "counts", "test_fraction": 0.2}
    for how in ({"order": ROWS}, {"groups": ROWS}):
        assert loaded(X, Y, **counts, **how).test.weights.sum() == pytest.approx(30, abs=3)


@pytest.mark.parametrize("run", [sj.cross_validate, sj.sweep])
def test_whole_weights_on_coarse_features_must_say_what_they_are(run):
    with pytest.raises(sj.InputError, match="may be a table of counts"):
        run(survey()[1], target="y", weight="n")


def test_sampling_weights_hold_out_whole_rows():
    told = loaded(survey()[1], target="y", weight="n", weight_kind="sampling", test_fraction=0.2)
    plain_to_see = loaded(X, Y, weights=1 + ROWS % 7, test_fraction=0.2)
    assert (len(told), len(told.test), len(plain_to_see), len(plain_to_see.test)) == (16, 4, 48, 12)


def test_the_trials_of_a_proportion_are_never_dealt_out():
    options = {"loss": "logistic", "weights": np.full(60, 10), "weight_kind": "counts"}
    with pytest.raises(sj.InputError, match="a row with its own count"):
        loaded(X, ROWS % 10 / 10, test_fraction=0.2, **options)


@pytest.mark.parametrize("k", [2, 3])
def test_a_few_rows_of_a_new_class_count_as_errors(k):
    y = np.array(["cat", "dog", "emu"])[classes(k=k)[1]]
    held = np.where(ROWS % 20 == 0, "fox", y)
    result = sj.fit(X, y, test=(X, held), validation=(X, held), metric="f1")
    guess, known = result.model.predict(X), held != "fox"
    scores, wrong = sj.evaluate(result.model, X, held), np.mean(guess != held)
    assert [result.test_error, result.validation_error, scores["error"]] == pytest.approx(
        [wrong] * 3
    )
    loss = peer.log_loss(held[known], result.model.predict_proba(X)[known])
    assert [result.test_loss, result.validation_loss, scores["log_loss"]] == pytest.approx(
        [loss] * 3
    )
    f1 = peer.f1_score(held, guess, labels=["dog"] if k == 2 else None, average="macro")
    assert result.test_f1 == pytest.approx(f1)
    assert np.sum(scores["confusion"]) == 60
    assert all(any("'fox'" in note for note in own) for own in (result.notes, scores["notes"]))


@pytest.mark.slow
def test_searches_count_a_new_class_as_errors_too(tmp_path):
    held = np.where(ROWS % 20 == 0, 7, Y)
    swept = sj.sweep(X, Y, validation=(X, held), lr=0.5, batch_size=20, out=tmp_path, report=False)
    searched = sj.cross_validate(X, Y, validation=(X, held), l2=0.1, refit=False, metric="error")
    assert swept.validation_error == pytest.approx(np.mean(swept.model.predict(X) != held))
    assert searched.cv_score == pytest.approx(np.mean(searched.model.predict(X) != held))
    in_time = sj.cross_validate(X, np.where(ROWS == 59, 7, Y), order=ROWS, l2=0.1, folds=2)
    assert in_time.folds == 2
    assert in_time.trials[1]["validation_loss"] < 1


@pytest.mark.parametrize(
    "held",
    [np.where(ROWS % 3, "honest", "other"), np.where(ROWS % 30, "honest", "frauds")],
    ids=["many", "like an absent class"],
)
def test_a_misspelled_class_is_refused(held):
    with pytest.raises(sj.InputError, match="misspelling"):
        sj.fit(X, np.where(Y, "honest", "fraud"), test=(X, held))


def test_weights_of_zero_remove_no_class_in_silence():
    assert "never predicts" in loaded(X, Y, weights=1.0 * (Y != 1)).notes[0]
    for options in ({"classes": [2, 1, 0]}, {"loss": "ordinal"}):
        with pytest.raises(sj.InputError, match="class 1 has the weight 0"):
            loaded(X, Y, weights=1.0 * (Y != 1), **options)


def test_held_out_labels_may_be_values():
    data = loaded(X, Y, test=X[:9], test_labels=Y[:9], validation=X, validation_labels=list(Y))
    assert (data.test.y.tolist(), data.validation.y.tolist()) == (Y[:9].tolist(), Y.tolist())


def test_a_continuous_target_is_named_as_the_reason_why_no_rows_can_be_held_out():
    X = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.raises(sj.InputError, match="continuous number"):
        sj.fit(X, X[:, 0], test_fraction=0.2)
