"""The notes on data that will mislead. Each must name its column, and stay quiet otherwise."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import datasets

import softmax_jax as sj
from softmax_jax.data.checks import leaks, missing_codes, repeats
from softmax_jax.data.checks.profile import Profile
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.labels import learn_labels
from tests.samples import classes, customers, messages

TABLE = customers().assign(score=np.random.default_rng(9).normal(size=600))
TABLE["self"] = TABLE.plan  # A name that pandas takes for its own keyword.
LEFT = (TABLE.left == "yes").to_numpy()
RANDOM = np.random.default_rng(1)


def training_notes(table, target="left", kind=None, **reading):
    data = sj.load(table, target=target, **reading)
    labels = learn_labels(data, kind)
    arguments = data, labels, labels.encode(data)
    return leaks.leak_notes(*arguments) + missing_codes.code_notes(*arguments)


def copies(train, test, target="left"):
    data = sj.load(train, target=target)
    return repeats.copies_in_part(data, sj.load(test, like=Features.learn(data)), "test")


def new_data_notes(train, new):
    features = Features.learn(data := sj.load(train))
    return Profile.of(data, features).notes(sj.load(new, like=features), features)


@pytest.mark.parametrize(
    "leak",
    [
        LEFT ^ (RANDOM.random(600) < 0.01),
        np.where(LEFT, RANDOM.choice(["price", "moved"], 600), "none given"),
        np.where(LEFT, RANDOM.uniform(1, 90, 600), np.nan),
        LEFT * RANDOM.uniform(5, 50, 600),
        LEFT + RANDOM.normal(size=600) / 10,
        pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(600), "D")).where(LEFT),
        [f"c{2 * RANDOM.integers(15) + own:02}" for own in LEFT],
        np.where(LEFT & (RANDOM.random(600) < 0.7), "price", ""),
    ],
    ids=["flag", "reason", "only if left", "refund", "noisy", "date", "code", "often given"],
)
def test_a_feature_that_nearly_copies_the_classes(leak):
    (note,) = training_notes(TABLE.assign(after=leak))
    assert note.startswith("Column 'after' nearly gives away the target 'left'")


@pytest.mark.parametrize("copy", [1.2 * TABLE.spend + RANDOM.normal(size=600), np.log(TABLE.spend)])
def test_a_feature_that_nearly_copies_a_number(copy):
    (note,) = training_notes(TABLE.assign(taxed=copy), "spend", "real")
    assert "'taxed'" in note


@pytest.mark.parametrize(
    ("low", "high", "code", "rows"),
    [
        *[(18, 90, code, 9) for code in (-32768, -999, -99, -9, -2, -1, 997, 9999, -999.25)],
        (20_000, 200_000, -999, 9),
        (-20, 35, -999, 1),
        (1, 6, 99, 9),
        (0, 2, -9, 9),
        (100, 220, 0, 9),
    ],
)
def test_a_code_among_measurements(low, high, code, rows):
    values = np.where(np.arange(600) < rows, code, RANDOM.integers(low, high, 600))
    (note,) = training_notes(TABLE.assign(reading=values))
    assert f"'reading' has {code} in {rows} of 600 rows" in note
    assert training_notes(TABLE.assign(reading=values), missing=code) == []


@pytest.mark.parametrize(
    "values",
    [
        range(18, 100),
        range(-1, 30),
        range(-9, 9),
        range(9, 1000, 10),
        [-1, 1],
        [0, 1, 99, 50],
        [99, 200, 210],
    ],
)
def test_a_value_that_only_looks_like_a_code(values):
    assert training_notes(TABLE.assign(reading=np.resize(values, 600))) == []


def test_several_codes_in_one_column():
    values = np.append([-9, -8, -8, 997, 998, 999], RANDOM.integers(18, 90, 594))
    (note,) = training_notes(TABLE.assign(age=values))
    assert "-9 or -8 or 997 or 998 or 999 in 6 of" in note


def test_a_column_of_zeros_where_training_had_none_near():
    table = TABLE.assign(age=RANDOM.integers(18, 90, 600))
    (note,) = new_data_notes(table, table.assign(age=0))
    assert "'age'" in note


def test_rows_on_both_sides_of_a_split():
    (note,) = copies(TABLE[:500], TABLE[490:])
    assert note.startswith("10 of the 110 test rows are duplicates")
    doubled = pd.concat([TABLE, TABLE[:60]]).sample(frac=1, random_state=0)
    assert copies(doubled[:500], doubled[500:])
    assert copies(messages(), messages()[:9], "topic")
    assert copies(TABLE[:500], TABLE[500:]) == []


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_duplicates_in_a_matrix(form):
    X, _ = classes()
    assert repeats.copies_in_part(sj.load(form(X)), sj.load(form(X[:5])), "test")
    assert not repeats.copies_in_part(sj.load(form(X)), sj.load(form(-X)), "test")


@pytest.mark.parametrize("columns", [["calls", "autopay", "plan"], ["spend"], ["spend", "autopay"]])
def test_rows_that_are_alike_by_chance_are_no_duplicates(columns):
    table = customers(rows=5000)[[*columns, "left"]]
    assert copies(table[:4000], table[4000:]) == []


@pytest.mark.slow
def test_the_notes_reach_the_user_and_groups_silence_that_on_folds():
    table = pd.concat([TABLE, TABLE]).reset_index().assign(after=lambda t: t.left)
    notes = " ".join(sj.cross_validate(table, target="left", l2=0.1).notes)
    assert "In their folds" in notes
    assert "'after'" in notes
    assert (
        sj.cross_validate(table, target="left", l2=0.001, group="index", drop="after").notes == []
    )


@pytest.mark.parametrize(
    ("column", "values", "words"),
    [
        ("spend", TABLE.spend * 100, "far outside"),
        ("spend", TABLE.spend / 100, "Check its unit"),
        ("calls", np.where(np.arange(600) == 7, -99, TABLE.calls), "in 1 of 600 rows"),
        ("spend", np.nan, "is empty in 600 of 600"),
        ("autopay", "", "is empty"),
    ],
)
def test_new_data_that_is_unlike_the_training_data(column, values, words):
    (note,) = new_data_notes(TABLE, TABLE.assign(**{column: values}))
    assert repr(column) in note
    assert words in note


def test_predict_says_so_for_a_single_row_in_cents(cli):
    sj.fit(TABLE, target="left").model.save("m.npz")
    TABLE[:1].assign(spend=2150).to_csv("cents.csv")
    assert "'spend'" in cli("predict", "m.npz", "cents.csv").stderr
    with pytest.warns(UserWarning, match="'spend'"):
        sj.load_model("m.npz").predict("cents.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target", "kind"),
    [
        ("heart", "chd", None),
        ("prostate", "lpsa", "real"),
        pytest.param("spam", "spam", None, marks=pytest.mark.slow),
        ("vowel", "y", None),
    ],
)
def test_no_false_alarm_on_real_tables(name, target, kind, shared):
    table = pd.read_csv(shared / f"tables/{name}.csv")
    target = target if target in table else table.columns[-1]
    assert training_notes(table, target, kind) == []
    for marker in {"test", "train", "is_train"} & set(table):
        sides = [part.drop(columns=marker) for _, part in table.groupby(marker)]
        assert copies(*sides, target) == new_data_notes(*sides) == []
        assert copies(*sides[::-1], target) == new_data_notes(*sides[::-1]) == []
        table = table.drop(columns=marker)
    for seed in range(5):
        train = table.sample(frac=0.75, random_state=seed)
        test = table.drop(train.index)
        assert copies(train, test, target) == new_data_notes(train, test) == []


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_no_false_alarm_on_the_classic_tables(name):
    table = getattr(datasets, f"load_{name}")(as_frame=True).frame
    assert training_notes(table, "target", "real" if name == "diabetes" else None) == []


def test_a_parquet_file_of_numbers_is_checked_although_it_is_streamed(tmp_path):
    table = TABLE[["spend", "score", "left"]].assign(after=1 * LEFT)
    table.assign(score=table.score.mask(table.index < 5, -999)).to_parquet(tmp_path / "t.parquet")
    result = sj.fit(tmp_path / "t.parquet", target="left")
    assert [note.split()[1] for note in result.notes] == ["'after'", "'score'"]
    table.assign(spend=100 * table.spend).to_parquet(tmp_path / "cents.parquet")
    with pytest.warns(UserWarning, match="'spend'"):
        result.model.predict(tmp_path / "cents.parquet")
