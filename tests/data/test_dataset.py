"""The `Dataset` type, and what importing the data layer costs."""

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj

X = np.arange(12.0).reshape(6, 2)
Y = np.array([0, 1, 1, 0, 1, 0], np.int64)


def test_taken_and_joined_rows_keep_their_values_and_positions():
    data = sj.load(X, Y, weights=np.arange(1, 7), groups=list("aabbcc"))
    joined = data.take(np.array([4, 1])).joined(sj.load(X[:1], Y[:1]))
    assert joined.X.tolist() == X[[4, 1, 0]].tolist()
    assert (joined.y.tolist(), joined.weights.tolist()) == ([1, 1, 0], [5, 2, 1])
    assert (joined.positions.tolist(), joined.groups) == ([4, 1, 0], None)


def test_fingerprints_stay_those_that_run_folders_hold():
    table = pd.DataFrame({"a": X[:, 0], "c": list("pqrpqr"), "y": Y})
    assert sj.load(X, Y).fingerprint().startswith("abeede802d4c6e66")
    assert sj.load(table, target="y", gaps="flag").fingerprint().startswith("923520279eb86529")


@pytest.mark.slow
def test_no_data_module_imports_jax(spawn):
    program = (
        "import importlib, pkgutil, sys, softmax_jax.data as data\n"
        "for module in pkgutil.walk_packages(data.__path__, 'softmax_jax.data.'):\n"
        "    importlib.import_module(module.name)\n"
        "print('softmax_jax.data.readers.workbook' in sys.modules, 'jax' in sys.modules)"
    )
    assert spawn("-c", program).communicate()[0].split() == ["True", "False"]
