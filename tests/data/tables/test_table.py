import csv
import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import softmax_jax as sj
from softmax_jax.data.features import Features

CLEAN = """dose,city,seen,outcome
1.5,Köln,2024-01-13,ill
,São Paulo,2024-02-01,well
1250.25,Köln,2023-12-31,well
-3,São Paulo,,ill
"""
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


def read(tmp_path, content, name="data.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return sj.load(tmp_path / name, **{"target": "outcome"} | options)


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
MENDED = {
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
        column, expected = MENDED[next(iter(remedy))]
        np.testing.assert_array_equal(data.y if column == "y" else data.X.iloc[:, column], expected)


@given(
    st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_grouped_numbers_keep_their_value(values, marks):
    spelled = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    assert sj.load(pd.DataFrame({"x": spelled})).X["x"].tolist() == [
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
            "comment": [f"note {i}" for i in rows],
        }
    )
    data = sj.load(table)
    assert list(data.X) == ["year", "no"]
    assert [note.partition(". ")[0] for note in data.notes] == [
        "Column 'row.names' is left out: it holds row numbers or IDs",
        "Column 'PatientID' is left out: it holds row numbers or IDs",
        "Column 'comment' is left out: it holds free text or IDs",
    ]
    assert list(sj.load(table, features="patientid,comment").X) == ["PatientID", "comment"]


def test_features_are_learned_on_training_rows_and_named(tmp_path):
    data = read(tmp_path, CLEAN + "1e9,Oslo,,test\n", split="outcome=test", target=())
    features, notes = Features.learn(data, degree=2, reference=True), []
    assert features.names[:5] == ["dose", "city=São Paulo", "seen", "dose^2", "dose*city=São Paulo"]
    assert features.matrix(data, notes)[1, 0] == pytest.approx(1248.75 / 3)
    assert features.matrix(data.test, notes)[0, 1] == 0
    assert "1 rows with a category that training never saw ('Oslo')" in notes[0]


@pytest.fixture
def patients(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": np.arange(120),
            "char_freq_$": random.normal(size=120),
            "<b>": random.choice(["x", "y"], 120),
        }
    )
    table["diagnosis"] = np.where(table["char_freq_$"] + random.normal(size=120) > 0, "=1+1", "-1")
    table["fever"] = np.where(random.random(120) < 0.3, "yes", "no")
    table.to_csv(tmp_path / "patients.csv", index=False)
    return table


@pytest.mark.slow
def test_from_a_file_to_predictions_and_metrics(cli, patients):
    shown = cli(
        "cv", "patients.csv", "--target", "Diagnosis", "--test-fraction", 0.25, "--out", "run"
    )
    assert "2 categories (x, y)" in shown.stdout
    assert "'id' is left out" in shown.stderr
    later = patients.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1)
    later.to_csv("later.csv", index=False, sep=";", decimal=",")
    header, *rows = csv.reader(
        io.StringIO(cli("predict", "run", "later.csv", "--keep", "id").stdout)
    )
    model = sj.load_model("run/model.npz")
    labels, Z, truth = model.predict(patients), model.predict_proba(patients), patients["diagnosis"]
    assert header == ["ID", "prediction", "p(-1)", "p(=1+1)"]
    assert [row[1] for row in rows] == [{"=1+1": "'=1+1", "-1": "-1"}[label] for label in labels]
    np.testing.assert_allclose([[float(p) for p in row[2:]] for row in rows], Z, rtol=1e-12)
    assert [
        row["prediction"] for row in cli("predict", "run", "later.csv", "--json")["predictions"]
    ] == list(labels)

    found = cli("evaluate", "run", "later.csv", "--json")
    assert found["confusion"] == metrics.confusion_matrix(truth, labels).tolist()
    assert [found["log_loss"], found["roc_auc"]] == pytest.approx(
        [metrics.log_loss(truth, Z), metrics.roc_auc_score(truth, Z[:, 1])]
    )
    np.testing.assert_allclose(
        [[c["precision"], c["recall"]] for c in found["per_class"]],
        np.transpose(metrics.precision_recall_fscore_support(truth, labels)[:2]),
    )
    assert "Confusion matrix" in cli("evaluate", "run", "later.csv").stdout
    later.drop(columns="<B>").to_csv("short.csv", index=False)
    assert "no column '<b>'" in cli("predict", "run", "short.csv", status=2).stderr


def test_several_targets_and_regression_through_predict(cli, patients):
    patients.assign(cough=patients["char_freq_$"] > 0).to_csv("two.csv", index=False)
    sj.fit("two.csv", target=["fever", "cough"]).model.save("labels.npz")
    shown = pd.read_csv(io.StringIO(cli("predict", "labels.npz", "two.csv").stdout))
    assert list(shown) == ["fever", "cough", "p(fever)", "p(cough)"]
    probabilities = sj.load_model("labels.npz").predict_proba("two.csv")
    np.testing.assert_allclose(shown, np.c_[probabilities > 0.5, probabilities], rtol=1e-9)
    assert cli("evaluate", "labels.npz", "two.csv", "--json")["per_class"][1]["recall"] > 0.9
    model = sj.fit("two.csv", target="char_freq_$", loss="squared").model
    found, truth = sj.evaluate(model, "two.csv"), patients["char_freq_$"]
    assert found["r2"] == pytest.approx(metrics.r2_score(truth, model.predict("two.csv")))


def test_top_five_error_matches_scikit_learn():
    data = sj.load("digits")
    model = sj.SoftmaxClassifier(l2=1e3).fit(data.X.astype(float), data.y)
    expected = 1 - metrics.top_k_accuracy_score(data.y, model.decision_function(data.X), k=5)
    assert sj.evaluate(model.model_, data)["top5_error"] == pytest.approx(expected) != 0


def test_counting_solves_exclusive_or_and_falls_back_on_the_majority():
    rows = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [1, 1]] * 12)
    y = np.where(rows[:, 0] != rows[:, 1], "odd", "even")
    assert sj.CountingClassifier().fit(rows, y).predict([[0, 1], [1, 1], [7, 7]]).tolist() == [
        "odd",
        "even",
        "even",
    ]
    result = sj.fit(rows, y)
    assert (result.counting_error, result.baseline_error) == (0, 0.4)
    assert result.train_error > 0
