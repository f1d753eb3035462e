import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from tests.data.helpers import CLEAN, read

SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "semicolons": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1250", "1.250"),
    "quoted thousands": CLEAN.replace("1250.25", '"$1,250.25"').replace("-3,S", "(3),S"),
    "tabs": CLEAN.replace(",", "\t"),
    "mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "title": "Trial 7, spring\n\n" + CLEAN,
    "padded title": "Trial 7,,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("ill\n", "ill\n\n,,,\n  \n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "missing": CLEAN.replace("\n,", "\nN/A,").replace(",,", ",-,"),
    "day first": CLEAN.replace("2024-01-13", "13.01.2024")
    .replace("2024-02-01", "1.2.2024")
    .replace("2023-12-31", "31.12.23"),
    "compact dates": re.sub(r"-(\d\d)-", r"\1", CLEAN),
    "full width": CLEAN.replace("1250", "１２５０").replace("13,ill", "13,ｉｌｌ"),
    "day numbers": CLEAN.replace("seen", "date")
    .replace("2024-01-13", "45304")
    .replace("2024-02-01", "45323")
    .replace("2023-12-31", "45291"),
    "month names": CLEAN.replace("2024-01-13", '"January 13, 2024"').replace(
        "2024-02-01", "1-Feb-24"
    ),
}


def assert_clean(data):
    np.testing.assert_array_equal(data.X.iloc[:, 0], [1.5, np.nan, 1250.25, -3])
    assert data.X.iloc[:, 1].tolist() == ["Köln", "São Paulo"] * 2
    np.testing.assert_array_equal(data.X.iloc[:, 2], [19735, 19754, 19722, np.nan])
    assert (data.X.shape, data.y.tolist()) == ((4, 3), ["ill", "well", "well", "ill"])


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(name, tmp_path):
    assert_clean(read(tmp_path, VARIANTS[name]))


def test_other_formats_and_header_case(tmp_path):
    assert_clean(
        read(tmp_path, gzip.compress(CLEAN.replace("outcome", " OUTCOME").encode()), "DATA.CSV.gz")
    )
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["seen"])
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"About": ["A trial"]}).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, startrow=2, startcol=1, index=False)
    frame.to_parquet(tmp_path / "data.parquet")
    for source in (tmp_path / "data.xlsx", tmp_path / "data.parquet", frame):
        assert_clean(sj.load(source, target="outcome"))


# For each remedy, the column that it affects and the values that this must then have.
AFTER_REMEDY = {
    "missing": (0, [1.5, np.nan, np.nan, -3]),
    "drop": (0, ["Köln", "São Paulo"] * 2),
    "decimal": (0, [1500, np.nan, 7, -3]),
    "date_order": (0, [19754, 19816]),
    "case": ("y", ["Ill", "well", "well", "Ill"]),
    "categorical": ("y", ["ill", "NA", "well", "ill"]),
    "header_row": (0, [1.5, 2.5]),
}


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (
            CLEAN.replace("1250.25", "12o"),
            "'dose' of .*, row 4: '12o' is not a number",
            {"missing": "12o"},
        ),
        (CLEAN.replace("1.5", "inf"), "row 2: 'inf'", {"drop": "dose"}),
        (
            CLEAN.replace("1.5", '"1,500"').replace("1250.25", "7"),
            "thousands or a fraction",
            {"decimal": "."},
        ),
        ("seen,outcome\n01/02/2024,a\n03/04/2024,b\n", "day or the month", {"date_order": "dmy"}),
        (CLEAN.replace("13,ill", "13,Ill"), "'Ill' and 'ill'", {"case": "merge"}),
        (
            CLEAN.replace("01,well", "01,NA"),
            "row 3: 'NA' is a missing label",
            {"categorical": "outcome"},
        ),
        (CLEAN + "Total,1248.75\n", "Line 6 .* has 2 cells", None),
        (CLEAN.replace("Köln,2023", '"Köln,2023'), "Line 5", None),
        (CLEAN.replace("city", "dose"), "two columns named 'dose'", None),
        (CLEAN.replace("outcome", "outcomes"), "no column 'outcome'. It has 'outcomes'", None),
        ("1.5,2,0\n2.5,3,1\n", "no header", {"header_row": 0, "target": "column3"}),
        ("", "empty", None),
    ],
    ids=range(12),
)
def test_an_ambiguous_or_broken_file_gets_its_cause_named(content, message, remedy, tmp_path):
    with pytest.raises(sj.InputError, match=message):
        read(tmp_path, content)
    if remedy:
        data = read(tmp_path, content, **remedy)
        column, expected = AFTER_REMEDY[next(iter(remedy))]
        np.testing.assert_array_equal(data.y if column == "y" else data.X.iloc[:, column], expected)


@given(
    st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_grouped_numbers_keep_their_value(values, marks):
    spelled = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    assert sj.load(pd.DataFrame({"x": spelled}), stray_rows="keep").X["x"].tolist() == [
        float(f"{value:.2f}") for value in values
    ]


def test_whole_numbers_and_then_a_half_are_a_number_column(tmp_path):
    data = read(tmp_path, "x,outcome\n" + "1,a\n" * 100_000 + "0.5,b\n")
    assert data.X["x"].iloc[-1] == 0.5


def test_ids_and_free_text_are_left_out_unless_named():
    rows = np.arange(40)
    table = pd.DataFrame(
        {
            "row.names": rows,
            "PatientID": 900 + rows,
            "year": 1980 + rows,
            "no": rows / 7,
            "comment": [f"note {i} reads so" for i in rows],
        }
    )
    data = sj.load(table)
    assert list(data.X) == ["year", "no"]
    assert [note.partition(". ")[0] for note in data.notes] == [
        "Column 'row.names' is left out: it holds row numbers or IDs",
        "Column 'PatientID' is left out: it holds row numbers or IDs",
        "Column 'comment' is left out: it holds free text",
    ]
    assert list(sj.load(table, features="patientid,comment").X) == ["PatientID", "comment"]


def test_columns_of_one_name_are_refused_only_if_they_are_used(tmp_path):
    text = "a,note,b,note,outcome\n1,x,2,y,ill\n3,x,4,z,well\n"
    for options in ({"features": "a,b"}, {"drop": "Note"}):
        data = read(tmp_path, text, **options)
        assert data.X.to_numpy().tolist() == [[1, 2], [3, 4]]
    assert len(read(tmp_path, text, like=Features.learn(data))) == 2
    for options in ({}, {"features": "a", "group": "note"}):
        with pytest.raises(sj.InputError, match="two columns named 'note'"):
            read(tmp_path, text, **options)


@pytest.mark.parametrize(
    ("cell", "role", "advice"),
    [
        ("-Inf", "offset", "exposure of 0, in which nothing can happen. Remove such rows."),
        ("lots", "offset", "Correct the cell, or remove the row."),
        ("inf", "weight", "Correct the cell, or remove the row."),
    ],
)
def test_a_bad_offset_or_weight_is_not_advised_to_be_a_category(cell, role, advice, tmp_path):
    with pytest.raises(sj.InputError, match=f"row 3: .*{advice}$"):
        read(tmp_path, f"a,n,outcome\n1,2,0\n2,{cell},0\n3,1,4\n", **{role: "n"})
