"""A wide table, whose numbers are read all at once, gives what it would column by column."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import softmax_jax as sj
from softmax_jax.data.features import features
from softmax_jax.data.features.features import Features
from softmax_jax.data.readers import delimited
from softmax_jax.data.tables import cells, table

COLUMNS = {
    "plain": ["1.5", "-2.25", "3e-2", "0", " 7 ", "12.125"],
    "gaps": ["1.5", "", "NA", "nan", "4", "?"],
    "words": ["1.5", "none", "2", "3", "-", "4"],
    "padded": ["01", "02", "03", "01", "02", "03"],
    "versions": ["3.1", "3.10", "3.1", "3.10", "3.9", "3.1"],
    "zeros": ["0.50", "1.00", "0.50", "1.00", "2.00", "0.50"],
    "days": ["20240101", "20240215", "20240301", "20231231", "20240102", "20240103"],
    "start date": ["45000", "45001", "45100", "45200", "45300", "45400"],
    "id": ["1", "2", "3", "4", "5", "6"],
    "store_id": ["1", "2", "1", "2", "1", "2"],
    "empty": ["", "NA", "", "", "", ""],
    "share": ["5%", "12%", "50%", "7%", "1%", "0%"],
    "grouped": ["1.234", "2.500", "3.000", "4.125", "5.000", "6.000"],
    "commas": ["1,5", "2,25", "3", "4,125", "5", "6"],
    "doubtful": ["1,234", "2,500", "3,000", "4,125", "5,000", "6,000"],
    "coded": ["-999", "1", "2", "3", "-999", "5"],
    "endless": ["1", "2", "inf", "4", "5", "1e999"],
    "long": ["12345678901234567891", "12345678901234567892", "3", "4", "5", "6"],
    "site": ["north", "south", "north", "east", "east", "south"],
}


def read(path, wide, **options):
    with pytest.MonkeyPatch.context() as patch:
        for module in (features, delimited, cells, table):
            patch.setattr(module, "WIDE", 0 if wide else 10**9)
        try:
            data = sj.load(path, target="y", **options)
            learned = Features.learn(data)
            again = sj.load(path, target="y", like=learned, **options)
            matrices = [learned.matrix(one, []).round(9).tolist() for one in (data, again)]
        except sj.InputError as error:
            return str(error).partition(": ")[0]
        return (
            [*map(str, learned.columns)],
            matrices,
            data.y.tolist(),
            data.notes,
            data.fingerprint(),
        )


def assert_reads_alike(folder, names, separator, options):
    frame = pd.DataFrame({name: COLUMNS[name] for name in names}).assign(y=["1.0", "2.50"] * 3)
    frame.to_csv(folder / "t.csv", sep=separator, index=False)
    if "categorical" in options:
        options = {"categorical": names[0].upper()}
    options = options | {"separator": separator, "header_row": 1}
    assert read(folder / "t.csv", True, **options) == read(folder / "t.csv", False, **options)


@pytest.mark.parametrize(
    ("names", "separator", "options"),
    [
        (["gaps", "padded", "versions", "zeros"], "\t", {}),
        (["days", "start date", "id", "coded"], "\t", {"missing": "-999"}),
        (["grouped", "commas", "doubtful"], ";", {}),
    ],
)
def test_columns_that_are_easily_misread_read_alike(names, separator, options, tmp_path):
    assert_reads_alike(tmp_path, names, separator, options)


@pytest.mark.slow
@settings(max_examples=120)
@given(
    st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=4, unique=True),
    st.sampled_from(";\t"),
    st.sampled_from([{}, {}, {"missing": "-999"}, {"decimal": ","}, {"categorical": "first"}]),
)
def test_any_mix_of_columns_reads_alike(tmp_path_factory, names, separator, options):
    assert_reads_alike(tmp_path_factory.mktemp("wide"), names, separator, options)


def test_no_column_of_plain_numbers_is_parsed_on_its_own(tmp_path, monkeypatch):
    X = np.random.default_rng(0).normal(size=(30, 3000)).round(3)
    X[3, 5] = np.nan
    frame = pd.DataFrame(X).add_prefix("Gene ").assign(y=np.arange(30) % 2)
    frame.to_csv(tmp_path / "t.csv", index=False)
    parsed, usual = [], cells.Cells.plain_numbers
    monkeypatch.setattr(
        cells.Cells, "plain_numbers", lambda self, name: parsed.append(name) or usual(self, name)
    )
    data = sj.load(tmp_path / "t.csv", target="y")
    np.testing.assert_array_equal(data.X, X)
    shouted = sj.load(frame.rename(columns=str.upper).iloc[:, ::-1], like=Features.learn(data))
    np.testing.assert_array_equal(shouted.X, X)
    assert set(parsed) <= {"y"}
