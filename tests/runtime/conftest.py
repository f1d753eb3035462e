"""The reference answers and the files that the tests of this folder share."""

import numpy as np
import pytest

import softmax_jax as sj
from tests.runtime.samples import SWEEP, X, Y, losses
from tests.samples import objective, peer


@pytest.fixture(scope="session")
def plain():
    """The optimum, and the losses of a sweep in memory on one device."""
    return objective(peer(X, Y, 0, 1 / 2003), X, Y, 0, 1 / 2003), losses(sj.sweep(X, Y, **SWEEP))


@pytest.fixture
def npy(tmp_path):
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", Y)
    return tmp_path / "X.npy", tmp_path / "y.npy"
