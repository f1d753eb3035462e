"""Codes that look like numbers, and the spellings of a category."""

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.labels import learn_labels
from tests.data.helpers import saved, table

ROWS = np.arange(120)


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
    ("trained", "later"), [("N Y", "No Yes"), ("no yes", "N Y"), ("F T", "0 1")]
)
def test_answers_match_however_later_data_spells_them(trained, later):
    features, notes = Features.learn(sj.load(table(c=trained.split()))), []
    found = features.matrix(sj.load(table(c=later.split()), like=features), notes)
    assert (found[:2, -1].tolist(), notes) == ([0, 1], [])


def test_a_gap_beside_two_words_is_a_third_level():
    data = sj.load(table(alley=["gravel", "paved", "NA"]))
    features = Features.learn(data)
    np.testing.assert_array_equal(features.matrix(data, [])[:3, -3:], np.eye(3))
    assert features.names[-3:] == ["alley=gravel", "alley=paved", "alley=(missing)"]


@pytest.mark.parametrize(("gap", "missing"), [("NA", ()), ("-999", "-999"), ("", "unk")])
def test_a_spreadsheets_day_numbers_may_have_gaps(gap, missing, tmp_path):
    (tmp_path / "t.csv").write_text(f"visit date,y\n25570,a\n{gap},b\n25579,a\n")
    data = sj.load(tmp_path / "t.csv", target="y", missing=missing)
    np.testing.assert_array_equal(data.X["visit date"], [1, np.nan, 10])


def test_new_data_may_mix_compact_dates_with_others(tmp_path):
    (tmp_path / "a.csv").write_text("seen,y\n1970-01-02,a\n1970-01-05,b\n1970-01-09,a\n")
    (tmp_path / "b.csv").write_text("seen,y\n19700102,a\n19700103,b\n1970-01-11,a\n")
    like = Features.learn(sj.load(tmp_path / "a.csv", target="y"))
    new = sj.load(tmp_path / "b.csv", target="y", like=like)
    np.testing.assert_array_equal(new.X["seen"], [1, 2, 10])


def test_two_currencies_in_one_column_are_refused():
    def prices(*cells):
        return sj.load(pd.DataFrame({"price": cells, "y": [0, 1, 0]}), target="y").X["price"]

    assert prices("$5", "6 USD", "7").tolist() == [5, 6, 7]
    with pytest.raises(sj.InputError, match=r"'¥600' is not in \$"):
        prices("$5", "¥600", "$7")


@pytest.mark.parametrize("unit", [" kg", "k", " °C", " km/h"])
def test_a_note_says_that_units_keep_a_column_out(unit):
    columns = {"size": [f"{50 + i * 0.7:.1f}{unit}" for i in range(40)], "x": range(40)}
    notes = sj.load(pd.DataFrame(columns).assign(y=[0, 1] * 20), target="y").notes
    assert "it holds numbers with units. Remove the units to use it." in " ".join(notes)
