"""A slip in the call of a pure function gets the right answer, or an error that names it."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special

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
        (lambda: sj.update([THETA, np.zeros(3)], X, Y, 1), r"as the tuple \(W, b\)"),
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
        (lambda: sj.solve(PROBLEM.replace(y=np.full((60, 3), 0.5))), "one sums to 1.5"),
        (lambda: sj.solve(PROBLEM.replace(penalty=sj.Penalty(strength=1))), "there is none"),
        (lambda: sj.solve(PROBLEM.replace(penalty=sj.Penalty(bounds=(1, -1)))), "above high"),
        (lambda: sj.solve(PROBLEM.replace(penalty=sj.Penalty(bounds=0))), r"pair \(low, high"),
        (lambda: sj.train(THETA, X, Y, solver=sj.SGD(batch_size=9), batch_size=100), "beside"),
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


@pytest.mark.parametrize(("rows", "size"), [(70_000, 1), (500, 255)])
def test_a_gradient_in_float16_does_not_overflow(rows, size):
    given = np.zeros((1, 2), np.float16), np.full((rows, 1), size, np.float16), np.zeros(rows, int)
    found = jax.jit(sj.gradient)(*given)
    assert (found.dtype, found.tolist()) == (np.float16, [[-size / 2, size / 2]])


def test_truth_values_are_the_classes_0_and_1():
    @jax.jit
    def everything(y, theta=THETA[:, :2]):
        solved = sj.solve(sj.Problem(X, y, 2, penalty=sj.Penalty(l2=0.1)))
        formulas = sj.loss(theta, X, y), sj.gradient(theta, X, y), sj.zero_one_error(X @ theta, y)
        return formulas, sj.one_hot(y, 2), sj.train(theta, X, y)[0], solved.weights

    jax.tree.map(np.testing.assert_allclose, everything(Y > 0), everything(1 * (Y > 0)))


@pytest.mark.parametrize("y", [[1.0, 0, 0], [1.0, 1, 0], [0.2, 0.3, 0]])
def test_both_slopes_of_the_loss_are_right_for_any_row_of_labels(y):
    h, y = np.array([1.0, 2, -3]), np.array(y)
    in_h, in_y = jax.jit(jax.grad(sj.cross_entropy, (0, 1)))(h, y)
    np.testing.assert_allclose(in_y, -scipy.special.log_softmax(h), rtol=1e-5)
    for slope in (in_h, jax.jit(sj.cross_entropy_grad)(h, y)):
        np.testing.assert_allclose(slope, y.sum() * scipy.special.softmax(h) - y, rtol=1e-5)


def test_the_slope_of_training_in_an_l1_of_0_is_that_from_the_right():
    def weights(l1):
        return sj.train(THETA, X, Y, lr=0.01, steps=1, l1=l1)[0]

    np.testing.assert_allclose(jax.jacfwd(weights)(0.0), -0.01 * np.sign(THETA), rtol=1e-6)


@pytest.mark.slow
def test_a_problem_takes_lists_and_open_bounds_as_fit_does():
    l2, free, weights = [0.1, 0.1, 0.1, 0], [3], (1 + Y).tolist()
    penalty = sj.Penalty(l2=l2, free=free, bounds=[[0, 0, -1, -1], None])
    found = sj.solve(sj.Problem(X, Y, 3, penalty=penalty, weights=weights))
    assert (free, found.status) == ([3], sj.Status.CONVERGED)
    options = {"l2": 1, "penalty_factors": l2, "bounds": ([0, 0, -1, -1], None)}
    fitted = sj.fit(X, Y, weights=weights, **options)
    assert found.objective == pytest.approx(fitted.objective, rel=1e-4)
    listed, as_array = (sj.train(THETA, X, Y, l2=given)[0] for given in (l2, np.array(l2)))
    np.testing.assert_array_equal(listed, as_array)


def test_solve_starts_from_weights_or_a_pair():
    step = sj.SGD(lr=0.1, batch_size=None, epochs=1)
    problem = sj.Problem(X, Y, 3)
    for start in (THETA, (THETA, np.zeros(3))):
        found = sj.solve(problem, step, start=start).weights
        np.testing.assert_allclose(found, sj.update(THETA, X, Y, 0.1), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("rounded", [np.floor, np.ceil])
@pytest.mark.parametrize("intercept", [False, True])
def test_the_gap_holds_for_distributions_that_miss_1(rounded, intercept, x64):
    soft = rounded(1000 * scipy.special.softmax(2 * X[:, :3], axis=1)) / 1000
    problem = sj.Problem(X, soft, 3, penalty=sj.Penalty(l2=0.01), intercept=intercept)
    best = sj.solve(problem, tol=1e-12)
    assert best.status == sj.Status.CONVERGED
    theta = np.c_[best.weights.T, best.intercept][:, : 4 + intercept]
    objective, gap = jax.jit(sj.duality_gap)(problem, 0.99 * theta)
    assert 0 < objective - best.objective <= gap < 1e-3


def test_no_gap_is_proved_outside_the_bounds():
    problem = sj.Problem(X, Y, 3, penalty=sj.Penalty(l2=(0.1,) * 4, bounds=(0, None)))
    measured = jax.jit(lambda theta: sj.duality_gap(problem, theta))
    assert np.isfinite(measured(np.c_[abs(THETA.T), -np.ones(3)])).all()
    assert np.isinf(measured(np.c_[THETA.T, np.ones(3)])).all()
