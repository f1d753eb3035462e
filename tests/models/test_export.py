import collections
import itertools
import json
import math
from pathlib import Path
from unicodedata import normalize

import jax
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import regex
from scipy.special import expit, softmax

import softmax_jax as sj
from tests.samples import classes, customers, messages

X, Y = classes()
TABLE = customers(rows=200)
TABLE = TABLE.assign(spend=TABLE.spend.mask(TABLE.index % 9 == 0), log=np.arange(200) / 200)
NEW = TABLE.assign(plan=TABLE.plan.mask(TABLE.index % 5 == 0, "gold"))
NEW = NEW.assign(autopay=NEW.autopay.mask(NEW.index % 7 == 0, ""))
PIXELS = sj.Dataset(np.clip(X * 60 + 128, 0, 255).astype(np.uint8), Y, divisor=255)
HINGE = sj.Loss(lambda h, y: jax.numpy.sum(jax.nn.relu(1 + h - h[y]) ** 2))
DECIDED = {"positive": "no", "threshold": "f1", "calibrate": True}
MODELS = {
    "array": (X, {"data": X, "y": Y}),
    "decided": (NEW, {"data": TABLE, "target": "left", "gaps": "flag", "degree": 2, **DECIDED}),
    "softmax of two": (NEW, {"data": TABLE, "target": "left", "loss": "softmax", **DECIDED}),
    "calibrated classes": (X, {"data": X, "y": np.array([*"cab"])[Y], "calibrate": True}),
    "booleans": (X, {"data": X, "y": Y == 1}),
    "pixels": (PIXELS.X, {"data": PIXELS, "degree": 2}),
    "centred": (NEW, {"data": TABLE, "target": "log", "loss": "squared", "degree": 3}),
    "no intercept": (
        X,
        {"data": X, "y": X[:, :2] ** 3, "loss": "squared", "degree": 2, "intercept": False},
    ),
    "counts": (X, {"data": X, "y": Y, "loss": "poisson"}),
    "offset": (NEW, {"data": TABLE, "target": "left", "offset": "log", "calibrate": True}),
    "ordinal": (X, {"data": X, "y": Y, "loss": "ordinal"}),
    "labels": (X, {"data": X, "y": np.eye(3)[Y][:, :2], "calibrate": True}),
    "no probabilities": (X, {"data": X, "y": Y, "loss": HINGE}),
    "text": (messages(seed=1), {"data": messages(), "target": "topic"}),
}
QUICK = ("array", "decided")
pytestmark = pytest.mark.filterwarnings("ignore:Column")


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in MODELS],
)
def case(request):
    new, options = MODELS[request.param]
    return request.param, sj.fit(**options).model, new


def assert_predicts_alike(model, new, predictions, probabilities):
    ours = model.predict(new)
    if model.labels.kind == "real":
        np.testing.assert_allclose(np.reshape(predictions, ours.shape), ours, rtol=1e-8)
    else:
        np.testing.assert_array_equal(predictions, ours)
    assert (probabilities is not None) == model.has_probabilities
    if model.has_probabilities:
        np.testing.assert_allclose(probabilities, model.predict_proba(new), atol=1e-10)


