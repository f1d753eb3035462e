"""Options that are malformed or do not apply."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from softmax_jax.data.reading import Reading
from tests.data.helpers import saved, table

ROWS = np.arange(120)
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


def test_a_name_with_a_comma_conflicts_with_no_other():
    rows = table(**{"cost, net": [1, 2], "pay, net": [3, 4]})
    assert list(sj.load(rows, features="cost, net", drop="pay, net").X) == ["cost, net"]
