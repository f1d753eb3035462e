"""Codes that look like numbers, what a target means, and options that do not apply."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.features import Features
from softmax_jax.data.labels import learn_labels
from softmax_jax.data.reading import Reading

ROWS = np.arange(120)


def table(**columns):
    """Text columns, as a file has them, that repeat their cells over 120 rows."""
    cells = {name: np.resize([str(v) for v in values], 120) for name, values in columns.items()}
    return pd.DataFrame({"x": ROWS / 8} | cells)


def saved(data):
    """The features as a model has them once it was saved and loaded."""
    return Features.from_json(json.loads(json.dumps(dataclasses.asdict(Features.learn(data)))))


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("c", ["02139", "10027", "00501"], "category"),
        ("c", [*range(10001, 10040), "02139"], "category"),
        ("c", ["'02139", "10027", "10027-1234", "NA"], "category"),
        ("c", ["01", "13", "75"], "category"),
        ("c", ["1", "01", "2"], "category"),
        ("c", ["3.1", "3.10", "3.9"], "category"),
        ("c", [f"{i:06}" for i in ROWS], None),
        ("c", [f"PC {i}" if i % 4 == 0 else 3100 + i for i in ROWS], None),
        ("Ticket", ["A/5 21171", *range(3100, 3219)], None),
        ("month", [f"{i:02}" for i in range(1, 13)], "number"),
        ("c", ["0", "0.5", "10"], "number"),
        ("c", ["2.5", "2.50", "2.75"], "number"),
        ("c", ["007.5", "012", "100.25"], "number"),
        ("c", ["-05", "03", "12"], "number"),
        ("c", [*range(100), "07"], "number"),
    ],
)
def test_codes_are_told_from_quantities(name, cells, kind):
    assert sj.load(table(**{name: cells})).schema.kinds.get(name) == kind


@pytest.mark.parametrize("strays", [["12o"], ["<5", ">900", "ca. 40", "B12"], ["refused"] * 15])
def test_a_measurement_with_stray_cells_still_stops(strays):
    with pytest.raises(sj.InputError, match=f"row 100: '{strays[0]}'"):
        sj.load(table(c=[*range(300, 400), *strays]))


@pytest.mark.parametrize(
    ("seen", "other"), [("3.1", "3.10"), ("3.10", "3.1"), ("1", "01"), ("01", "1")]
)
def test_spellings_of_one_number_never_merge(seen, other):
    both = sj.load(table(c=[seen, other, "9"], y=[seen, other, "9"]), target="y")
    labels, features = learn_labels(both, None), saved(both)
    assert set(labels.classes) == set(features.columns[1].known) == {seen, other, "9"}
    later = sj.load(table(c=[other], y=[other]), target="y", like=features)
    assert (labels.classes[labels.encode(later)[0]], later.X["c"][0]) == (other, other)

    one = sj.load(table(c=[seen, "9"], y=[seen, "9"]), target="y", categorical="c")
    labels, features, notes = learn_labels(one, None), saved(one), []
    assert seen in [f"{c:g}" if isinstance(c, float) else str(c) for c in labels.classes]
    later = sj.load(table(c=[other], y=[other]), target="y", like=features)
    features.matrix(later, notes)
    assert f"never saw ('{other}')" in notes[0]
    with pytest.raises(sj.InputError, match=f"label '{other}'"):
        labels.encode(later)


def test_stored_numbers_and_harmless_spellings_match_by_value():
    data = sj.load(table(zip=["02139", "10027"], y=[1, 2]), target="y")
    later = pd.DataFrame({"x": 0, "zip": [2139, 10027], "y": ["+1", "2.0"]})
    later = sj.load(later, target="y", like=saved(data))
    assert later.X["zip"].tolist() == ["02139", "10027"]
    assert learn_labels(data, None).encode(later).tolist() == [0, 1]


@pytest.mark.parametrize("mark", ".,")
def test_a_regression_target_is_numbers_however_it_is_spelled(mark):
    for cells in (["3.1", "3.10", "2"], ["3.10", "3.10", "2.00"]):
        data = sj.load(table(y=[cell.replace(".", mark) for cell in cells]), target="y")
        assert learn_labels(data, "real").encode(data)[:3, 0].tolist() == [3.1, 3.1, 2]


def test_na_is_a_level_in_a_column_named_categorical():
    rows = table(region=["EU", "NA", "?", ""], y=["nan", "null"])
    assert saved(sj.load(rows, drop="y")).columns[1].known == ("EU", "")
    data = sj.load(rows, target="y", categorical="Region,y")
    features, labels = saved(data), learn_labels(data, None)
    assert features.columns[1].known == ("?", "EU", "NA", "")
    later = sj.load(rows, target="y", like=features)
    assert later.X["region"][:4].tolist() == ["EU", "NA", "?", ""]
    assert (labels.classes, labels.encode(later)[:2].tolist()) == (("nan", "null"), [0, 1])
    data = sj.load(rows, drop="y", categorical="region", missing="?")
    assert data.X["region"][:4].tolist() == ["EU", "NA", "", ""]


def test_the_choice_of_case_reaches_later_data():
    data = sj.load(table(c=["a", "a", "A", "b"], y=["ill", "well"]), target="y", case="merge")
    labels, rows = learn_labels(data, None), table(c=["B.", "A"], y=["Ill", "ill.", "WELL"])
    for later in (
        sj.load(rows, target="y", like=saved(data)),
        sj.load(rows, rows["y"], like=saved(data)),
    ):
        assert (later.X["c"][:2].tolist(), labels.encode(later)[:3].tolist()) == (
            ["b", "a"],
            [0, 0, 1],
        )
    beside = sj.load(rows[["x"]], rows["y"], case="merge")
    assert len(learn_labels(beside, None).classes) == 2
    kept = sj.load(table(c=["a", "b", "c"]), case="keep")
    assert sj.load(rows, like=saved(kept)).X["c"][1] == "A"


@pytest.mark.parametrize(
    "values",
    [range(18, 66), range(5, 200, 5), range(1990, 2020), [f"{i:+}" for i in range(-9, 20)]],
)
def test_many_whole_numbers_in_a_table_stop_and_name_both_ways_out(values):
    rows = table(y=values)
    for data in (sj.load(rows, target="y"), sj.load(rows[["x"]], rows["y"].astype(float))):
        with pytest.raises(sj.InputError, match=r"loss='squared'.*loss='softmax'"):
            learn_labels(data, None)
        assert learn_labels(data, "classes").outputs == len(values)
    assert learn_labels(sj.load(rows, target="y", categorical="y"), None).outputs == len(values)
    assert learn_labels(sj.load(rows[["x"]].to_numpy(), data.y), None).outputs == len(values)


@pytest.mark.parametrize(
    "values", [[10, 50, 20], range(3, 10), range(40), range(1, 27), [*range(1, 9), *range(12, 40)]]
)
def test_class_numbers_and_few_values_stay_classes(values):
    classes = learn_labels(sj.load(table(y=values), target="y"), None).classes
    assert classes == tuple(sorted(values))


def test_one_example_per_class_is_no_id():
    assert learn_labels(sj.load(np.eye(120), ROWS[::-1]), None).outputs == 120
    for data in (sj.load(np.eye(120), 1000 + ROWS), sj.load(table(y=ROWS), target="y")):
        with pytest.raises(sj.InputError, match="like an ID"):
            learn_labels(data, None)


TABLE = table(w=[1, 2], g=[1, 2, 3], y=[0, 1])
EMPTY = ["target", "features", "drop", "categorical", "keep", "weight", "group", "split", "case"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({option: ""}, f"{option}= is empty") for option in EMPTY),
        ({"features": []}, "empty"),
        ({"drop": [" ,"]}, "empty"),
        ({"split": "g"}, "COLUMN=VALUE"),
        ({"split": "g="}, "COLUMN=VALUE"),
        ({"weight": "w,g"}, "one column"),
        ({"weight": np.ones(120)}, "as weights"),
        ({"weight": "w", "weights": np.ones(120)}, "twice"),
        ({"group": "g", "groups": ROWS}, "twice"),
        ({"target": "y", "y": ROWS}, "twice"),
        ({"features": "x,w", "drop": "W"}, "both drop= and features="),
        ({"features": "x", "categorical": "g"}, "leaves it out"),
        ({"gaps": "zero"}, "mean, flag, drop"),
        ({"sheet": "one"}, "in memory"),
        ({"separator": ";"}, "in memory"),
    ],
)
def test_options_that_cannot_apply_to_a_table_are_refused(options, message):
    with pytest.raises(sj.InputError, match=message):
        sj.load(TABLE, **options)


@pytest.mark.parametrize("option", [field.name for field in dataclasses.fields(Reading)])
def test_no_value_of_the_wrong_type_gets_through(option):
    for value in (True, {"a": 1}.items(), [["y"]], b"y", object(), np.ones((2, 2))):
        with pytest.raises(sj.InputError):
            sj.load(TABLE, **{option: value})


@pytest.mark.parametrize(
    "option",
    [{"case": "merge"}, {"decimal": ","}, {"date_order": "dmy"}, {"missing": -9}, {"gaps": "flag"}],
)
def test_table_options_are_refused_for_arrays_unless_training_passes_them_on(option):
    X = np.eye(4)
    for like in (None, Features.learn(sj.load(X))):
        with pytest.raises(sj.InputError, match=r"not one|without it"):
            sj.load(X, like=like, **option)
    like = saved(sj.load(TABLE, **option))
    assert len(sj.load(sj.load(TABLE), like=like, **option)) == 120


def test_options_of_the_training_file_are_passed_on_to_data_in_memory(tmp_path):
    TABLE.to_csv(tmp_path / "t.csv", sep=";", index=False)
    options = {"target": "y", "separator": ";"}
    like = saved(sj.load(tmp_path / "t.csv", **options))
    assert sj.load((TABLE.drop(columns="y"), ROWS), like=like, **options).y.tolist() == list(ROWS)


def test_options_for_data_that_was_read_already_come_too_late():
    data = sj.load(TABLE, target="y")
    assert sj.load(data, target="y").fingerprint() == data.fingerprint()
    for option in ({"target": "g"}, {"drop": "w"}):
        with pytest.raises(sj.InputError, match="read already"):
            sj.load(data, **option)


def test_columns_and_missing_values_can_be_named_by_numbers():
    data = sj.load(pd.DataFrame([[1, 0], [-999, 1]]), target=1, missing=-999)
    assert (data.X["0"].isna().tolist(), data.y.tolist()) == ([False, True], [0, 1])


@pytest.mark.parametrize("labels", [["30 days", "60 days"], [str(2**60), str(2**60 + 1)]])
def test_labels_that_only_resemble_quantities_keep_their_text(labels):
    data = sj.load(table(y=labels), target="y")
    assert learn_labels(data, None).classes == tuple(labels)


def test_a_name_with_a_comma_conflicts_with_no_other():
    rows = table(**{"cost, net": [1, 2], "pay, net": [3, 4]})
    assert list(sj.load(rows, features="cost, net", drop="pay, net").X) == ["cost, net"]


def test_among_numbered_classes_a_word_is_a_class_and_a_dash_is_a_gap():
    data = sj.load(table(y=[1, 2, "none"]), target="y")
    assert learn_labels(data, None).classes == ("1", "2", "none")
    with pytest.raises(sj.InputError, match=r"row 2: '-' .* missing label"):
        sj.load(table(y=[0, 1, "-"]), target="y")
    assert len(sj.load(table(y=[0, 1, "-"]), target="y", gaps="drop")) == 80


def test_ages_that_count_from_zero_are_no_class_numbers():
    random = np.random.default_rng(0)
    even, bell = random.integers(0, 40, 600), random.binomial(60, 0.5, 600)

    def classes(name, values):
        data = sj.load(pd.DataFrame({"x": random.normal(size=600), name: values}), target=name)
        return learn_labels(data, None).classes

    for name, values in (("PatientAge", even), ("y", bell - bell.min())):
        with pytest.raises(sj.InputError, match=r"loss='squared' .* loss='softmax'"):
            classes(name, values)
    assert classes("y", even) == classes("age_group", even) == tuple(range(40))


@pytest.mark.parametrize(
    ("trained", "later"), [("N Y", "No Yes"), ("no yes", "N Y"), ("F T", "0 1")]
)
def test_answers_match_however_later_data_spells_them(trained, later):
    features, notes = Features.learn(sj.load(table(c=trained.split()))), []
    found = features.matrix(sj.load(table(c=later.split()), like=features), notes)
    assert (found[:2, -1].tolist(), notes) == ([0, 1], [])


def test_a_gap_beside_two_words_is_a_third_level():
    features = Features.learn(sj.load(table(alley=["gravel", "paved", "NA"])))
    assert features.names[-3:] == ["alley=gravel", "alley=paved", "alley=(missing)"]
