"""Warm starts are exact on the paths that they assume."""

import numpy as np

import softmax_jax as sj
from softmax_jax.engine.extrapolation import next_on_path


def test_a_ridge_path_is_continued_as_a_parabola_in_the_logarithm():
    strengths = [8.0, 4.0, 2.0, 1.0]
    *known, expected = (np.array([[np.log(s) ** 2 + 1, 3 - np.log(s)]]) for s in strengths)
    found = next_on_path(known, [sj.Penalty(l2=s) for s in strengths])
    np.testing.assert_allclose(found, expected)


def test_a_lasso_path_is_continued_straight_and_stops_at_zero():
    known = [np.array([[1.0, 3.0, 0.0]]), np.array([[2.0, 1.0, 0.0]])]
    found = next_on_path(known, [sj.Penalty(l1=s) for s in (3.0, 2.0, 1.0)])
    np.testing.assert_allclose(found, [[3, 0, 0]])
