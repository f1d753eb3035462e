"""Single quotation marks around cells are removed, and apostrophes stay."""

import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from tests.data.helpers import read


@pytest.mark.parametrize("separator", [",", ";", "\t", ", "])
def test_quoted_names_numbers_and_labels(separator, tmp_path):
    rows = [["'my age'", "outcome"], ["'37'", "'ill, \"a bit\"'"], ["41", r"'it\'s well'"]]
    rows += [["'5'", "'it''s well'"], ["6", "fine"]]
    data = read(tmp_path, "\r\n".join(map(separator.join, rows)))
    assert data.X["my age"].tolist() == [37, 41, 5, 6]
    assert data.y.tolist() == ['ill, "a bit"', "it's well", "it's well", "fine"]


@pytest.mark.parametrize(
    ("lines", "labels"),
    [
        ("'90s,the Smiths'\nx,b\n", ["the Smiths'", "b"]),
        ("x,'tis\ny,'b'\n", ["'tis", "'b'"]),
        ("x,\"a,'b',c\"\ny,d\n", ["a,'b',c", "d"]),
    ],
)
def test_apostrophes_are_text(lines, labels, tmp_path):
    assert read(tmp_path, "era,outcome\n" + lines, header_row=1).y.tolist() == labels


def test_a_model_that_was_trained_with_the_marks_still_finds_its_levels(tmp_path):
    trained = pd.DataFrame({"'age'": ["'37'", "'41'", "'5'"]})
    like = Features.learn(sj.load(trained, categorical="'age'"))
    data = read(tmp_path, "'age',outcome\n'41',a\n'5',b\n", like=like)
    assert data.X["'age'"].tolist() == ["'41'", "'5'"]
