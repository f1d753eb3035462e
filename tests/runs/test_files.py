"""The run folders of earlier releases can still be read."""

import json
from pathlib import Path

import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.models import storage


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, storage.FORMAT_VERSION + 1))
def test_runs_of_every_format_version_open_whole(version, tmp_path):
    run = Path(__file__).parents[1] / "formats" / str(version)
    result, expected = sj.load_run(run), json.loads((run / "expected.json").read_text())
    np.testing.assert_allclose(result.model.predict_proba(run / "rows.csv"), expected, rtol=1e-12)
    assert (result.status, len(result.trials), result.model.classes) == (
        "converged",
        8,
        ("no", "yes"),
    )
    page = sj.report(result, out=tmp_path / "page.html", formats=()).read_text()
    assert f"<dt>Validation loss</dt><dd>{result.cv_score:.5g} ±" in page
