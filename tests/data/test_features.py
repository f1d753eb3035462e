"""Features are learned from the training rows."""

import pytest

from softmax_jax.data.features.features import Features
from tests.data.helpers import CLEAN, read


def test_features_are_learned_on_training_rows_and_named(tmp_path):
    data = read(tmp_path, CLEAN + "1e9,Oslo,,test\n", split="outcome=test", target=())
    features, notes = Features.learn(data, degree=2, reference=True), []
    assert features.names[:5] == ["dose", "city=São Paulo", "seen", "dose^2", "dose*city=São Paulo"]
    assert features.matrix(data, notes)[1, 0] == pytest.approx(1248.75 / 3)
    assert features.matrix(data.test, notes)[0, 1] == 0
    assert "1 row with a category that training never saw ('Oslo')" in notes[0]
