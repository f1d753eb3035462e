"""The terminal shows the result's own numbers."""

import re

import numpy as np
import pytest
from sklearn import metrics

import softmax_jax as sj
from softmax_jax.cli import output
from tests.samples import classes

X, Y = classes()


def printed_table(text, title):
    """The rows under a title, as dictionaries of text. The dashes show where the columns are."""
    block = next(part for part in text.split("\n\n") if part.startswith(title))
    _, header, dashes, *lines = block.splitlines()
    columns = [slice(*found.span()) for found in re.finditer("-+", dashes)]
    lines = [line for line in lines if not line.startswith("…")]
    return [{header[at].strip(): line[at].strip() for at in columns} for line in lines]


def assert_column(printed, heading, values, rtol=1e-4):
    np.testing.assert_allclose([float(row[heading]) for row in printed], values, rtol=rtol)


def shown(result, capsys):
    output.show_result(result, as_json=False)
    return capsys.readouterr().out


def test_a_fit_prints_its_coefficients_and_its_answer(capsys):
    result = sj.fit(X, Y, l2=0)
    text = shown(result, capsys)
    printed = printed_table(text, "Coefficients")
    assert [row["term"] for row in printed] == ["intercept", "x0", "x1", "x2", "x3"] * 2
    keys = {"coefficient": "coefficient", "standard error": "standard_error"}
    for heading, key in keys.items():
        assert_column(printed, heading, [row[key] for row in result.inference])
    assert_column(printed, "to", np.exp([row["ci_high"] for row in result.inference]), rtol=1e-3)
    error = np.mean(result.model.predict(X) != Y)
    baseline = 1 - np.bincount(Y).max() / len(Y)
    assert f"{error:.2%}  (error of the majority class: {baseline:.2%})" in text
    assert f"converged  (objective {result.objective:.10g}," in text


def test_many_epochs_are_thinned_but_keep_the_last(capsys):
    result = sj.fit(X, Y, epochs=45, batch_size=20)
    printed = printed_table(shown(result, capsys), "After each epoch")
    assert_column(printed, "epoch", range(1, 46, 2))
    assert_column(printed, "train loss", [row["train_loss"] for row in result.history[::2]])


@pytest.mark.slow
def test_a_sweep_prints_its_best_settings_without_constant_columns(capsys):
    result = sj.sweep(X, Y, lr=np.geomspace(0.01, 1, 12).tolist(), batch_size=20, epochs=4)
    text = shown(result, capsys)
    printed, best = printed_table(text, "Settings, best first"), result.ranking[:10]
    assert_column(printed, "rank", range(1, 11))
    assert_column(printed, "lr", [row["lr"] for row in best], rtol=1e-3)
    assert_column(printed, "validation loss", [row["validation_loss"] for row in best])
    assert printed[0].keys().isdisjoint({"optimizer", "l1", "l2"})
    assert "… and 2 more in the report" in text


def test_evaluate_prints_scikit_learn_s_metrics(cli):
    model = sj.fit(X, Y).model
    model.save("model.npz")
    np.savez("data.npz", X=X, y=Y)
    text, guess = cli("evaluate", "model.npz", "data.npz").stdout, model.predict(X)
    counts = [[int(row[c]) for c in "012"] for row in printed_table(text, "Confusion matrix")]
    assert counts == metrics.confusion_matrix(Y, guess).tolist()
    recalls = [f"{recall:.2%}" for recall in metrics.recall_score(Y, guess, average=None)]
    assert [row["recall"] for row in printed_table(text, "Classes")] == recalls
    scores = {row["score"]: row["value"] for row in printed_table(text, "Scores on")}
    log_loss = float(scores["log loss"])
    assert log_loss == pytest.approx(metrics.log_loss(Y, model.predict_proba(X)), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("run", [sj.fit, sj.sweep])
def test_a_run_that_diverged_shows_its_status_and_no_coefficients(run, capsys):
    result = run(*classes(features=20), lr=1e4, batch_size=20)
    assert result.model.coef.size > output.MOST_ROWS
    text = shown(result, capsys)
    assert re.search(r"Status: +diverged", text)
    assert "Coefficients" not in text
