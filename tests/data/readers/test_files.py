"""Files as archives name and pack them, and the options that each format takes."""

import bz2
import gzip
import io
import lzma
import os
import threading
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.readers import delimited
from softmax_jax.data.readers.files import has_columns, inapplicable
from softmax_jax.data.reading import Reading
from softmax_jax.runtime import limits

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


def test_which_sources_can_have_columns_beside_vectors(sources):
    found = [source for source in APPLICABLE if has_columns(source, Reading())]
    assert found == ["t.jsonl", "t.parquet"]


def test_an_option_that_does_not_apply_is_refused(sources):
    for source, applicable in APPLICABLE.items():
        for option in set(OPTIONS) - applicable:
            with pytest.raises(sj.InputError, match=f"{option}= goes with"):
                sj.load(source, **{option: OPTIONS[option]})
    with pytest.raises(sj.InputError, match="format= goes with"):
        sj.load("digits", format="csv")
    with pytest.raises(sj.InputError, match=r"format= cannot be 'arff'\. Choose from csv"):
        sj.load("t.csv", format="arff")


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def packed(name, raw, suffix):
    if suffix == ".zip":
        others = {"README.txt": "Hello", f"__MACOSX/._{name}": "x", "set/Thumbs.db": "x"}
        return zipped(**{f"set/{name}": raw}, **others)
    return {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}[suffix](
        raw
    )


def assert_is_the_table(data):
    np.testing.assert_array_equal(data.X, TABLE[["a", "b"]])
    assert data.y.tolist() == list(TABLE["y"])


JSON_LINES = TABLE.to_json(orient="records", lines=True)
TEXTS = {
    "t.csv": TABLE.to_csv(index=False),
    "t.data": TABLE.to_csv(index=False),
    "t.test": TABLE.to_csv(index=False, sep="\t"),
    "t.dat": TABLE.to_string(index=False),
    "t.jsonl": JSON_LINES,
    "t.txt": JSON_LINES,
}


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zip"])
def test_any_text_format_in_any_packing(suffix, tmp_path):
    for name, text in TEXTS.items():
        (tmp_path / (name + suffix)).write_bytes(packed(name, text.encode(), suffix))
        assert_is_the_table(sj.load(tmp_path / (name + suffix), target="y"))
    for name in ("a9a", "a9a.t", "a9a.tr", "a9a.txt", "a9a.svm"):
        raw = b"# made by hand\n+1 1:2 3:.5 \n-1\n-1 2:1e1\n"
        (tmp_path / (name + suffix)).write_bytes(packed(name, raw, suffix))
        data = sj.load(tmp_path / (name + suffix))
        assert data.X.toarray().tolist() == [[2, 0, 0.5], [0, 0, 0], [0, 10, 0]]
        assert data.y.tolist() == [1, -1, -1]


def test_times_of_day_are_not_svmlight(tmp_path):
    (tmp_path / "t.txt").write_text("1 10:30 a\n2 11:45 b\n3 12:00 a\n")
    assert sj.load(tmp_path / "t.txt", header_row=0, target="column3").y.tolist() == list("aba")


def test_format_names_what_the_name_does_not(sources):
    for name in ("csv", "jsonl", "xlsx", "parquet"):
        Path("export.bin").write_bytes(Path(f"t.{name}").read_bytes())
        assert_is_the_table(sj.load("export.bin", format=name, target="y"))
    Path("t.npz").rename("arrays")
    assert sj.load("arrays", format="npz").y.tolist() == [0, 1]
    with pytest.raises(sj.InputError, match="format="):
        sj.load(Path("t.csv").rename("export.log"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_loses_nothing(tmp_path):
    os.mkfifo(pipe := tmp_path / "piped.txt")
    threading.Thread(target=pipe.write_text, args=[TEXTS["t.csv"]], daemon=True).start()
    assert_is_the_table(sj.load(pipe, target="y"))


def test_a_zip_with_several_data_files_names_them(tmp_path):
    (tmp_path / "t.zip").write_bytes(zipped(**{"a.data": "x", "b.data": "x", "a.names": "x"}))
    with pytest.raises(sj.InputError, match=r"several files: a\.data, b\.data\."):
        sj.load(tmp_path / "t.zip")


@pytest.mark.parametrize("suffix", [".gz", ".zip"])
def test_unpacking_stops_at_the_memory_limit(suffix, tmp_path, monkeypatch):
    (tmp_path / f"t.csv{suffix}").write_bytes(packed("t.csv", b"1,2\n" * 25_000_000, suffix))
    monkeypatch.setattr(limits, "machine_memory", lambda: 1_000_000)
    tracemalloc.start()
    with pytest.raises(sj.InputError, match="memory"):
        sj.load(tmp_path / f"t.csv{suffix}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 70_000_000


def test_files_that_are_cut_short_are_called_damaged(sources):
    for suffix in (".gz", ".bz2", ".xz", ".zip"):
        Path(f"t.csv{suffix}").write_bytes(packed("t.csv", TEXTS["t.csv"].encode(), suffix))
    for path in [*Path().glob("t.csv.*"), *map(Path, ("t.xlsx", "t.parquet", "t.npz", "t.npy"))]:
        path.write_bytes(path.read_bytes()[:-20])
        with pytest.raises(sj.InputError, match="truncated"):
            sj.load(path)


@pytest.mark.parametrize("mistake", [KeyError, ValueError, IndexError])
def test_a_mistake_of_ours_is_not_blamed_on_the_file(mistake, sources, monkeypatch):
    def broken(*arguments):
        raise mistake("ours")

    monkeypatch.setattr(delimited, "find_header", broken)
    monkeypatch.setattr("softmax_jax.data.readers.sheets.as_shown", broken)
    for name in ("t.csv", "t.xlsx"):
        with pytest.raises(mistake) as caught:
            sj.load(name)
        assert type(caught.value) is mistake
