"""Files as archives name and pack them, and the options that each format takes."""

import numpy as np
import pandas as pd
import pytest

from softmax_jax.data.files import inapplicable
from softmax_jax.data.reading import Reading

TABLE = pd.DataFrame({"a": [1.5, -2.0, 30.25, 4.0], "b": [7.0, 8.5, 1.0, 0.5], "y": list("nyyn")})
OPTIONS = {"separator": ",", "encoding": "utf-8", "header_row": 1, "sheet": "A", "labels": "y.npy"}


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)
    TABLE.to_excel("t.xlsx", index=False)
    TABLE.to_parquet("t.parquet")
    TABLE.to_json("t.jsonl", orient="records", lines=True)
    np.savez("t.npz", X=np.eye(2), y=[0, 1])
    np.save("t.npy", np.eye(2))
    (tmp_path / "a9a").write_text("+1 1:2\n-1 2:1\n")


APPLICABLE = {
    "t.csv": {"separator", "encoding", "header_row"},
    "t.xlsx": {"header_row", "sheet"},
    "t.jsonl": {"encoding"},
    "a9a": {"encoding"},
    "t.npy": {"labels"},
    "t.parquet": set(),
    "t.npz": set(),
    "digits": set(),
    "mnist": set(),
    "tfds:iris": set(),
}


def test_each_source_knows_the_options_that_do_not_apply(sources):
    for source, applicable in APPLICABLE.items():
        assert inapplicable(source, Reading(**OPTIONS)) == set(OPTIONS) - applicable
    assert inapplicable(TABLE, Reading(**OPTIONS, format="csv")) == {*OPTIONS, "format"}
    assert inapplicable("t.npy", Reading(labels="y.txt", header_row=1)) == set()
    assert inapplicable("t.parquet", Reading(format="csv")) == {"format"}
    assert inapplicable("a9a", Reading(format="libsvm")) == set()
