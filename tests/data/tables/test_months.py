"""Months and quarters are dates, however they are written."""

import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from tests.data.helpers import table

MONTHS = pd.date_range("1998-10", periods=15, freq="QS")
DAYS = (MONTHS - pd.Timestamp(0)).days.tolist()
FORMS = [
    "%b-%y",
    "%B %y",
    "%b '%y",
    "%b%Y",
    "%m/%Y",
    "%m-%Y",
    "%Y/%m",
    "%Y %b",
    "%YM%m",
    "%Y年%m月",
]


@pytest.mark.parametrize(
    "cells", [*map(MONTHS.strftime, FORMS), MONTHS.to_period("Q").astype(str)], ids=lambda c: c[0]
)
def test_a_month_is_its_first_day(cells):
    data = sj.load(table(month=cells))
    assert (data.schema.kinds["month"], data.X.month[:15].tolist()) == ("date", DAYS)
    assert sj.load(table(month=["Oct-98"]), like=Features.learn(data)).X.month[0] == DAYS[0]


@pytest.mark.parametrize(
    "cells",
    [["2010/11", "2011/12", "2012/13"], ["Jan-05", "Jan-31", "Feb-14"], ["Market-91", "Decor-92"]],
)
def test_seasons_days_and_words_are_no_months(cells):
    assert sj.load(table(a=cells)).schema.kinds["a"] == "category"


def test_a_stray_cell_among_months_is_refused():
    with pytest.raises(sj.InputError, match=r"'soon'.* is not a date"):
        sj.load(table(month=["Jan-91", "Feb-91", "soon"]))