@pytest.mark.slow
def test_onnxruntime_predicts_as_we_do(case, tmp_path):
    name, model, new = case
    if name == "text":
        with pytest.raises(sj.InputError, match="ONNX cannot express the text column 'message'"):
            model.export(tmp_path / "m.onnx")
        return
    model.export(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    feed = {}
    for own in session.get_inputs():
        values = new if own.name == "X" else new[[own.name.replace("offset", "log")]]
        feed[own.name] = np.asarray(values, object if "string" in own.type else float)
    assert_predicts_alike(model, new, *[*session.run(None, feed), None][:2])


def tokens_by_the_manual(text, own):
    if own["folding"] == "lower":
        text = "".join(letter.lower()[0] for letter in normalize("NFKC", text))
    else:
        text = regex.sub(r"\p{Default_Ignorable_Code_Point}", "", text.replace("\u200b", " "))
        text = normalize("NFKC", normalize("NFKD", text).casefold()).replace("i\u0307", "i")
    return regex.sub(own["single"], r" \1 ", regex.sub(own["separators"], " ", text)).split()


def outputs_by_the_manual(model, row):
    """One row's outputs, following docs/export.md alone."""
    numbers, gaps, words = {}, {}, {}
    for own in model["inputs"]:
        name, cell = own["name"], row[own["name"]]
        if own["kind"] == "text":
            tokens = tokens_by_the_manual(cell, own)
            counts = collections.Counter(tokens + [" ".join(p) for p in itertools.pairwise(tokens)])
            raw = {
                f["word"]: (1 + math.log(counts[f["word"]])) * f["idf"]
                for f in model["features"]
                if f.get("input") == name and counts[f["word"]]
            }
            words[name] = {word: v / math.hypot(*raw.values()) for word, v in raw.items()}
        elif own["kind"] != "category":
            gaps[name] = cell == "" or cell != cell
            value = cell == own["levels"][1] if own["kind"] == "binary" else cell
            numbers[name] = own["fill"] if gaps[name] else value
    values = {
        "product": lambda f: math.prod(numbers[name] - centre for name, centre in f["factors"]),
        "gap": lambda f: gaps[f["input"]],
        "level": lambda f: row[f["input"]] == f["level"],
        "word": lambda f: words[f["input"]].get(f["word"], 0),
    }
    h = model["intercepts"] + sum(
        values[f["kind"]](f) * np.array(f["weights"]) for f in model["features"]
    )
    if offset := model["offset"]:
        h += np.multiply(offset["scale"], [row[name] for name in offset["columns"]])
    return h


def test_the_json_holds_all_that_scoring_needs(case, tmp_path):
    _, model, new = case
    model.export(tmp_path / "m.json")
    saved = json.loads((tmp_path / "m.json").read_text())
    table = new if saved["table"] else pd.DataFrame(1.0 * new).add_prefix("x")
    H = np.array([outputs_by_the_manual(saved, row) for row in table.to_dict("records")])
    P = {"softmax": softmax(H, axis=1), "sigmoid": expit(H), "cumulative": expit(H)}.get(
        saved["link"]
    )
    if saved["task"] in ("binary", "ordinal"):
        P = -np.diff(P, prepend=1, append=0)
    if saved["task"] == "real":
        predictions = np.exp(H) if saved["link"] == "exp" else H
    elif saved["task"] == "multilabel":
        predictions = H > 0
    else:
        chosen = (H if P is None else P).argmax(axis=1)
        chosen = 1 * (P[:, 1] >= saved["threshold"]) if saved["threshold"] else chosen
        predictions = np.array(saved["classes"])[chosen]
    assert_predicts_alike(model, new, predictions, P)


@pytest.mark.parametrize(("folding", "version"), [("lower", 1), ("NFKC_Casefold", 2)])
def test_the_json_says_how_its_words_are_found(folding, version, tmp_path):
    if folding == "lower":
        model = sj.load_model(Path(__file__).parents[1] / "formats/2/text.npz")
    else:
        model = sj.fit(messages(), target="topic").model
    model.export(tmp_path / "m.json")
    saved = json.loads((tmp_path / "m.json").read_text())
    assert (saved["version"], saved["inputs"][0]["folding"]) == (version, folding)
    texts = ["LOST ca\u00adrd!", "lost\u200bcard", "ＦＥＥ, loſt 💳", "f\u200dee İS"]
    new = pd.DataFrame({"message": texts, "n": 1.0})
    H = [outputs_by_the_manual(saved, row) for row in new.to_dict("records")]
    np.testing.assert_allclose(H, model.link.calibrated(model.outputs(new)), atol=1e-10)


@pytest.mark.filterwarnings("error:X does not have valid feature names")
def test_scikit_learn_predicts_as_we_do(case):
    name, model, new = case
    if name in ("offset", "ordinal"):
        with pytest.raises(sj.InputError, match=f"scikit-learn cannot express .* {name}"):
            model.to_sklearn()
        return
    estimator, matrix, P = model.to_sklearn(), model.matrix(new), None
    if model.has_probabilities:
        P = estimator.predict_proba(matrix)
    if model.has_probabilities and model.classes:
        assert list(estimator.classes_) == sorted(model.classes)
        P = P[:, np.searchsorted(estimator.classes_, model.classes)]
    assert_predicts_alike(model, new, estimator.predict(matrix), P)


def test_effects_add_up_to_the_output_less_that_of_the_average_row(case):
    name, model, new = case
    reasons = model.explain(new, terms=1000)
    trained = MODELS[name][1]["data"]
    offset = {"offset": 0} if name == "offset" else {}
    H, usual = (model.link.calibrated(model.outputs(rows, **offset)) for rows in (new, trained))
    change = H - (model.linear_part()[1] if name == "text" else usual.mean(axis=0))
    if model.labels.kind == "classes" and len(model.classes) > 2:
        change = (change - change.mean(axis=1, keepdims=True))[np.arange(len(H)), H.argmax(axis=1)]
    elif name in ("softmax of two", "ordinal"):
        change = change[:, 1] - change[:, 0] * (name != "ordinal")
    else:
        change = change.sum(axis=1)
    np.testing.assert_allclose(
        [sum(r["effect"] for r in row) for row in reasons], change, atol=1e-7
    )
    assert all(np.diff([abs(r["effect"]) for r in row]).max(initial=0) <= 0 for row in reasons)


def test_the_commands(cli):
    sj.fit(TABLE, target="left", out="run", report=False)
    TABLE[:2].assign(calls=[4, 1]).to_csv("new.csv")
    first = cli("predict", "run", "new.csv", "--explain", 9, "--json")["predictions"][0]
    assert (first["term 1"], first["term 9"]) == ("calls=4", None)
    assert "spend=(missing)" not in first.values()
    for kind in ("onnx", "json", "onnx"):
        assert cli("export", "run", "--format", kind).stdout.strip() == f"run/model.{kind}"
    cli("export", "run/model.npz", "--out", "other.JSON")
    assert Path("other.JSON").read_bytes() == Path("run/model.json").read_bytes()
    before = Path("run/results.json").read_bytes()
    for refused in (["--out", "run/results.json"], ["--out", "m.txt"], ["--out", "no/m.json"], []):
        cli("export", "run", *refused, status=2)
    cli("export", "run", "--format", "onnx", "--out", "m.json", status=2)
    assert Path("run/results.json").read_bytes() == before


@pytest.mark.slow
def test_a_users_own_link_is_refused_by_name(tmp_path):
    loss = sj.LOGISTIC.replace(probabilities=jax.scipy.special.ndtr, likelihood=False)
    model = sj.fit(X, Y == 0, loss=loss).model
    for write in (model.to_sklearn, lambda: model.export(tmp_path / "m.json")):
        with pytest.raises(sj.InputError, match="cannot express the function `probabilities`"):
            write()


def test_onnx_inputs_and_outputs_have_names_of_their_own(tmp_path):
    table = pd.DataFrame(X, columns=["", "unnamed", "prediction", "Concat 0"])
    model = sj.fit(table, Y).model
    model.export(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    names = ["unnamed_", *table.columns[1:]]
    feed = {name: X[:, [place]].astype(float) for place, name in enumerate(names)}
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_predicts_alike(model, table, *session.run(["prediction_", "probabilities"], feed))


@pytest.mark.parametrize("standardize", [True, False])
def test_effects_are_measured_from_the_plain_means_under_class_weights(standardize):
    table = customers(rate=-4)[["calls", "spend", "left"]]
    model = sj.fit(table, target="left", class_weight="balanced", standardize=standardize).model
    (reasons,) = model.explain(table[["calls", "spend"]].mean().to_dict())
    assert sum(abs(reason["effect"]) for reason in reasons) < 1e-9


def test_effects_are_measured_from_both_sides_of_paired_rows():
    X, y = classes(k=2, rows=10_000)
    X[:, 0] = np.arange(10_000) % 2
    assert sj.fit(X, y).model.means[0] == pytest.approx(0.5, abs=0.02)
