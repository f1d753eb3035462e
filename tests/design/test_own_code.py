"""A user's own losses, solvers and schedules: what they compute now is what runs."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from jax.scipy.special import xlogy

import softmax_jax as sj
from softmax_jax.solvers import Solver
from tests.fitting.test_unpenalised import with_huge_cell
from tests.samples import classes, numbers, objective, peer

X, Y = classes()
COUNTS = np.random.default_rng(0).poisson(np.exp(2.5 + 0.4 * X[:, 0])).astype(float)
POISSON = sj.Loss(lambda h, y: jnp.sum(jnp.exp(h) - y * h), target="real")
PROVED_POISSON = dataclasses.replace(
    POISSON, conjugate=lambda u, y: jnp.sum(jnp.where(u < -y, jnp.inf, xlogy(u + y, u + y) - u - y))
)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [POISSON, PROVED_POISSON], ids=["estimate", "proof"])
@pytest.mark.parametrize("l1", [0, 0.3])
def test_a_loss_may_go_below_zero(loss, l1):
    model = sm.GLM(COUNTS, sm.add_constant(X), sm.families.Poisson())
    w = model.fit_regularized(alpha=np.r_[0, [l1] * 4], cnvrg_tol=1e-12).params
    H = w[0] + X @ w[1:]
    best = np.mean(np.exp(H) - COUNTS * H) + l1 * np.abs(w[1:]).sum()
    early, late = (sj.fit(X, COUNTS, loss=loss, l1=l1, max_iterations=n) for n in (2, 100))
    assert best < 0
    assert (early.status, late.status) == ("max_iterations", "converged")
    assert late.objective == pytest.approx(best, rel=1e-6)
    assert min(late.gap, late.relative_gap) >= 0
    assert loss is POISSON or early.objective - early.gap <= best


def test_sgd_on_a_negative_loss_is_not_called_diverged():
    shifted = sj.Loss(lambda h, y: sj.cross_entropy(h, y) - 10)
    result = sj.sweep(X, Y, loss=shifted, lr=[1e-3, 1e5], batch_size=10, l2=0.01)
    assert [trial["status"] for trial in result.trials] == ["finished", "diverged"]


@pytest.mark.slow
def test_the_estimate_is_not_fooled_by_a_huge_cell():
    A, y, best, _ = with_huge_cell(*classes(), 99999999)
    result = sj.fit(A, y, l2=0, loss=lambda h, y: sj.cross_entropy(h, y))
    assert (result.status, result.objective) == ("converged", pytest.approx(best, rel=1e-6))


@pytest.mark.slow
def test_a_squared_hinge_converges_where_one_class_separates():
    def squared_hinge(h, y):
        return jnp.sum(jnp.maximum(0, 1 - (2 * sj.one_hot(y, 3, h.dtype) - 1) * h) ** 2)

    A = np.c_[X[:, :3], X[:, 3] + 20 * (Y == 0)]
    assert sj.fit(A, Y, l2=0, loss=squared_hinge).status == "converged"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"grad": lambda h, y: 2 * sj.cross_entropy_grad(h, y)}, "gradient .* is wrong"),
        ({"grad": lambda h, y: sj.cross_entropy_grad(jnp.clip(h, -5, 5), y)}, "gradient .* wrong"),
        ({"grad": lambda h, y: sj.cross_entropy_grad(h, y).sum()}, "gradient .* shape"),
        ({"conjugate": lambda u, y: sj.SOFTMAX.conjugate(u, y) - 0.1}, "conjugate .* is wrong"),
        ({"value": lambda h, y: sj.cross_entropy(h, y) + h[0] ** 2}, "shift_invariant"),
        ({"value": lambda h, y: h}, "loss of one example must have the shape"),
        ({"value": lambda h: h.sum()}, "TypeError"),
        ({"conjugate": lambda u, y: None}, "TypeError"),
    ],
    ids=range(8),
)
def test_a_mistake_in_a_loss_is_named(change, cause):
    loss = sj.Loss(**{"value": lambda h, y: sj.cross_entropy(h, y)} | change, shift_invariant=True)
    for run in (sj.fit, sj.sweep, sj.cross_validate):
        with pytest.raises(sj.InputError, match=cause):
            run(X, Y, loss=loss)


def test_a_written_gradient_serves_a_loss_that_autodiff_cannot_follow():
    def looped(h, y):
        start = (0, jnp.zeros((), h.dtype))
        return jax.lax.while_loop(
            lambda c: c[0] < 1, lambda c: (c[0] + 1, sj.cross_entropy(h, y)), start
        )[1]

    own = sj.fit(X, Y, loss=sj.Loss(looped, sj.cross_entropy_grad), epochs=2)
    assert own.objective == pytest.approx(sj.fit(X, Y, epochs=2).objective)


@pytest.mark.slow
def test_a_borrowed_name_earns_no_p_values_or_probabilities():
    huber = sj.Loss(lambda h, y: optax.huber_loss(h, y).sum(), target="real", name="squared")
    result = sj.fit(*numbers(), loss=huber)
    assert (result.status, result.loss) == ("converged", "custom")
    assert "p_value" not in result.coefficients()[0]


@pytest.mark.slow
@pytest.mark.parametrize("form", [float, np.atleast_1d, lambda v: jnp.full(500, v)], ids=range(3))
@pytest.mark.parametrize("through", ["fit", "solve"])
def test_a_loss_that_reads_a_changed_variable_is_compiled_again(through, form, compilations, x64):
    def scaled(h, y):
        return jnp.asarray(factor).ravel()[-1] * sj.cross_entropy(h, y)

    def optimum():
        if through == "fit":
            return sj.fit(X, Y, loss=scaled, l2=0.1).objective
        return sj.solve(sj.Problem(X, Y, 3, sj.Loss(scaled), sj.Penalty(l2=0.1))).objective

    for value in (1.0, 4.0):
        factor, l2 = form(value), 0.1 / value
        assert optimum() == pytest.approx(value * objective(peer(X, Y, 0, l2), X, Y, 0, l2))
    compilations.clear()
    optimum()
    assert not compilations


@pytest.mark.slow
def test_a_loss_may_read_a_traced_variable():
    def optimum(factor):
        loss = sj.Loss(lambda h, y: factor * sj.cross_entropy(h, y))
        problem = sj.Problem(X.astype(np.float32), Y, 3, loss, sj.Penalty(l2=0.1 * factor))
        return sj.solve(problem).objective

    once, twice = jax.vmap(optimum)(jnp.array([1.0, 2.0])).tolist()
    assert twice == pytest.approx(2 * once, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("run", [sj.fit, sj.sweep])
def test_schedules_and_optimizers_that_read_a_changed_variable(run):
    rate = {"schedule": 1.0, "optimizer": 1.0}

    def schedule(step, steps):
        return rate["schedule"]

    def optimizer(lr):
        return optax.chain(optax.sgd(lr), optax.scale(rate["optimizer"]))

    def loss(lr):
        own = {"schedule": schedule, "optimizer": optimizer}
        return run(X, Y, lr=lr, batch_size=10, **own).train_loss

    halved = loss(0.1)
    for changed in ({"schedule": 0.5, "optimizer": 1.0}, {"schedule": 1.0, "optimizer": 0.5}):
        rate |= changed
        assert loss(0.2) == pytest.approx(halved, rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("run", [sj.fit, sj.cross_validate])
def test_an_edited_solver_gets_neither_the_earlier_program_nor_its_folder(run, tmp_path):
    length = [0.1]

    class Plain(Solver):
        name = "plain"

        def step(self, problem, state):
            theta = state.theta - length[0] * state.gradient
            loss, gradient = problem.loss_and_gradient(theta)
            return state.replace(theta=theta, objective=loss, gradient=gradient)

    options = {"solver": Plain(), "l2": 0.1, "max_iterations": 3, "report": False}
    first = run(X, Y, out=tmp_path, **options)
    length[0] = 0.2
    assert run(X, Y, **options).objective < first.objective
    with pytest.raises(sj.InputError, match="differs in code"):
        run(X, Y, out=tmp_path, **options)


@pytest.mark.slow
def test_an_edited_conjugate_or_curvature_gets_no_earlier_folder(tmp_path):
    own = dataclasses.replace(sj.SOFTMAX, name="own")
    sj.fit(X, Y, loss=own, out=tmp_path, report=False)
    for change in (
        {"conjugate": lambda u, y: sj.SOFTMAX.conjugate(u, y) + 1e-9},
        {"curvature": lambda h, y: (jnp.ones_like(h), None)},
        {"smoothness": 2},
    ):
        with pytest.raises(sj.InputError, match="differs in code"):
            sj.fit(X, Y, loss=dataclasses.replace(own, **change), out=tmp_path, report=False)


@pytest.mark.slow
def test_a_solver_is_fingerprinted_on_the_real_rows_and_weights():
    size = [8]

    class FirstRows(Solver):
        name = "first"

        def step(self, problem, state):
            chosen = jnp.arange(problem.rows) < min(size[0], problem.rows)
            few = problem.replace(weights=problem.weights * chosen)
            theta = state.theta - 0.5 * few.loss_and_gradient(state.theta)[1]
            return state.replace(theta=theta, objective=problem.objective(theta))

    options = {"solver": FirstRows(), "max_iterations": 3, "weights": np.full(60, 0.5)}
    few = sj.fit(X, Y, **options).objective
    size[0] = 60
    assert sj.fit(X, Y, **options).objective < few


HUBER = sj.Loss(lambda h, y: optax.huber_loss(h, y).sum(), target="real")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs"}, {"l1": 0.05}], ids=str)
def test_a_loss_without_curvature_at_the_start_still_gets_going(options):
    A, y = numbers()
    near, far = (sj.fit(A, y + offset, loss=HUBER, **options) for offset in (-3, 1000))
    assert near.status == far.status == "converged"
    assert far.objective == pytest.approx(near.objective, rel=1e-5)


THETA = np.ones((4, 3))


@pytest.mark.parametrize(
    "call",
    [
        lambda: sj.loss(THETA, X, Y[:, None]),
        lambda: sj.gradient(THETA, X, Y[:, None]),
        lambda: sj.gradient(THETA[:, 0], X, Y),
        lambda: sj.update(THETA, X, Y, np.ones(3)),
        lambda: sj.zero_one_error(X @ THETA, Y[:, None]),
        lambda: sj.cross_entropy(X @ THETA, Y[:3]),
        lambda: sj.cross_entropy_grad(THETA[0], Y[:1]),
        lambda: sj.SQUARED.value(jnp.ones(3), jnp.ones(1)),
        lambda: sj.solve(sj.Problem(X, Y[:, None], 3)),
        lambda: sj.solve(sj.Problem(X, Y[:50], 3)),
        lambda: sj.solve(sj.Problem(X, Y > 0, 2, sj.LOGISTIC)),
        lambda: sj.solve(sj.Problem(X, Y, 3, weights=np.ones((60, 1)))),
        lambda: sj.solve(sj.Problem(X, Y, 3, penalty=sj.Penalty(l2=np.ones(1)))),
        lambda: sj.duality_gap(sj.Problem(X, X[:, 0], 3, sj.SQUARED), jnp.zeros((3, 5))),
    ],
    ids=range(14),
)
def test_an_array_of_the_wrong_shape_is_never_broadcast(call):
    with pytest.raises(sj.InputError, match="shape"):
        call()


def cauchy(h, y):
    return jnp.log1p((h - y) ** 2).sum()


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["focal", sj.Loss(cauchy, target="real")])
def test_a_loss_that_is_not_convex_reaches_its_minimum_under_l1(loss):
    rows, y = classes(k=12, rows=90, features=70)
    y = y if loss == "focal" else 2 * rows[:, 0] + np.random.default_rng(1).normal(size=90)
    usual, other = (sj.fit(rows, y, loss=loss, l1=0.01, solver=own) for own in ("auto", "owlqn"))
    assert (usual.solver, usual.status) == ("prox-newton", "converged")
    assert usual.objective == pytest.approx(other.objective, rel=1e-5)


@pytest.mark.slow
def test_the_numpy_arrays_of_own_code_serve_with_and_without_float64(spawn):
    """In a process of its own, because it clears JAX's caches."""
    code = """
import jax, numpy as np, softmax_jax as sj
from tests.samples import classes
(X, y), scales = classes(), np.array([1.0, 2, 3])
def loss(h, y):
    return sj.cross_entropy(h * scales, y)
own = jax.jit(loss)
before = own(np.ones(3), 0)
assert sj.fit(X, y, loss=loss).status == "converged"
assert own(np.ones(3), 0) == before and (jax.numpy.ones(3) * scales).dtype == np.float32
sj.fit(X, y, epochs=1, record={"loss": lambda theta: sj.loss(theta, X, y)})
assert sj.train(np.zeros((4, 3)), X, y, epochs=1)[0].dtype == np.float32
"""
    process = spawn("-c", code)
    assert process.wait() == 0, process.stderr.read()
