"""One row gets the prediction and the notes that the whole reader would give it."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import softmax_jax as sj
from softmax_jax.data.checks.profile import Profile
from softmax_jax.data.features.features import Features
from softmax_jax.data.features.words import Vocabulary
from softmax_jax.data.labels.labels import learn_labels
from softmax_jax.data.plain_rows import plain_rows
from softmax_jax.data.reading import listed
from softmax_jax.models.link import Link
from tests.samples import classes

TEXTS = ["lost my card", "Où est ma carte?", "pay $5 now", "card is late", "支付 £5", "pay me"] * 10
ODD = [None, np.nan, np.inf, "", " NA ", "ｎａ", "?", "1,5", "12%", True, 10**30, -999, "-999"]
CELLS = {
    "age": st.floats(-1e3, 1e3) | st.integers(-5, 99) | st.just(np.float32(0.1)),
    "plan": st.sampled_from(["a", "b", "c", "A", " b", "new"]),
    "zone": st.sampled_from([1, 2, 3, "2", 2.0, np.int8(3), 7]),
    "paid": st.sampled_from(["yes", "no", "Yes", False]),
    "note": st.sampled_from(TEXTS) | st.text(max_size=12),
}


@functools.cache
def model_of(names, **options):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.normal(40, 9, 60), "note": TEXTS})
    for name, levels in {"plan": [*"abc"], "zone": [1, 2, 3], "paid": ["yes", "no"]}.items():
        table[name] = random.choice(levels, 60)
    table.loc[:3, "age"] = np.nan
    kinds = {"text": "note", "categorical": {"zone"} & set(names)}
    return random_model(sj.load(table[[*names]], np.arange(60) % 3, **kinds, **options), options)


def random_model(data, options):
    """These tests compare two ways of reading, so any weights will do and nothing is trained."""
    features, random = Features.learn(data), np.random.default_rng(0)
    return sj.Model(
        random.normal(size=(3, features.count)) / 10,
        random.normal(size=3),
        features,
        learn_labels(data, "classes"),
        "softmax",
        Link("classes", "softmax"),
        {"missing": listed(options.get("missing", ()))},
        profile=Profile.of(data, features),
        means=np.zeros(features.count),
    )


def outcome(model, rows, **reading):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        try:
            found = model.predict_proba(rows, **reading).round(12).tolist()
        except sj.InputError as error:
            found = str(error)
    return found, [str(note.message) for note in notes]


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.fixed_dictionaries(CELLS),
    st.dictionaries(st.sampled_from([*CELLS, "other"]), st.sampled_from(ODD), max_size=1),
    st.booleans(),
)
def test_a_record_is_predicted_as_the_whole_reader_would(record, odd, flagged):
    model = model_of((*CELLS,), **({"missing": "-999", "gaps": "flag"} if flagged else {}))
    record |= odd
    for rows in (record, pd.DataFrame([record])):
        assert outcome(model, rows) == outcome(model, rows, stray_rows="keep")


@given(st.lists(CELLS["note"] | st.sampled_from(ODD[:9]), min_size=1, max_size=4))
def test_texts_are_predicted_as_the_whole_reader_would(texts):
    model, texts = model_of(("note",)), [TEXTS[0], *texts]
    assert outcome(model, texts) == outcome(model, texts, stray_rows="keep")


def test_an_integer_beyond_the_floats_is_refused():
    record = {"age": 10**400, "plan": "a", "zone": 2, "paid": "no", "note": "card"}
    with pytest.raises(sj.InputError, match="Column 'age'"):
        model_of((*CELLS,)).predict(record)


def test_ordinary_rows_are_plain():
    record = {"age": 41, "plan": "a", "zone": 2, "paid": "no", "note": "Où?", "other": None}
    for rows in (record, [record], pd.DataFrame([record])):
        assert plain_rows(rows, model_of((*CELLS,)).features, ()) is not None
    assert len(plain_rows(TEXTS, model_of(("note",)).features, ())) == len(TEXTS)


@pytest.mark.parametrize("age", [41, np.nan, 1e6])
def test_a_plain_record_is_predicted_and_explained_as_the_whole_reader_would(age):
    model = model_of((*CELLS,), missing="-999", gaps="flag")
    record = {"age": age, "plan": "b", "zone": 2, "paid": "no", "note": "lost card"}
    assert outcome(model, record) == outcome(model, record, stray_rows="keep")
    with warnings.catch_warnings(action="ignore"):
        assert model.explain(record, 99) == model.explain(record, 99, stray_rows="keep")
    pd.testing.assert_frame_equal(model.matrix(record), model.matrix(record, stray_rows="keep"))


def test_a_string_is_a_text_unless_it_names_a_file(tmp_path, monkeypatch):
    model = model_of(("note",))
    monkeypatch.chdir(tmp_path)
    for name in ("new.csv", "new rows.csv"):
        pd.DataFrame({"note": TEXTS[:4]}).to_csv(name, index=False)
        assert len(model.predict(name)) == 4
    for text in ("lost my card", "card", "digits", "..", "open my card.csv", "pay\0", "pay " * 999):
        assert outcome(model, text) == outcome(model, [text])
    with pytest.raises(sj.InputError, match="There is no file or folder nwe"):
        model.predict("nwe.csv")


def test_one_example_of_an_array_is_a_row_and_must_be_finite():
    X, y = classes()
    model = random_model(sj.load(X, y), {})
    np.testing.assert_allclose(model.predict_proba(X[3]), model.predict_proba(X)[3:4], rtol=1e-12)
    with pytest.raises(sj.InputError, match="holds NaN"):
        model.predict(np.nan * X[:1])


@pytest.mark.parametrize("method", ["predict_proba", "explain"])
def test_words_are_counted_once_per_call(method, monkeypatch):
    model, calls, matrix = model_of((*CELLS,)), [], Vocabulary.matrix
    monkeypatch.setattr(Vocabulary, "matrix", lambda *both: calls.append(1) or matrix(*both))
    record = {"age": 41, "plan": "a", "zone": 2, "paid": "no", "note": "lost card"}
    getattr(model, method)([record, record | {"age": 30}])
    assert calls == [1]
