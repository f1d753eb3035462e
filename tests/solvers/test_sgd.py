import jax
import numpy as np
import optax
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import softmax_jax as sj
from softmax_jax.solvers.stochastic.minibatches import epoch_batches
from softmax_jax.solvers.stochastic.sgd import has_own_rate
from tests.samples import classes, objective, peer

X, Y = classes()
batches = jax.jit(epoch_batches, static_argnums=(0, 1, 2))


def by_hand(step, size, epochs):
    theta = np.zeros((4, 3))
    for first in [*range(0, 60, size)] * epochs:
        rows, labels = X[first : first + size], Y[first : first + size]
        Z = np.exp(rows @ theta)
        theta = step(theta, rows.T @ (Z / Z.sum(1, keepdims=True) - np.eye(3)[labels]) / len(rows))
    return theta


def trained(l2=None, **settings):
    task = sj.Problem(X, Y, 3, penalty=sj.Penalty(l2=l2), intercept=False)
    return sj.solve(task, sj.SGD(sampling="order", epochs=3, **settings)).weights


@pytest.mark.slow
def test_mnist_reproduces_the_published_rows(cli, shared, reference):
    options = (
        "--solver sgd --lr 0.2 --batch-size 100 --epochs 10 --l2 0 --no-intercept --no-shuffle "
        "--json"
    )
    result, expected = cli("fit", shared / "mnist", *options.split()), reference["mnist_sgd"]
    rows = [[row[column] for column in expected["columns"]] for row in result["history"]]
    np.testing.assert_allclose(rows, expected["after_each_epoch"], atol=1e-4)
    assert (result["status"], round(result["test_error"], 4)) == ("finished", 0.0797)

    data, theta = sj.load(shared / "mnist"), np.zeros((784, 10), np.float32)
    for rows in np.arange(100).reshape(10, 10):
        theta = jax.jit(sj.update)(theta, data.X[rows] / np.float32(255), data.y[rows], 0.1)
    assert np.linalg.norm(theta) == pytest.approx(
        expected["theta_norm_after_first_100_rows_lr_0.1_batch_10"], rel=1e-6
    )


@pytest.mark.parametrize("size", [25, 1000])
def test_a_short_or_oversized_batch_is_averaged_over_its_real_rows(size, x64):
    expected = by_hand(lambda theta, g: theta - 0.5 * (g + 0.1 * theta), size, 3)
    np.testing.assert_allclose(trained(0.1, lr=0.5, batch_size=size), expected, atol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["momentum", "nesterov", "adam", "adagrad"])
def test_optimizers_follow_their_formulas(name, x64):
    first, second, count = 0.0, 0.1 * (name == "adagrad"), 0

    def step(theta, g):
        nonlocal first, second, count
        count += 1
        if name == "adam":
            first, second = 0.8 * first + 0.2 * g, 0.999 * second + 0.001 * g * g
            return theta - 0.1 * first / (1 - 0.8**count) / (
                np.sqrt(second / (1 - 0.999**count)) + 1e-8
            )
        first, second = 0.8 * first + g, second + g * g
        return (
            theta
            - 0.1
            * {
                "momentum": first,
                "nesterov": g + 0.8 * first,
                "adagrad": g / np.sqrt(second + 1e-7),
            }[name]
        )

    np.testing.assert_allclose(
        trained(optimizer=name, momentum=0.8, batch_size=25), by_hand(step, 25, 3), atol=1e-7
    )


def test_a_schedule_spans_the_whole_run(x64):
    rates = iter(0.5 * (1 + np.cos(np.pi * np.arange(9) / 9)) / 2)
    expected = by_hand(lambda theta, g: theta - next(rates) * g, 25, 3)
    np.testing.assert_allclose(
        trained(lr=0.5, schedule="cosine", batch_size=25), expected, atol=1e-13
    )


@pytest.mark.parametrize("optimizer", [optax.sign_sgd, optax.sign_sgd(0.1)])
def test_any_optax_optimizer(optimizer, x64):
    expected = by_hand(lambda theta, g: theta - 0.1 * np.sign(g), 25, 3)
    np.testing.assert_allclose(trained(optimizer=optimizer, batch_size=25), expected, atol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "lr"), [("sgd", 1), ("nesterov", 0.3), ("adam", 0.05), ("adagrad", 1)]
)
def test_the_l1_step_leads_every_optimizer_to_the_same_optimum(optimizer, lr, x64):
    found = sj.solve(
        sj.Problem(X, Y, 3, penalty=sj.Penalty(l1=0.05)), sj.SGD(lr, None, 1500, optimizer)
    )
    best = peer(X, Y, l1=0.05)
    assert found.objective == pytest.approx(objective(best, X, Y, l1=0.05), rel=1e-6)
    np.testing.assert_array_equal(found.weights.T == 0, best.coef_ == 0)


@given(st.integers(0, 2**31 - 1), st.integers(0, 1000))
def test_a_shuffled_epoch_uses_every_row_once(seed, epoch):
    rows, real = batches(103, 25, "shuffle", seed, epoch)
    assert sorted(np.asarray(rows)[real]) == list(range(103))
    assert not np.array_equal(rows, batches(103, 25, "shuffle", seed, epoch + 1)[0])


@pytest.mark.parametrize("sampling", ["shuffle", "replacement"])
def test_neighbouring_places_hold_independent_uniform_rows(sampling):
    orders = np.asarray(
        jax.vmap(lambda epoch: batches(12, 12, sampling, 7, epoch)[0][0])(np.arange(6000))
    )
    counts = np.bincount(orders[:, 0] * 12 + orders[:, 1], minlength=144).reshape(12, 12)
    possible = ~np.eye(12, dtype=bool) | (sampling == "replacement")
    assert scipy.stats.chisquare(counts[possible]).pvalue > 1e-3


def test_the_seed_decides_the_run_and_the_gradient_does_not():
    def coef(**settings):
        return sj.fit(X, Y, lr=0.3, batch_size=10, **settings).model.coef

    np.testing.assert_array_equal(coef(seed=1), coef(seed=1))
    np.testing.assert_allclose(coef(seed=1, gradient="autodiff"), coef(seed=1), atol=1e-13)
    assert np.abs(coef(seed=2) - coef(seed=1)).max() > 1e-3


@pytest.mark.slow
def test_rows_sorted_by_label_train_as_well():
    data = sj.load("digits")
    order = np.argsort(data.y)
    errors = [
        sj.fit(data.X[rows], data.y[rows], lr=0.01).train_error for rows in (order, slice(None))
    ]
    assert abs(errors[0] - errors[1]) < 0.01


def test_finished_optimizers_have_their_own_rate():
    assert all(map(has_own_rate, [optax.adam(0.1), optax.MultiSteps(optax.sgd(0.1), 2)]))
    assert not any(map(has_own_rate, ["adam", optax.adam, optax.MultiSteps, None]))
