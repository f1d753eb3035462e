"""A slip in the call of a pure function gets the right answer, or an error that names it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import softmax_jax as sj
from tests.samples import classes

X, Y = classes()
THETA = np.random.default_rng(0).normal(size=(4, 3))


def test_lists_and_frames_of_numbers_are_arrays():
    right = sj.update(THETA, X, Y, 0.1)
    for forms in ((THETA.tolist(), X.tolist(), Y.tolist()), (THETA, pd.DataFrame(X), pd.Series(Y))):
        np.testing.assert_allclose(sj.update(*forms, 0.1), right, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sj.cross_entropy(X @ THETA, Y), r"jax.vmap\(cross_entropy\)"),
        (lambda: sj.cross_entropy_grad(X @ THETA, Y), r"jax.vmap\(cross_entropy_grad\)"),
        (lambda: sj.loss(THETA.T, X, Y), r"n × k.* \(3, 4\), and X has \(60, 4\)"),
        (lambda: sj.logits(THETA[:, 0], X), "a column per class"),
        (lambda: sj.loss(THETA, X, Y.astype(str)), "labels must be a dense array of numbers"),
        (lambda: sj.gradient(THETA, scipy.sparse.csr_array(X), Y), "X must be a dense array"),
        (lambda: sj.softmax(1.0), "a number per class"),
        (lambda: sj.one_hot(3, Y), "number of classes"),
    ],
)
def test_a_slip_is_named(call, message):
    with pytest.raises(sj.InputError, match=message):
        call()


PROBLEM = sj.Problem(X, Y, 3, penalty=sj.Penalty(l2=0.1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sj.solve(X, Y), r"such as Problem\(X, y, outputs\)"),
        (lambda: sj.solve(PROBLEM, "newton"), r"such as LBFGS\(\), not 'newton'"),
        (lambda: sj.solve(PROBLEM.replace(loss="focal")), "such as SOFTMAX"),
        (lambda: sj.solve(PROBLEM.replace(penalty=0.1)), "such as Penalty"),
        (lambda: sj.solve(PROBLEM.replace(y=Y + 1)), "must be 0 to 2, but y has 3"),
        (lambda: sj.solve(PROBLEM, start=THETA.T), r"weights of start .* \(4, 3\)"),
        (lambda: sj.solve(PROBLEM, start=(THETA, np.zeros(4))), "intercepts of start"),
        (lambda: sj.duality_gap(PROBLEM, THETA), r"a row per output.* \(3, 5\)"),
    ],
)
def test_a_slip_in_a_problem_is_named(call, message):
    with pytest.raises(sj.InputError, match=message):
        call()


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int32, bool])
def test_weights_and_rows_of_whole_numbers_do_not_overflow(kind):
    largest = 1 if kind is bool else min(np.iinfo(kind).max, 2**16)
    theta, rows = np.array([[largest, 0]] * 3, kind), np.full((1, 3), largest, kind)
    margin = 3.0 * largest**2
    np.testing.assert_array_equal(sj.logits(theta, rows), [[margin, 0]])
    np.testing.assert_allclose(sj.loss(theta, rows, [1]), np.logaddexp(0, margin), rtol=1e-6)
    slope = largest / (1 + np.exp(-margin))
    np.testing.assert_allclose(sj.gradient(theta, rows, [1]), [[slope, -slope]] * 3, rtol=1e-6)


def test_solve_starts_from_weights_or_a_pair():
    step = sj.SGD(lr=0.1, batch_size=None, epochs=1)
    problem = sj.Problem(X, Y, 3)
    for start in (THETA, (THETA, np.zeros(3))):
        found = sj.solve(problem, step, start=start).weights
        np.testing.assert_allclose(found, sj.update(THETA, X, Y, 0.1), atol=1e-6)
