"""Confident examples keep their digits in float32. Decimals of 80 digits give the right values."""

from decimal import Decimal, localcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import softmax_jax as sj

pytestmark = pytest.mark.optimised

MARGINS = [0.5, 8, 12, 17, 20, 27]


def probability(h, y):
    return h[y].exp() / sum(value.exp() for value in h)


def sigmoid(h):
    return 1 / (1 + (-h).exp())


def cross_entropy(h):
    return -probability(h, 1).ln()


def focal(gamma):
    return lambda h: (1 - probability(h, 1)) ** Decimal(gamma) * cross_entropy(h)


def leading(margin):
    return [0, margin, -1]


# A loss, a target, the outputs at some margin, and the loss as the textbook writes it.
CASES = {
    "softmax": (sj.SOFTMAX, 1, leading, cross_entropy),
    "one-hot": (sj.SOFTMAX, np.array([0.0, 1, 0]), leading, cross_entropy),
    "wrong": (sj.SOFTMAX, 1, lambda m: [m, 0, -1], cross_entropy),
    "tied": (sj.SOFTMAX, np.array([0.0, 1, 0]), lambda m: [m, m, 0], cross_entropy),
    "logistic": (sj.LOGISTIC, np.ones(1), lambda m: [m], lambda h: -sigmoid(h[0]).ln()),
    "multilabel": (
        sj.MULTILABEL,
        np.array([1.0, 0]),
        lambda m: [m, -m],
        lambda h: -(sigmoid(h[0]) * sigmoid(-h[1])).ln(),
    ),
    "ordinal": (sj.ORDINAL, 1, lambda m: [m, -m], lambda h: -(sigmoid(h[0]) - sigmoid(h[1])).ln()),
    "focal": (sj.FOCAL, 1, leading, focal(2)),
    "mild focal": (sj.FOCAL.with_params({"gamma": 0.25}), 1, leading, focal(0.25)),
}


def value_and_slopes(function, h):
    with localcontext(prec=80):
        h, step = np.array([Decimal(value) for value in h]), Decimal("1e-20")
        steps = np.eye(len(h), dtype=int).astype(object) * step
        slopes = [(function(h + along) - function(h - along)) / (2 * step) for along in steps]
        return float(function(h)), np.array(slopes, float)


@pytest.mark.parametrize("case", CASES)
def test_a_loss_and_its_gradients_keep_their_digits(case):
    loss, y, outputs, textbook = CASES[case]
    ways = loss.of, loss.gradient, jax.grad(loss.of), jax.jacfwd(loss.of)
    each_way = jax.jit(lambda h: [way(h, y) for way in ways])
    for margin in MARGINS:
        value, *gradients = each_way(jnp.array(outputs(margin), jnp.float32))
        right_value, right_slopes = value_and_slopes(textbook, outputs(margin))
        np.testing.assert_allclose(value, right_value, rtol=1e-5)
        np.testing.assert_allclose(gradients, [right_slopes] * 3, rtol=1e-5)


def test_the_functions_of_a_batch_and_the_softmax_keep_their_digits():
    theta, X, y = np.float32([leading(20)]), np.ones((2, 1), np.float32), np.array([1, 1])
    value, slopes = value_and_slopes(cross_entropy, leading(20))
    np.testing.assert_allclose(sj.loss(theta, X, y), value, rtol=1e-5)
    for gradient in (sj.gradient, jax.grad(sj.loss)):
        np.testing.assert_allclose(jax.jit(gradient)(theta, X, y)[0], slopes, rtol=1e-5)
    slopes = value_and_slopes(lambda h: probability(h, 1), leading(20))[1]
    np.testing.assert_allclose(jax.jit(jax.jacrev(sj.softmax))(theta[0])[1], slopes, rtol=1e-5)


def test_the_focal_loss_of_an_impossible_other_class_is_finite():
    h = jnp.array([-np.inf, 0, 1])
    for function in (sj.FOCAL.of, sj.FOCAL.gradient, jax.grad(sj.FOCAL.of)):
        found, right = jax.jit(function)(h, 1), jax.jit(function)(h.at[0].set(-200), 1)
        np.testing.assert_allclose(found, right, equal_nan=False)
