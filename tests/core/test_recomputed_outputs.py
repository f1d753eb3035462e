"""XLA may compute h = a·x + b twice and round it in two ways. Nothing may depend on h == max h."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.core.losses.loss import largest
from tests.samples import classes, objective, peer

pytestmark = pytest.mark.optimised
X, Y = classes(k=4, rows=200, features=1)


@pytest.mark.parametrize("towards", [-np.inf, np.inf])
def test_the_largest_output_is_found_if_its_maximum_is_rounded_otherwise(towards):
    class Recomputed(np.ndarray):
        def max(self, axis):
            return np.nextafter(np.asarray(self).max(axis), towards)

    H = np.random.default_rng(0).normal(size=(4, 50)).astype(np.float32)
    np.testing.assert_array_equal(largest(H.view(Recomputed)), H.argmax(axis=0))


def with_own_maximum(h, y):
    return h.max() + jnp.log(jnp.exp(h - h.max()).sum()) - h[y]


@pytest.mark.parametrize(
    "loss", ["softmax", pytest.param(with_own_maximum, marks=pytest.mark.slow)]
)
def test_a_fit_on_one_feature_converges_and_counts_its_errors(loss):
    result = sj.fit(X, Y, loss=loss, l2=0.01)
    assert result.status == "converged"
    assert result.objective == pytest.approx(objective(peer(X, Y, l2=0.01), X, Y, l2=0.01))
    assert result.train_error == pytest.approx(np.mean(result.model.predict(X) != Y))


@pytest.mark.slow
def test_a_loss_with_a_temperature_and_a_prior_converges():
    def adjusted(h, y):
        return sj.cross_entropy(1.7 * h + np.array([0.1, 0.7, -0.2, 0.3]), y)

    rows, labels = classes(k=4, rows=200)
    result, plain = sj.fit(rows, labels, loss=adjusted, l2=0), sj.fit(rows, labels, l2=0)
    assert result.status == "converged"
    assert result.objective == pytest.approx(plain.objective)


def test_the_shift_that_autodiff_follows_leaves_the_conjugate_alone(x64):
    z = np.array([0.2, 0.5, 0.3])
    np.testing.assert_allclose(jax.grad(sj.SOFTMAX.conjugate)(z - [1, 0, 0], 0), np.log(z) + 1)
