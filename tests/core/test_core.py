import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import log_loss

import softmax_jax as sj
from softmax_jax.core import curvature
from softmax_jax.core.losses.builtin import LOSSES
from softmax_jax.core.matrix import block_size
from tests.samples import classes

TARGETS = {
    "softmax": 1,
    "logistic": np.ones(3),
    "multilabel": np.array([0.0, 1, 1]),
    "squared": np.array([0.5, -2, 3]),
    "poisson": np.array([0.0, 2, 7]),
    "ordinal": 1,
    "focal": 1,
}
slope_by_autodiff = jax.jit(jax.grad(sj.cross_entropy))
gradient_by_autodiff = jax.jit(jax.grad(sj.loss))


def test_loss_and_error_match_scikit_learn(x64):
    X, y = classes()
    theta = np.random.default_rng(1).normal(size=(4, 3))
    Z = scipy.special.softmax(X @ theta, axis=1)
    np.testing.assert_allclose(sj.softmax(sj.logits(theta, X)), Z, rtol=1e-12)
    assert sj.loss(theta, X, y) == pytest.approx(log_loss(y, Z), rel=1e-12)
    assert sj.zero_one_error(X @ theta, y) == pytest.approx(np.mean(Z.argmax(1) != y))
    np.testing.assert_allclose(
        sj.update(theta, X, y, 0.3), theta - 0.3 * X.T @ (Z - np.eye(3)[y]) / 60
    )


@given(arrays(np.float64, (4, 3), elements=st.floats(-1e3, 1e3)))
def test_closed_form_equals_autodiff(theta):
    X, y = classes()
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            jax.jit(sj.gradient)(theta, X, y), gradient_by_autodiff(theta, X, y), atol=1e-13
        )


@pytest.mark.parametrize("name", LOSSES)
def test_autodiff_meets_no_custom_rule(name):
    assert "custom_" not in str(jax.make_jaxpr(LOSSES[name].value)(jnp.zeros(3), TARGETS[name]))


@pytest.mark.parametrize(
    ("h", "y", "value", "gradient"),
    [
        ([-np.inf, 0], 1, 0, [0, 0]),
        ([1e4, -1e4], 1, 2e4, [1, -1]),
        ([1e4, -1e4], 0, 0, [0, 0]),
        ([np.inf, 0], 0, 0, [0, 0]),
    ],
)
def test_extreme_logits_stay_finite(h, y, value, gradient):
    h = jnp.array(h)
    assert jax.jit(sj.cross_entropy)(h, y) == value
    np.testing.assert_array_equal(jax.jit(sj.cross_entropy_grad)(h, y), gradient)
    np.testing.assert_array_equal(slope_by_autodiff(h, y), gradient)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_gives_nan(label):
    theta, X, y = jnp.zeros((2, 3)), jnp.ones((2, 2)), jnp.array([0, label])
    for function in (sj.loss, sj.gradient, gradient_by_autodiff):
        assert np.isnan(jax.jit(function)(theta, X, y)).all()


def test_slopes_at_exactly_zero():
    for y, slope in ((1.0, -0.5), (0.0, 0.5)):
        for loss in (sj.LOGISTIC, sj.LOGISTIC.replace(grad=None)):
            assert jax.jit(sj.Loss.gradient)(loss, np.zeros(1), np.array([y])) == slope
    assert sj.Penalty(l1=2.0).subgradient(jnp.zeros((1, 1)), jnp.zeros((1, 1))) == 0


@pytest.mark.parametrize("name", [name for name in LOSSES if LOSSES[name].curvature])
def test_conjugate_and_curvature_belong_to_the_loss(name, x64):
    loss, h, y = LOSSES[name], np.array([0.3, -1.2, 2.0]), np.asarray(TARGETS[name])

    @jax.jit
    def at(h):
        u, H = loss.gradient(h, y), jax.hessian(loss.value)(h, y)
        return u, loss.value(h, y) + loss.conjugate(u, y), H, *loss.curvature(h, y)

    u, total, H, d, v = jax.device_get(at(h))
    assert total == pytest.approx(u @ h)  # Fenchel and Young.
    np.testing.assert_allclose(np.diag(d) - (0 if v is None else np.outer(v, v)), H, atol=1e-14)
    steepest = np.linalg.eigvalsh(at(0 * h)[2]).max()
    assert loss.smoothness is None or steepest <= loss.smoothness + 1e-12


def test_a_pass_in_ragged_blocks_is_the_pure_gradient(x64, monkeypatch):
    monkeypatch.setattr(block_size, "CPU_BLOCK_BYTES", 1)
    monkeypatch.setattr(block_size, "DEVICE_BLOCK_BYTES", 1)
    X, y = classes(rows=601)
    theta, counts = np.random.default_rng(0).normal(size=(4, 3)), np.arange(601) % 3
    X[0] = 1e300  # Its weight is 0.
    problem = sj.Problem(X, y, 3, weights=counts, intercept=False)
    value, gradient = jax.jit(problem.loss_and_gradient)(theta.T)
    X, y = np.repeat(X, counts, axis=0), np.repeat(y, counts)
    assert value == pytest.approx(float(jax.jit(sj.loss)(theta, X, y)), rel=1e-13)
    np.testing.assert_allclose(gradient.T, jax.jit(sj.gradient)(theta, X, y), atol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [sj.SOFTMAX, sj.Loss(sj.cross_entropy)])
def test_the_tiled_hessian_is_that_of_autodiff(loss, x64):
    X, y = classes(features=99)
    task, theta = sj.Problem(X, y, 3, loss), np.random.default_rng(0).normal(size=(3, 100)) / 10
    expected = jax.jit(jax.hessian(task.objective))(theta).reshape(300, 300)
    np.testing.assert_allclose(
        jax.jit(curvature.hessian)(task, theta, np.arange(300)), expected, atol=1e-13
    )


def test_importing_loads_nothing_heavy_and_sets_nothing(spawn):
    code = """
import sys, jax
before = dict(jax.config.values)
import softmax_jax as sj
sj.fit, sj.sweep, sj.solve, sj.loss
heavy = {"sklearn", "matplotlib", "tensorflow_datasets", "pandas", "scipy.special", "scipy.sparse"}
assert not heavy & set(sys.modules)
assert before.items() <= jax.config.values.items()
"""
    process = spawn("-c", code)
    assert process.wait() == 0, process.stderr.read()
