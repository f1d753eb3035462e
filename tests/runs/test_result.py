"""A result's fields, and how it shows itself."""

import dataclasses
import re

import pandas as pd
import pytest

import softmax_jax as sj
from tests.samples import classes, numbers

X, Y = classes()


@pytest.mark.slow
@pytest.mark.parametrize("run", [sj.fit, sj.sweep, sj.cross_validate])
def test_every_entry_of_the_summary_is_a_field(run):
    fields = {field.name for field in dataclasses.fields(sj.Result)}
    for result in (run(X, Y, test=(X, Y)), run(*numbers(), loss="squared")):
        assert result.summary.keys() | result.tables.keys() <= fields
        assert {key: getattr(result, key) for key in result.summary} == result.summary


def test_a_result_shows_its_answer_briefly_and_keeps_users_text_as_text():
    table = pd.DataFrame({"x": X[:, 0], "<b>twin": X[:, 0]})
    result = sj.fit(table, Y, l2=0)
    assert f"train error {result.train_error:.2%}; status converged" in repr(result)
    assert len(repr(result)) < 120
    assert repr(result.model) == "<Model: softmax loss, 2 features, 3 outputs>"
    html = result._repr_html_()
    assert f"objective {result.objective:.10g}" in html
    assert "&lt;b&gt;twin" in html
    assert set(re.findall(r"<(\w+)", html)) == {"table", "tr", "td"}
