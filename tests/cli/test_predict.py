"""`predict` and `evaluate` on saved models, against the Python API and scikit-learn."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import softmax_jax as sj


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
        "cv",
        "patients.csv",
        "--target",
        "Diagnosis",
        "--test-fraction",
        0.25,
        "--out",
        "run",
        "--no-report",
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
    later.drop(columns="<B>").to_csv("short.csv", index=False)
    assert "no column '<b>'" in cli("predict", "run", "short.csv", status=2).stderr


@pytest.mark.slow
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
