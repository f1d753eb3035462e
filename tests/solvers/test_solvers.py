import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import softmax_jax as sj
from softmax_jax.engine.extrapolation import next_on_path
from softmax_jax.solvers.line_search import backtrack
from tests.samples import classes, numbers, objective, peer

X, Y = classes()
gap_at = jax.jit(sj.duality_gap)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "l1"),
    [
        (sj.GradientDescent(), None),
        (sj.GradientDescent(backtracking=True), None),
        (sj.Newton(), None),
        (sj.LBFGS(), None),
        (sj.LBFGS(preconditioner="shared"), None),
        (sj.ProximalGradient(), 0.04),
        (sj.FISTA(backtracking=True), 0.04),
        (sj.ProximalNewton(), 0.04),
        (sj.OrthantWise(), 0.04),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_every_solver_reaches_the_peers_optimum(solver, l1, x64):
    weights = np.arange(60) % 4
    best = peer(X, Y, l1 or 0, 0.02, weights)
    found = sj.solve(
        sj.Problem(X, Y, 3, penalty=sj.Penalty(l1, 0.02), weights=weights), solver, tol=1e-10
    )
    assert sj.Status(int(found.status)) == sj.Status.CONVERGED
    assert found.objective == pytest.approx(objective(best, X, Y, l1 or 0, 0.02, weights), rel=1e-9)
    np.testing.assert_array_equal(found.weights.T == 0, best.coef_ == 0)
    passes, values = np.asarray(found.history[: found.iterations]).T
    assert (np.diff(passes) > 0).all()
    assert values[-1] == pytest.approx(found.objective)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["cd", "prox", "fista", "prox-newton"])
def test_the_elastic_net_on_four_points(solver):
    model = sj.LinearRegressor(l1=0.15, l2=0.35, solver=solver, tol=1e-13).fit(
        [[-2], [0], [1], [3]], [-1, 0, 2, 3]
    )
    assert (model.status_, round(model.coef_[0], 6)) == ("converged", 0.722222)


@pytest.mark.slow
def test_subgradient_descent_returns_its_best_iterate(x64):
    task = sj.Problem(X, Y, 3, penalty=sj.Penalty(l1=0.04))
    found, best = (
        sj.solve(task, sj.Subgradient(), max_iterations=2000),
        objective(peer(X, Y, 0.04), X, Y, 0.04),
    )
    values = np.asarray(found.history[:, 1])
    assert (np.diff(values) > 0).any()
    assert found.objective == pytest.approx(values.min())
    assert found.status == sj.Status.MAX_ITERATIONS
    assert 0 < found.objective - best < min(found.gap, 1e-3)


@pytest.mark.slow
def test_coordinate_descent_takes_columns_of_any_norm():
    A, y = numbers(rows=400, features=300)
    A *= np.geomspace(1e-2, 1e2, 300)
    found, best = sj.LinearRegressor(l1=0.3, solver="cd").fit(A, y), peer(A, y, 0.3, squared=True)
    assert objective(found, A, y, 0.3, squared=True) == pytest.approx(
        objective(best, A, y, 0.3, squared=True), rel=1e-9
    )
    np.testing.assert_array_equal(found.coef_ == 0, best.coef_ == 0)


@pytest.mark.slow
def test_a_working_set_grows_to_hold_the_non_zeros():
    A, y = classes(k=2, rows=200, features=300)
    found = sj.SoftmaxClassifier(l1=0.02, solver=sj.ProximalNewton(capacity=32)).fit(A, y)
    assert found.status_ == "converged"
    assert np.count_nonzero(found.coef_) > 32
    assert found.objective_ == pytest.approx(objective(peer(A, y, 0.02), A, y, 0.02), rel=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["softmax", "logistic", "squared"])
@given(st.integers(0, 999), st.sampled_from([(0, 0.05), (0.03, 0), (0.01, 1e-3)]), st.floats(-8, 1))
def test_the_gap_never_understates_the_distance_to_a_peers_optimum(kind, seed, strengths, noise):
    random, squared = np.random.default_rng(seed), kind == "squared"
    A, y = numbers(seed) if squared else classes(seed, 3 if kind == "softmax" else 2)
    A, weights = A + random.normal(size=4), random.integers(0, 4, 60) + (np.arange(60) < 3)
    best = peer(A, y, *strengths, weights, squared)
    assume(np.max(best.n_iter_) < best.max_iter)  # With weights, saga does not always converge.
    theta = np.column_stack([np.atleast_2d(best.coef_), np.atleast_1d(best.intercept_)])
    task = sj.Problem(
        A, y, len(theta), getattr(sj, kind.upper()), sj.Penalty(*map(float, strengths)), weights
    )
    with jax.enable_x64(True):
        value, gap = map(float, gap_at(task, theta + 10**noise * random.normal(size=theta.shape)))
        assert gap_at(task, theta)[1] < 1e-7  # It is no idle bound either.
    assert gap >= value - objective(best, A, y, *strengths, weights, squared)


@pytest.mark.slow
def test_solve_works_under_jit_and_vmap_in_float32():
    data = [classes(seed) for seed in range(3)]
    strengths, weights = (
        np.float32([0.3, 0.03, 0.003]),
        np.random.default_rng(0).integers(1, 4, (3, 60)),
    )

    def optimum(A, y, l2, weights):
        return sj.solve(sj.Problem(A, y, 3, penalty=sj.Penalty(l2=l2), weights=weights))

    found = jax.jit(jax.vmap(optimum))(*map(np.stack, zip(*data, strict=True)), strengths, weights)
    expected = [
        objective(peer(A, y, 0, l2, w), A, y, 0, l2, w)
        for (A, y), l2, w in zip(data, strengths, weights, strict=True)
    ]
    assert found.weights.dtype == np.float32
    assert found.status.tolist() == [sj.Status.CONVERGED] * 3
    np.testing.assert_allclose(found.objective, expected, rtol=1e-5)


def test_a_trial_step_that_overflows_is_shortened(x64):
    task = sj.Problem(X, Y, 3, sj.Loss(lambda h, y: jnp.sum(jnp.exp(h) - h * sj.one_hot(y, 3))))
    state = sj.Newton().init(task, jnp.zeros(task.shape))
    search = jax.jit(backtrack)
    state = search(task, state, state.theta)
    assert search(task, state, -1e12 * state.gradient).objective < state.objective


@pytest.mark.slow
def test_a_loss_without_a_conjugate_gets_only_an_estimate():
    result = sj.fit(X, Y, loss=lambda h, y: sj.cross_entropy(h, y), l2=0.02)
    assert (result.status, result.gap_kind) == ("converged", "estimate")
    assert result.objective == pytest.approx(objective(peer(X, Y, 0, 0.02), X, Y, 0, 0.02))


def test_an_l2_path_is_continued_as_a_parabola_and_a_lasso_path_as_a_line():
    strengths = np.array([8.0, 4, 2, 1])
    thetas = [np.array([[1 + t + t**2, 3 - t]]) for t in np.log(strengths)]
    ahead = next_on_path(thetas[:3], [sj.Penalty(l2=s) for s in strengths])
    np.testing.assert_allclose(ahead, thetas[3])
    thetas = [np.array([[9 - s, s - 1.5]]) for s in strengths[:3]]
    ahead = next_on_path(thetas, [sj.Penalty(l1=s) for s in strengths])
    np.testing.assert_allclose(ahead, [[8, 0]])
