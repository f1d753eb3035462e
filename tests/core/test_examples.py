"""The examples in the docstrings of the mathematics and the solvers are true."""

import doctest

import jax.numpy as jnp
import pytest

import softmax_jax as sj

NAMES = "softmax", "update", "Loss", "Regulariser", "Metric", "Penalty", "solve", "train"


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_example_holds(name):
    text, names = getattr(sj, name).__doc__, {"sj": sj, "jnp": jnp}
    example = doctest.DocTestParser().get_doctest(text, names, name, "", 0)
    found = doctest.DocTestRunner().run(example)
    assert found.attempted
    assert not found.failed
