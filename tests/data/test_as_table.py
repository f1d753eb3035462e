"""Records and dicts are tables, and a lone row gets advice that works."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features

TABLE = pd.DataFrame({"age": [31.0, 45, 52], "home.city": ["Oslo", "Rome", "Oslo"]})
LIKE = Features.learn(sj.load(TABLE))
RECORDS = TABLE.to_dict("records")


@pytest.mark.parametrize(
    ("source", "rows"),
    [
        (RECORDS[0], 1),
        ({"AGE": "31", "home": {"city": "Oslo"}, "unused": None}, 1),
        (TABLE.iloc[0], 1),
        (RECORDS, 3),
        (tuple(RECORDS[:2]), 2),
        ([row for _, row in TABLE.iterrows()], 3),
        (TABLE.to_dict("list"), 3),
        ((RECORDS, [0, 1, 0]), 3),
    ],
)
def test_records_are_read_as_their_rows(source, rows):
    assert sj.load(source, like=LIKE).X.to_numpy().tolist() == TABLE[:rows].to_numpy().tolist()


def test_named_tuples_go_by_their_names():
    table = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]})
    like, rows = Features.learn(sj.load(table)), list(table[["b", "a"]].itertuples(index=False))
    assert sj.load(rows, like=like).X.to_numpy().tolist() == [[1, 3], [2, 4]]
    assert sj.load(rows[0], like=like).X.to_numpy().tolist() == [[1, 3]]


def test_a_key_that_one_record_lacks_is_a_gap():
    assert sj.load([RECORDS[0], {"home.city": "Rome"}], like=LIKE).X.age.isna().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"age": 31}, "no column 'home.city'"),
        ([RECORDS[0], 7], "Record 2"),
        ({"age": [1, 2], "home.city": ["Oslo"]}, "a value per row"),
        (np.array([31, 0]), "one example as a dict"),
    ],
)
def test_refusals(source, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.load(source, like=LIKE)


@pytest.mark.parametrize(
    ("shape", "given", "advice"),
    [
        ((5, 3), [1, 2, 3], (1, -1)),
        ((5, 3), pd.Series([1, 2, 3]), (1, -1)),
        ((5, 2, 3), np.ones((2, 3)), (1, -1)),
        ((5, 1), np.ones(4), (-1, 1)),
    ],
)
def test_the_advised_shape_is_the_one_that_works(shape, given, advice):
    like = Features.learn(sj.load(np.ones(shape)))
    with pytest.raises(sj.InputError) as refusal:
        sj.load(given, like=like)
    assert f"np.asarray(X).reshape{advice}" in str(refusal.value)
    assert sj.load(np.asarray(given).reshape(advice), like=like).X.shape[1] == like.width


def test_predictions_for_labelled_rows_never_skip_a_total():
    model = sj.load_model(Path(__file__).parents[1] / "formats/2/text.npz")
    table = pd.DataFrame({"message": [*"abcde", "Total"], "n": [0.1, 0.25, 0.4, 0.33, 0.2, 1.28]})
    with pytest.raises(sj.InputError, match="would not line up"):
        model.predict(table.assign(y=[0, 1, 1, 0, 1, 3]), target="y")
