"""A target column as numbers or as classes."""

import pytest

import softmax_jax as sj
from softmax_jax.data.labels.labels import learn_labels
from tests.data.helpers import table


@pytest.mark.parametrize("mark", ".,")
def test_a_regression_target_is_numbers_however_it_is_spelled(mark):
    for cells in (["3.1", "3.10", "2"], ["3.10", "3.10", "2.00"]):
        data = sj.load(table(y=[cell.replace(".", mark) for cell in cells]), target="y")
        assert learn_labels(data, "real").encode(data)[:3, 0].tolist() == [3.1, 3.1, 2]


@pytest.mark.parametrize("labels", [["30 days", "60 days"], [str(2**60), str(2**60 + 1)]])
def test_labels_that_only_resemble_quantities_keep_their_text(labels):
    data = sj.load(table(y=labels), target="y")
    assert learn_labels(data, None).classes == tuple(labels)


def test_among_numbered_classes_a_word_is_a_class_and_a_dash_is_a_gap():
    data = sj.load(table(y=[1, 2, "none"]), target="y")
    assert learn_labels(data, None).classes == ("1", "2", "none")
    with pytest.raises(sj.InputError, match=r"row 2: '-' .* missing label"):
        sj.load(table(y=[0, 1, "-"]), target="y")
    assert len(sj.load(table(y=[0, 1, "-"]), target="y", gaps="drop")) == 80
