"""Models that were saved in format 1 read new data as they did when they were trained."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj

FOLDER = Path(__file__).parents[1] / "formats" / "1"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", ["text/rows.csv", "typed/rows.parquet", "garbled/rows.csv"])
def test_predictions_and_scores_are_unchanged_even_after_saving_again(rows, tmp_path):
    rows = FOLDER / rows
    expected = json.loads((rows.parent / "expected.json").read_text())
    original = sj.load_model(rows.parent)
    original.save(tmp_path / "model.npz")
    for model in (original, sj.load_model(tmp_path)):
        assert model.features.conventions.by_value
        np.testing.assert_allclose(model.outputs(rows), expected["outputs"], rtol=1e-12)
        assert model.predict(rows).tolist() == expected["predictions"]
        assert sj.evaluate(model, rows)["error"] == expected["error"]


@pytest.mark.filterwarnings("error")
def test_rightly_decoded_text_finds_its_garbled_columns_levels_and_labels():
    model, table = sj.load_model(FOLDER / "garbled"), pd.read_csv(FOLDER / "garbled/rows.csv")
    expected = json.loads((FOLDER / "garbled/expected.json").read_text())
    assert "done=âœ“" in model.features.names
    np.testing.assert_allclose(model.outputs(table), expected["outputs"], rtol=1e-12)
    assert sj.evaluate(model, table)["error"] == expected["error"]
