"""With many classes, solving holds no array per row and class, nor a matrix per class."""

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special

import softmax_jax as sj
from softmax_jax.solvers.preconditioner import empty
from tests.runtime.samples import X, Y


def test_nothing_of_size_rows_by_classes_is_held(x64):
    m, n, k = 200_000, 256, 1000
    problem = sj.Problem(
        jax.ShapeDtypeStruct((m, n), "float32"),
        jax.ShapeDtypeStruct((m,), "int32"),
        k,
        penalty=sj.Penalty(l2=1e-4),
    )
    if jax.default_backend() != "cpu":
        pytest.skip("an accelerator's blocks are larger than this problem")
    assert sj.solve.lower(problem).compile().memory_analysis().temp_size_in_bytes < 4 * min(
        m * k, k * n * n
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_the_shared_preconditioner_inverts_a_centred_block_per_class(intercept, x64):
    theta = np.random.default_rng(0).normal(size=(3, 6 + intercept))
    ridge, A, y = np.linspace(0.01, 0.1, 6), X[:500], Y[:500]
    problem = sj.Problem(A, y, 3, penalty=sj.Penalty(l2=ridge), intercept=intercept)
    built = jax.jit(lambda: empty(problem, "shared").rebuilt(problem, theta).solve(theta))()
    A = np.pad(A, ((0, 0), (0, int(intercept))), constant_values=1)
    p = scipy.special.softmax(A @ theta.T, axis=1)
    weights = p * (1 - p) / 500
    spread = np.pad(A[:, :6].T * weights.sum(axis=1) @ A[:, :6], (0, int(intercept)))
    for w, g, found in zip(weights.T, theta, built, strict=True):
        centre = w @ A / w.sum()
        block = w.sum() * (spread / weights.sum() + np.outer(centre, centre))
        block += np.diag([*ridge, 0][: len(g)])
        np.testing.assert_allclose(found, np.linalg.solve(block, g), rtol=1e-5)
