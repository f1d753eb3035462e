"""`train` against loops that are written out, and its gradients against theirs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softmax_jax as sj
from softmax_jax.solvers.repeat import repeat
from tests.samples import classes

pytestmark = pytest.mark.usefixtures("x64")
X, Y = classes(rows=50)
ZERO = np.zeros((4, 3))
START = np.random.default_rng(0).normal(size=(4, 3))
close = functools.partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-12)
# Op by op, these would compile dozens of programs for each size of batch.
update, gradient = jax.jit(sj.update), jax.jit(sj.gradient)


def in_order(size, steps):
    starts = range(0, len(X), size)
    return [slice(starts[i % len(starts)], starts[i % len(starts)] + size) for i in range(steps)]


def norm(theta):
    return jnp.sum(theta**2)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "steps"), [(10, 15), (16, 9), (50, 3), (70, 2), (7, 3)])
def test_it_is_the_loop_over_update_at_every_step(size, steps):
    thetas = [START]
    for rows in in_order(size, steps):
        thetas.append(update(thetas[-1], X[rows], Y[rows], 0.3))
    settings = {"lr": 0.3, "batch_size": size, "steps": steps, "sampling": "order"}
    recording = {"record": {"theta": lambda theta: theta}, "record_at": range(steps + 1)}
    theta, curves = sj.train(START, X, Y, **settings, **recording)
    close(curves["theta"], thetas)
    assert curves["step"].tolist() == list(range(steps + 1))
    np.testing.assert_array_equal(theta, sj.train(START, X, Y, **settings)[0])


@jax.jit
@jax.grad
def slope_by_optax(pair, rows, labels):
    losses = optax.softmax_cross_entropy_with_integer_labels(rows @ pair[0] + pair[1], labels)
    return losses.mean() + 0.05 / 2 * jnp.sum(pair[0] ** 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"optimizer": "adam"}, optax.adam(0.1)),
        ({"momentum": 0.5}, optax.sgd(0.1, 0.5)),
        ({"optimizer": optax.lion}, optax.lion(0.1)),
        ({"schedule": "cosine"}, optax.sgd(optax.cosine_decay_schedule(0.1, 9))),
        ({"optimizer": optax.noisy_sgd, "seed": 3}, optax.noisy_sgd(0.1, key=jax.random.key(3))),
    ],
    ids=["adam", "momentum", "lion", "cosine", "noisy"],
)
def test_it_is_a_hand_written_optax_loop_on_the_pair(ours, theirs):
    @jax.jit
    def step(pair, state, rows, labels):
        change, state = theirs.update(slope_by_optax(pair, rows, labels), state, pair)
        return optax.apply_updates(pair, change), state

    pair = start = jnp.asarray(START), jnp.ones(3)
    state = theirs.init(pair)
    for rows in in_order(16, 9):
        pair, state = step(pair, state, X[rows], Y[rows])
    settings = {"batch_size": 16, "steps": 9, "sampling": "order", "l2": 0.05}
    record = {"b": lambda pair: pair[1]}
    (W, b), curves = sj.train(start, X, Y, **settings, **ours, record=record, record_at=2)
    np.testing.assert_allclose(np.vstack([W, b, curves["b"][-1]]), [*pair[0], *[pair[1]] * 2], 1e-6)


def test_the_pure_functions_take_the_pair_too():
    pair = START, np.array([1.0, 0, -2])
    expected = optax.softmax_cross_entropy_with_integer_labels(X @ START + pair[1], Y).mean()
    close(jax.jit(sj.loss)(pair, X, Y), expected)
    jax.tree.map(close, gradient(pair, X, Y), jax.jit(jax.grad(sj.loss))(pair, X, Y))
    jax.tree.map(close, update(pair, X, Y, 0.1), sj.train(pair, X, Y, steps=1)[0])


@pytest.mark.slow
def test_its_gradients_are_those_of_the_unrolled_loop():
    def factor(step, steps, decay):
        return decay**step

    loss, slope_of = jax.jit(sj.loss), jax.jit(jax.grad(sj.loss))

    def unrolled(v):
        theta, velocity, total = v["start"], 0, 0
        for step, rows in enumerate(in_order(2, 60)):
            slope = slope_of(theta, v["X"][rows], Y[rows]) + v["l2"] * theta
            velocity, rate = v["momentum"] * velocity + slope, v["lr"] * v["decay"] ** step
            theta = theta - rate * velocity
            total += loss(theta, v["held"], Y) if step + 1 in (7, 25, 60) else 0
        return total + norm(theta)

    def ours(v):
        theta, curves = sj.train(
            v["start"],
            v["X"],
            Y,
            **{name: v[name] for name in ("lr", "momentum", "l2")},
            schedule=factor,
            params={"decay": v["decay"]},
            batch_size=2,
            steps=60,
            sampling="order",
            record={"loss": lambda theta: sj.loss(theta, v["held"], Y)},
            record_at=[7, 25, 60],
        )
        return curves["loss"].sum() + norm(theta)

    values = {"start": START, "X": X, "held": X[::-1], "lr": 0.05, "momentum": 0.7, "l2": 0.1}
    values["decay"] = 0.98
    jax.tree.map(close, jax.jit(jax.grad(ours))(values), jax.grad(unrolled)(values))


@pytest.mark.parametrize(
    "settings",
    [
        lambda v: {"lr": v, "optimizer": "adam"},
        lambda v: {"l1": v / 10},
        lambda v: {"schedule": lambda step, steps: jnp.linspace(v, 1, 12)[step.astype(int)]},
        lambda v: {"augment": lambda key, X, y: (X + v * jax.random.normal(key, X.shape), y)},
        lambda v: {"loss": "focal", "params": {"gamma": 10 * v}},
    ],
    ids=["adam", "l1", "schedule", "augment", "gamma"],
)
@pytest.mark.slow
def test_its_gradient_matches_finite_differences_even_with_a_column_of_zeros(settings):
    @jax.jit
    def value(v):
        blank = X * [0, 1, 1, 1]
        return sj.loss(sj.train(START, blank, Y, batch_size=16, epochs=3, **settings(v))[0], X, Y)

    difference = float(value(0.1 + 1e-6) - value(0.1 - 1e-6)) / 2e-6
    assert jax.grad(value)(0.1) == pytest.approx(difference, rel=1e-5)
    assert jax.jvp(value, (0.1,), (1.0,))[1] == pytest.approx(difference, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, "full"])
def test_the_memory_of_a_gradient_grows_slower_than_the_steps(size):
    random = np.random.default_rng(0)
    rows, y = random.normal(size=(6400 if size == 1 else 8, 100)), np.arange(6400) % 100

    def planned(steps):
        def value(lr, X):
            settings = {"lr": lr, "batch_size": size, "steps": steps}
            return norm(sj.train(jnp.zeros((100, 100)), X, y[: len(X)], **settings)[0])

        program = jax.jit(jax.grad(value)).lower(0.1, rows).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert planned(6400) < 8 * planned(100)


def test_it_can_be_vmapped_over_rates_seeds_starts_and_data_at_once():
    def run(lr, seed, start, X, y):
        return sj.train(start, X, y, lr=lr, seed=seed, batch_size=8, epochs=2, record=norm)

    members = [(0.1, 0, ZERO, X, Y), (0.5, 7, START, 2 * X, Y[::-1])]
    thetas, curves = jax.vmap(run)(*map(np.array, zip(*members, strict=True)))
    for member, theta, curve in zip(members, thetas, curves["norm"], strict=True):
        alone, own = run(*member)
        close(theta, alone)
        close(curve, own["norm"])
        assert own["step"].tolist() == [7, 14]


def test_a_new_lambda_or_new_numbers_compile_nothing(compilations):
    def run(lr, held):
        record = {"loss": lambda theta: sj.loss(theta, held, Y)}
        theta, curves = sj.train(ZERO, X, Y, lr=lr, batch_size=10, record=record)
        return np.asarray(theta), np.asarray(curves["loss"])

    run(0.1, X)
    compilations.clear()
    theta, losses = run(0.2, 2 * X)
    assert compilations == []
    close(losses[-1], sj.loss(theta, 2 * X, Y))


@pytest.mark.parametrize(
    ("record_at", "steps"),
    [(None, [5, 10, 12]), (4, [4, 8, 12]), (5, [5, 10, 12]), (np.array([9, 0, 9]), [0, 9])],
)
def test_which_steps_are_recorded(record_at, steps):
    curves = sj.train(ZERO, X, Y, batch_size=10, steps=12, record_at=record_at)[1]
    assert curves["step"].tolist() == steps


class Clipped(sj.StochasticSolver):
    """It averages its iterates over each epoch, so it cannot pause."""

    def step(self, problem, state):
        def update(carry, batch):
            theta, total, count = carry
            each = batch.example_gradients(theta)
            theta -= self.lr * jnp.clip(each, -0.3, 0.3).mean(axis=0)
            return theta, total + theta, count + 1

        _, total, count = self.epoch(problem, state, update, (state.theta, 0 * state.theta, 0))
        return state.replace(theta=total / count)


@pytest.mark.slow
def test_a_solver_of_ones_own_is_recorded_as_if_its_run_ended_there():
    def run(**more):
        return sj.train(START, X, Y, solver=Clipped, batch_size=16, sampling="order", **more)

    theta, curves = run(steps=8, record={"theta": lambda theta: theta}, record_at=[0, 2, 4, 7])
    close(curves["theta"], [START, *(run(steps=steps)[0] for steps in (2, 4, 7))])
    np.testing.assert_array_equal(theta, run(steps=8)[0])
    by_hand = [START]
    for rows in in_order(16, 4):
        each = [gradient(by_hand[-1], X[[i]], Y[[i]]) for i in range(len(X))[rows]]
        by_hand.append(by_hand[-1] - 0.1 * np.clip(each, -0.3, 0.3).mean(axis=0))
    close(curves["theta"][2], np.mean(by_hand[1:], axis=0))


@pytest.mark.slow
def test_a_minibatch_shows_its_rows_and_a_key_that_follows_the_seed():
    seen = []

    class Looking(sj.StochasticSolver):
        def step(self, problem, state):
            def update(theta, batch):
                total = jnp.tensordot(batch.shares, batch.example_gradients(theta), 1)
                error = abs(total - batch.gradient(theta)).max()
                shown = batch.X, batch.y, jax.random.uniform(batch.key), error
                jax.debug.callback(lambda *arrays: seen.append(arrays), *shown, ordered=True)
                return theta

            return state.replace(theta=self.epoch(problem, state, update, state.theta))

    for seed in (0, 1):
        settings = {"solver": Looking, "batch_size": 20, "epochs": 2, "sampling": "order"}
        jax.block_until_ready(sj.train(START, X, Y, weights=Y + 1.0, seed=seed, **settings))
    jax.effects_barrier()
    rows, labels, draws, errors = zip(*seen, strict=True)
    np.testing.assert_allclose(np.concatenate(rows), np.tile(X, (4, 1)), rtol=1e-6)
    close(np.concatenate(labels), np.tile(Y, 4))
    assert max(errors) < 1e-12
    assert len(set(map(float, draws))) == 12


def reverse(key, X, y):
    return X[::-1], y[::-1]


def mix_now_and_then(key, X, y):
    share, soft = jnp.where(jax.random.bernoulli(key, 0.3), 0.8, 1), sj.one_hot(y, 3)
    return share * X + (1 - share) * jnp.roll(X, 1, 0), share * soft + (1 - share) * soft[::-1]


def sort_by_a_column(key, X, y):
    return X[order := jnp.argsort(X[:, 1])], y[order]


def swap_the_last_two(key, X, y):
    return X.at[-2:].set(X[:-3:-1]), y.at[-2:].set(y[:-3:-1])


@pytest.mark.parametrize("augment", [mix_now_and_then, sort_by_a_column, swap_the_last_two])
@pytest.mark.parametrize(
    "run",
    [
        lambda f: jax.jit(lambda w: sj.train(START, X, Y, weights=w, augment=f))(1.0 + Y),
        lambda f: sj.solve(sj.Problem(X, Y, 3, offset=X[:, :3]), sj.SGD(), augment=f),
        lambda f: sj.fit(X, Y, class_weight={0: 5}, augment=f),
        lambda f: sj.sweep(X, Y, weights=0.5 + Y, augment=[None, f]),
    ],
    ids=["train", "solve", "fit", "sweep"],
)
def test_rows_cannot_be_moved_away_from_their_weights(run, augment):
    with pytest.raises(sj.InputError, match="cannot follow them"):
        run(augment)


@pytest.mark.slow
def test_rows_that_stay_in_place_keep_their_weights():
    def doubled(scale):
        def augment(key, X, y):
            return scale * X, y

        return sj.train(START, X, Y, weights=1.0 + Y, augment=augment)[0]

    expected = sj.train(START, 2 * X, Y, weights=1.0 + Y)[0]
    close(doubled(2.0), expected)
    close(jax.jit(doubled)(2.0), expected)
    evenly = sj.train(START, X, Y, weights=np.full(len(Y), 3), augment=reverse)[0]
    close(evenly, sj.train(START, X, Y)[0])


def test_mixup_sees_only_the_rows_of_its_batch_and_may_soften_the_labels():
    def mixup(key, X, y):
        soft = sj.one_hot(y, 3)
        return (X + X[::-1]) / 2, (soft + soft[::-1]) / 2

    theta = START
    for rows in in_order(16, 8):
        theta = update(theta, *mixup(None, X[rows], Y[rows]), 0.1)
    close(sj.train(START, X, Y, batch_size=16, epochs=2, sampling="order", augment=mixup)[0], theta)


@pytest.mark.slow
def test_solve_records_augments_and_starts_as_train_does():
    def noisy(key, X, y):
        return X + jax.random.normal(key, X.shape), y

    same = {"start": jax.nn.initializers.normal(1.0), "augment": noisy, "record_at": 3}
    same["record"] = {"W": lambda pair: pair[0]}
    _, curves = sj.train((ZERO, np.zeros(3)), X, Y, batch_size=16, epochs=2, seed=5, **same)
    solution = sj.solve(sj.Problem(X, Y, 3), sj.SGD(0.1, 16, 2, seed=5), **same)
    jax.tree.map(close, solution.curves, curves)
    close(solution.weights, curves["W"][-1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"record_at": [0, 11]}, "step 11, which is outside the run"),
        ({"record_at": [-1]}, "outside the run"),
        ({"record_at": 11}, "outside the run"),
        ({"record_at": [0.5]}, "whole steps"),
        ({"record": {"n": np.linalg.norm}}, "recorded function 'n' cannot be used"),
        ({"record": {"step": norm}}, "another name"),
        ({"record": lambda theta: 1}, "by name"),
        ({"augment": lambda key, X, y: (X[:, :2], y)}, "changes the shape of X"),
        ({"augment": lambda key, X, y: (X, y[1:])}, "changes the shape of y"),
        ({"augment": lambda key, X, y: X}, "does not return a pair"),
        (
            {"augment": lambda key, X, y: (X + np.random.default_rng().random(4), y)},
            "without its key",
        ),
        ({"lr": optax.linear_schedule(1, 0, 9)}, "schedule="),
        ({"start": lambda key, shape, dtype: jnp.zeros(3)}, "initialiser"),
        ({"epochs": 2, "steps": 3}, "not both"),
        ({"lr": np.array([0.1, 1])}, "lr="),
        ({"seed": jax.random.key(0)}, "not a random key"),
        ({"optimizer": "adagrad", "momentum": 0.5}, "momentum="),
        ({"params": {"gama": 1}, "loss": "focal"}, "Did you mean 'gamma'"),
        ({"l2": -1}, "l2="),
        ({"strength": 1}, "go together"),
        ({"solver": sj.LBFGS}, "use solve"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused(options, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.train(ZERO, X, Y, **options)


@pytest.mark.parametrize(
    ("loss", "columns", "y", "cause"),
    [
        ("softmax", 3, Y + 1, "0 to 2, but y has 3"),
        ("softmax", 1, Y % 2, "logistic loss"),
        ("logistic", 1, 2 * (Y == 0) - 1, "from 0 to 1, but y has -1"),
        ("poisson", 1, Y - 1, "takes counts"),
        ("ordinal", 1, Y, "the pair"),
    ],
)
def test_targets_that_the_loss_cannot_take_are_refused_under_jit_too(loss, columns, y, cause):
    with pytest.raises(sj.InputError, match=cause):
        jax.jit(lambda lr: sj.train(ZERO[:, :columns], X, y, lr=lr, loss=loss))(0.1)


def test_a_solver_with_its_own_loop_is_recorded_only_between_epochs():
    class Whole(sj.StochasticSolver):
        def step(self, problem, state):
            return state.replace(theta=state.theta + 1)

    settings = {"solver": Whole, "batch_size": 10, "epochs": 2, "record": norm}
    assert sj.train(ZERO, X, Y, **settings)[1]["norm"].tolist() == [12, 48]
    with pytest.raises(sj.InputError, match="only at the end of an epoch"):
        sj.train(ZERO, X, Y, **settings, record_at=3)


@jax.jit(static_argnums=0)
def power_and_slope(most, first, last):
    return jax.value_and_grad(lambda a: repeat(lambda i, c: c * a, 1.0, first, last, most))(1.5)


@given(st.sampled_from([1, 16, 17, 50]), st.integers(0, 9), st.integers(0, 50))
def test_a_loop_in_chunks_takes_just_the_iterations_within_its_bounds(most, first, count):
    count = min(count, most)
    close(power_and_slope(most, first, first + count), [1.5**count, count * 1.5 ** (count - 1)])
