"""Optax's optimizers give what a plain loop over optax gives, or are refused by name."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import softmax_jax as sj
from softmax_jax.runs.checkpoints import Checkpoints
from tests.samples import classes

X, Y = classes()
EPOCHS, SIZE, L2 = 3, 20, 0.01
SAME = {"epochs": EPOCHS, "batch_size": SIZE, "sampling": "order", "l2": L2}


@jax.jit
def objective(params, rows=X, labels=Y):
    W, b = params
    losses = optax.softmax_cross_entropy_with_integer_labels(rows @ W + b, labels)
    return losses.mean() + L2 / 2 * jnp.sum(W**2)


def plain_loop(optimizer, extra=(), ahead=False):
    """The last parameters and state."""
    params = jnp.zeros((4, 3)), jnp.zeros(3)
    params = optax.LookaheadParams.init_synced(params) if ahead else params
    state = optimizer.init(params)

    @jax.jit
    def step(params, state, rows, labels):
        f = functools.partial(objective, rows=rows, labels=labels)
        value, grad = jax.value_and_grad(f)(params.fast if ahead else params)
        known = {"value": value, "grad": grad, "value_fn": lambda p: f(p), "obj_fn": f}
        change, state = optimizer.update(grad, state, params, **{k: known[k] for k in extra})
        return optax.apply_updates(params, change), state

    for first in [*range(0, 60, SIZE)] * EPOCHS:
        params, state = step(params, state, X[first : first + SIZE], Y[first : first + SIZE])
    return params, state


def assert_trains_to(expected, **settings):
    result = sj.fit(X, Y, **SAME, **settings)
    np.testing.assert_allclose(result.model.coef.T, expected[0], atol=1e-7)
    assert result.objective == pytest.approx(float(objective(expected)), rel=1e-6)


def accumulating(lr):
    return optax.MultiSteps(optax.adam(lr), 2)


def looking_ahead(lr):
    return optax.lookahead(optax.adam(lr), 2, 0.5)


noisy = functools.partial(optax.noisy_sgd, key=1)
narrow = functools.partial(optax.adam, mu_dtype=jnp.bfloat16)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "extra"),
    [
        (noisy, ()),
        (accumulating, ()),
        (optax.inject_hyperparams(optax.adamw), ()),
        (optax.polyak_sgd, ("value",)),
        (contrib.sophia, ("obj_fn",)),
        (optax.lbfgs, ("value", "grad", "value_fn")),
    ],
)
def test_a_fit_equals_a_plain_loop(make, extra, x64):
    assert_trains_to(plain_loop(make(0.1), extra)[0], optimizer=make, lr=0.1)


def decaying_the_first_feature(lr):
    def decay(updates, params):
        return updates[0].at[0].add(5 * params[0][0]), updates[1]

    return optax.chain(optax.stateless(decay), optax.sgd(lr))


def with_own_rate_for_the_intercept(lr):
    return optax.partition({"W": optax.lamb(lr), "b": optax.sgd(lr)}, ("W", "b"))


@pytest.mark.parametrize(
    "make",
    [
        decaying_the_first_feature,
        *(
            pytest.param(make, marks=pytest.mark.slow)
            for make in (
                contrib.muon,
                functools.partial(optax.adafactor, min_dim_size_to_factor=2),
                lambda lr: optax.chain(optax.sgd(lr), optax.adaptive_grad_clip(0.5, eps=0.1)),
                with_own_rate_for_the_intercept,
            )
        ),
    ],
)
def test_an_optimizer_that_reads_shapes_gets_a_row_per_feature(make, x64):
    assert_trains_to(plain_loop(make(0.1))[0], optimizer=make, lr=0.1)


def test_a_function_that_names_key_gets_that_of_the_seed(x64):
    swept = sj.sweep(
        X, Y, optimizer=optax.noisy_sgd, lr=0.1, seeds=[3, 4], validation=(X, Y), **SAME
    )
    for trial in swept.trials:
        expected = plain_loop(optax.noisy_sgd(0.1, key=jax.random.key(trial["seed"])))[0]
        assert trial["objective"] == pytest.approx(float(objective(expected)), rel=1e-9)
    assert_trains_to(expected, optimizer=optax.noisy_sgd, lr=0.1, seed=trial["seed"])
    with pytest.raises(sj.InputError, match="Leave out the seeds"):
        sj.fit(X, Y, optimizer=noisy, seed=3, **SAME)  # It has a key of its own.


@pytest.mark.parametrize("form", [lambda made: made, optax.MultiSteps.gradient_transformation])
def test_multi_steps_as_a_finished_optimizer(form, x64, tmp_path):
    expected = plain_loop(accumulating(0.1))[0]
    assert_trains_to(expected, optimizer=form(accumulating(0.1)), out=tmp_path, report=False)


@pytest.mark.slow
def test_schedule_free_weights_are_those_meant_for_evaluation(x64):
    params, state = plain_loop(contrib.schedule_free_adamw(0.1))
    expected = contrib.schedule_free_eval_params(state, params)
    assert np.abs(expected[0] - params[0]).max() > 1e-3
    assert_trains_to(expected, optimizer=contrib.schedule_free_adamw, lr=0.1)

    chained = optax.chain(optax.clip(100.0), contrib.schedule_free_adamw(0.1))
    problem = sj.Problem(X, Y, 3, penalty=sj.Penalty(l2=L2))
    solved = sj.solve(problem, sj.SGD(0.1, SIZE, EPOCHS, chained, sampling="order"))
    np.testing.assert_allclose(solved.weights, expected[0], atol=1e-10)


def test_lookahead_answers_with_its_slow_weights(x64):
    expected = plain_loop(looking_ahead(0.1), ahead=True)[0].slow
    assert_trains_to(expected, optimizer=looking_ahead, lr=0.1)


def test_sam_never_answers_with_its_adversarial_point(x64):
    optimizer = contrib.sam(optax.sgd(0.1), optax.sgd(0.5))
    state = plain_loop(optimizer)[1]
    assert state.steps_since_sync == 1
    assert_trains_to(state.cache, optimizer=optimizer)


@pytest.mark.parametrize(
    ("make", "rates"),
    [
        (optax.inject_hyperparams(optax.sgd), lambda count: 0.5 * (1 - count / 9)),
        (lambda lr: optax.MultiSteps(optax.sgd(lr), 3), lambda n: 0.5 * (1 - (3 * n + 2) / 9)),
    ],
)
def test_a_schedule_counts_batches_whatever_the_optimizer_counts(make, rates, x64):
    assert_trains_to(plain_loop(make(rates))[0], optimizer=make, lr=0.5, schedule="linear")


class Stop(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("make", [noisy, narrow, contrib.schedule_free_sgd, looking_ahead])
def test_a_resumed_sweep_equals_an_unbroken_one(make, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoints, "due", True)
    run = functools.partial(sj.sweep, X.astype("f"), Y, optimizer=make, lr=[0.1, 0.2], **SAME)
    save, saves = Checkpoints.save, []

    def stop_at_the_first(*given):
        saves.append(save(*given))
        if len(saves) == 1:
            raise Stop

    monkeypatch.setattr(Checkpoints, "save", stop_at_the_first)
    with pytest.raises(Stop):
        run(out=tmp_path, report=False)
    resumed, whole = run(out=tmp_path, report=False), run()
    assert resumed.tables == whole.tables
    np.testing.assert_array_equal(resumed.model.coef, whole.model.coef)
    assert len(saves) == EPOCHS  # One after each epoch, so none was done twice.


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": 3}, "takes a name or an optax optimizer"),
        ({"optimizer": np.sqrt}, "optimizer .* cannot be used"),
        ({"optimizer": lambda lr: lr}, "not an optax optimizer"),
        ({"optimizer": optax.MultiSteps}, "optimizer MultiSteps cannot"),
        ({"optimizer": contrib.dpsgd(0.1, 1.0, 0.1, key=0)}, "a gradient per example"),
        ({"optimizer": optax.lookahead(contrib.schedule_free_sgd(), 2, 0.5)}, "combines several"),
        ({"schedule": 0.5}, "takes a name or a function"),
        ({"schedule": optax.linear_schedule(1, 0, 9)}, r"function \(step, steps\)"),
        ({"schedule": lambda step, steps: jnp.ones(4)}, "array of shape"),
        ({"schedule": lambda step, steps: None}, "schedule .* cannot be used"),
    ],
)
def test_what_cannot_train_is_refused(settings, message):
    with pytest.raises(sj.InputError, match=message):
        sj.fit(X, Y, **SAME, **settings)
