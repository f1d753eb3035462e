import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

import softmax_jax as sj
from softmax_jax.data.features import words
from softmax_jax.data.features.column import Column
from softmax_jax.data.features.features import Features
from softmax_jax.data.features.words import Vocabulary
from softmax_jax.models.file_format import features_from_json, features_to_json
from softmax_jax.models.migration import migrate
from tests.samples import messages


def learned(texts, weights=None):
    return Vocabulary.learn(pd.Series(texts, dtype=str), weights)


def singles(text):
    return {term for term in learned([text]).terms if " " not in term}


def test_the_matrix_is_scikit_learns():
    train, new = messages().message, messages(seed=1).message
    peer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, smooth_idf=False).fit(train)
    vocabulary = learned(train)
    assert list(vocabulary.terms) == list(peer.get_feature_names_out())
    np.testing.assert_allclose(vocabulary.matrix(new).toarray(), peer.transform(new).toarray())


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don’t   PAY\n£5, it's 1.5!", {"don", "t", "pay", "£", "5", "it", "s", "1"}),
        ("我的卡丢了", set("我的卡丢了")),
        ("iPhoneが欲しい", {"iphone", *"が欲しい"}),
        ("ที่นี่", {"ที่", "นี่"}),
        ("हिन्दी में", {"हिन्दी", "में"}),
        ("cafe\u0301 café ＣＡＦÉ", {"café"}),
        ("카드를 잃어버렸어요", {"카드를", "잃어버렸어요"}),
        ("good👍👍", {"good", "👍"}),
        ("Grüße GRÜSSE GRÜẞE", {"grüsse"}),
        ("ΟΔΟΣ οδος", {"οδοσ"}),
        ("İzmir izmir", {"izmir"}),
        ("ﬁle 𝐅𝐈𝐋𝐄 fi\u00adle f\u2060ile\u200e", {"file"}),
        ("e\u00ad\u0301", {"é"}),
        ("❤\ufe0f ❤", {"❤"}),
        ("lost\u200bcard", {"lost", "card"}),
    ],
)
def test_tokens_in_any_script(text, tokens):
    assert singles(text) == tokens


def test_a_saved_vocabulary_keeps_the_rule_that_it_was_learned_under():
    column = Column("m", "text", words=learned(["strasse", "straße rech nung", "rechnung"]))
    saved = json.loads(json.dumps(features_to_json(Features(1, (column,)))))
    assert features_from_json(saved).columns == (column,)
    terms = ["nung", "rechnung", "strasse", "straße"]
    saved["columns"][0]["words"] = {"terms": terms, "idf": [1, 1, 1, 1]}
    old = features_from_json(migrate({"features": saved, "link": {"kind": "real"}})["features"])
    of_format_2 = features_from_json(json.loads(json.dumps(features_to_json(old)))).columns[0].words
    X = of_format_2.matrix(pd.Series(["STRASSE", "Straße", "rech\u00adnung"]))
    assert X.toarray().tolist() == [[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0]]


def test_pairs_stay_within_a_row_and_join_characters_where_there_are_no_spaces():
    assert learned(["a b", "", "c", "丢卡"]).terms == ("a", "a b", "b", "c", "丢", "丢 卡", "卡")


@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=12), min_size=1, max_size=6))
def test_every_row_has_the_length_one_or_no_words(texts):
    X = learned(texts).matrix(pd.Series(texts, dtype=str)).toarray()
    assert set(np.linalg.norm(X, axis=1).round(9)) <= {0, 1}


def test_weights_are_repeated_rows_and_a_row_of_weight_0_teaches_nothing():
    texts, weights = messages().message, np.arange(90) % 3
    weighted, repeated = learned(texts, 1.0 * weights), learned(texts.repeat(weights))
    alive = {term: idf for term, idf in zip(weighted.terms, weighted.idf, strict=True) if idf}
    assert alive == pytest.approx(dict(zip(repeated.terms, repeated.idf, strict=True)))


def test_a_large_vocabulary_loses_its_rarest_terms(monkeypatch):
    monkeypatch.setattr(words, "MOST_TERMS", 3)
    assert learned(["a b", "a b", "a c", "d"]).terms == ("a", "a b", "b")


@pytest.mark.parametrize(
    ("options", "kinds", "note"),
    [
        ({"drop": "n"}, {"message": "text"}, None),
        ({}, {"n": "number"}, "Name it in text="),
        ({"text": "Message"}, {"message": "text", "n": "number"}, None),
        ({"features": "message,n"}, {"message": "text", "n": "number"}, None),
        ({"features": "n", "text": "message"}, {"n": "number", "message": "text"}, None),
        ({"categorical": "message"}, {"message": "category", "n": "number"}, None),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
def test_when_a_column_is_read_as_text(options, kinds, note, suffix, tmp_path):
    table, path = messages().assign(n=np.arange(90) / 7), tmp_path / f"t.{suffix}"
    if suffix == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, "to_" + suffix.replace("xlsx", "excel"))(path, index=False)
    data = sj.load(path, target="topic", **options)
    assert data.schema.kinds == kinds
    assert [note in own for own in data.notes] == ([True] if note else [])


def test_ids_are_no_text():
    table = pd.DataFrame({"ref": [f"a{i}-b{i}" for i in range(40)], "y": np.arange(40) % 2})
    with pytest.raises(sj.InputError, match="holds IDs or codes"):
        sj.load(table, target="y")
    assert sj.load(table, target="y", features="ref").schema.kinds == {"ref": "category"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"text": "topic"}, "is the target"),
        ({"text": "message", "drop": "message"}, "in both"),
        ({"text": "message", "categorical": "message"}, "in both"),
        ({"text": "blank"}, "no words"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.load(messages().assign(blank=""), target="topic", **options)


def test_many_columns_that_are_left_out_share_a_note():
    table = messages().assign(**{f"e{i}": "" for i in range(9)})
    (note,) = sj.load(table, target="topic").notes
    assert note.startswith("9 columns are left out")


@pytest.mark.parametrize("label_first", [False, True])
@pytest.mark.parametrize(
    "texts",
    [["Solve it for x,\nwhere it is square."], ["In May\n1, 2 came, 1\n0, 1", *["a, b\nc d"] * 4]],
)
def test_texts_of_several_lines_with_commas_stay_whole(texts, label_first, tmp_path):
    table = messages().assign(topic=np.arange(90) % 2)
    table.loc[40 : 39 + len(texts), "message"] = texts
    table.iloc[:, :: -1 if label_first else 1].to_csv(tmp_path / "t.csv", index=False)
    data = sj.load(tmp_path / "t.csv", target="topic")
    assert [text.split() for text in data.X.message] == [text.split() for text in table.message]
