import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import softmax_jax as sj
from tests.samples import messages

TABLE = messages()


@pytest.mark.slow
def test_each_fold_learns_its_own_vocabulary_as_a_pipeline_does():
    folds = list(KFold(3).split(TABLE))
    result = sj.cross_validate(TABLE, target="topic", folds=folds, l2=0.01, tol=1e-10)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, smooth_idf=False)
    peer = make_pipeline(words, LogisticRegression(C=1 / (0.01 * 60), tol=1e-12, max_iter=999))
    expected = cross_val_predict(peer, TABLE.message, TABLE.topic, cv=folds, method="predict_proba")
    found = pd.DataFrame(result.out_of_fold()).filter(like="p(")
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_saved_model_reads_new_text_and_shows_its_words(cli):
    TABLE.to_csv("t.csv", index=False)
    messages(seed=1).assign(message=lambda t: t.message.str.upper() + "!").to_csv("new.csv")
    command = "fit t.csv --target topic --test new.csv --out run --no-report"
    shown = cli(*command.split()).stdout
    result = sj.load_run("run")
    assert result.test_error < 0.05
    assert set(result.words[1]["words"].split(", ")[:4]) == {"fee", "charge", "rate", "extra"}
    assert result.words[1]["words"] in shown
    assert "message:" not in shown
    assert not any("word0" in term and "!" in term for term in result.model.features.names)
    with pytest.warns(UserWarning, match="no word that training saw"):
        result.model.predict(pd.DataFrame({"message": ["meine Karte fehlt"]}))


@pytest.mark.slow
def test_the_words_of_test_rows_are_not_learned():
    table = TABLE.assign(message=TABLE.message.where(TABLE.index % 9 > 0, "secret card"))
    result = sj.fit(table.assign(part=table.index % 9), target="topic", split="part=0")
    assert not any("secret" in name for name in result.model.features.names)


@pytest.mark.slow
def test_text_beside_other_columns_with_gaps_and_a_penalty_factor():
    table = TABLE.assign(
        n=np.where(np.arange(90) % 7, np.arange(90) % 3, np.nan), site=[*"abcde"] * 18
    )
    table.loc[3, "message"] = None
    options = {"target": "topic", "text": "message", "gaps": "flag"}
    plain = sj.cross_validate(table, **options, count=3, folds=2).model
    assert plain.features.names[:3] == ["n", "n=(missing)", "site=a"]
    shrunk = sj.fit(table, **options, penalty_factors={"message": 1e6}).model
    assert abs(shrunk.coef[:, 7:]).max() < 1e-4 < abs(shrunk.coef[:, 0]).max()


@pytest.mark.slow
def test_chinese(tmp_path):
    random = np.random.default_rng(0)
    y = np.arange(120) % 2
    noise = ["".join(random.choice(list("我你他的了是在有这那个"), 4)) for _ in range(240)]
    texts = [noise[i] + ("喜欢", "欢喜")[label] + noise[120 + i] for i, label in enumerate(y)]
    result = sj.fit(pd.DataFrame({"评论": texts, "y": y}), target="y", test_fraction=0.25, l2=1e-4)
    assert result.test_error == 0
    assert result.words[0]["words"].startswith("欢 喜")


@pytest.mark.slow
def test_lists_of_texts_and_a_regression_which_gets_a_penalty():
    texts, new = list(TABLE.message), messages(seed=1)
    result = sj.fit(
        texts, 1.0 * (TABLE.topic == "fee"), loss="squared", test=(new.message, new.topic == "fee")
    )
    assert result.l2 == 1 / 90
    assert result.test_mse < result.baseline_mse / 2
    assert np.diff(result.model.predict(["my card", "extra fee"])) > 0


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl", "typed.csv"])
def test_every_row_of_a_single_column_of_texts_gets_its_prediction(suffix, tmp_path):
    model = sj.fit(TABLE.assign(language="en"), target="topic").model
    assert model.features.vocabularies
    model = sj.fit(TABLE, target="topic").model
    new = pd.DataFrame({"message": ["pin; card | lost", "", "fee, charge\trate", "loan\ndebt"]})
    path = tmp_path / f"new.{suffix}"
    if suffix == "typed.csv":
        path.write_text("Message\r\npin; card | lost\r\n\r\nfee, charge\trate\r\nloan debt\r\n\r\n")
    elif suffix == "jsonl":
        new.to_json(path, orient="records", lines=True)
    else:
        getattr(new, "to_" + suffix.replace("xlsx", "excel"))(path, index=False)
    np.testing.assert_allclose(model.predict_proba(path), model.predict_proba(new))
