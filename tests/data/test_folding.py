"""Labels, levels and column names that look the same are the same."""

from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.labels import learn_labels
from tests.data.helpers import read, table

CAFE, DECOMPOSED = "café", normalize("NFD", "café")


@pytest.mark.parametrize("other", [DECOMPOSED, "ca\u00adfé", "\ufeffcafé\u200e"])
def test_spellings_that_look_the_same_are_one_level_and_one_class(other):
    cells = [CAFE, CAFE, other, "tea", "soda"]
    data = sj.load(table(drink=cells, y=cells), target="y")
    assert set(data.y) == set(data.X.drink) == {CAFE, "tea", "soda"}
    labels = sj.load(np.eye(5), cells)
    assert set(labels.y) == {CAFE, "tea", "soda"}
    new = sj.load(table(drink=[other]), like=Features.learn(data))
    assert set(new.X.drink) == {CAFE}
    held_out = sj.load(np.eye(1), [other])
    assert learn_labels(labels, None).encode(held_out).tolist() == [0]


def test_a_label_keeps_its_invisible_characters_and_its_superscripts():
    labels = ["می\u200cروم", "m²", "m2"]
    assert set(sj.load(table(y=labels), target="y").y) == set(labels)


def test_a_column_is_found_under_its_decomposed_name():
    data = sj.load(table(**{DECOMPOSED: [1, 2, 3], "größe": "ab"}), target="GRÖSSE", features=CAFE)
    new = sj.load(pd.DataFrame({CAFE: [7]}), like=Features.learn(data))
    assert new.X[DECOMPOSED].tolist() == [7]


def test_marks_of_direction_do_not_hide_numbers_and_dates(tmp_path):
    text = "n,seen,outcome\n\u200e-1,\u202a1970-01-03\u202c,a\n\u200e2,\u202a1970-01-05\u202c,b\n"
    assert read(tmp_path, text).X.to_numpy().tolist() == [[-1, 2], [2, 4]]
