"""Training runs the code behind `sj.gradient`, and autodiff runs none of the hand-derived part."""

import jax
import numpy as np
import pytest
import scipy.sparse

import softmax_jax as sj
from softmax_jax.core import products
from softmax_jax.core.matrix.rows import Matrix
from softmax_jax.core.matrix.sparse import SparseValues
from tests.samples import classes

X, Y = classes()
THETA = np.linspace(-1, 1, 12).reshape(4, 3)
PROBLEM = sj.Problem(X, Y, 3, intercept=False)
pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.slow
@pytest.mark.parametrize("shared", ["backward", "residuals"])
def test_one_change_reaches_the_formula_and_training_but_not_autodiff(shared, monkeypatch):
    true = np.asarray(jax.jit(jax.grad(sj.loss))(THETA, X, Y))
    owner, name = (
        (products, shared) if shared == "backward" else (sj.cross_entropy_grad, "on_columns")
    )
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: 2 * original(*given))

    @jax.jit
    def gradients(theta):
        problems = PROBLEM, PROBLEM.replace(autodiff=True)
        return sj.gradient(theta, X, Y), *(one.loss_and_gradient(theta.T)[1].T for one in problems)

    np.testing.assert_allclose(gradients(THETA), [2 * true, 2 * true, true])


def test_autodiff_goes_through_a_sparse_matrix_and_past_a_row_that_overflows():
    A, weights, theta = X * (X > 0), 1.0 * (np.arange(60) > 0), np.linspace(-1, 1, 5)[None]
    A[0] = 1e6
    poisson = sj.Loss(lambda h, y: (jax.numpy.exp(h) - y * h).sum(), target="real")
    dense = sj.Problem(A, 1.0 * Y, 1, poisson, weights=weights)
    sparse = dense.replace(X=Matrix(SparseValues.of(scipy.sparse.csr_array(A), 32)))
    expected = jax.jit(dense.loss_and_gradient)(abs(theta))[1]
    assert np.isfinite(expected).all()
    for problem in (dense, sparse):
        found = jax.jit(sj.Problem.loss_and_gradient)(problem.replace(autodiff=True), abs(theta))[1]
        np.testing.assert_allclose(found, expected)
