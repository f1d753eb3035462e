"""A table that `load` returned keeps its meaning when a program gives it back."""

import pickle

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from softmax_jax.data.schema import Schema

KINDS = {"id": "number", "seen": "date", "wait": "duration", "share": "number", "site": "category"}
LINES = [
    f"{i};2024-01-{i + 1:02};{i} days 06:00:00;{i},5%;{'abc'[i % 3]};{i % 2}" for i in range(9)
]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "t.csv").write_text("\n".join([";".join([*KINDS, "y"]), *LINES]))
    return sj.load(tmp_path / "t.csv", target="y", features=list(KINDS))


def test_the_schema_says_how_each_column_was_read(data):
    assert data.schema == Schema(KINDS, frozenset({"share"}), from_file=True)
    assert data.take(np.arange(3)).schema == data.schema
    assert data.joined(data).schema == Schema(KINDS, frozenset({"share"}))
    assert sj.load(np.eye(2)).schema == Schema()


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X,
        lambda X: X.copy().iloc[:, ::-1],
        lambda X: X[X["id"] >= 0].assign(extra=1),
        lambda X: pd.concat([X[:4], X[4:]]),
        lambda X: pickle.loads(pickle.dumps(X)),
    ],
    ids=["same", "reordered", "filtered", "stacked", "pickled"],
)
def test_a_loaded_table_gives_the_same_matrix_again(change, data):
    features = Features.learn(data)
    matrix = features.matrix(sj.load(change(data.X), like=features), [])
    assert matrix[1].tolist() == [1, 19724, 1.25, 1.5, 0, 1, 0]
    np.testing.assert_array_equal(matrix, features.matrix(data, []))


def test_a_loaded_table_is_not_interpreted_twice(data):
    assert Features.learn(sj.load(data.X, data.y)).columns == Features.learn(data).columns


def test_line_numbers_need_not_match_another_index(data):
    again = sj.load(data.X, pd.Series(data.y), weights=data.X["wait"])
    assert (again.y.tolist(), again.weights[1]) == (data.y.tolist(), 1.25)


def test_a_column_may_have_the_name_of_the_attribute():
    assert sj.load(pd.DataFrame({"_schema": [1.5, 2]})).X["_schema"].tolist() == [1.5, 2]


def test_a_semicolon_leaves_the_decimal_mark_in_doubt(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1.250,a\n2.500,b\n")
    assert sj.load(tmp_path / "t.csv").X["x"].tolist() == [1.25, 2.5]
    (tmp_path / "t.csv").write_text("x;y\n1.250;a\n2.500;b\n")
    with pytest.raises(sj.InputError, match="thousands or a fraction"):
        sj.load(tmp_path / "t.csv")
