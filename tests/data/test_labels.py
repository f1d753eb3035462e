"""Telling classes from measurements and IDs."""

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.labels.labels import learn_labels
from tests.data.helpers import table

ROWS = np.arange(120)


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
