"""A result's fields, and how it shows itself."""

import copy
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.runs.tables import confused_pairs
from tests.samples import classes, numbers

X, Y = classes()


@pytest.mark.slow
@pytest.mark.parametrize("run", [sj.fit, sj.sweep, sj.cross_validate])
def test_every_entry_of_the_summary_is_a_field(run):
    for result in (run(X, Y, test=(X, Y)), run(*numbers(), loss="squared")):
        assert result.summary.keys() | result.tables.keys() <= set(dir(result))
        assert {key: getattr(result, key) for key in result.summary} == result.summary


def test_each_name_is_read_from_the_one_place_that_stores_it():
    result = sj.Result().adding(test_error=0.25, ranking=[{"lr": 1}], trials=[], own_score=3)
    assert result.summary == {"test_error": 0.25, "own_score": 3}
    assert result.tables == {"ranking": [{"lr": 1}]}
    assert (result.test_error, result.ranking) == (0.25, [{"lr": 1}])
    assert (result.test_auc_low, result.gap, result.trials) == (None, None, [])
    assert (result.status, result.higher_is_better) == ("running", False)
    assert {"test_auc_low", "gap", "trials", "model", "interval"} <= set(dir(result))
    assert result.noting("a").noting("b", "c").notes == ["a", "b", "c"]
    assert result.notes == []


@pytest.mark.parametrize("name", ["test_eror", "train_error_low", "error", "rankings"])
def test_a_misspelt_name_is_an_attribute_error(name):
    with pytest.raises(AttributeError, match=name):
        getattr(sj.Result(), name)


def test_a_result_can_be_copied_and_pickled_but_not_changed():
    result = sj.Result().adding(test_error=0.25, ranking=[{"lr": 1}])
    for twin in (copy.copy(result), copy.deepcopy(result), pickle.loads(pickle.dumps(result))):
        assert twin == result
        assert (twin.test_error, twin.ranking) == (0.25, [{"lr": 1}])
    with pytest.raises(AttributeError):
        result.test_error = 0


def test_a_result_shows_its_answer_briefly_and_keeps_users_text_as_text():
    table = pd.DataFrame({"x": X[:, 0], "<b>twin": X[:, 0]})
    result = sj.fit(table, Y, l2=0)
    assert repr(result).startswith(f"<Result: train error {result.train_error:.2%}; ")
    assert repr(result).endswith("; status converged>")
    assert len(repr(result)) < 120
    assert repr(result.model) == "<Model: softmax loss, 2 features, 3 outputs>"
    html = result._repr_html_()
    assert f"objective {result.objective:.10g}" in html
    assert "&lt;b&gt;twin" in html
    assert set(re.findall(r"<(\w+)", html)) == {"table", "tr", "td"}


def test_a_usual_setting_is_named_if_it_was_chosen_among_others():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 2))
    y = X[:, 0] + 0.1 * random.normal(size=60)
    searched = sj.cross_validate(X, y, loss="squared", l2=1e-3, degree=[1, 2], rule="1se")
    assert "degree 1" in repr(searched)
    assert "degree" not in repr(searched.adding(ranking=searched.ranking[:1]))


def test_of_equally_common_mistakes_that_of_the_smaller_class_comes_first():
    confusion = [[20, 1, 0], [0, 9, 2], [1, 0, 1]]
    pairs = confused_pairs({"confusion": confusion, "per_class": [{"class": c} for c in "abc"]})
    assert [pair["true_class"] for pair in pairs] == ["b", "c", "a"]


@pytest.mark.slow
def test_runs_are_compared_only_if_they_group_their_test_rows_alike():
    rows, labels = classes()

    def grouped(groups):
        test = sj.Dataset(rows + 1, labels, groups=groups)
        return sj.fit(rows, labels, groups=100 + np.arange(60), test=test)

    pairs = np.arange(60) // 2
    assert sj.compare(grouped(pairs), grouped(50 - pairs))
    with pytest.raises(sj.InputError, match="group their test rows differently"):
        sj.compare(grouped(pairs), grouped(pairs // 3))
