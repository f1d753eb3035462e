"""Blocked steps reach the weights of direct ones, and are chosen where they are faster."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import softmax_jax as sj
from softmax_jax.core.losses.builtin import LOSSES
from softmax_jax.core.matrix.rows import Matrix, Stream
from softmax_jax.core.matrix.sparse import SparseValues
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.runtime import threads
from softmax_jax.runtime.compilation import forget_programs
from softmax_jax.runtime.streaming import RowSource
from softmax_jax.solvers.stochastic.block_sizes import fastest
from softmax_jax.solvers.stochastic.blocked import BlockedSGD
from softmax_jax.solvers.stochastic.sgd import SCHEDULES
from tests.samples import classes

# With these and 24 rates, the cost model takes blocks at small batch sizes.
X, Y = classes(rows=150, features=300, k=8)
X = X / 17
RATES = np.geomspace(0.01, 0.3, 24)
START = np.zeros((300, 8)), np.zeros(8)


def hinge(h, y):
    own = sj.one_hot(y, len(h), h.dtype)
    return jnp.sum((1 - own) * jnp.maximum(h - own @ h + 1, 0) ** 2) / 4


def targets(loss, rows, k, random):
    if loss.takes_class_numbers:
        return random.integers(k + (loss.target == "ordinal"), size=rows)
    return random.integers(2, size=(rows, k)).astype(float)


@st.composite
def runs(draw):
    """A problem, a direct solver, and the levels of a blocked one."""
    random = np.random.default_rng(draw(st.integers(0, 2**20)))

    def one_of(*values):
        return values[random.integers(len(values))]

    loss = one_of(*LOSSES.values(), sj.Loss(hinge), LOSSES["softmax"].replace(label_smoothing=0.1))
    size, levels = one_of(1, 2, 3, 7), one_of((2,), (5,), (6, 3), (8, 4, 2))
    rows, n = size * levels[0] * one_of(1, 2) + random.integers(9), one_of(1, 5, 40)
    k, is_ordinal = 1 if loss.target == "binary" else one_of(2, 5), loss.target == "ordinal"
    dense = random.normal(size=(rows, n)) * (random.random((rows, n)) < 0.6) / np.sqrt(n)
    stored = one_of(
        dense,
        SparseValues.of(scipy.sparse.csr_array(dense), 16),
        Stream(RowSource(dense, 30 * 8 * n, 1)),
    )
    problem = sj.Problem(
        Matrix(stored, one_of(None, random.normal(size=n) / n), one_of(None, 0.5)),
        targets(loss, rows, k, random),
        k,
        loss,
        sj.Penalty(l2=one_of(None, 0.3)),
        weights=one_of(None, random.integers(3, size=rows) + (np.arange(rows) == 0)),
        intercept=is_ordinal or one_of(True, False),
        offset=one_of(None, random.normal(size=rows) / 3),
    )
    origin = random.normal(size=problem.shape) / 9
    if is_ordinal:
        origin[0, n:] = np.linspace(3, -3, k)
    solver = sj.SGD(
        0.02,
        size,
        optimizer=one_of("sgd", "momentum", "nesterov"),
        momentum=0.7,
        schedule=one_of(*SCHEDULES),
        sampling=one_of("shuffle", "order", "replacement"),
        steps=int(2 * (rows // size) + random.integers(3)),
        seed=int(random.integers(99)),
    )
    return problem.replace(origin=origin if is_ordinal else one_of(None, origin)), solver, levels


@jax.jit
def after_all_epochs(problem, solver):
    def epoch(number, state):
        return solver.step(problem, state.replace(iteration=number))

    state = solver.init(problem, jnp.zeros(problem.shape, problem.dtype))
    state = jax.lax.fori_loop(jnp.int32(0), solver.epoch_count(problem), epoch, state)
    return state.theta, state.memory


def agree(run):
    problem, solver, levels = run
    blocked = BlockedSGD(**vars(solver), levels=levels)
    expected, found = after_all_epochs(problem, solver), after_all_epochs(problem, blocked)
    assert np.isfinite(expected[0]).all()
    assert expected[0].any()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-9, 1e-13), found, expected)


@pytest.mark.slow
@settings(max_examples=6)
@given(runs())
def test_blocked_steps_agree_with_direct_ones(x64, run):
    agree(run)


@pytest.mark.slow
@settings(max_examples=40)
@given(runs())
def test_they_agree_in_many_more_runs(x64, run):
    agree(run)


def test_they_agree_where_steps_cross_the_thresholds_of_a_class(x64):
    random = np.random.default_rng(0)
    problem = sj.Problem(X[:24, :3], random.choice([0, 3], 24), 3, sj.ORDINAL)
    agree((problem.replace(origin=np.array([[0, 0, 0, 0.02, 0, -0.02]])), sj.SGD(0.3, 2), (4,)))


def test_a_penalty_too_weak_for_one_step_to_show_in_float32_still_shrinks_the_weights():
    problem = sj.Problem(np.zeros((4096, 1), "f"), np.zeros(4096, "i"), 2, intercept=False)
    problem, solver = problem.replace(penalty=sj.Penalty(l2=2e-8)), BlockedSGD(1, 1, levels=(64,))
    theta = jax.jit(solver.step)(problem, solver.init(problem, jnp.full((2, 1), 0.9, "f"))).theta
    np.testing.assert_allclose(1 - theta / 0.9, 4096 * 2e-8, rtol=0.03)


@pytest.mark.parametrize("weight", [0, 1])
def test_a_row_that_overflows_is_harmless_without_weight_and_never_skipped_with_it(weight):
    rows, weights = X.astype("f"), np.where(np.arange(150) == 7, weight, 1)
    problem, solver = sj.Problem(rows, Y, 8, weights=weights), sj.SGD(0.1, 2, epochs=1)
    marked = problem.replace(X=np.where(np.arange(150)[:, None] == 7, np.finfo("f").max, rows))
    theta, _ = after_all_epochs(marked, BlockedSGD(**vars(solver), levels=(8,)))
    expected = np.nan if weight else after_all_epochs(problem, solver)[0]
    np.testing.assert_allclose(theta, expected, atol=1e-6)


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    """With more, each worker would have too few trials for blocks."""
    monkeypatch.setattr(threads, "cores", lambda: 2)


@pytest.fixture
def blocks_traced(monkeypatch):
    """The batch sizes for which blocked steps have been traced. No earlier program is reused."""
    sizes, step = set(), BlockedSGD.step
    monkeypatch.setattr(
        BlockedSGD, "step", lambda self, *rest: sizes.add(self.batch_size) or step(self, *rest)
    )
    jax.clear_caches()
    forget_programs()
    return sizes


def by_update(lr, size, steps):
    theta = START
    for step in range(steps):
        rows = slice(first := step % -(-len(Y) // size) * size, first + size)
        theta = jax.jit(sj.update)(theta, X[rows], Y[rows], lr)
    return theta


@pytest.mark.slow
def test_a_vmap_of_train_takes_blocks_and_records_within_them(x64, blocks_traced):
    steps = [0, 1, 5, 37, 38, 50, 70]

    def trained(lr, **recording):
        return sj.train(START, X, Y, lr=lr, batch_size=4, steps=70, sampling="order", **recording)

    trained(0.1)
    assert not blocks_traced
    record = {"record": {"W": lambda theta: theta[0]}, "record_at": steps}
    theta, curves = jax.vmap(jax.jit(lambda lr: trained(lr, **record)))(RATES)
    assert blocks_traced == {4}
    for step, found in zip(steps, curves["W"][-1], strict=True):
        np.testing.assert_allclose(found, by_update(RATES[-1], 4, step)[0], atol=1e-13)
    jax.tree.map(np.testing.assert_array_equal, theta, jax.vmap(trained)(RATES)[0])


@pytest.mark.slow
def test_only_the_runs_that_share_their_rows_count_towards_blocks(x64, blocks_traced):
    def trained(lr, seed):
        return sj.train(START, X, Y, lr=lr, seed=seed, batch_size=2, epochs=1)[0][0]

    own_seeds = jax.vmap(trained)(RATES, np.arange(24))
    assert not blocks_traced
    grid = jax.vmap(jax.vmap(trained, (None, 0)), (0, None))(RATES, np.arange(2))
    assert blocks_traced == {2}
    np.testing.assert_allclose(grid[[0, 1], [0, 1]], own_seeds[:2], atol=1e-13)


@pytest.mark.slow
def test_gradients_and_variables_that_a_schedule_reads_pass_through_the_choice(x64):
    def loss(lr, decay):
        def schedule(step, steps):
            return decay ** (step / steps)

        theta = sj.train(START, X, Y, lr=lr, batch_size=2, epochs=1, schedule=schedule)[0]
        return sj.loss(theta, X, Y)

    in_rates = jax.jit(jax.vmap(lambda lr: loss(lr, 0.5)))
    slopes = jax.grad(lambda rates: in_rates(rates).sum())(RATES)
    np.testing.assert_allclose(
        slopes, (in_rates(RATES + 1e-6) - in_rates(RATES - 1e-6)) / 2e-6, 1e-5
    )
    np.testing.assert_allclose(jax.vmap(loss)(RATES, np.full(24, 0.5)), in_rates(RATES), 1e-12)


GRID = {"lr": RATES, "batch_size": [1, 4], "epochs": 3, "validation": (X[:40], Y[:40])}


@pytest.mark.slow
@pytest.mark.parametrize("own", [{"l2": 0.01}, {"momentum": 0.5, "batch_size": 1}], ids=min)
def test_a_sweep_takes_blocks_and_its_trials_equal_single_fits(own, blocks_traced):
    options = GRID | own | {"schedule": "cosine"}
    result = sj.sweep(X, Y, **options, keep_models=True)
    assert blocks_traced == set(np.ravel(options["batch_size"]))
    for trial in result.trials[5], result.trials[-1]:
        alone = options | {"lr": trial["lr"], "batch_size": trial["batch_size"]}
        expected = sj.fit(X, Y, solver="sgd", **alone).model.coef
        np.testing.assert_allclose(result.trial_model(trial).coef, expected, atol=1e-12)


@pytest.mark.slow
def test_a_trial_that_diverges_in_blocks_harms_no_other(blocks_traced):
    y, options = X @ np.arange(300.0) / 300, {"loss": "squared", "batch_size": 1, "epochs": 2}
    rates = np.geomspace(0.001, 0.1, 400)
    sane, mixed = (
        sj.sweep(X, y, lr=[*rates[:-1], last], **options).trials for last in (rates[-1], 1e30)
    )
    assert blocks_traced == {1}
    assert mixed[-1]["status"] == "diverged"
    assert mixed[:-1] == sane[:-1]


@pytest.mark.slow
def test_a_resumed_sweep_in_blocks_equals_an_unbroken_one(tmp_path, monkeypatch):
    options = GRID | {"record_at": 7, "report": False, "prune": True, "epochs": 5}
    monkeypatch.setattr(Checkpoints, "due", True)
    epochs = []

    def stop_once(rows):
        epochs.append(rows[0]["epoch"])
        if epochs == [1, 2, 3, 4]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sj.sweep(X, Y, **options, out=tmp_path, callback=stop_once)
    resumed = sj.sweep(X, Y, **options, out=tmp_path, callback=stop_once)
    assert epochs == [1, 2, 3, 4, 4, 5]
    assert resumed.tables == sj.sweep(X, Y, **options).tables


def shapes(rows=50_000, features=784, k=10, **more):
    X, y = jax.ShapeDtypeStruct((rows, features), "f4"), jax.ShapeDtypeStruct((rows,), "i4")
    return sj.Problem(X, y, k, **more)


@pytest.mark.parametrize(
    ("problem", "solver", "trials", "takes_blocks"),
    [
        (shapes(), sj.SGD(batch_size=1), 32, True),
        (shapes(penalty=sj.Penalty(l2=0.1)), sj.SGD(batch_size=1, optimizer="nesterov"), 32, True),
        (shapes(platform="gpu"), sj.SGD(batch_size=4), 1000, True),
        (shapes(), sj.SGD(batch_size=1), 1, False),
        (shapes(), sj.SGD(batch_size=256), 32, False),
        (shapes(rows=3), sj.SGD(batch_size=2), 32, False),
        (shapes(), sj.SGD(batch_size=1, optimizer="adam"), 32, False),
        (shapes(), sj.SGD(batch_size=1, augment=lambda key, X, y: (X, y)), 32, False),
        (shapes(autodiff=True), sj.SGD(batch_size=1), 32, False),
        (shapes(penalty=sj.Penalty(l1=0.1)), sj.SGD(batch_size=1), 32, False),
        (shapes(penalty=sj.Penalty(l2=np.arange(784))), sj.SGD(batch_size=1), 32, False),
        (shapes(penalty=sj.Penalty(bounds=(0, 1))), sj.SGD(batch_size=1), 32, False),
    ],
)
def test_blocks_are_for_many_linear_runs_with_small_batches(problem, solver, trials, takes_blocks):
    problem = problem.replace(platform=problem.platform or "cpu")
    assert isinstance(fastest(solver, problem, trials), BlockedSGD) == takes_blocks
