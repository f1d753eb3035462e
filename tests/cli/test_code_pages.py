"""Redirected output is UTF-8, whatever the system's code page."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj


def redirected(encoding, *words, status=0):
    """On Windows, a file or a pipe gets the system's code page, as it does under this variable."""
    command = [sys.executable, "-m", "softmax_jax", *map(str, words)]
    environment = os.environ | {"PYTHONIOENCODING": f"{encoding}:strict"}
    done = subprocess.run(command, capture_output=True, env=environment)
    assert done.returncode == status, done.stderr
    return (done.stdout + done.stderr).decode()


@pytest.mark.parametrize("encoding", ["cp1251", "cp437"])
def test_help_and_errors(encoding):
    assert "rates × batch sizes" in redirected(encoding, "--help")
    assert "δ.npz" in redirected(encoding, "predict", "δ.npz", "digits", status=2)


@pytest.mark.slow
def test_labels_survive(tmp_path):
    table = pd.DataFrame({"β": np.arange(20) % 7, "y": ["да", "否"] * 10})
    table.to_csv(data := tmp_path / "t.csv", index=False)
    sj.fit(table, target="y").model.save(model := tmp_path / "m.npz")
    assert redirected("cp1252", "predict", model, data).startswith("prediction,p(да),p(否)\n")
    assert "否" in redirected("cp1252", "evaluate", model, data)
