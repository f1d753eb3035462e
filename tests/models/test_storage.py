"""Files are written whole or not at all."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.models import storage


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(TypeError), storage.atomic(tmp_path / "file") as file:
        file.writelines(["new", None])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_saved_model_of_ordered_classes_with_an_offset_still_predicts():
    model = sj.load_model(Path(__file__).parents[1] / "formats/2/ordinal.npz")
    table = pd.DataFrame({"dose": [0.0, 2.0], "known": [0.5, -1.0]})
    assert model.classes == ("low", "middle", "high")
    at_most = 1 / (
        1
        + np.exp(
            (table["dose"] * model.coef[0, 0] + table["known"]).to_numpy()[:, None]
            - model.thresholds
        )
    )
    np.testing.assert_allclose(model.predict_proba(table).cumsum(axis=1)[:, :2], at_most)
    np.testing.assert_allclose(model.thresholds, [-1.1138678, 0.8065332], atol=1e-6)


def test_a_saved_model_of_text_keeps_its_words_and_its_decisions():
    model = sj.load_model(Path(__file__).parents[1] / "formats/2/text.npz")
    new = pd.DataFrame({"message": ["Extra FEE, why?", "lost card"], "n": [1.0, 2.5]})
    assert model.predict_proba(new)[:, 1] == pytest.approx([0.59555676, 0.20597863])
    assert model.threshold == pytest.approx(0.50290576)
    assert model.explain(new, 1)[0][0]["term"] == "message:fee"
    with pytest.warns(UserWarning, match="far outside"):
        model.predict(new.assign(n=100))
